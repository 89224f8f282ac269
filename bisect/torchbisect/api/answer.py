"""What `run` and `analyze` return."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from torchbisect.investigation.answer.statement import Statement
from torchbisect.model.errors import EXIT_INTERRUPTED, INTERRUPTED
from torchbisect.reports.answer.terminal import render_terminal

_EXIT_CODES = {"found": 0, "never-fails": 1, "always-fails": 1, "inconclusive": 3}


@dataclass(frozen=True, eq=False)
class Answer:
    """The result of a search. `str(answer)` is what the command prints."""

    json: dict[str, Any]
    """What `--json` prints."""
    table: pd.DataFrame
    """A row for each combination that was tried."""
    exit_code: int
    report: Path | None
    """The report that was written, if one was."""
    _render: Callable[[], str] = field(repr=False)
    trials: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    """A row for each observation, with its verdict."""
    headline: str = ""
    """The answer in one sentence."""
    is_fixed: bool = False
    """Whether a later release passed often enough to be called a fix."""
    is_regression: bool = False
    """Whether the good side passed often enough to rule out the bug there."""

    def __str__(self) -> str:
        return self._render()


class SearchInterrupt(KeyboardInterrupt):
    """Ctrl-C in mid-search. It stops the caller as any interrupt does, and carries what the finished trials prove."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(INTERRUPTED)
        self.answer = replace(answer, json=answer.json | {"error": INTERRUPTED}, exit_code=EXIT_INTERRUPTED)


def answer_of(statement: Statement, report: Path | None = None) -> Answer:
    """Turn a `Statement`, the internal form of a search's conclusion, into the `Answer` that users get."""
    exit_code = _EXIT_CODES[statement.json["status"]]
    render = functools.partial(render_terminal, statement, report)
    return Answer(
        statement.json,
        statement.table,
        exit_code,
        report,
        render,
        statement.trials,
        statement.headline,
        statement.is_fixed,
        statement.is_regression,
    )
