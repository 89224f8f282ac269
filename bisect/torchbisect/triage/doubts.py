"""Tells whether a failure that was bisected may not be what the report complains of."""

from torchbisect.model.versions import order
from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.measurement import Measurement
from torchbisect.triage.recognising import is_reported, may_be_the_right_behaviour


def shows_another_error(measurement: Measurement, report: BugReport) -> bool:
    """Tell whether the report quotes an error, and what was bisected is something else."""
    if measurement.result is None or not (report.failing.error or report.probable.error):
        return False
    signature = measurement.result.answer["signature"]
    return bool(signature) and not is_reported(signature, report)


def may_be_backwards(measurement: Measurement, report: BugReport) -> bool:
    """Tell whether the failure that was bisected may be what the report asks for."""
    if measurement.result is None or measurement.compares:  # A change of output has doubts of its own.
        return False
    answer = measurement.result.answer
    if not answer["signature"]:
        return False
    # If only older releases than the one complained of fail, the complaint may be that the error is gone.
    ends_where_it_is_reported = measurement.attempt.bad in measurement.passing and _fails_only_before(measurement)
    return ends_where_it_is_reported or may_be_the_right_behaviour(answer["signature"], report)


def _fails_only_before(measurement: Measurement) -> bool:
    """Tell whether the bisected failure has no pass before it, and began before the release that is said to fail."""
    attempt = measurement.attempt
    if measurement.result is None or attempt.bad is None or measurement.result.answer["last_good"]:
        return False
    first_bad = (measurement.result.answer["first_bad"] or {}).get(attempt.package)
    return first_bad is not None and order(first_bad) < order(attempt.bad)
