"""What the bug is, and so what each trial means."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchbisect.evidence.failures.signature import Likeness, Signature, likeness
from torchbisect.evidence.outputs import Reference, Stdout
from torchbisect.evidence.samples import Samples
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.facts.failures import Nature
from torchbisect.model.plans import Line
from torchbisect.model.trial import Variant

_DEFAULT_RTOL = 1e-6
_OF_THE_MACHINE = {Nature.NO_GPU, Nature.OLD_DRIVER, Nature.NO_KERNELS}
_OF_OLD_AGE = {Nature.MISSING_API, Nature.UNSUPPORTED}

_Seen = dict[int, Counter[Summary]]
"""The trials that could be tested, by position, newest first."""


@dataclass(frozen=True)
class Bug:
    """What the bad end shows: a failure, output that `--match` fits, or output unlike the reference."""

    signature: Signature | None = None
    reference: Reference | None = None
    tests: tuple[tuple[str, Signature], ...] = ()
    """Of a suite, the tests that are the bug, each with its failure."""
    in_import: bool = False
    """Whether the bug shows before `import torch` has finished."""
    on_gpu: bool = False
    """Whether a pass must have used the GPU."""

    def verdict(self, summary: Summary) -> Verdict:
        if summary.untestable:
            return Verdict.UNTESTABLE
        if summary.matched:
            return Verdict.BAD
        if self.likeness(summary) is Likeness.SAME:
            # One hang or crash looks like another, but this one may have come before the scenario did anything.
            return Verdict.UNTESTABLE if summary.import_failed and not self.in_import else Verdict.BAD
        if self._objection(summary):
            return Verdict.UNTESTABLE
        return Verdict.BAD if self.reference and self.reference.difference(summary.stdout) else Verdict.GOOD

    def reason(self, summary: Summary) -> str:
        """Why an untestable trial is."""
        if not summary.untestable and self.likeness(summary) is Likeness.SAME:
            return f"{self.failure(summary)}, while importing torch"
        return summary.untestable or self._objection(summary)

    def failure(self, summary: Summary) -> Signature | None:
        """Of a suite, that of the bug's test rather than of the first to fail."""
        failed = dict(summary.failed_tests)
        return next((failed[name] for name, _ in self.tests if name in failed), summary.signature)

    def likeness(self, summary: Summary) -> Likeness:
        if self.signature is None or summary.signature is None:
            return Likeness.DIFFERENT
        failed = dict(summary.failed_tests)
        pairs = [(bug, failed[name]) for name, bug in self.tests if name in failed]
        found = {
            likeness(*pair) for pair in (pairs if self.tests and failed else [(self.signature, summary.signature)])
        }
        return next((one for one in (Likeness.SAME, Likeness.DOUBTFUL) if one in found), Likeness.DIFFERENT)

    def _objection(self, summary: Summary) -> str:
        """Why a trial that does not show the bug is no pass either."""
        unpassed = [name for name, _ in self.tests if not summary.passed(name)]
        if summary.signature and not (self.tests and summary.failed_tests):
            return summary.signature.with_output
        if unpassed:
            failed = dict(summary.failed_tests)
            return next((str(failed[name]) for name in unpassed if name in failed), f"{unpassed[0]} did not run")
        if self.reference and (doubt := self.reference.doubt(summary.stdout)):
            return doubt
        return "fell back to the CPU" if self.on_gpu and summary.used_gpu is False else ""


def find_bug(line: Line, samples: Samples, admitted: Callable[[Summary], bool]) -> Bug:
    criterion = samples.question.criterion
    if criterion.compare:
        outputs = reference_outputs(line, samples)
        rtol = _DEFAULT_RTOL if criterion.rtol is None else criterion.rtol
        return Bug(reference=Reference(outputs, rtol, criterion.atol) if outputs else None)
    if criterion.metric:
        return Bug()
    seen = _seen(line, samples, admitted)
    failures = list(_failures(line, seen, matching=bool(criterion.match)))
    if not failures:
        return Bug(on_gpu=any(summary.used_gpu for summaries in seen.values() for summary in summaries))
    if failures[0][0] == line.bad:
        failures = failures[:1]
    regressed = ((summary, _regressed(line, seen, position, summary)) for position, summary in failures)
    shown, tests = next((pair for pair in regressed if pair[1]), (failures[0][1], failures[0][1].failed_tests))
    bug = None if criterion.match else tests[0][1] if tests else shown.signature
    return Bug(bug, tests=tests, in_import=shown.import_failed, on_gpu=bool(shown.used_gpu))


