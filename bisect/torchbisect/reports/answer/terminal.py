"""The answer as a colleague's note."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from torchbisect.investigation.answer.statement import Statement
from torchbisect.reports.answer.rows import searched
from torchbisect.reports.text import printable

_LONGEST_REMARK = 90
_MOST_DIFF_LINES = 14
_LABEL_WIDTH = 12


def render_terminal(statement: Statement, report: Path | None) -> str:
    """Lay out the answer: the table of what ran, the headline, and a labelled line for each thing to know."""
    signature = statement.json["signature"]
    lines = [f"{statement.headline}   {signature}" if signature else statement.headline]
    for label, texts in _sections(statement, report):
        for index, text in enumerate(text for text in texts if text):
            margin = label if index == 0 else ""
            lines.append(f"{margin:<{_LABEL_WIDTH}}{text}")
    note = "\n".join(lines)
    table = _table(statement)
    return printable(f"{table}\n\n{note}" if table else note)


def _table(statement: Statement) -> str:
    headings, rows = searched(statement)
    if not rows:
        return ""
    for row in rows:
        row[-1] = textwrap.shorten(row[-1], _LONGEST_REMARK, placeholder=" …")
    return textwrap.indent(tabulate(rows, headings, tablefmt="plain", disable_numparse=True), " ")


def _sections(statement: Statement, report: Path | None) -> Iterator[tuple[str, list[str]]]:
    """Yield each label with its lines, in the order in which they are shown."""
    if statement.json["cause"] not in (None, statement.headline):
        yield "Cause", [statement.json["cause"]]
    yield from statement.details
    if statement.code:
        yield "Code", [*statement.code, *_changed_lines(statement.diff)]
    yield "History", statement.history
    for file in statement.files:
        if file.heading and file.name in statement.paths:
            yield file.heading, [f"{statement.paths[file.name]} {file.caption}"]
    yield "Workaround", statement.advice
    yield "Note", statement.json["notes"]
    if statement.link:
        yield "Changes", [statement.link]
    if statement.reproduce:
        yield "Reproduce", [shlex.join(statement.reproduce)]
    if report:
        yield "Report", [str(report)]


def _changed_lines(diff: str) -> list[str]:
    """Return the first lines that a diff adds or removes, without blank ones and without their common indentation."""
    signs = []
    bodies = []
    for line in diff.splitlines():
        if line.startswith(("+", "-")) and not line.startswith(("+++", "---")) and line[1:].strip():
            signs.append(line[0])
            bodies.append(line[1:])
    dedented = textwrap.dedent("\n".join(bodies)).splitlines()
    lines = [f"  {sign} {body}" for sign, body in zip(signs, dedented, strict=True)]
    if len(lines) > _MOST_DIFF_LINES:
        return [*lines[:_MOST_DIFF_LINES], "  … the rest is in the report"]
    return lines
