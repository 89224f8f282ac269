"""Gives an environment the bytecode that its wheels share, and has a sandbox compile what they lack.

`environments/store/shared_bytecode.py` says why the bytecode that trials write is not kept.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from torchbisect.environments.store.shared_bytecode import Module, SharedBytecode, copy_bytecode
from torchbisect.environments.store.store import Finish, Store
from torchbisect.model.environment import Environment
from torchbisect.runtimes.temporary import temporary_folder
from torchbisect.runtimes.wire import probe_command

Run = Callable[[Environment, Sequence[str], Path], bool]
"""Runs a command in a sandbox that has this environment and may write to this folder. Tells whether it succeeded."""

_FEWEST_MODULES = 150
"""Fewer than these are left to the trials, which compile them in less time than a sandbox takes to start."""
_SOURCES = "sources.json"
# Each result is read again, since on a full disk Python leaves bytecode cut short without a word.
_COMPILE = """\
import gc, json, marshal, os, py_compile, sys
gc.disable()
os.chdir(sys.argv[1])
for number, source in enumerate(json.load(open(sys.argv[2]))):
    if py_compile.compile(source, str(number), quiet=2):
        with open(str(number), "rb") as compiled:
            marshal.loads(compiled.read()[16:])
"""


def share_bytecode(store: Store, environment: Environment, finish: Finish, run: Run, *, sealed: bool) -> None:
    """Add to an environment the bytecode of the modules that other sandboxes have had to compile.

    Unless it is `sealed`, it is being built by this thread. `finish` is the last step of a build, for the Python that
    compiles. A full disk only leaves the compiling to the trials.
    """
    shared = SharedBytecode(store.root, environment)
    modules = shared.lacking()
    if not _are_many_to_compile(modules) and not any(module.shared.exists() for module in modules):
        return
    with suppress(OSError), temporary_folder(store.root / "compiling") as folder:
        folder.mkdir()
        if shared.interpreter and _are_many_to_compile(modules):
            with store.use(shared.interpreter, finish) as python, store.compiling():
                if _are_many_to_compile(modules):  # Another build may have done it meanwhile.
                    _compile([module for module in modules if not module.shared.exists()], python, folder, run)
        with store.adding_to(environment.lock) if sealed else nullcontext():
            for module in modules:
                if module.shared.exists():
                    copy_bytecode(module.shared, module.own, folder.parent)


def _are_many_to_compile(modules: Sequence[Module]) -> bool:
    return sum(not module.shared.exists() for module in modules) >= _FEWEST_MODULES


def _compile(modules: Sequence[Module], python: Environment, folder: Path, run: Run) -> None:
    """Compile modules into the empty `folder`, and keep the bytecode with their wheels."""
    (folder / _SOURCES).write_text(json.dumps([str(module.source) for module in modules]))
    (folder / _SOURCES).chmod(0o644)
    with_wheels = replace(python, mounts=tuple(dict.fromkeys(module.wheel for module in modules)))
    if run(with_wheels, probe_command(python, _COMPILE, str(folder), _SOURCES), folder):
        for number, module in enumerate(modules):
            with suppress(FileNotFoundError):  # It is not valid in this Python.
                copy_bytecode(folder / str(number), module.shared, folder.parent)
