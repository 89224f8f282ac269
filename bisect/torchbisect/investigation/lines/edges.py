"""One edge of a bad run: down to the boundary, or up to the fix."""

from dataclasses import dataclass, field

from torchbisect.evidence.evidence import Claim, Proof
from torchbisect.evidence.hangs import weigh_hang
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.model.combination import Combination
from torchbisect.model.plans import OmittedRelease


@dataclass(frozen=True)
class Step:
    """The two sides of a settled edge. `good` is None if nothing on that side passes."""

    good: Combination | None
    bad: Combination
    confidence: float
    gap: tuple[Combination, ...] = ()
    """The untestable candidates between the two, oldest first."""
    axis: str = ""
    """The axis along which no testable candidate lies between the two, if there is one."""
    omitted: tuple[OmittedRelease, ...] = ()
    """The releases between the two that are no candidates, and so were not run."""


@dataclass(frozen=True)
class Edge:
    bad: int
    """The far end of the bad run, as far as it is known."""
    good: int | None = None
    """Set once only untestable positions lie between the two."""
    claim: Claim = field(default_factory=Claim)
    open: range = range(0)
    """Where the run may yet end, walking away from `bad`. The search chooses among them."""
    limited_to: tuple[int, ...] = ()
    """While nothing passes on this side, the open positions that are worth running."""

    @property
    def settled(self) -> bool:
        return not self.open and self.claim.holds

    def step(self, candidates: Candidates) -> Step | None:
        at, axis = candidates.at, candidates.line.axis
        if not self.settled:
            return None
        if self.good is None:
            return Step(None, at(self.bad), 1.0, axis=axis)
        gap = tuple(map(at, range(min(self.good, self.bad) + 1, max(self.good, self.bad))))
        omitted = candidates.line.omitted_between(self.good, self.bad)
        return Step(at(self.good), at(self.bad), self.claim.confidence, gap, axis, omitted)


def read_edge(candidates: Candidates, anchor: int, way: int, proof: Proof, *, exhaustive: bool) -> Edge:
    """Walk up or down from a bad position. Unless `exhaustive`, a bad last candidate ends a side that has no pass."""
    evidence, tally = candidates.evidence, candidates.tally
    end = candidates.line.last if way > 0 else 0
    runs = evidence.counting.bad_runs({position: tally(position).verdict for position in candidates.tallies})
    run = next(run for run in runs if run.first_bad <= anchor <= run.last_bad)
    bad = run.last_bad if way > 0 else run.first_bad
    good = run.good_after if way > 0 else run.good_before
    farthest_bad = runs[-1].last_bad if way > 0 else runs[0].first_bad
    beyond = range(bad + way, end + way, way)

    if good is None:
        if not exhaustive and end not in candidates.tallies:
            return Edge(bad, claim=Claim([evidence.cheapest(candidates[end])]))
        return Edge(bad) if not exhaustive and bad == end else _without_a_pass(candidates, anchor, bad, beyond, proof)
    if farthest_bad != bad and not (lucky := evidence.weigh(candidates[good], Proof.REPEAT)).holds:
        # A pass between two failures either parts two bugs or was luck.
        return Edge(bad, claim=lucky)
    if good != next(position for position in beyond if tally(position).verdict is not Verdict.UNTESTABLE):
        return Edge(bad, open=beyond if farthest_bad == bad else range(bad + way, farthest_bad, way))
    if proof is Proof.CONFIRM and not (hang := weigh_hang(evidence, candidates[bad], candidates[good])).holds:
        return Edge(bad, good, hang)
    if candidates.provisional:
        return Edge(bad, good, evidence.weigh(candidates[good], Proof.STEER))
    gap = [trial for position in range(bad + way, good, way) for trial in candidates.before_giving_up(position)]
    return Edge(bad, good, Claim(gap) if gap else evidence.weigh_step(candidates[good], candidates[bad], proof))


def _without_a_pass(candidates: Candidates, anchor: int, bad: int, beyond: range, proof: Proof) -> Edge:
    evidence = candidates.evidence
    if needed := candidates.unrun(beyond):
        return Edge(bad, open=beyond, limited_to=tuple(needed))
    if beyond and beyond[0] in candidates.tallies:
        lacking = candidates.before_giving_up(beyond[0])
    else:
        # Patch releases may lie between the failure and the untestable x.y.0 that was run.
        unrun = beyond[:1] or candidates.unrun(range(min(anchor, bad), max(anchor, bad)))
        lacking = [evidence.cheapest(candidates[position]) for position in unrun]
    if lacking:
        return Edge(bad, claim=Claim(lacking))
    if proof is Proof.CONFIRM and not (hang := weigh_hang(evidence, candidates[bad], good=None)).holds:
        return Edge(bad, claim=hang)
    return Edge(bad, claim=evidence.weigh(candidates[bad], proof))
