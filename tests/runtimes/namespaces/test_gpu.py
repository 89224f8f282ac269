"""A made-up driver, in bubblewrap. Apptainer takes only the host's real devices."""

import shutil

import pytest

from standins.driver import Driver

pytestmark = [
    pytest.mark.usefixtures("standins"),
    pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="the real driver would be found first"),
]

PROGRAM = """
import tempfile
from dataclasses import replace
from pathlib import Path
from torchbisect.api.workbench import Workbench
from torchbisect.model.options import SearchOptions
from torchbisect.model.scenario import Scenario
from torchbisect.runtimes import gpu_driver, gpus

gpu_driver._DEVICES = Path({devices!r})
gpu = gpus.find_gpus()[1]
{before}
with Workbench(SearchOptions(backend="bubblewrap", device="cpu")) as bench, tempfile.TemporaryDirectory() as folder:
    command = Scenario("", "", folder, None, ("sh", "-c", "echo /dev/nvidia* $(ls $TRITON_LIBCUDA_PATH)"), timeout=60)
    with bench.store.use(bench.lock("2.5.1")[1], bench.runtime.finish) as environment:
        print(bench.runtime.open(environment, [command], gpu).run(command).outcome.stdout)
"""


@pytest.fixture
def attempt(tmp_path):
    driver = Driver(tmp_path)
    return lambda before="": driver.run(PROGRAM.format(devices=str(driver.devices), before=before))


def test_a_trial_gets_the_node_of_its_own_gpu_and_the_drivers_libraries(attempt):
    shown = attempt().split()
    assert shown[:3] == ["/dev/nvidia-uvm", "/dev/nvidia5", "/dev/nvidiactl"], shown
    assert {"libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1"} <= set(shown[3:])


def test_a_sandbox_that_shows_another_gpu_is_refused(attempt):
    assert "cannot give a sandbox GPU 1 (Big): CUDA sees another GPU" in attempt(
        "gpu_driver.device_minor = lambda _: 6"
    )
