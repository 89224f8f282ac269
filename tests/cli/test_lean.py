"""`--lean` for `matrix`, `shell` and `--setup`, on stand-ins whose faults are planted."""

import json
import shlex
from xml.etree import ElementTree

import pytest

from standins.command import Command
from standins.marks import slow
from standins.packages import wheel
from standins.releases import wheel_files
from torchbisect.api.table import table
from torchbisect.execution.log import read_log
from torchbisect.model.trial import Observation

LOCAL = ("--backend", "local", "--device", "cpu")
ENDS = ("--torch", "2.4.1,2.5.1", "--good", "2.4.1", "--bad", "2.5.1", "--no-explain")
NVIDIA_WHEELS = ["nvidia-cuda-runtime-cu12==12.4.127", "nvidia-cudnn-cu12==9.1.0.70"]
TAG = "cp311-cp311-manylinux2014_x86_64"
LACKS_HEADERS = "import os; open(os.path.dirname(torch.__file__) + '/include/torch/extension.h')"


@pytest.fixture
def matrix(bisect, tmp_path):
    def run(torch, *options, **more):
        (tmp_path / "m.toml").write_text(f'scenarios = "*.py"\ntorch = "{torch}"')
        done = bisect("matrix", "m.toml", *LOCAL, "--results", "out", *options, **more)
        assert done.returncode == 0, done.stderr
        return done

    return run


def grid(tmp_path):
    return table(tmp_path / "out", rows=["scenario"], columns=["torch"]).grid.to_numpy().tolist()


def trials(tmp_path):
    return [record.trial for record in read_log(tmp_path / "out") if isinstance(record, Observation)]


def test_a_lean_matrix_marks_its_cells_in_every_format_and_resumes(bisect, matrix, scenario, tmp_path):
    scenario("torch.regressed()")
    assert "2 ran lean" in matrix("2.4.1,2.5.1", "--lean").stdout
    assert grid(tmp_path) == [["pass (lean)", "fail (lean)"]]
    assert [(trial.lean, trial.forked) for trial in trials(tmp_path)].count((True, False)) == 1
    results = table(tmp_path / "out")
    assert all(mark in results.render("md") for mark in ("pass†", "**FAIL**†", "†: in a lean environment"))
    assert results.cells["lean"].all()
    assert '"lean"' in results.render("csv").splitlines()[0]
    assert len(ElementTree.fromstring(results.render("junit")).findall(".//property[@name='lean']")) == 2
    cell = json.loads(results.render("json"))["cells"][0]
    assert (cell["lean"], "--lean" in cell["command"], cell["combination"]["cudnn"]) == (True, True, "9.1.0")

    assert "Nothing to run" in matrix("2.4.1,2.5.1", "--lean").stderr
    matrix("2.4.1,2.5.1")
    assert grid(tmp_path) == [["pass", "fail"]]
    assert "Nothing to run" in matrix("2.4.1,2.5.1", "--lean").stderr
    assert "lean" not in table(tmp_path / "out").cells


def test_only_the_cells_that_need_more_run_in_the_full_environment(matrix, scenario, tmp_path):
    scenario("torch.cudnn_fault()", "a.py"), scenario(LACKS_HEADERS, "b.py"), scenario("torch.steady()", "c.py")
    matrix("2.5.1", "--lean")
    assert grid(tmp_path) == [["pass"], ["pass"], ["pass (lean)"]]
    assert len(trials(tmp_path)) == 5


def test_a_lean_form_that_fails_its_proof_gives_way_to_the_full_one_for_good(
    bisect, matrix, scenario, own_index, tmp_path
):
    files = wheel_files("2.5.7+cu124", "12.4.127", "9.1.0.70")
    # Unique, since the store that remembers the failure may outlast this test.
    files["torch/nn.py"] += f"\nimport torch\ntorch.backends.cudnn.version()  # {own_index.url} {tmp_path}\n"
    own_index.add(wheel("torch", "2.5.7", files, requires=NVIDIA_WHEELS, tag=TAG, date="2024-11-01"))
    scenario("torch.steady()")
    first = matrix("2.5.7", "--lean", env=own_index.variables())
    assert "failed its proof: bisect-placeholder-called: torch_cudnn_version" in first.stderr
    assert grid(tmp_path) == [["pass"]]
    again = bisect(
        "shell", "--lean", "2.5.7", *LOCAL, "--", "python", "-c", "import torch.nn", env=own_index.variables()
    )
    assert (again.returncode, "proof" in again.stderr) == (0, False)


