"""Bytecode that is kept with an unpacked wheel in the store, and serves every environment that links to that wheel.

What a trial or a first import compiles cannot be shared, since any code that ran there could have changed it. Only the
names of those modules are kept, as *wanted*. When another sandbox would have to compile them again, a bare Python does
so instead, which runs no code of any wheel. So a module is compiled twice at most, however many environments have it.

A module is named by its source's path in site-packages, such as `sympy/core/add.py`.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torchbisect.environments.files.linking import site_packages
from torchbisect.environments.files.slots import Slot
from torchbisect.environments.files.tree import BYTECODE, link
from torchbisect.environments.store.installing import interpreter_of
from torchbisect.model.environment import Environment
from torchbisect.model.lock import Kind
from torchbisect.model.versions import minor
from torchbisect.pytorch.lean.form import Piece

TORCH = "torch/__init__.py"
_WANTED = "wanted"
_COMPILED = re.compile(r"((?:\w+/)*\w+)\.cpython-\d+\.pyc", re.ASCII)
"""The path of a module's plain bytecode, which can lead out of no folder."""


class Module(NamedTuple):
    """A wanted module that an environment has no bytecode for, and where that belongs."""

    name: str
    wheel: Path
    """The folder of its unpacked wheel."""
    shared: Path
    """Where its bytecode lies with the wheel, once it is compiled."""
    own: Path
    """Where the environment's copy of that belongs."""

    def keep(self, compiled: Path) -> None:
        """Copy its bytecode to the wheel, so that the file appears there whole or not at all."""
        self.shared.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.shared.with_suffix(".part")
        shutil.copyfile(compiled, unfinished)
        unfinished.chmod(0o644)
        unfinished.replace(self.shared)

    def give(self, *, writable: bool) -> None:
        """Give the environment the wheel's bytecode: a copy if packages' code can still write there, or else a link."""
        self.own.parent.mkdir(parents=True, exist_ok=True)
        if writable:
            shutil.copyfile(self.shared, self.own)
        else:
            link(str(self.shared), str(self.own))


class SharedBytecode:
    """The bytecode that the wheels of one environment keep. Only a pip environment of the store has any."""

    def __init__(self, root: Path, environment: Environment) -> None:
        lock = environment.lock
        self._site = site_packages(environment.prefix, lock.python)
        self._own = environment.bytecode / self._site.relative_to("/")
        self._suffix = f".cpython-{minor(lock.python).replace('.', '')}.pyc"
        self.interpreter = interpreter_of(lock)
        """The lock of the bare Python that compiles."""
        self._folders: dict[Path, Path] = {}
        """For each wheel's folder, that of its bytecode. The store does not seal what is under `__pycache__`."""
        if self.interpreter:
            for package in lock.packages:
                for piece in ("", Piece.CPU):
                    wheel = Slot.of_package(root, package, piece).folder
                    if package.kind is Kind.WHEEL and wheel.is_dir():
                        self._folders[wheel] = wheel / BYTECODE / self.interpreter.id

    def want(self, compiled: Iterable[str]) -> None:
        """Note the modules that a sandbox says it has compiled, by their bytecode's paths below site-packages."""
        names_by_top = defaultdict(set)
        for match in filter(None, map(_COMPILED.fullmatch, compiled)):
            name = f"{match[1]}.py"
            names_by_top[name.partition("/")[0]].add(name)
        for wheel, folder in self._folders.items():
            with suppress(OSError):  # This only saves time.
                names = {name for top in os.listdir(wheel) for name in names_by_top.get(top, ())}
                new = [name for name in sorted(names - _wanted(folder)) if self._is_linked(wheel, name)]
                if new:
                    folder.mkdir(parents=True, exist_ok=True)
                    with (folder / _WANTED).open("a") as file:
                        file.write("".join(f"{name}\n" for name in new))

    def want_the_environments_own(self) -> None:
        """Note the modules that the environment has bytecode for, so that the next with these wheels can share it."""
        self.want(str(path.relative_to(self._own)) for path in self._own.rglob("*.pyc"))

    def uncompiled(self) -> list[Module]:
        """List the wanted modules for which neither the environment nor their wheel has bytecode."""
        return list({module.own: module for module in self._lacking() if not module.shared.exists()}.values())

    def offered(self) -> list[Module]:
        """List the modules for which their wheel has bytecode, and the environment has none."""
        return list({module.own: module for module in self._lacking() if module.shared.exists()}.values())

    def is_proven(self, proof: str) -> bool:
        """Tell whether an environment with this torch wheel and this Python has passed the check named `proof`."""
        return any((folder / proof).exists() for folder in self._folders_of_torch())

    def note_proven(self, proof: str) -> None:
        """Remember that the environment has passed the check named `proof`."""
        for folder in self._folders_of_torch():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / proof).touch()

    def _folders_of_torch(self) -> list[Path]:
        return [folder for wheel, folder in self._folders.items() if self._is_linked(wheel, TORCH)]

    def _lacking(self) -> Iterator[Module]:
        for wheel, folder in self._folders.items():
            for name in sorted(_wanted(folder)):
                compiled = name.removesuffix(".py") + self._suffix
                is_plain = name.endswith(".py") and _COMPILED.fullmatch(compiled)
                if is_plain and not os.path.lexists(f"{self._own}/{compiled}") and self._is_linked(wheel, name):
                    yield Module(name, wheel, folder / compiled, self._own / compiled)

    def _is_linked(self, wheel: Path, name: str) -> bool:
        """Tell whether the environment's file is this wheel's. Another wheel may have put its own in that place."""
        try:
            return os.path.samefile(f"{wheel}/{name}", f"{self._site}/{name}")
        except OSError:
            return False


def _wanted(folder: Path) -> set[str]:
    try:
        return set((folder / _WANTED).read_text(errors="replace").splitlines())
    except OSError:
        return set()
