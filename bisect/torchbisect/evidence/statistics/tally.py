"""What the trials of one combination add up to."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """What a trial, or all those of a variant, mean for the search."""

    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"


@dataclass(slots=True)
class Counts:
    """How many trials had each verdict. `other` counts the untestable ones."""

    good: int = 0
    bad: int = 0
    other: int = 0

    @property
    def judged(self) -> int:
        """The trials that were good or bad."""
        return self.good + self.bad

    @property
    def total(self) -> int:
        return self.good + self.bad + self.other

    def add(self, verdict: Verdict, times: int = 1) -> None:
        if verdict is Verdict.GOOD:
            self.good += times
        elif verdict is Verdict.BAD:
            self.bad += times
        else:
            self.other += times


@dataclass(frozen=True, slots=True)
class Tally:
    """The verdicts of one variant's trials, counted four ways, from the most to the least trusting."""

    every: Counts
    """Each trial that counts."""
    independent: Counts
    """Those that add to a rate. Forks that may all be copies of one run count once."""
    fresh: Counts
    """Those in a fresh process."""
    confirming: Counts
    """Those in a fresh process and a full environment."""
    reason: str = ""
    """Why it cannot be built, or why the first untestable trial was."""
    buildable: bool = True
    hopeless: bool = False
    """Whether an older Python or dated packages could not make it testable."""
    doubtful: bool = False
    """Whether it fails in a way that may be the bug in other words."""

    @property
    def verdict(self) -> Verdict | None:
        """Bad if any trial is, else good if no fewer passed than were untestable. None until it has been run."""
        if self.every.bad:
            return Verdict.BAD
        if self.every.good and self.every.good >= self.every.other and self.confirming.good >= self.confirming.other:
            return Verdict.GOOD
        if self.every.other or not self.buildable:
            return Verdict.UNTESTABLE
        return None


def unrun(reason: str = "", *, hopeless: bool = False) -> Tally:
    """Return the tally of a variant that has no trials. With a reason, it cannot be built."""
    return Tally(Counts(), Counts(), Counts(), Counts(), reason, buildable=not reason, hopeless=hopeless)


@dataclass(frozen=True, slots=True)
class Judgement:
    """What one trial counts as. The fields after the verdict describe an untestable one, as those of `Tally` do."""

    verdict: Verdict
    reason: str = ""
    hopeless: bool = False
    doubtful: bool = False
