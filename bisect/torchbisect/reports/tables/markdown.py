"""Writes a compatibility table as Markdown that is readable as plain text too.

A lean cell was measured in an environment without the GPU's code.
"""

from collections.abc import Sequence

from tabulate import tabulate

from torchbisect.matrices.cells.cell import Cell, CellStatus
from torchbisect.matrices.rules.summary import MatrixSummary
from torchbisect.reports.scrub import scrubber
from torchbisect.reports.tables.layout import TableLayout, arrange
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


def render_markdown(summary: MatrixSummary, layout: TableLayout) -> str:
    """Write a table as Markdown. A number beside a cell points to its reason under the table."""
    scrub = scrubber()
    arranged = arrange(summary.cells, layout)
    footnotes: dict[str, int] = {}

    def label(*values: str) -> str:
        return escaped(scrub(", ".join(values)))

    def mark(cell: Cell | None) -> str:
        """Return a cell's text, and give its reason a footnote if it has none yet."""
        if cell is None:
            return ""
        text = _MARKS[cell.status].format(failures=cell.failures, trials=cell.trials)
        if cell.lean:
            text += _LEAN_MARK
        remark = scrub("; ".join(remark_words(cell)))
        if remark:
            number = footnotes.setdefault(remark, len(footnotes) + 1)
            text += f" [{number}]"
        return text

    headers = [label(axis) for axis in layout.rows] + [label(*column) for column in arranged.columns]
    body = [[*map(label, row), *map(mark, arranged.across(row))] for row in arranged.rows]

    blocks = []
    if summary.cells.title:
        blocks.append(f"### {label(summary.cells.title)}")
    blocks.append(tabulate(body, headers, tablefmt="github", disable_numparse=True))
    blocks.append(
        " ".join([f"Columns: {label(*layout.columns)}.", count_words(summary), *_legend(summary.cells.cells)])
    )
    if footnotes:
        blocks.append("\n".join(f"{number}. {code(remark)}" for remark, number in footnotes.items()))
    return "\n\n".join(blocks) + "\n"


def _legend(cells: Sequence[Cell]) -> list[str]:
    """Explain the marks that these cells use, each once."""
    statuses = {cell.status for cell in cells}
    sentences = list(dict.fromkeys(sentence for status, sentence in _LEGEND.items() if status in statuses))
    if any(cell.lean for cell in cells):
        sentences.append(f"{_LEAN_MARK}: in a lean environment.")
    return sentences
