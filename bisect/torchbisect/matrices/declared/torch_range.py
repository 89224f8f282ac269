"""Compares the torch releases that a library declares with those on which it installs and passes.

A cell is the result of one scenario in one environment. A release has a cell for each scenario, Python and so on.

A cell's `row` names its scenario. Its blockers are the packages whose bounds on torch kept it from being built.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.version import Version

from torchbisect.matrices.cells.cell import FAILING, Cell, CellStatus
from torchbisect.matrices.declared.blockers import blockers_of
from torchbisect.matrices.declared.requirements import USUAL_PYTHON, requirements_under, spelled
from torchbisect.model.library import Library
from torchbisect.model.versions import minor, order, parsed


class ReleaseResult(StrEnum):
    """How a library does on one torch release that it declares."""

    PASSES = "passes"
    FAILS = "fails"
    """Some scenario fails in every environment with that release."""
    BLOCKED = "does-not-install"
    """Another package's bounds rule that release out."""
    MIXED = "partly-fails"
    """It fails only with some Python, source or switch, so a bound on torch is not the cure."""
    UNKNOWN = "no-result"


class DeclaredTorch(Struct, frozen=True):
    """A library's requirement on torch, beside what was measured."""

    library: Library
    scenarios: tuple[str, ...]
    """The names of the scenarios that ran with it."""
    declared: str
    """Empty if a library from an index declares no torch, and so allows every release."""
    releases: tuple[tuple[str, ReleaseResult], ...]
    """The table's releases that the requirement allows, oldest first."""
    blockers: tuple[str, ...]
    """The packages that rule out some of those."""
    has_unmeasured_floor: bool
    """Whether the oldest of `releases` passes, and the requirement allows still older minors, which were not run."""
    corrected: str | None
    """The requirement that allows only what passed. None if the declared one does, or if the table cannot tell."""


def compare_with_declared(library: Library, cells: Sequence[Cell]) -> DeclaredTorch | None:
    """Compare a library's requirement on torch with its cells.

    Return None if no release is in it, or if the user's own project has none: one of its extras may.
    """
    python = next((cell.lock.python for cell in cells if cell.lock), USUAL_PYTHON)
    declared = requirements_under(library, python).get("torch")
    if declared is None and not library.version:
        return None
    requirement = declared or Requirement("torch")

    by_release = defaultdict(list)
    for cell in filter(_speaks_for_its_release, cells):
        release = Version(cell.combination.torch).public  # `2.5.1+cpu` counts as 2.5.1.
        if requirement.specifier.contains(release, prereleases=True):
            by_release[release].append(cell)
    results = {release: _result_of(by_release[release]) for release in sorted(by_release, key=order)}
    if not results:
        return None

    oldest, oldest_result = next(iter(results.items()))
    blocked = [release for release, result in results.items() if result is ReleaseResult.BLOCKED]
    blockers = {name for release in blocked for cell in by_release[release] for name in blockers_of(cell)}
    return DeclaredTorch(
        library=library,
        scenarios=tuple(dict.fromkeys(cell.scenario.name for cell in cells)),
        declared=spelled(declared) if declared else "",
        releases=tuple(results.items()),
        blockers=tuple(sorted(blockers)),
        has_unmeasured_floor=oldest_result is ReleaseResult.PASSES and _allows_an_older_minor(requirement, oldest),
        corrected=_corrected(requirement, results),
    )


def breaks_a_declaration(cell: Cell) -> bool:
    """Tell whether a whole scenario's cell is one that the library promises, and that does not pass."""
    return _speaks_for_its_release(cell) and cell.status is not CellStatus.PASS


def _speaks_for_its_release(cell: Cell) -> bool:
    """Tell whether a cell bears on what the library declares. One for which torch has no build does not."""
    # An incidental cell is a search's experiment. A torch that is no version, such as `env:PATH`, fits no bound.
    if cell.test or cell.incidental or cell.status is CellStatus.EXCLUDED or not parsed(cell.combination.torch):
        return False
    return cell.status is not CellStatus.UNBUILDABLE or bool(blockers_of(cell))


def _result_of(cells: Sequence[Cell]) -> ReleaseResult:
    """Sum up the cells of one release."""
    statuses = {cell.status for cell in cells}
    if statuses == {CellStatus.PASS}:
        return ReleaseResult.PASSES
    if statuses == {CellStatus.UNBUILDABLE}:
        return ReleaseResult.BLOCKED
    failing = {cell.row for cell in cells if cell.status in FAILING}
    not_failing = {cell.row for cell in cells if cell.status not in FAILING}
    if failing - not_failing:
        return ReleaseResult.FAILS
    if failing or CellStatus.UNBUILDABLE in statuses:
        return ReleaseResult.MIXED
    return ReleaseResult.UNKNOWN


def _allows_an_older_minor(requirement: Requirement, release: str) -> bool:
    """Tell whether a requirement has no lower bound, or one that lies in an older minor than this release."""
    floors = [bound.version for bound in requirement.specifier if bound.operator in (">=", ">", "~=", "==")]
    first_of_minor = Version(minor(release))
    return all(Version(floor.removesuffix(".*")) < first_of_minor for floor in floors)


def _corrected(requirement: Requirement, results: Mapping[str, ReleaseResult]) -> str | None:
    """Narrow a requirement to the releases that passed. A bound that no result speaks against stays as it is."""
    passing = [release for release, result in results.items() if result is ReleaseResult.PASSES]
    is_unclear = ReleaseResult.MIXED in results.values() or ReleaseResult.UNKNOWN in results.values()
    if not passing or is_unclear or len(passing) == len(results):
        return None

    releases = list(results)
    first = releases.index(passing[0])
    last = releases.index(passing[-1])
    lowest = passing[0] if first > 0 else ""
    below = ""
    if last + 1 < len(releases):
        below = _first_not_to_allow(passing[-1], releases[last + 1])

    # A table often has one patch of each minor. So a minor is left out whole, unless another patch of it passed.
    passing_minors = set(map(minor, passing))
    holes = []
    for release in releases[first:last]:
        if minor(release) not in passing_minors:
            holes.append(f"{minor(release)}.*")
        elif release not in passing:
            holes.append(release)
    return spelled(requirement, lowest, below, list(dict.fromkeys(holes)))


def _first_not_to_allow(last_passing: str, next_failing: str) -> str:
    """Choose an upper bound: the failing patch of the same minor, or else the next minor, measured or not."""
    if minor(last_passing) == minor(next_failing):
        return next_failing
    version = Version(last_passing)
    return f"{version.major}.{version.minor + 1}"
