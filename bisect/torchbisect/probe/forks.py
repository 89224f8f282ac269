"""Starts and keeps the parent processes from which trials are forked, so that they need not import torch again.

This runs in the supervisor, the process that starts all the trials in one sandbox. `parent.py` is the other side. A
request is the supervisor's `run` message, with the trial's `command`, `folder`, `variables` and `timeout`, the
`imports` that its script begins with, and the `late_imports` of an earlier trial (see `late.py`).
"""

import array
import contextlib
import functools
import json
import os
import signal
import socket
from typing import Any, Callable, Dict, List, Optional, Set

from . import processes
from .commands import PythonCommand, find_python_command
from .hook import AFTER, SWITCHES
from .watch import Watch

_MOST_PARENTS = 3
_SECONDS_TO_FORK = 30
_MODULE_LIST_BYTES = 1 << 20
"""The most that is read of a parent's first message, the list of its modules."""
_PID_BYTES = 20
"""The most that is read of its answer to a request, the new trial's pid."""

_Start = Callable[[socket.socket, List[int]], int]
"""Starts a parent's process with its end of the socket and its two output streams. It returns the pid, or else 0."""


class Parent:
    """A running `parent.serve`, and the socket over which it is asked for forks."""

    def __init__(self, start: _Start, timeout: float, wakeup: int, origin: "Optional[Parent]" = None) -> None:
        """Start the process, and wait until it has imported. `modules` stays empty if it failed.

        `wakeup` is a descriptor that becomes readable whenever a child process ends. `origin` is the parent that this
        one is forked from, in order to run late imports.
        """
        self.name = os.urandom(8).hex()
        self.extended: Optional[Parent] = None
        """The child of this parent that has also run a trial's late imports."""
        self.late_imports: List[Any] = []
        """The late imports that were last asked of this parent."""
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # It collects what the parent prints while it imports, and waits for that to end.
        watch = Watch(wakeup)
        with theirs:
            self.pid = start(theirs, watch.streams)
        self._socket.settimeout(_SECONDS_TO_FORK)
        greeting: Dict[str, Any] = {}
        if self.pid and watch.wait(self.pid, timeout, self._socket.fileno()):
            with contextlib.suppress(OSError, ValueError):
                greeting = json.loads(self._socket.recv(_MODULE_LIST_BYTES).decode())
        watch.close()
        self.modules: List[str] = greeting.get("modules", [])
        self.harmless: int = greeting.get("harmless", 0)
        """If it failed at a late import, how many came before that."""
        if watch.stdout.truncated or watch.stderr.truncated:
            self.modules = []  # Its forks could not repeat all that the import printed.
        self.stdout: str = (origin.stdout if origin else "") + watch.stdout.text()
        self.stderr: str = (origin.stderr if origin else "") + watch.stderr.text()

    def fork(self, request: Dict[str, Any], watch: Watch) -> Optional[int]:
        """Start a trial on the streams of `watch`. Return its pid, or None if the parent does not answer."""
        command = _python_command(request)
        message = {"command": vars(command), "folder": request["folder"], "variables": _variables_of_the_fork(request)}
        pid = self._ask_for_child(message, watch.streams)
        if not pid:
            return None
        # A fresh trial would show the import's warnings too.
        watch.stdout.add(self.stdout.encode())
        watch.stderr.add(self.stderr.encode())
        return pid

    def extend(self, request: Dict[str, Any], wakeup: int) -> None:
        """Set `extended` to a child that has run the request's late imports, up to the first that rules out forks."""
        if self.extended:
            self.extended.close()
            self.extended = None
        imports = self.late_imports = request["late_imports"]

        def start(theirs: socket.socket, streams: List[int]) -> int:
            message = {"late_imports": imports, "folder": request["folder"]}
            return self._ask_for_child(message, [*streams, theirs.fileno()])

        while imports and not self.extended:
            child = Parent(start, request["timeout"], wakeup, self)
            if child.modules:
                self.extended = child
            else:
                child.close()
                imports = imports[: min(child.harmless, len(imports) - 1)]

    def _ask_for_child(self, message: Dict[str, Any], descriptors: List[int]) -> int:
        """Have the process fork. Return the child's pid, or 0 if there is no answer."""
        # SCM_RIGHTS passes the descriptors along with the message.
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
        try:
            self._socket.sendmsg([json.dumps(message).encode()], rights)
            return int(self._socket.recv(_PID_BYTES))
        except (OSError, ValueError):
            return 0

    def close(self) -> None:
        """Kill the process, and its child with late imports, and close the socket.

        If the process has ended, its pid may be another's, and is left alone.
        """
        if self.extended:
            self.extended.close()
        # `family` maps each pid to its parent's.
        if processes.family().get(self.pid) == os.getpid():
            processes.send(self.pid, signal.SIGKILL)
        self._socket.close()


