"""A made-up driver on a real engine, which has no NVIDIA toolkit."""

import os
import shutil

import pytest

from standins.driver import Driver

pytestmark = [
    pytest.mark.docker,
    pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="a real toolkit would answer the requests"),
]

# The interpreter of these tests serves as an env:PATH.
PROGRAM = """
import sys
from pathlib import Path
from torchbisect.model.environment import Environment
from torchbisect.runtimes import gpu_driver, gpus, mounts
from torchbisect.runtimes.docker import passthrough as module
from torchbisect.runtimes.docker import engine as engines, images

gpu_driver._DEVICES = Path({devices!r})
engine = engines.connect()
image, gpu = images.empty_image(engine.client), gpus.find_gpus()[1]
base, python = Path(sys.base_prefix), Path(sys.executable).resolve()
environment = Environment(None, base, python, base, mounts.with_host_system([]), {variables!r})
{before}
way = module.passthrough(engine, image, environment, gpu)
print(way.way, *(device.split(":")[1] for device in way.devices), *way.groups)
{after}
"""


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path)


def attempt(driver, before="", after="", variables=()):
    return driver.run(PROGRAM.format(devices=str(driver.devices), before=before, after=after, variables=variables))


def test_without_a_toolkit_the_gpus_own_node_is_passed_and_proven_once(driver):
    again = "module._prove = None; print(module.passthrough(engine, image, environment, gpu) is way)"
    assert attempt(driver, after=again) == "driver files /dev/nvidiactl /dev/nvidia5 /dev/nvidia-uvm\nTrue"


def test_the_proof_runs_as_the_trials_user_who_alone_may_read_the_driver(driver):
    for library in driver.libraries.iterdir():
        if os.getuid() == 0:
            os.chown(library, 12345, 12345)
        library.chmod(0o700)
    as_user = "import os; os.getuid = os.getgid = lambda: 12345" if os.getuid() == 0 else ""
    assert attempt(driver, before=as_user).startswith("driver files")


def test_a_device_request_names_the_nodes_too_and_overrides_a_base_images_variables(driver):
    seen = "module._prove = lambda client, options: print(*map('='.join, sorted(options['environment'].items())))"
    variables, way = attempt(driver, before=seen).splitlines()
    assert way == "device request /dev/nvidiactl /dev/nvidia5 /dev/nvidia-uvm"
    assert variables.startswith(
        "NVIDIA_DISABLE_REQUIRE=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_VISIBLE_DEVICES=GPU-"
    )


def test_on_wsl2_the_one_device_is_narrowed_to_the_gpu(driver):
    (driver.devices / "dxg").symlink_to(os.devnull)
    assert attempt(driver) == "driver files /dev/dxg"


def test_a_way_that_shows_another_gpu_is_refused(driver):
    assert "driver files: CUDA sees another GPU" in attempt(driver, before="gpu_driver.device_minor = lambda gpu: 6")


def test_an_engine_that_attaches_nothing_is_not_believed(driver):
    silent = "module._WAYS['device request'] = lambda name, gpu: module.Passthrough(name)"
    assert attempt(driver, before=silent).startswith("driver files")


def test_a_gpu_that_is_listed_but_cannot_be_used_is_refused(driver):
    assert "cuDevicePrimaryCtxRetain gave CUDA_ERROR_FAKE" in attempt(driver, variables=(("FAKE_BUSY", "1"),))


def test_the_error_says_why_each_way_failed(driver):
    (driver.devices / "nvidia-uvm").unlink()
    first, *ways, advice = attempt(driver).splitlines()
    assert first == "MachineryError: Docker cannot give a container GPU 1 (Big)."
    assert [way.split(":")[0].strip() for way in ways] == [
        "device request",
        "CDI by UUID",
        "CDI by index",
        "driver files",
    ]
    assert "nvidia-uvm is missing; `nvidia-modprobe -u -c=5` creates it" in ways[-1]
    assert "--backend bubblewrap" in advice
