"""`bisect analyze`."""

import os
from pathlib import Path

from torchbisect.api.answer import Answer, answer_of
from torchbisect.evidence.trials import observed
from torchbisect.execution.files import FileStore
from torchbisect.execution.log import read_log
from torchbisect.investigation.answer.statement import statement_of
from torchbisect.investigation.replay import last_question, replay
from torchbisect.matrices.cells.frame import frame_of
from torchbisect.matrices.logs import without_orphans
from torchbisect.matrices.rules.summary import summarize
from torchbisect.model.errors import InputError
from torchbisect.model.plans import Grid
from torchbisect.model.trial import Observation
from torchbisect.reports.answer.folder import with_files
from torchbisect.reports.tables.document import summary_json
from torchbisect.reports.tables.summary import render_summary


def analyze(*results: str | os.PathLike[str]) -> Answer:
    """The answer to the first log's last question, from these logs alone."""
    if not results:
        raise InputError("Name a results folder, or a log.")
    logs = [list(read_log(Path(path))) for path in results]
    if not isinstance(last_question(logs[0])[1][-1], Grid):
        statement = statement_of(replay(logs, FileStore.beside(Path(results[0]))))
        return answer_of(with_files(statement, Path(results[0]), write=False))
    summary = summarize(*map(without_orphans, logs))
    trials = observed(record for log in logs for record in log if isinstance(record, Observation))
    return Answer(summary_json(summary), frame_of(summary.cells), 0, None, lambda: render_summary(summary), trials)
