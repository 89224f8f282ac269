"""Reads from a failed trial which imports went wrong, be it in its own process or in a child."""

import re
from typing import NamedTuple

from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.model.outcome import Outcome

_KINDS = ("ImportError", "ModuleNotFoundError")
_PRINTED = re.compile(
    rf"^(?:\[rank\d+\]: )?[ |]*(?P<kind>{'|'.join(_KINDS)}):\s+(?P<message>.*(?:\n(?!Traceback|Process |\s).+){{0,3}})",
    re.MULTILINE,
)
"""The end of a traceback. A library's advice may begin on the next line, and go on for a few."""
_PACKAGE_OF_A_FRAME = re.compile(r'File "[^"\n]*/(?:site|dist)-packages/(\w+)')
_OF_ANOTHER_RELEASE = re.compile(r"cannot import name|No module named '\w+\.|undefined symbol|shared object")
"""The words of an import that found its package, so that installing one more would not mend it."""
_IMPORT_STATEMENT = re.compile(r"\s*(?:import|from)\s[^;]*")


class FailedImport(NamedTuple):
    """An import error that may mean that a package is missing."""

    error: str
    """As `Kind: message`, on one line."""
    raisers: tuple[str, ...] = ()
    """The installed top-level modules in the trial's tracebacks."""


def stopped_in_an_import(outcome: Outcome) -> bool:
    """Tell whether the last of the script's own lines that a failed trial reached is an import statement."""
    own = [frame for frame in outcome.frames if frame.own]
    return bool(own and _IMPORT_STATEMENT.fullmatch(own[-1].source))


def failed_imports(outcome: Outcome) -> tuple[FailedImport, ...]:
    """Return the import errors in a trial's chain of exceptions, and then those in the tracebacks that it printed."""
    printed = f"{outcome.traceback}\n\n{outcome.stderr}"
    raisers = tuple(dict.fromkeys(_PACKAGE_OF_A_FRAME.findall(printed)))
    errors = [f"{error.exception}: {error.message}" for error in errors_of(outcome) if error.exception in _KINDS]
    errors += [f"{match['kind']}: {match['message']}" for match in _PRINTED.finditer(printed)]
    on_one_line = dict.fromkeys(" ".join(error.split()) for error in errors)
    return tuple(FailedImport(error, raisers) for error in on_one_line if not _OF_ANOTHER_RELEASE.search(error))
