"""Weighs trials: what each combination comes to, and what a claim about it still lacks."""

from dataclasses import dataclass, field
from functools import cached_property

from torchbisect.analysis.evidence import Evidence, Sample
from torchbisect.analysis.judge import find_judge, good_end, reference_outputs
from torchbisect.analysis.scouts import assess_scouts
from torchbisect.analysis.track import Track
from torchbisect.facts.failures import Nature
from torchbisect.inference.rates import Rates, passes_to_rule_out
from torchbisect.inference.tally import Counts, Tally, Verdict, unrun
from torchbisect.model.combination import Combination
from torchbisect.model.trial import Trial

OBSTACLES = ("driver", "architecture", "static-cudnn", "static-cuda", "major")
"""The rules under which a combination cannot exist on this machine, however it is resolved."""

_REFERENCE_RUNS = 3
_FAILURES_FOR_A_RATE = {False: 4, True: 7}
"""By whether the bug is intermittent."""
_MOST_TRIALS = 1000


@dataclass(frozen=True)
class Claim:
    """Settled when nothing more is wanted; it then holds, unless there is an objection."""

    wanted: list[Trial] = field(default_factory=list)
    confidence: float = 1.0
    objection: str = ""

    @property
    def holds(self) -> bool:
        return not self.wanted and not self.objection


