"""Finds and builds the packages that have no wheel, before one command resolves anything.

Left to itself, a resolver that may not build goes back to whichever old release has a wheel, and says nothing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.catalog.builds.release import by_preference
from torchbisect.catalog.catalog import Catalog
from torchbisect.catalog.wheels.wheel import Wheel, best_wheel
from torchbisect.environments.resolving.wanted import gather
from torchbisect.execution.building.builder import Builder
from torchbisect.execution.building.older_tools import is_lack_of_the_system
from torchbisect.model.archive_names import ARCHIVE_ENDINGS, archive_ending
from torchbisect.model.combination import ABSENT, AXES, MODIFIERS, Combination
from torchbisect.model.errors import FetchError, MachineryError, UnbuildableError
from torchbisect.model.lock import EnvironmentNeeds
from torchbisect.model.logins import without_login
from torchbisect.model.target import OLDEST_PYTHON, PYTHONS
from torchbisect.model.versions import minor, order, parsed
from torchbisect.pytorch.packages import FOLLOWERS, TORCH_NAMES, is_nvidia
from torchbisect.readers.environment_spec import Spec

_LOOKUPS_AT_ONCE = 8
_EVERY_PYTHON = frozenset((*PYTHONS, f"3.{OLDEST_PYTHON}"))
"""Packages are built before any combination is chosen, so markers are evaluated for each Python that one may have."""
_MOST_FAILED_BUILDS = 4
"""After so many of a file's builds have failed with every set of tools, the rest are not begun."""


