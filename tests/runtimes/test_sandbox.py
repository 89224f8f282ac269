"""What a scenario cannot do in a sandbox. The harmful scenarios run nowhere else."""

import contextlib
import os
import socket
import tempfile
from pathlib import Path

import pytest

from torchbisect.model.outcome import Ending
from torchbisect.runtimes.docker.engine import connect
from torchbisect.runtimes.limits import Limits

LIMITS = Limits(memory=400 << 20, scratch=80 << 20, processes=64)


@pytest.fixture(scope="module", params=[pytest.param("docker", marks=pytest.mark.docker), "bubblewrap", "apptainer"])
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder for --mount, closed to other users as pytest made it."""
    folder = tmp_path_factory.mktemp("shared")
    (folder / "data.txt").write_text("data")
    return folder


@pytest.fixture(scope="module")
def session(workshop, environment, backend, folder, shared):
    (folder / "settings" / ".ssh").mkdir(parents=True)
    for name in (".env", "settings/.netrc", "settings/.ssh/key"):
        (folder / name).write_text("TOKEN=dummy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Limits, "share_of", lambda memory, cores: LIMITS)
        runtime = workshop.runtime(backend, variables=["GIVEN=a secret"], mount=[str(shared)])
        patch.setenv("HOST_ONLY", "1")
        patch.setenv("APPTAINER_BIND", str(folder.parent))
        patch.setenv("APPTAINERENV_HOST_ONLY", "1")
        opened = runtime.open(environment, [workshop.command(folder)], None)
    yield opened
    runtime.close()


@pytest.fixture(autouse=True)
def the_session_survives(run):
    yield
    assert run("import torch", forked=True).outcome.ending is Ending.PASSED


def test_a_trial_is_neither_root_nor_process_1_and_has_no_capabilities(run):
    code = """
        import getpass, os
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
        print(os.getuid() != 0, os.getpid() != 1, int(status["CapPrm"], 16), status["NoNewPrivs"], getpass.getuser())
    """
    assert run(code).outcome.stdout == "True True 0 1 bisect\n"


def test_only_the_variables_given_reach_it_and_the_engine_never_learns_them(run, backend):
    assert run("import os; print(os.getenv('HOST_ONLY'), os.getenv('GIVEN'))").outcome.stdout == "None a secret\n"
    if backend == "docker":
        described = [str(container.attrs) for container in connect().client.containers.list(ignore_removed=True)]
    else:
        described = [line for line in command_lines() if "_bisect_probe" in line]
    assert described
    assert not any("a secret" in description for description in described)


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            yield path.read_text(errors="replace")


def test_credentials_beside_the_scenario_cannot_be_read_by_any_path(run, folder):
    code = f"""
        import os
        for top in (".", {str(folder)!r}):
            for name in (".env", "settings/.netrc", "settings/.ssh/key"):
                try:
                    print(open(os.path.join(top, name)).read(), end="")
                except OSError:
                    pass
        print(os.path.isdir({str(folder / "settings")!r}))
    """
    assert run(code).outcome.stdout == "True\n"


@pytest.mark.parametrize("mode", [0o755, 0o700], ids=["whole", "entry-by-entry"])
def test_credentials_and_sockets_are_covered_however_their_folder_is_shown(workshop, environment, backend, mode):
    """A closed folder is shown entry by entry when root runs bisect, and a linked mount at its target."""
    top = Path(workshop.held.enter_context(tempfile.TemporaryDirectory()))
    project = top / "project"
    for name in ("project/.env", "project/.ssh/key", "elsewhere/.env", "elsewhere/data.txt"):
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text(name)
    (project / "linked").symlink_to(top / "elsewhere")
    (project / "run").mkdir()
    project.chmod(mode)
    code = f"""
        import contextlib, os, socket
        os.chdir({str(project)!r})
        for name in (".env", ".ssh/key", "linked/.env", "../elsewhere/.env", "linked/data.txt"):
            with contextlib.suppress(OSError):
                print(open(name).read(), end="")
        socket.socket(socket.AF_UNIX).connect("run/agent")
    """
    scenario = workshop.script(project, code)
    with socket.create_server(str(project / "run/agent"), family=socket.AF_UNIX):
        (project / "run/agent").chmod(0o777)
        runtime = workshop.runtime(backend, mount=[str(project / "linked")])
        outcome = runtime.open(environment, [scenario], None).run(scenario).outcome
    assert (outcome.stdout, outcome.exception) == ("elsewhere/data.txt", "ConnectionRefusedError")


def test_it_gets_neither_the_kernels_keyrings_nor_a_user_namespace_of_its_own(run):
    code = """
        import ctypes, errno, os, threading
        libc = ctypes.CDLL(None, use_errno=True)
        keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
        print(libc.syscall(keyctl, 0, ctypes.c_long(-3), 0), errno.errorcode[ctypes.get_errno()])
        print(libc.unshare(0x10000000), errno.errorcode[ctypes.get_errno()])
        threading.Thread(target=print, args=["threads still start"]).start()
    """
    assert run(code).outcome.stdout == "-1 EPERM\n-1 EPERM\nthreads still start\n"


def test_it_reads_what_is_mounted_and_sees_no_other_file(run, shared, folder, workshop):
    private = folder.parent / "private.txt"
    private.write_text("private")
    (folder / "link.txt").symlink_to(private)
    hidden = [str(private), "link.txt", str(workshop.store.root / "catalog")]
    code = f"import os; print(open({str(shared / 'data.txt')!r}).read(), any(map(os.path.exists, {hidden!r})))"
    assert run(code).outcome.stdout == "data False\n"


def test_it_cannot_change_the_store_or_the_users_files_whatever_their_modes(run, shared, folder, environment):
    for path in (shared / "data.txt", folder):
        path.chmod(0o777)
    targets = [shared / "data.txt", folder / "new", environment.prefix / "new", environment.bytecode / "new", "/new"]
    for target in targets:
        assert "Read-only file system" in run(f"open({str(target)!r}, 'w')").outcome.message


def test_it_sees_no_socket_of_the_engine_and_no_process_of_the_host(run):
    code = """
        import os
        print(os.path.exists("/var/run/docker.sock"), sorted({*os.listdir("/run")} - {".containerenv"}))  # Podman's
        print(os.readlink("/proc/self/ns/pid"))
    """
    files, processes = run(code).outcome.stdout.splitlines()
    assert (files, processes == os.readlink("/proc/self/ns/pid")) == ("False ['bisect']", False)


def test_it_has_a_loopback_of_its_own_and_cannot_reach_the_hosts(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
            import socket
            print([name for _, name in socket.if_nameindex() if name.startswith(("eth", "lo"))])
            own = socket.create_server((socket.gethostname(), 0))
            socket.create_connection(own.getsockname())
            socket.create_connection({server.getsockname()!r}, timeout=5)
        """
        outcome = run(code).outcome
    assert (outcome.stdout, outcome.exception, outcome.frames[0].line) == ("['lo']\n", "ConnectionRefusedError", 5)


