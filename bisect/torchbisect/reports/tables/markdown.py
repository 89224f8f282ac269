"""Writes a compatibility table as Markdown that is fit for a README, and readable as plain text too.

A cell is one scenario, or one test of a suite, in one combination of versions. A lean cell was measured in an
environment without the GPU's code. To scrub a text is to take credentials, addresses and paths out of it.

A cell's `test` is empty for a whole scenario, its `row` names the scenario or the test, and its place is its value on
each axis.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace
from tabulate import tabulate

from torchbisect.evidence.failures.wording import masked
from torchbisect.matrices.cells.cell import FAILING, MEASURED, Cell, CellStatus
from torchbisect.matrices.cells.places import Place
from torchbisect.matrices.declared.blockers import blockers_of
from torchbisect.matrices.rules.summary import MatrixSummary
from torchbisect.model.counting import counted
from torchbisect.reports.scrub import scrubber
from torchbisect.reports.tables.declared import declared_by_scenario, declared_sentences
from torchbisect.reports.tables.layout import SCENARIO, TableLayout, arrange
from torchbisect.reports.tables.words import count_words, remark_words
from torchbisect.reports.text import code, escaped

_MARKS = {
    CellStatus.PASS: "pass",
    CellStatus.FAIL: "**FAIL**",
    CellStatus.INTERMITTENT: "**{failures} of {trials}**",
    CellStatus.UNTESTABLE: "untestable",
    CellStatus.UNBUILDABLE: "no build",
    CellStatus.EXCLUDED: "excluded",
    CellStatus.INFERRED_PASS: "(pass)",
    CellStatus.INFERRED_FAIL: "(fail)",
    CellStatus.NOT_RUN: "not run",
}
_LEAN_MARK = "†"
_LEGEND = {
    CellStatus.INTERMITTENT: "k of n: failed in k trials of n.",
    CellStatus.UNBUILDABLE: "no build: the combination cannot be built.",
    CellStatus.EXCLUDED: "excluded: by the library's or the script's own metadata.",
    CellStatus.INFERRED_PASS: "In parentheses: not run, but inferred from equal neighbours.",
    CellStatus.INFERRED_FAIL: "In parentheses: not run, but inferred from equal neighbours.",
}
_MOST_FOLDED_TESTS = 20


def render_markdown(summary: MatrixSummary, layout: TableLayout, *, tests: bool = False) -> str:
    """Write a table as Markdown. A suite is one row, with its failing tests folded below, unless `tests` is set."""
    cells = summary.cells.cells
    writer = _GridWriter(summary, layout)
    shown = cells if tests else [cell for cell in cells if not cell.test]

    blocks = []
    if summary.cells.title:
        blocks.append(f"### {writer.label(summary.cells.title)}")
    blocks.append(writer.grid(shown))
    caption = [f"Columns: {writer.label(*layout.columns)}.", count_words(summary, with_test_rows=tests)]
    blocks.append(" ".join([*caption, *_legend(cells)]))
    sentences = declared_sentences(summary, lambda text: code(writer.scrub(text)))
    if sentences:
        blocks.append("\n".join(f"- {sentence}" for sentence in sentences))
    blocks += writer.new_notes()
    if not tests:
        blocks += _folded_tests(cells, writer)
    return "\n\n".join(blocks) + "\n"


class _GridWriter:
    """Writes grids of cells. A number beside a cell points to a note, which all cells with a like reason share."""

    def __init__(self, summary: MatrixSummary, layout: TableLayout) -> None:
        self.scrub = scrubber()
        self._table = summary.cells
        self._layout = layout
        self._declared = declared_by_scenario(summary) if SCENARIO in layout.rows else {}
        self._remarks: dict[str, dict[str, None]] = {}
        """For each note, its distinct texts as an ordered set. The key is their common text without the numbers."""
        self._numbers: dict[str, int] = {}
        self._notes_written = 0
        self._tests: dict[tuple[str, Place], list[Cell]] = defaultdict(list)
        """The tests that passed or failed, by their suite's id and place."""
        for cell in summary.cells.cells:
            if cell.test and cell.status in MEASURED:
                self._tests[cell.scenario.id, cell.place].append(cell)

    def label(self, *values: str) -> str:
        """Write a heading as plain text."""
        return escaped(self.scrub(", ".join(values)))

    def grid(self, cells: Sequence[Cell]) -> str:
        """Write some of the table's cells in its layout."""
        arranged = arrange(replace(self._table, cells=tuple(cells)), self._layout)
        headers = [self.label(axis) for axis in self._layout.rows]
        if self._declared:
            headers += ["release", "declares"]
        headers += [self.label(*column) for column in arranged.columns]
        test_rows = {cell.row for cell in cells if cell.test}
        body = []
        for row in arranged.rows:
            names = []
            for axis, value in zip(self._layout.rows, row, strict=True):
                if axis == SCENARIO and value in test_rows:
                    # As code, a test's name needs no backslashes, except before the bar that would end its cell.
                    names.append(code(self.scrub(value)).replace("|", "\\|"))
                else:
                    names.append(self.label(value))
            if self._declared:
                scenario = row[self._layout.rows.index(SCENARIO)]
                names += map(self.label, self._declared.get(scenario, ("", "")))
            body.append([*names, *map(self._mark, arranged.across(row))])
        return tabulate(body, headers, tablefmt="github", disable_numparse=True)

    def new_notes(self) -> list[str]:
        """Return the list of the notes that were numbered since the last call, as one block, or as none."""
        lines = []
        for key in list(self._remarks)[self._notes_written :]:
            first, *others = self._remarks[key]
            line = f"{self._numbers[key]}. {code(first)}"
            if others:
                line += " (or the same with other numbers)"
            lines.append(line)
        self._notes_written = len(self._remarks)
        return ["\n".join(lines)] if lines else []

    def _mark(self, cell: Cell | None) -> str:
        """Return a cell's text, with the number of its note."""
        if cell is None:
            return ""
        text = _MARKS[cell.status].format(failures=cell.failures, trials=cell.trials)
        if cell.lean:
            text += _LEAN_MARK
        tests = self._tests.get((cell.scenario.id, cell.place), ())
        failing = sum(test.status in FAILING for test in tests)
        if failing and not cell.test:
            text += f" ({failing} of {counted(len(tests), 'test')})"
        remark = self.scrub(_remark_of(cell))
        if remark:
            # Without its numbers, addresses and paths, so that remarks which differ only in those share a note.
            key = masked(remark)
            self._remarks.setdefault(key, {})[remark] = None
            text += f" [{self._numbers.setdefault(key, len(self._numbers) + 1)}]"
        return text


