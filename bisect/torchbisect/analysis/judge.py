"""What the bug is, and so what each trial means."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from torchbisect.analysis.evidence import Evidence, Sight
from torchbisect.analysis.track import Track
from torchbisect.facts.failures import Nature
from torchbisect.inference.outputs import Reference
from torchbisect.inference.signature import Signature, same_bug
from torchbisect.inference.tally import Verdict
from torchbisect.model.question import Criterion

_DEFAULT_RTOL = 1e-6
_OF_THE_MACHINE = {Nature.NO_GPU, Nature.OLD_DRIVER, Nature.NO_KERNELS}
_OF_OLD_AGE = {Nature.MISSING_API, Nature.UNSUPPORTED}


@dataclass(frozen=True)
class Judge:
    criterion: Criterion
    bug: Signature | None = None
    reference: Reference | None = None
    test: str = ""
    """The test of a suite, or the file of tests, in which the bug shows."""
    in_import: bool = False
    """Whether the bug shows before `import torch` has finished."""

    def reason(self, sight: Sight) -> str:
        """Why a trial is untestable, if it is."""
        if not sight.untestable and self._looks_like_the_bug(sight):
            return f"{sight.signature}, while importing torch"
        return sight.untestable or str(sight.signature or f"{self.test} did not run")

    def verdict(self, sight: Sight) -> Verdict:
        if sight.untestable:
            return Verdict.UNTESTABLE
        if sight.matched:
            return Verdict.BAD
        if sight.signature:
            # One hang or crash looks like another, but this one may have come before the scenario did anything.
            too_soon = sight.import_failed and not self.in_import
            return Verdict.BAD if self._looks_like_the_bug(sight) and not too_soon else Verdict.UNTESTABLE
        if self.test and not any(f"{name}::".startswith(f"{self.test}::") for name in sight.passed_tests):
            return Verdict.UNTESTABLE
        return Verdict.BAD if self.reference and self.reference.difference(sight.stdout) else Verdict.GOOD

    def _looks_like_the_bug(self, sight: Sight) -> bool:
        return self.bug is not None and sight.signature is not None and same_bug(self.bug, sight.signature)


def find_judge(track: Track, evidence: Evidence, admitted: Callable[[Sight], bool]) -> Judge:
    criterion = evidence.question.criterion
    if criterion.compare:
        outputs = reference_outputs(track, evidence)
        rtol = _DEFAULT_RTOL if criterion.rtol is None else criterion.rtol
        return Judge(criterion, reference=Reference(outputs, rtol) if outputs else None)
    if criterion.metric:
        return Judge(criterion)
    shown = _bug(track, evidence, lambda sight: admitted(sight) and (sight.matched or not criterion.match))
    if shown is None:
        return Judge(criterion)
    bug = None if criterion.match else shown.signature
    return Judge(criterion, bug=bug, test=shown.failed_test, in_import=shown.import_failed)


def testable_end(track: Track, evidence: Evidence, start: int, toward: int) -> int | None:
    """The first position from `start` that is not known to be untestable, stepping by minor releases."""
    step = 1 if toward >= start else -1
    for position in range(start, toward, step) or [start]:
        if position != start and not track.opens[position]:
            continue
        candidate = track.line.candidates[position]
        sample = evidence.sample(candidate)
        fails = sample and sample.sights and all(sight.untestable or sight.signature for sight in sample.sights)
        if not fails and candidate not in evidence.unbuildable:
            return position
    return None


def good_end(track: Track, evidence: Evidence) -> int | None:
    """The end that outputs and metrics are compared with: the hint, else the oldest unless that is the bad end."""
    unhinted = track.last if track.bad_end == 0 else 0
    return testable_end(track, evidence, unhinted if track.line.good is None else track.line.good, track.bad_end)


def reference_outputs(track: Track, evidence: Evidence) -> list[str]:
    end = good_end(track, evidence)
    sample = None if end is None else evidence.sample(track.line.candidates[end])
    sights = sample.sights.elements() if sample else ()
    return [sight.stdout for sight in sights if not sight.untestable and not sight.signature]


def _bug(track: Track, evidence: Evidence, admitted: Callable[[Sight], bool]) -> Sight | None:
    """The failure at the bad hint, else at the newest candidate that fails for a reason of its own."""
    seen: dict[int, Counter[Sight]] = {}
    for position in track.touched(evidence):
        if sample := evidence.sample(track.line.candidates[position]):
            seen[position] = Counter({s: n for s, n in sample.sights.items() if admitted(s) and not s.untestable})
    passing = [position for position, sights in seen.items() if any(not sight.signature for sight in sights)]
    for position in sorted(seen, key=lambda position: position != track.line.bad):
        named = position == track.line.bad
        # What fails only before everything that passes is too old for the scenario, and no regression.
        too_old = not named and track.ordered and bool(passing) and position < min(passing)
        weights: Counter[Signature] = Counter()
        examples: dict[Signature, Sight] = {}
        for sight, times in seen[position].items():
            if (signature := sight.signature) is None or (signature.nature in _OF_THE_MACHINE and not named):
                continue
            if not (too_old and (sight.import_failed or signature.nature in _OF_OLD_AGE)):
                weights[signature] += times * (1 if sight.parent else 1000)
                examples.setdefault(signature, sight)
        if weights:
            return examples[weights.most_common(1)[0][0]]
    return None
