"""Adds the user's packages and a combination's pins to torch's own conda packages, moving as little as it can."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from torchbisect.catalog.builds import conda_builds
from torchbisect.catalog.builds.conda_builds import OwnRecords
from torchbisect.catalog.builds.pip_builds import EVERYWHERE
from torchbisect.catalog.builds.release import cutoffs
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.conda.jobs import Problem
from torchbisect.environments.resolving.conda_names import CondaNames
from torchbisect.environments.resolving.resolution import moved
from torchbisect.environments.resolving.wanted import Wanted
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Package
from torchbisect.pytorch.packages import FOLLOWERS, cuda_of_build, labelled

_Versions = tuple[tuple[str, str], ...]


def frozen(packages: Iterable[Package]) -> tuple[str, ...]:
    """Specs that keep all these packages, and those on an axis exactly as they are."""
    return tuple(conda_builds.exactly(one) if one.axis or one.name == "cuda-version" else one.name for one in packages)


@dataclass(frozen=True)
class UserRecords:
    catalog: Catalog
    own: OwnRecords
    python: str
    combination: Combination
    wanted: Wanted

    def resolve(self) -> tuple[tuple[Package, ...], _Versions, list[str]]:
        """The packages, the versions of those that the user asked for, and notes."""
        own = {package.name: package.version for package in self.own.packages}
        names = CondaNames(self.catalog.channels, self.own.packages)
        asked = {one.name: names.of(one.name) for one in self.wanted.beside_torch(self.python)}
        pins = names.pins(self.combination)
        if not (asked or self.wanted.constraints) and all(own.get(name, ABSENT) == pin for name, pin in pins.items()):
            return self.own.packages, (), []
        direct = {key: name for key, name in asked.items() if name not in (*own, *pins, *FOLLOWERS)}
        held = {direct[key]: pin for key, pin in self.wanted.held if key in direct and names.has(direct[key], pin)}
        specs = names.specs(self.wanted.beside_torch(self.python), pins)
        held = {name: pin for name, pin in held.items() if name not in map(asked.get, self.wanted.yielding)}
        if len(held) < len(direct):
            # Chosen apart from torch's dated dependencies, which would drag them back to old releases.
            newest = self._solve(specs, pins, held, self.own.packages if self.combination.dated else ())
            held = {one.name: one.version for one in newest if one.name in direct.values()}
        packages = self._solve(specs, pins, held, self.own.packages)
        users = tuple((key, held[name]) for key, name in sorted(direct.items()))
        return packages, users, moved(dict(self.wanted.held), users)

    def _solve(
        self, asked: list[str], pins: Mapping[str, str], held: Mapping[str, str], preferred: tuple[Package, ...]
    ) -> tuple[Package, ...]:
        build, own = self.own.build, {package.name: package.version for package in self.own.packages}
        present = {name: pin for name, pin in pins.items() if pin != ABSENT}
        fixed = [one for one in self.own.packages if one.axis == "torch" or one.name == "cuda-version"]
        specs = (
            *frozen(one for one in fixed if one.name not in pins),
            f"python {self.python}.*",
            *asked,
            *(name for name in EVERYWHERE if name not in pins),
            *(f"{name} =={version}" for name, version in {**held, **present}.items()),
        )
        changing = tuple(name for name, pin in present.items() if own.get(name, pin) != pin)
        problem = Problem(
            specs,
            preferred=tuple(package.filename for package in preferred),
            detached=tuple(name for name in pins if name not in present),
            any_cuda_minor=bool(changing),
            nvidia=bool(cuda_of_build(build.build)),
        )
        limit = () if "numpy" in pins else conda_builds.numpy_limit(build.version)
        names = CondaNames(self.catalog.channels, self.own.packages)
        bounds = names.constraints(self.wanted.constraints_under(self.python, ()), pins)
        limits = [limit, ()] if limit and any(spec.startswith("numpy ") for spec in (*asked, *bounds)) else [limit]
        # What torch's own packages needed beyond their date stays within reach.
        kept = [(package.name, None) for package in preferred]
        undated = [(name, None) for name in (*(package.name for package in fixed), *present)]
        problems = [
            replace(
                problem,
                constraints=(*numpy, *bounds),
                overruled=overruled,
                cutoff=cutoff if self.combination.dated else None,
                own_cutoffs=(*((name, cutoff) for name in FOLLOWERS), *undated, *kept),
            )
            for numpy in limits
            for cutoff in cutoffs(build.built and build.built.date())
            for overruled in dict.fromkeys((changing, tuple(present)))
        ]
        try:
            return tuple(labelled(record.package()) for record in self.catalog.channels.solve_first(problems)[1])
        except UnbuildableError as error:
            where = f"conda's torch {build.version} on Python {self.python}"
            raise UnbuildableError(f"The packages do not resolve with {where}: {error}", error.rule) from None
