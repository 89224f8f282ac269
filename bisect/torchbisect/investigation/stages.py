"""The list of stages, and the search that runs them."""

from collections.abc import Hashable
from typing import Any

from torchbisect.evidence.metric import evidence_for
from torchbisect.evidence.samples import Samples
from torchbisect.execution.files import FileStore
from torchbisect.execution.loop import Journal
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.code.stage import Code
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.narration import narration
from torchbisect.investigation.stage import Findings, Stage, Tools
from torchbisect.investigation.workarounds.stage import Workarounds
from torchbisect.model.plans import Plan
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.records import Locked, Result

STAGES: tuple[type[Stage], ...] = (Boundary, Culprit, Workarounds, Fix, Code)
"""The more useful ones come first, so that a budget ends with those."""


class Investigation:
    """Reads the stages anew after every trial, since one can show that an earlier finding was luck."""

    def __init__(
        self, question: Question, tools: Tools, journal: Journal, progress: Progress, files: FileStore | None = None
    ) -> None:
        self._files = files
        self._memo: dict[Hashable, Any] = {}
        self._tools = tools._replace(earlier=journal.records, progress=progress)
        self._journal = journal
        self._progress = progress
        self._samples = Samples(question, journal.records)
        self._plans: list[Plan] = []
        self._log(tools.first)

    def ask(self, costs: Costs) -> Work:
        findings = self._findings()
        for kind in STAGES:
            if work := findings[kind].lacking(costs):
                return work
            if plan := findings[kind].plan(self._tools):
                self._log(plan)
                return self.ask(costs)
        return NO_WORK

    def tell(self, result: Result) -> None:
        self._samples.tell(result)
        if not isinstance(result, Locked):
            self._progress.say(narration(result, self._findings()))

    def _findings(self) -> Findings:
        return Findings(self._plans, self._samples, evidence_for, self._files, self._memo)

    def _log(self, plan: Plan) -> None:
        self._plans.append(plan)
        self._journal.append(plan)
