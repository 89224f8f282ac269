"""The stage of a search that finds where the scenario (the user's script) begins to fail.

A line is a series of candidate environments along one axis, such as the torch release, and a position is an index into
it. Its boundary is a passing candidate next to a failing one. The hints, or ends, are `--good` and `--bad`. An axis is
open if the options give it several values to search. A tally counts the verdicts of one candidate's trials. A line's
claim has an objection if no further trial can settle it.

`line.good` and `line.bad` are the hints' positions, or None, and `line.bad_end` is the bad hint's or else the last. A
finding is what the trials prove about a line. Its own `bad_end` is the environment that was seen to fail, or None.
"""

from collections.abc import Iterator
from functools import cached_property

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import Costs, Work
from torchbisect.investigation.lines.choice import along_line
from torchbisect.investigation.lines.finding import LineFinding, Status, read_line
from torchbisect.investigation.lines.first_trial import check_first_trial
from torchbisect.investigation.lines.too_old import notes_on_the_floor
from torchbisect.investigation.planning.planner import Planner
from torchbisect.investigation.stage import Findings, Part, Row, Stage, Tools
from torchbisect.investigation.switch_search import SwitchSearch
from torchbisect.investigation.words import axis_name
from torchbisect.model.combination import Combination
from torchbisect.model.counting import counted
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.question import Criterion
from torchbisect.model.trial import Variant

_MOST_NAMED = 8
"""How many of the candidates that were not run are named in the answer's note."""
_VERBS = {Verdict.GOOD: "passes", Verdict.BAD: "fails the same way", Verdict.UNTESTABLE: "is untestable"}
_WITHOUT_A_BOUNDARY = {Status.NEVER_FAILS, Status.ALWAYS_FAILS}


