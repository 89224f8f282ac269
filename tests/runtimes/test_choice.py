"""Which backend a command takes, and what it says when there is none."""

import os
import platform
import subprocess
import sys

import pytest

from torchbisect.api.workbench import Workbench
from torchbisect.model.errors import InputError, MachineryError
from torchbisect.model.options import IndexOptions
from torchbisect.runtimes.docker.backend import DockerRuntime
from torchbisect.runtimes.namespaces import host
from torchbisect.runtimes.namespaces.backend import NamespaceRuntime

# It fails as the real one does where user namespaces are forbidden.
DENIED = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n"
AS_ON_WINDOWS = """
import platform, sys, sysconfig
sysconfig.get_config_vars()
import click, requests
sys.platform = "win32"
platform.system = lambda: "Windows"
for name in ("fcntl", "termios", "tty", "resource", "pwd", "grp"):
    sys.modules[name] = None
from torchbisect.cli.main import main
main()
"""


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


@pytest.fixture
def denied_bwrap(monkeypatch, tmp_path):
    """The system's bwrap, which does not work."""
    program = tmp_path / "bwrap"
    program.write_text(DENIED)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return program


@pytest.fixture
def no_sandbox(no_engine, denied_bwrap, monkeypatch):
    monkeypatch.setattr(NamespaceRuntime, "_programs", lambda self: [("the system's", denied_bwrap)])


@pytest.mark.docker
def test_auto_takes_docker_and_says_so(workshop):
    assert workshop.runtime("auto").name == "docker"
    assert workshop.progress.sentences[-1].startswith("Running in Docker")


def test_with_no_engine_auto_takes_bubblewrap_and_says_so(workshop, no_engine):
    assert workshop.runtime("auto").name == "bubblewrap"
    assert workshop.progress.sentences[-1].startswith("Running in bubblewrap")


@pytest.mark.docker
def test_an_engine_that_answers_and_runs_no_container_is_passed_over(workshop, monkeypatch):
    def refuse(self):
        raise MachineryError("Docker could not start a container.")

    monkeypatch.setattr(DockerRuntime, "_run_empty_container", refuse)
    monkeypatch.setattr("torchbisect.runtimes.docker.backend.digest", lambda *parts: "another engine")
    assert workshop.runtime("auto").name == "bubblewrap"


def test_a_system_bwrap_that_fails_gives_way_to_conda_forges(workshop, denied_bwrap):
    assert workshop.runtime("bubblewrap").description == "bubblewrap, from conda-forge"


def test_a_launcher_that_confines_nothing_is_not_believed(workshop, denied_bwrap):
    denied_bwrap.write_text("#!/bin/sh\nexit 0\n")
    assert workshop.runtime("bubblewrap").description == "bubblewrap, from conda-forge"


def test_with_no_sandbox_auto_refuses_and_names_each_cure(workshop, no_sandbox, monkeypatch, tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel" / "apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(host, "_SETTINGS", tmp_path)
    with pytest.raises(MachineryError) as caught:
        workshop.runtime("auto")
    advice, docker, bubblewrap, apptainer = str(caught.value).splitlines()
    assert "--backend local" in advice
    assert "No Docker engine answers" in docker
    assert "setting up uid map: Permission denied" in bubblewrap
    assert "sysctl kernel.apparmor_restrict_unprivileged_userns=0" in bubblewrap
    assert "Apptainer does not work here" in apptainer


def test_a_list_that_ends_in_local_takes_that_only_when_no_sandbox_works(workshop, request, no_engine):
    assert workshop.runtime("auto,local").name == "bubblewrap"
    request.getfixturevalue("no_sandbox")
    assert workshop.runtime("auto,local").name == "local"
    assert "no sandbox" in workshop.progress.sentences[-1]


@pytest.mark.parametrize(("backend", "sandbox"), [("docker", {}), ("auto", {"bake": True})])
def test_with_no_engine_what_needs_one_is_refused(workshop, no_engine, backend, sandbox):
    with pytest.raises(MachineryError, match="No Docker engine answers"):
        workshop.runtime(backend, **sandbox)


@pytest.mark.parametrize(
    ("backend", "sandbox", "words"),
    [
        ("podman", {}, "no backend 'podman'"),
        ("auto,", {}, "no backend ''"),
        ("local", {"base_image": "x"}, "--base-image needs Docker"),
        ("apptainer", {"bake": True}, "--bake needs Docker"),
        ("bubblewrap", {"mount": ["/tmp"]}, "would hide"),
    ],
)
def test_options_that_cannot_hold_are_refused(workshop, backend, sandbox, words):
    with pytest.raises(InputError, match=words):
        workshop.runtime(backend, **sandbox)


def test_another_system_gets_a_plain_sentence(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(InputError, match="runs on Linux, and this is macOS"):
        Workbench(IndexOptions())


@pytest.mark.parametrize(("arguments", "status"), [(["doctor"], 2), (["build", "2.5.1"], 2), (["--help"], 0)])
def test_windows_gets_a_plain_sentence_before_anything_of_unix_is_imported(arguments, status):
    done = subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    if status:
        assert (
            done.stderr == "Error: bisect runs on Linux, and this is Windows. Use WSL2, or a Linux (virtual) machine.\n"
        )
