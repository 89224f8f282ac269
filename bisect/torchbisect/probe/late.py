"""Notes the late imports of a trial, so that a parent of forked trials can run them once for all of its forks.

A late import loads a part of an installed package after the package itself, as the first optimizer loads
`torch._dynamo`. It is noted with its conditions, which are what a scenario commonly changes in order to steer an
import: the variables, and the warnings that are errors. A parent runs it only under the same conditions.

The finder also runs inside functions under `torch.compile`, so it calls no Python code but this module's, has no
comprehension, and is given a file name that Dynamo skips.
"""

import os
import sys

from . import opened, records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List

HARMLESS_VARIABLES = (b"PYTEST_", b"BISECT_PROBE_", b"LINES=", b"COLUMNS=")
"""How the variables begin that steer no import: pytest's, bisect's own, and the terminal's size, set by readline."""

_MOST = 200
_FILE_BYTES = 1 << 16
# Taken now: a scenario may patch `os`, and count the calls.
_open = os.open
_write = os.write
_close = os.close
_getpid = os.getpid
_variables = os.environ._data  # type: ignore[attr-defined]
"""The plain dictionary behind `os.environ`, which can be read without running Python code."""
_variables_at_start = dict(_variables)


def install() -> None:
    """Begin to note late imports."""
    if hasattr(conditions.__code__, "replace"):
        for function in (_LateImports.find_spec, _is_inside_a_package_import, _append, conditions):
            function.__code__ = function.__code__.replace(co_filename=opened.UNTRACED)
    sys.meta_path.insert(0, _LateImports())


def conditions() -> str:
    """Describe what this process has changed that could steer an import. A variable's value may be a secret."""
    changed = set()
    for name, _value in _variables.items() ^ _variables_at_start.items():
        if not (name + b"=").startswith(HARMLESS_VARIABLES):
            changed.add(name.hex())
    errors = 0
    for action, *_ in getattr(sys.modules.get("warnings"), "filters", ()):
        if action == "error":
            errors += 1
    return ",".join([str(errors), *sorted(changed)])


def gather(folder: str, pid: int) -> "List[List[str]]":
    """Return the module and the conditions of each late import that a process noted in the records' `folder`."""
    from . import folders

    lines = folders.read(f"{folder}/{pid}.late", _FILE_BYTES).decode("ascii", "replace").split("\n")[:-1]
    return [line.split(" ") for line in lines if line.count(" ") == 1][:_MOST]


class _LateImports:
    """An import finder that finds nothing, and notes each late import that is not part of another."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        """Note a module that is being imported, if it lies in an installed package."""
        try:
            # Two frames up is the function behind an `import`, unless the caller only asks whether the module is there.
            importer = sys._getframe(2)
            if importer.f_code.co_name != "_find_and_load_unlocked" or not isinstance(path, list):
                return
            if "-packages/" in path[0] and not _is_inside_a_package_import(importer):
                _append(f"{name} {conditions()}\n")
        # An error here must not become the scenario's failure.
        except Exception:
            pass


def _is_inside_a_package_import(frame: "Any") -> bool:
    """Tell whether a frame was called, however indirectly, by the import of an installed module."""
    while frame is not None:
        code = frame.f_code
        if code.co_name == "<module>" and "-packages/" in code.co_filename:
            return bool(frame.f_globals.get("__name__") != "__main__")
        frame = frame.f_back
    return False


def _append(line: str) -> None:
    descriptor = _open(f"{records.FOLDER}/{_getpid()}.late", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        _write(descriptor, line.encode())
    finally:
        _close(descriptor)
