"""Starts torch's stream sanitizer or NVIDIA's compute-sanitizer, with their reports in the exchange folder.

That is the folder through which a trial hands files back to bisect's main process.
"""

import glob
import importlib
import os
import shutil
import sys
from typing import Any, List, Optional

from .. import hook

RACES = "races.txt"
MEMORY_ERRORS = "memory-errors.txt"
NOT_INSTALLED = "no-compute-sanitizer"
"""An empty file of this name says that compute-sanitizer was not found."""

_PROGRAM = "compute-sanitizer"
_TOOLKIT_FOLDERS = ("/usr/local/cuda/bin", "/opt/cuda/bin")
_MOST_ERRORS = 4
_CANNOT_TEST = 125


def watch_streams() -> None:
    """Turn on the stream sanitizer, as TORCH_CUDA_SANITIZER=1 does. It ends the run at the first race."""
    sanitizer: Any = importlib.import_module("torch.cuda._sanitizer")
    construct = sanitizer.CUDASanitizerErrors.__init__

    # It prints its report too, but only the two ends of standard error are kept.
    def construct_and_report(self: Any, errors: List[Any]) -> None:
        construct(self, errors)
        with open(os.path.join(hook.exchange(), RACES), "a", encoding="utf-8") as file:
            file.write(str(errors[0]) + "\n")

    sanitizer.CUDASanitizerErrors.__init__ = construct_and_report
    sanitizer.enable_cuda_sanitizer()


def _find_compute_sanitizer() -> Optional[str]:
    """Look in NVIDIA's package, then on PATH, then where the CUDA toolkit installs itself."""
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(folder), "nvidia", "*", _PROGRAM, _PROGRAM)):
            if os.access(path, os.X_OK):
                return path
    return shutil.which(_PROGRAM, path=os.pathsep.join([os.environ.get("PATH", ""), *_TOOLKIT_FOLDERS]))


def run_under_memcheck(command: List[str]) -> None:
    """Replace this process with the command, run under compute-sanitizer's check of memory accesses."""
    program = _find_compute_sanitizer()
    if program is None:
        open(os.path.join(hook.exchange(), NOT_INSTALLED), "w").close()
        sys.exit(_CANNOT_TEST)
    options = ["--tool", "memcheck", "--print-limit", str(_MOST_ERRORS), "--report-api-errors", "no"]
    options += ["--target-processes", "all", "--log-file", os.path.join(hook.exchange(), MEMORY_ERRORS)]
    os.execv(program, [program, *options, *command])
