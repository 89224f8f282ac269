"""Adds the user's packages and a combination's pins to torch's own wheels, moving as little as it can.

A pin is the version that a combination sets for a package; it may overrule what other packages require. A held version
is one that a search keeps the same in all of its environments. torch's own dependencies are dated: resolved as of its
release date. Followers, such as torchvision, must match torch. In a `dated` combination the user's packages are
resolved as of that date too, apart from a pin's partners: those that it requires, or that require it.
"""

import contextlib
import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.builds import pip_builds
from torchbisect.catalog.builds.release import TorchRelease, cutoffs
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.wheels import uv
from torchbisect.environments.resolving.misfits import refuse_without_wheel
from torchbisect.environments.resolving.resolution import absent_names, present_pins
from torchbisect.environments.resolving.swaps import exact_pin
from torchbisect.environments.resolving.wanted import UserRequirements
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Package
from torchbisect.model.versions import order
from torchbisect.pytorch.packages import FOLLOWERS, follower_ceilings, follower_floors, is_nvidia


@dataclass(frozen=True)
class UserWheels:
    """Resolves one environment of wheels: a release of torch with its own wheels, and the user's on top."""

    catalog: Catalog
    release: TorchRelease
    python: str
    own: tuple[Package, ...]
    """torch and its dependencies, as of its release."""
    combination: Combination
    wanted: UserRequirements

    def resolve(self) -> tuple[Package, ...]:
        """Return all the wheels."""
        asked = self.wanted.beside_torch(self.python)
        own = {package.name: package.version for package in self.own}
        pins = {
            name: exact_pin(self.catalog, name, pin, self.python)
            for name, pin in self.combination.packages
            if not is_nvidia(name)  # These are swapped in afterwards.
        }
        pins_change_nothing = all(own.get(name, ABSENT) == pin for name, pin in pins.items())
        if not asked and not self.wanted.constraints and pins_change_nothing and self.wanted.adds_numpy:
            return self.own
        # A follower moves with torch, so it is never held.
        held = {name: version for name, version in self.wanted.held if name not in FOLLOWERS}
        decided_elsewhere = {*own, *pins, *FOLLOWERS}
        # The user's own packages that are to be held. A yielding one gives way to others' needs, so it is left out.
        direct = {requirement.name for requirement in asked} - decided_elsewhere - set(self.wanted.yielding)
        fixed = {name: held[name] for name in direct & held.keys()}
        refuse_without_wheel(self.catalog, fixed, self.python)
        if direct - held.keys():
            # Some of the user's packages have no held version yet. Choose their versions in a resolution of their own:
            # preferring torch's dated dependencies would drag them back to old releases.
            newest = self._resolve_first(self._attempts(asked, pins, fixed, preferred=held))
            fixed = {wheel.name: wheel.version for wheel in newest if wheel.name not in decided_elsewhere}
        return self._resolve_first(self._attempts(asked, pins, fixed, preferred=own | held))

    def _attempts(
        self, asked: list[Requirement], pins: Mapping[str, str], fixed: Mapping[str, str], preferred: Mapping[str, str]
    ) -> list[uv.WheelRequest]:
        """Return the requests to try, from the strictest to the loosest.

        First only the pins that change a version overrule other packages' requirements, then all pins do. Next the
        cutoff date moves later. Last, the limit on NumPy is dropped. The versions in `fixed` must stay, and those in
        `preferred` stay unless something needs another.
        """
        request = self._plain_request(asked, pins, fixed, preferred)
        present = present_pins(pins)
        overrides = {name: f"{name}{extras_of(name, asked)}=={pin}" for name, pin in present.items()}
        # uv's override of a package drops the extras that others ask of it, so at first only override where the pin
        # changes the version.
        changing = tuple(override for name, override in overrides.items() if preferred.get(name) != pins[name])
        undated = [(name, None) for name in ("torch", *present)]
        partners = {}
        if self.combination.dated:
            undated += [(name, None) for name in exactly_asked(asked) if name not in present]
            partners = {name: cutoffs(day) for name, day in self._partners(asked, present).items()}
        followers = [name for name in FOLLOWERS if name not in present]
        dates = cutoffs(self.release.date)
        follower_limits = {
            cutoff: pip_builds.follower_constraints(self.catalog, self.release.version, followers, cutoff)
            for cutoff in dates
        }
        attempts = []
        for numpy_limit in self._numpy_limits(asked, pins):
            for step, cutoff in enumerate(dates):
                own_cutoffs = dict.fromkeys(followers, cutoff) | dict(undated)
                # A partner's cutoff moves later along with torch's, and is likewise None at the last step.
                own_cutoffs |= {name: moments[step - len(dates)] for name, moments in partners.items()}
                for overruling in dict.fromkeys((changing, tuple(overrides.values()))):
                    attempt = replace(
                        request,
                        constraints=(*request.constraints, *numpy_limit, *follower_limits[cutoff]),
                        overrides=overruling,
                        cutoff=cutoff if self.combination.dated else None,
                        own_cutoffs=tuple(own_cutoffs.items()),
                    )
                    attempts.append(attempt)
        return attempts

    def _partners(self, asked: list[Requirement], pins: Mapping[str, str]) -> dict[str, datetime.date]:
        """Return the user's unbounded packages that a pin requires, or that require one, each with that pin's day.

        Of several such pins, the newest counts.
        """
        decided_elsewhere = {*pins, *FOLLOWERS, *(package.name for package in self.own)}
        free = {requirement.name for requirement in asked if not requirement.specifier} - decided_elsewhere
        partners: dict[str, datetime.date] = {}
        for name in sorted(free):
            versions = [wheel.version for wheel in self.catalog.index.wheels(name) if not wheel.yanked]
            required = self._required_by(name, max(versions, key=order)) if versions else set()
            for pinned, version in pins.items():
                # A pin of one of torch's own dependencies, such as NumPy, is required by nearly everything.
                if any(package.name == pinned for package in self.own):
                    continue
                is_partner = pinned in required or name in self._required_by(pinned, version)
                if is_partner and (day := self.catalog.release_day(pinned, version)):
                    partners[name] = max(day, partners.get(name, day))
        return partners

    def _required_by(self, name: str, version: str) -> set[str]:
        metadata = self.catalog.metadata(name, version)
        return {requirement.name for requirement in metadata.requirements(self.python)} if metadata else set()

    def _plain_request(
        self, asked: list[Requirement], pins: Mapping[str, str], fixed: Mapping[str, str], preferred: Mapping[str, str]
    ) -> uv.WheelRequest:
        """Return what all the attempts have in common."""
        version = self.release.version
        present = present_pins(pins)
        pinned = [f"{name}=={pin}" for name, pin in present.items()]
        return uv.WheelRequest(
            self.python,
            requirements=(f"torch==={version}", *map(str, asked), *self.wanted.unasked(), *pinned),
            constraints=(
                *(f"{name}=={pin}" for name, pin in fixed.items()),
                # These keep a follower from a release so old that it accepts any torch, or built for a later one.
                *follower_floors(version, present),
                *follower_ceilings(version, present),
                *map(str, self.wanted.constraints_under(self.python, pins)),
            ),
            excluded=absent_names(pins),
            preferred=tuple(sorted((name, pin) for name, pin in preferred.items() if name not in pins)),
            # For a build such as `2.1.0+cu118`, the index of PyTorch's that has it.
            own_index=pip_builds.variant_index(self.catalog, version),
        )

    def _numpy_limits(self, asked: list[Requirement], pins: Mapping[str, str]) -> list[tuple[str, ...]]:
        """Return the limits on NumPy to try: what this torch needs, and then no limit if the user has bounds too."""
        limit = () if "numpy" in pins else pip_builds.numpy_limit(self.release.version)
        user_bounds = (*asked, *self.wanted.constraints_under(self.python, pins))
        if limit and any(bound.name == "numpy" and bound.specifier for bound in user_bounds):
            return [limit, ()]
        return [limit]

    def _resolve_first(self, attempts: list[uv.WheelRequest]) -> tuple[Package, ...]:
        """Return the wheels of the first attempt that resolves. If the last, which is the loosest, fails, all do."""
        with contextlib.suppress(UnbuildableError):
            return pip_builds.packages_of(self.catalog, attempts[0])
        try:
            loosest = pip_builds.packages_of(self.catalog, attempts[-1])
        except UnbuildableError as error:
            where = f"torch {self.release.version} on Python {self.python}"
            raise UnbuildableError(f"The packages do not resolve with {where}: {error}", error.rule) from None
        # A package with no release by torch's date fails every dated attempt. Exempt such packages from the date, and
        # try the stricter attempts again.
        too_young = pip_builds.names_without_wheel_by(self.catalog, loosest, self.python, attempts[0].cutoff)
        # A follower keeps its date, which is what matches it to this torch. So does a partner.
        has_own_date = {*FOLLOWERS, *dict(attempts[0].own_cutoffs)}
        freed = [(name, None) for name in too_young if name not in has_own_date]
        untried = attempts[1:-1]
        if too_young:
            untried = attempts[:-1]  # With those exempt, even the strictest attempt is a new one.
        for attempt in untried:
            with contextlib.suppress(UnbuildableError):
                return pip_builds.packages_of(
                    self.catalog, replace(attempt, own_cutoffs=(*attempt.own_cutoffs, *freed))
                )
        return loosest


def exactly_asked(asked: Iterable[Requirement]) -> list[str]:
    """Name the packages of which one version is asked. No cutoff applies to them, since it could only refuse that."""
    exact = []
    for requirement in asked:
        if any(bound.operator == "==" and "*" not in bound.version for bound in requirement.specifier):
            exact.append(requirement.name)
    return exact


def extras_of(name: str, asked: Iterable[Requirement]) -> str:
    """Return the extras that the requirements ask of a package, as `[a,b]`, or "" if they ask none."""
    extras = sorted({extra for requirement in asked if requirement.name == name for extra in requirement.extras})
    if not extras:
        return ""
    return f"[{','.join(extras)}]"
