"""Tells a culprit from the packages that a declared bound moved together with its first bad release.

A bound is a version range that one package requires of another: flask 3.0 moves werkzeug, so either may be at fault.
Between the passing and the failing side lie other sets of versions that break no bound. Each set that is run replaces
the side with the same result, until one package is left, or none can move without another. `Proof.STEER` asks for just
enough trials to choose the next step by.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field

from torchbisect.catalog.catalog import Catalog
from torchbisect.evidence.evidence import Claim, Evidence, Proof
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.culprit.bounds import Bounds, Preference, Versions, wheel_versions
from torchbisect.investigation.culprit.releases import line_between
from torchbisect.investigation.lines.finding import LineFinding, read_line
from torchbisect.investigation.planning.scope import without_pins
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.plans import Between
from torchbisect.model.records import Locked
from torchbisect.model.trial import Variant

_MOST_TRIED = 10
"""How many sets of versions are run before the separation ends."""


@dataclass
class Separation:
    """How far a step has been narrowed."""

    passing: Combination
    failing: Combination
    tried: list[Combination] = field(default_factory=list)
    claim: Claim = field(default_factory=Claim)
    """The trials that the last combination in `tried` still needs."""
    is_finished: bool = False
    other_culprit: LineFinding | None = None
    """The line of another package, if the bug has turned out to be that one's."""

    @property
    def stands_alone(self) -> bool:
        """Whether another package's boundary is proved between two environments. The first step no longer matters."""
        other = self.other_culprit
        return bool(other and other.candidates.evidence.may_be_flaky and other.boundary and other.boundary.good)


def read_separation(
    passing: Combination, failing: Combination, plans: Sequence[Between], evidence: Evidence
) -> Separation:
    """Follow the logged plans from the two sides of a step, as far as their trials have run.

    A plan names the two sides that it was made for, and the `middle` to run between them.
    """
    separation = Separation(passing, failing)
    for plan in plans:
        if (plan.passing, plan.failing) != (separation.passing, separation.failing):
            continue
        if plan.middle is None:  # Nothing was left to try between the two sides.
            separation.is_finished = True
            separation.other_culprit = read_line(plan.line, evidence) if plan.line else None
            break
        separation.tried.append(plan.middle)
        separation.claim = evidence.weigh(Variant(plan.middle), Proof.STEER)
        if separation.claim.holds:
            # A failure here clears packages, so it must not be a flaky test's own.
            recurrence = evidence.weigh_recurrence(Variant(plan.middle))
            if not recurrence.holds:
                separation.claim = recurrence
        if not separation.claim.holds:
            break  # The middle has no verdict yet.
        if separation.claim.verdict is Verdict.GOOD:
            separation.passing = plan.middle
        elif separation.claim.verdict is Verdict.BAD:
            separation.failing = plan.middle
    return separation


def changed_packages(passing: Locked, failing: Locked) -> list[str]:
    """List the packages that the failing side has in another version than the passing one, or has alone."""
    before = wheel_versions(passing.lock)
    return [name for name, version in wheel_versions(failing.lock).items() if before.get(name) != version]


def plan_between(
    catalog: Catalog,
    passing: Locked,
    failing: Locked,
    likeliest: Sequence[str],
    tried: Sequence[Combination],
    sides: tuple[Locked, Locked],
    unusable: Set[tuple[str, str]],
) -> Between:
    """Choose what to run next between two sides, or else end the separation.

    `likeliest` are packages in the order in which to suspect them. The first is the culprit so far. `sides` are the
    good and the bad environment that the search for the culprit began with. No mix is tried that moves to one of
    the `unusable` releases.
    """
    culprit = likeliest[0]
    changed = changed_packages(passing, failing)
    changed = [name for name in dict.fromkeys([*likeliest, *changed]) if name in changed]
    bounds = Bounds(catalog, passing, failing, Preference.LEAST_CHANGE)
    if len(changed) > 1 and len(tried) < _MOST_TRIED:
        for versions in _versions_between(bounds, passing, failing, changed):
            middle = _with_versions(failing, versions)
            moved = versions.items() - wheel_versions(passing.lock).items() - wheel_versions(failing.lock).items()
            if middle not in tried and not moved & unusable:
                return Between(passing.combination, failing.combination, middle)
    if not changed or culprit in changed:
        return Between(passing.combination, failing.combination)
    # The culprit so far is the same on both sides, so the bug is another package's. Search that one's releases.
    line = line_between(catalog, passing, failing, changed[0], sides)
    return Between(passing.combination, failing.combination, line=line)


def _versions_between(bounds: Bounds, passing: Locked, failing: Locked, changed: Sequence[str]) -> Iterator[Versions]:
    """Yield sets of versions that break no bound, and that are neither side's.

    In each, one package moves and takes along the least that it must: first all the way, then only part of it.
    """
    after = wheel_versions(failing.lock)
    before = dict.fromkeys(after, ABSENT) | wheel_versions(passing.lock)
    # A new package that nothing needs yet would only lie there unused.
    movers = [name for name in changed if before[name] != ABSENT]

    def first_moves() -> Iterator[tuple[str, str]]:
        for name in movers:
            yield name, after[name]
        for name in movers:
            for version in bounds.middle_first(name):
                yield name, version

    for name, version in first_moves():
        moves = bounds.moves(before | {name: version}, fixed={name})
        if moves is not None:
            versions = before | {name: version} | moves
            differs_from_failing = any(versions[other] not in (after[other], ABSENT) for other in changed)
            if differs_from_failing:
                yield versions


def _with_versions(failing: Locked, versions: Versions) -> Combination:
    """Return the failing combination with other versions. The resolver decides which packages come and go.

    So a package is never pinned as ABSENT here: it only loses its pin.
    """
    kept_out = {name for name, pin in failing.combination.packages if pin == ABSENT and name in versions}
    combination = without_pins(failing.combination, kept_out)
    for name, locked in wheel_versions(failing.lock).items():
        if versions[name] != locked:
            combination = combination.at(name, None if versions[name] == ABSENT else versions[name])
    return combination
