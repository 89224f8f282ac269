"""One investigation, read from its log."""

import itertools
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from torchbisect.evidence.machines import disagreement
from torchbisect.evidence.samples import Samples
from torchbisect.evidence.trials import evidence_from_frame
from torchbisect.execution.files import FileStore
from torchbisect.execution.reuse.ids import shown
from torchbisect.investigation.answer.conclusion import Conclusion
from torchbisect.investigation.stage import Findings
from torchbisect.model import plans
from torchbisect.model.counting import counted
from torchbisect.model.errors import InputError
from torchbisect.model.plans import Grid, Line, Plan, Purpose
from torchbisect.model.question import Question
from torchbisect.model.records import Record, Unreadable
from torchbisect.model.trial import Observation


def replay(logs: Sequence[Iterable[Record]], files: FileStore | None = None) -> Conclusion:
    """The first log asks the question; the others add their observations of the same scenario, if they agree."""
    first, *rest = (list(log) for log in logs)
    lost = sum(isinstance(record, Unreadable) for log in (first, *rest) for record in log)
    notes = [f"Skipped {counted(lost, 'unreadable line')} of the log. This is the answer of the rest."] * bool(lost)
    agreeing: list[list[Record]] = []
    findings, disputed = _findings(first, [], files), None
    for log in rest:
        if edited := _edited(findings.samples, log):
            notes.append(f"This answer leaves out a log whose trials read another {shown(edited)}.")
            continue
        merged = _findings(first, [*agreeing, log], files)
        if (split := disagreement(merged.evidence)) and not disagreement(findings.evidence):
            disputed = split
            notes.append("This answer leaves out the log that disagrees with the first.")
        else:
            findings = merged
            agreeing.append(log)
    return Conclusion(findings, disputed or disagreement(findings.evidence), notes)


def _findings(first: list[Record], rest: list[list[Record]], files: FileStore | None) -> Findings:
    question, planned = last_question(first)
    for log in rest:
        # Another processor is no other answer, but a boundary is never drawn between two kinds of GPU.
        gpus = {hardware.gpu for hardware in question.hardware}
        alike = {r.hardware for r in log if isinstance(r, Observation) and r.hardware.gpu in gpus}
        question = replace(question, hardware=(*question.hardware, *alike))
    samples = Samples(question, itertools.chain(*rest, first))
    # Some logs hold a diff only under the first question that needed it.
    diffs = [record for record in first if isinstance(record, plans.Changes)]
    findings = Findings([*planned, *diffs], samples, evidence_from_frame, files)
    if not findings.lines:
        raise InputError("The log ends before its search began. Run the command again.")
    return findings


def _edited(samples: Samples, log: list[Record]) -> str | None:
    """A file that the scenario opened in both, with other contents."""
    ours = dict(file for seen in samples.observations.values() for file in seen.opened)
    theirs = (r.opened for r in log if isinstance(r, Observation) and r.trial.scenario == samples.scenario.id)
    return next((name for files in theirs for name, content in files if ours.get(name, content) != content), None)


def last_question(records: Iterable[Record]) -> tuple[Question, list[Plan]]:
    """The last question that got as far as a plan, and its plans."""
    asked: Question | None = None
    found: tuple[Question, list[Plan]] | None = None
    lost = False
    for record in records:
        opens = isinstance(record, Grid) or (isinstance(record, Line) and record.purpose is Purpose.BOUNDARY)
        if isinstance(record, Question):
            asked = record
        elif lost and opens:
            # The line before it may have been another question, whose plans these are.
            asked = None
        elif isinstance(record, Plan) and asked:
            found = found if found and found[0] is asked else (asked, [])
            found[1].append(record)
        lost = isinstance(record, Unreadable) and (lost or record.record in {"", "question"})
    if found is None:
        raise InputError("The log holds no question. Run `bisect run` or `bisect matrix` first.")
    return found
