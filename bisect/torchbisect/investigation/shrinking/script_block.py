"""Writes the PEP 723 block (`# /// script`) of a shrunk script, with which `uv run` and `bisect run` install for it.

A lock is the exact packages of an environment. The script fails with the bad one, and passes with the good one.
"""

import ast
import json
import sys
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import CONDA_NAMES, projects_of
from torchbisect.model.lock import Lock
from torchbisect.pytorch.packages import FOLLOWERS

_NAMES_ON_PYPI = {conda_name: name for name, conda_name in reversed(CONDA_NAMES.items())}
"""Built in reverse, so that where several of PyPI's projects share a conda name, the first one listed wins."""


_LAST_LINE = "# ///\n"

Requirements = dict[str, list[str]]
"""The `Requires-Dist` lines of each installed package, by its canonical name."""


def read_requirements(written: bytes) -> Requirements:
    """Read what `probe.requirements` wrote. A trial is untrusted, so anything else reads as empty."""
    try:
        requirements = msgspec.json.decode(written, type=Requirements)
    except msgspec.DecodeError:
        return {}
    return {canonicalize_name(name): lines for name, lines in requirements.items()}


def with_script_block(
    text: str,
    bad: Lock,
    good: Lock | None,
    loaded: set[str],
    requirements: Requirements,
    wanted: Iterable[str] = (),
    *,
    culprits: Iterable[str] = (),
) -> str:
    """Put a block above a script that names the packages which it needs, at the versions with which it fails.

    They are those that it imports, and of those that its trial `loaded`: the `culprits`; the user's, which are
    `wanted`; and any that a library uses without requiring it, as torch does numpy. Once culprits are known, only
    they get a comment with the version that passes.
    """
    guilty = {canonicalize_name(name) for name in culprits}
    bad_versions = _versions(bad)
    good_versions = _versions(good) if good else {}
    loaded = loaded & bad_versions.keys()
    names = _imported_packages(text, bad_versions, loaded)
    names |= {canonicalize_name(name) for name in (*guilty, *wanted)} & loaded
    names |= _unrequired(loaded, names, requirements, bad.python)

    lines = [f'requires-python = "=={bad.python}.*"', "dependencies = ["]
    changed = {}
    for name in sorted(names):
        line = f"    {json.dumps(f'{name}=={bad_versions[name]}')},"
        if good_versions.get(name, bad_versions[name]) != bad_versions[name]:
            changed[name] = good_versions[name]
            if not guilty or name in guilty:
                line += f"  # passes with {good_versions[name]}"
        lines.append(line)
    lines.append("]")
    if good and good.python != bad.python and (not guilty or "python" in guilty):
        lines[0] += f"  # passes with {good.python}"
    lines += _ends_of_search(changed, {name: bad_versions[name] for name in names})
    return "".join(f"# {line}\n" for line in ["/// script", *lines]) + _LAST_LINE + text


def without_script_block(text: str) -> str:
    """Return the script that `with_script_block` was given."""
    block, _, script = text.partition(f"\n{_LAST_LINE}")
    return script if all(line.startswith("#") for line in block.splitlines()) else text


def _unrequired(loaded: set[str], named: set[str], requirements: Requirements, python: str) -> set[str]:
    """Return the fewest of the loaded packages that must be named besides, so that all of them are installed."""
    missing = loaded - _installed_with(named, requirements, python)
    for name in sorted(missing):
        if name in _installed_with(missing - {name}, requirements, python):
            missing.remove(name)
    return missing


def _installed_with(names: set[str], requirements: Requirements, python: str) -> set[str]:
    """Return some packages, and all that they require on this release of Python, directly or not."""
    waiting = [(name, "") for name in names]
    reached = set()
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
                    waiting += [(canonicalize_name(required.name), each) for each in ("", *required.extras)]
    return {name for name, _ in reached}


def _ends_of_search(changed: dict[str, str], bad_versions: dict[str, str]) -> list[str]:
    """Return the table that tells `bisect run` the two sides. `changed` has the good side's versions that differ.

    Return [] if no version differs, or if one is a nightly.
    """
    # A follower, such as torchvision, is built for one torch. Choosing torch chooses it too, so it is not named.
    varied = [name for name in changed if name not in FOLLOWERS]
    if not varied:
        return []
    if "torch" in bad_versions and "torch" not in varied:  # Both ends name it, so that it stays at this release.
        varied.insert(0, "torch")
    good = ",".join(f"{name}={changed.get(name, bad_versions[name])}" for name in varied)
    bad = ",".join(f"{name}={bad_versions[name]}" for name in varied)
    if ".dev" in good + bad:
        return []  # A script may not choose a nightly, which is on another index.
    return ["[tool.bisect]", f"good = {json.dumps(good)}", f"bad = {json.dumps(bad)}"]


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
