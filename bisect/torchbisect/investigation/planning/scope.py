"""The versions that the options allow a search to try, and how loose values become an exact combination.

A combination is one value on each axis. The hints are `--good` and `--bad`, each given as a SPEC: versions, or a file
that lists them. The needs are the user's own packages, which every environment must have.

An axis is something that can vary: one of AXES, such as torch and Python, or a package. The UNORDERED ones, such as the
source, have no older or newer values. `nvidia` says whether builds with NVIDIA's libraries are needed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.model.combination import AXES, ENV_PREFIX, MODIFIERS, NVIDIA_AXES, UNORDERED, Combination, Source
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.model.target import OLDEST_PYTHON, PYTHONS
from torchbisect.model.versions import numbers
from torchbisect.pytorch.builds import COMPANIONS
from torchbisect.readers.environment_spec import Spec
from torchbisect.readers.ranges import is_single
from torchbisect.readers.specs import unpinned_requirements

_ALWAYS_INSTALLED = ("numpy", "setuptools")
"""Packages that every environment with torch gets anyway."""


@dataclass(frozen=True)
class Scope:
    """What a search may try: the range of each axis, and the two hints."""

    ranges: Mapping[str, str] = field(default_factory=dict)
    """The text of each ordered axis that an option names, such as `{"torch": "2.1..2.6"}`."""
    sources: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()
    good: Spec | None = None
    bad: Spec | None = None
    requires_python: str | None = None
    """The Pythons that the user's script or project allows, such as `>=3.10`."""
    uses_dynamo: bool = False
    """Whether the scenario uses torch.compile or its kin, which some releases refuse on their newest Pythons."""
    dated: bool = False
    """Whether the SPEC of `--torch` says `dated=yes`, which then holds for every candidate."""

    @property
    def hints(self) -> list[Spec]:
        """Those of `--good` and `--bad` that were given."""
        return [hint for hint in (self.good, self.bad) if hint]

    def is_open(self, axis: str) -> bool:
        """Whether an axis has several values to search. torch has, unless an option fixes it."""
        if axis in UNORDERED:
            return len(self.choices(axis)) > 1
        if axis not in self.ranges:
            return axis == "torch"
        # `env:PATH`, the user's own environment, is one value too.
        return not self.ranges[axis].startswith(ENV_PREFIX) and not is_single(self.ranges[axis])

    def is_fixed(self, axis: str) -> bool:
        """Whether an option gives an axis exactly one value."""
        if axis in UNORDERED:
            return len(self.choices(axis)) == 1
        return axis in self.ranges and not self.is_open(axis)

    def choices(self, axis: str) -> tuple[str, ...]:
        """Return the values that the options give an axis without an order."""
        return {"source": self.sources, "gpu": self.gpus}.get(axis, ())

    def open_axes(self) -> list[str]:
        """Return the open axes in the order in which they are searched."""
        return [axis for axis in dict.fromkeys(("torch", *self.ranges, *UNORDERED)) if self.is_open(axis)]

    def package_axes(self) -> list[str]:
        """Return the open axes that are packages."""
        return [axis for axis in self.open_axes() if axis not in AXES]

    def typed(self, axis: str) -> bool:
        """Whether the user named this axis, in an option or a hint. A file names every axis, so it does not count."""
        return axis in self.ranges or any(axis in dict(hint.values) for hint in self.hints if not hint.from_file)

    def completed(self, needs: EnvironmentNeeds) -> EnvironmentNeeds:
        """Return `needs` with the packages that must stay installed even where a candidate does not pin them.

        There are three kinds: a package whose range is `all`, since a candidate pins that only while it is the axis
        being searched; torch's companions; and what the hints' files ask for without an exact version.
        """
        unlimited = [
            axis for axis, text in self.ranges.items() if text == "all" and axis not in (*AXES, *_ALWAYS_INSTALLED)
        ]
        hints = [dict(hint.values) for hint in self.hints]
        # Companions, such as torchvision and numpy, fit only some releases of torch. One that all hints have is
        # kept, at any version.
        companions = [name for name in COMPANIONS if hints and all(name in hint for hint in hints)]
        unpinned = unpinned_requirements(self.good, self.bad)
        requirements = (*needs.requirements, *unlimited, *companions, *unpinned)
        lists_everything = bool(self.hints) and all(hint.lists_everything for hint in self.hints)
        return replace(needs, requirements=requirements, adds_numpy="numpy" in self.ranges or not lists_everything)


def exact(catalog: Catalog, values: Mapping[str, str], nvidia: bool, *, stated: bool = False) -> Combination:
    """Return the combination that a SPEC's values mean. A range means its newest value.

    `stated` values come from a file. One that no index has is left to the resolver, which gives the reason.

    The MODIFIERS are keys that name neither an axis nor a package: `dated` takes the user's packages as of torch's
    release date, `from-conda` lists those that conda installs beside wheels, and `date` is ignored here. A `switch` is
    a run-time setting for every trial, such as `cudnn-off`.
    """
    source = Source(values.get("source", Source.PIP))
    nvidia = nvidia or any(axis in values for axis in NVIDIA_AXES)
    torch = catalog.select("torch", values.get("torch", "all"), None, source, nvidia)[-1]
    from_conda = tuple(name for name in values.get("from-conda", "").split("+") if name)
    combination = Combination(torch, source, gpu=values.get("gpu"), dated="dated" in values, from_conda=from_conda)
    combination = combination.at("switch", values.get("switch"))
    # `existing` is the path of an environment that the user has installed, given as `env:PATH`.
    if combination.existing and not combination.existing.exists():
        raise InputError(f"{combination.existing} does not exist.")
    # cuDNN's releases depend on the CUDA major, so CUDA is settled first.
    for axis in sorted(values.keys() - {"torch", *UNORDERED, *MODIFIERS}, key=lambda axis: (axis != "cuda", axis)):
        value = values[axis]
        if not stated or axis in ("python", *NVIDIA_AXES):
            value = catalog.select(axis, value, combination, source, nvidia)[-1]
        combination = combination.at(axis, value)
    return combination


def pythons_of(catalog: Catalog, combination: Combination, nvidia: bool) -> tuple[str, ...]:
    """Return the Pythons that a combination's torch has builds for. The user's own environment has no choice."""
    if combination.existing:
        return ()
    if not combination.torch:
        # A release from before Python 3.8, or a dependency of its time, has wheels for no later one.
        oldest = (f"3.{OLDEST_PYTHON}",) if combination.dated else ()
        return (*oldest, *sorted(PYTHONS, key=numbers))
    try:
        # `libraries` are the versions of CUDA and cuDNN that the combination asks for.
        return catalog.release(combination.torch, combination.source, nvidia or bool(combination.libraries())).pythons
    except UnbuildableError:
        return ()


def without_pins(combination: Combination, names: set[str]) -> Combination:
    """Return a combination with these packages left to the resolver."""
    kept = tuple((name, version) for name, version in combination.packages if name not in names)
    return replace(combination, packages=kept)
