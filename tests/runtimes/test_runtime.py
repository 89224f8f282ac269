"""Finishing an environment, the user's checkout, `bisect shell`, and what a dead driver leaves."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import pytest

from standins.packages import wheel
from standins.venvs import make_venv
from torchbisect.environments.store.store import Store
from torchbisect.model.combination import Combination
from torchbisect.model.errors import MachineryError, UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.model.outcome import Ending
from torchbisect.model.scenario import Switch
from torchbisect.pytorch.lean.form import lean

BUILD = """
import shutil

def build_editable(folder, *arguments, **options):
    open("generated.txt", "w").write("built")
    import torch
    torch.{step}()
    return shutil.copy("{wheel}", folder).rpartition("/")[2]

build_wheel = build_editable
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def processes_naming(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [path] if word.encode() in path.read_bytes() else []
    return found


@pytest.fixture(
    scope="module",
    params=[
        "local",
        "bubblewrap",
        pytest.param("docker", marks=pytest.mark.docker),
        pytest.param("apptainer", marks=pytest.mark.slow),
    ],
)
def backend(request):
    """With Docker in CI too, since each backend has code of its own for what is tested here."""
    return request.param


@pytest.fixture(scope="module")
def awkward_store(workshop, tmp_path_factory):
    """A store of this module's own, in a closed folder with a space, a colon and an accent."""
    root = tmp_path_factory.mktemp("home") / "ma cache: é"
    return Store(root, workshop.catalog, workshop.progress)


def test_finishing_runs_link_scripts_and_the_first_import(workshop, backend, awkward_store, tmp_path):
    runtime = workshop.runtime(backend)

    def finish(environment):
        (environment.prefix / "bin" / ".tool-post-link.sh").write_text('echo "$PKG_NAME" > "$PREFIX/linked"\n')
        runtime.finish(environment)

    lock = workshop.resolver.lock(Combination("2.4.1"), EnvironmentNeeds())
    shutil.rmtree(awkward_store.root / "environments", ignore_errors=True)  # Another backend has finished it.
    with awkward_store.use(lock, finish) as environment:
        assert (environment.prefix / "linked").read_text() == "tool\n"
        assert list(environment.bytecode.rglob("torch/planted.*.pyc"))
        assert {path.stat().st_uid for path in environment.bytecode.rglob("*/")} == {os.getuid()}
        command = workshop.command(tmp_path, "python", "-c", "import torch")
        attested = runtime.open(environment, [command], None).run(command).attestation
        assert (attested.torch, attested.cudnn, attested.strays) == (f"{lock.torch}+cu121", "9.1.0", ())


def test_a_full_environment_that_has_the_bytecode_of_its_lean_form_imports_nothing(workshop, awkward_store):
    runtime, lock = workshop.runtime("local"), workshop.resolver.lock(Combination("2.5.0"), EnvironmentNeeds())

    def finish(environment):
        next(environment.bytecode.rglob("torch/planted.*.pyc")).unlink()
        runtime.finish(environment)

    with awkward_store.use(lean(lock), runtime.finish), awkward_store.use(lock, finish) as environment:
        assert not list(environment.bytecode.rglob("torch/planted.*.pyc"))


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ("echo no licence >&2; exit 1", UnbuildableError, "tool failed: no licence"),
        ("echo data > /dev/full", MachineryError, "No space left"),
    ],
)
def test_a_link_script_that_fails_makes_the_combination_unbuildable_unless_the_disk_is_full(
    workshop, awkward_store, script, error, words
):
    def finish(environment):
        (environment.prefix / "bin" / ".tool-post-link.sh").write_text(script)
        workshop.runtime("local").finish(environment)

    lock = workshop.resolver.lock(Combination("2.3.1"), EnvironmentNeeds())
    with pytest.raises(error, match=words), awkward_store.use(lock, finish):
        pass
    assert not awkward_store.has(lock)


