"""Projects as they are: files that trials change, paths that they cannot see, and commands to paste."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from standins.command import OTHER_SOURCES
from standins.marks import SLOW_DOCKER, slow

BACKENDS = ["bubblewrap", slow("local"), SLOW_DOCKER]
CHANGES = """\
import os, pathlib, shutil, subprocess
read = lambda name: pathlib.Path(name).read_text()
assert (read("outputs/last.pt"), read("log.txt"), read("data/many/7")) == ("old", "old", "7")
pathlib.Path("outputs/last.pt").write_text("new")
with open("log.txt", "a") as log:
    log.write("er")
subprocess.run("echo shell > data/many/7", shell=True, check=True)
os.rename("data/many/8", "data/many/eight")
os.replace("first.txt", "outputs/first.txt")
os.remove("data/many/9")
shutil.rmtree("old")
os.makedirs("data/many/more/deep")
assert (read("outputs/last.pt"), read("log.txt"), read("data/many/7")) == ("new", "older", "shell\\n")
assert read("data/many/eight") == "8" and not os.path.exists("data/many/9") and not os.path.exists("old")
assert os.path.islink("data/many/10"), "what is only read is not copied"
torch.regressed()
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_projects_files_are_unchanged_after_trials_write_rename_and_delete_them(bisect, tmp_path, backend):
    project = tmp_path / "project"
    files = dict.fromkeys(("outputs/last.pt", "log.txt", "first.txt", "old/inner/file"), "old")
    files |= {f"data/many/{number}": str(number) for number in range(300)} | {"train.py": f"import torch\n{CHANGES}"}
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    before = contents(project)
    answer = bisect("run", "project/train.py", "--torch", "2.4.1,2.5.0", "--backend", backend, "--no-explain", "--json")
    assert answer.json["signature"] == "RuntimeError: planted regression"
    assert answer.json["status"] == "found"
    assert contents(project) == before


def test_a_path_that_trials_cannot_see_is_named_at_once_and_a_relative_mount_mends_it(bisect, tmp_path):
    for name, text in {"data/set/a.txt": "a", "repo/train.py": "import torch\nopen('../data/set/a.txt')\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    arguments = ("run", "train.py", "--good", "2.1.0", "--bad", "2.7.1", "--json")
    answer = bisect(*arguments, cwd=tmp_path / "repo").json
    assert "Add --mount ../data." in answer["error"]
    assert bisect(*arguments, "--mount", "../data", cwd=tmp_path / "repo").json["status"] == "never-fails"


@pytest.mark.docker
@pytest.mark.parametrize(
    ("error", "option"),
    [
        ("OSError(101, 'Network is unreachable')", "--network"),
        slow("FileNotFoundError(2, 'No such file or directory', 'g' + '++')", "--compiler"),
        slow("ImportError('libEGL.so.1: cannot open shared object file: No such file or directory')", "--base-image"),
    ],
)
def test_what_the_sandbox_lacks_is_named_with_its_option(bisect, scenario, error, option):
    done = bisect("run", scenario(f"raise {error}"), "--good", "2.1.0", "--bad", "2.7.1", "--json")
    assert (done.returncode, f"Add {option}" in done.json["error"]) == (2, True)


@pytest.mark.docker
@pytest.mark.slow
def test_a_system_library_that_only_the_bad_end_needs_is_searched_for(bisect, scenario):
    script = scenario("import ctypes\nif torch.__version__ >= '2.5': ctypes.CDLL('libEGL.so.1')")
    answer = bisect("run", script, "--good", "2.4.1", "--bad", "2.5.0", "--no-explain", "--json").json
    assert (answer["status"], answer["first_bad"]["torch"]) == ("found", "2.5.0")


@pytest.mark.docker
def test_trials_have_the_system_libraries_that_opencv_needs(bisect, scenario):
    script = scenario("import ctypes\nfor name in 'GL.so.1', 'gthread-2.0.so.0', 'xcb.so.1': ctypes.CDLL('lib' + name)")
    assert bisect("run", script, "--torch", "2.5.0", "--json").json["status"] == "never-fails"


ENDS = "--good 2.4.1 --bad 2.5.0"
PINS = "".join(f"{name}\n" for name in ("python==3.11", "six==1.16.0", "numpy==1.26.4", "setuptools==68.2.2"))
KINDS = {
    "script": ("torch.regressed()", f"{ENDS} -- \"it's\" 'two words'", "planted regression"),
    "command": ("torch.regressed()", f"{ENDS} -- python -m repro", "planted regression"),
    "mount": ("open('../data/a')\ntorch.regressed()", f"{ENDS} --mount ../data", "planted regression"),
    "requirements": ("import six\ntorch.regressed()", f"{ENDS} -r needs.txt", "planted regression"),
    "secret": ("import os\nos.environ['TOKEN']\ntorch.regressed()", f"{ENDS} -e TOKEN=hunter2secret", "planted reg"),
    "setup": ("torch.load('c.pt')", "--good 2.5.1 --bad 2.6.0 --setup 'python save.py'", "an old checkpoint"),
    "files": ("import six\ntorch.regressed()", "--good good.txt --bad bad.txt", "planted regression"),
    "cudnn": ("torch.cudnn_fault()", "--torch 2.5.1 --cudnn 9.2..9.3", "CUDNN_STATUS"),
    "package": (
        "import six\nassert six.__version__ < '1.17', 'planted'",
        "--torch 2.5.1 --with six==1.16..1.17",
        "planted",
    ),
    "compare": ("print(torch.drifts())", f"{ENDS} --compare", "0.75"),
}
KINDS_IN_CI = ("script", "secret")


@pytest.mark.parametrize("kind", [kind if kind in KINDS_IN_CI else slow(kind) for kind in KINDS])
def test_the_reproduce_line_runs_as_printed(standin_variables, tmp_path, kind):
    code, options, shown = KINDS[kind]
    folder = tmp_path / "my project"
    for name, text in {
        "repro.py": f"import torch\n{code}\n",
        "save.py": "import torch\ntorch.save(1, 'c.pt')\n",
        "needs.txt": "six\n",
        "good.txt": f"torch==2.4.1\n{PINS}",
        "bad.txt": f"torch==2.5.0\n{PINS}",
        "../data/a": "",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    variables = {name: value for name, value in (os.environ | standin_variables).items() if name not in OTHER_SOURCES}
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"

    def shell(line, **more):
        return subprocess.run(
            line, shell=True, cwd=folder, env=variables | more, capture_output=True, text=True, input=""
        )

    found = shell(f"bisect run {'repro.py' * (kind != 'command')} --no-explain --results out {options}")
    assert found.returncode == 0, found.stderr
    [line] = [
        line.removeprefix("Reproduce").strip() for line in found.stdout.splitlines() if line.startswith("Reproduce ")
    ]
    report = (folder / "out/report.md").read_text()
    assert line in report
    assert "hunter2secret" not in found.stdout + report
    again = shell(line, TOKEN="hunter2secret")
    assert again.returncode == (kind != "compare"), again.stderr
    assert shown in again.stdout + again.stderr
