"""Builds the user's failing environment (the bad end) with its culprits held back, that is, pinned to good releases.

A bound is a version range that one package requires of another, and a move is a change of version that a bound forces.
Followers are the packages built for one release of torch, such as torchvision.
"""

from torchbisect.catalog.catalog import Catalog
from torchbisect.investigation.culprit.bounds import Bounds, Preference, Versions
from torchbisect.investigation.planning.scope import without_pins
from torchbisect.model.combination import ABSENT, AXES, NVIDIA_AXES, Combination
from torchbisect.model.lock import Lock
from torchbisect.model.records import Locked
from torchbisect.model.versions import is_prerelease, order, parsed
from torchbisect.pytorch.packages import FOLLOWERS, is_nvidia


def version_in(lock: Lock, name: str) -> str | None:
    """Return the version of torch or of another package in a lock, or None if it is not there."""
    if name == "torch":
        return lock.torch or None
    return lock.canonical_version(name)


def pin_in(side: Locked, axis: str) -> str:
    """Return a side's version of Python, torch or another package, or ABSENT if it lacks the package."""
    if axis == "python":
        # A lock has only the minor, and the combination may name a patch release.
        return side.combination.python or side.lock.python
    return version_in(side.lock, axis) or ABSENT


def can_be_pinned(axis: str, passing: Locked, failing: Locked) -> bool:
    """Whether the user's tool can give an axis the value that it has on a passing side, and bisect can test that."""
    if axis not in AXES:
        return True
    if passing.combination.existing or failing.combination.existing:
        return False  # In an environment that the user installed, bisect can exchange neither torch nor Python.
    return axis == "python" or (axis == "torch" and bool(passing.lock.torch))


def hold_back(catalog: Catalog, good: Locked, bad: Locked, held: Versions, culprit: str) -> Combination | None:
    """Return the bad end with the culprits at their `held` releases, and as few other changes as the bounds allow.

    The latest `culprit` stays at its release if anything goes with that, and else takes the nearest toward the good end
    that will do. Returns None if none will.
    """
    choices = {name: _releases_to_hold_at(catalog, good, bad, name, last_good) for name, last_good in held.items()}
    best = {name: releases[0] for name, releases in choices.items()}
    unwanted = {name for name, release in best.items() if release == ABSENT}
    # A bound may move a held package further toward the good end, but never back toward the bad one.
    ceilings = {name: release for name, release in best.items() if name != "python" and name not in unwanted}
    bounds = Bounds(catalog, good, bad, Preference.ADVICE, ceilings)
    for release in choices[culprit]:
        pins = best | {culprit: release}
        packages = {name: version for name, version in pins.items() if name != "python"}
        moves = bounds.moves(bounds.versions_of(bad.lock) | packages, fixed={culprit, *unwanted})
        if moves is not None:
            return _moved(bad.combination, pins | moves)
    return None


def _releases_to_hold_at(catalog: Catalog, good: Locked, bad: Locked, culprit: str, last_good: str) -> list[str]:
    """List a culprit's releases from its last good one to that of the good end, but with those unfit to advise last.

    Those are the pre-releases, unless one of the user's own ends has one, and after them the yanked releases.

    For Python, and where no such range can be told, the list has only the last good one.
    """
    at_good_end = version_in(good.lock, culprit)
    if culprit == "python" or at_good_end is None or at_good_end == last_good:
        return [last_good]
    can_be_ordered = parsed(at_good_end) and parsed(last_good)
    if not can_be_ordered:
        return [last_good]
    releases = list(catalog.between(culprit, at_good_end, last_good, bad.combination))
    if order(at_good_end) < order(last_good):
        releases.reverse()
    published = catalog.published(culprit, bad.combination, nvidia=False)
    yanked = {release.version for release in published if release.yanked}
    wants_final = not any(map(is_prerelease, (at_good_end, pin_in(bad, culprit))))
    return sorted(releases, key=lambda release: (release in yanked, wants_final and is_prerelease(release)))


def _moved(combination: Combination, moves: Versions) -> Combination:
    """Return a combination with these versions.

    If torch moves, the pins of its followers and of NVIDIA's libraries are dropped, so that they move with it.
    """
    if "torch" in moves:
        of_its_torch = {name for name, _ in combination.packages if name in FOLLOWERS or is_nvidia(name)}
        combination = without_pins(combination, of_its_torch)
        for axis in NVIDIA_AXES:
            combination = combination.at(axis, None)
    for name, version in moves.items():
        combination = combination.at(name, version)
    return combination
