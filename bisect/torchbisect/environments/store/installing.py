"""Installs a lock (an environment's exact packages) into a prefix (the environment's folder in the store)."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from torchbisect.environments.existing.overlay import install_over
from torchbisect.environments.fetching.downloads import Downloads
from torchbisect.environments.files.linking import clone_prefix, link_wheel, replace_bundled_cudnn, site_packages
from torchbisect.environments.files.slots import Access, Cached, Slot, SlotFiles, raise_if_cancelled
from torchbisect.environments.files.tree import Tree
from torchbisect.environments.lean.placeholders import write_placeholders
from torchbisect.model.combination import Source
from torchbisect.model.environment import Environment
from torchbisect.model.lock import Kind, Lock

_UseEnvironment = Callable[[Lock], AbstractContextManager[Environment]]


@dataclass(frozen=True)
class Installation:
    """What was installed into a prefix, as the store needs it to check the environment and mark it complete."""

    linked: tuple[SlotFiles, ...]
    """The cached downloads that the prefix has hard links to."""
    downloaded_bytes: int
    access: Access | None = None
    """How to run it, if it is an `env:PATH`."""
    wheels: tuple[Tree, ...] = ()
    """The unpacked wheels, as they were when they were checked."""


def install(slot: Slot, lock: Lock, downloads: Downloads, use: _UseEnvironment) -> Installation:
    """Install a lock into a slot's empty prefix: first its conda packages, while the wheels download, then the wheels.

    `use` gives another environment of the store: the bare interpreter, which every pip environment copies.
    """
    with downloads.wheels(lock) as wait_for_wheels:
        conda = _install_conda_packages(slot, lock, downloads, use)
        wheels = wait_for_wheels()
    access = None
    # The user's own environment (`env:PATH`) is never written to. The wheels are laid over it, in the prefix.
    if lock.existing:
        access = install_over(lock, wheels, slot.prefix)
    else:
        _link_wheels(wheels, slot.prefix, lock, downloads.stop)
    return Installation(
        linked=(*conda.linked, *_parts_of(wheels)),
        downloaded_bytes=conda.downloaded_bytes + sum(wheel.downloaded_bytes for wheel in wheels),
        access=access,
        wheels=tuple(wheel.tree for wheel in wheels),
    )


def interpreter_of(lock: Lock) -> Lock | None:
    """Return the lock of the bare Python that a pip lock's wheels are installed into, or None for any other lock."""
    packages = tuple(package for package in lock.packages if package.kind is Kind.CONDA)
    has_wheels = any(package.kind is Kind.WHEEL for package in lock.packages)
    if packages and has_wheels and lock.source is Source.PIP:
        return Lock(torch="", source=Source.CONDA, python=lock.python, packages=packages)
    return None


def _install_conda_packages(slot: Slot, lock: Lock, downloads: Downloads, use: _UseEnvironment) -> Installation:
    """Install the lock's conda packages. In a pip lock they are only Python, which is copied rather than installed."""
    packages = tuple(package for package in lock.packages if package.kind is Kind.CONDA)
    if not packages:
        return Installation(linked=(), downloaded_bytes=0)

    if interpreter_lock := interpreter_of(lock):
        with use(interpreter_lock) as interpreter:
            clone_prefix(interpreter.prefix, slot.prefix)
            # The copy links to the same downloads as the interpreter, whose seal (its record in the store) lists them.
            seal = Slot.of_lock(slot.root, interpreter_lock).read_seal()
            return Installation(linked=seal.linked if seal else (), downloaded_bytes=interpreter.downloaded_bytes)

    unpacked = downloads.install_conda(packages, slot.prefix)
    downloaded_bytes = sum(package.downloaded_bytes for package in unpacked)
    return Installation(linked=_parts_of(unpacked), downloaded_bytes=downloaded_bytes)


def _link_wheels(wheels: list[Cached], prefix: Path, lock: Lock, stop: threading.Event) -> None:
    """Hard-link unpacked wheels into the prefix, then put in a swapped cuDNN and a lean form's placeholders."""
    site = site_packages(prefix, lock.python)
    for wheel in wheels:
        raise_if_cancelled(stop)
        link_wheel(wheel.package.name, wheel.tree, prefix, site)
    replace_bundled_cudnn(wheels, site)
    # A lean environment leaves out torch's GPU libraries. Tiny stand-ins let `import torch` succeed without them.
    if lock.lean:
        write_placeholders(site, tuple(wheel.tree for wheel in wheels))


def _parts_of(packages: Sequence[Cached]) -> tuple[SlotFiles, ...]:
    return tuple(part for package in packages for part in package.parts)
