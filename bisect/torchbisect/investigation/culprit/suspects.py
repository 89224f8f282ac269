"""What differs between the two edges of a boundary, and the lines inside a culprit's own releases."""

from torchbisect.catalog.catalog import Catalog
from torchbisect.investigation.culprit.attribution import Attribution, hybrid, with_needs
from torchbisect.investigation.culprit.differences import Difference, differences
from torchbisect.investigation.planning.omissions import omitted_releases
from torchbisect.investigation.planning.scope import Scope, without_pins
from torchbisect.model.combination import ABSENT, AXES, NVIDIA_AXES, Combination
from torchbisect.model.lock import Kind
from torchbisect.model.plans import Line, Pair, Purpose, Suspect, patch_weight
from torchbisect.model.records import Locked
from torchbisect.model.versions import numbers
from torchbisect.pytorch.builds import COMPANIONS
from torchbisect.pytorch.packages import FOLLOWERS

# Conda's other compiled packages are pinned by the torch build that was linked against them.
_FREE_IN_CONDA = ("numpy", "mkl", "triton")


def pair_of(good: Locked, bad: Locked, scope: Scope, *, on_gpu: bool) -> Pair:
    """Each difference between the two locks is a suspect, or else is named as bound to one."""
    ours, theirs = good.combination, bad.combination
    suspects = [
        Suspect(axis, ours.value(axis) or "", theirs.value(axis) or "")
        for axis in ("torch", "source", "gpu")
        if ours.value(axis) != theirs.value(axis)
    ]
    with_torch = ours.torch != theirs.torch or ours.source != theirs.source
    differing = differences(good.lock, bad.lock)
    # A library that is linked into torch has a version, and no package.
    axes = {axis: (getattr(good.lock, axis), getattr(bad.lock, axis)) for axis in ("python", *NVIDIA_AXES)}
    for axis, (before, after) in axes.items():
        if not before or not after or before == after:
            continue
        if axis == "python":
            movable = not (ours.existing or theirs.existing)
        else:
            fits = numbers(before)[0] == numbers(after)[0] and (on_gpu or scope.typed(axis))
            movable = ours.source == theirs.source and (fits or not with_torch)
        suspects += [Suspect(axis, before, after)] * movable
    suspects += [
        Suspect(name, difference.good, difference.bad)
        for name, difference in differing.items()
        if name not in AXES and _movable(name, difference, ours, theirs, with_torch=with_torch, on_gpu=on_gpu)
    ]
    changed = dict.fromkeys([*(axis for axis, (before, after) in axes.items() if before != after), *differing])
    bound = tuple(name for name in changed if name not in {suspect.axis for suspect in suspects})
    return Pair(ours, theirs, tuple(suspects), bound, tuple(name for name in bound if name in FOLLOWERS))


def _movable(
    name: str, difference: Difference, good: Combination, bad: Combination, *, with_torch: bool, on_gpu: bool
) -> bool:
    """Whether a pin can give a package either edge's version, while the rest stays."""
    package = difference.package
    if good.source != bad.source or difference.good == difference.bad or (name in FOLLOWERS and with_torch):
        return False
    if good.value(name) or bad.value(name):
        return True
    if ABSENT in {difference.good, difference.bad}:
        # It comes or goes with whatever needs it, unless the user's own environments list it.
        return bool(good.existing and bad.existing) and not package.nvidia
    if package.nvidia:
        return on_gpu or not with_torch
    return package.kind is not Kind.CONDA or package.subdir == "noarch" or name in _FREE_IN_CONDA


def culprit_line(catalog: Catalog, attribution: Attribution, axis: str, failing: Combination) -> Line:
    """From the culprit's good value to its bad one, with everything else as in `failing`."""
    pair, guilty = attribution.pair, attribution.guilty
    suspect = next(suspect for suspect in pair.suspects if suspect.axis == axis)
    between = catalog.between(axis, suspect.good, suspect.bad, failing)
    inside = [value for value in between[1:-1] if value not in {suspect.good, suspect.bad}]
    if numbers(suspect.good) > numbers(suspect.bad):
        inside.reverse()
    if axis == "torch":
        passing, template = hybrid(pair, guilty - {axis}), without_pins(failing, set(COMPANIONS))
    else:
        # What came along moves only as far as each release needs.
        brought = with_needs(pair, guilty) - with_needs(pair, guilty - {axis}) - {axis}
        passing = failing
        for other in (one for one in pair.suspects if one.axis in {axis, *brought} - {"torch"}):
            passing = passing.at(other.axis, other.good)
        template = passing.yielding(brought)
    candidates = (passing, *(template.at(axis, value) for value in inside), failing)
    omitted = omitted_releases(
        [suspect.good, *inside, suspect.bad],
        catalog.published(axis, failing, bool(failing.libraries() or failing.gpu)),
        lambda value: template.at(axis, value),
    )
    patches = patch_weight(axis, between)
    return Line(Purpose.CULPRIT, axis, candidates, good=0, bad=len(candidates) - 1, patches=patches, omitted=omitted)
