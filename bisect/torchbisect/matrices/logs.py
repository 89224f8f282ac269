"""Reads the logs of one or more results folders, and summarizes them as one compatibility table."""

import os
from collections.abc import Sequence
from pathlib import Path

from torchbisect.execution.log import read_log
from torchbisect.matrices.rules.summary import MatrixSummary, summarize
from torchbisect.model.errors import InputError


def summarize_logs(results: Sequence[str | os.PathLike[str]]) -> MatrixSummary:
    """Summarize some logs, each given as its file or its results folder. Refuse logs that hold no cell."""
    if not results:
        raise InputError("Name the results folder of a `bisect matrix` or a `bisect run`.")
    summary = summarize(*(read_log(Path(path)) for path in results))
    if not summary.cells.cells:
        raise InputError(f"There is no cell in {', '.join(map(str, results))}: nothing was planned or run.")
    return summary
