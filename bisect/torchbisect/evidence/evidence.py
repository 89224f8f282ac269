"""Weighs trials: a variant's verdict, and the trials which that still lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

from torchbisect.evidence.bug import find_bug, good_end, reference_outputs
from torchbisect.evidence.counting import Counting, PlainCounting
from torchbisect.evidence.failures.signature import CRASH, HANG, Likeness
from torchbisect.evidence.repeats import (
    Repeats,
    brief_forks,
    confidence_against_a_rare_start,
    forks_save_time,
    passes_against_a_rare_start,
    repeats_at_a_boundary,
)
from torchbisect.evidence.samples import Sample, Samples
from torchbisect.evidence.shortcuts import assess_shortcuts
from torchbisect.evidence.statistics.rates import Rates, passes_to_rule_out
from torchbisect.evidence.statistics.shifts import Shift
from torchbisect.evidence.statistics.tally import Counts, Judgement, Tally, Verdict, unrun
from torchbisect.evidence.summary import Summary
from torchbisect.facts.failures import Nature
from torchbisect.model.plans import Line
from torchbisect.model.trial import Trial, Variant

OBSTACLES = ("driver", "architecture", "static-cudnn", "static-cuda", "major")
"""The rules under which a combination cannot exist on this machine, however it is resolved."""

_REFERENCE_RUNS = 3
_FAILURES_FOR_A_RATE = {False: 4, True: 7}
"""By whether the bug is intermittent."""
_MOST_TRIALS = 1000
_PASSES_WHILE_WAITING = 4
_CHEAP_TRIALS_TO_DOUBT = 8


class Proof(Enum):
    """How much a verdict must rest on."""

    STEER = auto()
    """One fresh run, unless the bug is intermittent."""
    REPEAT = auto()
    """A pass is repeated until the confidence is reached."""
    CONFIRM = auto()
    """A failure also shows in a full environment, and enough of the passes are fresh."""


@dataclass(frozen=True)
class Claim:
    """Settled when it lacks no trial; it then holds, unless there is an objection."""

    lacking: list[Trial] = field(default_factory=list)
    confidence: float = 1.0
    objection: str = ""
    verdict: Verdict | None = None
    """What the trials so far point to."""
    repeats: tuple[Repeats, ...] = ()
    """Further trials that would make it surer, in the order to run them. It holds without them."""

    @property
    def holds(self) -> bool:
        return not self.lacking and not self.objection

    def wanted(self, slots: int) -> list[Trial]:
        """Return the trials to run now: those that it lacks, and the repeats that so many slots can afford."""
        if self.objection:
            return self.lacking
        for repeats in self.repeats:
            if trials := repeats.affordable(slots):
                # Forks go first: if one fails, the costlier trials would have confirmed the wrong release.
                return trials + self.lacking if repeats.trial.forked else self.lacking + trials
        return self.lacking


class Evidence:
    """A snapshot of the samples, for a bug that a trial either shows or does not. `line` defines the bug."""

    def __init__(self, line: Line, samples: Samples) -> None:
        self.line, self.samples, self.question = line, samples, samples.question
        self.bug = find_bug(line, samples, lambda summary: True)
        self.shortcuts = assess_shortcuts(samples, self.bug)
        if self.shortcuts.forks_dropped or self.shortcuts.lean_dropped:
            self.bug = find_bug(line, samples, self.shortcuts.admits)
        self.counting: Counting = PlainCounting(self.judge, self.shortcuts, trust_lean=self.question.trust_lean)
        """For an answer, the analyzer puts its DataFrame here."""

    def weigh(self, variant: Variant, proof: Proof) -> Claim:
        """The one question that every stage asks."""
        verdict = self.tally(variant).verdict
        if verdict is None:
            claim = Claim([self.fresh(variant)])
        elif verdict is Verdict.BAD:
            claim = self._fails(variant, proof)
        elif verdict is Verdict.UNTESTABLE or (proof is Proof.STEER and not self.intermittent):
            claim = Claim()
        elif proof is Proof.STEER:
            claim = self._passes(variant, proof)
        else:
            claim = replace(self._passes(variant, proof), repeats=self._brief_forks(variant))
        return replace(claim, verdict=verdict)

    def weigh_step(self, good: Variant, bad: Variant, proof: Proof) -> Claim:
        """That the bug is in one and not in the other: `weigh` for both, in the order that costs least."""
        return self._against_a_rare_start(self._weigh_sides(good, bad, proof), good, bad)

    def _weigh_sides(self, good: Variant, bad: Variant, proof: Proof) -> Claim:
        failing, passing = self._fails(bad, proof), self._passes(good, Proof.REPEAT)
        # Passes prove little while the rate is barely known, so measure that first. The full trial will add a failure.
        awaited = not self.intermittent and not failing.holds
        unsure = self.pooled.bad + awaited < _FAILURES_FOR_A_RATE[self.intermittent]
        behind = self.pooled.judged <= self.tally(good).independent.good + 1
        if unsure and (not passing.lacking or behind) and self.tally(bad).every.total < _MOST_TRIALS:
            passing = Claim([self._repeat(bad), *passing.lacking])
        elif passing.holds and (failing.holds or not self.intermittent):
            passing = self._passes(good, Proof.CONFIRM)
        if passing.lacking and awaited:
            # Lean passes go first, while the full environment downloads.
            early = self.lean_counts and self.tally(good).independent.good < _PASSES_WHILE_WAITING
            return Claim(passing.lacking + failing.lacking if early else failing.lacking + passing.lacking)
        return failing if passing.holds and not failing.holds else passing

    def ready(self) -> Claim:
        """That trials can be told good from bad at all. With a verdict, the ends alone have settled the line."""
        if not self.question.criterion.compare:
            return Claim()
        end = good_end(self.line, self.samples)
        if end is None:
            return Claim(objection="No candidate on the good side runs to its end, so there is no output to compare.")
        if (missing := _REFERENCE_RUNS - len(reference_outputs(self.line, self.samples))) > 0:
            return Claim([self.cheapest(Variant(self.line.candidates[end]), forked=False)] * missing)
        if self.bug.reference and not self.bug.reference.usable:
            return Claim(objection="The good end prints a different number of lines on each run. That is noise.")
        return Claim()

    def shift(self, step: tuple[Variant, Variant] | None) -> Shift | None:
        """How a metric changes from good to bad; with no step, between the ends."""
        return None

    def other_shifts(self, good: Variant, bad: Variant) -> Iterator[tuple[Variant, Variant, Shift]]:
        """How it changes before and after a step, as far as the trials at hand show."""
        yield from ()

    def judge(self, sample: Sample, summary: Summary) -> Judgement | None:
        """None for a trial that does not count."""
        if not self.shortcuts.admits(summary):
            return None
        if (verdict := self.bug.verdict(summary)) is not Verdict.UNTESTABLE:
            return Judgement(verdict)
        # What arose in an installed package, a dated version of it might cure.
        signature = summary.signature
        hopeless = not signature or (signature.nature is Nature.MISSING_API and not signature.raiser)
        doubtful = not summary.untestable and self.bug.likeness(summary) is Likeness.DOUBTFUL
        return Judgement(verdict, self.bug.reason(summary), hopeless, doubtful)

    def tally(self, variant: Variant) -> Tally:
        if unbuildable := self.samples.unbuildable.get(variant.combination):
            return unrun(unbuildable.reason, hopeless=unbuildable.rule in OBSTACLES)
        sample = self.samples.of(variant)
        if sample is None:
            return unrun()
        return self.counting.tally(sample)

    @cached_property
    def failing(self) -> list[Tally]:
        """The bad candidates of the line that defines the bug; between two ends, all that is bad."""
        line, positions = self.line, self.samples.positions(self.line)
        candidates = [*(line.candidates[at] for at in positions), *filter(None, map(line.fallback_at.get, positions))]
        tallies = (self.tally(Variant(one)) for one in (self.samples.touched() if line.two_ends else candidates))
        return list({id(tally): tally for tally in tallies if tally.verdict is Verdict.BAD}.values())

    @cached_property
    def pooled(self) -> Counts:
        counts = [tally.independent for tally in self.failing]
        return Counts(good=sum(count.good for count in counts), bad=sum(count.bad for count in counts))

    @cached_property
    def _rates(self) -> Rates:
        return Rates([tally.independent for tally in self.failing])

    def expected_rates(self) -> Rates:
        """For choosing a trial, never for an answer."""
        return Rates([tally.every for tally in self.failing], hopeful=not self.intermittent)

    @cached_property
    def intermittent(self) -> bool:
        return any(tally.every.good for tally in self.failing)

    @property
    def can_fork(self) -> bool:
        return not self.samples.forks_refused and not self.shortcuts.forks.contradicted

    @property
    def forks_help(self) -> bool:
        return self.can_fork and self.shortcuts.forks_vary and not self.shortcuts.forks_dropped

    @property
    def lean_counts(self) -> bool:
        """Whether a fresh lean trial proves as much as a full one, bar the failure that is reported."""
        bug = self.bug.signature
        hidden_by_lean = self.intermittent or (bug is not None and bug.kind in {CRASH, HANG})
        shown = self.shortcuts.lean.shows_bug and not self.shortcuts.lean_dropped
        return self.question.trust_lean or (shown and not hidden_by_lean)

    def cheapest(self, variant: Variant, *, forked: bool | None = None) -> Trial:
        """The cheapest trial that counts."""
        sample = self.samples.of(variant)
        lean = self.question.scout_lean and not self.shortcuts.lean_dropped and not (sample and sample.lean_broke)
        return self._trial(variant, self.forks_help if forked is None else forked, lean)

    def fresh(self, variant: Variant) -> Trial:
        """The cheapest trial whose pass confirms."""
        return self.cheapest(variant, forked=False) if self.lean_counts else self.full(variant)

    def full(self, variant: Variant, *, forked: bool = False) -> Trial:
        """A trial in a full environment, unless `--lean` waives that."""
        return (
            self.cheapest(variant, forked=forked) if self.question.trust_lean else self._trial(variant, forked, False)
        )

    def _trial(self, variant: Variant, forked: bool, lean: bool) -> Trial:
        switches = self.samples.switches(variant)
        return Trial(self.samples.scenario.id, variant.combination, switches, forked, lean, variant.payload)

    def _fails(self, variant: Variant, proof: Proof) -> Claim:
        tally, full = self.tally(variant), proof is Proof.CONFIRM
        if tally.confirming.bad or (tally.fresh.bad and not full and self.lean_counts):
            return Claim()
        if tally.confirming.total and tally.every.total - tally.confirming.total < _CHEAP_TRIALS_TO_DOUBT:
            # Only cheap trials have failed. More of them tell a rare bug from a fault of their own.
            cheap = self.cheapest(variant, forked=self.can_fork and not tally.fresh.bad)
            if cheap.forked or (cheap.lean and tally.every.total < 3 * _CHEAP_TRIALS_TO_DOUBT):
                return Claim([cheap])
        return _more(tally, [self.full(variant) if full else self.fresh(variant)])

    def _passes(self, variant: Variant, proof: Proof) -> Claim:
        tally, confidence = self.tally(variant), self.question.confidence
        doubt = self._rates.doubt(tally.independent.good)
        if doubt > 1 - confidence:
            return _more(tally, [self._repeat(variant)] * (4 if self.forks_help else 1))
        needed = passes_to_rule_out(self.pooled.bad / self.pooled.judged, confidence) if self.pooled.bad else 1
        missing = needed * (proof is Proof.CONFIRM) - (tally.fresh if self.lean_counts else tally.confirming).good
        return _more(tally, [self.fresh(variant)] * missing) if missing > 0 else Claim(confidence=1 - doubt)

    def _against_a_rare_start(self, claim: Claim, good: Variant, bad: Variant) -> Claim:
        """Add the repeats that would rule out a rare failure on the good side. Without them, claim less."""
        question, sample = self.question, self.samples.of(good)
        if not (question.lowest_rate and question.repeat_seconds and sample and good.is_plain):
            return claim
        passes = self.tally(good).every.good
        # A bug that is known to come and go is far likelier to be rarer still, so the search looks harder.
        lowest_rate = question.lowest_rate / 2 if self.intermittent else question.lowest_rate
        confidence = confidence_against_a_rare_start(passes, lowest_rate)
        needed = passes_against_a_rare_start(question.confidence, lowest_rate)

        repeats = []
        if passes < needed and len(sample.observations) < _MOST_TRIALS:
            bad_sample = self.samples.of(bad)
            if self.can_fork and not self.shortcuts.forks.shows_bug and bad_sample:
                # Passes in forks count only once a fork has shown the bug.
                repeats.append(brief_forks(self.cheapest(bad, forked=True), needed - bad_sample.forks, bad_sample))
            forked = self.can_fork and self.shortcuts.forks.shows_bug and forks_save_time(sample)
            trial = self.cheapest(good, forked=True) if forked else self.fresh(good)
            repeats.append(repeats_at_a_boundary(trial, needed - passes, sample, question.repeat_seconds))
        return replace(claim, confidence=min(claim.confidence, confidence), repeats=tuple(repeats))

    def _brief_forks(self, variant: Variant) -> tuple[Repeats, ...]:
        """Return the few seconds of forks that any other pass gets, since a workaround may only make a bug rarer."""
        lowest_rate, sample = self.question.lowest_rate, self.samples.of(variant)
        if not (lowest_rate and sample and variant.is_plain and self.can_fork and self.shortcuts.forks.shows_bug):
            return ()
        if not forks_save_time(sample):
            return ()
        missing = passes_to_rule_out(lowest_rate, self.question.confidence) - sample.forks
        return (brief_forks(self.cheapest(variant, forked=True), missing, sample),)

    def _repeat(self, variant: Variant) -> Trial:
        """The cheapest trial that adds to the confidence."""
        if self.shortcuts.lean.shows_bug and (self.forks_help or self.lean_counts):
            return self.cheapest(variant)
        return self.full(variant, forked=self.forks_help)


def _more(tally: Tally, lacking: list[Trial]) -> Claim:
    if tally.every.total >= _MOST_TRIALS:
        return Claim(objection=f"The failure is too rare to place: {_MOST_TRIALS} trials did not settle it.")
    return Claim(lacking)
