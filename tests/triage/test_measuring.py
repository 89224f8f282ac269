"""Which searches `bisect triage --run` asks for, with scripted answers in place of trials."""

import pytest

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import Measurement, SearchResult
from torchbisect.triage.measuring import Measurer

RELEASES = ("2.3.1", "2.4.1", "2.5.0", "2.7.1")
ATTEMPT = Attempt("torch.f()", "torch", ("2.4.1", "2.5.0"), RELEASES, good="2.4.1", bad="2.5.0")
ERROR = "RuntimeError: planted regression"


def measure(lean, full=None, *, error=ERROR, confirms=True):
    """Measure a script that has these errors by release. Return that, and the releases that were confirmed."""
    confirmed = []

    def search(script, options):
        if not options.is_a_glance:
            return SearchResult(unanswered(None) | {"status": "found", "signature": error})
        release = options.torch
        signature = lean.get(release)
        if not options.only_steers:
            confirmed.append(release)
            if not confirms:
                stopped = {"signature": signature, "failure_rate": 1.0}
                return SearchResult(unanswered(None) | stopped, fails_only_lean=True)
            signature = (lean if full is None else full).get(release)
        status = "always-fails" if signature else "never-fails"
        return SearchResult(unanswered(None) | {"status": status, "signature": signature})

    return Measurer(read_report(error), search, lambda: True).measure([ATTEMPT]), confirmed


def test_the_ends_of_a_search_are_left_for_it_to_confirm():
    measurement, confirmed = measure({"2.5.0": ERROR})
    assert (measurement.options.good, measurement.options.only_steers, confirmed) == ("2.4.1", False, [])


def test_a_failure_of_the_newest_release_is_confirmed():
    assert measure({"2.5.0": ERROR, "2.7.1": ERROR})[1] == ["2.7.1"]


def test_a_failure_that_could_not_be_confirmed_is_not_stated():
    measurement, _ = measure({"2.5.0": ERROR, "2.7.1": ERROR}, confirms=False)
    assert measurement.survey["2.7.1"].verdict is Verdict.UNTESTABLE


def test_without_a_search_every_failure_is_confirmed():
    measurement, confirmed = measure(dict.fromkeys(RELEASES, "NameError: name 'x' is not defined"))
    assert (measurement.result, confirmed) == (None, ["2.4.1", "2.5.0", "2.7.1"])


def test_an_unreported_failure_that_the_release_said_to_work_shares_is_not_searched_for():
    on_purpose = dict.fromkeys(RELEASES, "AssertionError: on purpose")
    assert measure(on_purpose, error="Both tests should fail, and one passes.")[0].options is None


def test_a_bug_that_only_a_full_environment_shows_is_still_searched_for():
    measurement, confirmed = measure({}, full={"2.5.0": ERROR})
    assert (measurement.options.bad, confirmed) == ("2.5.0", ["2.5.0"])


def test_a_failure_that_a_full_environment_lacks_changes_the_plan():
    measurement, _ = measure({"2.4.1": ERROR, "2.5.0": ERROR}, full={"2.5.0": ERROR})
    assert measurement.options.good == "2.4.1"


@pytest.mark.parametrize(
    ("older", "error"),
    [
        (
            "ValueError: this tensor was sparse, where sum needs dense",
            "ValueError: sum needs a dense tensor, not sparse",
        ),
        (
            "AttributeError: module 'torch.jit' has no attribute 'script'",
            "AttributeError: module 'pyro.optim' has no attribute 'ExponentialLR'",
        ),
    ],
)
def test_an_error_with_many_of_the_same_words_is_told_and_not_counted_as_the_bug(older, error):
    measurement, confirmed = measure({"2.4.1": older, "2.5.0": error}, error=error)
    assert measurement.options.match is None
    reply = "\n".join(measured_blocks(measurement, read_report(error)))
    assert f"torch 2.4.1 is said to work, but here it stops with `{older}`." in reply
    assert confirmed == ["2.4.1"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("a.py:3: UserWarning: It is old since 2.5. Use another.", "this warning: `UserWarning: It is old since 2.5.`"),
        ("", "prints something that matches `It is old`."),
    ],
)
def test_matching_output_is_told_in_plain_words(line, said):
    result = SearchResult(unanswered(None) | {"signature": "the output matches It is old"}, matching_line=line)
    assert said in "\n".join(measured_blocks(Measurement(ATTEMPT, {}, result=result), read_report(ERROR)))


def searches_for(text, fails):
    """Measure a script that fails where `fails(options)`. Return that, and the options of each search."""
    asked = []

    def search(script, options):
        asked.append(options)
        if fails(options):
            return SearchResult(unanswered(None) | {"status": "always-fails", "signature": ERROR})
        return SearchResult(unanswered(None) | {"status": "never-fails"})

    return Measurer(read_report(text), search, lambda: True).measure([ATTEMPT]), asked


@pytest.mark.parametrize(("prose", "repeated"), [("It stops.", []), ("It sometimes stops.", ["2.5.0", "2.7.1"])])
def test_a_pass_is_repeated_only_for_an_intermittent_failure(prose, repeated):
    _, asked = searches_for(f"{prose}\n\n{ERROR}", lambda options: options.torch == "2.5.0")
    assert [options.torch for options in asked if options.is_a_glance and not options.trusts_one_pass] == repeated


def test_the_release_said_to_fail_is_repeated_before_giving_up():
    measurement, _ = searches_for(ERROR, lambda options: options.torch == "2.5.0" and not options.trusts_one_pass)
    assert (measurement.options.good, measurement.options.bad) == ("2.4.1", "2.5.0")


def test_a_script_that_swallows_errors_is_compared_before_another_package_is_tried():
    script = "try:\n    f()\nexcept Exception as e:\n    print(e)"
    library = Attempt(script, "lib", ("1.0", "1.1"), ("1.0", "1.1"), good="1.0", bad="1.1")
    scripts = set()

    def search(script, options):
        scripts.add(script)
        return SearchResult(unanswered(None) | {"status": "found" if options.compare else "never-fails"})

    measurement = Measurer(read_report(ERROR), search, lambda: True).measure([library, ATTEMPT])
    assert (measurement.attempt.package, measurement.options.compare, scripts) == ("lib", True, {script})
