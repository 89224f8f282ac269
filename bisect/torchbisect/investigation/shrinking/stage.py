"""The stage that shrinks the scenario to a snippet: a few lines that show the same bug by themselves.

The scenario is the user's script or command. A snippet must fail on the bad side, the environment with the bug. It must
pass on the good side, if there is one, and with the patch that cures the scenario, if one was found.
"""

from functools import cached_property

from msgspec.structs import replace

from torchbisect.execution.files import FileStore
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.code.reproducer import SCRIPT
from torchbisect.investigation.code.stage import EMPTY_CODE, Code
from torchbisect.investigation.shrinking.finishing import code_lines
from torchbisect.investigation.shrinking.goal import Goal, goal_of
from torchbisect.investigation.shrinking.script_block import without_script_block
from torchbisect.investigation.shrinking.search import ShrinkSearch
from torchbisect.investigation.shrinking.uploads import upload_days
from torchbisect.investigation.stage import AnswerFile, Findings, Part, Stage, Tools
from torchbisect.model.counting import counted
from torchbisect.model.digest import digest
from torchbisect.model.snippet import Snippet, SnippetState
from torchbisect.model.trial import Variant


class Shrink(Stage):
    """Shrinks the scenario, unless an earlier stage has found one call that shows the bug.

    It logs a `Snippet` when it begins and when it ends. The answer shows the script only if logged trials confirm it.
    """

    keys = ("code",)

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        question = findings.question
        self.goal = goal_of(findings) if question.explains and question.shrink_seconds else None
        """What a snippet must do. None with `--no-explain` or `--shrink 0`, or if this bug is not one to shrink."""
        self._sought = ""
        """A digest of what is to be shrunk, by which the records of this same task are found in the log."""
        if self.goal:
            sides = (self.goal.bad, self.goal.good, self.goal.patch, self.goal.operator)
            self._sought = digest(question.scenarios[0].id, question.criterion, question.switches, sides)
        records = [record for record in findings.plans(Snippet) if record.sought == self._sought]
        self._record = records[-1] if records else None

    def lacking(self, costs: Costs) -> Work:
        """Let the search go on until it lacks a trial."""
        search = self._search()
        if self.goal is None or search is None:
            return NO_WORK
        search.slots = costs.slots_for(self.goal.example)
        return next(search.steps, NO_WORK)

    def plan(self, tools: Tools) -> Snippet | None:
        """Return the record that opens the search, or its result. None if there is no search under way."""
        if self.goal and self._record is None:
            return self._begin(self.goal, tools)
        search = self._search()
        return search.result if search else None

    def _begin(self, goal: Goal, tools: Tools) -> Snippet:
        """Return an earlier command's result if that is final. Else return a record that goes on from it."""
        earlier = [record for record in tools.earlier if isinstance(record, Snippet) and record.sought == self._sought]
        if earlier and earlier[-1].state is SnippetState.FINISHED:
            return earlier[-1]
        seconds = self.findings.question.shrink_seconds
        tools.progress.say(f"Shrinking the script for up to {seconds:g} s. --shrink 0 leaves that out.")
        record = earlier[-1] if earlier else Snippet(self._sought)
        if goal.bad.combination.dated:
            lock = self.findings.samples.locks[goal.bad.combination]
            uploads = upload_days(lock, goal.example.attestation.packages, tools.planner.catalog)
            record = replace(record, uploads=uploads)
        return replace(record, state=SnippetState.BEGUN, user_packages=tools.user_packages)

    def _search(self) -> ShrinkSearch | None:
        """Return this command's search, or None unless it is under way. It is kept from one trial to the next."""
        if self.goal is None or self._record is None or self._record.state is not SnippetState.BEGUN:
            return None
        key = (ShrinkSearch, self._sought)
        if key not in self.findings.memo:
            self.findings.memo[key] = ShrinkSearch(self.findings, self.goal, self._record)
        search: ShrinkSearch = self.findings.memo[key]
        return search

    @cached_property
    def script(self) -> str:
        """The snippet, if the log's trials of that very text bear it out. Else ""."""
        goal = self.goal
        record = self._record
        if goal is None or record is None or not record.script:
            return ""
        fails = self._all_ran(record.failing, goal.bad, passed=False)
        passes = goal.good is None or self._all_ran(record.passing, goal.good, passed=True)
        is_cured = not goal.patch or self._all_ran(record.patched, goal.bad, passed=True)
        return record.script if fails and passes and is_cured else ""

    def _all_ran(self, ids: tuple[str, ...], side: Variant, *, passed: bool) -> bool:
        """Whether these trials are in the log, ran the snippet on this side, and all passed or all showed the bug.

        `passed` says which of the two is wanted.
        """
        assert self.goal is not None
        assert self._record is not None
        samples = self.findings.samples
        # The block of metadata is only comments, so a trial may have run the snippet with it or without.
        texts = (self._record.script, without_script_block(self._record.script))
        scripts = {(SCRIPT, FileStore().add(text)) for text in texts}  # A payload lists a file by its name and hash.
        is_right = self.goal.failure.is_passed_by if passed else self.goal.failure.shown_by
        # The same side with a trial's payload (the files that it was given) is the variant under which it was logged.
        right = set()
        for trial_id in ids:
            payload = samples.observations[trial_id].trial.payload if trial_id in samples.observations else None
            sample = samples.of(replace(side, payload=payload)) if payload and scripts & set(payload.files) else None
            right |= {trial.id for trial, summary in (sample.observations if sample else ()) if is_right(summary)}
        return bool(ids) and right >= set(ids)

    def part(self) -> Part:
        """Hand over the snippet, or say why there is none."""
        record = self._record
        if self.goal is None or record is None:
            return Part()
        if not self.script:
            problem = record.problem or "it was stopped"
            if record.state is not SnippetState.FINISHED:
                problem += ". The same command goes on, and --shrink 10m gives it more time"
            return Part(notes=[f"The script was not shrunk: {problem}."])
        caption = self._caption(self.goal, record)
        file = AnswerFile(SCRIPT, self.script, ("code", "reproducer"), "Snippet", caption, posted=True)
        # The file's path goes into the JSON's `code`. If the stage `Code` has not made that object, make an empty one.
        has_code = bool(self.findings[Code].part().json)
        return Part({} if has_code else {"code": {"kind": "undecided", **EMPTY_CODE}}, files=[file])

    def _caption(self, goal: Goal, record: Snippet) -> str:
        """Say what the snippet was seen to do, as the rest of a sentence that begins with its file name."""
        caption = f"fails by itself, in {counted(code_lines(self.script), 'line')}"
        if goal.good:
            caption += ", and passes on the good side"
        if goal.patch:
            caption += " and with the patch"
        caption += "."
        if record.carries_data:
            caption += " It holds values from your script's data: read it before you post it."
        if record.state is not SnippetState.FINISHED:
            caption += " The time ran out; the same command shrinks it further."
        return caption
