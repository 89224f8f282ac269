"""The list of stages, and the search that runs them.

A stage is one step of `bisect run`, such as finding the first bad release or the guilty function. Each reads the log,
and says which trials it lacks, or which plan (a record of what it means to try) must be logged first.
"""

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
from torchbisect.investigation.fault.stage import Fault
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.instruments.scouting import Scouting
from torchbisect.investigation.instruments.stage import Instruments
from torchbisect.investigation.narration import narration
from torchbisect.investigation.pins.stage import Pins
from torchbisect.investigation.stage import Findings, Stage, Tools
from torchbisect.investigation.switch_search import SwitchSearch
from torchbisect.investigation.workarounds.stage import Workarounds
from torchbisect.investigation.your_code.stage import YourCode
from torchbisect.model.plans import Plan
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.records import Locked, Result

STAGES: tuple[type[Stage], ...] = (
    SwitchSearch,  # Finds a switch (one of torch's settings) that changes the output or improves the metric.
    Scouting,  # Bisects with a snippet of the failing call, so that a slow script is run only at the boundary.
    Instruments,  # Looks inside a failure that no environment avoids, with special runs such as a sanitizer's.
    Boundary,  # Finds the two neighbouring environments of which one passes and one fails.
    Culprit,  # Finds which of the packages that differ between those two are guilty.
    Pins,  # Finds the versions to hold back so that the failing environment passes.
    YourCode,  # Finds the line of the user's code at which the bug shows.
    Workarounds,  # Tries switches and neighbouring environments that may avoid the bug.
    Fix,  # Finds the first later release that passes again.
    Code,  # Finds the function or operator that changed in the guilty package, and its commit.
    Fault,  # Concludes the cause from what the instruments found.
)
"""The stages in the order in which they run. The more useful come first, so that they are done if `--budget` runs out.
In most searches the first three need no trial."""


class Investigation:
    """The `Search` of `bisect run`: it asks the stages in turn, and the first that wants something gets its way.

    The stages are read anew after every trial, since one can show that an earlier finding was luck.
    """

    def __init__(
        self, question: Question, tools: Tools, journal: Journal, progress: Progress, files: FileStore | None = None
    ) -> None:
        self._files = files
        self._memo: dict[Hashable, Any] = {}
        """What the stages have computed and want to keep from one `Findings` to the next."""
        self._tools = tools._replace(earlier=journal.records, progress=progress)
        self._journal = journal
        self._progress = progress
        self._samples = Samples(question, journal.records)
        self._plans: list[Plan] = []
        self._told: set[str] = set()
        self._log(tools.first)  # The first plan is the first line: the ordered environments to bisect.

    def ask(self, costs: Costs) -> Work:
        """Return the trials that the first unfinished stage lacks, after logging any plan that it needs for that."""
        findings = self._findings()
        for kind in STAGES:
            if work := findings[kind].lacking(costs):
                return work
            if plan := findings[kind].plan(self._tools):
                self._log(plan)
                return self.ask(costs)
            # `older_lock` is set if the packages of the good commit fail too, with today's code.
            if kind is Boundary and findings[Boundary].older_lock:
                break  # No package is at fault, so there is nothing for the later stages to explain.
        return NO_WORK

    def tell(self, result: Result) -> None:
        """Add a result to the evidence, and tell the user of it."""
        self._samples.tell(result)
        # `Locked` only records a trial's exact packages. The trial's outcome follows as a result of its own.
        if not isinstance(result, Locked):
            findings = self._findings()
            self._progress.say(narration(result, findings))
            self._tell_news(findings)

    def _tell_news(self, findings: Findings) -> None:
        """Print each finding once, as soon as there is one."""
        for line in findings[Fault].news():
            if line not in self._told:
                self._told.add(line)
                self._progress.say(line)

    def _findings(self) -> Findings:
        """Return a fresh view of the results so far, in which `findings[kind]` is that stage's reading of them."""
        return Findings(self._plans, self._samples, evidence_for, self._files, self._memo)

    def _log(self, plan: Plan) -> None:
        self._plans.append(plan)
        self._journal.append(plan)
