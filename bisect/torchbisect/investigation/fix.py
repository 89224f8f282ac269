"""The later release in which the bug is gone."""

from functools import cached_property

from torchbisect.evidence.evidence import Proof
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.lines.choice import along_edge
from torchbisect.investigation.lines.edges import Step, read_edge
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.lines.omissions import notes_on_omissions
from torchbisect.investigation.stage import Findings, Part, Stage


class Fix(Stage):
    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._main = main = findings[Boundary].main
        self.edge = main.upper if main.line.ordered else None
        if main.status is Status.FOUND and main.line.fix and main.line.ordered and not main.upper:
            assert main.anchor is not None
            # The bug is confirmed at the boundary, so a lean failure will do here.
            self.edge = read_edge(main.candidates, main.anchor, +1, Proof.REPEAT, exhaustive=False)

    def lacking(self, costs: Costs) -> Work:
        return along_edge(self._main.candidates, self.edge, "fix", costs) if self.edge else NO_WORK

    @cached_property
    def _passing(self) -> Step | None:
        step = self.edge and self.edge.step(self._main.candidates)
        return step if step and step.good else None

    @cached_property
    def step(self) -> Step | None:
        """A file's pins of torch's own dependencies do not go to later releases, which may pass for that alone."""
        step, blame = self._passing, self.findings[Culprit].blame
        sheds_pins = step and step.good and step.axis == "torch" and not {*step.bad.packages} <= {*step.good.packages}
        return None if sheds_pins and blame.boundary and blame.culprits != ("torch",) else step

    @property
    def unfixed(self) -> bool:
        """Whether the bad run reaches the line's last candidate."""
        return self.edge is not None and self.edge.settled and self.edge.bad == self._main.line.last

    def part(self) -> Part:
        notes, step, advice = [], self.step, []
        if self._main.status is Status.FOUND and self.edge and not self.edge.settled:
            notes.append("The search for a fix did not finish.")
        if self._passing and not step:
            notes.append("Later releases pass, but with other packages than the bad end's, so no fix is claimed.")
        if step and step.gap:
            notes.append("The releases just before the fix are untestable, so it may lie among them.")
        if step and step.good:
            notes += notes_on_omissions(self._main.line, step)
            advice = [
                f"upgrade to {self.findings.pinned(step.good, step.axis, *self.findings[Culprit].blame.followers)}"
            ]
        return Part(advice=advice, notes=notes)
