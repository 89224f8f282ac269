"""Checks the conda packages that are installed as wheels: those of a freeze, or of a file whose torch is pip's.

A name need not mean the same in both worlds: conda's `ffmpeg` is the program, and PyPI's is someone's Python wrapper.
An end is the environment that `--good` or `--bad` names.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.providers import is_in_own_channel, names_own_channel
from torchbisect.catalog.wheels.wheel import best_wheel
from torchbisect.facts.packaging import WELL_KNOWN, rivals_of
from torchbisect.investigation.planning.lacking import with_absent
from torchbisect.model.combination import ABSENT, AXES
from torchbisect.model.errors import InputError
from torchbisect.model.target import GLIBC
from torchbisect.model.versions import fits, minor, numbers, order, parsed
from torchbisect.readers.environment_spec import Spec

_LOOKUPS_AT_ONCE = 8
_PINNED_NAME = re.compile(r"([\w.-]+)==")


def drop_conda_packages_without_wheels(end: Spec, catalog: Catalog) -> Spec:
    """Return an end without those of its conda packages that the indexes do not show to be the same project.

    If another package depends on one of them, the resolver still brings it. `end.conda_as_wheels` names the packages to
    check. One that fails loses its pin and is listed as `unknown`: present in some version. It is still asked for,
    among the `unpinned` requirements, only if its name is well known.
    """
    _refuse_private_packages(end, catalog)
    end = _without_what_pip_covers(end)
    pins = dict(end.values)
    python = minor(pins.get("python", ""))
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        found = list(pool.map(lambda name: _is_on_an_index(name, pins.get(name), python, catalog), end.conda_as_wheels))
    lacking = [name for name, is_found in zip(end.conda_as_wheels, found, strict=True) if not is_found]
    for name in (set(end.conda_as_wheels) - set(lacking)) & pins.keys():
        pins[name] = _as_the_index_numbers_it(name, pins[name], catalog)
    if not lacking:
        return replace(end, values=tuple(pins.items()))
    unpinned = [text for text in end.unpinned if Requirement(text).name not in lacking]
    return replace(
        end,
        values=tuple((name, value) for name, value in pins.items() if name not in lacking),
        unpinned=(*unpinned, *(name for name in lacking if name in WELL_KNOWN)),
        unknown=(*end.unknown, *lacking),
        notes=(*end.notes, *_notes_on_lacking(lacking, pins, python)),
    )


def _notes_on_lacking(lacking: Sequence[str], pins: Mapping[str, str], python: str) -> list[str]:
    """Say why these conda packages do not become wheels. A version may have wheels, but only for a newer system."""
    notes = []
    if pinned := ", ".join(f"{name} {pins[name]}" for name in lacking if name in pins):
        target = f"Python {python} on Linux" if python else "Linux"
        notes.append(
            f"No open index has these versions of conda's packages for {target} with glibc 2.{GLIBC}, so each is in "
            f"another version or left out: {pinned}."
        )
    if unpinned := ", ".join(name for name in lacking if name not in pins):
        notes.append(
            f"No wheel is known to be the same project as these conda packages, so none is asked for: {unpinned}."
        )
    return notes


def unpin_wheels_that_do_not_resolve(
    ends: Sequence[Spec | None], must_stay: Collection[str], refusal_of: Callable[[Spec], str]
) -> list[Spec | None]:
    """Let go of each conda package whose wheel keeps an end from resolving, unless it `must_stay`.

    A wheel may have other dependencies than conda's build. `refusal_of` returns why an end does not resolve, or "".
    Both ends lose the pin, so that they get no difference which the user never had.
    """
    adapted = list(ends)
    for position in range(len(adapted)):
        while (end := adapted[position]) and (spare := _pinned_conda_wheels(end) - set(must_stay)):
            blamed = [name for name in _PINNED_NAME.findall(refusal_of(end)) if name in spare]
            if not blamed:
                break
            # The resolver's reasoning ends at what was asked for.
            adapted = [other and _without_pin(other, blamed[-1]) for other in adapted]
    return adapted


def _pinned_conda_wheels(end: Spec) -> set[str]:
    return {name for name, pin in end.values if name in end.conda_as_wheels and pin != ABSENT}


def _without_pin(end: Spec, name: str) -> Spec:
    """Leave a package to the resolver, which brings it only if another depends on it."""
    pins = dict(end.values)
    if pins.get(name, ABSENT) == ABSENT:
        return end
    note = f"The wheel of conda's {name} {pins.pop(name)} does not resolve, so it is in another version or left out."
    return replace(end, values=tuple(pins.items()), unknown=(*end.unknown, name), notes=(*end.notes, note))


def _without_what_pip_covers(end: Spec) -> Spec:
    """Leave out a conda package whose module pip has installed again, from another project.

    pip installs last, so the user imported pip's. Two wheels would overwrite each other's files in no fixed order.
    """
    present = {name for name, pin in end.values if pin != ABSENT} | {Requirement(text).name for text in end.unpinned}
    of_pip = present - {*AXES, *end.conda_as_wheels}
    return with_absent(end, [name for name in end.conda_as_wheels if rivals_of(name) & of_pip])


def _refuse_private_packages(end: Spec, catalog: Catalog) -> None:
    """Raise InputError if a wheel would replace a package of the file's own channel. Anyone may own that name there."""
    if not names_own_channel(end.providers, catalog):
        return
    private = [name for name in end.conda_as_wheels if name not in WELL_KNOWN and is_in_own_channel(name, catalog)]
    if private:
        raise InputError(
            f"Beside pip's torch every package is a wheel, and an index's {', '.join(private)} may not be the one of "
            "your channel. If it is, list it under `pip:`. Or take torch from conda, as `pytorch`."
        )


def _as_the_index_numbers_it(name: str, pin: str, catalog: Catalog) -> str:
    """Return the pin, or the newest release that it is short for: conda's OpenCV 4.10.0 is PyPI's 4.10.0.84."""
    versions = [file.version for file in catalog.index.files(name) if fits(file.version, pin)]
    if len(numbers(pin)) < 3 or parsed(pin) in map(parsed, versions):  # The resolver completes a pin such as 1.26.
        return pin
    return max(versions, key=order)


def _is_on_an_index(name: str, pin: str | None, python: str, catalog: Catalog) -> bool:
    """Whether an index has this very version, or without a pin, whether both worlds have a Python package so named.

    A version that has wheels must have one for `python`, if that is known. conda builds for more Pythons than PyPI.
    """
    if pin:
        files = [file for file in catalog.index.files(name) if fits(file.version, pin)]
        wheels = [file for file in files if not file.is_archive]
        return best_wheel(wheels, python) is not None if wheels and python else bool(files)
    if name in WELL_KNOWN:
        return True
    conda_name = catalog.channels.name_of(name)
    if conda_name is None:
        return False
    is_for_python = any(record.needs("python") is not None for record in catalog.channels.records(conda_name))
    return is_for_python and any(not file.yanked for file in catalog.index.files(name))
