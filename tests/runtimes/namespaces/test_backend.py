"""What is particular to the sandboxes without a daemon. tests/runtimes/test_sandbox.py has what all must give."""

import dataclasses
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from torchbisect.model.errors import MachineryError
from torchbisect.model.outcome import Ending
from torchbisect.runtimes import limits
from torchbisect.runtimes.base.folder import base_folder
from torchbisect.runtimes.limits import Limits
from torchbisect.runtimes.namespaces import host

as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can do what this test needs")


@pytest.fixture(scope="module", params=["bubblewrap", pytest.param("apptainer", marks=pytest.mark.slow)])
def backend(request):
    return request.param


@pytest.fixture
def outcome_of(workshop, environment, backend, tmp_path):
    """Runs code in a new sandbox, with these options."""

    def run(code, folder=tmp_path, **sandbox):
        scenario = workshop.script(folder, code)
        runtime = workshop.runtime(backend, **sandbox)
        try:
            return runtime.open(environment, [scenario], None).run(scenario).outcome
        finally:
            runtime.close()

    return run


def test_with_the_network_a_trial_reaches_this_machine_and_keeps_its_models(outcome_of):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
            import os, socket
            socket.create_connection(("localhost", {server.getsockname()[1]}), timeout=5)
            os.makedirs(os.environ["HF_HOME"])
        """
        outcome = outcome_of(code, network=True)
    assert outcome.ending is Ending.PASSED, outcome.stderr


def test_a_trial_has_the_base_files_and_none_of_the_hosts_system(outcome_of):
    code = """
        import os, pwd, subprocess
        print(os.confstr("CS_GNU_LIBC_VERSION"), pwd.getpwuid(os.getuid()).pw_name, os.path.exists("/etc/os-release"))
        print(subprocess.getoutput("echo a b | awk '{print $2}'; ldconfig -p | grep -c libstdc++"))
    """
    assert outcome_of(code).stdout == "glibc 2.34 bisect False\nb\n1\n"


def test_a_mount_that_a_link_beside_the_scenario_leads_to_is_read_through_it(outcome_of, tmp_path):
    for name in ("project", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere" / "a.txt").write_text("data")
    link = tmp_path / "project" / "data"
    link.symlink_to(tmp_path / "elsewhere")
    outcome = outcome_of("print(open('data/a.txt').read())", tmp_path / "project", mount=[str(link)])
    assert outcome.stdout == "data\n", outcome.stderr


@as_root
def test_a_file_system_mounted_below_the_scenarios_folder_is_read_only_too(outcome_of, tmp_path):
    below = tmp_path / "project" / "disk"
    below.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=777", "tmpfs", below], check=True)
    try:
        outcome = outcome_of(f"open({str(below / 'new')!r}, 'w')", below.parent)
    finally:
        subprocess.run(["umount", "--lazy", below], check=True)
    assert "Read-only file system" in outcome.message


def test_a_session_leaves_no_file_and_no_descriptor_behind(outcome_of, monkeypatch, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    code = "import os; os.makedirs('/tmp/a/b'); open('/tmp/a/b/c', 'w'); os.chmod('/tmp/a', 0)"
    outcome_of(code)
    descriptors = len(os.listdir("/proc/self/fd"))
    assert outcome_of(code).ending is Ending.PASSED
    assert (list(temporary.glob("*/*")), len(os.listdir("/proc/self/fd"))) == ([], descriptors)


@as_root
@pytest.mark.parametrize("backend", ["bubblewrap"])
def test_root_without_power_over_namespaces_gets_a_user_namespace_and_the_same_limits(outcome_of, monkeypatch):
    """As in a container that lacks CAP_SYS_ADMIN. The kernel exempts root from RLIMIT_NPROC."""
    monkeypatch.setattr(host, "root_can_become_nobody", lambda: False)
    monkeypatch.setattr(Limits, "share_of", lambda memory, cores: Limits(400 << 20, 80 << 20, processes=16))
    code = """
        import os, subprocess
        print(os.getuid(), os.access("/proc/sys/kernel/core_pattern", os.W_OK))
        sleepers = [subprocess.Popen(["sleep", "50"]) for _ in range(20)]
        sleepers[0].wait()
    """
    outcome = outcome_of(code)
    assert (outcome.stdout, outcome.ending) == ("65534 False\n", Ending.CRASHED)


@as_root
def test_an_environments_python_never_starts_as_root(workshop, environment, backend, tmp_path):
    """A package can replace it, or any module that it imports."""
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho "started as $(id -u), in the groups $(id -G)" >&2\n')
    python.chmod(0o755)
    replaced = dataclasses.replace(environment, python=python, mounts=(python,))
    with pytest.raises(MachineryError, match=r"started as 65534, in the groups 65534$"):
        workshop.runtime(backend).open(replaced, [], None)


def test_base_files_that_a_purge_has_thinned_out_are_unpacked_again(workshop, monkeypatch, tmp_path):
    monkeypatch.setattr("torchbisect.runtimes.base.folder.base_digest", lambda machine: str(tmp_path.stat().st_ino))
    parts = (workshop.store, workshop.resolver, workshop.progress)
    folder = base_folder(*parts)
    try:
        (folder / "usr/bin/sed").unlink()
        assert (base_folder(*parts) / "usr/bin/sed").is_file()
    finally:
        subprocess.run(["rm", "-r", *folder.parent.glob(f"{folder.name}*")], check=True)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": 1 << 30, "slurm/job_7/step_0/memory.max": "max"}),
        ("4:memory:/slurm/job_7\n1:cpu:/", {"memory/slurm/job_7/memory.limit_in_bytes": 1 << 30}),
    ],
    ids=["v2", "v1"],
)
def test_the_limit_on_memory_follows_that_of_a_job(monkeypatch, tmp_path, membership, files):
    for name, text in (files | {"own": membership}).items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    assert Limits.of_this_machine().memory == 768 << 20
