"""Which outputs `bisect triage --run` compares, and when it takes a change or an unquoted failure for the bug."""

import pytest
from msgspec.structs import replace

from torchbisect.evidence.outputs import LineDifference
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.model.combination import Combination
from torchbisect.readers.report.reading import read_report
from torchbisect.readers.specs import read_spec
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.labels import suggest_labels
from torchbisect.triage.measured_reply import measured_blocks
from torchbisect.triage.measurement import SearchResult, TriedRelease
from torchbisect.triage.measuring import Measurer

RELEASES = ("1.0.0", "1.1.0", "1.1.1", "1.2.0", "1.2.1", "1.3.0", "1.4.0")
LONE = Attempt("print(scipy.f())", "scipy", ("1.2.0",), RELEASES, bad="1.2.0", rest=Combination("", dated=True))
WIDE = replace(LONE, named=("1.0.0", "1.2.1"), good="1.0.0", bad="1.2.1")
GOOD_AND_BAD = "It works with scipy 1.0.0, and is wrong with scipy 1.2.1."


def release_of(spec):
    return dict(part.split("=") for part in spec.split(","))["scipy"]


def compare(outputs, options):
    """Answer as a comparison would. `outputs` has the lines that are printed from each release on."""
    printed = {release: outputs[max(first for first in outputs if first <= release)] for release in RELEASES}
    good, bad = release_of(options.good), release_of(options.bad)
    if printed[good] == printed[bad]:
        return SearchResult(unanswered(None) | {"status": "never-fails"})
    rows = []
    for release in RELEASES[RELEASES.index(good) :]:
        lines = enumerate(zip(printed[good], printed[release], strict=True), 1)
        difference = next((str(LineDifference(number, old, new)) for number, (old, new) in lines if old != new), "")
        verdict = Verdict.BAD if difference else Verdict.GOOD
        rows.append(TriedRelease({"scipy": release}, verdict, 1, "", False, difference, "\n".join(printed[release])))
    first = next(index for index, row in enumerate(rows) if row.difference)
    fix = next((row.versions for row in rows[first:] if not row.difference), None)
    answer = {"status": "found", "signature": rows[first].difference, "fixed_in": fix}
    answer |= {"last_good": rows[first - 1].versions, "first_bad": rows[first].versions}
    later = f"fixed in scipy {fix['scipy']}" if fix else "still fails in scipy 1.4.0"
    headline = f"Broke in scipy {rows[first].versions['scipy']}, {later}."
    return SearchResult(unanswered(None) | answer, headline, rows=tuple(rows), is_regression=True, is_fixed=bool(fix))


def triage(text, attempt, outputs):
    """Return the reply and the labels for a script that always runs to its end."""

    def search(script, options):
        if options.compare:
            return compare(outputs, options)
        return SearchResult(unanswered(None) | {"status": "never-fails"})

    report = read_report(text)
    measurement = Measurer(report, search, lambda: True).measure([attempt])
    return "\n".join(measured_blocks(measurement, report)), suggest_labels(report, (), (), measurement)


TWO_CHANGES = {"1.0.0": ("Old()", "right"), "1.1.0": ("New()", "right"), "1.2.0": ("New()", "askew")}


@pytest.mark.parametrize("named", [("1.0.0", "1.1.1", "1.2.0"), ("1.0.0", "1.2.0")])
def test_the_tightest_pair_passes_over_an_earlier_change(named):
    reply, labels = triage("It is wrong since scipy 1.2.0.", replace(LONE, named=named), TWO_CHANGES)
    assert "**Broke in scipy 1.2.0, still fails in scipy 1.4.0.**" in reply
    assert labels == ("reproduced", "regression")


def test_the_first_of_several_changes_is_not_called_the_bug_even_if_the_report_shows_it():
    reply, labels = triage(f"{GOOD_AND_BAD}\n\n```\nNew()\naskew\n```", WIDE, TWO_CHANGES)
    assert "**Its output changed in scipy 1.1.0, and that change is still in scipy 1.4.0.**" in reply
    assert "I could not tell whether that change is the reported one." in reply
    assert labels == ()


