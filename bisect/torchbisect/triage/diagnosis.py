"""Puts together the result of `bisect triage`: the checks of a bug report, its likely causes, questions and a reply.

A `Case` is the report with what torch's published wheels prove about it. A `Reproduction` is the `bisect run` command
that comes nearest to the reported environments.
"""

from typing import Any

import msgspec
from msgspec import Struct

from torchbisect.triage.case import Case
from torchbisect.triage.causes import explain_a_measurement, rank_causes, suspects_system
from torchbisect.triage.checks import check
from torchbisect.triage.doubts import shows_another_error
from torchbisect.triage.environment import environment_of, probable_of
from torchbisect.triage.findings import FindingKind, TriageFinding, cite, quoted
from torchbisect.triage.labels import suggest_labels
from torchbisect.triage.measurement import Measurement
from torchbisect.triage.questions import open_questions
from torchbisect.triage.reply import draft_reply, reply_with_measurement
from torchbisect.triage.reproduction import Reproduction

_NOT_REPRODUCED = 1
_OUT_OF_TIME = 3
"""The exit codes that `bisect run` has for no boundary, and for an inconclusive search."""
FORMAT = 1
"""The version of the JSON's layout, which `--json` prints as `format`."""


class Triage(Struct, frozen=True):
    """The result of `bisect triage`: what was read and found, and the reply, which `str` gives."""

    environment: dict[str, object]
    """The values, such as versions, that the report states plainly."""
    traceback_releases: tuple[str, ...]
    """The releases of torch whose source matches the traceback."""
    findings: tuple[TriageFinding, ...]
    """Problems, then causes from the likeliest down, then notes."""
    questions: tuple[str, ...]
    command: str
    reply: str
    """The drafted reply, in Markdown. It is empty if there is nothing to add to the report."""
    answer: dict[str, Any] | None = None
    """What `bisect run --json` prints, if the report's script was run."""
    exit_code: int = 0
    probable: dict[str, object] = {}
    """What looser wordings suggest for the keys that `environment` lacks."""
    labels: tuple[str, ...] = ()
    """Suggested labels for the issue."""

    @property
    def json(self) -> dict[str, Any]:
        """What `--json` prints."""
        fields = msgspec.json.decode(msgspec.json.encode(self))
        return {"format": FORMAT} | {key: value for key, value in fields.items() if key != "exit_code"}

    def __str__(self) -> str:
        return self.reply


def diagnose(case: Case, reproduction: Reproduction, measurement: Measurement | None = None) -> Triage:
    """Check a report, rank its causes, and draft the reply. `measurement` is what came of running its script."""
    checked = [*check(case), *_other_failure(case, measurement)]
    causes = rank_causes(case, checked)
    result = measurement.result if measurement else None
    is_reproduced = measurement is not None and measurement.shows_a_bug
    is_reproduced = is_reproduced and not any(finding.id == "run-failed-differently" for finding in checked)
    if is_reproduced:
        # New environments showed the bug, so only a certain cause that names a release's change still stands.
        causes = explain_a_measurement(causes)
    # The note that torch does not use the system's CUDA would contradict a cause that blames it.
    if suspects_system(causes):
        checked = [finding for finding in checked if finding.id != "system-cuda-unused"]
    kinds_in_order = list(FindingKind)
    findings = sorted([*checked, *causes], key=lambda finding: kinds_in_order.index(finding.kind))

    questions = []
    if not is_reproduced and not any(cause.certain for cause in causes):
        questions = open_questions(case)
    # Suggest the search that was really run, in place of the one that the reported versions call for.
    if measurement and measurement.options:
        reproduction = measurement.options
    if measurement:
        reply = reply_with_measurement(case, findings, questions, measurement, is_reproduced=is_reproduced)
    else:
        reply = draft_reply(case, findings, questions, reproduction)
    if not reply:
        questions = []
    return Triage(
        environment=environment_of(case.report),
        traceback_releases=case.fingerprint.releases,
        findings=tuple(findings),
        questions=tuple(questions),
        command=reproduction.command(),
        reply=reply,
        answer=result.answer if result else None,
        exit_code=_exit_code(measurement),
        probable=probable_of(case.report),
        labels=suggest_labels(case.report, findings, questions, measurement),
    )


def _exit_code(measurement: Measurement | None) -> int:
    """Return the exit code of the search, or else say why none was run: time ran out, or the script showed no bug."""
    if measurement is None:
        return 0
    if measurement.result:
        return measurement.result.exit_code
    return _OUT_OF_TIME if measurement.is_cut_short else _NOT_REPRODUCED


def _other_failure(case: Case, measurement: Measurement | None) -> list[TriageFinding]:
    """Return a note if bisecting the script met another error than the reported one."""
    if not measurement or not measurement.result or not shows_another_error(measurement, case.report):
        return []
    message = (
        f"The run failed with {quoted(measurement.result.answer['signature'])}, which may not be the reported error."
    )
    return [TriageFinding("run-failed-differently", FindingKind.NOTE, message, cite(case.probable.setup.error))]
