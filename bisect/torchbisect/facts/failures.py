"""Classifies a failure by its message, as out of memory or a missing API for example, with failures.toml."""

import functools
import re
from enum import StrEnum
from typing import NamedTuple

from torchbisect.facts.data import load


class Nature(StrEnum):
    """The kind of a failure, as far as it changes how a search treats it. failures.toml has the messages of each."""

    PLAIN = "plain"
    MISSING_API = "missing-api"
    UNSUPPORTED = "unsupported"
    NO_GPU = "no-gpu"
    OLD_DRIVER = "old-driver"
    NO_KERNELS = "no-kernels"
    MEMORY_EXHAUSTED = "memory-exhausted"
    DEVICE_ASSERT = "device-assert"
    ASYNCHRONOUS = "asynchronous"


CUDA_FAULTS = {Nature.ASYNCHRONOUS, Nature.DEVICE_ASSERT}
"""After one of these, every later use of CUDA in the process fails too."""

_MISSING_GLOBAL = (
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    # A module's own `__getattr__` may leave out the quotes.
    re.compile(r"module '?(?P<module>[\w.]+)'? has no attribute '?(?P<name>\w+)"),
)


class MissingGlobal(NamedTuple):
    """A name that was asked of a module which lacks it."""

    module: str
    name: str

    @property
    def package(self) -> str:
        """The top-level module, such as `torch` for `torch.nn`."""
        return self.module.partition(".")[0]


@functools.cache
def _patterns() -> tuple[tuple[Nature, re.Pattern[str]], ...]:
    """Return each nature with the pattern of its messages, in the file's order."""
    rows = load(__file__, dict[str, list[dict[str, str]]])["failure"]
    return tuple((Nature(row["nature"]), re.compile(row["pattern"])) for row in rows)


def nature_of(failure: str) -> tuple[Nature, str]:
    """Return the nature of `Class: message`, and for a missing API the name that is missing."""
    for nature, pattern in _patterns():
        match = pattern.search(failure)
        if match:
            # A pattern for a missing API captures the name, in whichever of its groups took part in the match.
            names = [group for group in match.groups() if group]
            if names:
                return nature, names[0]
            return nature, ""
    return Nature.PLAIN, ""


def missing_global(message: str) -> MissingGlobal | None:
    """Read which module lacks which name from an error's message. None for any other, such as an object's attribute."""
    for pattern in _MISSING_GLOBAL:
        match = pattern.match(message)
        if match:
            return MissingGlobal(match["module"], match["name"])
    return None