class SourcePackages:
    """Builds the packages of one command that exist only as source, so that the resolver sees them."""

    def __init__(self, builder: Builder, catalog: Catalog, first: Callable[[], Combination]) -> None:
        """`first` returns the versions of Python and torch in which to build a package to learn its metadata."""
        self._builder = builder
        self._catalog = catalog
        self._first = first

    def build_addresses(self, origins: Sequence[tuple[str, str]]) -> list[str]:
        """Build each package that was asked for as a (name, address), and return a requirement that pins it."""
        requirements = []
        for name, address in origins:
            title = name or without_login(address).rstrip("/").rpartition("/")[2]
            package = self._builder.offer(address, title, self._first)
            _, bracket, extras = name.partition("[")
            requirements.append(f"{package.name}{bracket}{extras}=={package.version}")
        return requirements

    def build_requirements(self, needs: EnvironmentNeeds) -> None:
        """Build those of the user's packages, and of their dependencies, that have no wheel."""
        wanted = gather(Combination(""), needs)
        requirements: dict[str, set[str]] = {}
        for python in sorted(_EVERY_PYTHON):
            for requirement in wanted.beside_torch(python):
                requirements.setdefault(str(requirement), set()).add(python)
        self._build_without_wheels(requirements, with_dependencies=True)

    def build_end(self, spec: Spec, python: str | None, must_stay: Collection[str]) -> Spec:
        """Build what a good or bad end needs, and return it with a pin for each package that it names by address.

        An end is what `--good` or `--bad` names. Its `values` are its versions by name, its `origins` the packages that
        come from an address, and `unpinned` its requirements without an exact version. A package that cannot be had
        from its address gets a note, and stays among those whose version is `unknown`.

        `python` is the minor that the end runs on, or None if that varies. A file's package that does not build is
        left out with a note, unless it is among those that `must_stay`.
        """
        values = dict(spec.values)
        notes = list(spec.notes)
        for name, address in spec.origins:
            try:
                package = self._builder.offer(address, name, self._first)
            except (FetchError, UnbuildableError) as error:
                notes.append(f"{name} is not taken from its address: {error}")
            else:
                # Use the name in the built wheel: a requirement that was only an address had its repository's name.
                values[package.name] = package.version

        # `from-conda` marks an end that mixes the two. It lists the packages that are conda's, joined by `+`.
        takes_wheels = values.get("source") != "conda" or "from-conda" in values
        left_out: dict[str, str] = {}
        if takes_wheels:
            from_conda = values.get("from-conda", "").split("+")
            # Every key names a package, except the built-in axes, such as `python`, and modifiers, such as `date`.
            packages = sorted(values.keys() - {*AXES, *MODIFIERS, *from_conda})
            pins = [f"{name}=={values[name]}" for name in packages if parsed(values[name])]
            settled = {*packages, *from_conda}
            unpinned = [text for text in spec.unpinned if Requirement(text).name not in from_conda]
            pythons = {python} if python else set(_EVERY_PYTHON)
            # The wheel that stands in for a conda package may have dependencies that the lock lacks.
            pins_are_closed = spec.is_lock and not spec.conda_as_wheels
            # Elsewhere another Python may still be chosen, or conda may bring the package.
            is_final = bool(python) and "python" in values and values.get("source") != "conda"
            for texts, is_closed in ((pins, pins_are_closed), (unpinned, False)):
                left_out |= self._build_without_wheels(
                    dict.fromkeys(texts, pythons),
                    with_dependencies=not is_closed,
                    settled={*settled, *left_out},
                    must_stay=must_stay if spec.from_file else None,
                    is_final=is_final,
                )
        values |= dict.fromkeys(left_out, ABSENT)
        return replace(
            spec,
            values=tuple(values.items()),
            notes=(*notes, *left_out.values()),
            unknown=tuple(name for name in spec.unknown if name not in values),
            unpinned=tuple(text for text in spec.unpinned if Requirement(text).name not in left_out),
        )

    def _build_without_wheels(
        self,
        requirements: Mapping[str, set[str]],
        *,
        with_dependencies: bool,
        settled: Collection[str] = (),
        must_stay: Collection[str] | None = None,
        is_final: bool = False,
    ) -> dict[str, str]:
        """Build the newest release that fits each requirement, if the index has it only as a source archive.

        `requirements` gives each the Pythons under which it holds. With `with_dependencies`, the same is done for what
        those releases require, level by level, except for the `settled` packages, whose version is known. Return a note
        for each package that is left out. If `must_stay` is None, all must. `is_final` says that a file's pins have
        to be had as wheels for this one Python.
        """
        left_out: dict[str, str] = {}
        visited: dict[str, set[str]] = {}  # The Pythons for which each requirement has been followed.
        pending = requirements
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            while pending:
                level = []
                pythons_of_level = []
                for text, pythons in pending.items():
                    requirement = Requirement(text)
                    known = visited.setdefault(text, set())
                    if not pythons <= known and _may_need_building(requirement):
                        known.update(pythons)
                        level.append(requirement)
                        pythons_of_level.append(set(known))
                files = list(pool.map(self._newest_file, level, pythons_of_level))
                archives: dict[Wheel, set[str]] = {}
                for file, pythons in zip(files, pythons_of_level, strict=True):
                    if file and file.is_archive and file.name not in left_out:
                        archives.setdefault(file, set()).update(pythons)
                left_out |= self._build_each(archives, settled, must_stay, is_final=is_final)

                next_level: dict[str, set[str]] = {}
                if with_dependencies:
                    for dependencies in pool.map(self._dependencies, level, files, pythons_of_level):
                        for text, python in dependencies:
                            if canonicalize_name(Requirement(text).name) not in settled:
                                next_level.setdefault(text, set()).add(python)
                pending = next_level
        return left_out

    def _newest_file(self, requirement: Requirement, pythons: set[str]) -> Wheel | None:
        """Return a file of the newest release that fits a requirement: a wheel if one serves, else its archive.

        A pin's wheel must be for one of `pythons`. Without a pin, a wheel for any Python 3 shows that the project
        publishes wheels, and the resolver finds the release that has the right one.
        """
        try:
            files = list(self._catalog.index.files(canonicalize_name(requirement.name)))
        except MachineryError:
            # The resolver will meet the same fault, and report it.
            return None
        if not _is_pinned(requirement):
            files = [file for file in files if any(file.allows(python) for python in pythons)]
            pythons = set(_EVERY_PYTHON)
            files = [file for file in files if not file.yanked]
        newest = max(requirement.specifier.filter({file.version for file in files}), key=order, default=None)
        of_newest = [file for file in files if file.version == newest]
        wheels = [file for file in of_newest if not file.is_archive]
        for python in sorted(pythons):
            if wheel := best_wheel(wheels, python):
                return wheel
        archives = [file for file in of_newest if file.is_archive]
        return min(archives, key=lambda file: ARCHIVE_ENDINGS.index(archive_ending(file.filename)), default=None)

    def _dependencies(self, requirement: Requirement, file: Wheel | None, pythons: set[str]) -> list[tuple[str, str]]:
        """List what the release of `file` requires, with the extras of `requirement`, as (requirement, Python)."""
        if file is None:
            return []
        metadata = self._catalog.metadata(file.name, file.version)
        if not metadata:
            return []
        dependencies = []
        for python in sorted(pythons):
            for dependency in metadata.requirements(python, tuple(requirement.extras)):
                dependencies.append((str(dependency), python))
        return dependencies

    def _build_each(
        self,
        archives: Mapping[Wheel, set[str]],
        pinned: Collection[str],
        must_stay: Collection[str] | None,
        *,
        is_final: bool,
    ) -> dict[str, str]:
        """Build releases, each for its Pythons, and return a note for each package that is left out instead.

        Raise UnbuildableError, without the other builds, once a pin that must stay has failed, or too many have.
        """
        left_out = {}
        failed = []
        slow_failures = 0
        # Those that must stay go first: if one fails, the others would be built in vain.
        waiting = sorted(archives, key=lambda archive: must_stay is not None and archive.name not in must_stay)
        while waiting:
            archive = waiting.pop(0)
            try:
                self._build(archive, archives[archive])
            except UnbuildableError as error:
                failed.append(archive)
                if not is_lack_of_the_system(str(error)):  # Such a build ends early, and is tried once.
                    slow_failures += 1
                is_pinned = archive.name in pinned
                may_go = must_stay is not None and archive.name not in must_stay
                is_fatal = is_final and is_pinned and must_stay is not None and not may_go
                if is_fatal or (is_final and waiting and slow_failures >= _MOST_FAILED_BUILDS):
                    raise UnbuildableError(f"{error}\n{self._advice(failed, waiting)}", "build") from None
                if may_go and (is_pinned or not self._catalog.index.wheels(archive.name)):
                    left_out[archive.name] = f"{archive.name} is left out: {error}"
                else:
                    self._go_on_without(archive, archives[archive], error)
        return left_out

    def _build(self, archive: Wheel, pythons: set[str]) -> None:
        """Build one release, which is needed under `pythons`."""

        def combination_to_build_in() -> Combination:
            combination = self._first()
            if minor(combination.python or PYTHONS[0]) in pythons or pythons == _EVERY_PYTHON:
                return combination
            # A package that is marked for other Pythons may well not build on this one.
            return combination.at("python", by_preference(pythons)[0])

        self._builder.offer(archive.url, _title_of(archive), combination_to_build_in, archive)

    def _go_on_without(self, archive: Wheel, pythons: set[str], error: UnbuildableError) -> None:
        """Tell of a failed build if another release has a wheel or some Python can do without. Otherwise raise it."""
        if self._catalog.index.wheels(archive.name):
            self._catalog.progress.say(f"{error}\nOnly its releases that have a wheel can be used.")
        elif pythons == _EVERY_PYTHON:
            raise error
        else:
            self._catalog.progress.say(f"{error}\nIt is needed with Python {', '.join(sorted(pythons, key=order))}.")

    def _advice(self, failed: Sequence[Wheel], untried: Sequence[Wheel]) -> str:
        """Name the releases of a file that have no wheel, and what would bring them."""
        lines = [f"These have no wheel for the file's Python, and do not build: {', '.join(map(_title_of, failed))}."]
        if untried:
            lines.append(f"These have none either, and were not tried: {', '.join(map(_title_of, untried))}.")
        served: dict[str, int] = {}  # How many of the releases have a wheel for each Python.
        for archive in (*failed, *untried):
            wheels = [wheel for wheel in self._catalog.index.wheels(archive.name) if wheel.version == archive.version]
            for python in sorted(_EVERY_PYTHON, key=order, reverse=True):
                if best_wheel(wheels, python):
                    served[python] = served.get(python, 0) + 1
        if served:
            best = max(served, key=lambda python: served[python])
            lines.append(
                f"Python {best} has wheels for {served[best]} of them: name it in the file, or search with --python."
            )
        lines.append("Give your own wheels with --find-links DIR, or take what you do not need out of the file.")
        return "\n".join(lines)


def _title_of(archive: Wheel) -> str:
    return f"{archive.name} {archive.version}"


def _is_pinned(requirement: Requirement) -> bool:
    return any(part.operator == "==" and "*" not in part.version for part in requirement.specifier)


def _may_need_building(requirement: Requirement) -> bool:
    """Tell whether to look a requirement up in the index, to see if it has a wheel.

    That is not done for a requirement with a URL, nor for torch, its FOLLOWERS such as torchvision, and NVIDIA's.
    """
    name = canonicalize_name(requirement.name)
    return not (requirement.url or name in (*TORCH_NAMES, *FOLLOWERS) or is_nvidia(name))
