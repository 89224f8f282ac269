"""Summarizes a compatibility table: for each scenario or test that fails, how and where it fails.

A cell is the result of one scenario in one environment. A signature is a failure's message without the parts that vary
from run to run.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from torchbisect.analysis.questions import questions_of
from torchbisect.evidence.failures.wording import masked
from torchbisect.matrices.cells.cell import FAILING, MEASURED, Cell, Cells, CellStatus, frame_of
from torchbisect.matrices.cells.merge import cells_of
from torchbisect.matrices.cells.places import distinguishing_axes
from torchbisect.matrices.declared.lower_bounds import LowestRelease, lowest_releases, without_probes
from torchbisect.matrices.declared.torch_range import DeclaredTorch, compare_with_declared
from torchbisect.matrices.rules.boundaries import FailingRange, find_failing_ranges
from torchbisect.matrices.rules.shortest import Rule, shortest_rule
from torchbisect.model.combination import NVIDIA_AXES
from torchbisect.model.library import Library
from torchbisect.model.plans import Grid
from torchbisect.model.records import Record
from torchbisect.model.versions import numbers, order


class SignatureCount(Struct, frozen=True):
    """One way in which a scenario fails: the first cell with that signature, and how many cells have it."""

    first: Cell
    cells: int


class FailingRow(Struct, frozen=True):
    """A scenario, or one of its tests, that fails somewhere, and where it does."""

    signatures: tuple[SignatureCount, ...]
    """In the order of their first cells."""
    measured: int
    """How many of its cells passed or failed."""
    rule: Rule
    exceptions: tuple[Cell, ...]
    """The measured cells that the rule gets wrong."""
    ranges: tuple[FailingRange, ...]

    @property
    def first_failing(self) -> Cell:
        """The first failing cell in the table's order."""
        return self.signatures[0].first

    @property
    def failing(self) -> int:
        """How many of its cells fail."""
        return sum(signature.cells for signature in self.signatures)


class MatrixSummary(Struct, frozen=True):
    """A table's cells, and what they show."""

    cells: Cells
    counts: tuple[tuple[CellStatus, int], ...]
    """How many cells have each status. Only whole scenarios count, so that a suite's tests do not count twice."""
    findings: tuple[FailingRow, ...]
    naming: tuple[str, ...]
    """The axes that it takes to name a cell."""
    is_unfinished: bool = False
    """Whether a matrix has cells left to run. A search leaves most of its cells out on purpose."""
    libraries: tuple[DeclaredTorch, ...] = ()
    """What each library under test declares for torch, beside what was measured. Merged logs may have several."""
    lower_bounds: tuple[LowestRelease, ...] = ()
    """The lowest passing release of each of their other dependencies, if those were looked for."""

    @property
    def supported_from(self) -> str | None:
        """The oldest torch release from which on every cell was run and passes.

        None unless the release just before it is known to fail or to be excluded, since older ones might work as well.
        """
        by_release = defaultdict(list)
        for cell in self.cells.cells:
            # An incidental cell is a search's experiment. A torch without numbers, such as `env:PATH`, is no release.
            speaks_for_release = not cell.test and not cell.incidental and cell.status is not CellStatus.UNBUILDABLE
            if speaks_for_release and numbers(cell.combination.torch):
                by_release[cell.combination.torch].append(cell)

        oldest_passing = None
        for release in sorted(by_release, key=order, reverse=True):
            cells = by_release[release]
            if any(cell.fails_in_any_way or cell.status is CellStatus.EXCLUDED for cell in cells):
                return oldest_passing
            if any(cell.status is not CellStatus.PASS for cell in cells):
                return None
            oldest_passing = release
        return None

    @property
    def status(self) -> str:
        """`fails` if any cell does, `passes` if none does and one was measured, else `inconclusive`."""
        if self.findings:
            return "fails"
        if CellStatus.PASS in dict(self.counts):
            return "passes"
        return "inconclusive"


