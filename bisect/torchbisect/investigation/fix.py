"""The stage that finds the later release in which the bug is gone.

The main line is the series of candidate releases that was searched for the bug's start. Its bad run is the unbroken
stretch of failing candidates, and the fix is at the upper edge of that run. A step is a failing candidate and its
passing neighbour, and its gap is the untestable releases between them. The culprit is the package whose change causes
the bug.

An edge is settled once it is located and confirmed. If yanked releases then lie inside it, the stage `Boundary` adds
them to the main line, and the search for the fix goes on among them.
"""

import dataclasses
from functools import cached_property

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.lines.choice import along_edge
from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.lines.omissions import notes_on_omissions
from torchbisect.investigation.stage import Findings, Part, Stage
from torchbisect.model.combination import Combination


class Fix(Stage):
    """Searches the main line upward from the bad end, for the first release that passes again."""

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._main = findings[Boundary].main
        self.edge = self._main.fix_edge
        """The upper end of the bad run, or None if no fix is looked for."""

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that locate or confirm the fix. No release is downloaded for it on a guess."""
        if self.edge is None:
            return NO_WORK
        return dataclasses.replace(along_edge(self._main.candidates, self.edge, "fix", costs), likely_next=None)

    @cached_property
    def _step_to_a_pass(self) -> Step | None:
        """The last failing release and the passing one after it, once that is settled."""
        if self.edge is None:
            return None
        step = self.edge.step(self._main.candidates)
        if step is None or step.good is None:
            return None
        return step

    @cached_property
    def step(self) -> Step | None:
        """The two sides of the fix, or None if no fix can be claimed."""
        step = self._step_to_a_pass
        if step is None or step.good is None:
            return None
        # If the bad end came from a file that pins torch's dependencies, later releases run without those pins. They
        # may pass for that reason alone, so a fix is claimed only if torch itself is the culprit.
        drops_pins = step.axis == "torch" and not set(step.bad.packages) <= set(step.good.packages)
        blame = self.findings[Culprit].blame
        if drops_pins and blame.boundary and blame.culprits != ("torch",):
            return None
        return step

    def to_upgrade_to(self, fixed: Combination) -> Combination:
        """Return the combination to advise in place of the first one that passes again: itself, unless it was yanked.

        It is then the nearest later release that passed, or still itself if there is none.
        """
        line = self._main.line
        candidates = self._main.candidates
        oldest_first = [candidates.at(position) for position in sorted(candidates.having(Verdict.GOOD))]
        for combination in oldest_first[oldest_first.index(fixed) :]:
            if combination.value(line.axis) not in line.yanked:
                return combination
        return fixed

    @property
    def unfixed(self) -> bool:
        """Whether the bad run reaches the line's last candidate."""
        return self.edge is not None and self.edge.settled and self.edge.bad == self._main.line.last

    def part(self) -> Part:
        """Advise an upgrade to the fixed release, or say why no fix is claimed."""
        step = self.step
        if self._main.status is Status.FOUND and self.edge and not self.edge.settled:
            return Part(notes=["The search for a fix did not finish."])
        if self._step_to_a_pass and not step:
            note = "Later releases pass, but with other packages than the bad end's, so no fix is claimed."
            return Part(notes=[note])
        if step is None or step.good is None:
            return Part()

        notes = []
        if step.gap:
            notes.append("The releases just before the fix are untestable, so it may lie among them.")
        notes += notes_on_omissions(self._main.line, step)
        # The followers, such as torchvision, are built for one torch and must be upgraded with it.
        followers = self.findings[Culprit].blame.followers
        release = self.findings.name_with_install_command(self.to_upgrade_to(step.good), step.axis, *followers)
        return Part(advice=[f"upgrade to {release}"], notes=notes)