def test_it_can_run_what_it_writes_and_has_more_shared_memory_than_dockers_default(run):
    code = """
        import shutil, subprocess
        subprocess.run([shutil.copy("/usr/bin/true", "/tmp")], check=True)
        open("/dev/shm/batch", "wb").write(bytes(70 << 20))
    """
    assert [run(code).outcome.ending for _ in range(2)] == [Ending.PASSED] * 2


def test_exhausting_memory_is_out_of_memory(run, forked):
    done = run("import torch\nhoard = []\nwhile True: hoard.append(b'x' * 10_000_000)", forked=forked)
    assert (done.outcome.ending, done.attestation.torch) == (Ending.OUT_OF_MEMORY, "2.5.1+cu124")


def test_a_child_killed_for_memory_is_no_pass(run):
    child = "import time; hoard = b'x' * 10**9; time.sleep(50)"
    outcome = run(f"import subprocess; subprocess.run(['python', '-c', {child!r}])").outcome
    assert (outcome.ending, outcome.exit_code) == (Ending.OUT_OF_MEMORY, 0)


def test_the_memory_of_all_its_processes_counts_together(run):
    code = """
        import os, time
        for _ in range(5):
            if not os.fork():
                hoard = b"x" * (120 << 20)
                time.sleep(50)
        os.wait()
    """
    assert run(code).outcome.ending is Ending.OUT_OF_MEMORY


