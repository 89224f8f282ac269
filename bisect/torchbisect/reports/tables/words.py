"""Puts the parts of a compatibility table into words.

A cell is one scenario in one combination of versions, and its place is that combination's value on each axis. A rule,
such as `torch >= 2.5`, says in which combinations a scenario fails. A boundary is where a failure starts along one
axis. A lean environment leaves out torch's GPU code.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from torchbisect.matrices.cells.cell import Cell, CellStatus
from torchbisect.matrices.cells.places import values_at
from torchbisect.matrices.rules.boundaries import FailingRange
from torchbisect.matrices.rules.summary import FailingRow, MatrixSummary
from torchbisect.model.counting import counted

_SHOWN_EXCEPTIONS = 5
_SHOWN_GAP = 3
"""More values than this between the last pass and the first failure are given as a range."""


def status_words(status: CellStatus) -> str:
    """Spell a status as words: `not run`."""
    return status.replace("-", " ")


def result_words(cell: Cell) -> str:
    """Say a cell's result: `pass`, `fails 2 of 5`, `fail (lean)`."""
    words = status_words(cell.status)
    if cell.status is CellStatus.INTERMITTENT:
        # `2/5` would be a date in a spreadsheet.
        words = f"fails {cell.failures} of {cell.trials}"
    if cell.lean:
        return f"{words} (lean)"
    return words


def remark_words(cell: Cell) -> list[str]:
    """List a cell's reason (its failure, or why it has no result) and its note (a caution), if it has them."""
    return [text for text in (cell.reason, cell.note) if text]


def place_words(cell: Cell, axes: Sequence[str]) -> str:
    """Name a cell by its values on some axes: `torch 2.5.1, source pip`."""
    return ", ".join(f"{axis} {value}" for axis, value in zip(axes, values_at(cell.place, axes), strict=True))


def count_words(summary: MatrixSummary, *, with_test_rows: bool = True) -> str:
    """Say how many cells have each status, and from which torch on all of them pass.

    `with_test_rows` tells whether the reader sees a row for each of a suite's tests.
    """
    total = sum(count for _, count in summary.counts)
    counts = ", ".join(f"{count:,} {status_words(status)}" for status, count in summary.counts)
    sentences = [f"{counted(total, 'cell')}: {counts or 'nothing was planned'}."]

    lean_cells = sum(cell.lean and not cell.test for cell in summary.cells.cells)
    if lean_cells:
        sentences.append(f"{lean_cells:,} ran lean, without the GPU's code.")
    test_rows = {cell.row for cell in summary.cells.cells if cell.test}
    if test_rows and with_test_rows:
        sentences.append(f"The rows of single tests ({len(test_rows):,}) are not counted.")
    oldest = summary.supported_from
    if oldest and len(summary.libraries) < 2:  # Of several libraries, each has a sentence of its own.
        sentences.append(f"It supports torch >= {oldest}.")
    return " ".join(sentences)


def exception_words(finding: FailingRow, axes: Sequence[str]) -> list[str]:
    """Name the first few cells that a failing scenario's rule gets wrong, one a line."""
    lines = []
    for cell in finding.exceptions[:_SHOWN_EXCEPTIONS]:
        result = "passes" if cell.status is CellStatus.PASS else "fails"
        lines.append(f"{place_words(cell, axes)} {result}")
    if len(finding.exceptions) > _SHOWN_EXCEPTIONS:
        lines.append(f"and {len(finding.exceptions) - _SHOWN_EXCEPTIONS:,} more")
    return lines


def confounded_words(finding: FailingRow) -> list[str]:
    """For each condition of a rule, name the others that would fit the measured cells as well."""
    rivals = defaultdict(list)
    for condition, rival in finding.rule.confounded:
        rivals[condition].append(str(rival))
    return [f"these cells cannot tell {condition} from {', or '.join(others)}" for condition, others in rivals.items()]


def range_words(failing_range: FailingRange) -> str:
    """Say between which values a failure starts and ends, and on how many trials that rests.

    For example: `torch 2.4.1 passes (1 trial), 2.5.1 fails (2 of 2), 2.6.0 passes; with source pip`.
    """

    def value(cell: Cell) -> str:
        return dict(cell.place)[failing_range.axis]

    first_bad = failing_range.first_bad
    steps = []
    if failing_range.last_good:
        steps.append(f"{value(failing_range.last_good)} passes ({counted(failing_range.last_good.trials, 'trial')})")
    # The cells without a result between the last pass and the first failure.
    if failing_range.gap:
        names = [value(cell) for cell in failing_range.gap]
        if len(names) <= _SHOWN_GAP:
            steps.append(f"no result for {', '.join(names)}")
        else:
            steps.append(f"no result for {names[0]} to {names[-1]}")
    steps.append(f"{value(first_bad)} fails ({first_bad.failures} of {first_bad.trials})")
    if failing_range.fixed_in:
        if failing_range.last_bad is not first_bad:
            steps.append(f"{value(failing_range.last_bad)} still fails")
        steps.append(f"{value(failing_range.fixed_in)} passes")

    words = f"{failing_range.axis} {', '.join(steps)}"
    # The table's other axes, which each keep one value along the range.
    if failing_range.held_axes:
        words += f"; with {place_words(first_bad, failing_range.held_axes)}"
    if failing_range.also_changes:
        words += f"; {', '.join(failing_range.also_changes)} changed too"
    return words


def boundary_caveat(summary: MatrixSummary) -> str:
    """Say what the table's boundaries do not prove. Return "" if it has no boundary."""
    ranges = [failing_range for finding in summary.findings for failing_range in finding.ranges]
    # A few passes may be luck. Each is the lowest failure rate that the passes before one boundary rule out.
    rates = [failing_range.rate_ruled_out for failing_range in ranges if failing_range.rate_ruled_out is not None]
    if not rates:
        return ""
    weakest_rate = math.ceil(max(rates) * 100) / 100  # Rounded up, so that it claims no more than was shown.
    return (
        "A failure may start at a release that the table lacks, or earlier if it comes and goes: the passes before "
        f"a boundary are sure to rule out only a failure rate of {weakest_rate:.2f} or more. "
        "To look closer, give the two sides to bisect run as --good and --bad."
    )
