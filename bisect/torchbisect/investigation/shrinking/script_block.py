"""Writes the PEP 723 block (`# /// script`) of a shrunk script, with which `uv run` and `bisect run` install for it.

A lock is the exact packages of an environment. The script fails with the bad one, and passes with the good one. A dated
side has the dependencies of its release's time, and not today's.
"""

import ast
import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import CONDA_NAMES, projects_of
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.lock import Kind, Lock
from torchbisect.model.versions import parsed
from torchbisect.pytorch.packages import FOLLOWERS

_NAMES_ON_PYPI = {conda_name: name for name, conda_name in reversed(CONDA_NAMES.items())}
"""Built in reverse, so that where several of PyPI's projects share a conda name, the first one listed wins."""


_LAST_LINE = "# ///\n"

Requirements = dict[str, list[str]]
"""The `Requires-Dist` lines of each installed package, by its canonical name."""


class BlockSide(NamedTuple):
    """The environment in which a script fails, or that in which it passes: what was asked for, and what that gave."""

    combination: Combination
    lock: Lock


def read_requirements(written: bytes) -> Requirements:
    """Read what `probe.requirements` wrote. A trial is untrusted, so anything else reads as empty."""
    try:
        requirements = msgspec.json.decode(written, type=Requirements)
    except msgspec.DecodeError:
        return {}
    return {canonicalize_name(name): lines for name, lines in requirements.items()}


def with_script_block(
    text: str,
    bad: BlockSide,
    good: BlockSide | None,
    loaded: set[str],
    requirements: Requirements,
    wanted: Iterable[str] = (),
    *,
    culprits: Iterable[str] = (),
    searched: Iterable[str] = (),
    uploads: Iterable[tuple[str, date]] = (),
    match: str | None = None,
) -> str:
    """Put a block above a script that names the packages which it needs, at the versions with which it fails.

    They are those that it imports, the `culprits` and the `searched` ones, and of those that its trial `loaded`: the
    user's, which are `wanted`; and any that a library uses without requiring it, as torch does numpy. Once culprits are
    known, only they get a comment with the version that passes.

    `uploads` has the day of each package of a dated bad side. `match` is the pattern that tells the bug, if one does.
    """
    python = bad.lock.python
    guilty = {canonicalize_name(name) for name in culprits}
    bad_versions = _versions(bad.lock)
    good_versions = _versions(good.lock) if good else {}
    loaded = loaded & bad_versions.keys()
    on_pypi = loaded | _surely_on_pypi(bad.lock)
    if good:
        on_pypi |= _surely_on_pypi(good.lock)
    suspects = {*guilty, *map(canonicalize_name, searched)} & on_pypi
    names = _imported_packages(text, bad_versions, loaded)
    names |= suspects & bad_versions.keys()
    names |= {canonicalize_name(name) for name in wanted} & loaded
    if bad.combination.dated:  # A pin need not be of the time that the other packages are.
        names |= dict(bad.combination.packages).keys() & loaded
    names |= _unrequired(loaded, names, requirements, python)
    pins = {name: bad_versions[name] for name in sorted(names)}

    lines = [f'requires-python = "=={python}.*"', "dependencies = ["]
    changed = [name for name in pins if good_versions.get(name, pins[name]) != pins[name]]
    for name, version in pins.items():
        line = f"    {json.dumps(f'{name}=={version}')},"
        if name in changed and (not guilty or name in guilty):
            line += f"  # passes with {good_versions[name]}"
        lines.append(line)
    lines.append("]")
    if good and good.lock.python != python and (not guilty or "python" in guilty):
        lines[0] += f"  # passes with {good.lock.python}"

    for_uv = [*_cutoffs(dict(uploads), names), *_overrides(pins, requirements, python)]
    if for_uv:
        lines += ["[tool.uv]", *for_uv]
    for_bisect = []
    if good:
        on_one_side = suspects & (bad_versions.keys() ^ good_versions.keys())
        for_bisect += _ends_of_search(good, bad, [*changed, *sorted(on_one_side)], names_torch="torch" in names)
    if match:
        for_bisect.append(f"match = {json.dumps(match, ensure_ascii=False)}")
    if for_bisect:
        lines += ["[tool.bisect]", *for_bisect]
    return "".join(f"# {line}\n" for line in ["/// script", *lines]) + _LAST_LINE + text


def without_script_block(text: str) -> str:
    """Return the script that `with_script_block` was given."""
    block, _, script = text.partition(f"\n{_LAST_LINE}")
    return script if all(line.startswith("#") for line in block.split("\n")) else text


def _unrequired(loaded: set[str], named: set[str], requirements: Requirements, python: str) -> set[str]:
    """Return the fewest of the loaded packages that must be named besides, so that all of them are installed."""
    missing = loaded - _installed_with(named, requirements, python)
    for name in sorted(missing):
        if name in _installed_with(missing - {name}, requirements, python):
            missing.remove(name)
    return missing


def _installed_with(names: set[str], requirements: Requirements, python: str) -> set[str]:
    """Return some packages, and all that they require on this release of Python, directly or not."""
    return names | {canonicalize_name(required.name) for required in _required_by(names, requirements, python)}


