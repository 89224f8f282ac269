"""What the reply of `bisect triage --run` says of a later release whose verdict is missing or weak."""

import pytest
from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.doubts import may_be_backwards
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


ERROR = "ValueError: the size must be even."


def found(headline, newest=None, **answer):
    """Return a measurement whose search ended before the newest release, which gives the error `newest`."""
    answer = unanswered(None) | {"status": "found", "signature": ERROR} | answer
    survey = {"3.0": Sighting(Verdict.BAD, newest)} if newest else {}
    return Measurement(
        ATTEMPT, survey, Reproduction(), SearchResult(answer, headline, is_fixed=bool(answer["fixed_in"]))
    )


def reply_to(measurement):
    return "\n".join(measured_blocks(measurement, read_report(ERROR)))


@pytest.mark.parametrize("headline", ["Broke in lib 2.0.", "Broke in lib 2.0, still fails in lib 2.9."])
def test_the_headline_names_a_newest_release_that_gives_the_same_error(headline):
    reply = reply_to(found(headline, ERROR))
    assert "**Broke in lib 2.0, still fails in lib 3.0.**" in reply
    assert "- The newest release, lib 3.0, fails in the same way." in reply


def test_a_bug_that_is_back_in_the_newest_release_is_not_labelled_fixed():
    measurement = found("Broke in lib 2.0, fixed in lib 2.1.", ERROR, fixed_in={"lib": "2.1"})
    assert "fixed in lib 2.1, but fails again in lib 3.0.**" in reply_to(measurement)
    assert suggest_labels(read_report(ERROR), (), (), measurement) == ("reproduced",)


def test_another_error_there_stays_out_of_the_headline_and_has_one_full_stop():
    reply = reply_to(found("Broke in lib 2.0, still fails in lib 2.9.", "TypeError: no such keyword."))
    assert "still fails in lib 2.9.**" in reply
    assert "stops with `TypeError: no such keyword.`\n" in reply


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"culprits": ["numpy"]}, "The cause is the change in numpy."),
        ({"culprits": ["lib", "numpy"]}, "The cause is the change in lib and numpy together."),
        ({"suspects": ["lib", "numpy"]}, "The cause is undecided. It lies among the changes in lib and numpy."),
        ({"culprits": ["lib"], "inseparable": ["numpy"]}, "The cause may also be numpy, which changed"),
        ({"inseparable": ["numpy", "scipy"]}, "The cause may also be numpy or scipy, which changed"),
    ],
)
def test_the_reply_says_what_else_than_the_varied_package_is_or_may_be_the_cause(answer, said):
    assert f"- {said}" in reply_to(found("Broke in lib 2.0.", **answer))


def test_the_varied_package_as_the_only_culprit_needs_no_more_words():
    assert "cause" not in reply_to(found("Broke in lib 2.0.", culprits=["lib"], inseparable=[]))


def test_a_guilty_definition_leaves_no_doubt_about_packages_that_came_with_it():
    measurement = found("Broke in lib 2.0.", inseparable=["tzdata"], code={"definitions": ["lib.f"]})
    assert "tzdata" not in reply_to(measurement)


def test_an_error_that_ends_at_the_release_complained_of_is_not_called_fixed():
    measurement = found("Fails from lib 1.0, fixed in lib 2.0.", first_bad={"lib": "1.0"}, fixed_in={"lib": "2.0"})
    survey = {"1.0": Sighting(Verdict.BAD, ERROR), "2.0": Sighting(Verdict.GOOD)}
    measurement = replace(measurement, survey=survey)
    reply = reply_to(measurement)
    assert "**I could not tell whether its failure is the bug.**" in reply
    assert "fixed" not in reply
    assert suggest_labels(read_report(ERROR), (), (), measurement) == ()


def test_a_change_of_output_is_not_taken_for_an_error_that_the_report_may_ask_for():
    report = read_report(f"It should raise a KeyError.\n\n{ERROR}")
    measurement = found("Broke in lib 2.0.", signature="line 1 of the output is 'b', not 'a'")
    assert may_be_backwards(measurement, report)
    assert not may_be_backwards(replace(measurement, options=Reproduction(compare=True)), report)
