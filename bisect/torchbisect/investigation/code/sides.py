"""The two sides that the stage compares, and what a trial on one of them means."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchbisect.evidence.evidence import Evidence
from torchbisect.evidence.statistics.rates import passes_to_rule_out
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import summarize
from torchbisect.execution.experiments import Experiments
from torchbisect.model.lock import Lock
from torchbisect.model.trial import Observation, Trial, Variant

_VALUES_FOR_A_SMALL_SHIFT = 3
_PLAIN_RATIO = 3.0


class UndecidedError(Exception):
    """A search came to nothing. The message is a sentence about what was tried."""


class Side(NamedTuple):
    variant: Variant
    lock: Lock
    """The form that its trials ran in."""
    name: str


def verdict_of(observations: Sequence[Observation], good: Side, bad: Side, evidence: Evidence) -> Verdict:
    """Of the runs of one patch, on either side."""
    locks = {side.lock.id: side.lock for side in (good, bad)}
    summaries = [summarize(seen, locks.get(seen.lock, bad.lock), evidence.question) for seen in observations]
    if evidence.question.criterion.metric:
        shift, values = evidence.shift((good.variant, bad.variant)), [one.value for one in summaries]
        if not (shift and values) or None in values:
            return Verdict.UNTESTABLE
        return Verdict.BAD if shift.nearer_after(statistics.median(value or 0 for value in values)) else Verdict.GOOD
    verdicts = set(map(evidence.bug.verdict, summaries))
    return (
        Verdict.BAD if Verdict.BAD in verdicts else Verdict.GOOD if verdicts == {Verdict.GOOD} else Verdict.UNTESTABLE
    )


class Result(NamedTuple):
    verdict: Verdict
    observations: list[Observation]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(seen.id for seen in self.observations)


class Sides:
    def __init__(self, good: Side, bad: Side, evidence: Evidence, experiments: Experiments, *, at_fix: bool) -> None:
        self.at_fix = at_fix
        self.good, self.bad, self.evidence, self.experiments = good, bad, evidence, experiments
        self.after = "torch"
        """The module whose import a patch follows."""
        self.forks = not evidence.shortcuts.forks_dropped

    @property
    def runs(self) -> int:
        """How many it takes for a pass to count."""
        evidence, counts = self.evidence, self.evidence.tally(self.bad.variant).every
        if evidence.question.criterion.metric:
            shift = evidence.shift((self.good.variant, self.bad.variant))
            plain = shift and shift.is_ratio and not 1 / _PLAIN_RATIO < shift.change < _PLAIN_RATIO
            return 1 if plain else _VALUES_FOR_A_SMALL_SHIFT
        return passes_to_rule_out(counts.bad / counts.judged, evidence.question.confidence) if counts.good else 1

    def trial(self, side: Side, *, fresh: bool = False) -> Trial:
        samples = self.evidence.samples
        return Trial(
            samples.scenario.id, side.variant.combination, samples.switches(side.variant), self.forks and not fresh
        )

    def run(self, side: Side, patch: str, folder: Path, *, fresh: bool = False) -> Observation:
        """Once, and not for the log: the patch only looks on, or runs in the scenario's place."""
        return self.experiments.patched(self.trial(side, fresh=fresh), side.lock, patch, folder, self.after)

    def judge(self, side: Side, patch: str, *, fresh: bool = False, folder: Path | None = None) -> Result:
        """As often as a verdict takes. Each trial is logged."""
        seen: list[Observation] = []
        with self.experiments.folder() as empty:
            for _ in range(self.runs):
                seen.append(self.run(side, patch, folder or empty, fresh=fresh))
                self.experiments.journal.append(seen[-1])
                verdict = verdict_of(seen, self.good, self.bad, self.evidence)
                if verdict is not Verdict.GOOD and not self.evidence.question.criterion.metric:
                    break
        return Result(verdict, seen)

    def check(self) -> None:
        """That the bug shows under a patch that does nothing: in forks, or else in fresh processes."""
        while self.judge(self.bad, "pass").verdict is not Verdict.BAD:
            if not self.forks:
                raise UndecidedError("The failure did not show again.")
            self.forks = False
