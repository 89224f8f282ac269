"""Chooses which of a lock file's parts (its optional extras and groups) are installed, and under which Python.

The scenario is the user's script. The lock is one end of a search, `--good` or `--bad`, and "the other end" is the
other of those two.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import CONDA_NAMES, projects_of
from torchbisect.model.errors import InputError
from torchbisect.model.scenario import allows_python
from torchbisect.model.target import NEWEST_PYTHON, OLDEST_PYTHON, PYTHONS
from torchbisect.model.versions import minor
from torchbisect.readers.locks.lockfile import LockContents, Lockfile, LockPart, marker_holds

EVERY_PART = "all"
"""The name that stands for every extra in `--extra`, and for every group in `--group`."""


class Selection(Struct, frozen=True):
    """What the user and the scenario ask of a file that can be installed in more than one way."""

    python: str | None = None
    parts: tuple[LockPart, ...] = ()
    """Those of `--extra` and `--group`. The name `all` stands for every one of its kind."""
    modules: tuple[str, ...] = ()
    """The modules and commands that the scenario cannot run without."""
    likely_python: str | None = None
    """The other end's Python, which is taken where nothing else decides."""


def guess_python(selection: Selection, is_allowed: Callable[[str], bool]) -> str | None:
    """Return the other end's Python if it is allowed, or else the most preferred one that is."""
    return next((python for python in _by_preference(selection) if is_allowed(minor(python))), None)


def _by_preference(selection: Selection) -> list[str]:
    """List the Pythons that a guess chooses from, the other end's first."""
    last_resorts = (f"3.{OLDEST_PYTHON}", f"3.{NEWEST_PYTHON}")
    return [python for python in (selection.likely_python, *PYTHONS, *last_resorts) if python]


def choose_python(
    lock: Lockfile, selection: Selection, pinned: str | None, built_for: Mapping[str, set[str]]
) -> tuple[str | None, bool]:
    """Return the lock's Python, and whether that is a guess. `pinned` is what `.python-version` asks for.

    `built_for` has the packages whose wheels serve only some Pythons, each with those. A guess is the most preferred
    of the allowed Pythons under which the fewest packages lack a wheel.
    """
    # A lock of conda's has Python among its packages, so there is nothing to choose.
    if lock.requires_python is None:
        return None, False
    if selection.python:
        return selection.python, False
    if pinned and allows_python(lock.requires_python, minor(pinned)):
        return pinned, False
    allowed = [python for python in PYTHONS if allows_python(lock.requires_python, python)]
    is_a_guess = len(allowed) > 1
    lacking_counts = {}
    for python in _by_preference(selection):
        if allows_python(lock.requires_python, minor(python)):
            lacking = {name for name, pythons in built_for.items() if minor(python) not in pythons}
            if lacking:  # Some may be locked for other Pythons only. torch counts even if only an extra has it.
                lacking &= _names_in(lock.contents(python, []), python) | {"torch"}
            if not lacking:
                return python, is_a_guess
            lacking_counts[python] = ("torch" in lacking, len(lacking))  # To lack torch is worst of all.
    return min(lacking_counts, key=lacking_counts.__getitem__, default=None), is_a_guess


def typed_parts(lock: Lockfile, selection: Selection, file: str) -> list[LockPart]:
    """Return the lock's parts that `--extra` and `--group` name. `all` takes each that goes with those before it."""
    parts = [part for part in selection.parts if part in lock.parts]
    if not lock.go_together(parts):
        raise InputError(f"{file} cannot install these together: {', '.join(map(str, parts))}.")
    for part in lock.parts:
        is_asked_for = LockPart(part.kind, EVERY_PART) in selection.parts
        if is_asked_for and part not in parts and lock.go_together([*parts, part]):
            parts.append(part)
    return parts


def needed_parts(
    lock: Lockfile, python: str, taken: Sequence[LockPart], installed: LockContents, modules: Sequence[str]
) -> dict[LockPart, list[str]]:
    """Return the further parts that hold modules which the scenario needs, each with those modules.

    `installed` is what the parts in `taken` install already. Modules that the fewest parts offer are settled first.
    Where several parts offer a module, the one with the fewest packages is taken.
    """
    missing = sorted(set(modules) - _modules_in(_names_in(installed, python), modules))
    if not missing:
        return {}
    names_with = {}  # For each part that could be added, all the packages that would then be installed.
    for part in lock.parts:
        if part not in taken and lock.go_together([*taken, part]):
            names_with[part] = _names_in(lock.contents(python, [*taken, part]), python)
    supplies = {part: _modules_in(names, missing) for part, names in names_with.items()}

    chosen: dict[LockPart, list[str]] = {}
    offer_counts = {module: sum(module in supplied for supplied in supplies.values()) for module in missing}
    for module in sorted(missing, key=lambda module: offer_counts[module]):
        if any(module in supplies[part] for part in chosen):
            continue
        offering = [part for part in supplies if module in supplies[part]]
        fitting = [part for part in offering if lock.go_together([*taken, *chosen, part])]
        if fitting:
            smallest = min(fitting, key=lambda part: len(names_with[part]))
            chosen[smallest] = sorted(supplies[smallest])
    return chosen


def extras_left_out(lock: Lockfile, python: str, taken: Sequence[LockPart], installed: LockContents) -> list[str]:
    """Name the extras that are not taken, less those whose packages are all installed anyway."""
    names = _names_in(installed, python)
    left_out = []
    for part in lock.parts:
        if part.kind != "extra" or part in taken:
            continue
        adds_nothing = False
        if lock.go_together([*taken, part]):
            with suppress(InputError):  # An extra that is not taken need not be usable.
                with_it = lock.contents(python, [*taken, part])
                adds_nothing = _names_in(with_it, python) <= names and with_it.remarks == installed.remarks
        if not adds_nothing:
            left_out.append(part.name)
    return left_out


def _modules_in(names: set[str], modules: Sequence[str]) -> set[str]:
    """Return those of the modules that one of the named packages holds."""
    supplied = set()
    for module in modules:
        if any(project in names or CONDA_NAMES.get(project) in names for project in projects_of(module)):
            supplied.add(module)
    return supplied


def _names_in(contents: LockContents, python: str) -> set[str]:
    """Return the names of the packages that these lines install on Linux."""
    names: set[str] = set()
    for line in (*contents.wheels, *contents.conda):
        name = re.match(r"\w[\w.-]*", line)
        if name and marker_holds(line.partition(" ; ")[2], python):
            names.add(canonicalize_name(name[0]))
    return names
