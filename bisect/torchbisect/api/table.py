"""Implements `bisect table`, which turns logs into a compatibility table."""

import os
from collections.abc import Sequence

from torchbisect.matrices.logs import summarize_logs
from torchbisect.reports.tables.table import Table


def table(*results: str | os.PathLike[str], rows: Sequence[str] = (), columns: Sequence[str] = ()) -> Table:
    """Return the compatibility table of one log, or of several machines' logs merged.

    `rows` and `columns` name axes, of which `scenario` is one. Any others that tell cells apart are added.
    """
    return Table(summarize_logs(results), rows, columns)
