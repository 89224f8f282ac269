"""Adds the user's packages and a combination's pins to torch's own wheels, moving as little as it can."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.catalog.builds import pip_builds
from torchbisect.catalog.builds.release import Release, cutoffs
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.wheels import uv
from torchbisect.environments.resolving.swaps import exact_pin
from torchbisect.environments.resolving.wanted import Wanted
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Package
from torchbisect.pytorch.packages import FOLLOWERS, follower_ceilings, follower_floors, is_nvidia


@dataclass(frozen=True)
class UserWheels:
    catalog: Catalog
    release: Release
    python: str
    own: tuple[Package, ...]
    combination: Combination
    wanted: Wanted

    def resolve(self) -> tuple[Package, ...]:
        asked = self.wanted.beside_torch(self.python)
        own = {package.name: package.version for package in self.own}
        named = ((name, pin) for name, pin in self.combination.packages if not is_nvidia(name))
        pins = {name: exact_pin(self.catalog, name, pin, self.python) for name, pin in named}
        if not (asked or self.wanted.constraints) and all(own.get(name, ABSENT) == pin for name, pin in pins.items()):
            return self.own
        held = {name: version for name, version in self.wanted.held if name not in FOLLOWERS}
        direct = {one.name for one in asked} - own.keys() - pins.keys() - {*FOLLOWERS, *self.wanted.yielding}
        still = {name: held[name] for name in direct & held.keys()}
        if direct - held.keys():
            # Chosen apart from torch's dated dependencies, which would drag them back to old releases.
            newest = self._solve(asked, pins, still, held)
            still = {one.name: one.version for one in newest if one.name not in {*own, *pins, *FOLLOWERS}}
        return self._solve(asked, pins, still, own | held)

    def _solve(
        self, asked: list[Requirement], pins: Mapping[str, str], held: Mapping[str, str], preferred: Mapping[str, str]
    ) -> tuple[Package, ...]:
        version, moments = self.release.version, cutoffs(self.release.date)
        present = {name: pin for name, pin in pins.items() if pin != ABSENT}
        pinned = tuple(f"{name}=={pin}" for name, pin in present.items())
        request = uv.Request(
            self.python,
            (f"torch==={version}", *map(str, asked), *pip_builds.EVERYWHERE, *pinned),
            (
                *(f"{name}=={pin}" for name, pin in held.items()),
                *follower_floors(version, present),
                *follower_ceilings(version, present),
                *map(str, self.wanted.constraints_under(self.python, pins)),
            ),
            excluded=tuple(name for name in pins if name not in present),
            preferred=tuple(sorted((name, pin) for name, pin in preferred.items() if name not in pins)),
            own_index=pip_builds.variant_index(self.catalog, version),
        )
        overrides = tuple(f"{name}{extras_of(name, asked)}=={pin}" for name, pin in present.items())
        # An override drops the extras that other packages ask of it, so a pin that changes nothing is none.
        changing = tuple(one for one, name in zip(overrides, present, strict=True) if preferred.get(name) != pins[name])
        limit = () if "numpy" in pins else pip_builds.numpy_limit(version)
        bounds = (*asked, *self.wanted.constraints_under(self.python, pins))
        limits = [limit, ()] if limit and any(one.name == "numpy" and one.specifier for one in bounds) else [limit]
        undated = [(name, None) for name in ("torch", *present)]
        followers = [name for name in FOLLOWERS if name not in present]
        dated = {cutoff: pip_builds.followers_by(self.catalog, version, followers, cutoff) for cutoff in moments}
        attempts = [
            replace(
                request,
                constraints=(*request.constraints, *numpy, *dated[cutoff]),
                overrides=overruling,
                cutoff=cutoff if self.combination.dated else None,
                own_cutoffs=(*undated, *((name, cutoff) for name in followers)),
            )
            for numpy in limits
            for cutoff in moments
            for overruling in dict.fromkeys((changing, overrides))
        ]
        return self._first(attempts)

    def _first(self, attempts: list[uv.Request]) -> tuple[Package, ...]:
        """The first that resolves. The last is the loosest, so if that fails none need be tried."""
        with contextlib.suppress(UnbuildableError):
            return pip_builds.packages_of(self.catalog, attempts[0])
        try:
            loosest = pip_builds.packages_of(self.catalog, attempts[-1])
        except UnbuildableError as error:
            where = f"torch {self.release.version} on Python {self.python}"
            raise UnbuildableError(f"The packages do not resolve with {where}: {error}", error.rule) from None
        late = pip_builds.too_late(self.catalog, loosest, self.python, attempts[0].cutoff)
        for attempt in attempts[0 if late else 1 : -1]:
            undated = (*attempt.own_cutoffs, *((name, None) for name in late if name not in FOLLOWERS))
            with contextlib.suppress(UnbuildableError):
                return pip_builds.packages_of(self.catalog, replace(attempt, own_cutoffs=undated))
        return loosest


def extras_of(name: str, asked: Iterable[Requirement]) -> str:
    extras = sorted({extra for one in asked if one.name == name for extra in one.extras})
    return f"[{','.join(extras)}]" if extras else ""
