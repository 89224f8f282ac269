"""Records what a package says of its own interface: the warnings that it gives, and its functions' signatures.

It runs inside a trial, and writes to the exchange folder, from which bisect's main process reads.
"""

import importlib
import inspect
import json
import os
import sys
import warnings

from .. import hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Set, Tuple

WARNINGS = "warnings.jsonl"
SIGNATURES = "signatures.json"
_MOST_WARNINGS = 200
_LONGEST_TEXT = 1000


def watch_warnings(file: str) -> None:
    """Write down each warning that is addressed to one of the user's files, even if a test runner hides it."""
    path = os.path.realpath(file)
    written: Set[Tuple[int, str]] = set()
    # Every warning passes through here, also one from C. `catch_warnings` replaces only what this calls.
    show = warnings._showwarnmsg  # type: ignore[attr-defined]

    def record_and_show(warning: "Any") -> None:
        line, modules = _place_of_warning(path)
        message = str(warning.message)[:_LONGEST_TEXT]
        # A package's warning about its own calls is addressed to one of its own files.
        is_for_the_user = os.path.realpath(str(warning.filename)) == path
        if is_for_the_user and line is not None and (line, message) not in written and len(written) < _MOST_WARNINGS:
            written.add((line, message))
            record = {"line": line, "category": warning.category.__name__, "message": message, "modules": modules}
            with open(os.path.join(hook.exchange(), WARNINGS), "a") as output:
                output.write(json.dumps(record) + "\n")
        show(warning)

    warnings._showwarnmsg = record_and_show  # type: ignore[attr-defined]
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.simplefilter("default", category)


def _place_of_warning(path: str) -> "Tuple[Optional[int], List[str]]":
    """Return the innermost line of a file that is running now, and the top-level modules that it has called into."""
    modules: List[str] = []
    frame = sys._getframe(2)  # The caller of `record_and_show`.
    while os.path.realpath(frame.f_code.co_filename) != path:
        module = str(frame.f_globals.get("__name__", "")).partition(".")[0]
        if module not in modules:
            modules.append(module)
        if frame.f_back is None:
            return None, []
        frame = frame.f_back
    return frame.f_lineno, modules


def write_signatures(names: "List[str]") -> None:
    """Write down the parameters of the callables with these full names, as far as they exist and have a signature."""
    signatures = {}
    for name in names:
        try:
            parameters = inspect.signature(_find(name)).parameters.values()
        except (ImportError, AttributeError, TypeError, ValueError):
            continue
        signatures[name] = [_describe(parameter) for parameter in parameters]
    with open(os.path.join(hook.exchange(), SIGNATURES), "w") as output:
        json.dump(signatures, output)


def _find(name: str) -> "Any":
    """Return the object with a full name such as `numpy.linalg.norm`, and import the modules on the way."""
    path, *attributes = name.split(".")
    value = importlib.import_module(path)
    for attribute in attributes:
        path += "." + attribute
        if hasattr(value, attribute):
            value = getattr(value, attribute)
        else:
            value = importlib.import_module(path)
    return value


def _describe(parameter: "Any") -> "Dict[str, Any]":
    """Describe a parameter. A default is given as source text if it is a plain constant, and else as `...`."""
    default = None
    if parameter.default is not parameter.empty:
        is_constant = parameter.default is None or type(parameter.default) in (bool, int, float, str)
        default = repr(parameter.default) if is_constant else "..."
    return {"name": parameter.name, "kind": parameter.kind.name, "default": default}
