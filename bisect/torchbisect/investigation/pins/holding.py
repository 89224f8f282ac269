"""A failing end with one culprit held back."""

from torchbisect.catalog.catalog import Catalog
from torchbisect.investigation.culprit.bounds import Bounds, Versions, wheel_versions
from torchbisect.investigation.planning.scope import without_pins
from torchbisect.model.combination import AXES, NVIDIA_AXES, Combination
from torchbisect.model.lock import Lock
from torchbisect.model.records import Locked
from torchbisect.model.versions import order, parsed
from torchbisect.pytorch.packages import FOLLOWERS, is_nvidia


def version_in(lock: Lock, name: str) -> str | None:
    """Return the version of torch or of another package in a lock, or None if it is not there."""
    if name == "torch":
        return lock.torch or None
    return lock.canonical_version(name)


def can_be_pinned(axis: str, passing: Locked, failing: Locked) -> bool:
    """Whether a line of a requirements file can give an axis the value that it has on a passing side."""
    if axis == "torch" and (passing.combination.existing or failing.combination.existing):
        return False
    is_a_package = axis == "torch" or axis not in AXES
    return is_a_package and version_in(passing.lock, axis) is not None


def hold_back(catalog: Catalog, good: Locked, failing: Locked, culprit: str, last_good: str) -> Combination | None:
    """Return `failing` with a culprit at its last good release, and as few other changes as the bounds allow.

    If nothing goes with that release, the nearest toward the good end is taken. Returns None if none will do.
    """
    bounds = Bounds(catalog, good, failing, for_advice=True)
    versions = wheel_versions(failing.lock)
    if not failing.combination.takes_wheel(culprit):
        return _moved(failing.combination, {culprit: last_good})
    for release in _back_to_the_good_end(catalog, good, failing, culprit, last_good):
        moves = bounds.moves(versions | {culprit: release}, fixed={culprit})
        if moves is not None:
            return _moved(failing.combination, {culprit: release, **moves})
    return None


def _back_to_the_good_end(catalog: Catalog, good: Locked, failing: Locked, culprit: str, last_good: str) -> list[str]:
    """List a culprit's releases from its last good one to that of the good end."""
    at_good_end = version_in(good.lock, culprit)
    if at_good_end is None or at_good_end == last_good or not (parsed(at_good_end) and parsed(last_good)):
        return [last_good]
    releases = list(catalog.between(culprit, at_good_end, last_good, failing.combination))
    if order(at_good_end) < order(last_good):
        releases.reverse()
    return releases


def _moved(combination: Combination, moves: Versions) -> Combination:
    """Apply some moves. Another torch takes its own followers and NVIDIA's libraries, as it does under any tool."""
    if "torch" in moves:
        of_its_torch = {name for name, _ in combination.packages if name in FOLLOWERS or is_nvidia(name)}
        combination = without_pins(combination, of_its_torch)
        for axis in NVIDIA_AXES:
            combination = combination.at(axis, None)
    for name, version in moves.items():
        combination = combination.at(name, version)
    return combination
