"""Implements `bisect publish`, which turns logs into a static web site."""

import os
from collections.abc import Sequence
from pathlib import Path

from torchbisect.matrices.logs import summarize_logs
from torchbisect.reports.site.page import write_site
from torchbisect.reports.tables.layout import choose_layout


def publish(
    *results: str | os.PathLike[str],
    output: str | os.PathLike[str],
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Path:
    """Write the table of these logs as a static site in the folder `output`, and return its page."""
    summary = summarize_logs(results)
    return write_site(summary, choose_layout(summary.cells, rows, columns), Path(output))