def testable_end(line: Line, samples: Samples, start: int, toward: int) -> int | None:
    """The first position from `start` that is not known to be untestable, stepping by minor releases."""
    step = 1 if toward >= start else -1
    for position in range(start, toward, step) or [start]:
        if position != start and not line.opens[position]:
            continue
        candidate = line.candidates[position]
        sample = samples.of(Variant(candidate))
        fails = (
            sample and sample.summaries and all(summary.untestable or summary.signature for summary in sample.summaries)
        )
        if not fails and candidate not in samples.unbuildable:
            return position
    return None


def good_end(line: Line, samples: Samples) -> int | None:
    """The end that outputs and metrics are compared with: the hint, else the oldest unless that is the bad end."""
    unhinted = line.last if line.bad_end == 0 else 0
    return testable_end(line, samples, unhinted if line.good is None else line.good, line.bad_end)


def reference_outputs(line: Line, samples: Samples) -> list[Stdout]:
    end = good_end(line, samples)
    sample = None if end is None else samples.of(Variant(line.candidates[end]))
    summaries = sample.summaries.elements() if sample else ()
    return [summary.stdout for summary in summaries if not summary.untestable and not summary.signature]


def _seen(line: Line, samples: Samples, admitted: Callable[[Summary], bool]) -> _Seen:
    """Where the bad hint could not be tested, its fallback speaks for it."""
    seen: _Seen = {}
    for position in samples.positions(line):
        fallback = line.fallback_at.get(position) if position == line.bad else None
        variants = map(Variant, filter(None, (line.candidates[position], fallback)))
        for sample in filter(None, map(samples.of, variants)):
            usable = Counter(
                {summary: n for summary, n in sample.summaries.items() if admitted(summary) and not summary.untestable}
            )
            seen[position] = seen.get(position) or usable
    return seen


def _failures(line: Line, seen: _Seen, *, matching: bool) -> Iterator[tuple[int, Summary]]:
    """The commonest failure at the bad hint, then at each that fails for a reason of its own, newest first."""
    passing = [position for position, summaries in seen.items() if any(not summary.signature for summary in summaries)]
    for position in sorted(seen, key=lambda position: position != line.bad):
        named = position == line.bad
        # What fails only before everything that passes is too old for the scenario, and no regression.
        too_old = not named and line.ordered and bool(passing) and position < min(passing)
        weights: Counter[Signature | None] = Counter()
        examples: dict[Signature | None, Summary] = {}
        for summary, times in seen[position].items():
            signature = summary.signature
            nature = signature and signature.nature
            excused = (nature in _OF_THE_MACHINE and not named) or (
                too_old and (summary.import_failed or nature in _OF_OLD_AGE)
            )
            if summary.matched if matching else signature and not excused:
                weights[signature] += times * (1 if summary.parent else 1000)
                examples.setdefault(signature, summary)
        if weights:
            yield position, examples[weights.most_common(1)[0][0]]


def _regressed(line: Line, seen: _Seen, position: int, shown: Summary) -> tuple[tuple[str, Signature], ...]:
    """Those of a suite's failing tests that pass at the good hint, or else in an earlier candidate."""
    earlier = [other for other in seen if other < position or (other != position and not line.ordered)]
    for others in ([line.good] if line.good in seen.keys() - {position} else [], earlier):
        summaries = [summary for other in others if other is not None for summary in seen[other]]
        if tests := tuple(test for test in shown.failed_tests if any(summary.passed(test[0]) for summary in summaries)):
            return tests
    return ()
