"""Watches a trial from inside: records what it imports and how it ends, and applies its switches and its patch.

It is loaded at the start of every Python process of a trial, workers included. A switch is a setting that bisect tries,
such as turning cuDNN off. A patch is Python code that bisect sends along to run after an import.

A record is a line that this process writes down for bisect to read after the trial. To attest is to record which torch
and which NVIDIA libraries were really loaded.
"""

import atexit
import faulthandler
import os
import sys

from . import attest, late, packages, records, touching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, Dict, Optional

SWITCHES = "BISECT_PROBE_SWITCHES"
"""The environment variable with the switches' code, which runs once torch is imported."""

COPY_ON_WRITE = "BISECT_PROBE_COPY_ON_WRITE"
"""The environment variable with the folder in which links to the user's files become copies when written to."""
AFTER = "BISECT_PROBE_AFTER"
"""The environment variable that names the module after whose import the trial's patch runs."""
PATCH = "patch.py"
DUMP_SIGNAL = 59
"""The signal that makes a process write down its stack. It is a real-time signal, which scenarios leave alone."""

_FATAL_BY_DEFAULT = (14, 24)  # SIGALRM and SIGXCPU, with which a scenario bounds itself
exit_now = os._exit
"""The original `os._exit`, which records nothing. `install` replaces the one in `os`."""
is_parent = False
"""Whether trials are forked from this process. If so it runs no patch, since a patch is meant for one child only."""

_torch: "Any" = None
"""The module `torch`, once the scenario has imported it."""
_first_fault_file: "Optional[int]" = None
"""The descriptor to which an alarm writes the stack. A forked child points it at a file of its own."""
_has_asked_to_exit = False


def install() -> None:
    """Begin to watch this process: what it imports, and how it ends. In a shell, only apply the switches."""
    # Where the user's own project is installed. `addsitedir` also runs its `.pth` files, which PYTHONPATH would not.
    if os.environ.get("BISECT_PROBE_SITE"):
        import site

        site.addsitedir(os.environ["BISECT_PROBE_SITE"])
    if not records.wanted():
        sys.meta_path.insert(0, _ImportWatcher({"torch": _import_torch}))
        return
    wrappers: Dict[str, Callable[[Any, ModuleType], None]] = {
        "torch": _import_torch,
        "multiprocessing.process": _import_process,
        "_pytest.config": _import_pytest,
        "unittest": _import_unittest,
    }
    sys.meta_path.insert(0, _ImportWatcher(wrappers))
    # `_import_torch` runs a patch of torch itself. Any other module's patch needs a watcher of its own.
    if os.environ.get(AFTER, "torch") != "torch":
        sys.meta_path.insert(0, _ImportWatcher({os.environ[AFTER]: _import_patched}))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=watch_faults)
    # These note which packages are imported, and what is asked about GPU code in an environment that lacks it.
    packages.install()
    late.install()
    touching.install()
    watch_faults()
    _watch_endings()


def watch_faults() -> None:
    """Have a crash, an alarm or `DUMP_SIGNAL` write this process's stack to its own record file."""
    global _first_fault_file
    try:
        descriptor = records.create("fault")
    except OSError:
        return
    faulthandler.enable(descriptor)
    faulthandler.register(DUMP_SIGNAL, descriptor)
    if _first_fault_file is None:
        _first_fault_file = descriptor
        for number in _FATAL_BY_DEFAULT:
            faulthandler.register(number, descriptor, chain=True)
    else:
        # Registering an alarm again would displace a handler that the scenario has set since.
        os.dup2(descriptor, _first_fault_file, inheritable=False)


def torch_is_ready(torch: "Any") -> None:
    """Record which torch was loaded, and that questions about GPU code are being noted. Then apply the switches."""
    attest.imported(torch)
    touching.attest()
    code = os.environ.get(SWITCHES)
    if code:
        exec(compile(code, "<switches>", "exec"), {"torch": torch})


def _import_torch(load: "Callable[[ModuleType], None]", module: "ModuleType") -> None:
    """Load torch, and note first that it began, in case the import never ends."""
    global _torch
    records.write(importing=True)
    load(module)
    _torch = module
    # In an environment without GPU code, `touching` notes the questions whose answers may differ there.
    touching.watch(module)
    torch_is_ready(module)
    if os.environ.get(AFTER) == "torch":
        apply_patch()


def _import_patched(load: "Callable[[ModuleType], None]", module: "ModuleType") -> None:
    """Load the module that the trial's patch is for, then run the patch."""
    load(module)
    apply_patch()


def exchange() -> str:
    """Return the folder of the files that bisect's main process sent with this trial, and of those that go back."""
    return os.path.join(os.path.dirname(records.FOLDER), "scratch", "exchange")


def apply_patch() -> None:
    """Run the trial's patch, if it has one and the module that it is for has been imported."""
    if not is_parent and os.environ.get(AFTER) in sys.modules:
        with open(os.path.join(exchange(), PATCH), "rb") as file:
            exec(compile(file.read(), "<patch>", "exec"), {"__name__": "patch"})


