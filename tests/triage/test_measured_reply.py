"""What the reply of `bisect triage --run` says of a later release whose verdict is missing or weak."""

import pytest

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.labels import suggest_labels
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import Measurement, SearchResult, Sighting, TriedRelease
from torchbisect.triage.reproduction import Reproduction

ATTEMPT = Attempt("lib.f()", "lib", ("1.0", "2.0"), ("1.0", "2.0", "3.0"), good="1.0", bad="2.0")
CONFLICT = (
    "The packages do not resolve with torch 2.4.0 on Python 3.11: Because lib>=3.0 depends on torch>=2.8 and you "
    "require torch==2.4.0, we can conclude that your requirements and lib>=3.0 are incompatible."
)
NEEDS_TORCH = "could not be tested: it needs `torch>=2.8`, and I ran the script with `torch==2.4.0`."


@pytest.mark.parametrize(
    ("in_the_search", "in_the_survey", "said"),
    [
        (CONFLICT, None, NEEDS_TORCH),
        (None, Sighting(Verdict.UNTESTABLE, CONFLICT), NEEDS_TORCH),
        ("it has no wheel", None, "could not be tested: `it has no wheel`."),
        (None, Sighting(Verdict.GOOD), "runs to its end, but was not compared with the good one."),
        (None, None, "was not tested for it: the search ended without it."),
    ],
)
def test_the_reply_says_why_the_newest_release_has_no_verdict(in_the_search, in_the_survey, said):
    rows = (TriedRelease({"lib": "3.0"}, Verdict.UNTESTABLE, 0, in_the_search),) if in_the_search else ()
    survey = {"3.0": in_the_survey} if in_the_survey else {}
    measurement = Measurement(ATTEMPT, survey, Reproduction(compare=True), SearchResult(unanswered(None), rows=rows))
    assert f"- The newest release, lib 3.0, {said}" in measured_blocks(measurement, read_report(""))


@pytest.mark.parametrize(
    ("is_fixed", "labels"), [(True, ("reproduced", "fixed-in-newer-release")), (False, ("reproduced",))]
)
def test_a_release_in_which_the_bug_was_only_not_seen_is_not_labelled_a_fix(is_fixed, labels):
    answer = unanswered(None) | {"status": "found", "fixed_in": {"lib": "3.0"}}
    measurement = Measurement(ATTEMPT, {}, Reproduction(), SearchResult(answer, is_fixed=is_fixed))
    assert suggest_labels(read_report(""), (), (), measurement) == labels


@pytest.mark.parametrize(("is_regression", "labels"), [(True, ("reproduced", "regression")), (False, ("reproduced",))])
def test_a_bug_that_was_not_ruled_out_on_the_good_side_is_not_labelled_a_regression(is_regression, labels):
    answer = unanswered(None) | {"status": "found", "last_good": {"lib": "1.0"}, "first_bad": {"lib": "2.0"}}
    measurement = Measurement(ATTEMPT, {}, Reproduction(), SearchResult(answer, is_regression=is_regression))
    assert suggest_labels(read_report(""), (), (), measurement) == labels
