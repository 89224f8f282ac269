"""Decides whether a search may run only the bug's tests, in place of the user's whole test suite.

The bug's tests are those that fail at the bad end and pass at the good one, and a trial's verdict depends on them
alone. A *focused* trial runs no other test. But a test may depend on those that ran before it, so focused trials count
only once they have given the whole suite's verdict at both ends, and only until they disagree with it anywhere.

A line is the ordered list of candidates that is searched. A sample is all the trials of one variant, which is one
choice of versions and settings.
"""

import json
from dataclasses import dataclass

from torchbisect.evidence.bug import Bug
from torchbisect.evidence.failures.signature import HANG
from torchbisect.evidence.samples import Sample, Samples
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.model.plans import Line
from torchbisect.model.trial import Variant

_QUICK_SUITE_SECONDS = 2.0
"""A suite that is quicker than this is always run whole."""
_LONGEST_LIST = 100_000
"""The tests' names reach a trial as JSON in one environment variable, which Linux limits to 128 KiB."""
_RUNS_ALONE_IF_INTERMITTENT = 20
"""How often tests that fail only now and then are run alone at an end, before it is concluded that they cannot be."""


@dataclass(frozen=True)
class Focus:
    """The tests that a search's trials may be limited to, and whether that has been checked at the two ends."""

    tests: tuple[str, ...] = ()
    """Empty if every trial must run the whole suite."""
    unchecked_ends: tuple[Variant, ...] = ()
    """The ends at which these tests have yet to be run alone."""

    @property
    def is_in_use(self) -> bool:
        """Whether the search's trials run only `tests`."""
        return bool(self.tests) and not self.unchecked_ends

    def admits(self, summary: Summary) -> bool:
        """Whether a trial counts. One that was focused on another bug's tests does not."""
        if not summary.only_tests:
            return True
        return self.is_in_use and summary.only_tests == self.tests


def assess_focus(line: Line, samples: Samples, bug: Bug) -> Focus:
    """Work out from the trials so far whether the search along a line may be focused on the bug's tests.

    It needs both `--good` and `--bad`, whose positions are `line.good` and `line.bad`. The whole suite must pass at the
    one and fail at the other, and be slow enough for focusing to pay. Between two environments, it need not fail in
    every run.
    """
    if not samples.question.focuses_suites or line.good is None or line.bad is None or not _can_be_selected(bug):
        return Focus()
    tests = tuple(sorted(name for name, _ in bug.tests))
    good_end = Variant(line.candidates[line.good])
    bad_end = Variant(line.candidates[line.bad])
    at_good_end = samples.of(good_end)
    whole_at_bad_end = _verdicts(samples.of(bad_end), bug, ())
    may_be_flaky = line.two_ends and samples.question.allows_for_flakiness
    is_intermittent = may_be_flaky and {Verdict.GOOD, Verdict.BAD} <= whole_at_bad_end
    if _verdicts(at_good_end, bug, ()) != {Verdict.GOOD} or not (is_intermittent or whole_at_bad_end == {Verdict.BAD}):
        return Focus()

    observation, summary = samples.whole_runs(good_end.combination)[0]
    # One of `tests` may be a whole file that could not be loaded. A test in it, `file::name`, is then no other test.
    has_other_tests = any(name not in tests and name.partition("::")[0] not in tests for name in summary.passed_tests)
    if observation.seconds < _QUICK_SUITE_SECONDS or not has_other_tests:
        return Focus()
    if is_intermittent:
        return _focus_on_intermittent_tests(samples, bug, tests, {bad_end: Verdict.BAD, good_end: Verdict.GOOD})
    plain_samples = (sample for sample in samples if sample.plain)
    if any(_disagrees_with_whole_suite(sample, bug, tests, may_be_flaky=may_be_flaky) for sample in plain_samples):
        return Focus()
    unchecked_ends = tuple(end for end in (bad_end, good_end) if not _verdicts(samples.of(end), bug, tests))
    return Focus(tests, unchecked_ends)


def _focus_on_intermittent_tests(
    samples: Samples, bug: Bug, tests: tuple[str, ...], expected: dict[Variant, Verdict]
) -> Focus:
    """Return the focus on tests that fail only in some runs. Alone, they must give each end's `expected` verdict once.

    No single run can disagree with the whole suite's, since two runs of the whole suite disagree too.
    """
    unchecked_ends = []
    for end, verdict in expected.items():
        if verdict not in _verdicts(samples.of(end), bug, tests):
            runs_alone = sum(summary.only_tests == tests for _, summary in samples.seen(end.combination))
            if runs_alone >= _RUNS_ALONE_IF_INTERMITTENT:
                return Focus()
            unchecked_ends.append(end)
    return Focus(tests, tuple(unchecked_ends))


def _can_be_selected(bug: Bug) -> bool:
    """Whether the bug is tests that pytest can be told to run alone.

    A hang is not: the test that was running at the time limit need not be the one that took the time.
    """
    names = [name for name, _ in bug.tests]
    are_pytests = all("::" in name or name.endswith(".py") for name in names)
    hangs = any(signature.kind == HANG for _, signature in bug.tests)
    return bool(names) and are_pytests and not hangs and len(json.dumps(names)) <= _LONGEST_LIST


def _disagrees_with_whole_suite(sample: Sample, bug: Bug, tests: tuple[str, ...], *, may_be_flaky: bool) -> bool:
    """Whether a variant has been run both ways, and with different verdicts.

    If the tests `may_be_flaky`, a failure among their repeats is no disagreement where they have passed both ways.
    """
    alone = _verdicts(sample, bug, tests)
    whole = _verdicts(sample, bug, ())
    if may_be_flaky and Verdict.GOOD in alone and Verdict.GOOD in whole:
        return False
    return bool(alone and whole) and alone != whole


def _verdicts(sample: Sample | None, bug: Bug, only_tests: tuple[str, ...]) -> set[Verdict]:
    """Return the verdicts of a sample's trials that ran only these tests, or with none given, the whole suite.

    Forked trials are left out, since being forked may change a verdict by itself.
    """
    summaries = sample.summaries if sample else ()
    return {bug.verdict(summary) for summary in summaries if summary.only_tests == only_tests and not summary.parent}
