"""The parent of forked trials: a process that imports torch once, and then forks a child for each trial.

It may also run the import statements that the scenario begins with. A child of it may run a trial's late imports (see
`late.py`), and be a parent in its turn. Requests come from the supervisor, the process that starts all the trials in
one sandbox.
"""

import array
import atexit
import ctypes
import gc
import importlib.machinery
import importlib.util
import json
import os
import socket
import sys
from typing import Any, Dict, List

from . import commands, deferred, hook, opened, packages, preload, suite_preload
from .commands import PythonCommand

_REQUEST_BYTES = 1 << 20
_THREE_DESCRIPTORS = socket.CMSG_SPACE(3 * array.array("i").itemsize)
"""The room that a message needs in order to carry a child's stdout and stderr, and a socket if it is to be a parent."""


def serve(descriptor: int, imports: List[Any], fields: Dict[str, Any]) -> None:
    """Import, then fork for each request on the socket `descriptor`. `fields` are those of a `PythonCommand`."""
    hook.is_parent = True
    supervisor = _socket(descriptor)
    _fork_on_request(supervisor, _Imported(imports, PythonCommand(**fields)))


def _socket(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, fileno=descriptor)


def _fork_on_request(supervisor: socket.socket, parent: "_Imported") -> None:
    """Report the imported packages, and then make a child for each request: a trial, or a parent that imports more."""
    if hasattr(gc, "freeze"):
        # Without this, each child's first garbage collection would copy every page of memory.
        gc.freeze()
    supervisor.send(json.dumps({"modules": sorted({name.partition(".")[0] for name in sys.modules})}).encode())
    while True:
        message, rights, _, _ = supervisor.recvmsg(_REQUEST_BYTES, _THREE_DESCRIPTORS)
        if not message:
            hook.exit_now(0)
        _level, _type, packed_descriptors = rights[0]
        descriptors = list(array.array("i", packed_descriptors))
        middle = os.fork()
        if middle == 0:
            # The middle process exits at once, so the supervisor adopts the child, and can wait for it as for a fresh
            # process.
            child = os.fork()
            if child:
                supervisor.send(str(child).encode())
                hook.exit_now(0)
            supervisor.close()
            request = json.loads(message.decode())
            if "late_imports" in request:
                parent.become_parent(request, descriptors[:2], _socket(descriptors[2]))
            parent.become_trial(request, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        os.waitpid(middle, 0)


class _Imported:
    """What a parent has imported, and how each of its children goes on from there."""

    def __init__(self, imports: List[Any], command: PythonCommand) -> None:
        """Run the leading `imports` of `command`, then import torch.

        Exit if a fork of this process would then not behave as a fresh process does.
        """
        del sys.path[0]  # The entry that `python -c` added.
        self._serves_one_command = bool(imports)
        if imports:
            _set_arguments_and_path(command)
            if suite_preload.is_for_a_suite(imports):
                suite_preload.run(imports)
            else:
                preload.run(imports)
        self._ahead_of_time = [package for package in deferred.PACKAGES if package not in sys.modules]
        """The packages that are imported only here, and not by the leading imports. A fork hides them until it imports
        them."""
        self._torch = None
        if importlib.util.find_spec("torch"):
            self._torch = __import__("torch")
        self._made_folders: List[str] = []
        """The folders that the imports made in the home and temporary folders, which are emptied before each trial."""
        if imports:
            if not preload.can_be_forked(self._torch):
                hook.exit_now(1)
            self._made_folders = preload.made_folders()

    def become_parent(self, request: Dict[str, Any], streams: List[int], supervisor: socket.socket) -> None:
        """In a new child: run the requested late imports, and then serve forks.

        If one of them leaves this process unfit for that, report how many came before it, and exit.
        """
        try:
            self._begin_child(request["folder"], streams)
            harmless = preload.run_late(request["late_imports"], self._torch)
            if harmless < len(request["late_imports"]):
                supervisor.send(json.dumps({"harmless": harmless}).encode())
                return
            self._made_folders = preload.made_folders()
            _fork_on_request(supervisor, self)
        finally:
            hook.exit_now(1)

    def become_trial(self, request: Dict[str, Any], streams: List[int]) -> None:
        """In a new child: run the requested command on these two output streams, and exit."""
        status = 1
        try:
            self._begin_child(request["folder"], streams)
            os.environ.update(request["variables"])
            hook.watch_faults()
            # Record for this trial the files that the parent opened, and the packages that it imported.
            opened.repeat()
            packages.repeat()
            _reseed(self._torch)
            status = self._run(PythonCommand(**request["command"]))
            _shut_down()
        finally:
            hook.exit_now(status & 0xFF)

    def _begin_child(self, working_folder: str, streams: List[int]) -> None:
        """Give a new child a session of its own, its two output streams, and its folders."""
        os.setsid()
        for number, stream in enumerate(streams, 1):
            os.dup2(stream, number)
            os.close(stream)
        for folder in self._made_folders:
            os.makedirs(folder, exist_ok=True)
        os.chdir(working_folder)

    def _run(self, command: PythonCommand) -> int:
        """Do what Python does with this command line, and return its exit status."""
        if not self._serves_one_command:
            _set_arguments_and_path(command)
        # The folder has been filled anew for this trial, so Python must forget what it knew of it.
        sys.path_importer_cache.pop(command.module_folder(os.getcwd()), None)
        try:
            if self._torch:
                hook.torch_is_ready(self._torch)
            hook.is_parent = False
            # If a test suite's imports ran ahead, note the variables, to see later whether pytest has changed any.
            suite_preload.begin_fork()
            hook.apply_patch()
            # Hide the packages that the scenario has not imported yet. They are put back at its import of them, or else
            # at exit. The last handler registered runs first, so torch's own exit handlers find their modules.
            atexit.register(deferred.DeferredImports(self._ahead_of_time).restore)
            _run_as_main(command)
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return request.code or 0
            print(request.code, file=sys.stderr)
            return 1
        except BaseException as error:
            _show_uncaught(error)
            return 1
        return 0


def _set_arguments_and_path(command: PythonCommand) -> None:
    """Set `sys.argv` and the first entry of `sys.path` as Python does for this command line."""
    sys.argv[:] = command.argv()
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[:] = command.words()
    # An entry of "" means the working folder, whichever that is at the time of an import.
    follows_chdir = command.kind == commands.CODE or (command.kind == commands.MODULE and sys.version_info < (3, 7))
    sys.path.insert(0, "" if follows_chdir else command.module_folder(os.getcwd()))


def _run_as_main(command: PythonCommand) -> None:
    """Run the command's script, module or code as `__main__`."""
    names = vars(sys.modules["__main__"])
    if command.kind == commands.MODULE:
        __import__("runpy")._run_module_as_main(command.target)  # The interpreter itself calls this.
    elif command.kind == commands.CODE:
        # Python 3.13 keeps the text of `-c` for tracebacks, and here that is still the parent's.
        sources = getattr(sys.modules.get("linecache"), "cache", {})
        if "<string>" in sources:
            sources["<string>"] = (len(command.target), None, command.target.splitlines(keepends=True), "<string>")
        exec(compile(command.target, "<string>", "exec", dont_inherit=True), names)
    else:
        path = command.target
        if sys.version_info >= (3, 9):  # From then on, a script's `__file__` is absolute.
            path = os.path.join(os.getcwd(), path)
        names.update(__file__=path, __cached__=None, __loader__=importlib.machinery.SourceFileLoader("__main__", path))
        with open(path, "rb") as script:
            code = compile(script.read(), path, "exec", dont_inherit=True)
        exec(code, names)


def _show_uncaught(error: BaseException) -> None:
    """Report an exception as the interpreter does, without this file's frames."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    sys.last_value = error.with_traceback(traceback)
    sys.excepthook(type(error), error, traceback)


def _reseed(torch: Any) -> None:
    """Seed the random generators of torch, numpy and Python at random.

    Without this every fork draws the same numbers, and an intermittent failure looks certain or absent.
    """
    # The CPU's generator alone: CUDA's are seeded at random when CUDA starts.
    if torch:
        # An old torch has no `default_generator`. Seven bytes always fit a signed seed of 64 bits.
        getattr(torch, "default_generator", torch).manual_seed(int.from_bytes(os.urandom(7), "little"))
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            sys.modules[name].seed()


def _shut_down() -> None:
    """End as the interpreter does, less the teardown of torch's modules, which takes longer than most trials."""
    threading = sys.modules.get("threading")
    if threading:
        threading._shutdown()
    atexit._run_exitfuncs()
    names = vars(sys.modules["__main__"])
    for name in [name for name in names if not name.startswith("__")]:
        names[name] = None  # closes, and so flushes, the files that the scenario left open
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)