@pytest.mark.parametrize(
    ("quote", "opening"), [("I get 0.75.", "Broke in"), ("I get 10.755.", "Its output changed in")]
)
def test_a_lone_change_is_the_bug_if_the_report_quotes_its_new_form(quote, opening):
    reply, _ = triage(f"{GOOD_AND_BAD} {quote}", WIDE, {"1.0.0": ("0.25",), "1.1.0": ("0.75",)})
    assert f"**{opening} scipy 1.1.0" in reply


def test_a_change_in_a_release_that_is_called_good_is_said_to_be_another():
    attempt = replace(LONE, named=("1.0.0", "1.1.1", "1.2.0"), good="1.1.1")
    reply, labels = triage("It is wrong.", attempt, {"1.0.0": ("Old()",), "1.1.0": ("New()",)})
    assert "already in a release that the report calls good" in reply
    assert ("Broke" in reply, labels) == (False, ())


@pytest.mark.parametrize("newest", [("Newer()", "right"), ("New()", "other")])
def test_a_newest_release_that_prints_a_third_thing_neither_fails_nor_is_fixed(newest):
    reply, labels = triage("It is wrong since scipy 1.2.0.", LONE, TWO_CHANGES | {"1.4.0": newest})
    assert "**Broke in scipy 1.2.0.**" in reply
    assert "scipy 1.4.0, prints something else again" in reply
    assert labels == ("reproduced", "regression")


@pytest.mark.parametrize(("between", "fix"), [("askew", "in scipy 1.4.0"), ("other", "by scipy 1.4.0 at the latest")])
def test_a_fix_is_placed_only_after_a_release_with_the_same_difference(between, fix):
    outputs = {"1.0.0": ("right",), "1.2.0": ("askew",), "1.3.0": (between,), "1.4.0": ("right",)}
    assert f"**Broke in scipy 1.2.0, fixed {fix}.**" in triage("It is wrong since scipy 1.2.0.", LONE, outputs)[0]


@pytest.mark.parametrize(
    ("prose", "is_compared"),
    [
        ("f() is 3 on scipy 0 but 4 on scipy 1", True),
        ("The result is different.", True),
        ("It now gives four.", True),
        ("The result is wrong.", False),
    ],
)
def test_a_lone_release_is_compared_with_the_series_before_if_the_report_draws_a_contrast(prose, is_compared):
    reply, _ = triage(prose, LONE, TWO_CHANGES)
    assert ("**Its output changed in scipy 1.2.0" in reply) == is_compared


TODAY = replace(LONE, rest=Combination("", python="3.11"))
ERROR = "ValueError: planted mismatch"


def search_for(text, attempts, fails, *, on_import=False):
    """Return the options of the search for a script that fails in the SPECs for which `fails` holds."""

    def search(script, options):
        if options.is_a_glance and not options.compare and fails(options.torch):
            answer = unanswered(None) | {"status": "always-fails", "signature": ERROR}
            return SearchResult(answer, fails_on_import=on_import)
        return SearchResult(unanswered(None) | {"status": "never-fails"})

    return Measurer(read_report(text), search, lambda: True).measure(attempts).options


@pytest.mark.parametrize(("text", "is_searched"), [("It is wrong.", False), (ERROR, True)])
def test_the_failure_of_an_import_is_the_bug_only_if_it_is_quoted(text, is_searched):
    assert bool(search_for(text, [LONE], lambda spec: "1.2.0" in spec, on_import=True)) == is_searched


@pytest.mark.parametrize("attempts", [[LONE, TODAY], [TODAY, LONE]])
def test_an_unquoted_failure_is_not_the_bug_if_that_release_passes_with_other_packages(attempts):
    assert search_for("It is wrong.", attempts, lambda spec: "python" in spec) is None


def test_an_unquoted_failure_that_every_attempt_shares_is_searched_for():
    assert "dated" in search_for("It is wrong.", [LONE, TODAY], lambda spec: True).bad


def test_a_search_from_one_end_names_the_library_before_python():
    options = search_for(ERROR, [TODAY], lambda spec: True)
    assert (options.good, read_spec(options.bad).values[0]) == (None, ("scipy", "1.2.0"))