def _remark_of(cell: Cell) -> str:
    """Return the text of a cell's footnote: why it fails or has no result, and any caution.

    Where other packages' requirements rule out its torch, the resolver's long message is cut down to those.
    """
    blockers = blockers_of(cell)
    if not blockers:
        return "; ".join(remark_words(cell))
    return "; ".join(
        f"{package} needs {' or '.join(f'torch{bound}' for bound in sorted(bounds))}"
        for package, bounds in blockers.items()
    )


def _folded_tests(cells: Sequence[Cell], writer: _GridWriter) -> list[str]:
    """Return the blocks that show, on a click, the rows of the tests that fail somewhere."""
    failing = list(dict.fromkeys(cell.row for cell in cells if cell.test and cell.status in FAILING))
    if not failing:
        return []
    shown = set(failing[:_MOST_FOLDED_TESTS])
    total = len({cell.row for cell in cells if cell.test})
    blocks = [f"<details><summary>Tests that fail somewhere: {len(failing):,} of {total:,}</summary>"]
    blocks.append(writer.grid([cell for cell in cells if cell.test and cell.row in shown]))
    if len(shown) < len(failing):
        blocks.append(f"These are the first {len(shown)}. `bisect table --tests` has a row for every test.")
    return [*blocks, *writer.new_notes(), "</details>"]


def _legend(cells: Sequence[Cell]) -> list[str]:
    """Explain the marks that these cells use, each once."""
    statuses = {cell.status for cell in cells}
    sentences = list(dict.fromkeys(sentence for status, sentence in _LEGEND.items() if status in statuses))
    if any(cell.lean for cell in cells):
        sentences.append(f"{_LEAN_MARK}: in a lean environment.")
    return sentences
