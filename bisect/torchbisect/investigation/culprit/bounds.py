"""Keeps a mix of two environments' packages within the bounds that the packages declare on one another.

A bound is a version range, as in `werkzeug>=3.0`, and its declarer is the package that requires it. A move is a change
of version that a bound forces. The two sides are a passing (good) and a failing (bad) environment, and a lock is the
exact list of an environment's packages.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from torchbisect.catalog.catalog import Catalog
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.lock import Kind, Lock
from torchbisect.model.records import Locked
from torchbisect.model.versions import is_prerelease, order, parsed
from torchbisect.pytorch.packages import FOLLOWERS

LOOKUPS_AT_ONCE = 8
_MOST_STEPS = 3000
"""The sets of versions that one search for moves may look at."""

Versions = dict[str, str]
"""The version of each package, or ABSENT for one that is kept out."""


class Preference(Enum):
    """Which releases a package may take when a bound forces it to move."""

    ADVICE = auto()
    """Final releases between the two sides, the nearest to the bad side first. torch's and conda's bounds count too."""
    EXPERIMENT = auto()
    """Releases between the two sides first, then any other.

    torch never moves, and its bounds are ignored, since the search varies NVIDIA's libraries on purpose.
    """
    LEAST_CHANGE = auto()
    """Releases between the two sides, the nearest to the good side first. torch is treated as in an experiment."""


class Conflict(NamedTuple):
    """A bound that a set of versions breaks."""

    declarer: str
    requirement: Requirement


def wheel_versions(lock: Lock) -> Versions:
    """Return the versions of a lock's packages that have a wheel's metadata.

    NVIDIA's libraries and the FOLLOWERS, such as torchvision, are left out, since torch's release decides theirs.
    """
    return {
        package.name: package.version
        for package in lock.packages
        if package.kind is not Kind.CONDA and not package.nvidia and package.name not in FOLLOWERS
    }


def conda_versions(lock: Lock) -> Versions:
    """Return the versions of a lock's conda packages, by conda's names, less those of Python, torch and NVIDIA."""
    # A package has an `axis` if it is part of Python, torch, CUDA or cuDNN.
    return {
        package.name: package.version
        for package in lock.packages
        if package.kind is Kind.CONDA and not package.axis and not package.nvidia
    }


def _as_requirement(match_spec: str) -> Requirement | None:
    """Turn a conda dependency such as `werkzeug >=3.0,<4.0a0` or `click 8.*` into a requirement, or else None."""
    name, *constraints = match_spec.split()
    bounds = constraints[0] if constraints else ""
    if bounds[:1].isdigit():  # conda writes `8.*` for `==8.*`.
        bounds = f"=={bounds}"
    try:
        return Requirement(name + bounds)
    except InvalidRequirement:
        return None


def refuses(requirement: Requirement, version: str) -> bool:
    """Whether a requirement rules out this version of its package, or the package's absence.

    A version that cannot be parsed is not ruled out.
    """
    if version == ABSENT:
        return True
    return parsed(version) is not None and not requirement.specifier.contains(version, prereleases=True)


class Bounds:
    """Finds the packages that must move when one takes another release, somewhere between a good and a bad side.

    A pin overrules every bound when an environment is resolved, so the pins themselves have to agree.
    """

    def __init__(
        self, catalog: Catalog, good: Locked, bad: Locked, preference: Preference, held: Versions | None = None
    ) -> None:
        """`held` has the packages that may come no nearer to the bad side than a given release."""
        self._catalog = catalog
        self._base: Combination = bad.combination
        self._python = bad.lock.python
        self._preference = preference
        self._sides = (self.versions_of(good.lock), self.versions_of(bad.lock))
        """The two sides as the user has them, without `held`."""
        self._good = self.versions_of(good.lock)
        self._bad = self.versions_of(bad.lock) | (held or {})
        from_conda = conda_versions(good.lock) | conda_versions(bad.lock)
        packages = (*good.lock.packages, *bad.lock.packages)
        self._conda_subdirs = {package.name: package.subdir for package in packages if package.name in from_conda}
        self._requirements: dict[tuple[str, str], list[Requirement]] = {}
        self._choices: dict[str, list[str]] = {}
        self._steps_left = 0

    def versions_of(self, lock: Lock) -> Versions:
        """Return the versions of those of a lock's packages whose bounds count."""
        if self._preference is Preference.ADVICE:
            return wheel_versions(lock) | conda_versions(lock)
        return wheel_versions(lock)

    def prefetch(self, releases: Iterable[tuple[str, str]]) -> None:
        """Read the metadata of these (name, version) pairs side by side, which is much quicker than on demand."""
        with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
            list(pool.map(lambda release: self._requirements_of(*release), releases))

    def allows(self, versions: Versions) -> bool:
        """Whether these versions break no bound."""
        return not self._conflicts(versions)

    def middle_first(self, name: str) -> list[str]:
        """List a package's final releases strictly between the two sides, from the middle outward."""
        ends = {self._good.get(name), self._bad.get(name), ABSENT}
        inside = [version for version in self._choices_of(name) if version not in ends and not is_prerelease(version)]
        positions = sorted(range(len(inside)), key=lambda position: abs(position - len(inside) // 2))
        return [inside[position] for position in positions]

    def moves(self, versions: Versions, fixed: Collection[str]) -> Versions | None:
        """Return the changes to `versions` with which no bound is broken, or None if none were found.

        The `fixed` packages stay. Another moves only if a bound forces it, and to the best release that will do.
        """
        self._steps_left = _MOST_STEPS
        immovable = set(fixed) if self._preference is Preference.ADVICE else {*fixed, "torch"}
        repaired = self._repair(versions, frozenset(immovable))
        if repaired is None:
            return None
        while eased := self._eased(repaired, versions):
            repaired = eased
        return {name: version for name, version in repaired.items() if version != versions[name]}

    def _eased(self, repaired: Versions, original: Versions) -> Versions | None:
        """Take back one move, wholly or in part, that a later move has made needless. Return None if there is none."""
        for name, moved_to in repaired.items():
            if moved_to == original[name]:
                continue
            for version in dict.fromkeys([original[name], *self._choices_of(name)]):
                if version == moved_to:
                    break  # The choices come best first, so the rest are no better.
                if self.allows(repaired | {name: version}):
                    return repaired | {name: version}
        return None

    def _repair(self, versions: Versions, fixed: frozenset[str]) -> Versions | None:
        """Search depth first. Each step moves one of the two packages of a conflict, and fixes it there.

        Return the versions with no conflict left, or None at a dead end or once the steps are spent.
        """
        self._steps_left -= 1
        conflicts = self._conflicts(versions)
        if not conflicts:
            return versions
        # The conflict with the fewest ways out goes first, so that a dead end shows at once.
        conflict = min(conflicts, key=lambda conflict: len({conflict.declarer, conflict.requirement.name} - fixed))
        for name, version in self._ways_out(conflict, versions, fixed):
            if self._steps_left <= 0:
                break
            if repaired := self._repair(versions | {name: version}, fixed | {name}):
                return repaired
        return None

    def _ways_out(self, conflict: Conflict, versions: Versions, fixed: frozenset[str]) -> Iterator[tuple[str, str]]:
        """Yield the moves that may end a conflict: of the package that is needed, then of the one that needs it."""
        needed = conflict.requirement.name
        if needed not in fixed:
            for version in self._choices_of(needed):
                if version != ABSENT and not refuses(conflict.requirement, version):
                    yield needed, version
        if conflict.declarer not in fixed:
            for version in self._choices_of(conflict.declarer):
                # Far older releases often have no upper bounds at all, and would only seem to fit.
                if version != versions[conflict.declarer] and self._lies_between(conflict.declarer, version):
                    yield conflict.declarer, version

    def _choices_of(self, name: str) -> list[str]:
        """Return the releases that a package may move to, the best first."""
        if name not in self._choices:
            self._choices[name] = self._list_choices(name)
        return self._choices[name]

    def _list_choices(self, name: str) -> list[str]:
        """Work out what `_choices_of` returns. `Preference` says which releases qualify."""
        ends = [side[name] for side in (self._bad, self._good) if name in side]
        nearest_first = self._releases_nearest_first(name, ends)
        finals = [version for version in nearest_first if version in ends or not is_prerelease(version)]
        choices = [version for version in finals if self._lies_between(name, version)]
        if self._preference is not Preference.ADVICE:
            # A pre-release will do for a trial, but is never advised.
            choices += [version for version in nearest_first if self._lies_between(name, version)]
        if self._preference is Preference.EXPERIMENT:
            choices += finals
        is_new_on_bad_side = name not in self._good
        if is_new_on_bad_side:
            choices.append(ABSENT)
        return list(dict.fromkeys(choices))

    def _releases_nearest_first(self, name: str, ends: list[str]) -> list[str]:
        """List a package's usable releases, the nearest to the preferred side first.

        `ends` has its versions on the bad and the good side, in that order, as far as they have it.
        """
        published = self._catalog.published(name, self._base, nvidia=False)
        usable = {release.version for release in published if release.installable and not release.yanked}
        releases = sorted({*usable, *ends}, key=order)
        if self._preference is Preference.LEAST_CHANGE:
            start = releases.index(self._good[name]) if name in self._good else 0
        else:
            start = releases.index(ends[0]) if ends else len(releases)
        positions = sorted(range(len(releases)), key=lambda position: abs(position - start))
        return [releases[position] for position in positions]

    def _lies_between(self, name: str, version: str) -> bool:
        """Whether a version lies between a package's good and bad version, both included.

        For a package that only one side has, every version up to that side's counts.
        """
        if version == ABSENT or (name not in self._good and name not in self._bad):
            return True
        if name not in self._good or name not in self._bad:
            return order(version) <= order(self._good.get(name) or self._bad[name])
        low, high = sorted((order(self._good[name]), order(self._bad[name])))
        return low <= order(version) <= high

    def _conflicts(self, versions: Mapping[str, str]) -> list[Conflict]:
        """List the bounds that these versions break, less those that the user's own environments break too."""
        overruled = self._overruled_by_the_user
        return [
            conflict
            for conflict in self._broken_bounds(versions)
            if (conflict.declarer, conflict.requirement.name) not in overruled
        ]

    @cached_property
    def _overruled_by_the_user(self) -> set[tuple[str, str]]:
        """The declarer and the subject of each bound that one of the two sides breaks already."""
        good, bad = self._sides
        self.prefetch({*good.items(), *bad.items()})
        conflicts = [*self._broken_bounds(good), *self._broken_bounds(bad)]
        return {(conflict.declarer, conflict.requirement.name) for conflict in conflicts}

    def _broken_bounds(self, versions: Mapping[str, str]) -> Iterator[Conflict]:
        """Yield each broken bound. One on a package that `versions` does not name is left to the resolver."""
        for name, version in versions.items():
            for requirement in self._requirements_of(name, version):
                if requirement.name in versions and refuses(requirement, versions[requirement.name]):
                    yield Conflict(name, requirement)

    def _requirements_of(self, name: str, version: str) -> list[Requirement]:
        """Return the bounds that one release declares, as far as they count. They are read only once."""
        if version == ABSENT or (name == "torch" and self._preference is not Preference.ADVICE):
            return []
        if (name, version) not in self._requirements:
            self._requirements[name, version] = self._read_requirements(name, version)
        return self._requirements[name, version]

    def _read_requirements(self, name: str, version: str) -> list[Requirement]:
        """Read a release's bounds from its wheel's metadata, or from its conda channel.

        There are none if that is not known.
        """
        if self._base.takes_wheel(name) and name not in self._conda_subdirs:
            metadata = self._catalog.metadata(name, version)
            return metadata.requirements(self._python) if metadata else []
        if self._conda_subdirs.get(name) != "noarch":
            return []  # A compiled package has builds with different bounds, among which conda chooses.
        records = [record for record in self._catalog.channels.records(name) if record.version == version]
        requirements = [_as_requirement(match_spec) for match_spec in records[-1].depends] if records else []
        return [requirement for requirement in requirements if requirement]
