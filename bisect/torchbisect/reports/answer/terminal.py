"""The answer as a colleague's note."""

import shlex
import textwrap
from pathlib import Path

from tabulate import tabulate

from torchbisect.analysis.findings import Findings
from torchbisect.reports.answer import verdict
from torchbisect.reports.answer.changes import compare_link
from torchbisect.reports.answer.notes import notes
from torchbisect.reports.answer.rows import searched
from torchbisect.reports.text import printable

_LONGEST_REMARK = 90


def render_terminal(findings: Findings, report: Path | None) -> str:
    headings, rows = searched(findings)
    short = [[*row[:-1], textwrap.shorten(row[-1], _LONGEST_REMARK, placeholder=" …")] for row in rows]
    table = textwrap.indent(tabulate(short, headings, tablefmt="plain", disable_numparse=True), " ") if rows else ""
    lines = ["   ".join(filter(None, (verdict.headline(findings), findings.signature)))]
    for label, texts in (
        ("Cause", [verdict.cause(findings)]),
        ("Workaround", verdict.advice(findings)),
        ("Note", notes(findings)),
        ("Changes", [compare_link(findings)]),
        ("Reproduce", [shlex.join(verdict.reproduce(findings))]),
        ("Report", [report and str(report)]),
    ):
        lines += [f"{'' if index else label:<12}{text}" for index, text in enumerate(filter(None, texts))]
    return printable("\n\n".join(filter(None, (table, "\n".join(lines)))))
