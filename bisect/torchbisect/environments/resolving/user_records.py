"""Adds the user's packages and a combination's pins to torch's own conda packages, moving as little as it can.

A record is conda's entry for one package file. A pin is the version that a combination sets for a package; it may
overrule what other packages require. A held version is one that a search keeps the same in all of its environments.
torch's own dependencies are dated: resolved as of its release date. Followers, such as torchvision, must match torch.
In a `dated` combination the user's packages are resolved as of that date too.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from torchbisect.catalog.builds import conda_builds
from torchbisect.catalog.builds.conda_builds import ResolvedCondaTorch
from torchbisect.catalog.builds.release import cutoffs
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.conda.jobs import CondaProblem
from torchbisect.environments.resolving.conda_names import CondaNames
from torchbisect.environments.resolving.resolution import Versions, absent_names, present_pins
from torchbisect.environments.resolving.wanted import UserRequirements
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Package
from torchbisect.pytorch.packages import BLAS_LIBRARIES, FOLLOWERS, cuda_of_build, labelled


def keeping_specs(packages: Iterable[Package]) -> tuple[str, ...]:
    """Return conda specs that keep all these packages installed. Those on an axis, such as torch, keep their build."""
    specs = []
    for package in packages:
        # `cuda-version` is the empty package by which conda ties all of NVIDIA's libraries to one CUDA minor.
        is_fixed = package.axis or package.name == "cuda-version"
        specs.append(conda_builds.exact_spec(package) if is_fixed else package.name)
    return tuple(specs)


@dataclass(frozen=True)
class UserRecords:
    """Solves one conda environment: a build of torch with its own packages, and the user's on top."""

    catalog: Catalog
    own: ResolvedCondaTorch
    python: str
    combination: Combination
    wanted: UserRequirements

    @cached_property
    def _names(self) -> CondaNames:
        return CondaNames(self.catalog.channels, self.own.packages)

    @cached_property
    def _own_versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.own.packages}

    def resolve(self) -> tuple[tuple[Package, ...], Versions]:
        """Return all the packages, and the versions of those that the user asked for."""
        requirements = self.wanted.beside_torch(self.python)
        name_of = {requirement.name: self._names.of(requirement.name) for requirement in requirements}
        pins = self._names.pins(self.combination)
        pins_change_nothing = all(self._own_versions.get(name, ABSENT) == pin for name, pin in pins.items())
        asks_for_more = requirements or self.wanted.constraints or self.wanted.python_patch
        if pins_change_nothing and not asks_for_more and self.wanted.adds_numpy:
            return self.own.packages, ()
        # `direct` is what the user named, and whose version neither torch nor a pin decides: conda's name by PyPI's.
        decided_elsewhere = {*self._own_versions, *pins, *FOLLOWERS}
        direct = {project: name for project, name in name_of.items() if name not in decided_elsewhere}
        held = self._names.held_versions(self.wanted.held, direct)
        # A yielding package gives way if another needs a different version of it, so it is not held.
        yielding = {name_of.get(project) for project in self.wanted.yielding}
        held = {name: version for name, version in held.items() if name not in yielding}
        specs = self._names.specs(requirements, pins)
        if len(held) < len(direct):
            # Some of the user's packages have no held version yet. Choose their versions in a solve of their own:
            # preferring torch's dated dependencies would drag them back to old releases.
            # A dated combination wants the releases of that time, and so prefers them even here.
            newest = self._solve(specs, pins, held, self.own.packages if self.combination.dated else ())
            held = {package.name: package.version for package in newest if package.name in direct.values()}
        packages = self._solve(specs, pins, held, self.own.packages)
        return packages, tuple((project, held[name]) for project, name in sorted(direct.items()))

    def _solve(
        self, asked: list[str], pins: Mapping[str, str], held: Mapping[str, str], preferred: tuple[Package, ...]
    ) -> tuple[Package, ...]:
        """Return the first solution, trying from the strictest problem to the loosest.

        Raise UnbuildableError if none has one.
        """
        try:
            _, records = self.catalog.channels.solve_first(list(self._problems(asked, pins, held, preferred)))
        except UnbuildableError as error:
            where = f"conda's torch {self.own.build.version} on Python {self.python}"
            raise UnbuildableError(f"The packages do not resolve with {where}: {error}", error.rule) from None
        return tuple(labelled(record.package()) for record in records)

    def _problems(
        self, asked: list[str], pins: Mapping[str, str], held: Mapping[str, str], preferred: tuple[Package, ...]
    ) -> Iterator[CondaProblem]:
        """Yield the problems to try, from the strictest to the loosest.

        First only the pins that change a version overrule other packages' requirements, then all pins do. Next the
        cutoff date moves later. Last, the limit on NumPy is dropped. Before a BLAS overrules anything, the builds that
        were linked against it are sought.
        """
        build = self.own.build
        present = present_pins(pins)
        # torch, what must match it such as libtorch, and its CUDA minor keep their exact builds.
        fixed = [package for package in self.own.packages if package.axis == "torch" or package.name == "cuda-version"]
        specs = (
            *keeping_specs(package for package in fixed if package.name not in pins),
            self.wanted.python_spec(self.python),
            *asked,
            *(name for name in self.wanted.unasked() if name not in pins),
            *(f"{name} =={version}" for name, version in {**held, **present}.items()),
        )
        changing = tuple(name for name, pin in present.items() if self._own_versions.get(name, pin) != pin)
        changing_without_blas = tuple(name for name in changing if name not in BLAS_LIBRARIES)
        constraints = self._names.constraints(self.wanted.constraints_under(self.python), pins)
        # These are exempt from the cutoff date: some of torch's own packages are already newer than it.
        undated = (*(package.name for package in fixed), *present, *(package.name for package in preferred))
        # `dict.fromkeys` drops a choice of pins that is the same as an earlier one.
        for numpy_limit in self._numpy_limits(pins, [*asked, *constraints]):
            for cutoff in cutoffs(build.built.date() if build.built else None):
                for overruled in dict.fromkeys((changing_without_blas, changing, tuple(present))):
                    yield CondaProblem(
                        specs,
                        constraints=(*numpy_limit, *constraints),
                        preferred=tuple(package.filename for package in preferred),
                        cutoff=cutoff if self.combination.dated else None,
                        own_cutoffs=(*((name, cutoff) for name in FOLLOWERS), *((name, None) for name in undated)),
                        overruled=overruled,
                        # What is pinned as absent stays out, even if others depend on it.
                        detached=absent_names(pins),
                        # A pinned version may have been built for another CUDA minor than torch was.
                        any_cuda_minor=bool(changing),
                        nvidia=bool(cuda_of_build(build.build)),
                    )

    def _numpy_limits(self, pins: Mapping[str, str], user_specs: list[str]) -> list[tuple[str, ...]]:
        """Return the limits on NumPy to try: what this torch needs, and then no limit if the user has bounds too."""
        limit = () if "numpy" in pins else conda_builds.numpy_limit(self.own.build.version)
        if limit and any(spec.startswith("numpy ") for spec in user_specs):
            return [limit, ()]
        return [limit]