@pytest.mark.parametrize(
    ("code", "options", "files"),
    [
        slow("pass", (), ["lean"]),
        slow("pass", ("--no-lean",), ["full"]),
        ("assert form == 'full'", (), ["full"]),
        slow("assert form == 'full'", ("--lean",), []),
        slow("torch.backends.cudnn.version()", ("--lean",), ["full"]),
    ],
)
def test_a_setup_runs_lean_unless_it_needs_more(bisect, scenario, tmp_path, code, options, files):
    form = "'full' if os.path.isdir(torch.__path__[0] + '/include') else 'lean'"
    scenario(f"import os\nform = {form}\nopen(form, 'w').close()\n{code}", "make.py")
    options = ("--torch", "2.5.1", "--good", "2.5.1", "--setup", "python make.py", "--results", "out", *options)
    store = {"BISECT_CACHE": str(tmp_path / "store")}
    done = bisect("run", scenario("import ends_the_search_at_once"), *options, *LOCAL, env=store)
    assert [file.name for file in tmp_path.glob("out/setup-*/*")] == files, done.stderr


def test_a_failure_is_confirmed_in_a_full_environment_only_if_it_touched_the_gpus_code(
    bisect, scenario, own_index, tmp_path
):
    for version in ("2.5.7", "2.5.8"):
        files = wheel_files(f"{version}+cu124", "12.4.127", "9.1.0.70")
        # Unique, since a full environment that the store had already would be used in place of the lean one.
        files["torch/nn.py"] += f"\n# {own_index.url} {tmp_path}\n"
        own_index.add(wheel("torch", version, files, requires=NVIDIA_WHEELS, tag=TAG, date="2024-11-01"))
    options = ("--torch", "2.5.7,2.5.8", "--good", "2.5.7", "--bad", "2.5.8", "--no-explain", "--json", *LOCAL)

    plain = scenario("torch.cuda.is_available()\nassert '2.5.8' not in torch.__version__", "plain.py")
    answer = json.loads(bisect("run", plain, *options, "--results", "out", env=own_index.variables()).stdout)
    assert (answer["status"], answer["first_bad"]["torch"]) == ("found", "2.5.8")
    assert all(trial.lean for trial in trials(tmp_path))

    # Only the lean form of one release fails this, and it calls no placeholder.
    code = "import glob\nassert glob.glob(torch.__path__[0] + '/include/*') or '2.5.8' not in torch.__version__"
    done = bisect("run", scenario(code, "lean_only.py"), *options, "--results", "other", env=own_index.variables())
    observations = [record for record in read_log(tmp_path / "other") if isinstance(record, Observation)]
    failed = [observation for observation in observations if observation.outcome.exception]
    assert {(seen.trial.lean, seen.attestation.touched) for seen in failed} == {(True, ("torch/include",))}
    assert json.loads(done.stdout)["status"] == "never-fails"


def test_the_command_that_reproduces_is_lean_if_no_full_environment_showed_the_bug(bisect, scenario):
    script = scenario("assert not torch.__version__.startswith('2.5'), 'planted'")
    done = bisect("run", script, *ENDS, "--lean", *LOCAL)
    [line] = [line for line in done.stdout.splitlines() if line.startswith("Reproduce ")]
    words = shlex.split(line)[2:]
    assert "--lean" in words
    assert "AssertionError: planted" in bisect(*words).stderr


def test_a_lean_shell_takes_the_cuda_that_a_lock_names(bisect):
    code = "import torch; print('imported')"
    done = bisect("shell", "--lean", "torch=2.5.1,cuda=12.4", *LOCAL, "--", "python", "-c", code)
    assert (done.returncode, done.stdout) == (0, "imported\n")


def test_a_lean_shell_says_when_a_command_needs_the_full_one(bisect):
    code = "import torch; print('imported'); torch.backends.cudnn.version()"
    done = bisect("shell", "--lean", "2.5.1", *LOCAL, "--", "python", "-c", code)
    assert (done.returncode, done.stdout, "without --lean" in done.stderr) == (86, "imported\n", True)


def test_a_lean_matrix_is_refused_beside_a_choice_of_cudnn(bisect):
    done = bisect.in_process("matrix", "--lean", *LOCAL, "--torch", "2.5.1", "--cudnn", "9.3", "--", "python", "-V")
    assert (done.returncode, "cannot go with" in done.stderr) == (2, True)


@pytest.mark.real
def test_a_real_lean_torch_trains_with_its_followers_until_it_calls_cudnn(tmp_path, store):
    code = """
import torch, torchvision
print(torchvision.ops.nms(torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([0.1, 0.9]), 0.5).tolist(), flush=True)
torch.backends.cudnn.version()
"""
    real = Command({"BISECT_CACHE": str(store)}, tmp_path)
    done = real("shell", "--lean", "2.5.1", "--with", "torchvision", *LOCAL, "--", "python", "-c", code)
    assert (done.returncode, done.stdout) == (86, "[1]\n"), done.stderr
