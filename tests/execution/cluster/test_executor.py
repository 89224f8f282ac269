"""The real command on a real Ray cluster of three nodes, with stand-in wheels.

Every fault is planted, and the GPUs are simulated: see standins/driver.c.
"""

import os
import signal
import time
from collections import Counter

import pytest

from standins.cleanup import remove_store
from standins.cluster import Cluster
from standins.driver import Driver
from standins.marks import slow
from torchbisect.execution.log import read_log
from torchbisect.model.outcome import Ending
from torchbisect.model.trial import Observation

LOCAL = ("--backend", "local")
ON_CPU = (*LOCAL, "--device", "cpu")
ONLY_ON_SMALL = "import os\nif os.environ['CUDA_VISIBLE_DEVICES'].startswith('GPU-03'):\n    torch.{}()"


@pytest.fixture(scope="module")
def cluster(standin_variables, tmp_path_factory):
    simulated = {"LD_LIBRARY_PATH": Driver(tmp_path_factory.mktemp("driver")).libraries}
    stores = tmp_path_factory.mktemp("nodes")
    with Cluster(stores, standin_variables) as nodes:
        nodes.add("plain")
        nodes.add("big", cpus=2, gpus=2, CUDA_VISIBLE_DEVICES="0,1", **simulated)
        nodes.add("small", gpus=1, CUDA_VISIBLE_DEVICES="2", **simulated)
        yield nodes
    remove_store(stores)


@pytest.fixture
def on_cluster(bisect, cluster):
    def command(*arguments, start=False):
        call = bisect.start if start else bisect
        return call(*arguments, "--ray", cluster.address, "--results", "ray", env=cluster.variables)

    return command


@pytest.fixture
def observations(tmp_path):
    def read():
        log = tmp_path / "ray" / "log.jsonl"
        return [record for record in read_log(log) if isinstance(record, Observation)] if log.exists() else []

    return read


def write_matrix(folder, *lines):
    (folder / "matrix.toml").write_text("\n".join(['scenarios = ["*.py"]', *lines]))
    return "matrix.toml"


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not (found := condition()):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def running(cluster, name, word):
    return [pid for pid, command in cluster.processes(name).items() if word in command]


def test_a_search_gives_the_answer_of_one_machine_from_several_nodes(bisect, on_cluster, scenario, observations):
    script = scenario("import neighbour\ngetattr(torch, open('which.txt').read())()")
    script.with_name("neighbour.py").write_text("")
    script.with_name("which.txt").write_text("regressed")
    # If a node imported from the working folder, this would run there outside any sandbox.
    script.with_name("msgspec.py").write_text("raise SystemExit('imported from the working folder')")
    command = ("run", script, "--torch", "2.4..2.6", "--no-explain", "--json", *ON_CPU)
    there, here = on_cluster(*command).json, bisect(*command).json
    assert there["first_bad"]["torch"] == "2.5.0"
    for key in ("status", "signature", "last_good", "first_bad", "fixed_in", "untestable"):
        assert there[key] == here[key]
    assert len({one.node for one in observations()}) > 1


def test_a_search_names_the_function_though_the_driver_has_no_environment(bisect, cluster, scenario, tmp_path):
    command = ("run", scenario("torch.regressed()"), "--good", "2.4.1", "--bad", "2.5.0", "--torch", "2.4.1..2.5.0")
    variables = cluster.variables | {"BISECT_CACHE": tmp_path / "store"}
    code = bisect(*command, "--json", *ON_CPU, "--ray", cluster.address, env=variables).json["code"]
    assert code["definitions"] == ["torch.planted.regressed"]
    assert "define('torch.planted', 'regressed'" in (tmp_path / code["patch"]).read_text()
    assert not list(tmp_path.glob("store/environments/*/lib"))


