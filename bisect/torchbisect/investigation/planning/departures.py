"""Compares an end's lock with every pin of its file, and names what is not as the file has it.

An end is the environment that `--good` or `--bad` names. The comparison is with the lock, and so holds whichever step
moved or dropped a package. A build's flavour is what it was compiled for, such as `CUDA 12.4` or `the CPU`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.pip_builds import ALWAYS_INSTALLED
from torchbisect.catalog.catalog import Catalog
from torchbisect.facts.packaging import CONDA_NAMES, NAMESAKES, NATIVE_WHEELS, PYPI_NAMES
from torchbisect.model.combination import Source
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.versions import fits, minor, parsed
from torchbisect.pytorch.packages import COMES_WITH_TORCH, FOLLOWERS, TORCH_NAMES, cuda_of_build, is_nvidia
from torchbisect.readers.environment_spec import Spec, WrittenPin
from torchbisect.readers.listed_names import is_python_package
from torchbisect.readers.locks.reading import ALL_DEPARTURES

MOST_NAMED = 6
"""How many departures fit the one line of a note."""

_CPU = "the CPU"
_CHOOSERS_OF_CUDA = ("pytorch-cuda", "cuda")
"""conda's empty packages that choose torch's flavour."""
_CHOOSER_OF_CPU = "cpuonly"
_MATH_LIBRARY = re.compile(r"mkl|intel-openmp|(lib)?openblas")
_CONDAS_AFFIX = re.compile(r"^(python-|py-|torch(?=triton$))|-(python|base|core)$")
"""What conda often adds to a project's name, as in `python-installer` and `torchtriton`."""


def departures(end: Spec, lock: Lock, catalog: Catalog) -> list[str]:
    """List how a lock differs from the end's file: torch first, then NVIDIA's and the math libraries, then the rest."""
    if not end.as_written or lock.existing:
        return []
    # A package that only serves the interpreter counts where there is no other of that name.
    by_name: dict[str, list[Package]] = {}
    for listed in sorted(lock.packages, key=lambda package: package.axis == "python"):
        by_name.setdefault(canonicalize_name(listed.name), []).append(listed)
    locked = {name: packages[0] for name, packages in by_name.items()}
    ranked = []
    for pin in end.as_written:
        comes_with_torch = pin.name in (*TORCH_NAMES, *FOLLOWERS) or COMES_WITH_TORCH.fullmatch(pin.name)
        if comes_with_torch and not lock.torch:  # The scenario needs no torch.
            continue
        if pin.name in (*_CHOOSERS_OF_CUDA, _CHOOSER_OF_CPU):  # These are compared as torch's flavour.
            continue
        candidates = (package for name in _names_of(pin.name) for package in by_name.get(name, ()))
        package = next((package for package in candidates if _is_same_project(pin, package)), None)
        package = package or _wheel_without_affix(pin, locked)
        if package is None:
            ranked.append(((_rank(pin), 1), f"{pin.name} {pin.version} is left out"))
        elif change := _change_of(pin, package):
            ranked.append(((_rank(pin), 2 if _is_at(package, pin) else 0), f"{pin.name} {pin.version} {change}"))
    ranked += [((3, 1), text) for text in _additions(end, locked)]
    ranked.sort(key=lambda departure: departure[0])
    return list(dict.fromkeys([*_other_flavour(end, lock, catalog), *(text for _, text in ranked)]))


def short_note(file: str, found: Sequence[str], place: str) -> str:
    """Word departures as one line. `place` says where all of them are, if the line cannot hold them."""
    listed = ", ".join(found[:MOST_NAMED])
    if len(found) > MOST_NAMED:
        listed += f", and {len(found) - MOST_NAMED} more, listed in {place}"
    return f"Not as in {file}: {listed}."


def whole_note(file: str, found: Sequence[str]) -> str:
    """Word all departures, for the report and the JSON."""
    return f"{file}: {ALL_DEPARTURES}: {', '.join(found)}."


def _change_of(pin: WrittenPin, package: Package) -> str | None:
    """Word how a locked package differs from its pin in source, version or flavour. None if it does not."""
    is_at = _is_at(package, pin)
    if pin.name != "python":  # The interpreter is always conda's, and no file has it from pip.
        if pin.is_condas and package.kind is Kind.WHEEL:
            return "from conda is a wheel" if is_at else f"from conda is the wheel of {package.version}"
        if not pin.is_condas and package.kind is Kind.CONDA:
            return "from pip is conda's build" if is_at else f"from pip is conda's {package.version}"
    written = _flavour_of(f"{pin.version} {pin.build}")
    locked = _flavour_of(f"{package.version} {package.build}")
    if written and locked and written != locked and pin.name not in TORCH_NAMES:  # torch's has a phrase of its own.
        return f"for {written} is {'the build' if is_at else package.version} for {locked}"
    return None if is_at else f"is {package.version}"


