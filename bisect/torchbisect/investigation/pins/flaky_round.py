"""The search for the package whose update made some tests flaky, at a bounded cost.

It runs between the user's good end and the held end, which is their bad end with the earlier culprits held back. Its
bug is the tests that fail there only now and then, so every passing environment needs dozens of runs. Where it can, it
runs only those tests. A round's `blame` is what it has proved.
"""

import itertools
from functools import cached_property

from torchbisect.evidence.statistics.rates import LOWEST_RATE
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.model.combination import Combination

WHOLE_RUNS_OF_A_HELD_END = 4
"""How often the whole suite runs on a held end, to tell the tests that are flaky there from the sound and broken."""
RUNS_TO_SEE_FLAKINESS = 20
"""After this many runs of a test, its failures are taken to be too rare to search for if they are under LOWEST_RATE."""
_MOST_SECONDS = 600.0
"""How long the trials of one round may take together."""


class PackageRound(Culprit):
    """Finds the guilty package but none of its releases, so that it is held at the good end's release.

    A random failure may grow likelier from release to release, and then a few passes of one release prove nothing.
    """

    searches_releases = False


class FlakyRound(PackageRound):
    """Finds the package that made tests flaky, and stops early if that proves hopeless or takes too long."""

    @cached_property
    def is_cut_short(self) -> bool:
        """Whether it runs no more trials, though it has not found the culprit."""
        if self.blame.finished:
            return False
        return self._has_come_to_nothing or self._is_too_rare or self._seconds_spent >= _MOST_SECONDS

    @property
    def _held_end(self) -> Combination:
        return self.main.line.candidates[-1]

    @property
    def _has_come_to_nothing(self) -> bool:
        """Whether the line has ended without a boundary, or no trial can settle which of the suspects is guilty."""
        if self.main.finished and self.main.boundary is None:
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
