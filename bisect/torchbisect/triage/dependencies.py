"""Tells how a report's packages depend on one another, from what their wheels declare."""

import datetime
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from torchbisect.catalog.wheels.metadata import WheelMetadata
from torchbisect.model.target import PYTHONS
from torchbisect.triage.published import Published, series_before

Metadata = Callable[[str, str], WheelMetadata | None]
"""Gives the metadata of a project's release, or None if it cannot be read."""

_EXTRA_FOR_DEVELOPERS = re.compile(r'extra == "[\w-]*(?:test|dev|doc|bench|example|lint|typing)')


def none_declared(_project: str, _version: str) -> WheelMetadata | None:
    """Stand for an index that is not asked."""
    return None


@dataclass(frozen=True)
class Dependencies:
    """What packages required on one day."""

    published: Published
    declared: Metadata
    day: datetime.date | None
    """None stands for today."""
    versions: Mapping[str, str]
    """The releases that are known to be meant, whatever the day."""

    def release(self, project: str) -> str | None:
        """Return the release that is meant, or else the newest on the day. None if there was none."""
        if project in self.versions:
            return self.versions[project]
        days = self.published(project)
        released = [release for release, day in days.items() if not self.day or (day and day <= self.day)]
        return released[-1] if released else None

    def installed_with(self, project: str) -> set[str]:
        """Name the projects that installing this one brings, directly or not. torch's own are not followed."""
        found: set[str] = set()
        pending = [project]
        while pending:
            names = {requirement.name for requirement in self._requirements(pending.pop())} - found
            found |= names
            pending += names - {"torch"}
        return found

    def may_use_torch(self, project: str) -> bool:
        """Tell whether a project brings torch, or offers it as an extra, as transformers does. In doubt it may."""
        metadata = self._metadata(project)
        if metadata is None:
            return True
        for requirement in metadata.requirements():
            if requirement.name == "torch" and not _EXTRA_FOR_DEVELOPERS.search(str(requirement.marker)):
                return True
        return "torch" in self.installed_with(project)

    def move_in_step(self, first: str, second: str) -> bool:
        """Tell whether one of two projects requires the other, and would refuse the series before the one it gets."""
        return self._needs_latest_series(first, second) or self._needs_latest_series(second, first)

    def _needs_latest_series(self, project: str, dependency: str) -> bool:
        for requirement in self._requirements(project):
            if requirement.name == dependency and (release := self.release(dependency)):
                earlier = series_before(release, list(self.published(dependency)))
                return earlier is not None and earlier not in requirement.specifier
        return False

    def _requirements(self, project: str) -> list[Requirement]:
        """Return what a project requires without any extra, on the usual Python."""
        metadata = self._metadata(project)
        return metadata.requirements(PYTHONS[0]) if metadata else []

    def _metadata(self, project: str) -> WheelMetadata | None:
        release = self.release(project)
        return self.declared(project, release) if release else None
