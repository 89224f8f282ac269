"""Drafts the reply to a bug report, in Markdown.

A value is certain if the report states it plainly, and probable if it was read from looser wording.

A finding is a problem of the environment, a known cause that fits, or a note. A `Case` is the report with what torch's
published wheels prove about it. The report's `bystanders` are the lines that somebody else wrote.
"""

import re
from collections.abc import Sequence

from torchbisect.pytorch.gpus import capability_of
from torchbisect.readers.report import cues
from torchbisect.readers.report.statements import BugReport, Field, ReportStatement, Setup, Wish
from torchbisect.reports.text import code
from torchbisect.triage.case import Case
from torchbisect.triage.checks import FIELD_NAMES
from torchbisect.triage.findings import FindingKind, TriageFinding, quoted
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import Measurement
from torchbisect.triage.reproduction import Reproduction

_OPENING = "Thanks for the report. Please correct me if I misread it; line numbers count from the top of its text."
_FIRST_FOR_CUDNN = (
    "**Try first:** run it with `CUDA_LAUNCH_BLOCKING=1` and `torch.backends.cudnn.enabled = False`. If it passes, the "
    "trouble lies in cuDNN's call. If it fails with another error, that one is nearer to the cause. Then try the "
    "same versions in a new environment, since a damaged install can give such an error too."
)
"""The experiments that tell most of a cuDNN status's many causes apart."""
_ASIDES = ("platform-", "system-cuda-unused", "no-such-build", "traceback-not-checked")
"""The ids, or their beginnings, of findings that are left out when the cause is certain, as they would distract."""
_OTHER_ACCELERATORS = ("platform-rocm", "platform-xpu", "platform-mps", "platform-jetson")
"""The ids of the findings which say that the report is about another platform than a PC with NVIDIA's GPU."""
_AMBIGUOUS_FIELDS = (Field.SOME_CUDA, Field.SOME_CUDNN, Field.SOME_ERROR)
"""Fields whose value may also be shown as a probable value in another row. Their own cell is then empty."""


def draft_reply(
    case: Case, findings: Sequence[TriageFinding], questions: Sequence[str], reproduction: Reproduction
) -> str:
    """Write the reply to a report whose script was not run. With a certain cause, it begins with the fix.

    It is empty if the text tells of no trouble, or if there is nothing to say or to ask.
    """
    has_something_to_say = any(finding.kind is not FindingKind.NOTE for finding in findings)
    if not has_something_to_say and not (questions and _tells_of_trouble(case.report)):
        return ""
    certain_cause = next((finding for finding in findings if finding.certain), None)
    sections = _sections(case, findings, questions)
    if certain_cause:
        return _joined([f"Thanks for the report. {_with_fix(certain_cause)}"], sections)
    if not _is_bound_to_platform(case.probable, findings):
        sections["To find which versions fail"] = _suggested_search(reproduction, case)
    return _joined([_OPENING], sections)


def reply_with_measurement(
    case: Case,
    findings: Sequence[TriageFinding],
    questions: Sequence[str],
    measurement: Measurement,
    *,
    is_reproduced: bool,
) -> str:
    """Write the reply to a report whose script was run. If that showed the bug, it needs no guesses."""
    blocks = measured_blocks(measurement, case.report)
    if measurement.counts_a_caught_error:
        blocks.insert(1, "The script catches errors and goes on, so I looked for the reported one in what it prints.")
    blocks += [_with_fix(finding) for finding in findings if finding.certain]
    if is_reproduced:
        return _joined(blocks, {})
    # The measurement has already said if it met another error.
    others = [finding for finding in findings if finding.id != "run-failed-differently"]
    return _joined(blocks, _sections(case, others, questions))


def _tells_of_trouble(report: BugReport) -> bool:
    """Tell whether a text is a bug report at all, rather than a wish or a question."""
    if report.failing.facts or report.contradictions or report.probable.error:
        return True
    cues_of_trouble = (cues.FAILS, cues.NOT_WORKING, cues.MISBEHAVES, cues.USED_TO_WORK)
    prose = [line.text for line in report.lines if line.number not in report.bystanders]
    # The "issue" in a thread's header is no word of trouble.
    return any(cue.search(text.replace("opened this issue", "")) for text in prose for cue in cues_of_trouble)


def _sections(case: Case, findings: Sequence[TriageFinding], questions: Sequence[str]) -> dict[str, str]:
    """Return what reading the report gave, by heading."""
    causes = [finding for finding in findings if finding.kind is FindingKind.CAUSE]
    checks = [finding for finding in findings if finding.kind is not FindingKind.CAUSE]
    is_certain = any(cause.certain for cause in causes)
    if is_certain:
        checks = [finding for finding in checks if not finding.id.startswith(_ASIDES)]

    sections = {"What I understood": _table_of_values(case.report)}
    if checks:
        sections["What the checks found"] = "\n".join(_list_item(finding) for finding in checks)
    if causes and not is_certain:
        error = case.probable.setup.error
        likely = _likely_causes(causes, error.line.number if error else None)
        has_problem = any(finding.kind is FindingKind.PROBLEM for finding in checks)
        if error and error.value.startswith("CUDNN_STATUS") and len(causes) > 1 and not has_problem:
            likely = f"{_FIRST_FOR_CUDNN}\n\n{likely}"
        sections["Likely causes, and what to try"] = likely
    if questions:
        sections["Questions"] = "\n".join(f"- {question}" for question in questions)
    return sections


