"""How `bisect triage --run` tests a newest release that cannot be installed as the others are."""

import pytest

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.model.combination import Combination
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import SearchResult, TriedRelease
from torchbisect.triage.measuring import Measurer

ERROR = "RuntimeError: planted regression"
HELD = Combination("1.13.0", python="3.9")
ATTEMPT = Attempt("lib.f()", "lib", ("1.0", "2.0"), ("1.0", "2.0", "3.0"), "1.0", "2.0", HELD, ("helper==1.0",))


def measure(errors, installs):
    """Measure a script with these errors by release, whose newest one needs `installs(options)`. Add the reply."""

    def search(script, options):
        if not options.is_a_glance:
            return SearchResult(unanswered(None) | {"status": "found", "signature": ERROR})
        if options.compare:
            return SearchResult(unanswered(None))
        versions = {"python": "3.12"} | dict(part.split("=") for part in options.torch.split(","))
        if versions["lib"] == "3.0" and not installs(options):
            refusal = f"{options.torch} cannot be built with these packages: There is no wheel"
            return SearchResult(unanswered(refusal), f"Inconclusive. {refusal}", is_uninstallable=True)
        error = errors.get(versions["lib"])
        answer = unanswered(None) | {"status": "always-fails" if error else "never-fails", "signature": error}
        return SearchResult(answer, rows=(TriedRelease(versions, Verdict.BAD if error else Verdict.GOOD, 1),))

    measurement = Measurer(read_report(ERROR), search, lambda: True, newest_torch="2.7.1").measure([ATTEMPT])
    return measurement, "\n".join(measured_blocks(measurement, read_report(ERROR)))


def with_new_torch(options):
    return "torch=2.7.1" in options.torch


@pytest.mark.parametrize(
    ("installs", "said"),
    [
        (lambda options: "python" not in options.torch, "torch 1.13.0 and Python 3.12"),
        (with_new_torch, "torch 2.7.1 and Python 3.12"),
        (lambda options: options.packages == ("helper",), "torch 2.7.1, Python 3.12 and an unpinned `helper`"),
    ],
)
def test_no_more_is_left_open_than_it_takes_and_the_search_keeps_its_versions(installs, said):
    measurement, reply = measure({"2.0": ERROR}, installs)
    assert f"lib 3.0, passes. It could not be installed as the others were, so I ran it with {said}." in reply
    assert measurement.options.bad == ATTEMPT.spec("2.0")


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (ERROR, "fails in the same way."),
        ("TypeError: no such keyword", "stops with `TypeError: no such keyword`, which does not tell whether it has"),
    ],
)
def test_a_failure_there_is_the_bug_only_if_it_is_the_same(error, said):
    assert f"The newest release, lib 3.0, {said}" in measure({"2.0": ERROR, "3.0": error}, with_new_torch)[1]


@pytest.mark.parametrize("errors", [{"2.0": ERROR}, {}])
def test_a_release_that_still_cannot_be_installed_gets_its_reason_alone(errors):
    assert "be tested: `There is no wheel`" in measure(errors, lambda options: False)[1]


def test_without_a_search_the_table_has_its_result():
    reply = measure({}, with_new_torch)[1]
    assert "| 3.0 | runs to its end |\nlib 3.0 could not be installed as the others were" in reply


def test_a_bug_that_only_the_newest_shows_is_searched_for_with_its_versions():
    options = measure({"3.0": ERROR}, with_new_torch)[0].options
    assert (options.good, options.bad) == ("torch=2.7.1,lib=2.0", "torch=2.7.1,lib=3.0")
