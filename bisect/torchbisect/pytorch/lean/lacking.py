"""Recognizes failures that happen only because an environment is lean, which means installed without the GPU's code.

Most calls into the missing code reach a placeholder library, which reports them itself. These are the other cases.
"""

import re

from torchbisect.model.lock import Lock, Members
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.pytorch.lean.form import GPU_LIBRARY

_SIGNS = {
    "the CUDA kernels": re.compile(
        r"without ATen_cuda library|is not linked with support for cuda|arguments from the '\w*CUDA' backend"
    ),
    "a GPU library": re.compile(rf"\b{GPU_LIBRARY.pattern}: cannot open shared object file"),
    "NVIDIA's packages": re.compile(r"No module named 'nvidia\b|No package metadata was found for nvidia-"),
}
_SIGNS_OF_COMPILING = {
    "torch's headers": re.compile(r"fatal error: '?(ATen|c10|torch|pybind11)/|/torch/include\b"),
    "triton": re.compile(r"No module named 'triton\b|metadata was found for triton|working triton installation"),
}


def lacked(outcome: Outcome, lock: Lock) -> str | None:
    """Name what a trial that failed in this lean environment may have needed, if its output shows a sign of that."""
    if outcome.ending is Ending.PASSED:
        return None
    text = "\n".join((outcome.message, outcome.stderr, outcome.stdout, *(check.message for check in outcome.checks)))
    signs = dict(_SIGNS)
    if lock.members is Members.CPU:
        signs |= _SIGNS_OF_COMPILING
    return next((name for name, sign in signs.items() if sign.search(text)), None)
