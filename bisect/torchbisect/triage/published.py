"""Finds the published release that stands for a version in a bug report."""

import datetime
from collections.abc import Callable, Mapping, Sequence

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.catalog.catalog import Catalog
from torchbisect.model.errors import BisectError
from torchbisect.model.versions import minor, numbers, order, parsed
from torchbisect.readers.report.values import agree

ReleaseDays = Mapping[str, datetime.date | None]
"""A project's releases, oldest first, each with the day that it came out if the index gives one."""
Published = Callable[[str], ReleaseDays]
"""Gives a project's releases, or none if they are not known."""


def none_known(_project: str) -> ReleaseDays:
    """Stand for an index that is not asked."""
    return {}


def releases_in(catalog: Catalog, project: str) -> ReleaseDays:
    """List a project's final releases that have a wheel. A yanked one is listed too, unless it is the newest."""
    try:
        wheels = sorted(catalog.index.wheels(project), key=lambda wheel: order(wheel.version))
    except BisectError:
        return {}
    while wheels and wheels[-1].yanked:
        wheels.pop()
    days = {}
    for wheel in wheels:
        version = parsed(wheel.version)
        if version and not version.is_prerelease:
            days[wheel.version] = wheel.uploaded.date() if wheel.uploaded else None
    return days


def nearest_release(reported: str, releases: Sequence[str]) -> str:
    """Return the first release that agrees with a reported version, else the next after it, else the newest."""
    version = numbers_only(reported)
    agreeing = [release for release in releases if agree(release, version)]
    if reported in agreeing:
        return reported
    if agreeing:
        # "2.3" most often means 2.3.0, which is also the likeliest of 2.3.x to have brought a regression.
        return agreeing[0]
    for release in releases:
        if numbers(release) > numbers(version):
            return release
    if releases:
        return releases[-1]
    return version


def nearest_torch(reported: str, torches: Sequence[TorchRelease]) -> str:
    """Return the release of torch that stands for a reported version. It is a yanked one if only that agrees."""
    version = numbers_only(reported)
    nearest = nearest_release(reported, [release.version for release in torches if not release.yanked])
    yanked = [release.version for release in torches if release.yanked and agree(release.version, version)]
    if yanked and not agree(nearest, version):
        return yanked[0]
    return nearest


def series_before(release: str, releases: Sequence[str]) -> str | None:
    """Return the last release of the series before this one's: 2.4.1 for 2.5.1."""
    earlier = [other for other in releases if numbers(minor(other)) < numbers(minor(release))]
    return earlier[-1] if earlier else None


def series_after(release: str, releases: Sequence[str]) -> list[str]:
    """List the first release of each series after this one's: 2.5.0 and 2.6.0 for 2.4.1."""
    firsts: dict[str, str] = {}
    for other in releases:
        if numbers(minor(other)) > numbers(minor(release)):
            firsts.setdefault(minor(other), other)
    return list(firsts.values())


def day_of(reported: str, days: ReleaseDays) -> datetime.date | None:
    """Return the day of the release that stands for a reported version, if the index gives it."""
    return days.get(nearest_release(reported, list(days)))


def numbers_only(version: str) -> str:
    """Keep a version's release numbers: `2.1.0` for `2.1.0a0+git1234`."""
    return ".".join(map(str, numbers(version)))
