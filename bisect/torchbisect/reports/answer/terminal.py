"""The answer as a colleague's note."""

import shlex
import textwrap
from pathlib import Path

from tabulate import tabulate

from torchbisect.investigation.answer.statement import Statement
from torchbisect.reports.answer.rows import searched
from torchbisect.reports.text import printable

_LONGEST_REMARK = 90
_MOST_DIFF_LINES = 14


def render_terminal(statement: Statement, report: Path | None) -> str:
    headings, rows = searched(statement)
    short = [[*row[:-1], textwrap.shorten(row[-1], _LONGEST_REMARK, placeholder=" …")] for row in rows]
    table = textwrap.indent(tabulate(short, headings, tablefmt="plain", disable_numparse=True), " ") if rows else ""
    lines = ["   ".join(filter(None, (statement.headline, statement.json["signature"])))]
    files = [
        (file.heading, [f"{statement.paths[file.name]} {file.caption}"])
        for file in statement.files
        if file.heading and file.name in statement.paths
    ]
    for label, texts in (
        ("Cause", [statement.json["cause"]]),
        ("Code", [*statement.code, *_diff(statement.diff)] if statement.code else []),
        ("History", statement.history),
        *files,
        ("Workaround", statement.advice),
        ("Note", statement.json["notes"]),
        ("Changes", [statement.link]),
        ("Reproduce", [shlex.join(statement.reproduce)]),
        ("Report", [report and str(report)]),
    ):
        lines += [f"{'' if index else label:<12}{text}" for index, text in enumerate(filter(None, texts))]
    return printable("\n\n".join(filter(None, (table, "\n".join(lines)))))


def _diff(diff: str) -> list[str]:
    lines = [
        line for line in diff.splitlines() if line[:1] in "+-" and line[1:].strip() and line[:3] not in ("+++", "---")
    ]
    bodies = textwrap.dedent("\n".join(line[1:] for line in lines)).splitlines()
    shown = [f"  {line[0]} {body}" for line, body in zip(lines, bodies, strict=True)]
    return shown[:_MOST_DIFF_LINES] + ["  … the rest is in the report"] * (len(shown) > _MOST_DIFF_LINES)