class TestACheckout:
    def run(self, workshop, environment, backend, project, step):
        entry_points = {"mine-1.dist-info/entry_points.txt": "[console_scripts]\nmine = mine:main\n"}
        built = wheel("mine", "1", {"mine.py": "def main(): print(open('generated.txt').read())\n"} | entry_points)
        (project / built.filename).write_bytes(built.data)
        (project / "build_it.py").write_text(BUILD.format(step=step, wheel=built.filename))
        (project / "pyproject.toml").write_text(
            '[build-system]\nrequires=[]\nbuild-backend="build_it"\nbackend-path=["."]'
        )
        command = workshop.command(project, "mine")
        runtime = workshop.runtime(backend, f"{project}[test]", **workshop.lend("pip"))
        return runtime.open(environment, [command], None).run(command).outcome

    def test_is_built_in_a_copy_and_installed(self, workshop, environment, backend, tmp_path):
        outcome = self.run(workshop, environment, backend, tmp_path, "steady")
        assert outcome.stdout == "built\n", outcome.stderr
        assert not (tmp_path / "generated.txt").exists()

    def test_that_does_not_build_is_an_outcome(self, workshop, environment, tmp_path):
        outcome = self.run(workshop, environment, "local", tmp_path, "regressed")
        assert (outcome.ending, outcome.exception) == (Ending.RAISED, "InstallError")
        assert "planted regression" in outcome.stderr


