"""Suggests labels for the issue that holds a bug report."""

from collections.abc import Sequence

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.changed_output import may_be_another_change
from torchbisect.triage.doubts import may_be_backwards, shows_another_error
from torchbisect.triage.findings import TriageFinding
from torchbisect.triage.measurement import Measurement
from torchbisect.triage.questions import FOR_A_SCRIPT


def suggest_labels(
    report: BugReport, findings: Sequence[TriageFinding], questions: Sequence[str], measurement: Measurement | None
) -> tuple[str, ...]:
    """Return the labels that apply. Those about the bug itself need a measurement."""
    labels = []
    if measurement:
        labels += _measured_labels(measurement, report)
    if any(finding.certain for finding in findings):
        labels.append("known-cause")
    if FOR_A_SCRIPT in questions:
        labels.append("needs-script")
    if any(question != FOR_A_SCRIPT for question in questions):
        labels.append("needs-information")
    return tuple(labels)


def _measured_labels(measurement: Measurement, report: BugReport) -> list[str]:
    """Return the labels that running the script has earned. A run that proves nothing either way earns none."""
    if measurement.result is None:
        # No search was run. The survey has the script's result in each release that was tried, and GOOD means it
        # passed.
        has_run = any(sighting.verdict is Verdict.GOOD for sighting in measurement.survey.values())
        return ["not-reproduced"] if has_run and not measurement.is_cut_short else []
    answer = measurement.result.answer
    if answer["status"] not in ("found", "always-fails") or shows_another_error(measurement, report):
        return []
    if may_be_backwards(measurement, report) or may_be_another_change(measurement, report):
        return []
    labels = ["reproduced"]
    if measurement.result.is_regression:
        labels.append("regression")
    if measurement.result.is_fixed and not measurement.newest_fails_alike:
        labels.append("fixed-in-newer-release")
    return labels
