"""Plans the search among a culprit's own releases, and among those of a package that moved with it.

A line is the list of candidate environments to search, one for each release. A bound is a version range that one
package requires of another, and a move is a change of version that a bound forces.

The attribution is the finished search among the suspects, which are all that differs between the good and the bad side
of its `pair`. Its `guilty` are the smallest set that fails, and a `hybrid` is the good side with a set of suspects at
their bad values.
"""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from torchbisect.catalog.catalog import Catalog
from torchbisect.investigation.culprit.attribution import Attribution, hybrid, with_tied_suspects
from torchbisect.investigation.culprit.bounds import Bounds, Preference, Versions, wheel_versions
from torchbisect.investigation.planning.omissions import omitted_releases, yanked_among
from torchbisect.investigation.planning.scope import without_pins
from torchbisect.model.combination import ABSENT, AXES, NVIDIA_AXES, Combination
from torchbisect.model.plans import Line, Omission, OmittedRelease, Pair, Purpose, patch_weight
from torchbisect.model.records import Locked
from torchbisect.model.versions import is_prerelease, numbers
from torchbisect.pytorch.builds import COMPANIONS


def culprit_line(catalog: Catalog, bounds: Bounds, attribution: Attribution, axis: str, failing: Locked) -> Line:
    """Return the line from a culprit's good value to its bad one.

    All else is as in `failing`, unless a declared bound makes it move. A release that no move makes fit is omitted.
    """
    suspect = next(suspect for suspect in attribution.pair.suspects if suspect.axis == axis)
    inside = _strictly_between(catalog, axis, suspect.good, suspect.bad, failing.combination)
    placer = _Placer(bounds, attribution, axis, failing)
    placed = placer.place_all(inside)
    first = _as_first_run(placer.passing, failing.combination, attribution.pair, axis)
    candidates = (first, *placed.values(), failing.combination)
    # `libraries` are the versions of CUDA and cuDNN that the combination asks for.
    needs_gpu = bool(failing.combination.libraries() or failing.combination.gpu)
    values = [suspect.good, *placed, suspect.bad]
    published = catalog.published(axis, failing.combination, needs_gpu)
    omitted = omitted_releases(values, published, lambda value: placer.place(value) or placer.passing.at(axis, value))
    return Line(
        Purpose.CULPRIT,
        axis,
        candidates,
        good=0,
        bad=len(candidates) - 1,
        # How likely a patch release is to bring the bug, relative to a minor release.
        patches=patch_weight(axis, [suspect.good, *inside, suspect.bad]),
        omitted=_with_conflicts(omitted, inside),
        yanked=yanked_among(values, published),
    )


def _as_first_run(passing: Combination, failing: Combination, pair: Pair, axis: str) -> Combination:
    """Return the pair's good side if `passing` is the same environment, so that its trials count and none is repeated.

    `passing` spells out what the good side leaves unsaid: it pins as absent each package that only the bad side has,
    and like `failing`, it pins each innocent suspect to the version that the good side resolved to.
    """
    spelled_out = pair.good
    for suspect in pair.suspects:
        if suspect.good in {ABSENT, failing.value(suspect.axis)} and suspect.axis not in (axis, *AXES):
            spelled_out = spelled_out.at(suspect.axis, suspect.good)
    return pair.good if passing == spelled_out else passing


