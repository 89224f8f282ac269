"""What the evidence proves about a line, and what it still lacks."""

from dataclasses import dataclass, field
from enum import StrEnum

from torchbisect.evidence.evidence import OBSTACLES, Claim, Evidence, Proof
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.lines.bad_end import scan, try_forks
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.investigation.lines.edges import Edge, Step, read_edge
from torchbisect.investigation.planning.omissions import with_yanked
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line, Purpose

_RUNS_TO_ALWAYS_FAIL = 3


class Status(StrEnum):
    FOUND = "found"
    NEVER_FAILS = "never-fails"
    ALWAYS_FAILS = "always-fails"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class LineFinding:
    candidates: Candidates
    status: Status = Status.INCONCLUSIVE
    claim: Claim = field(default_factory=Claim)
    """What is lacking before an edge can be read, or why none can."""
    anchor: int | None = None
    """The bad end."""
    lower: Edge | None = None
    upper: Edge | None = None
    """Read only where the status depends on it: a fix was asked for, or nothing below passes."""
    nearest: int | None = None
    """The working candidate nearest to a bad end that cannot be built."""

    @property
    def line(self) -> Line:
        return self.candidates.line

    @property
    def edges(self) -> list[Edge]:
        return [edge for edge in (self.lower, self.upper) if edge]

    @property
    def finished(self) -> bool:
        return not self.claim.lacking and not any(edge.open or edge.claim.lacking for edge in self.edges)

    @property
    def objection(self) -> str:
        return self.claim.objection or next(filter(None, (edge.claim.objection for edge in self.edges)), "")

    @property
    def boundary(self) -> Step | None:
        if self.status is not Status.FOUND or self.lower is None:
            return None
        # An axis without an order has no fix: the value that passes is the good one, wherever it stands.
        return (self.upper if self.upper and not self.line.ordered else self.lower).step(self.candidates)

    @property
    def wider_line(self) -> Line | None:
        """The line with the yanked releases inside its boundary as candidates, or None if there are none."""
        step = self.boundary
        wider = with_yanked(self.line, step.omitted if step else ())
        return None if wider is self.line else wider

    @property
    def bad_end(self) -> Combination | None:
        return None if self.anchor is None else self.candidates.at(self.anchor)

    @property
    def first_failing(self) -> Combination | None:
        return step.bad if (step := self.boundary) else self.bad_end


def read_line(line: Line, evidence: Evidence) -> LineFinding:
    candidates, hint, ready = Candidates(line, evidence), line.bad, evidence.ready()
    if not ready.holds or ready.verdict:
        return LineFinding(candidates, Status.NEVER_FAILS if ready.verdict else Status.INCONCLUSIVE, ready)
    if hint is not None and line.purpose is Purpose.BOUNDARY and candidates.tally(hint).verdict is Verdict.UNTESTABLE:
        return _without_its_bad_end(candidates, hint)
    failing = candidates.having(Verdict.BAD)
    anchor = hint if hint in failing else next(iter(failing), None)
    if lacking := scan(candidates, anchor):
        return LineFinding(candidates, claim=Claim(lacking))
    if anchor is None:
        return _nothing_fails(candidates)
    unrun_hint = [] if line.good is None or line.good in candidates.tallies else [candidates[line.good]]
    if lacking := [*try_forks(candidates, anchor), *map(evidence.cheapest, unrun_hint)]:
        return LineFinding(candidates, claim=Claim(lacking), anchor=anchor)
    return _around(candidates, anchor)


def _around(candidates: Candidates, anchor: int) -> LineFinding:
    line, evidence = candidates.line, candidates.evidence

    def ending(lower: Edge | None, upper: Edge | None, last: Edge) -> LineFinding | None:
        status = Status.FOUND if last.settled else Status.INCONCLUSIVE
        return (
            None
            if last.settled and last.good is None
            else LineFinding(candidates, status, Claim(), anchor, lower, upper)
        )

    if line.seeks_fix:
        upper = read_edge(candidates, anchor, +1, Proof.CONFIRM, exhaustive=False)
        if found := ending(None, upper, upper):
            return found
    lower = read_edge(candidates, anchor, -1, Proof.CONFIRM, exhaustive=True)
    if found := ending(lower, None, lower):
        return found
    upper = read_edge(candidates, anchor, +1, Proof.REPEAT if line.ordered else Proof.CONFIRM, exhaustive=True)
    if found := ending(lower, upper, upper):
        return found
    lacking = [evidence.fresh(candidates[anchor])] * (_RUNS_TO_ALWAYS_FAIL - evidence.pooled.judged)
    status = Status.INCONCLUSIVE if lacking else Status.ALWAYS_FAILS
    return LineFinding(candidates, status, Claim(lacking), anchor, lower, upper)


def _nothing_fails(candidates: Candidates) -> LineFinding:
    hint, reference = candidates.line.bad, candidates.evidence.bug.reference
    if hint is not None and candidates.tally(hint).verdict is Verdict.UNTESTABLE:
        return _without_its_bad_end(candidates, hint)
    if not candidates.having(Verdict.GOOD):
        objection = "Every candidate that was run is untestable."
    elif reference and reference.empty:
        objection = "--compare had nothing to compare: the scenario prints no steady value on standard output."
    else:
        return LineFinding(candidates, Status.NEVER_FAILS)
    return LineFinding(candidates, claim=Claim(objection=objection))


def _without_its_bad_end(candidates: Candidates, hint: int) -> LineFinding:
    """A failure that is found elsewhere would not be the user's bug. Only what works nearby is of use."""
    evidence, reason = candidates.evidence, candidates.tally(hint).reason
    unbuildable = evidence.samples.unbuildable.get(candidates.at(hint))
    if not unbuildable or unbuildable.rule not in OBSTACLES:
        lacking = candidates.before_giving_up(hint)
        return LineFinding(
            candidates, claim=Claim(lacking, objection="" if lacking else f"The bad end cannot be tested: {reason}")
        )
    objection = f"The bad end cannot run here: {reason}"
    for position in sorted(range(candidates.line.last + 1), key=lambda position: (abs(position - hint), -position)):
        tally = candidates.tally(position)
        if tally.verdict is None or (tally.verdict is Verdict.GOOD and not tally.confirming.good):
            return LineFinding(candidates, claim=Claim([evidence.full(candidates[position])], objection=objection))
        if tally.verdict is Verdict.GOOD:
            return LineFinding(candidates, claim=Claim(objection=objection), nearest=position)
    return LineFinding(candidates, claim=Claim(objection=objection))