class Boundary(Stage):
    """Searches a line for the two neighbours of which one passes and one fails.

    If the first line has none, it plans lines along the other open axes. `main` is the finding on the latest line.
    """

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.main = read_line(findings.lines[-1], findings.evidence)
        self.failing_good_commit = self._find_failing_good_commit()
        """The good end, if it is the lock file of an earlier commit and has the bug too. The search then ends."""
        if self.failing_good_commit:
            ends = (self.failing_good_commit, self.main.candidates.at(self.main.line.bad_end))
            self.main = read_line(Line(Purpose.BOUNDARY, "", ends, good=0, bad=1), findings.evidence)

    def _find_failing_good_commit(self) -> Combination | None:
        """Return the good end if it was given as `git:REV` and both ends fail. Otherwise return None.

        With a metric no end fails by itself: a verdict only says to which of the two a value is nearer.
        """
        line = self.main.line
        if not self.findings.question.good_commit or line.good is None or self.findings.question.criterion.metric:
            return None
        verdicts = {self.main.candidates.tally(position).verdict for position in (line.good, line.bad_end)}
        if verdicts != {Verdict.BAD}:
            return None
        return self.main.candidates.at(line.good)

    @cached_property
    def others(self) -> list[LineFinding]:
        """The findings on the lines that were searched before the main one."""
        return [self._read(line) for line in dict.fromkeys(self.findings.lines) if line != self.findings.lines[-1]]

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that the main line needs next. Raise InputError if its first trial shows a wrong setup."""
        work = along_line(self.main, costs)
        if work:
            check_first_trial(self.main.line, self.findings.samples)
        return work

    def plan(self, tools: Tools) -> Line | None:
        """Return the line to search next, or None if the main line is still the right one."""
        if self.failing_good_commit:
            return None
        # With only one environment, the line may be that environment with and without a run-time setting.
        line = self.findings[SwitchSearch].line
        if line is None:
            line = self._with_yanked_at_boundary(self._best_line(tools.planner, tools.first))
        if line == self.main.line:
            return None
        return line

    def _best_line(self, planner: Planner, first: Line) -> Line:
        """Return the first line. If that has no boundary, return the first line along another open axis that may."""
        finding = self._read(first)
        if first.two_ends:  # It is only `--good` and `--bad`, which differ along several axes.
            through_an_end = self._line_through_an_end(finding, planner)
            if through_an_end:
                finding = self._read(through_an_end)
        # `findings.lines` are the logged lines. One that is not among them has yet to be searched.
        if finding.line not in self.findings.lines:
            return finding.line
        if finding.status not in _WITHOUT_A_BOUNDARY:
            return self._line_in_its_day(finding, planner) or finding.line

        # Each further line varies one other axis of this environment.
        origin = finding.bad_end or finding.line.candidates[finding.line.bad_end]
        for line in planner.further(finding.line, origin, fails=finding.status is Status.ALWAYS_FAILS):
            other = self._read(line)
            # Values that are only untestable are no boundary, and would hide the axes that come after.
            has_boundary = other.status is Status.FOUND and other.candidates.having(Verdict.GOOD)
            if has_boundary or not other.finished or line not in self.findings.lines:
                return line
        return finding.line

    def _line_in_its_day(self, finding: LineFinding, planner: Planner) -> Line | None:
        """Return the line with the dependencies of its releases' time, if only later releases than both hints pass.

        Today's dependencies may then hide the user's bug. None once that line is known to have no older pass either.
        """
        line = finding.line
        if line.good is None or line.seeks_fix or finding.bad_end is None or finding.status is not Status.FOUND:
            return None
        if _passes_before_the_bug(finding) or finding.candidates.tally(line.good).verdict is not Verdict.BAD:
            return None
        dated = planner.in_its_day(line, finding.bad_end)
        if dated is None or dated not in self.findings.lines:
            return dated
        then = self._read(dated)
        return dated if _passes_before_the_bug(then) or not then.finished else None

    def _with_yanked_at_boundary(self, line: Line) -> Line:
        """Return the line with every yanked release inside its boundary or its fix added as a candidate.

        Yanked releases are no candidates at first, but the bug may have begun or ended in one.
        """
        while line in self.findings.lines:
            wider = self._read(line).wider_line
            if wider is None:
                break
            line = wider
        return line

    def _line_through_an_end(self, ends: LineFinding, planner: Planner) -> Line | None:
        """Return another line to search, if `--good` and `--bad` turned out not to be one pass and one failure.

        It goes through the good end if that fails, and else through the bad end. None means that there is no such line.
        """
        if ends.boundary and ends.boundary.good:
            return None
        # A metric is judged against these two ends, so neither can start a line alone.
        if self.findings.question.criterion.metric or ends.status is Status.INCONCLUSIVE:
            return None
        good_end, bad_end = ends.line.candidates
        good_end_fails = ends.candidates.tally(0).verdict is Verdict.BAD
        line = planner.from_ends(None, good_end if good_end_fails else bad_end)
        if len(line.candidates) <= 1:
            return None
        return line

    def _read(self, line: Line) -> LineFinding:
        """Return what the trials so far prove about a line."""
        if line == self.main.line:
            return self.main
        return read_line(line, self.findings.evidence_on(line))

    def part(self) -> Part:
        """Return the table's rows for every line that was searched, and notes on what the search did not cover."""
        rows = [row for finding in (self.main, *self.others) for row in self._rows(finding)]
        if self.failing_good_commit:
            own_change = (
                f"The lock of commit {self.findings.question.good_commit} fails the same way with today's code, so the "
                "likely cause is the project's own change, and not the update."
            )
            return Part(rows=rows, cause=own_change, headline=own_change)
        cause = None
        if self.main.nearest is not None:
            # The bad end cannot run on this machine, and a candidate near it can. The objection says why it cannot.
            cause = self.main.claim.objection
        notes = [*self._oldest_supported(), *self._what_was_not_run(), *self._progress_so_far(), *self._wrong_hints()]
        notes += self._what_other_dependencies_did()
        if self.main.lower:
            notes += notes_on_the_floor(self.main.candidates, self.main.lower.floor)
        notes += self._tests_left_out()
        return Part(rows=rows, cause=cause, notes=notes)

    def _is_moved_back(self, line: Line) -> bool:
        """Whether a line has `dated` candidates that the search chose, after every release had failed without that."""
        first = self.findings.lines[0]
        return line.candidates[0].dated and not any(candidate.dated for candidate in first.candidates)

    def _rows(self, finding: LineFinding) -> Iterator[Row]:
        """Yield a line's rows. They are set apart if their dependencies are of another time than the main line's."""
        is_moved_back = self._is_moved_back(finding.line)
        change = ""
        if is_moved_back != self._is_moved_back(self.main.line):
            change = "with the dependencies of its time" if is_moved_back else "with today's dependencies"
        for row in rows_along(finding, "search"):
            yield row._replace(change=change)

    def _what_other_dependencies_did(self) -> Iterator[str]:
        """Say how the releases fared with the dependencies that the answer is not about: today's, or their time's."""
        line = self.main.line
        if line.two_ends:
            return
        if self._is_moved_back(line):
            today = self._read(self.findings.lines[0])
            yield (
                "This is with the dependencies of the releases' own time (dated=yes). With today's, "
                f"{self._failure_of(today)}"
            )
            return
        for then in self.others:
            if self._is_moved_back(then.line) and not then.line.two_ends and then.bad_end:
                yield f"With the dependencies of its own time (dated=yes), {self._failure_of(then)}"

    def _failure_of(self, finding: LineFinding) -> str:
        """Say that a line's bad end fails, and with which error."""
        name = self._name(finding, finding.line.bad_end if finding.anchor is None else finding.anchor)
        signature = finding.candidates.evidence.bug.signature
        return f"{name} fails with {signature}" if signature else f"{name} shows the bug too."

    def _tests_left_out(self) -> Iterator[str]:
        """Say so if most trials ran only some tests of the suite."""
        focus = self.main.candidates.evidence.shortcuts.focus
        if focus.is_in_use:
            tests = counted(len(focus.tests), "test")
            yield f"Most trials ran only what broke ({tests}). At both ends that gave the whole suite's verdict."

    def _oldest_supported(self) -> Iterator[str]:
        """Say from which release on the scenario works.

        That is the oldest release that passes, provided that the one just before it was tried, and that every later one
        that was tried passes too, the newest among them.
        """
        line = self.main.line
        candidates = self.main.candidates
        passing = candidates.having(Verdict.GOOD)
        is_about_errors = self.findings.question.criterion == Criterion()  # No --match, --compare or --metric.
        if not (line.ordered and passing and self.main.finished and is_about_errors):
            return
        first = min(passing)
        run_from_there = [position for position in candidates.tallies if position >= first]
        if line.last not in passing or len(run_from_there) != len(passing):
            return
        if not candidates.tally(first - 1).every.total:
            return  # The release before it has no trial.
        before = candidates.at(first - 1).value(line.axis)
        oldest = candidates.at(first).value(line.axis)
        newest = candidates.at(line.last).value(line.axis)
        yield (
            f"It supports {axis_name(line.axis)} >= {oldest}: it passes on the {counted(len(passing), 'release')} "
            f"that ran from there to {newest}, and not on {before}."
        )

    def _what_was_not_run(self) -> Iterator[str]:
        """Say what `never-fails` or `always-fails` does not cover."""
        if self.main.status not in _WITHOUT_A_BOUNDARY or self.findings.question.criterion.metric:
            return
        line = self.main.line
        candidates = self.main.candidates
        unrun = [
            str(candidate.value(line.axis))
            for position, candidate in enumerate(line.candidates)
            if position not in candidates.tallies
        ]
        if len(unrun) > _MOST_NAMED:
            yield f"Not run: {', '.join(unrun[:_MOST_NAMED])} and {len(unrun) - _MOST_NAMED} more."
        elif unrun:
            yield f"Not run: {', '.join(unrun)}."
        if untestable := candidates.having(Verdict.UNTESTABLE):
            yield f"{len(untestable)} of the candidates are untestable, so this says nothing about them."
        if any(not self._is_moved_back(finding.line) for finding in self.others):
            yield "The open axes were searched one at a time. `bisect matrix` runs every combination."
        elif len(line.candidates) == 1:
            yield "There is one combination, so there was nothing to bisect. --good names another."

    def _progress_so_far(self) -> Iterator[str]:
        """Name the nearest failure and pass of a search that has no answer."""
        main = self.main
        if main.status is not Status.INCONCLUSIVE or main.lower is None or main.line.two_ends:
            return
        # `lower.bad` is the oldest position of the failing stretch, as far as that is known.
        failed = self._name(main, main.lower.bad)
        passing = [position for position in main.candidates.having(Verdict.GOOD) if position < main.lower.bad]
        if passing:
            yield f"So far, {failed} has failed, and {self._name(main, max(passing))} has not."
        else:
            yield f"So far, {failed} has failed."

    def _wrong_hints(self) -> Iterator[str]:
        """Name each hint whose verdict is not the one that the user expected."""
        if self.findings.question.criterion.metric and self.main.status is not Status.FOUND:
            return
        for finding in (self.main, *self.others):
            line = finding.line
            if self._is_moved_back(line) or self._is_moved_back(self.main.line):
                continue  # Its ends are not the user's, or the answer is not about its dependencies.
            for position, expected in ((line.good, Verdict.GOOD), (line.bad, Verdict.BAD)):
                if position is None or len(line.candidates) == 1:
                    continue
                verdict = finding.candidates.tally(position).verdict
                if verdict is not None and verdict is not expected:
                    yield f"The {expected} hint, {self._name(finding, position)}, {_VERBS[verdict]}."

    def _name(self, finding: LineFinding, position: int) -> str:
        """Name a candidate by its value on the line's axis, such as `torch 2.5.1`."""
        return self.findings.named(finding.candidates.at(position), finding.line.axis)


def _passes_before_the_bug(finding: LineFinding) -> bool:
    """Whether a line has a boundary with a last good release, and not only a fix."""
    return bool(finding.boundary and finding.boundary.good)


def rows_along(finding: LineFinding, stage: str) -> Iterator[Row]:
    """Yield a table row for each candidate of a line that was tried, oldest first, and for each fallback in use.

    A fallback is the same release with an older Python or older packages, run in place of an untestable candidate.
    """
    candidates = finding.candidates
    for position in reversed(candidates.evidence.samples.positions(finding.line)):
        for combination in dict.fromkeys((finding.line.candidates[position], candidates.at(position))):
            yield Row(stage, Variant(combination), candidates.evidence)
