"""Which of the things that differ between two ends turn good into bad."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from torchbisect.evidence.evidence import Claim, Evidence, Proof
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.reducing import UnsettledError, minimize, settled
from torchbisect.model.combination import ABSENT, UNORDERED, Combination
from torchbisect.model.plans import Pair
from torchbisect.model.trial import Variant

_TRIED_ALONE = 2


@dataclass(frozen=True)
class Attribution:
    pair: Pair
    claim: Claim = field(default_factory=Claim)
    culprits: tuple[str, ...] = ()
    """Each is needed: without it, the rest passed."""
    inseparable: tuple[tuple[str, str], ...] = ()
    """Suspects that could be neither cleared nor convicted, with the reason."""
    to_narrow: tuple[str, ...] = ()
    """The culprits that have releases of their own to search. Those searches confirm them."""
    followers_cleared: bool = False
    """Whether the bug shows with torch's followers left out."""
    tried: tuple[tuple[frozenset[str], Verdict | None], ...] = ()

    @property
    def guilty(self) -> frozenset[str]:
        """The smallest set that was seen to fail."""
        return frozenset((*self.culprits, *dict(self.inseparable)))

    @property
    def remaining(self) -> list[str]:
        """The suspects that turn a set that passed into the smallest that failed, so that a culprit is among them."""
        every = frozenset(suspect.axis for suspect in self.pair.suspects)
        failing = min((applied for applied, verdict in self.tried if verdict is Verdict.BAD), key=len, default=every)
        passing = [applied for applied, verdict in self.tried if verdict is Verdict.GOOD and applied < failing]
        left = failing - max(passing, key=len, default=frozenset())
        return [suspect.axis for suspect in self.pair.suspects if suspect.axis in left]


def with_needs(pair: Pair, applied: Collection[str]) -> frozenset[str]:
    """These suspects, and all that must come along."""
    found = frozenset(applied)
    more = found.union(*(suspect.needs for suspect in pair.suspects if suspect.axis in found))
    return found if more == found else with_needs(pair, more)


def hybrid(pair: Pair, applied: Collection[str]) -> Combination:
    """The good end, with the bad end's value for each applied suspect. What is no suspect follows torch."""
    applied = with_needs(pair, applied)
    if not applied or len(applied) == len(pair.suspects):
        return pair.bad if applied else pair.good
    combination = pair.bad if "torch" in applied else pair.good
    for suspect in pair.suspects:
        if suspect.axis != "torch":
            combination = combination.at(suspect.axis, suspect.bad if suspect.axis in applied else suspect.good)
    return combination


def without_followers(pair: Pair, applied: Collection[str]) -> Combination:
    return functools.reduce(lambda so_far, name: so_far.at(name, ABSENT), pair.followers, hybrid(pair, applied))


def attribute(pair: Pair, evidence: Evidence) -> Attribution:
    attributing = _Attributing(pair, evidence)
    try:
        found = attributing.conclude()
    except UnsettledError as unsettled:
        found = Attribution(pair, unsettled.claim)
    return replace(found, tried=tuple(attributing.tried.items()))


class _Attributing:
    """Replays one fixed procedure over the evidence, and stops at the first set that is yet to be tried."""

    def __init__(self, pair: Pair, evidence: Evidence) -> None:
        self._pair, self._evidence = pair, evidence
        self.tried: dict[frozenset[str], Verdict | None] = {}

    def conclude(self) -> Attribution:
        pair, tally, guilty = self._pair, self._evidence.tally, self._smallest_failing()
        culprits = sorted(axis for axis in guilty if self._verdict(_without(guilty, axis)) is Verdict.GOOD)
        others = [axis for axis in guilty if axis not in culprits]
        inseparable = tuple((axis, tally(Variant(hybrid(pair, _without(guilty, axis)))).reason) for axis in others)
        to_narrow = tuple(sorted(filter(self._has_releases, culprits), key=lambda axis: axis != "torch"))
        failing = hybrid(pair, guilty) if guilty else pair.bad
        rests = [_without(guilty, axis) for axis in culprits if axis not in to_narrow] if culprits else [[]]
        claims = [self._confirm(failing, hybrid(pair, rest)) for rest in rests]
        cleared = bool(pair.followers) and "torch" in guilty and self._steer(without_followers(pair, guilty))
        confidence = min((claim.confidence for claim in claims), default=1.0)
        claim = Claim(confidence=confidence, repeats=tuple(repeats for claim in claims for repeats in claim.repeats))
        return Attribution(pair, claim, tuple(culprits), inseparable, to_narrow, cleared is Verdict.BAD)

    def _smallest_failing(self) -> list[str]:
        pair = self._pair
        suspects = list(dict.fromkeys([*pair.named, *(pair.loaded or ()), *(one.axis for one in pair.suspects)]))
        alone = pair.named[:_TRIED_ALONE] or ["torch"] * ("torch" in suspects)
        guilty = next(([axis] for axis in alone if self._fails([axis])), None) or minimize(suspects, self._fails)
        seen = []
        # The fault may lie in what a suspect only brought along.
        while guilty not in seen:
            seen.append(guilty)
            for axis in guilty:
                brought = with_needs(pair, guilty) - {axis}
                if brought - with_needs(pair, _without(guilty, axis)) and axis not in with_needs(pair, brought):
                    rest = [other for other in suspects if other in brought]
                    if self._fails(rest):
                        guilty = minimize(rest, self._fails)
                        break
        return guilty

    def _has_releases(self, axis: str) -> bool:
        pair = self._pair
        suspect = next(suspect for suspect in pair.suspects if suspect.axis == axis)
        existing = axis == "torch" and (pair.good.existing or pair.bad.existing)
        searched = axis == self._evidence.line.axis
        return not (searched or existing or axis in UNORDERED or ABSENT in {suspect.good, suspect.bad})

    def _confirm(self, bad: Combination, good: Combination) -> Claim:
        """Between two ends no pair has been confirmed yet. Along a line, only the passes are new."""
        if self._evidence.line.two_ends:
            return settled(self._evidence.weigh_step(Variant(good), Variant(bad), Proof.CONFIRM))
        return settled(self._evidence.weigh(Variant(good), Proof.REPEAT))

    def _fails(self, applied: Sequence[str]) -> bool:
        return self._verdict(applied) is Verdict.BAD

    def _verdict(self, applied: Sequence[str]) -> Verdict:
        moved = with_needs(self._pair, applied)
        if len(moved) in {0, len(self._pair.suspects)}:
            return Verdict.BAD if moved else Verdict.GOOD
        self.tried.setdefault(moved)
        verdict = self.tried[moved] = self._steer(hybrid(self._pair, moved))
        return verdict

    def _steer(self, combination: Combination) -> Verdict:
        verdict = settled(self._evidence.weigh(Variant(combination), Proof.STEER)).verdict
        assert verdict is not None
        return verdict


def _without(axes: Sequence[str], axis: str) -> list[str]:
    return [other for other in axes if other != axis]