class Parents:
    """Keeps one parent for each set of variables, since torch reads many of them as it is imported."""

    def __init__(self, wakeup: int) -> None:
        self._wakeup = wakeup
        self._parents: Dict[str, Parent] = {}
        self._failed_keys: Set[str] = set()

    def pids(self) -> List[int]:
        """Return the pids of the parents that are ready, which must outlive a trial."""
        parents = [*self._parents.values(), *(parent.extended for parent in self._parents.values())]
        return [parent.pid for parent in parents if parent and parent.modules]

    def find(self, request: Dict[str, Any]) -> Optional[Parent]:
        """Find or start a parent for a trial. Return None where a fork would not behave as a fresh process does.

        A parent that has also run the script's leading imports is preferred to one with only torch, and its child with
        the late imports to either.
        """
        command = _python_command(request)
        if command is None:
            return None
        parent = None
        if request["imports"]:
            parent = self._find_with_imports(request, command, request["imports"])
        parent = parent or self._find_with_imports(request, command, [])
        if parent and request["late_imports"]:
            return self._with_late_imports(parent, request, command)
        return parent

    def _with_late_imports(self, parent: Parent, request: Dict[str, Any], command: PythonCommand) -> Parent:
        """Return the parent's child that has run the late imports, or the parent itself if that would change a fork."""
        if parent.late_imports != request["late_imports"]:
            parent.extend(request, self._wakeup)
            processes.kill_all(spared=self.pids())  # Whatever the imports have left running.
        extended = parent.extended
        if extended is None or _shadows(command.module_folder(request["folder"]), extended.modules):
            return parent
        # Output is streamed in order to be examined, so what an import prints must come in its place.
        if request["stream"] and (extended.stdout, extended.stderr) != (parent.stdout, parent.stderr):
            return parent
        return extended

    def _find_with_imports(
        self, request: Dict[str, Any], command: PythonCommand, imports: List[Any]
    ) -> Optional[Parent]:
        """Find or start the parent that has run these imports. Return None if it failed, or its forks would differ."""
        # A package can read `sys.argv` as it is imported, so a parent with imports serves one command line.
        words = command.words() if imports else command.interpreter
        key = json.dumps([_variables_at_import(request), imports, words], sort_keys=True)
        if key in self._failed_keys:
            return None
        if key not in self._parents:
            if len(self._parents) == _MOST_PARENTS:
                oldest, *_ = self._parents.values()
                self.drop(oldest)
            start = functools.partial(_start_anew, request, command, imports)
            self._parents[key] = Parent(start, request["timeout"], self._wakeup)
            processes.kill_all(spared=self.pids())  # Whatever its imports have left running.
        parent = self._parents[key]
        if not parent.modules:
            self._failed_keys.add(key)
            self.drop(parent)
            return None
        if _shadows(command.module_folder(request["folder"]), parent.modules):
            return None
        return parent

    def drop(self, parent: Parent) -> None:
        """End a parent and forget it, together with the one that it was forked from."""
        for key, other in list(self._parents.items()):
            if parent in (other, other.extended):
                self._parents.pop(key).close()


def _start_anew(
    request: Dict[str, Any], command: PythonCommand, imports: List[Any], theirs: socket.socket, streams: List[int]
) -> int:
    """Start a parent in a fresh process, and return its pid."""
    theirs.set_inheritable(True)
    # The tuple's text is the argument list of the call below.
    arguments = ascii((theirs.fileno(), imports, vars(command)))
    code = f"__import__('_bisect_probe.parent').parent.serve{arguments}"
    return processes.start(
        [*command.interpreter, "-c", code], request["folder"], _variables_at_import(request), streams
    )


def _python_command(request: Dict[str, Any]) -> Optional[PythonCommand]:
    return find_python_command(request["command"], request["folder"], request["variables"])


def _variables_at_import(request: Dict[str, Any]) -> Dict[str, str]:
    """Return the environment variables for a parent: the trial's, less those that are set only in its fork."""
    of_the_fork = _variables_of_the_fork(request)
    return {name: value for name, value in request["variables"].items() if name not in of_the_fork}


def _variables_of_the_fork(request: Dict[str, Any]) -> Dict[str, str]:
    """Return the variables that ask for code to be run right after `import torch`: a switch's, or a patch of torch.

    A switch is a setting that bisect tries, such as turning cuDNN off. Such code runs in the forked child, so trials
    that differ only in it can share a parent.
    """
    variables = request["variables"]
    of_the_fork = {}
    if SWITCHES in variables:
        of_the_fork[SWITCHES] = variables[SWITCHES]
    if variables.get(AFTER) == "torch":
        of_the_fork[AFTER] = "torch"
    return of_the_fork


def _shadows(folder: str, modules: List[str]) -> bool:
    """Tell whether a file in `folder` would have been imported in place of a module that the parent holds."""
    for module in modules:
        stem = os.path.join(folder, module)
        if module != "__main__" and (os.path.isfile(stem + ".py") or os.path.isfile(stem + "/__init__.py")):
            return True
    return False