@pytest.mark.slow
def test_a_node_killed_in_mid_matrix_loses_and_repeats_no_cell(
    bisect, cluster, on_cluster, scenario, observations, tmp_path
):
    for number in range(6):
        scenario("import time\ntime.sleep(0.3)\ntorch.steady()", f"steady_{number}.py")
    scenario("torch.regressed()", "regressed.py")
    command = ("matrix", write_matrix(tmp_path, 'torch = "2.3.1..2.7.0"', "fork = false"), *ON_CPU, "--jobs", "5")
    cluster.add("doomed")
    with on_cluster(*command, start=True) as process:
        trial, *_ = wait_for(lambda: running(cluster, "doomed", "steady_"), process)
        # As in a shutdown, the trial dies a moment before the node does.
        os.kill(trial, signal.SIGKILL)
        time.sleep(1)
        cluster.kill("doomed")
        _, said = process.communicate(timeout=600)
    assert process.returncode == 0, said
    assert "the node doomed" in said
    assert set(Counter((one.trial.scenario, one.trial.combination) for one in observations()).values()) == {1}
    assert len(observations()) == 7 * 7
    assert Ending.CRASHED not in {one.outcome.ending for one in observations()}

    assert bisect(*command, "--results", "here").returncode == 0
    assert bisect("table", "ray").stdout == bisect("table", "here").stdout != ""


@pytest.mark.slow
def test_a_rule_names_the_gpu(on_cluster, scenario, channel, tmp_path, observations):
    scenario(ONLY_ON_SMALL.format("wheel_fault"))
    matrix = write_matrix(tmp_path, 'torch = "2.4.1,2.6.0"', 'source = ["pip", "conda"]')
    result = on_cluster("matrix", matrix, "--gpu", "all", *LOCAL, *channel.options)
    assert "source = pip and gpu = Small " in result.stdout, result.stdout + result.stderr
    assert {(one.trial.combination.gpu, one.hardware.gpu.name) for one in observations()} == {
        ("Big", "Big"),
        ("Small", "Small"),
    }


def test_a_search_names_the_gpu(on_cluster, scenario):
    script = scenario(ONLY_ON_SMALL.format("broken"))
    answer = on_cluster("run", script, "--torch", "2.4.1", "--gpu", "big,small", "--json", *LOCAL).json
    assert (answer["culprits"], answer["last_good"]["gpu"], answer["first_bad"]["gpu"]) == (["gpu"], "Big", "Small")


@pytest.mark.slow
def test_without_the_axis_one_kind_is_used_and_each_worker_has_its_own_gpu(
    on_cluster, scenario, tmp_path, observations
):
    scenario("import os, time\nprint(os.environ['CUDA_VISIBLE_DEVICES'][:6])\ntime.sleep(0.5)")
    with_repeats = write_matrix(tmp_path, 'torch = "2.4.1"', "repeats = 16")
    assert on_cluster("matrix", with_repeats, *LOCAL).returncode == 0
    assert {one.outcome.stdout.strip() for one in observations()} == {"GPU-01", "GPU-02"}


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (("--gpu", "H100"), "No node has a GPU called 'H100'. The cluster has: Big"),
        slow(("--torch", "torch=2.4.1,gpu=Small"), "gpu=Small is not among the GPUs in use (Big)"),
        slow(("--torch", "2.4.1", "--gpu", "all", "--metric", "wall"), "Timed trials all run on one node"),
    ],
)
def test_a_gpu_that_cannot_be_had_is_an_error_and_no_wait(on_cluster, scenario, options, sentence):
    result = on_cluster("run", scenario("torch.steady()"), *options, *LOCAL)
    assert (result.returncode, sentence in result.stderr) == (2, True), result.stderr


@pytest.mark.slow
def test_timed_trials_run_on_one_node_one_at_a_time(on_cluster, scenario, tmp_path, observations):
    scenario("import time\nprint(time.time())\ntime.sleep(0.2)\nprint(time.time())")
    matrix = write_matrix(tmp_path, 'torch = "2.4.1,2.6.0"', "repeats = 3", "timed = true")
    assert on_cluster("matrix", matrix, *ON_CPU, "--jobs", "4").returncode == 0
    times = [float(line) for one in observations() for line in one.outcome.stdout.split()]
    assert (len(times), times) == (12, sorted(times))
    assert len({one.node for one in observations()}) == 1