def _import_pytest(load: "Callable[[ModuleType], None]", module: "ModuleType") -> None:
    """Load pytest's configuration, and add our plugin to those that it will load."""
    load(module)
    name = f"{__package__}.pytest_plugin"
    plugins = [plugin for plugin in os.environ.get("PYTEST_PLUGINS", "").split(",") if plugin and plugin != name]
    os.environ["PYTEST_PLUGINS"] = ",".join([*plugins, name])


def _import_unittest(load: "Callable[[ModuleType], None]", module: "ModuleType") -> None:
    """Load unittest, and have it record each test's result."""
    from . import unittest_plugin

    load(module)
    if hasattr(module, "TestResult"):  # and not a file of the scenario's by that name
        unittest_plugin.watch(module)


def _import_process(load: "Callable[[ModuleType], None]", module: "ModuleType") -> None:
    """Load multiprocessing, and record what a process's target raises, which never reaches `sys.excepthook`."""
    load(module)
    original_run = module.BaseProcess.run

    def run(process: "Any") -> None:
        try:
            original_run(process)
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            records.raised(error)
            raise

    module.BaseProcess.run = run


class _ImportWatcher:
    """A finder that wraps the loading of some modules, and only when the scenario itself imports them."""

    def __init__(self, wrappers: "Dict[str, Callable[[Any, ModuleType], None]]") -> None:
        """Each wrapper is called with the function that loads its module, and with the still empty module."""
        self._wrappers = wrappers
        self._finding = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Optional[ModuleSpec]":
        """Let the other finders find a watched module, and wrap its loader."""
        # The loop below asks this finder too, and `_finding` keeps it from starting over.
        if name not in self._wrappers or self._finding:
            return None
        spec = None
        self._finding = True
        try:
            for finder in sys.meta_path:
                if spec is None and hasattr(finder, "find_spec"):
                    spec = finder.find_spec(name, path, target)
        finally:
            self._finding = False
        if spec is not None and spec.loader is not None:
            self._wrap(spec.loader, name)
        return spec

    def _wrap(self, loader: "Any", name: str) -> None:
        """Make a loader pass the loading of the module `name`, once, to that module's wrapper."""
        load = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            if module.__name__ != name:  # One loader may serve many modules.
                load(module)
                return
            loader.exec_module = load
            self._wrappers[name](load, module)

        loader.exec_module = exec_module


def _watch_endings() -> None:
    """Record an uncaught exception, and each way of asking to exit."""
    original_excepthook = sys.excepthook
    original_exit = sys.exit
    recorded = False

    def excepthook(kind: "Any", error: BaseException, traceback: "Any") -> None:
        nonlocal recorded
        recorded = True
        records.raised(error)
        original_excepthook(kind, error, traceback)

    def at_exit() -> None:
        # The interpreter sets this even when the scenario has put its own excepthook in place of ours.
        error = getattr(sys, "last_value", None)
        # pytest sets it as well, for each test that fails.
        if error is not None and not recorded and "_pytest" not in sys.modules:
            records.raised(error)
        _attest_ending()

    def exit(status: "Any" = None) -> None:
        _note_exit(status)
        original_exit(status)

    def _exit(status: int) -> None:
        _note_exit(status)
        _attest_ending()
        exit_now(status)

    # pickle finds a function by these, as when one is the target of a spawned process.
    exit.__module__ = "sys"
    exit.__qualname__ = "exit"
    _exit.__module__ = "os"
    _exit.__qualname__ = "_exit"
    sys.excepthook = excepthook
    sys.exit = exit  # type: ignore[assignment]
    os._exit = _exit  # type: ignore[assignment]
    atexit.register(at_exit)


def _note_exit(status: "Any") -> None:
    """Record where the process asked to exit with a failure."""
    global _has_asked_to_exit
    if status is None or status == 0:
        return
    caller = sys._getframe(1)  # Our own `exit`.
    if caller.f_back is not None:  # As an exit handler, that has no caller.
        caller = caller.f_back
    if _has_asked_to_exit and caller.f_globals.get("__name__", "").startswith("multiprocessing."):
        # multiprocessing only passes on the exit that its worker asked for, which is recorded already.
        return
    _has_asked_to_exit = True
    if isinstance(status, int):
        code = int(status)
        message = ""
    else:
        code = 1
        message = str(status)
    handled = sys.exc_info()[1]
    if isinstance(handled, Exception):
        # `except Exception: sys.exit(1)`, as torch's spawned workers do, hides the failure that matters.
        records.raised(handled, "exited", code=code)
    else:
        records.exited(caller, code, message)


def _attest_ending() -> None:
    """Record, as the process ends, which packages it imported and whether it used the GPU."""
    packages.at_end()
    if _torch is not None:
        attest.ending(_torch)
