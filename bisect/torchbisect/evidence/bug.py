"""Works out from the trials what the bug is, and judges each trial by it: good, bad or untestable.

A line is the ordered list of candidates that is searched, and a position is an index in it. The good and the bad hint
are the candidates that the user named with `--good` and `--bad`: `line.good` and `line.bad` are their positions, or
None. The search starts at `line.bad_end`, which is the bad hint's position or, without that hint, the last.

A summary is all of a trial that its verdict can depend on, and a signature is a failure without the details that change
from run to run. A fork is a trial that starts from a process which has imported torch, and not in a fresh one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from torchbisect.evidence.failures.signature import Likeness, Signature, likeness, likest
from torchbisect.evidence.flaky_tests import steadiest
from torchbisect.evidence.outputs import Reference, Stdout
from torchbisect.evidence.samples import Samples
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.facts.failures import Nature
from torchbisect.model.plans import Line
from torchbisect.model.trial import Variant

_DEFAULT_RTOL = 1e-6
"""With `--compare` and no `--rtol`, printed numbers that differ by less than this share count as equal."""
_OF_THE_MACHINE = {Nature.NO_GPU, Nature.OLD_DRIVER, Nature.NO_KERNELS}
"""Failures that are due to the machine, and so are no regression."""
_OF_OLD_AGE = {Nature.MISSING_API, Nature.UNSUPPORTED}
"""Failures of a release that is too old for the scenario."""
_FRESH_OUTWEIGHS_FORKS = 1000
"""In choosing the commonest failure, one in a fresh process counts this many times: a fork may fail by itself."""

_SummariesByPosition = dict[int, Counter[Summary]]
"""The trials that could be tested, newest position first."""
_FailedTests = tuple[tuple[str, Signature], ...]
"""The name of each test, with its failure."""


@dataclass(frozen=True)
class Bug:
    """What the bad end shows: a failure, output that `--match` fits, or output unlike the reference."""

    signature: Signature | None = None
    reference: Reference | None = None
    """With `--compare`, the output of the good end."""
    tests: _FailedTests = ()
    """The tests of a suite that are the bug."""
    in_import: bool = False
    """Whether the bug shows before `import torch` has finished."""
    on_gpu: bool = False
    """Whether a pass must have used the GPU."""
    tests_inside: frozenset[str] = frozenset()
    """Where one of `tests` is a file or a class that cannot be loaded: its tests that always pass at the good end."""

    def verdict(self, summary: Summary) -> Verdict:
        """Judge one trial: bad if it shows this bug, good if it passes, and otherwise untestable."""
        if summary.untestable:
            return Verdict.UNTESTABLE
        if summary.matched:
            return Verdict.BAD
        if self.likeness(summary) is Likeness.SAME:
            # One hang or crash looks like another, but this one may have come before the scenario did anything.
            if summary.import_failed and not self.in_import:
                return Verdict.UNTESTABLE
            return Verdict.BAD
        if self._why_no_pass(summary):
            return Verdict.UNTESTABLE
        if self.reference and self.reference.difference(summary.stdout):
            return Verdict.BAD
        return Verdict.GOOD

    def left_broken(self, summary: Summary) -> str:
        """Say why a pass is no cure, if the bug's test file now loads but one of its `tests_inside` fails. Else "".

        A trial with a patch or a run-time switch then counts as untestable. An unchanged release still counts as good.
        """
        for name, signature in summary.failed_tests:
            if name in self.tests_inside:
                return f"{name} is loaded, but fails: {signature}"
        return ""

    def reason(self, summary: Summary) -> str:
        """Return why an untestable trial is untestable."""
        if summary.untestable:
            return summary.untestable
        if self.likeness(summary) is Likeness.SAME:
            return f"{self.failure(summary)}, while importing torch"
        return self._why_no_pass(summary)

    def failure(self, summary: Summary) -> Signature | None:
        """Return a trial's failure. In a suite it is that of the bug's test, rather than of the first to fail.

        None if the trial did not fail.
        """
        failed = dict(summary.failed_tests)
        for name, _ in self.tests:
            if name in failed:
                return failed[name]
        return summary.signature

    def likeness(self, summary: Summary) -> Likeness:
        """Return how similar a trial's failure is to the bug.

        In a suite, the most similar of the bug's tests counts.
        """
        if self.signature is None or summary.signature is None:
            return Likeness.DIFFERENT
        failed = dict(summary.failed_tests)
        if not (self.tests and failed):
            return likeness(self.signature, summary.signature)
        return likest({likeness(signature, failed[name]) for name, signature in self.tests if name in failed})

    def _why_no_pass(self, summary: Summary) -> str:
        """Return why a trial that does not show the bug is no pass either, or nothing if it is one."""
        # In a suite, other tests than the bug's may fail.
        if summary.signature and not (self.tests and summary.failed_tests):
            return summary.signature.with_output
        unpassed = [name for name, _ in self.tests if not summary.passed(name)]
        if unpassed:
            failed = dict(summary.failed_tests)
            failures = [failed[name] for name in unpassed if name in failed]
            if failures:
                return str(failures[0])
            return f"{unpassed[0]} did not run"
        if self.reference:
            doubt = self.reference.doubt(summary.stdout)
            if doubt:
                return doubt
        if self.on_gpu and summary.used_gpu is False:
            return "fell back to the CPU"
        return ""


def find_bug(line: Line, samples: Samples, admitted: Callable[[Summary], bool]) -> Bug:
    """Work out the bug from the trials along a line: the bad hint's failure, or else the newest.

    `admitted` tells whether a trial counts. It refuses the kinds of cheap trial, such as forks, that proved misleading.
    """
    criterion = samples.question.criterion
    if criterion.compare:
        outputs = reference_outputs(line, samples)
        if not outputs:
            return Bug()
        rtol = _DEFAULT_RTOL if criterion.rtol is None else criterion.rtol
        return Bug(reference=Reference(outputs, rtol, criterion.atol))
    if criterion.metric:
        return Bug()  # No failure is the bug: trials are judged by their values.

    by_position = _summaries_by_position(line, samples, admitted)
    failures = dict(_failures(line, by_position, matching=bool(criterion.match)))
    if not failures:
        # The bug has not shown yet. If any trial used the GPU, one that fell back to the CPU must not count as a pass.
        return Bug(on_gpu=any(summary.used_gpu for summaries in by_position.values() for summary in summaries))
    example, tests = _defining_failure(line, samples, by_position, failures)
    if criterion.match:
        signature = None  # The pattern alone says what the bug is.
    elif tests:
        _, signature = tests[0]
    else:
        signature = example.signature
    return Bug(
        signature,
        tests=tests,
        in_import=example.import_failed,
        on_gpu=bool(example.used_gpu),
        tests_inside=_tests_inside(tests, line, samples),
    )


def _tests_inside(tests: _FailedTests, line: Line, samples: Samples) -> frozenset[str]:
    """Where the bug is that a test file or class cannot be loaded, return the tests in it that ought to pass.

    They are those that always pass at the good hint or, if none passes there, at the oldest candidate where one does.
    The set is empty if `tests` are single tests, since no name then begins with theirs and `::`.
    """
    prefixes = tuple(f"{name}::" for name, _ in tests)
    if not prefixes:
        return frozenset()
    positions = sorted(samples.positions(line), key=lambda position: (position != line.good, position))
    for position in positions:
        sample = samples.of(Variant(line.candidates[position]))
        summaries = list(sample.summaries) if sample else []
        passed = {name for summary in summaries for name in summary.passed_tests if name.startswith(prefixes)}
        if passed:
            return frozenset(passed - {name for summary in summaries for name, _ in summary.failed_tests})
    return frozenset()


def testable_end(line: Line, samples: Samples, start: int, toward: int) -> int | None:
    """Move an end of the line inward, by minor releases, to the first that may give an output or a metric to compare.

    It passes over a release that cannot be built, or whose trials all failed. The walk begins at `start` and stops
    short of `toward`, the other end, unless the two are one position. Return None if it passes over every release.
    """
    positions: Iterable[int]
    if start == toward:
        positions = [start]
    elif start < toward:
        positions = range(start, toward)
    else:
        positions = range(start, toward, -1)
    for position in positions:
        if position != start and not line.opens[position]:  # It is a patch release, and not the first of its minor.
            continue
        candidate = line.candidates[position]
        sample = samples.of(Variant(candidate))
        summaries = list(sample.summaries) if sample else []
        only_fails = bool(summaries) and all(summary.untestable or summary.signature for summary in summaries)
        if not only_fails and candidate not in samples.unbuildable:
            return position
    return None


def good_end(line: Line, samples: Samples) -> int | None:
    """Return the position that outputs and metrics are compared with, or None if no candidate can serve.

    It is the good hint, or else the end of the line opposite the bad end, moved inward past what cannot be tested.
    """
    if line.good is not None:
        start = line.good
    elif line.bad_end == 0:
        start = line.last
    else:
        start = 0
    return testable_end(line, samples, start, line.bad_end)


def reference_outputs(line: Line, samples: Samples) -> list[Stdout]:
    """Return the standard output of each passing trial at the good end."""
    end = good_end(line, samples)
    if end is None:
        return []
    sample = samples.of(Variant(line.candidates[end]))
    if sample is None:
        return []
    summaries = sample.summaries.elements()
    return [summary.stdout for summary in summaries if not summary.untestable and not summary.signature]


def _summaries_by_position(line: Line, samples: Samples, admitted: Callable[[Summary], bool]) -> _SummariesByPosition:
    """Gather the testable trials along a line, less those that ran only some tests of a suite.

    A release that cannot be tested is tried again as its fallback: with an older Python, and packages of its own time.
    So if the bad hint has no testable trial, those of its fallback are taken.
    """
    by_position: _SummariesByPosition = {}
    for position in samples.positions(line):
        combinations = [line.candidates[position]]
        if position == line.bad and position in line.fallback_at:
            combinations.append(line.fallback_at[position])
        for combination in combinations:
            sample = samples.of(Variant(combination))
            if sample is None or by_position.get(position):  # Skip the fallback if the hint itself gave some trials.
                continue
            by_position[position] = Counter()
            for summary, times in sample.summaries.items():
                if admitted(summary) and not summary.untestable and not summary.only_tests:
                    by_position[position][summary] = times
    return by_position


def _failures(line: Line, by_position: _SummariesByPosition, *, matching: bool) -> Iterator[tuple[int, Summary]]:
    """Yield the commonest failure at the bad hint, then at each other position that has one, newest first.

    With `matching`, the user gave `--match`, and the trials that it fits are the failures. The order of the other
    positions is that of `by_position`.
    """
    passing = [
        position for position, summaries in by_position.items() if any(not summary.signature for summary in summaries)
    ]
    bad_hint_first = sorted(by_position, key=lambda position: position != line.bad)  # False sorts before True.
    for position in bad_hint_first:
        is_hint = position == line.bad
        before_every_pass = line.ordered and bool(passing) and position < min(passing)
        weights: Counter[Signature | None] = Counter()
        examples: dict[Signature | None, Summary] = {}
        for summary, times in by_position[position].items():
            if matching:
                may_be_the_bug = summary.matched
            else:
                may_be_the_bug = _may_be_the_bug(summary, is_hint=is_hint, before_every_pass=before_every_pass)
            if may_be_the_bug:
                is_fork = bool(summary.parent)
                weights[summary.signature] += times if is_fork else times * _FRESH_OUTWEIGHS_FORKS
                examples.setdefault(summary.signature, summary)
        if weights:
            [(commonest, _)] = weights.most_common(1)
            yield position, examples[commonest]


def _may_be_the_bug(summary: Summary, *, is_hint: bool, before_every_pass: bool) -> bool:
    """Whether a trial failed in a way that can be a regression. At the bad hint, any failure can."""
    if summary.signature is None:
        return False
    if is_hint:
        return True
    nature = summary.signature.nature
    too_old_for_the_scenario = before_every_pass and (summary.import_failed or nature in _OF_OLD_AGE)
    return nature not in _OF_THE_MACHINE and not too_old_for_the_scenario


def _defining_failure(
    line: Line, samples: Samples, by_position: _SummariesByPosition, failures: dict[int, Summary]
) -> tuple[Summary, _FailedTests]:
    """Choose the failure that is the bug, and return it with its failing tests.

    The bad hint's failure is taken if it has one. Otherwise the newest is, except that in a suite a failure of a test
    that passes elsewhere is preferred. Other yanked releases come last: one may be broken in a way of its own.
    """
    positions = list(failures)
    if line.yanked:
        yanked = {position for position in positions if line.candidates[position].value(line.axis) in line.yanked}
        positions.sort(key=lambda position: position in yanked and position != line.bad)
    if positions[0] == line.bad:
        positions = positions[:1]
    for position in positions:
        if samples.question.allows_for_flakiness:
            failed = _failed_in_any_run(failures[position], by_position[position])
            regressed = _regressed_tests(line, by_position, position, failed)
            chosen = steadiest(dict(regressed), line, samples, line.candidates[position])
            tests = tuple((name, signature) for name, signature in regressed if name in chosen)
        else:
            tests = _regressed_tests(line, by_position, position, failures[position].failed_tests)
        if tests:
            return failures[position], tests
    first = failures[positions[0]]
    return first, first.failed_tests


def _failed_in_any_run(example: Summary, summaries: Iterable[Summary]) -> _FailedTests:
    """Return the failing tests of a candidate's commonest failure, then those that fail only in other fresh runs."""
    failed = dict(example.failed_tests)
    for summary in summaries:
        if not summary.parent and summary.matched == example.matched:
            for name, signature in summary.failed_tests:
                failed.setdefault(name, signature)
    return tuple(failed.items())


def _regressed_tests(
    line: Line, by_position: _SummariesByPosition, position: int, failed_tests: _FailedTests
) -> _FailedTests:
    """Return those of a candidate's failing tests that pass at the good hint, or else in an earlier candidate."""
    others = [other for other in by_position if other != position]
    at_the_good_hint = [other for other in others if other == line.good]
    earlier = [other for other in others if other < position or not line.ordered]
    for positions in (at_the_good_hint, earlier):
        summaries = [summary for other in positions for summary in by_position[other]]
        regressed = []
        for name, signature in failed_tests:
            if any(summary.passed(name) for summary in summaries):
                regressed.append((name, signature))
        if regressed:
            return tuple(regressed)
    return ()
