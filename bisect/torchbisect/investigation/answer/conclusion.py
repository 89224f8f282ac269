"""Puts the findings of a search's stages together, as the values that its answer reports.

A step is a passing and a failing environment next to each other: at the boundary, where the bug began, or at the fix.
The bad end is the failing environment that the search started from. A variant is an environment with any run-time
switches or patch. A shift is the change of a `--metric` between two environments.

The main line is the series of candidate environments that was searched last. The culprits are the packages, or other
axes, whose change causes the bug.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from torchbisect.analysis.search import SearchAnalysis
from torchbisect.analysis.trials import list_trials
from torchbisect.evidence.hangs import is_merely_slow
from torchbisect.evidence.machines import Disagreement
from torchbisect.evidence.statistics.rates import rate_ruled_out
from torchbisect.evidence.statistics.tally import Counts, Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.investigation.answer.table import table_of
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.stage import Findings
from torchbisect.investigation.stages import STAGES
from torchbisect.investigation.words import describe
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.trial import Observation, Variant
from torchbisect.model.versions import parsed
from torchbisect.probe.notebook import CELL


class Cost(NamedTuple):
    """What a search took, over all the logged trials of its scenario."""

    environments: int
    built: int
    trials: int
    downloaded_bytes: int
    seconds: float


class Conclusion:
    """The findings of all stages, put together as the values that an answer reports."""

    def __init__(
        self, findings: Findings, analysis: SearchAnalysis, disagreement: Disagreement | None, log_notes: Sequence[str]
    ) -> None:
        """`findings` were read from `analysis`. `log_notes` say what was skipped or left out of the logs."""
        self.findings = findings
        self.question = findings.question
        self.samples = findings.samples
        self.evidence = findings.evidence
        self.disagreement = disagreement
        """An environment that always failed on one machine and always passed on another, if there is one."""
        self.log_notes = log_notes
        self._judged_trials = analysis.trials
        self.trials = list_trials(self.samples.observations.values(), analysis.trials)
        """A row for each observation, with its verdict if it counts."""

        self.parts = [findings[stage].part() for stage in STAGES]
        """What each stage adds to the answer."""
        self.main = findings[Boundary].main
        """What the trials prove about the main line."""
        self.blame = findings[Culprit].blame
        """Which packages are guilty, and the boundary as far as it was narrowed to them."""
        self.boundary = self.blame.boundary
        self.fix = findings[Fix].step
        self.step = self.boundary or self.fix
        """The step that the answer is about: where the bug began, or where it ended if only that is known."""
        self.status = self.main.status
        if self.main.boundary and not self.boundary:
            # The two ends differ, but the search stopped before it could say in what.
            self.status = Status.INCONCLUSIVE

        self.failing = self.step.bad if self.step else self.main.bad_end
        """The combination whose failure the answer shows."""
        self.example: Observation | None = None
        """The trial that shows that failure best."""
        self.summary: Summary | None = None
        """That trial as it is judged: its failure in one line, and its output."""
        shown = findings[Culprit].example(self.failing)
        if shown:
            self.example, self.summary = shown

        self.sides: tuple[Variant, Variant] | None = None
        """The good and the bad side of the boundary."""
        if self.boundary and self.boundary.good:
            self.sides = (Variant(self.boundary.good), Variant(self.boundary.bad))
        self.shift = self.evidence.shift(self.sides)

    @property
    def is_regression(self) -> bool:
        """Whether the boundary has a good side that passed often enough to rule out the bug there."""
        if self.boundary is None or self.boundary.good is None:
            return False
        return self.boundary.confidence >= self.question.confidence

    @property
    def is_fixed(self) -> bool:
        """Whether a later release passed often enough to be called a fix."""
        return self.fix is not None and self.fix.confidence >= self.question.confidence

    @cached_property
    def packages(self) -> tuple[str, ...]:
        """The packages that were searched, are guilty, or must move with a guilty torch, as torchvision does."""
        axes = {line.axis for line in self.findings.lines if line.axis}
        axes.update(self.blame.culprits or (), self.blame.followers)
        return tuple(sorted(axes - set(AXES)))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each variant that the stages tried."""
        rows = [row for part in self.parts for row in part.rows]
        return table_of(rows, self._judged_trials, self.packages, self._roles())

    def _roles(self) -> dict[Combination, str]:
        """Label the combinations that the answer rests on, such as `first bad`, for the table's column `role`."""
        roles = {}
        if self.boundary:
            if self.main.line.two_ends:
                good_end, bad_end = self.main.line.candidates
                roles[good_end] = "good end"
                roles[bad_end] = "bad end"
            if self.boundary.good:
                roles[self.boundary.good] = "last good"
            roles[self.boundary.bad] = "first bad"
        if self.fix and self.fix.good:
            roles[self.fix.good] = self._role_of_the_fix(self.fix)
        return roles

    def _role_of_the_fix(self, fix: Step) -> str:
        """Label the passing side of a fix. Like the headline, it claims no more than the trials have shown."""
        if not self.is_fixed:
            return "bug not seen"
        if fix.gap or fix.omitted or self.may_hide_a_release(fix):
            return "fixed here at the latest"
        return "fixed"

    def may_hide_a_release(self, step: Step) -> bool:
        """Tell whether a release that the log does not list may lie between a step's two sides."""
        # A log of bisect 0.1.0, known by its lack of `lowest_rate`, does not list the releases that were no candidates.
        return not self.question.lowest_rate and _skips_a_number(step)

    def place(self, combination: Combination | None) -> dict[str, str | None] | None:
        """Give a combination as the JSON does: its value on each axis, and on each of `packages`."""
        if combination is None:
            return None
        return describe(combination, self.samples, self.packages)

    def counts(self, combination: Combination | None) -> Counts:
        """Count the verdicts of a combination's trials that had no switch or patch. For None, all counts are 0."""
        if combination is None:
            return Counts()
        return self.evidence.tally(Variant(combination)).every

    @property
    def confidence(self) -> float | None:
        """The confidence in the step, if it has a passing side."""
        if self.step is None or self.step.good is None:
            return None
        return self.step.confidence

    @property
    def failure_rate(self) -> float | None:
        """The share of the failing combination's trials that showed the bug. None if none was judged."""
        counts = self.counts(self.failing)
        if not counts.judged:
            return None
        return counts.bad / counts.judged

    @property
    def rate_ruled_out(self) -> float | None:
        """The lowest failure rate that the passes rule out: on the good side, or everywhere if nothing fails.

        Everywhere, the candidate with the fewest passes decides. It is None for a metric, without a pass, or if the
        test is known to fail now and then without the bug (`background`).
        """
        if self.question.criterion.metric or self.evidence.background:
            return None
        if self.status is Status.NEVER_FAILS:
            candidates = self.main.candidates
            passes = min(candidates.tally(position).every.good for position in candidates.having(Verdict.GOOD))
        elif self.step:
            passes = self.counts(self.step.good).good
        else:
            passes = 0
        if not passes:
            return None
        return rate_ruled_out(passes, self.question.confidence)

    @property
    def signature(self) -> str | None:
        """The bug in one line: a metric's change, a failure, a difference in the output, or a match in it.

        None if there is no failing trial to describe.
        """
        criterion = self.question.criterion
        bug = self.evidence.bug
        if self.shift and self.failing:
            return f"{criterion.metric} went from {self.shift.before:.4g} to {self.shift.after:.4g}"
        if self.summary is None:
            return None
        if self.status is Status.INCONCLUSIVE and is_merely_slow(self.samples):
            return f"slower than the limit of {self.samples.scenario.timeout:g} s"
        if failure := bug.failure(self.summary):
            # The chain is the user's own lines in the traceback, each as its file, number and text.
            for file, _, _ in failure.chain:
                if notebook_cell := CELL.search(file):
                    return f"{failure.with_output} (in {notebook_cell[1]})"
            return failure.with_output
        if bug.reference:  # The good end's output, for `--compare`.
            difference = bug.reference.difference(self.summary.stdout)
            if difference:
                return str(difference)
        return f"the output matches {criterion.match}"

    @property
    def cost(self) -> Cost:
        """What the search took. Trials that were set aside took their time too."""
        seconds = self.trials["seconds"].sum() + self.trials["build_seconds"].sum()
        return Cost(
            environments=self.trials["lock"].nunique(),
            built=int(self.trials["built"].sum()),
            trials=len(self.trials),
            downloaded_bytes=int(self.trials["downloaded_bytes"].sum()),
            seconds=round(float(seconds), 1),
        )


def _skips_a_number(step: Step) -> bool:
    """Tell whether the versions of a step's sides leave one out, as 2.3.0 and 2.3.2 do, and 2.3.1 and 2.4.0 do not."""
    good, bad = (parsed(side.value(step.axis) or "") if side else None for side in (step.good, step.bad))
    if good is None or bad is None:
        return False
    older, newer = sorted((version.major, version.minor, version.micro) for version in (good, bad))
    major, minor, micro = older
    return newer not in {older, (major, minor, micro + 1), (major, minor + 1, 0), (major + 1, 0, 0)}
