import pytest

from torchbisect.runtimes import diagnosis
from torchbisect.runtimes.diagnosis import State
from torchbisect.runtimes.docker import mounts


def findings(done):
    return {finding["subject"]: finding for finding in done.json["findings"]}


def test_doctor_says_what_is_broken_and_what_to_do(bisect, tmp_path):
    (tmp_path / "file").touch()
    broken = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock", "BISECT_CACHE": tmp_path / "file" / "store"}
    found = findings(bisect("doctor", "--json", "--offline", env=broken))
    assert [found[subject]["state"] for subject in ("docker", "disk", "pip")] == ["limited", "broken", "broken"]
    assert "local backend" in found["docker"]["advice"]
    assert "BISECT_CACHE" in found["disk"]["advice"]


@pytest.mark.docker
def test_doctor_runs_a_trial_on_each_backend_and_reads_the_index(bisect):
    done = bisect("doctor", "--strict", "--json")
    found = findings(done)
    assert done.returncode == 0, found
    assert all(found[backend]["detail"].startswith("A trial passed") for backend in ("docker", "local"))
    assert "releases of torch, 1.12.1 to 2.7.1" in found["pip"]["detail"]


@pytest.mark.parametrize(("options", "status"), [((), 0), (("--strict",), 3)])
def test_only_strict_fails_without_an_engine(bisect, tmp_path, options, status):
    done = bisect("doctor", "--json", "--offline", *options, env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert (done.returncode, findings(done)["docker"]["state"]) == (status, "limited")


@pytest.mark.docker
def test_an_engine_that_runs_containers_but_not_the_stores_python_is_broken(workshop, monkeypatch):
    """As under SELinux, a container starts and cannot run what is mounted from the store."""
    monkeypatch.setattr(mounts, "binds", lambda readable, writable: [])
    found = diagnosis.Backends(workshop.store, workshop.resolver, workshop.progress, offline=False).findings()
    assert (found[0].subject, found[0].state, "python" in found[0].detail) == ("docker", State.BROKEN, True)
    assert not diagnosis.Diagnosis(tuple(found)).is_sound


@pytest.mark.docker
def test_offline_with_an_empty_store_doctor_does_not_claim_a_trial(bisect, tmp_path):
    docker = findings(bisect("doctor", "--json", "--offline", env={"BISECT_CACHE": tmp_path / "store"}))["docker"]
    assert (docker["state"], "runs a container. No trial was run." in docker["detail"]) == ("limited", True)


@pytest.mark.parametrize(
    ("driver", "state", "words"), [("470.82.01", State.LIMITED, "CUDA 12.0"), ("999.1", State.OK, "runs CUDA up to")]
)
def test_a_driver_is_told_which_cuda_it_cannot_run(driver, state, words):
    finding = diagnosis.of_driver(driver)
    assert finding.state is state
    assert words in finding.detail