def test_the_users_own_environment_runs_without_conda(workshop, backend, tmp_path):
    site = make_venv(sys.executable, tmp_path)
    runtime = workshop.runtime(backend)
    environment = workshop.environment(f"env:{tmp_path / 'venv'}", finish=runtime.finish)
    scenario = workshop.script(tmp_path, "import os, torch; assert os.system('true | cat') == 0; torch.regressed()")
    done = runtime.open(environment, [scenario], None).run(scenario)
    assert (done.outcome.message, done.attestation.cudnn, done.attestation.strays) == (
        "planted regression",
        "9.1.0",
        (),
    )
    assert [frame.own for frame in done.outcome.frames] == [True, False]
    assert not list(site.rglob("__pycache__"))


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0, reason="every other test is then run by such a user")
def test_a_user_who_is_not_root_runs_trials_as_themselves_on_their_private_files(workshop, backend):
    """With the system's Python, since this run's may lie in root's home. Apptainer needs a user that exists."""
    home = Path(workshop.held.enter_context(tempfile.TemporaryDirectory()))
    make_venv("/usr/bin/python3", home)
    (home / "private.txt").write_text("mine")
    (home / "private.txt").chmod(0o600)
    subprocess.run(["chown", "-hR", "1:1", home], check=True)
    if backend in ("bubblewrap", "apptainer"):  # The user is offline, so the program must be the system's.
        package = workshop.held.enter_context(workshop.store.use(workshop.resolver.tools((backend,)), None))
        shutil.copytree(package.prefix, home / "tools", symlinks=True)
    code = "import os, torch; print(os.getuid(), open('private.txt').read(), torch.__version__)"
    done = subprocess.run(
        [
            *("/usr/bin/python3", "-c", "from torchbisect.cli.main import main; main()"),
            *("shell", f"env:{home}/venv", "--offline", "--backend", backend, "--", "python", "-c", code),
        ],
        env={
            "HOME": str(home),
            "PATH": f"{home}/tools/bin:{os.defpath}",
            "PYTHONPATH": os.pathsep.join(path for path in sys.path if "python3" not in path or "site-" in path),
        },
        cwd=home,
        user=1,
        group=1,
        extra_groups=[os.stat("/var/run/docker.sock").st_gid] if backend == "docker" else [],
        umask=0o077,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1 mine 2.6.0\n", done.stderr
    assert list(home.glob(".cache/bisect/environments/*/bytecode/**/torch/planted.*.pyc"))


class TestAShell:
    def test_gives_a_commands_streams_and_status(self, bisect, environment, backend, tmp_path):
        (tmp_path / "echo.py").write_text("import sys, torch\nprint(input(), torch.__version__)\nsys.exit('bye')\n")
        done = bisect("shell", "2.5.1", "--backend", backend, "--", "python", "echo.py", input="hello\n")
        assert (done.returncode, done.stdout, done.stderr[-4:]) == (1, "hello 2.5.1+cu124\n", "bye\n")

    @pytest.mark.parametrize(
        ("command", "status"),
        [
            (["absent"], 127),
            (["python", "-c", "import torch; torch.crashes()"], 139),
            (["python", "-c", "import torch; exit(7 + torch.backends.cudnn.enabled)"], 7),
        ],
    )
    def test_applies_switches_and_ends_as_a_shell_would(
        self, workshop, environment, backend, tmp_path, command, status
    ):
        off = Switch("cudnn-off", "torch.backends.cudnn.enabled = False")
        assert workshop.runtime(backend).shell(environment, tmp_path, command, None, [off]) == status

    @pytest.mark.parametrize("killed", [False, True], ids=["ending", "killed"])
    def test_leaves_neither_its_command_nor_a_daemon_behind(self, bisect, environment, backend, killed):
        mark = f"600.{uuid.uuid4().int % 10**9}"
        code = f"import subprocess; subprocess.Popen(['sleep', '{mark}'], start_new_session=True); print(); input()"
        ours, theirs = os.pipe()  # It stays open, so that the command has no reason of its own to end.
        with bisect.start("shell", "2.5.1", "--backend", backend, "--", "python", "-c", code, stdin=ours) as driver:
            assert driver.stdout.readline() == "\n", driver.stderr.read()
            assert len(processes_naming(mark)) >= 2
            driver.kill() if killed else os.write(theirs, b"\n")
            assert driver.wait(60) == (-9 if killed else 0)
        assert eventually(lambda: not processes_naming(mark), 20)
        os.close(ours)
        os.close(theirs)

    def test_on_a_terminal_is_interactive(self, bisect, environment, backend):
        ours, theirs = pty.openpty()
        with bisect.start("shell", "2.5.1", "--backend", backend, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
            os.write(ours, b"python -c 'import os, torch; exit(40 + os.isatty(0) + os.isatty(1))'; exit\n")
            assert shell.wait(120) == 42
        os.close(ours)
        os.close(theirs)


def test_a_killed_driver_takes_its_processes_and_its_scratch_folder_with_it(bisect, environment, backend, tmp_path):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    (tmp_path / "daemon.py").write_text(
        f"import subprocess, torch\nsubprocess.Popen(['sleep', '{mark}'], start_new_session=True)\ntorch.hangs()\n"
    )
    (tmp_path / "tmp").mkdir()
    arguments = ("run", "daemon.py", "--torch", "2.5.1", "--backend", backend)
    with bisect.start(*arguments, env={"TMPDIR": tmp_path / "tmp"}) as driver:
        try:
            assert eventually(lambda: processes_naming(mark) or driver.poll() is not None, 180)
            assert driver.poll() is None, driver.stderr.read()
        finally:
            driver.kill()
    assert eventually(lambda: not processes_naming(mark))
    assert eventually(lambda: not list((tmp_path / "tmp").glob("*/scratch")))


def test_closing_the_sessions_of_one_environment_ends_its_command_and_spares_the_others(workshop, environment):
    runtime = workshop.runtime("local")
    closed, spared = (runtime.open(each, (), None) for each in (environment, workshop.environment("2.4.1")))
    closed.lay_out(None)
    threading.Timer(0.2, runtime.close_sessions_in, [environment.lock]).start()
    with pytest.raises(MachineryError):
        closed.execute(["sleep", "60"], closed.variables(), 60)
    assert not spared.closed