@pytest.mark.parametrize(
    ("backends", "taken"),
    [
        pytest.param("auto", "docker", marks=pytest.mark.docker),
        pytest.param("bubblewrap,apptainer", "bubblewrap", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_setups_files_reach_every_nodes_sandbox(on_cluster, scenario, observations, backends, taken):
    script = scenario("torch.load('saved.pt')")
    setup = "python -c \"import torch; torch.save(1, 'saved.pt')\""
    options = ("--good", "2.5.1", "--bad", "2.6.0", "--torch", "2.5.1,2.6.0", "--no-explain", "--device", "cpu")
    answer = on_cluster("run", script, "--setup", setup, *options, "--backend", backends, "--json").json
    assert "an old checkpoint" in answer["signature"]
    assert {one.backend for one in observations()} == {taken}


@pytest.mark.slow
def test_a_setup_that_is_lost_with_its_node_runs_on_another(cluster, on_cluster, scenario):
    script = scenario("torch.load('saved.pt')")
    setup = "python -c \"import time, torch; time.sleep(3); torch.save(1, 'saved.pt')\""
    options = ("--good", "2.5.1", "--bad", "2.6.0", "--torch", "2.5.1,2.6.0", "--no-explain", "--json", *ON_CPU)
    cluster.add("asked-first")
    with on_cluster("run", script, "--setup", setup, *options, start=True) as process:
        wait_for(lambda: running(cluster, "asked-first", "saved.pt"), process)
        cluster.kill("asked-first")
        answer, said = process.communicate(timeout=600)
    assert "Taking the setup from the node asked-first to another" in said
    assert (process.returncode, "an old checkpoint" in answer) == (0, True), said


@pytest.mark.slow
def test_a_node_whose_machinery_fails_is_left_out(cluster, on_cluster, scenario, tmp_path):
    (tmp_path / "not-a-folder").write_text("")
    cluster.add("broken", BISECT_CACHE=tmp_path / "not-a-folder" / "store")
    try:
        script = scenario("import time\ntime.sleep(1)\ntorch.regressed()")
        result = on_cluster("run", script, "--torch", "2.4.1,2.6.0", "--no-explain", "--json", *ON_CPU)
    finally:
        cluster.kill("broken")
    assert result.json["status"] == "found"
    assert "Going on without the node broken" in result.stderr


@pytest.mark.parametrize("how", [slow(signal.SIGTERM), signal.SIGKILL])
def test_no_trial_outlives_its_driver(cluster, on_cluster, scenario, tmp_path, how):
    def trials():
        return [pid for name in cluster.nodes for pid in running(cluster, name, "endless.py")]

    scenario("import time\ntime.sleep(3600)", "endless.py")
    with on_cluster("matrix", write_matrix(tmp_path, 'torch = "2.4.1"', "fork = false"), *ON_CPU, start=True) as driver:
        (trial,) = wait_for(trials, driver)
        driver.send_signal(how)
        assert driver.wait(120) == (130 if how == signal.SIGTERM else -how)
    deadline = time.monotonic() + 60
    while os.path.exists(f"/proc/{trial}"):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_a_lost_head_is_a_fault_and_no_verdict(bisect, scenario, standin_variables, tmp_path):
    script = scenario("import time\ntime.sleep(3600)", "endless.py")
    with Cluster(tmp_path / "nodes", standin_variables) as own:
        own.add("head")
        variables = own.variables | {"RAY_gcs_rpc_server_reconnect_timeout_s": 24}
        with bisect.start("run", script, "--torch", "2.4.1", *ON_CPU, "--ray", own.address, env=variables) as driver:
            wait_for(lambda: running(own, "head", "Actor"), driver)
            own.kill("head")
            _, said = driver.communicate(timeout=120)
    assert (driver.returncode, "head is lost" in said) == (3, True), said
