import sys

import pytest

from standins.venvs import make_venv
from torchbisect.runtimes import diagnosis
from torchbisect.runtimes.diagnosis import State
from torchbisect.runtimes.docker import mounts


def findings(done):
    return {finding["subject"]: finding for finding in done.json["findings"]}


def without_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}


def test_doctor_says_what_is_broken_and_what_to_do(bisect, tmp_path):
    (tmp_path / "file").touch()
    broken = without_engine(tmp_path) | {"BISECT_CACHE": tmp_path / "file" / "store", "PATH": tmp_path}
    done = bisect("doctor", "--json", "--offline", "--strict", env=broken)
    found = findings(done)
    assert [found[subject]["state"] for subject in ("docker", "bubblewrap", "apptainer")] == ["limited"] * 3
    assert (done.returncode, found["disk"]["state"], found["pip"]["state"]) == (3, "broken", "broken")
    assert "--backend local" in found["sandbox"]["advice"]
    assert "BISECT_CACHE" in found["disk"]["advice"]


@pytest.mark.docker
def test_doctor_runs_a_trial_on_each_backend_and_reads_the_index(bisect):
    done = bisect("doctor", "--strict", "--json")
    found = findings(done)
    assert done.returncode == 0, found
    assert all(found[name]["detail"].startswith("A trial passed") for name in ("docker", "bubblewrap", "local"))
    assert "releases of torch, 1.12.1 to 2.7.1" in found["pip"]["detail"]


@pytest.mark.parametrize(("states", "sound"), [("limited ok", True), ("limited limited", False), ("broken ok", False)])
def test_a_machine_is_sound_if_one_sandbox_is_ok_and_nothing_is_broken(states, sound):
    rows = zip(("docker", "bubblewrap", "local"), [*states.split(), "ok"], strict=True)
    found = diagnosis.Diagnosis(tuple(diagnosis.Finding(name, State(state), "") for name, state in rows))
    assert found.is_sound is sound


@pytest.mark.docker
def test_an_engine_that_runs_containers_but_not_the_stores_python_is_broken(workshop, monkeypatch):
    """As under SELinux, a container starts and cannot run what is mounted from the store."""
    monkeypatch.setattr(mounts, "binds", lambda readable, writable: [])
    found = diagnosis.BackendCheck(workshop.equipment(), None, offline=False).findings()
    assert (found[0].subject, found[0].state, "python" in found[0].detail) == ("docker", State.BROKEN, True)


@pytest.mark.docker
def test_offline_with_an_empty_store_the_trial_runs_on_bisects_own_python(bisect, tmp_path):
    docker = findings(bisect("doctor", "--json", "--offline", env={"BISECT_CACHE": tmp_path / "store"}))["docker"]
    assert (docker["state"], "on bisect's own Python" in docker["detail"]) == ("ok", True)


def test_offline_an_existing_environment_is_tried_with_nothing_fetched(bisect, workshop, tmp_path):
    site = make_venv(sys.executable, tmp_path)
    with workshop.store.use(workshop.resolver.tools(("bubblewrap",)), None) as bubblewrap:
        variables = {"BISECT_CACHE": tmp_path / "store", "PATH": f"{bubblewrap.prefix}/bin:/usr/bin"}
        arguments = ("doctor", f"env:{tmp_path}/venv", "--offline", "--strict", "--json")
        done = bisect(*arguments, env=variables | without_engine(tmp_path))
        assert (done.returncode, findings(done)["bubblewrap"]["state"]) == (0, "ok"), done.stdout

        with (site / "torch" / "__init__.py").open("a") as source:
            source.write("\nraise ImportError('half installed')\n")
        found = findings(bisect(*arguments, env=variables | without_engine(tmp_path)))
    assert (found["bubblewrap"]["state"], "half installed" in found["bubblewrap"]["detail"]) == ("broken", True)


@pytest.mark.parametrize(
    ("driver", "state", "words"), [("470.82.01", State.LIMITED, "CUDA 12.0"), ("999.1", State.OK, "runs CUDA up to")]
)
def test_a_driver_is_told_which_cuda_it_cannot_run(driver, state, words):
    finding = diagnosis.of_driver(driver)
    assert finding.state is state
    assert words in finding.detail