class Scale:
    """A snapshot of the evidence, for a bug that a trial either shows or does not. `track` defines the bug."""

    def __init__(self, track: Track, evidence: Evidence) -> None:
        self.track = track
        self.evidence = evidence
        self.question = evidence.question
        self.judge = find_judge(track, evidence, lambda sight: True)
        self.scouts = assess_scouts(evidence, self.judge, evidence.sample(track.line.candidates[track.bad_end]))
        if self.scouts.forks_dropped or self.scouts.lean_dropped:
            self.judge = find_judge(track, evidence, self.scouts.admits)
        self._tallies: dict[Sample, Tally] = {}

    def tally(self, combination: Combination, switches: tuple[str, ...] = ()) -> Tally:
        if unbuildable := self.evidence.unbuildable.get(combination):
            return unrun(unbuildable.reason, hopeless=unbuildable.rule in OBSTACLES)
        sample = self.evidence.sample(combination, switches)
        if sample is None:
            return unrun()
        if sample not in self._tallies:
            self._tallies[sample] = self._count(sample)
        return self._tallies[sample]

    def _count(self, sample: Sample) -> Tally:
        every, independent, confirming = Counts(), Counts(), Counts()
        reason, hopeless, parents = "", False, set()
        for sight, times in sample.sights.items():
            if not self.scouts.admits(sight):
                continue
            verdict = self.judge.verdict(sight)
            every.add(verdict, times)
            full = not sight.lean or self.question.trust_lean
            if full and not sight.parent:
                confirming.add(verdict, times)
            if (full or self.scouts.lean.shows_bug) and (not sight.parent or self.scouts.forks_vary):
                independent.add(verdict, times)
            elif (full or self.scouts.lean.shows_bug) and sight.parent not in parents:
                parents.add(sight.parent)
                independent.add(verdict)
            if verdict is Verdict.UNTESTABLE and not reason:
                reason = self.judge.reason(sight)
                signature = sight.signature
                hopeless = not signature or (signature.nature is Nature.MISSING_API and not _of_a_package(sample))
        return Tally(every, independent, confirming, reason, hopeless=hopeless)

    @cached_property
    def failing(self) -> list[Tally]:
        """The bad candidates of the line that defines the bug, and their bad fallbacks."""
        touched, fallbacks = self.track.touched(self.evidence), self.track.fallbacks
        candidates = [self.track.line.candidates[position] for position in touched]
        candidates += [fallbacks[position] for position in touched if position in fallbacks]
        tallies = {id(tally): tally for tally in map(self.tally, candidates) if tally.verdict is Verdict.BAD}
        return list(tallies.values())

    @cached_property
    def pooled(self) -> Counts:
        counts = [tally.independent for tally in self.failing]
        return Counts(good=sum(count.good for count in counts), bad=sum(count.bad for count in counts))

    @cached_property
    def rates(self) -> Rates:
        return Rates([tally.independent for tally in self.failing])

    @cached_property
    def intermittent(self) -> bool:
        return any(tally.every.good for tally in self.failing)

    @property
    def can_fork(self) -> bool:
        return not self.evidence.forks_refused and not self.scouts.forks.contradicted

    @property
    def forks_help(self) -> bool:
        return self.can_fork and self.scouts.forks_vary and not self.scouts.forks_dropped

    def scout(self, combination: Combination, switches: tuple[str, ...] = (), *, forked: bool | None = None) -> Trial:
        """The cheapest trial that counts."""
        sample = self.evidence.sample(combination, switches)
        lean = self.question.scout_lean and not self.scouts.lean_dropped and not (sample and sample.lean_broke)
        forked = self.forks_help if forked is None else forked
        return Trial(self.evidence.scenario.id, combination, self.evidence.switches(switches), forked, lean)

    def full(self, combination: Combination, switches: tuple[str, ...] = (), *, forked: bool = False) -> Trial:
        return Trial(self.evidence.scenario.id, combination, self.evidence.switches(switches), forked)

    def confirming(self, combination: Combination, switches: tuple[str, ...] = ()) -> Trial:
        if self.question.trust_lean:
            return self.scout(combination, switches, forked=False)
        return self.full(combination, switches)

    def ready(self) -> Claim:
        """That trials can be told good from bad at all."""
        if not self.question.criterion.compare:
            return Claim()
        end = good_end(self.track, self.evidence)
        if end is None:
            return Claim(objection="No candidate on the good side runs to its end, so there is no output to compare.")
        if (missing := _REFERENCE_RUNS - len(reference_outputs(self.track, self.evidence))) > 0:
            return Claim([self.confirming(self.track.line.candidates[end])] * missing)
        if self.judge.reference and not self.judge.reference.usable:
            return Claim(objection="The good end prints a different number of lines on each run. That is noise.")
        return Claim()

    def fails(self, combination: Combination, switches: tuple[str, ...] = ()) -> Claim:
        """That a combination which looks bad shows the bug in a fresh process and a full environment."""
        tally = self.tally(combination, switches)
        return Claim() if tally.confirming.bad else self._more(tally, [self.confirming(combination, switches)])

    def passes(self, combination: Combination, switches: tuple[str, ...] = (), *, fresh: bool = True) -> Claim:
        """That a combination which looks good has passed too often to have the bug."""
        tally, confidence = self.tally(combination, switches), self.question.confidence
        doubt = self.rates.doubt(tally.independent.good)
        if doubt > 1 - confidence:
            return self._more(tally, [self._repeat(combination, switches)] * (4 if self.forks_help else 1))
        needed = passes_to_rule_out(self.pooled.bad / self.pooled.judged, confidence) if self.pooled.bad else 1
        if fresh and (missing := needed - tally.confirming.good) > 0:
            return self._more(tally, [self.confirming(combination, switches)] * missing)
        return Claim(confidence=1 - doubt)

    def weigh(self, combination: Combination, switches: tuple[str, ...] = ()) -> tuple[Verdict | None, Claim]:
        """The verdict on a combination off the line, and what that verdict still lacks."""
        verdict = self.tally(combination, switches).verdict
        if verdict is None:
            return None, Claim([self.confirming(combination, switches)])
        if verdict is Verdict.GOOD:
            return verdict, self.passes(combination, switches, fresh=False)
        return verdict, self.fails(combination, switches) if verdict is Verdict.BAD else Claim()

    def step(self, bad: Combination, good: Combination) -> Claim:
        """That the bug is in `bad` and not in `good`."""
        passing = self.passes(good, fresh=False)
        if not self.forks_help and not (failing := self.fails(bad)).holds:
            return Claim(failing.wanted + passing.wanted) if failing.wanted else failing
        # Passes prove little while the rate is barely known, so measure that first.
        unsure = self.pooled.bad < _FAILURES_FOR_A_RATE[self.intermittent]
        behind = self.pooled.judged <= self.tally(good).independent.good + 1
        if unsure and (not passing.wanted or behind) and self.tally(bad).every.total < _MOST_TRIALS:
            return Claim([self._repeat(bad), *passing.wanted])
        if not passing.holds:
            return passing
        failing = self.fails(bad)
        return self.passes(good) if failing.holds else failing

    def _repeat(self, combination: Combination, switches: tuple[str, ...] = ()) -> Trial:
        """The cheapest trial that adds to the confidence."""
        if not self.forks_help:
            return self.confirming(combination, switches)
        if self.scouts.lean.shows_bug or self.question.trust_lean:
            return self.scout(combination, switches)
        return self.full(combination, switches, forked=True)

    def _more(self, tally: Tally, wanted: list[Trial]) -> Claim:
        if tally.every.total >= _MOST_TRIALS:
            return Claim(objection=f"The failure is too rare to place: {_MOST_TRIALS} trials did not settle it.")
        return Claim(wanted)


def _of_a_package(sample: Sample) -> bool:
    """Whether a failure arose in an installed package, which a dated version of it might cure."""
    return any(not frame.own for observation, _ in sample.observations for frame in observation.outcome.frames[-1:])
