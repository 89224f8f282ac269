"""The search for the package whose update made some tests flaky, at a bounded cost.

It runs between the user's good end and the held end, which is their bad end with the earlier culprits held back. Its
bug is the tests that fail there only now and then, so every passing environment needs dozens of runs. Where it can, it
runs only those tests. A round's `blame` is what it has proved, and a step is a passing and a failing combination.
"""

import itertools
from dataclasses import replace
from functools import cached_property

from torchbisect.evidence.statistics.rates import LOWEST_RATE
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import Costs, Work
from torchbisect.investigation.culprit.attribution import hybrid
from torchbisect.investigation.culprit.blame import Blame, blame_of
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.lines.edges import Step
from torchbisect.model.combination import Combination
from torchbisect.model.trial import Variant

WHOLE_RUNS_OF_A_HELD_END = 4
"""How often the whole suite runs on a held end, to tell the tests that are flaky there from the sound and broken."""
RUNS_TO_SEE_FLAKINESS = 20
"""After this many runs of a test, its failures are taken to be too rare to search for if they are under LOWEST_RATE."""
_MOST_SECONDS = 600.0
"""How long the trials of one round may take together."""


class FlakyRound(Culprit):
    """Finds the culprit of flaky tests, and stops early if that proves hopeless or takes too long.

    If it has proved the culprit by then, but not its release, it blames all that changed since the good end's release.
    """

    @cached_property
    def is_cut_short(self) -> bool:
        """Whether it runs no more trials, though it has not found the culprit's release."""
        if self._proved.finished:
            return False
        return self._has_come_to_nothing or self._is_too_rare or self._seconds_spent >= _MOST_SECONDS

    @cached_property
    def blame(self) -> Blame:
        """What it has proved. If it was cut short with a culprit, the step is from the good end to the held one."""
        if not (self.is_cut_short and self._proved.culprits and self.attribution):
            return self._proved
        step = Step(self.main.line.candidates[0], self._held_end, self.attribution.claim.confidence)
        return replace(self._proved, boundary=step, finished=True)

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that are still needed. The guilty package is proved first, in case the time runs out."""
        if self.attribution and self.attribution.claim.holds and not self._proved.finished:
            failing = hybrid(self.attribution.pair, self.attribution.guilty)
            if lacking := self.evidence.weigh_recurrence(Variant(failing)).lacking:
                return Work(lacking, "confirming what makes the tests flaky")
        return super().lacking(costs)

    @cached_property
    def _proved(self) -> Blame:
        return blame_of(self.main, self.attribution, self.narrowed, self._separation)

    @property
    def _held_end(self) -> Combination:
        return self.main.line.candidates[-1]

    @property
    def _has_come_to_nothing(self) -> bool:
        """Whether a line has ended without a boundary, or no trial can settle which of the suspects is guilty."""
        if any(finding.finished and finding.boundary is None for finding in (self.main, *self._searched_lines)):
            return True
        return self.attribution is not None and bool(self.attribution.claim.objection)

    @property
    def _is_too_rare(self) -> bool:
        """Whether the held end has run the bug's tests often, and they have hardly ever failed."""
        verdicts = [self.evidence.bug.verdict(summary) for _, summary in self.findings.samples.seen(self._held_end)]
        failures = verdicts.count(Verdict.BAD)
        runs = failures + verdicts.count(Verdict.GOOD)
        return runs >= RUNS_TO_SEE_FLAKINESS and failures < LOWEST_RATE * runs

    @property
    def _seconds_spent(self) -> float:
        """The time of the scenario's trials since the whole runs of the held end with which the round began."""
        samples = self.findings.samples
        began, _ = samples.whole_runs(self._held_end)[:WHOLE_RUNS_OF_A_HELD_END][-1]
        since = itertools.takewhile(lambda trial: trial is not began, reversed(samples.observations.values()))
        return sum(observation.seconds for observation in since if observation.trial.is_plain)