class _Placer:
    """Puts each release of a culprit into the combination that is to try it."""

    def __init__(self, bounds: Bounds, attribution: Attribution, axis: str, failing: Locked) -> None:
        pair = attribution.pair
        guilty = attribution.guilty
        self._bounds = bounds
        self._axis = axis
        self._failing = failing
        self._brought_along = with_tied_suspects(pair, guilty) - with_tied_suspects(pair, guilty - {axis}) - {axis}
        """The suspects that changed only because this culprit's bad release requires them."""
        self._bound_libraries = [library for library in NVIDIA_AXES if library in pair.bound]
        """CUDA and cuDNN, where each side has the one of its torch. The releases between them take their own too."""
        self.passing = failing.combination
        """The good end of the line."""
        if axis == "torch":
            self.passing = hybrid(pair, guilty - {axis})
            return
        for suspect in pair.suspects:
            if suspect.axis != "torch" and (suspect.axis == axis or suspect.axis in self._brought_along):
                self.passing = self.passing.at(suspect.axis, suspect.good)

    def place_all(self, values: Sequence[str]) -> dict[str, Combination]:
        """Return the combination of each of these releases that can have one, in their order."""
        if self._is_a_wheel:
            self._bounds.prefetch((self._axis, value) for value in values)
        placed = {}
        for value in values:
            if combination := self.place(value):
                placed[value] = combination
        return placed

    def place(self, value: str) -> Combination | None:
        """Return the combination for one release, or None if it cannot go with the other packages."""
        axis = self._axis
        if axis == "torch":
            return self._with_torch(value)
        combination = self.passing.at(axis, value)
        moves: Versions | None = {}
        if self._is_a_wheel:
            moves = self._bounds.moves(_versions_in(combination, self._failing), fixed={axis})
        if moves is None:
            return None
        for name, version in moves.items():
            combination = combination.at(name, version)
        # Metadata may be missing, or hold only under an extra. So the pins of what came along give way, if the
        # resolver finds that this release needs other versions.
        return combination.yielding(self._brought_along - moves.keys())

    def _with_torch(self, release: str) -> Combination:
        """Return the failing combination with another release of torch, and with what must follow that."""
        # The COMPANIONS, such as torchvision and numpy, fit only some releases of torch, so they lose their pins.
        combination = without_pins(self._failing.combination, set(COMPANIONS))
        for library in self._bound_libraries:
            combination = combination.at(library, None)
        return combination.at("torch", release)

    @property
    def _is_a_wheel(self) -> bool:
        """Whether the culprit is a package whose bounds can be read from its wheel's metadata."""
        return self._axis not in AXES and self._axis in wheel_versions(self._failing.lock)


def _versions_in(combination: Combination, neighbour: Locked) -> Versions:
    """Return the versions that a combination will have: its pins, and elsewhere those of a neighbouring lock."""
    versions = wheel_versions(neighbour.lock)
    for name, pin in combination.packages:
        # For a pin that the neighbour has too, its lock has the exact version. It does not list an absent package.
        if pin != neighbour.combination.value(name) or pin == ABSENT:
            versions[name] = pin
    return versions


def line_between(catalog: Catalog, passing: Locked, failing: Locked, name: str, sides: tuple[Locked, Locked]) -> Line:
    """Return the line of one package from a passing mix to a failing one.

    All else is as in the failing one, unless a declared bound makes it move. `sides` are the good and the bad side
    between which the two were mixed. A mix may have a pre-release that only a bound called for, and that is no release
    to report as the last good one. So unless the user has one too, the line leaves pre-releases out, and starts at the
    good side if the passing mix has one.
    """
    wants_final = not any(is_prerelease(wheel_versions(side.lock).get(name, ABSENT)) for side in sides)
    if wants_final and is_prerelease(wheel_versions(passing.lock).get(name, ABSENT)):
        passing, _ = sides
    versions = wheel_versions(failing.lock)
    before = wheel_versions(passing.lock).get(name, ABSENT)
    inside = _strictly_between(catalog, name, before, versions[name], failing.combination)
    if wants_final:
        inside = [version for version in inside if not is_prerelease(version)]
    bounds = Bounds(catalog, passing, failing, Preference.LEAST_CHANGE)
    bounds.prefetch((name, version) for version in inside)
    moves = {version: bounds.moves(versions | {name: version}, fixed={name}) for version in inside}
    fitting = [version for version in inside if moves[version] is not None]

    def place(value: str) -> Combination:
        combination = failing.combination.at(name, value)
        for moved, version in (moves.get(value) or {}).items():
            combination = combination.at(moved, version)
        return combination

    values = [before, *fitting, versions[name]]
    published = catalog.published(name, failing.combination, nvidia=False)
    omitted = omitted_releases(values, published, place)
    return Line(
        Purpose.CULPRIT,
        name,
        (passing.combination, *map(place, fitting), failing.combination),
        good=0,
        bad=len(values) - 1,
        patches=patch_weight(name, values),
        omitted=_with_conflicts(omitted, inside),
        yanked=yanked_among(values, published),
    )


def _strictly_between(catalog: Catalog, axis: str, good: str, bad: str, base: Combination) -> list[str]:
    """List the releases between two values, from the good one toward the bad one."""
    inside = [value for value in catalog.between(axis, good, bad, base)[1:-1] if value not in {good, bad}]
    if numbers(good) > numbers(bad):
        inside.reverse()
    return inside


def _with_conflicts(omitted: Iterable[OmittedRelease], installable: Collection[str]) -> tuple[OmittedRelease, ...]:
    """Give the true reason for the omitted releases that could be installed, and that only a bound keeps out."""
    return tuple(
        replace(release, reason=Omission.CONFLICT) if release.value in installable else release for release in omitted
    )
