"""How `bisect triage --run` looks for a bug that came after the only release that its report names."""

import pytest
from msgspec.structs import replace

from torchbisect.investigation.answer.statement import unanswered
from torchbisect.investigation.planning.scope import pythons_of
from torchbisect.model.combination import Combination
from torchbisect.readers.report.reading import read_report
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.measurement import SearchResult
from torchbisect.triage.measuring import Measurer

ERROR = "RuntimeError: planted fault"
RELEASES = tuple(f"1.{series}.{patch}" for series in range(10) for patch in (0, 1))
ATTEMPT = Attempt("print(scipy.f())", "scipy", ("1.0.0",), RELEASES, good="1.0.0")


def measure(errors, text=ERROR, *, attempt=ATTEMPT, no_wheel=(), differs=()):
    """Measure a script with these errors by release, which prints something else in those of `differs`."""

    def search(script, options):
        if not options.is_a_glance:
            return SearchResult(unanswered(None) | {"status": "found"})
        release = (options.bad or options.torch).rpartition("=")[2]
        if options.compare:
            return SearchResult(unanswered(None) | {"status": "found" if release in differs else "never-fails"})
        if release in no_wheel:
            return SearchResult(unanswered("There is no wheel"), is_uninstallable=True)
        error = errors.get(release)
        return SearchResult(
            unanswered(None) | {"status": "always-fails" if error else "never-fails", "signature": error}
        )

    return Measurer(read_report(text), search, lambda: True).measure([attempt])


def ends(measurement):
    options = measurement.options
    return options and tuple(end and end.rpartition("=")[2] for end in (options.good, options.bad))


def test_a_bug_that_was_fixed_long_ago_is_found_in_the_series_after_the_good_release():
    measurement = measure({"1.2.0": ERROR})
    assert (ends(measurement), list(measurement.survey)) == (("1.1.0", "1.2.0"), ["1.0.0", "1.1.0", "1.2.0", "1.9.1"])


def test_only_a_few_series_are_run():
    assert list(measure({}).survey) == ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.9.1"]


def test_none_is_run_if_the_newest_release_has_the_bug():
    assert list(measure({"1.9.1": ERROR}).survey) == ["1.0.0", "1.9.1"]


def test_releases_without_a_wheel_are_passed_over():
    assert ends(measure({"1.4.0": ERROR}, no_wheel=("1.0.0", "1.1.0", "1.2.0"))) == ("1.3.0", "1.4.0")


@pytest.mark.parametrize(("text", "searched"), [(ERROR, None), ("It stops.", ("1.1.0", "1.2.0"))])
def test_another_failure_there_counts_only_if_no_error_is_quoted(text, searched):
    assert ends(measure({"1.2.0": "TypeError: no such keyword"}, text)) == searched


def test_their_output_is_compared_too():
    assert ends(measure({}, "The value is wrong.", differs=("1.2.0",))) == ("1.0.0", "1.2.0")


@pytest.mark.parametrize(
    ("prose", "searched"),
    [
        ("A regression. Compare with scipy 1.0.0.", ("1.0.0", "1.1.0")),
        ("A regression. It fails with scipy 1.0.0.", None),
        ("I use scipy 1.0.0.", None),
    ],
)
def test_a_lone_version_that_passes_may_be_the_good_one(prose, searched):
    attempt = replace(ATTEMPT, good=None, bad="1.0.0")
    assert ends(measure({"1.1.0": ERROR}, f"{prose}\n\n{ERROR}", attempt=attempt)) == searched


@pytest.mark.parametrize(("dated", "oldest"), [(True, "3.7"), (False, "3.8")])
def test_a_library_in_its_own_time_may_have_the_oldest_python(dated, oldest):
    assert pythons_of(None, Combination("", dated=dated), nvidia=False)[0] == oldest
