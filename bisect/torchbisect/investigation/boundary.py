"""The first stage: where along a line the scenario begins to fail."""

from collections.abc import Iterator
from functools import cached_property

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import Costs, Work
from torchbisect.investigation.lines.choice import along_line
from torchbisect.investigation.lines.finding import LineFinding, Status, read_line
from torchbisect.investigation.lines.first_trial import check_first_trial
from torchbisect.investigation.planning.planner import Planner
from torchbisect.investigation.stage import Findings, Part, Row, Stage, Tools
from torchbisect.investigation.words import axis_name
from torchbisect.model.counting import counted
from torchbisect.model.plans import Line
from torchbisect.model.question import Criterion
from torchbisect.model.trial import Variant

_MOST_NAMED = 8
_DOES = {Verdict.GOOD: "passes", Verdict.BAD: "fails the same way", Verdict.UNTESTABLE: "is untestable"}


class Boundary(Stage):
    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self.main = read_line(findings.lines[-1], findings.evidence)

    @cached_property
    def others(self) -> list[LineFinding]:
        """Lines along other axes, searched because the main one had no boundary, or before it had one."""
        return [self._read(line) for line in dict.fromkeys(self.findings.lines) if line != self.main.line]

    def lacking(self, costs: Costs) -> Work:
        if work := along_line(self.main, costs):
            check_first_trial(self.main.line, self.findings.samples)
        return work

    def plan(self, tools: Tools) -> Line | None:
        line = self._best_line(tools.planner, tools.first)
        while line in self.findings.lines and (wider := self._read(line).wider_line):
            line = wider
        return None if line == self.main.line else line

    def _best_line(self, planner: Planner, first: Line) -> Line:
        """The first line; or if that has no boundary, the first along another open axis that may have one."""
        found = self._read(first)
        if first.two_ends and (line := self._through_an_end(found, planner)):
            found = self._read(line)
        if found.status not in {Status.NEVER_FAILS, Status.ALWAYS_FAILS} or found.line not in self.findings.lines:
            return found.line
        origin = found.bad_end or found.line.candidates[found.line.bad_end]
        for line in planner.further(found.line, origin, fails=found.status is Status.ALWAYS_FAILS):
            other = self._read(line)
            # Values that are only untestable are no boundary, and would hide the axes that come after.
            has_boundary = other.status is Status.FOUND and other.candidates.having(Verdict.GOOD)
            if has_boundary or not other.finished or line not in self.findings.lines:
                return line
        return found.line

    def _through_an_end(self, ends: LineFinding, planner: Planner) -> Line | None:
        """If two ends are not one good and one bad, the line through the end that tells most."""
        step, (good, bad) = ends.boundary, ends.line.candidates
        if (step and step.good) or self.findings.question.criterion.metric or ends.status is Status.INCONCLUSIVE:
            return None
        line = planner.from_ends(None, good if ends.candidates.tally(0).verdict is Verdict.BAD else bad)
        return line if len(line.candidates) > 1 else None

    def _read(self, line: Line) -> LineFinding:
        return self.main if line == self.main.line else read_line(line, self.findings.evidence_on(line))

    def part(self) -> Part:
        rows = [row for found in (self.main, *self.others) for row in rows_along(found, "search")]
        cause = None if self.main.nearest is None else self.main.claim.objection
        return Part(rows=rows, cause=cause, notes=[*self._support(), *self._coverage(), *self._hints()])

    def _support(self) -> Iterator[str]:
        """Where all that was run passes from one release on, and the one before it does not."""
        line, candidates, criterion = self.main.line, self.main.candidates, self.findings.question.criterion
        passing = candidates.having(Verdict.GOOD)
        if not (line.ordered and passing and self.main.finished) or criterion != Criterion():
            return
        first, before = min(passing), candidates.tally(min(passing) - 1)
        if (
            before.every.total
            and sum(at >= first for at in candidates.tallies) == len(passing)
            and line.last in passing
        ):
            oldest, newest = (candidates.at(at).value(line.axis) for at in (first, line.last))
            yield (
                f"It supports {axis_name(line.axis)} >= {oldest}: it passes on the {counted(len(passing), 'release')} "
                f"that ran from there to {newest}, and not on {candidates.at(first - 1).value(line.axis)}."
            )

    def _coverage(self) -> Iterator[str]:
        main, line, candidates = self.main, self.main.line, self.main.candidates
        if main.status in {Status.NEVER_FAILS, Status.ALWAYS_FAILS} and not self.findings.question.criterion.metric:
            unrun = [
                str(one.value(line.axis)) for at, one in enumerate(line.candidates) if at not in candidates.tallies
            ]
            more = f" and {len(unrun) - _MOST_NAMED} more" if len(unrun) > _MOST_NAMED else ""
            if unrun:
                yield f"Not run: {', '.join(unrun[:_MOST_NAMED])}{more}."
            if untestable := len(candidates.having(Verdict.UNTESTABLE)):
                yield f"{untestable} of the candidates are untestable, so this says nothing about them."
            if self.others:
                yield "The open axes were searched one at a time. `bisect matrix` runs every combination."
            elif not line.last:
                yield "There is one combination, so there was nothing to bisect. --good names another."
        if main.status is Status.INCONCLUSIVE and main.lower and not line.two_ends:
            passing = [at for at in candidates.having(Verdict.GOOD) if at < main.lower.bad]
            bad, *good = (self.findings.named(candidates.at(at), line.axis) for at in (main.lower.bad, *passing[:1]))
            yield f"So far, {bad} has failed{f', and {good[0]} has not' if good else ''}."

    def _hints(self) -> Iterator[str]:
        if self.findings.question.criterion.metric and self.main.status is not Status.FOUND:
            return
        for found in (self.main, *self.others):
            line, candidates = found.line, found.candidates
            for at, hint in ((line.good, Verdict.GOOD), (line.bad, Verdict.BAD)):
                if at is not None and line.last and (verdict := candidates.tally(at).verdict) and verdict is not hint:
                    yield f"The {hint} hint, {self.findings.named(candidates.at(at), line.axis)}, {_DOES[verdict]}."


def rows_along(found: LineFinding, stage: str) -> Iterator[Row]:
    candidates = found.candidates
    for position in reversed(candidates.evidence.samples.positions(found.line)):
        for combination in dict.fromkeys((found.line.candidates[position], candidates.at(position))):
            yield Row(stage, Variant(combination), candidates.evidence)