def _required_by(names: Iterable[str], requirements: Requirements, python: str) -> list[Requirement]:
    """Return the requirements of some packages on this release of Python, and those of all that they bring in."""
    waiting = [(name, "") for name in names]
    reached = set()
    found = []
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in reached:
            continue
        reached.add(wanted)
        conditions = {"extra": extra, "python_version": python, "python_full_version": f"{python}.0"}
        for line in requirements.get(name, ()):
            with suppress(ValueError, KeyError):  # A line that cannot be read installs nothing.
                required = Requirement(line)
                if required.marker is None or required.marker.evaluate(conditions):
                    found.append(required)
                    waiting += [(canonicalize_name(required.name), each) for each in ("", *required.extras)]
    return found


def _cutoffs(uploads: Mapping[str, date], names: set[str]) -> list[str]:
    """Return the settings with which uv takes the packages that are not among `names` as of the newest of them.

    A named package that came out later gets a cutoff of its own, so that it does not move the others to its time.
    """
    newest = max((day for name, day in uploads.items() if name not in names), default=None)
    if newest is None:
        return []
    lines = [f"exclude-newer = {_end_of(newest)}"]
    later = [f"{name} = {_end_of(day)}" for name, day in sorted(uploads.items()) if day > newest]
    if later:
        lines.append(f"exclude-newer-package = {{ {', '.join(later)} }}")
    return lines


def _end_of(day: date) -> str:
    """Spell the end of a day in UTC as a TOML string. uv would read a bare date in its user's time zone."""
    return f'"{day + timedelta(days=1)}T00:00:00Z"'


def _overrides(pins: Mapping[str, str], requirements: Requirements, python: str) -> list[str]:
    """Return the setting with which uv takes the pins that another package's bounds exclude, as the search did."""
    overruling = set()
    for required in _required_by(pins, requirements, python):
        name = canonicalize_name(required.name)
        # A follower asks for its own build of torch, such as `2.5.1+cpu`, where PyPI's asks for PyPI's.
        if name not in pins or "+" in str(required.specifier):
            continue
        version = parsed(pins[name])
        if version and not required.specifier.contains(version, prereleases=True):
            overruling.add(f"{name}=={pins[name]}")
    if not overruling:
        return []
    return [f"override-dependencies = {json.dumps(sorted(overruling))}"]


def _ends_of_search(good: BlockSide, bad: BlockSide, changed: list[str], *, names_torch: bool) -> list[str]:
    """Return the settings that tell `bisect run` the two sides, between which the `changed` packages differ.

    Return [] if no version differs, or if one is a nightly.
    """
    # A follower, such as torchvision, is built for one torch. Choosing torch chooses it too, so it is not named.
    varied = [name for name in changed if name not in FOLLOWERS]
    if not varied:
        return []
    # Both ends name torch, so that it stays at this release. It also sets a dated side's time, even by its absence.
    if "torch" not in varied and (names_torch or good.combination.dated or bad.combination.dated):
        varied.insert(0, "torch")
    good_end = _end(good, varied)
    bad_end = _end(bad, varied)
    if ".dev" in good_end + bad_end:
        return []  # A script may not choose a nightly, which is on another index.
    return [f"good = {json.dumps(good_end)}", f"bad = {json.dumps(bad_end)}"]


def _end(side: BlockSide, names: list[str]) -> str:
    """Spell a side with these packages as a value of `good` or `bad`, such as `torch=2.0.1,pandas=2.1.0,dated=yes`."""
    versions = _versions(side.lock)
    values = {name: versions.get(name, ABSENT) for name in names}
    if side.combination.dated:
        # Without torch, the newest pin sets the time, whether or not it varies.
        if not side.lock.torch:
            values |= {name: versions[name] for name, _ in side.combination.packages if name in versions}
        values["dated"] = "yes"
    return ",".join(f"{name}={value}" for name, value in values.items())


def _surely_on_pypi(lock: Lock) -> set[str]:
    """Name torch and a lock's wheels. One of conda's packages may be a C library, which uv cannot install."""
    names: set[str] = {canonicalize_name(package.name) for package in lock.packages if package.kind is not Kind.CONDA}
    if lock.torch:
        names.add("torch")
    return names


def _versions(lock: Lock) -> dict[str, str]:
    """Return the version of each of a lock's packages, by its name on PyPI, without a build's mark such as `+cpu`."""
    versions: dict[str, str] = {}
    for package in lock.packages:
        # The packages of this axis only serve the interpreter, and no script asks for them.
        if package.axis != "python":
            name = canonicalize_name(_NAMES_ON_PYPI.get(package.name, package.name))
            versions[name] = package.version.partition("+")[0]
    if lock.torch:
        versions["torch"] = lock.torch.partition("+")[0]
    return versions


def _imported_packages(text: str, installed: dict[str, str], loaded: set[str]) -> set[str]:
    """Name the installed packages whose modules a script imports. `loaded` are those that a run of it imported."""
    modules = set()
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import():
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            case ast.ImportFrom(module=str(module), level=0):
                modules.add(module.partition(".")[0])
            case ast.Attribute(attr="numpy"):
                modules.add("numpy")  # `Tensor.numpy()` needs it, and torch does not require it.
    packages = set()
    for module in modules - sys.stdlib_module_names:
        known = [name for name in projects_of(module) if name in installed]
        # Most other packages have their module's name inside their own, as `python-box` and `pyjwt` do.
        alike = sorted((name for name in loaded if canonicalize_name(module) in name), key=len)
        packages.update((known or alike)[:1])
    return packages
