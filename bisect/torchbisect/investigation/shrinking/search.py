"""The course of one command's shrinking: choose the script to start from, reduce it while there is time, confirm it.

Other searches are replayed from the log after each trial. This one has hundreds of trials, so it is a generator that
waits where it is. It still takes every verdict from the log, and so a repeated command runs no trial twice.

The scenario is the user's script or command, and a trial is one run. The bad side is the environment with the bug, and
the good side one without. A fork is a trial that starts from a parent process, which has imported the libraries.

A failure `is_own_check` if the script itself decides to fail, as with an `assert`, and no library raises it.
"""

import ast
import math
import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from torchbisect.execution.search import Work
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.reducing import UnsettledError, ask_beside
from torchbisect.investigation.shrinking import finishing
from torchbisect.investigation.shrinking.goal import Goal, searched_axes
from torchbisect.investigation.shrinking.lone_name import lone_name
from torchbisect.investigation.shrinking.one_file import NotOneFileError, OneFile, guarded, one_files
from torchbisect.investigation.shrinking.passes.unwrapping import run_loops_once
from torchbisect.investigation.shrinking.preamble import preloaded_imports
from torchbisect.investigation.shrinking.reduction import Candidate, Reduction, WatchingNeededError, edited
from torchbisect.investigation.shrinking.script import Script
from torchbisect.investigation.shrinking.script_block import BlockSide, Requirements, with_script_block
from torchbisect.investigation.shrinking.syntax import parse
from torchbisect.investigation.shrinking.trials import ScriptTrials
from torchbisect.investigation.shrinking.watching import WatchedCopy
from torchbisect.investigation.stage import Findings
from torchbisect.investigation.user_files import opened_names
from torchbisect.model.snippet import Snippet, SnippetState

_Value = TypeVar("_Value")
Waiting = Generator[Work, None, _Value]
"""A step that yields the trials which it lacks, again and again until the log has them, and then returns its result."""

_MOST_UNCHECKED = 4
"""How many scripts may be accepted in a row before the last of them is run on the good side."""
_CANDIDATES_FOR_A_SPARE_SLOT = 2
"""So that a slot has another to go on with while the first candidate, on which all wait, is slow."""
_SHARE_FOR_CLOSING = 0.05
"""The last share of the time is for the few edits that nearly always work, and that the passes may not have reached."""
_SHARE_FOR_OVERTIME = 0.1
"""Those edits may begin this much after the time is up, since the candidate before them may have been slow."""
_SHARE_FOR_A_SLOW_RUN = 0.1
"""A scenario whose run takes more than this share of the time is first tried with each of its loops run once."""


class _GivenUpError(Exception):
    """There is no snippet. The message says why, as the rest of a sentence."""


