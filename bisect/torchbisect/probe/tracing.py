"""Writes down which of a package's functions a trial calls, and which of the user's lines it runs.

Each is written as it first happens, so that a crash loses none.
"""

import linecache
import os
import sys
import threading
import types
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from . import hook, opened

FUNCTIONS = "functions"
NAMED = "named"
LINES = "lines"
SOURCE = "source-{}"
"""The name of the file that gets the text of one of the user's files, by that file's index."""
_INSTALLED = "-packages/"
"""Found in the path of any file under site-packages or dist-packages."""


def watch_functions() -> None:
    """Write `FILE LINE` for each function of an installed package, with the file's path under site-packages.

    What runs only while a module is being imported is left out: a patch comes too late for that.
    """
    descriptor = _create(FUNCTIONS)
    write = os.write  # The scenario may patch `os`.
    called: Set[Tuple[str, int]] = set()
    thread_id = threading.get_ident
    imports: Dict[int, Any] = {}  # For each thread that is importing, the frame of its outermost module.

    def note(frame: Any, event: str, _: Any) -> None:
        code = frame.f_code
        if _INSTALLED not in code.co_filename:
            return
        if code.co_name == "<module>":
            # A module may also run as the program, as with `python -m pytest`. The whole scenario is then inside it.
            if event == "call" and getattr(frame.f_globals.get("__spec__"), "_initializing", False):
                imports.setdefault(thread_id(), frame)
            elif event == "return" and imports.get(thread_id()) is frame:
                del imports[thread_id()]
        elif event == "call" and (code.co_filename, code.co_firstlineno) not in called and thread_id() not in imports:
            called.add((code.co_filename, code.co_firstlineno))
            write(descriptor, f"{installed_path(code)} {code.co_firstlineno}\n".encode())

    hide_from_dynamo(note)
    hide_from_dynamo(installed_path)
    threading.setprofile(note)
    sys.setprofile(note)


def watch_failure(words: List[str]) -> None:
    """Do as `watch_functions` until the scenario ends, and then locate the definitions that its error names.

    For those, `FILE 1` is written for each installed module that is one of these words, or defines one.
    """
    descriptor = _create(NAMED)
    write = os.write  # The scenario may patch `os`.
    # Python calls this before any exit handler. torch has many of those, and they would pass for the latest calls.
    wait_for_threads = vars(threading)["_shutdown"]

    def at_end() -> None:
        sys.setprofile(None)
        for path in _files_defining(words):
            write(descriptor, f"{path} 1\n".encode())
        wait_for_threads()

    vars(threading)["_shutdown"] = at_end
    watch_functions()


def _files_defining(words: List[str]) -> Iterator[str]:
    """Yield the path under site-packages of each loaded module that is one of these words, or defines one."""
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), types.ModuleType):
            continue
        names = object.__getattribute__(module, "__dict__")  # Not with getattr, which makes a lazy module load.
        values = [names.get(word) for word in words]
        homes = [value.__module__ for value in values if issubclass(type(value), (type, types.FunctionType))]
        _, is_installed, path = str(names.get("__file__")).rpartition(_INSTALLED)
        if is_installed and (name in words or name in homes):
            yield path


def watch_lines(files: List[str], with_sources: bool = False) -> None:
    """Write `INDEX LINE` for each line that runs in one of the user's files, given by their relative paths.

    With `with_sources`, the text of each file is written too.
    """
    descriptor = _create(LINES)
    write = os.write  # The scenario may patch `os`.
    endings = ["/" + file for file in files]
    indexes: Dict[str, Optional[int]] = {}
    ran: Set[Tuple[Optional[int], int]] = set()

    def on_call(frame: Any, event: str, _: Any) -> Any:
        path = frame.f_code.co_filename
        if path not in indexes:
            indexes[path] = index_of(path)
        if indexes[path] is None:
            return None  # It is no file of the user's, so Python need not report this frame's lines.
        return on_line

    def index_of(path: str) -> Optional[int]:
        """Return which of `files` lies at this path, or None. With `with_sources`, also write its text."""
        for index, ending in enumerate(endings):
            if ("/" + path).endswith(ending) and _INSTALLED not in path and "/lib/python3" not in path:
                if with_sources:
                    write(_create(SOURCE.format(index), os.O_TRUNC), "".join(linecache.getlines(path)).encode())
                return index
        return None

    def on_line(frame: Any, event: str, _: Any) -> Any:
        place = (indexes[frame.f_code.co_filename], frame.f_lineno)
        if event == "line" and place not in ran:
            ran.add(place)
            write(descriptor, f"{place[0]} {place[1]}\n".encode())
        return on_line

    for function in (on_call, index_of, on_line):
        hide_from_dynamo(function)
    # `settrace` affects only new frames. This runs during one of the scenario's imports, so trace by hand the frames
    # that are already running.
    frame: Any = sys._getframe()
    while frame is not None:
        if on_call(frame, "call", None):
            frame.f_trace = on_line(frame, "line", None)
        frame = frame.f_back
    threading.settrace(on_call)
    sys.settrace(on_call)


def installed_path(code: Any) -> str:
    """Return the path under site-packages of a code object's file, or nothing if it lies elsewhere."""
    _, is_installed, path = code.co_filename.rpartition(_INSTALLED)
    return str(path) if is_installed else ""


def _create(name: str, flags: int = os.O_APPEND) -> int:
    """Open a file in the exchange folder, whose files go back to bisect's main process."""
    return os.open(os.path.join(hook.exchange(), name), os.O_WRONLY | os.O_CREAT | flags, 0o600)


def hide_from_dynamo(function: Any) -> None:
    """Give a function a file name that torch.compile leaves alone, since it is called inside compiled code too."""
    if hasattr(function.__code__, "replace"):
        function.__code__ = function.__code__.replace(co_filename=opened.UNTRACED)
