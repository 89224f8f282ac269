"""Lists the releases that lie between a line's candidates and are not run, so that the answer can name them.

A line is the series of candidate environments that a search bisects. A release is omitted from it if it was yanked, has
no fitting build, or is outside the range that the user gave.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from torchbisect.catalog.values import PublishedRelease
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line, Omission, OmittedRelease
from torchbisect.model.versions import order, parsed
from torchbisect.readers.ranges import ALL, holds


def omitted_releases(
    values: Sequence[str], published: Iterable[PublishedRelease], place: Callable[[str], Combination], limits: str = ALL
) -> tuple[OmittedRelease, ...]:
    """List the final releases that fall between two neighbours of `values`, which may run up or down.

    `place` makes the combination that would run a value, and `limits` is the range that the user gave the axis.
    """
    # Another build of a candidate, such as 2.1.0 beside 2.1.0+cu118, is the same release.
    offered = {parsed(value.partition("+")[0]) for value in values}
    others = []
    for release in published:
        version = parsed(release.version.partition("+")[0])
        if version is not None and not version.is_prerelease and version not in offered:
            others.append(release)

    omitted = []
    for position in range(len(values) - 1):
        if not (parsed(values[position]) and parsed(values[position + 1])):
            continue
        this, following = order(values[position]), order(values[position + 1])
        low, high = sorted((this, following))
        between = [release for release in others if low < order(release.version) < high]
        between.sort(key=lambda release: order(release.version), reverse=following < this)
        for release in between:
            reason = _reason(release, limits)
            combination = place(release.version) if reason is Omission.YANKED else None
            omitted.append(OmittedRelease(release.version, reason, position, combination))
    return tuple(omitted)


def _reason(release: PublishedRelease, limits: str) -> Omission:
    """Return why a published release is no candidate. `limits` is the range that the user gave."""
    if not release.installable:
        return Omission.NO_BUILD
    # "release" only names the range in an error message.
    if release.yanked and holds(limits, release.version, "release"):
        return Omission.YANKED
    if limits == ALL:
        # No range left it out. A caller that left it out for a conflict of dependencies puts that reason in later.
        return Omission.NO_BUILD
    return Omission.OUT_OF_RANGE


def yanked_among(values: Iterable[str], published: Iterable[PublishedRelease]) -> tuple[str, ...]:
    """Return those of a line's values that were yanked. They are candidates since an end or a range names them."""
    yanked = {parsed(release.version) for release in published if release.yanked} - {None}
    return tuple(value for value in values if parsed(value.partition("+")[0]) in yanked)


def with_yanked(line: Line, releases: Iterable[OmittedRelease]) -> Line:
    """Return the line with the yanked ones of these omitted releases as candidates.

    Only a yanked release has a `combination`, which is what to run for it.
    """
    # The last goes first, so that an insertion does not move the positions of those still to come.
    for release in reversed(list(releases)):
        if release.combination is not None:
            line = _with_candidate(line, release, release.combination)
    return line


def _with_candidate(line: Line, release: OmittedRelease, combination: Combination) -> Line:
    """Insert an omitted release. All positions after it move up by one."""
    inserted = release.follows + 1  # `follows` is the position of the candidate just before it.

    def moved(position: int) -> int:
        return position + 1 if position >= inserted else position

    index = line.omitted.index(release)
    later = [replace(other, follows=other.follows + 1) for other in line.omitted[index + 1 :]]
    return replace(
        line,
        candidates=(*line.candidates[:inserted], combination, *line.candidates[inserted:]),
        good=None if line.good is None else moved(line.good),
        bad=None if line.bad is None else moved(line.bad),
        fallbacks=tuple((moved(position), fallback) for position, fallback in line.fallbacks),
        omitted=(*line.omitted[:index], *later),
        yanked=(release.value, *line.yanked),
    )