def summarize(*logs: Iterable[Record]) -> MatrixSummary:
    """Make the table of some logs, each given as its records, and find where each of its rows fails."""
    whole_logs = [list(log) for log in logs]
    # Probes are the runs of `--lower-bounds` with an old dependency, which are no part of the table.
    cells = cells_of(*map(without_probes, whole_logs))
    status_counts = Counter(cell.status for cell in cells.cells if not cell.test)
    counts = tuple((status, status_counts[status]) for status in CellStatus if status_counts[status])
    naming = distinguishing_axes((cell.place for cell in cells.cells), cells.axes)
    if not naming:  # All cells lie at one place, which still needs a name.
        naming = cells.axes[:1]

    # A grid is a matrix's record of the combinations that it planned.
    grids = [record for log in whole_logs for record in log if isinstance(record, Grid)]
    in_a_grid = {combination for grid in grids for combination in grid.combinations}
    not_run = {cell.combination for cell in cells.cells if cell.status is CellStatus.NOT_RUN and not cell.test}
    return MatrixSummary(
        cells,
        counts,
        tuple(_failing_rows(cells, naming)),
        naming,
        is_unfinished=bool(not_run & in_a_grid),
        libraries=tuple(_libraries(whole_logs, cells.cells)),
        lower_bounds=tuple(lowest for log in whole_logs for lowest in lowest_releases(log)),
    )


def _libraries(logs: Sequence[Sequence[Record]], cells: Sequence[Cell]) -> Iterator[DeclaredTorch]:
    """Compare the library of each log's last matrix with the cells of the scenarios that ran with it."""
    libraries: dict[str, Library] = {}
    scenario_ids: dict[str, set[str]] = defaultdict(set)
    for log in logs:
        library = None
        for asked in questions_of(log):
            if not asked.grids:
                continue
            library = asked.grids[-1].library
            if library:
                scenario_ids[library.label].update(scenario.id for scenario in asked.question.scenarios)
        if library:
            libraries[library.label] = library

    for label in sorted(libraries):
        own_cells = [cell for cell in cells if cell.scenario.id in scenario_ids[label]]
        if compared := compare_with_declared(libraries[label], own_cells):
            yield compared


def _failing_rows(cells: Cells, naming: Sequence[str]) -> Iterator[FailingRow]:
    """Yield the rule and the boundaries of each scenario or test that fails somewhere.

    `naming` are the axes that tell the cells apart, along which the boundaries are sought.
    """
    frame = frame_of(cells)
    row_fails = frame["status"].isin(FAILING).groupby([frame["scenario"], frame["test"]]).transform("any")
    frame = frame[row_fails]
    if frame.empty:
        return

    ranges = defaultdict(list)
    for failing_range in find_failing_ranges(cells, frame, naming):
        ranges[failing_range.first_bad.row].append(failing_range)

    # A suite's tests often fail in the same cells, and then share one search for a rule.
    rules: dict[Hashable, tuple[Rule, list[int]]] = {}
    for _, rows in frame[frame["status"].isin(MEASURED)].groupby(["scenario", "test"], sort=False):
        measured = [cells.cells[index] for index in rows.index]
        failing = np.array([cell.status in FAILING for cell in measured])
        pattern = (tuple(cell.place for cell in measured), failing.tobytes())
        if pattern not in rules:
            rules[pattern] = shortest_rule(rows[list(cells.axes)], failing)
        rule, exception_positions = rules[pattern]
        if not any("gpu" in dict(cell.place) for cell in measured):
            rule = _without_gpu_rivals(rule)
        exceptions = tuple(measured[position] for position in exception_positions)
        yield FailingRow(_count_signatures(measured), len(measured), rule, exceptions, tuple(ranges[measured[0].row]))


def _without_gpu_rivals(rule: Rule) -> Rule:
    """Drop CUDA and cuDNN as rivals of a rule's conditions, for cells in which no GPU code ran."""
    kept = [(condition, rival) for condition, rival in rule.confounded if rival.axis not in NVIDIA_AXES]
    return replace(rule, confounded=tuple(kept))


def _count_signatures(cells: Sequence[Cell]) -> tuple[SignatureCount, ...]:
    """Group the failing cells by their message, apart from its numbers and paths, and count each group."""
    by_signature = defaultdict(list)
    for cell in cells:
        if cell.status in FAILING:
            by_signature[masked(cell.reason)].append(cell)
    return tuple(SignatureCount(alike[0], len(alike)) for alike in by_signature.values())
