"""Tells what the names in a list of packages stand for, where conda and PyPI name things differently.

An axis is torch, Python, CUDA, cuDNN or another dimension that bisect varies itself.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.facts.packaging import OF_OTHER_CHANNELS, PYPI_NAMES, PYTHON_PACKAGES_WITH_PLAIN_BUILDS
from torchbisect.model.versions import numbers, parsed
from torchbisect.pytorch.packages import FOLLOWERS, TORCH_NAMES, is_nvidia
from torchbisect.readers.listing import ListEntry
from torchbisect.readers.report.listings import is_axis

_PYTHON_BUILD = re.compile(r"^py|py(?:\d|h|_|pi)|<pip>")
"""The build string of a Python package: `py311h…`, `pyhd…`, `pyge310_0`, `py_0` or pip's."""
_PARTS_OF_PYTHON = ("cpython", "python-gil")
"""conda's empty packages that mark the kind of interpreter."""


def is_python_package(name: str, build: str) -> bool:
    """Whether a row of `conda list` with this build string is a Python package."""
    if name in _PARTS_OF_PYTHON:
        return False
    return name in PYTHON_PACKAGES_WITH_PLAIN_BUILDS or bool(_PYTHON_BUILD.search(build))


def has_pips_torch(conda: Sequence[ListEntry], wheels: Sequence[ListEntry]) -> bool:
    """Whether pip installs torch: by its name, or for torchvision or torchaudio where conda has none of the three."""
    of_pip = {entry.name for entry in wheels if not entry.is_constraint}
    conda_has_torch = any(entry.name in (*TORCH_NAMES, *FOLLOWERS) for entry in conda)
    return not of_pip.isdisjoint(TORCH_NAMES if conda_has_torch else (*TORCH_NAMES, *FOLLOWERS))


def under_pypi_names(conda: Sequence[ListEntry]) -> list[ListEntry]:
    """Rename conda's entries as PyPI calls their projects: `matplotlib-base` becomes `matplotlib`."""
    new_names = {PYPI_NAMES[entry.name] for entry in conda if entry.name in PYPI_NAMES}
    renamed = []
    for entry in conda:
        if entry.name in PYPI_NAMES:
            name = PYPI_NAMES[entry.name]
            requirement = Requirement(f"{name}{entry.requirement.specifier}") if entry.requirement else None
            renamed.append(replace(entry, name=name, requirement=requirement))
        elif entry.name not in new_names:  # conda's `brotli` is the C library under its `brotli-python`.
            renamed.append(entry)
    return renamed


def under_pips_names(wheels: Sequence[ListEntry]) -> list[ListEntry]:
    """Undo conda's one renaming of what pip installed: it lists pip's `graphviz` as `python-graphviz`."""
    return [under_pypi_names([entry])[0] if entry.name == "python-graphviz" else entry for entry in wheels]


def after_pip(conda: Sequence[ListEntry], wheels: Sequence[ListEntry]) -> tuple[list[ListEntry], list[ListEntry]]:
    """Return conda's entries and pip's, without those that the other tool overrules.

    pip installs last, so its pin replaces conda's package. But it leaves one alone that meets its requirement.
    """
    of_conda = {axis_or_name(entry): entry for entry in conda if entry.name}
    replaced = set()
    kept = []
    for entry in wheels:
        name = axis_or_name(entry)
        if name not in of_conda or entry.is_constraint:
            kept.append(entry)
        elif entry.version or entry.origin or _refuses(entry, of_conda[name].version):
            replaced.add(name)
            kept.append(entry)
        elif name == "torch" and entry.requirement:  # Its bounds hold for conda's torch.
            bounded = replace(entry, name="pytorch", requirement=Requirement(f"pytorch{entry.requirement.specifier}"))
            conda = [*conda] if of_conda[name].version else [*conda, bounded]
        else:
            kept.append(entry)
    return [entry for entry in conda if axis_or_name(entry) not in replaced], kept


def _refuses(wheel: ListEntry, pin: str) -> bool:
    """Whether pip's requirement rules out the version that conda pins. A short pin stands for its last patch too."""
    if not wheel.requirement or wheel.requirement.marker or not parsed(pin):
        return False
    versions = [pin] if len(numbers(pin)) >= 3 else [pin, f"{pin}.99"]
    return not any(wheel.requirement.specifier.contains(version, prereleases=True) for version in versions)


def is_peculiar_to_another_channel(entry: ListEntry, *, is_condas: bool) -> bool:
    """Whether the entry is a conda package that goes with another channel's builds, as `numpy-base` does."""
    # There may be a wheel of the same name, such as `mkl-fft`. PyPI has no `cpuonly`.
    return entry.name == "cpuonly" or (is_condas and entry.name in OF_OTHER_CHANNELS)


def axis_or_name(entry: ListEntry) -> str:
    """Return the entry's name, with `torch` for conda's `pytorch` and its kin."""
    return "torch" if entry.name in TORCH_NAMES else entry.name


def belongs_to_an_axis(name: str, *, has_torch: bool) -> bool:
    """Whether a package is torch, Python, or one of NVIDIA's libraries that come with torch's build."""
    if is_nvidia(name):
        return has_torch
    return name == "torch" or is_axis(name)
