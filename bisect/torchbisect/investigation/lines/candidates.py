"""A line's candidates, with the results of the trials of each.

A line is a series of candidate environments along one axis, oldest first, and a position is an index into it. A tally
counts a candidate's good, bad and untestable trials. A fallback is the same release with an older Python or older
packages, which is tried where the candidate is untestable.

A variant is a candidate as the evidence knows it, here with no switch or patch. A fresh trial starts a process of its
own, and a tally's `confirming` trials are the fresh ones in a full environment.
"""

import copy

from torchbisect.evidence.evidence import Evidence
from torchbisect.evidence.statistics.tally import Counts, Tally, Verdict, unrun
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line
from torchbisect.model.trial import Trial, Variant

_UNRUN = unrun()
_RUNS_TO_GIVE_UP_IF_INTERMITTENT = 3
"""With a bug that comes and goes, a candidate is taken as untestable only after this many runs."""


class Candidates:
    """The variant and the tally at each position of a line.

    Where a candidate is untestable and its fallback is not, the fallback takes its place.
    """

    def __init__(self, line: Line, evidence: Evidence) -> None:
        self.line = line
        self.evidence = evidence
        self.provisional = line.two_ends and evidence.question.explains
        """Whether the line is just a good and a bad environment that need no confirming here, because the search for
        the culprit goes on to confirm a pair that differs in less."""
        self.tallies: dict[int, Tally] = {}
        """The tallies of the positions that have a verdict, newest first."""
        self._fallbacks_in_use: dict[int, Combination] = {}
        for position in evidence.samples.positions(line):
            tally = evidence.tally(self[position])
            fallback = line.fallback_at.get(position)
            # `judged` counts the fallback's trials that passed or showed the bug.
            if tally.verdict is Verdict.UNTESTABLE and fallback and evidence.tally(Variant(fallback)).every.judged:
                self._fallbacks_in_use[position] = fallback
                tally = evidence.tally(Variant(fallback))
            if tally.verdict:
                self.tallies[position] = tally

    def __getitem__(self, position: int) -> Variant:
        return Variant(self.at(position))

    def at(self, position: int) -> Combination:
        """Return the combination that stands for a position: its candidate, or its fallback."""
        return self._fallbacks_in_use.get(position, self.line.candidates[position])

    def tally(self, position: int) -> Tally:
        """Return a position's tally, which is empty if it has no verdict yet."""
        return self.tallies.get(position, _UNRUN)

    def having(self, verdict: Verdict) -> list[int]:
        """Return the positions that have this verdict, newest first."""
        return [position for position, tally in self.tallies.items() if tally.verdict is verdict]

    def supposing(self, position: int, verdict: Verdict) -> "Candidates":
        """Return a copy in which an unrun position has had one trial with this verdict. The evidence is unchanged."""
        counts = Counts()
        counts.add(verdict)
        tallies = self.tallies | {position: Tally(counts, counts, Counts(), Counts())}
        supposed = copy.copy(self)
        supposed.tallies = dict(sorted(tallies.items(), reverse=True))
        return supposed

    def unrun(self, within: range) -> list[int]:
        """Return the positions in a range that `never-fails` and `always-fails` still need.

        Those are the unrun ones of `line.required`: chiefly the last candidate, and the first of each minor release.
        """
        return [position for position in self.line.required if position in within and position not in self.tallies]

    def before_giving_up(self, position: int) -> list[Trial]:
        """Return what an untestable position needs if the answer depends on it: a surer trial, or its fallback."""
        evidence = self.evidence
        tally = self.tally(position)
        runs_needed = _RUNS_TO_GIVE_UP_IF_INTERMITTENT if evidence.intermittent else 1
        # A hopeless failure, such as a missing API, is not caused by a lean environment (one without GPU code), so a
        # fresh process is enough. Any other failure is checked in a full environment, if it may be.
        if tally.hopeless:
            if tally.buildable and tally.fresh.total < runs_needed:
                return [evidence.fresh(self[position])]
            return []
        # Lean runs are enough if none of their failures touched the GPU's code.
        is_settled_lean = tally.fresh.total >= runs_needed and evidence.stands_without_full(self[position])
        if tally.buildable and tally.confirming.total < runs_needed and not is_settled_lean:
            return [evidence.full(self[position])]
        fallback = self.line.fallback_at.get(position)
        if fallback and evidence.tally(Variant(fallback)).verdict is None:
            return [evidence.fresh(Variant(fallback))]
        return []
