"""`bisect run` is interrupted, killed and starved. The bug is planted in stand-in wheels."""

import random
import resource
import signal
import time
from contextlib import closing

import docker
import pytest

from standins.marks import slow
from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation
from torchbisect.runtimes.docker.leftovers import OWNER

SEARCH = ("--good", "2.4.0", "--bad", "2.5.1", "--no-explain", "--backend", "docker", "--json")
EXPLAINED = (*(word for word in SEARCH if word != "--no-explain"), "--source", "pip")

pytestmark = pytest.mark.docker


def containers_of(*processes):
    with closing(docker.from_env()) as client:
        found = client.api.containers(all=True, filters={"label": OWNER})
    pids = {str(process.pid) for process in processes}
    return [container for container in found if pids & set(container["Labels"][OWNER].replace("-", ":").split(":"))]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def trials(folder):
    exists = (folder / "log.jsonl").exists()
    return [record.id for record in read_log(folder) if isinstance(record, Observation)] if exists else []


def boundary(done):
    return done.json["last_good"]["torch"], done.json["first_bad"]["torch"]


def answer(done):
    """Less what depends on how many trials were run."""
    counted = {"cost", "confidence", "rate_ruled_out", "notes"}
    return {key: value for key, value in done.json.items() if key not in counted}


def test_ctrl_c_leaves_no_container_and_the_same_command_resumes(bisect, scenario, tmp_path):
    arguments = ("run", scenario("import time\ntime.sleep(0.3)\ntorch.regressed()"), *SEARCH, "--results", "out")
    # A test run in the background inherits an ignored SIGINT.
    with bisect.start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        until(lambda: len(trials(tmp_path / "out")) >= 2)
        assert containers_of(process)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130, errors
    assert "Traceback" not in errors
    assert not containers_of(process)
    before = trials(tmp_path / "out")
    assert boundary(bisect(*arguments)) == ("2.4.1", "2.5.0")
    assert trials(tmp_path / "out")[: len(before)] == before


@pytest.mark.parametrize(
    ("seeds", "options"),
    [(range(2), SEARCH), slow(range(2, 50), EXPLAINED)],
    ids=["two", "more"],
)
def test_after_kill_9_the_same_command_gives_the_same_answer(bisect, scenario, tmp_path, seeds, options):
    arguments = ("run", scenario("torch.regressed()"), *options)
    bisect(*arguments, "--results", "warm")
    started = time.monotonic()
    undisturbed = bisect(*arguments, "--results", "whole")
    assert boundary(undisturbed) == ("2.4.1", "2.5.0")
    whole, killed = time.monotonic() - started, []
    for seed in seeds:
        folder = tmp_path / str(seed)
        with bisect.start(*arguments, "--results", folder) as process:
            time.sleep(random.Random(seed).uniform(0.1, 1) * whole)
            process.kill()
        killed.append(process)
        before = trials(folder)
        assert answer(bisect(*arguments, "--results", folder)) == answer(undisturbed)
        assert trials(folder)[: len(before)] == before
    assert any(process.returncode == -signal.SIGKILL for process in killed)
    until(lambda: not containers_of(*killed), seconds=20)


def test_a_full_disk_under_the_log_gives_no_verdict_and_loses_no_trial(bisect, scenario, tmp_path):
    def with_room_for(more):
        limit = log.stat().st_size + more
        return bisect(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))

    arguments = ("run", scenario("torch.regressed()"), *SEARCH, "--results", "out")
    assert boundary(bisect(*arguments)) == ("2.4.1", "2.5.0")
    log, before = tmp_path / "out/log.jsonl", trials(tmp_path / "out")
    question = log.read_bytes().splitlines()[1]
    # Blank lines make the log the only file that reaches the limit.
    log.write_bytes(log.read_bytes() + (b" " * 2**20 + b"\n") * 16)
    scenario("torch.regressed()  # edited")

    # The disk fills before the search is logged, where the last whole question is the old one, and then amid trials.
    for more in (len(question) + 10, 8000):
        done = with_room_for(more)
        assert (done.returncode, done.json["status"]) == (3, "inconclusive"), done.stderr
        assert "Error: Cannot write out/log.jsonl" in done.stderr
    kept = trials(tmp_path / "out")
    assert len(kept) > len(before)

    with log.open("ab") as file:
        file.write(b'{"record":"observation","id":"torn')
    assert boundary(bisect(*arguments)) == ("2.4.1", "2.5.0")
    assert trials(tmp_path / "out")[: len(kept)] == kept


@pytest.mark.slow
def test_an_index_that_fails_in_mid_search_gives_no_verdict(bisect, scenario, own_index, tmp_path):
    arguments = ("run", scenario("torch.regressed()"), *SEARCH)
    variables = own_index.variables() | {"BISECT_CACHE": tmp_path / "store"}
    own_index.corrupt("torch-2.5.0", times=None)
    done = bisect(*arguments, env=variables)
    assert (done.returncode, done.json["status"], done.json["untestable"]) == (3, "inconclusive", [])
    assert "Error: " in done.stderr
    own_index.heal()
    assert boundary(bisect(*arguments, env=variables)) == ("2.4.1", "2.5.0")


def test_secrets_reach_neither_the_log_nor_the_report(bisect, scenario, own_index, tmp_path):
    own_index.demand("reader", "index-secret")
    address = own_index.url.replace("://", "://reader:index-secret@")
    options = ("--index", address, "-e", "TOKEN=variable-secret", "--results", "out")
    done = bisect("run", scenario("torch.regressed()"), *SEARCH, *options)
    assert boundary(done) == ("2.4.1", "2.5.0")
    written = "".join(path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert "TOKEN" in written
    assert "-secret" not in written + done.stdout + done.stderr
