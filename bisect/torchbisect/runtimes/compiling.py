"""Has a sandbox compile the bytecode that wheels keep for all their environments.

`environments/store/shared_bytecode.py` says why the bytecode that trials write is not kept.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torchbisect.environments.store.bytecode_size import adding_bytecode
from torchbisect.environments.store.shared_bytecode import Module, SharedBytecode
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


def compile_wanted(store: Store, shared: SharedBytecode, finish: Finish, run: Run) -> None:
    """Compile for an environment's wheels the modules that other sandboxes have had to compile, if they are many.

    `finish` is the last step of a build, for the Python that compiles. A full disk leaves the work to the trials.
    """
    if not shared.interpreter or len(shared.uncompiled()) < _FEWEST_MODULES:
        return
    with store.use(shared.interpreter, finish) as python, store.compiling():
        modules = shared.uncompiled()  # Another build may have done some meanwhile.
        if len(modules) >= _FEWEST_MODULES:
            with suppress(OSError), temporary_folder(store.root / "compiling") as folder:
                folder.mkdir()
                _compile(modules, python, folder, run)


def _compile(modules: Sequence[Module], python: Environment, folder: Path, run: Run) -> None:
    """Compile modules into the empty `folder`, and keep the bytecode with their wheels."""
    (folder / _SOURCES).write_text(json.dumps([str(module.wheel / module.name) for module in modules]))
    (folder / _SOURCES).chmod(0o644)
    wheels = tuple(dict.fromkeys(module.wheel for module in modules))
    if run(replace(python, mounts=wheels), probe_command(python, _COMPILE, str(folder), _SOURCES), folder):
        with adding_bytecode(wheels):
            for number, module in enumerate(modules):
                with suppress(FileNotFoundError):  # It is not valid in this Python.
                    module.keep(folder / str(number))