def _joined(opening: Sequence[str], sections: dict[str, str]) -> str:
    return "\n\n".join([*opening, *(f"### {title}\n\n{body}" for title, body in sections.items())]) + "\n"


def _with_fix(cause: TriageFinding) -> str:
    return (
        f"{cause.message} {_line_numbers(cause)}\n\n**Fix:** {cause.fix}\n\n"
        f"**To confirm:** {cause.experiment}\n\nSource: {_source(cause)}"
    )


def _source(cause: TriageFinding) -> str:
    """Return a cause's source with its paths in code spans, or Markdown would read `__init__.py` as emphasis."""
    return re.sub(r"[\w/]+\.py\b", lambda path: code(path[0]), cause.source)


def _is_bound_to_platform(case: Case, findings: Sequence[TriageFinding]) -> bool:
    """Tell whether the fault depends on a platform that bisect cannot run, such as ROCm, or a DLL on Windows.

    A plain Python error on Windows or macOS does not, since it would happen on Linux too.
    """
    if any(finding.id in _OTHER_ACCELERATORS for finding in findings):
        return True
    if case.setup.value(Field.OS) not in ("windows", "macos"):
        return False
    error = case.setup.error
    return case.fails_to_load or case.is_about_nvidia or bool(error and "WinError" in error.line.text)


def _table_of_values(report: BugReport) -> str:
    """Lay out what was read, with a row for each field and a column for the failing and the working environment."""
    columns = {}
    for title, certain, probable in (
        ("fails with", report.failing, report.probable),
        ("works with", report.working, report.probably_working),
    ):
        if probable.facts or any(certain.fact(field) for field in FIELD_NAMES):
            columns[title] = (certain, probable)
    if not columns:
        return "I could make out neither an error nor a version."
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    for field, name in FIELD_NAMES.items():
        cells = [_cell(certain, probable, field) for certain, probable in columns.values()]
        if any(cells):
            rows.append([name, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(certain: Setup, probable: Setup, field: Field) -> str:
    """Write one field's values, each with its line, as in "probably 2 x `V100` (capability 7.0, line 3)".

    The cell is empty for a field such as "some CUDA", if its value is shown as the probable one of another field.
    """
    facts = certain.all(field) or probable.all(field)
    shown_as_probable = {(fact.line, fact.value) for fact in probable.facts}
    if field in _AMBIGUOUS_FIELDS and any((fact.line, fact.value) in shown_as_probable for fact in facts):
        return ""
    entries = []
    for value in dict.fromkeys(fact.value for fact in facts):
        entry = _cell_entry([fact for fact in facts if fact.value == value])
        if not certain.fact(field):
            entry = f"probably {entry}"
        entries.append(entry)
    # A bar ends a cell even inside a code span.
    return ", ".join(entries).replace("|", "\N{BROKEN BAR}")


def _cell_entry(mentions: Sequence[ReportStatement]) -> str:
    """Write one value, with how often the report gives it, a GPU's capability, and its first line."""
    first = mentions[0]
    text = quoted(first.value)
    if len(mentions) > 1:
        text = f"{len(mentions)} x {text}"
    if first.field is Field.GPU:
        capability = capability_of(first.value)
        if capability:
            return f"{text} (capability {capability}, line {first.line.number})"
    return f"{text} (line {first.line.number})"


def _list_item(finding: TriageFinding) -> str:
    """Write a problem or a note as an item of a Markdown list."""
    mark = "**Problem:** " if finding.kind is FindingKind.PROBLEM else ""
    parts = (f"- {mark}{finding.message}", finding.experiment, _line_numbers(finding))
    return " ".join(part for part in parts if part)


def _line_numbers(finding: TriageFinding) -> str:
    """Say which lines of the report a finding rests on, as in `(lines 3, 7)`."""
    if not finding.evidence:
        return ""
    noun = "line" if len(finding.evidence) == 1 else "lines"
    return f"({noun} {', '.join(str(citation.line) for citation in finding.evidence)})"


def _likely_causes(causes: Sequence[TriageFinding], error_line: int | None) -> str:
    """List the causes by rank, each with its experiment, its fix and its evidence beyond the error's own line."""
    rows = []
    rests_on_error_alone = True
    for rank, cause in enumerate(causes, start=1):
        rows += [f"{rank}. {cause.message}", f"   - **Try:** {cause.experiment}", f"   - If so: {cause.fix}"]
        for citation in cause.evidence:
            # The table already cites the error, which every cause rests on.
            if citation.line != error_line:
                rests_on_error_alone = False
                rows.append(f"   - Evidence, line {citation.line}: {code(citation.text)}")
        rows.append(f"   - Source: {_source(cause)}")
    if rests_on_error_alone:
        rows = ["This rests on the error alone.", "", *rows]
    return "\n".join(rows)


def _suggested_search(reproduction: Reproduction, case: Case) -> str:
    """Write the section that tells the reporter which `bisect run` command to try."""
    if case.report.expectation.wish is Wish.AN_ERROR:
        script = "a script that fails only if the error is not raised"
    elif case.report.code:
        script = "your script"
    elif case.probable.fails_to_load:
        script = "the failing import"
    else:
        script = "a script that fails"
    introduction = " ".join([*reproduction.remarks, f"Save {script} as `repro.py`, then run:"])
    return f"{introduction}\n\n```sh\n{reproduction.command()}\n```"