def test_reserved_addresses_and_pages_shared_with_forks_are_not_held_against_it(run):
    """CUDA reserves terabytes, and a DataLoader's workers share their parent's data."""
    code = """
        import mmap, os, time
        reserved = mmap.mmap(-1, 1 << 40, flags=mmap.MAP_PRIVATE, prot=0)
        data = b"x" * (150 << 20)
        for _ in range(4):
            if not os.fork():
                time.sleep(0.5)
                os._exit(0)
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
    """
    assert run(code).outcome.ending is Ending.PASSED


@pytest.mark.parametrize("path", ["big", "/tmp/big", "/dev/shm/big"])
def test_filling_the_scratch_folder_is_the_scenarios_own_error(run, path, backend):
    outcome = run(f"file = open({path!r}, 'wb', 0)\nwhile True: file.write(bytes(1 << 20))").outcome
    message = "[Errno 27] File too large" if backend == "apptainer" else "[Errno 28] No space left on device"
    assert (outcome.exception, outcome.message) == ("OSError", message)


@pytest.mark.parametrize("place", [".", "/tmp", "/dev/shm"])
def test_many_scratch_files_are_bounded_too(run, place):
    code = f"""
        import time
        for number in range(10):
            open(f"{place}/{{number}}", "wb").write(bytes(60 << 20))
        time.sleep(50)
    """
    outcome = run(code).outcome
    assert outcome.ending is Ending.OUT_OF_MEMORY or "No space left" in outcome.message


def test_threads_count_towards_its_processes(run):
    code = """
        import threading, time
        for _ in range(100):
            threading.Thread(target=time.sleep, args=[50], daemon=True).start()
        time.sleep(50)
    """
    outcome = run(code).outcome
    assert "can't start new thread" in outcome.message or "more than 64 processes and threads" in outcome.stderr


def test_starting_processes_without_end_is_bounded_and_cleaned_up(run):
    code = """
        import os, time
        while True:
            try:
                os.fork() or os.setsid()
            except OSError:
                time.sleep(0.05)
    """
    assert run(code, timeout=1).outcome.ending in (Ending.TIMED_OUT, Ending.CRASHED)
    left = run("import os; print(sum(name.isdigit() for name in os.listdir('/proc')))").outcome.stdout
    assert int(left) <= 3  # the supervisor, a parent and this trial


def test_it_can_neither_kill_the_supervisor_nor_write_to_its_streams(run):
    outcome = run("import os\nfor number in (2, 15, 9): os.kill(1, number)\nopen('/proc/1/fd/1', 'w')").outcome
    assert outcome.exception == "PermissionError"


def test_killing_or_deleting_all_that_it_can_spoils_no_later_trial(run):
    code = """
        import os, shutil
        assert os.getcwd().startswith("/run/bisect/") and os.getppid() == 1
        os.kill(-1, 9)
        shutil.rmtree("/run/bisect", ignore_errors=True)
    """
    assert run(code, forked=True).outcome.ending is Ending.PASSED


def test_a_scenario_in_the_home_folder_sees_its_data_and_no_hidden_file(
    workshop, environment, backend, tmp_path, monkeypatch
):
    runtime = workshop.runtime(backend)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (".ssh/key", ".netrc", "data/huge.bin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    os.truncate(tmp_path / "data" / "huge.bin", 50 << 30)
    code = f"import os; print(os.path.getsize('data/huge.bin') >> 30, *sorted(os.listdir({str(tmp_path)!r})))"
    scenario = workshop.script(tmp_path, code, name="repro.py")
    (tmp_path / "repro.py").chmod(0o600)
    assert runtime.open(environment, [scenario], None).run(scenario).outcome.stdout == "50 data repro.py\n"