def _names_of(name: str) -> Sequence[str]:
    """List the names under which a lock may have a file's package."""
    if name in TORCH_NAMES:
        return TORCH_NAMES
    return [name, PYPI_NAMES.get(name, name), canonicalize_name(CONDA_NAMES.get(name, name))]


def _is_same_project(pin: WrittenPin, package: Package) -> bool:
    """Whether a locked package is more than a namesake. conda's `tzdata` is the zone files, and PyPI's a module."""
    name = canonicalize_name(package.name)
    if package.kind is Kind.CONDA:
        is_namesake = name in NAMESAKES and not is_python_package(name, package.build)
        return not is_namesake or (pin.is_condas and pin.name == name and not is_python_package(name, pin.build))
    if not pin.is_condas or pin.name != name or name in (*NATIVE_WHEELS, *TORCH_NAMES, *FOLLOWERS):
        return True
    if pin.build:
        return is_python_package(name, pin.build)
    return name not in NAMESAKES or _is_at(package, pin)


def _wheel_without_affix(pin: WrittenPin, locked: Mapping[str, Package]) -> Package | None:
    """Find a conda package's wheel under the plain name. Only the same version shows that it is the same project."""
    package = locked.get(_CONDAS_AFFIX.sub("", pin.name))
    if pin.is_condas and package and package.kind is Kind.WHEEL and _is_at(package, pin):
        return package if _is_same_project(pin, package) else None
    return None


def _additions(end: Spec, locked: Mapping[str, Package]) -> list[str]:
    """Name what is installed beside every torch, where a complete lock file does not have it."""
    if not end.is_lock:
        return []
    written = {pin.name for pin in end.as_written}
    added = [locked[name] for name in ALWAYS_INSTALLED if name in locked and name not in written]
    return [f"{package.name} {package.version} is added" for package in added if package.axis != "python"]


def _is_at(package: Package, pin: WrittenPin) -> bool:
    """Whether a package has the pinned version. The `+cu126` of torch and its followers is compared as a flavour."""
    wanted, version = pin.version, package.version
    if pin.name in (*TORCH_NAMES, *FOLLOWERS) or "+" not in wanted:
        wanted, version = wanted.partition("+")[0], version.partition("+")[0]
    if parsed(wanted) is None or parsed(version) is None:
        return version == wanted
    return parsed(version) == parsed(wanted) or ("+" not in wanted and fits(version, wanted))


def _rank(pin: WrittenPin) -> int:
    """Rank a package by how much it decides torch's results. The lowest comes first."""
    name = pin.name
    if name in (*TORCH_NAMES, *FOLLOWERS):
        return 0
    if _MATH_LIBRARY.fullmatch(name):
        return 1
    if is_nvidia(name) or is_nvidia(name, Kind.CONDA):
        return 2
    is_for_python = not pin.build or "py" in pin.build  # The others are conda's system libraries.
    return 3 if is_for_python else 4


def _other_flavour(end: Spec, lock: Lock, catalog: Catalog) -> list[str]:
    """Say so if the file names torch's flavour, and the locked build has another."""
    labels = [f"{pin.version} {pin.build}" for pin in end.as_written if pin.name in TORCH_NAMES]
    flavours = [flavour for flavour in map(_flavour_of, labels) if flavour]
    flavours += [_CPU for pin in end.as_written if pin.name == _CHOOSER_OF_CPU]
    flavours += [f"CUDA {minor(pin.version)}" for pin in end.as_written if pin.name in _CHOOSERS_OF_CUDA]
    torch = next((package for package in lock.packages if package.name in TORCH_NAMES), None)
    if not flavours or torch is None:
        return []
    flavour = _flavour_of(f"{torch.version} {torch.build}")
    if not flavour and lock.source is Source.PIP:
        with suppress(UnbuildableError):
            # `lock.cuda` would not do: it is the runtime, which may have been swapped.
            cuda = catalog.shipped(catalog.release(lock.torch, Source.PIP, nvidia=True)).cuda
            flavour = f"CUDA {minor(cuda)}" if cuda else None
    if flavour == flavours[0] or (flavour is None and flavours[0] == _CPU and not lock.cuda):
        return []
    build = f"the build for {flavour}" if flavour else "another build"
    if flavour and lock.cuda and flavour != f"CUDA {minor(lock.cuda)}":
        build += f" under the CUDA runtime {lock.cuda}"
    return [f"torch for {flavours[0]} is {build}"]


def _flavour_of(label: str) -> str | None:
    """Read the flavour from a version and a build string, such as `2.6.0+cu126`. None if they name none."""
    if cuda := cuda_of_build(label):
        return f"CUDA {cuda}"
    if other := re.search(r"rocm[\d.]*|xpu", label):
        return other[0]
    return _CPU if "cpu" in label else None