class ShrinkSearch:
    """Shrinks the scenario for the time that the user allows. `steps` yields the trials that it lacks."""

    def __init__(self, findings: Findings, goal: Goal, begun: Snippet) -> None:
        """`begun` is the record that opened this search. It holds an earlier command's snippet, if there is one."""
        self._findings = findings
        self._goal = goal
        self._trials = ScriptTrials(findings, goal)
        self._opened = opened_names(findings.samples.observations.values())
        """The names of the user's files that the scenario's trials opened."""
        self._deadline = math.inf
        """When the time is up. The clock starts once each side has loaded its libraries."""
        self._defers_good_side = goal.good is not None and not goal.failure.is_own_check
        """A script that still raises a library's error mostly still passes on the good side, so that can wait."""
        self._unchecked = 0
        """How many of the last accepted scripts have not been run on the good side."""
        self.slots = 1
        """How many trials can run side by side."""
        self.result = begun
        """The record to log once `steps` has ended."""
        self.steps = self._run()

    def _run(self) -> Waiting[None]:
        """Take the three steps, and leave in `result` the snippet, or the reason why there is none."""
        try:
            wholes = self._one_files()
            if (yield from self._try_lone_name(wholes[0])):
                self.result = replace(self.result, state=SnippetState.FINISHED, problem="")
                return
            whole, start = yield from self._choose_start(wholes)
            reduction = Reduction(start, has_good_side=self._goal.good is not None, is_late=self._is_late)
            is_finished = yield from self._reduce(reduction)
            state = SnippetState.FINISHED if is_finished else SnippetState.OUT_OF_TIME
            self.result = replace(self.result, state=state, problem="")
            yield from self._confirm(reduction.history, whole)
        except RecursionError:
            self.result = replace(self.result, state=SnippetState.FINISHED, problem="its code is nested too deeply")
        except (NotOneFileError, _GivenUpError) as error:
            state = SnippetState.FINISHED if self._seconds_left > 0 else SnippetState.OUT_OF_TIME
            self.result = replace(self.result, state=state, problem=str(error))

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _is_late(self) -> bool:
        return self._seconds_left < _SHARE_FOR_CLOSING * self._findings.question.shrink_seconds

    def _one_files(self) -> Sequence[OneFile]:
        """Return the ways to write the scenario as one file, in the order to try them."""
        findings = self._findings
        # If the scenario is a test suite, the script runs the first of the tests that show the bug.
        tests = findings.evidence.bug.tests
        return one_files(
            findings.samples.scenario,
            self._goal.example.outcome,
            self._opened,
            tests[0][0] if tests else "",
            findings.question.mounts,
        )

    def _try_lone_name(self, whole: OneFile) -> Waiting[bool]:
        """If the scenario fails at an import or a missing name, try that alone. Return whether it is the snippet."""
        failure = self._goal.failure
        if failure.signature is None or failure.is_own_check or self._goal.operator:
            return False
        text = lone_name(_script_of(whole.text), failure.signature)
        return bool(text) and (yield from self._offer(finishing.formatted(text), "trying the failing name alone"))

    def _choose_start(self, wholes: Sequence[OneFile]) -> Waiting[tuple[OneFile, Script]]:
        """Return the first of the one files, and of its forms, that fails on the bad side as the scenario does.

        Raise _GivenUpError if none does, or if the time runs out first.
        """
        goal = self._goal
        findings = self._findings
        locks = [findings.samples.locks[side.combination] for side in goal.sides]
        if not _fails_in_an_import(goal):
            self._trials.imports = preloaded_imports(_script_of(wholes[0].text), locks)
        yield from self._ask(partial(self._trials.warm_up, self.slots), "loading the libraries on each side")
        self._deadline = time.monotonic() + findings.question.shrink_seconds
        starts = [(whole, script) for whole in wholes for script in self._forms_of(whole)]
        if self.result.script:
            starts.insert(0, (wholes[0], _script_of(self.result.script)))  # Go on from an earlier command's snippet.
        while True:
            for whole, script in starts:
                if self._seconds_left <= 0:
                    raise _GivenUpError("the time ran out before it had failed as one file")
                if (yield from self._ask(partial(self._trials.fails, script), "trying it as one file")):
                    return whole, script
            # No form has failed. If those trials were forks, try all again in fresh processes, which have no parent to
            # import anything ahead.
            if not self._trials.stop_forking():
                raise _GivenUpError("as one file in an empty folder, it does not fail in the same way")
            self._trials.imports = []

    def _forms_of(self, whole: OneFile) -> list[Script]:
        """Return the scripts to start from, in the order to try them. For a slow one, the first runs each loop once."""
        script = _script_of(whole.text)
        if self._goal.example.seconds > _SHARE_FOR_A_SLOW_RUN * self._findings.question.shrink_seconds:
            # The first edit that it proposes takes in all of the loops.
            hurried = edited(script, next(run_loops_once(script)))
            # A check of values may well fail for want of the loops, on the good side too.
            if hurried and not self._goal.failure.is_own_check:
                return [hurried, script]
        return [script]

    def _reduce(self, reduction: Reduction) -> Waiting[bool]:
        """Try candidates until there are none left, and return True; or until the time is spent, and return False."""
        while True:
            best = reduction.best
            count = 1 + _CANDIDATES_FOR_A_SPARE_SLOT * (self.slots - 1)
            lines = finishing.lines_once_formatted(best)
            activity = f"shrinking: {lines} lines, {max(self._seconds_left, 0):.0f} s left"
            is_overdue = self._seconds_left < -_SHARE_FOR_OVERTIME * self._findings.question.shrink_seconds
            try:
                candidates = [] if is_overdue else reduction.upcoming(count)
            except WatchingNeededError:
                # The next edits need to know which statements run, and with what values. One noted run tells that.
                best.watched = yield from self._ask(partial(self._trials.watch, best, WatchedCopy(best)), activity)
                continue
            if self._unchecked and (not candidates or self._unchecked == _MOST_UNCHECKED):
                yield from self._check_good_side(reduction, candidates, activity)
            elif not candidates:
                # `is_closing` says that most edits were skipped for lack of time.
                return not (is_overdue or reduction.is_closing)
            else:
                yield from self._try_first(reduction, candidates, activity)

    def _try_first(self, reduction: Reduction, candidates: Sequence[Candidate], activity: str) -> Waiting[None]:
        """Accept or reject the first candidate. The trials of the others run beside its own."""
        first, *others = self._judgements(candidates, reduction.best)
        if (yield from self._ask(partial(ask_beside, first, others), activity)):
            reduction.accept(candidates[0])
            if self._defers_good_side:
                self._unchecked += 1
        else:
            reduction.reject(candidates[0])

    def _check_good_side(self, reduction: Reduction, candidates: Sequence[Candidate], activity: str) -> Waiting[None]:
        """Run the best script on the good side, where it must pass. The trials of the next `candidates` run beside it.

        If it does not, go back through the scripts that were accepted without that check until one passes, even when
        the time is up: one of them may hold most of the gain. From then on, each script is checked.
        """
        others = self._judgements(candidates[: self.slots - 1], reduction.best)
        for _ in range(self._unchecked):
            forerunner, best = reduction.history[-2:]
            check = partial(self._trials.is_the_bug, best, forerunner)
            if (yield from self._ask(partial(ask_beside, check, others), activity)):
                break
            reduction.go_back()
            self._defers_good_side = False
            others = []
        self._unchecked = 0

    def _judgements(self, candidates: Sequence[Candidate], best: Script) -> list[Callable[[], bool]]:
        """Return for each candidate the question whether it can take the best script's place."""
        judge = self._trials.may_be_the_bug if self._defers_good_side else self._trials.is_the_bug
        return [partial(judge, candidate.script, best) for candidate in candidates]

    def _confirm(self, history: Sequence[Script], whole: OneFile) -> Waiting[None]:
        """Put into `result` a script that also shows the bug by itself, in fresh processes.

        `history` has the accepted scripts, the smallest last. That one is tried, then the middle one, then the first.
        Raise _GivenUpError if none of the three shows it.
        """
        start = _script_of(whole.text)
        positions = sorted({len(history) - 1, len(history) // 2, 0}, reverse=True)
        for script in [history[position] for position in positions]:
            # The later forms put back what the quick trials had supplied: a random seed, and imports.
            for form in dict.fromkeys(finishing.forms(script, start, needs_seed=self._goal.failure.is_own_check)):
                # `guarded` keeps the script from overwriting the user's data files, wherever it is run.
                text = finishing.formatted(guarded(form, self._opened))
                if (yield from self._offer(text, "confirming the snippet")):
                    # `whole.quoted` names the user's data files whose content was written into the script.
                    quotes_data = any(name in text for name in whole.quoted) or finishing.has_new_values(script, start)
                    self.result = replace(self.result, carries_data=quotes_data)
                    return
        raise _GivenUpError("by itself in fresh processes, it does not behave as the scenario does")

    def _offer(self, text: str, activity: str) -> Waiting[bool]:
        """Put a finished text into `result` if it shows the bug by itself, in fresh processes. Return whether so."""
        confirmation = yield from self._ask(partial(self._trials.confirm, text), activity)
        if confirmation is None:
            return False
        requirements = yield from self._ask(self._trials.requirements, "listing the snippet's packages")
        text = self._with_block(text, self._trials.loaded_by(confirmation), requirements)
        self.result = replace(self.result, script=text, carries_data=False, **confirmation._asdict())
        return True

    def _with_block(self, text: str, loaded: set[str], requirements: Requirements) -> str:
        """Return a confirmed text with a block of inline metadata that lists its packages. Its trials `loaded` some."""
        goal = self._goal
        locks = self._findings.samples.locks
        good = BlockSide(goal.good.combination, locks[goal.good.combination]) if goal.good else None
        return with_script_block(
            text,
            BlockSide(goal.bad.combination, locks[goal.bad.combination]),
            good,
            loaded,
            requirements,
            self.result.user_packages,
            culprits=self._findings[Culprit].blame.culprits or (),
            searched=searched_axes(self._findings),
            uploads=self.result.uploads,
            match=self._findings.question.criterion.match,
        )

    def _ask(self, question: Callable[[], _Value], activity: str) -> Waiting[_Value]:
        """Return the answer to a question about trials, once the log has those.

        `UnsettledError` carries a claim, which lists the lacking trials. If it lists none, no trial can help, and this
        raises _GivenUpError.
        """
        while True:
            try:
                return question()
            except UnsettledError as error:
                claim = error.claim
            if not claim.lacking:
                raise _GivenUpError(f"a side can no longer be built: {claim.objection}")
            yield Work(claim.lacking, activity, side_by_side=self.slots > 1)


def _script_of(text: str) -> Script:
    """Return a text as a `Script`, which has no comments and no statement over several lines."""
    return Script(ast.unparse(parse(text)))


def _fails_in_an_import(goal: Goal) -> bool:
    """Whether the bug strikes while a library is imported. A parent process cannot run that import ahead of time.

    `goal.example` is a trial that shows the bug, and a frame is `own` if it is in the user's code.
    """
    frames = [frame for frame in goal.example.outcome.frames if frame.own]
    return bool(frames) and frames[-1].source.lstrip().startswith(("import ", "from "))
