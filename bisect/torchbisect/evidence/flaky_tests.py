"""Tells which tests of a suite are flaky, and keeps them from defining a bug that steadier tests show.

A sample is all the trials of one variant, which is one choice of versions and settings. A line is the ordered list of
candidates that is searched, and `line.good` and `line.bad` are the positions of `--good` and `--bad` on it.
"""

from collections import defaultdict
from collections.abc import Collection

from torchbisect.evidence.samples import Sample, Samples
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line
from torchbisect.model.trial import Variant


def flaky_in(sample: Sample | None) -> set[str]:
    """Return the tests that have both passed and failed in a sample's trials of one kind.

    Two trials are of one kind if they ran the same tests, and both or neither were forked. Between kinds, a test may
    differ every time, as one does that depends on the test before it.
    """
    passed: defaultdict[tuple[tuple[str, ...], bool], set[str]] = defaultdict(set)
    failed: defaultdict[tuple[tuple[str, ...], bool], set[str]] = defaultdict(set)
    for summary in sample.summaries if sample else ():
        if not summary.untestable:
            kind = (summary.only_tests, bool(summary.parent))
            passed[kind].update(summary.passed_tests)
            failed[kind].update(name for name, _ in summary.failed_tests)
    return {name for kind in failed for name in failed[kind] & passed[kind]}


def flaky_anywhere(samples: Samples) -> set[str]:
    """Return the tests that are flaky in any environment, when the scenario runs as the user wrote it."""
    return {name for sample in samples if sample.plain for name in flaky_in(sample)}


def has_flaky_case(tests: Collection[str], sample: Sample | None) -> bool:
    """Whether the function of one of these tests is flaky in a sample, with the same parameters or with others."""
    functions = {name.partition("[")[0] for name in tests}
    return any(name.partition("[")[0] in functions for name in flaky_in(sample))


def unreliable_at(samples: Samples, combination: Combination) -> set[str]:
    """Return the tests that are flaky in a combination, or that have failed there in a fresh run of the whole suite."""
    fresh_runs = {summary for _, summary in samples.whole_runs(combination) if not summary.parent}
    failed = {name for summary in fresh_runs if not summary.untestable for name, _ in summary.failed_tests}
    return failed | flaky_in(samples.of(Variant(combination)))


def steadiest(tests: Collection[str], line: Line, samples: Samples, failing: Combination) -> set[str]:
    """Return those of the tests that broke in `failing` whose failure says the most about an environment.

    A trial shows the bug if any of the bug's tests fails, so a flaky one among them would blur what the others show.
    The tests that are left out here are looked into once the first bug's culprit is held back.
    """
    names = set(tests)
    if len(names) < 2:
        return names
    never_flaky = names - flaky_anywhere(samples)
    always_failing = names - flaky_in(samples.of(Variant(failing)))
    sound_before = names if line.good is None else names - unreliable_at(samples, line.candidates[line.good])
    return never_flaky or (always_failing & sound_before) or always_failing or sound_before or names
