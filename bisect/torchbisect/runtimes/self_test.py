"""A tiny trial for `bisect doctor`. It runs exactly as a real trial does, and so tests every part of a backend."""

import tempfile
from contextlib import closing
from pathlib import Path

from torchbisect.model.environment import Environment
from torchbisect.model.errors import MachineryError
from torchbisect.model.outcome import Ending
from torchbisect.model.scenario import Scenario
from torchbisect.runtimes.runtime import Runtime

# A compiled module, a shell, a semaphore in /dev/shm and a file in each scratch folder, as torch needs them.
_SCRIPT = """\
import multiprocessing, ssl, subprocess, tempfile
multiprocessing.Lock()
tempfile.TemporaryFile().close()
subprocess.check_call("cat given.txt > written.txt", shell=True)
print(open("written.txt").read())
"""
_GIVEN = "a file beside the scenario"
_SECONDS = 120


def self_test(runtime: Runtime, environment: Environment) -> None:
    """Run a small trial in an environment, and raise BisectError unless it passes. It imports torch, if any."""
    script = _SCRIPT
    if environment.lock.torch:
        script += "import torch\n"
    files = {"doctor.py": script, "given.txt": _GIVEN}
    with tempfile.TemporaryDirectory(prefix="bisect-") as name:
        folder = Path(name).resolve()
        for file, text in files.items():
            (folder / file).write_text(text)
        scenario = Scenario("", "doctor", str(folder), "doctor.py", files=tuple(files), timeout=_SECONDS)
        with closing(runtime.open(environment, [scenario], None)) as session:
            outcome = session.run(scenario).outcome
    if outcome.ending is not Ending.PASSED or _GIVEN not in outcome.stdout:
        reason = outcome.message or outcome.stderr.strip().rpartition("\n")[2] or f"it printed {outcome.stdout!r}"
        raise MachineryError(f"A trial that should pass did not: {reason}")
