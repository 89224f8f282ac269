"""Chooses the packages that may mend a failed import, among those that are safe to install.

A module's name is no proof of what an index holds under it. So a package is offered only if it is well known, if the
report gives its version, its repository or a command that installs it, or if an installed package declares it, be it
for an extra.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import WELL_KNOWN, project_of
from torchbisect.model.combination import AXES
from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.dependencies import Metadata, none_declared
from torchbisect.triage.import_errors import FailedImport
from torchbisect.triage.published import Published, none_known
from torchbisect.triage.reproduction import imported_packages

_NO_MODULE = re.compile(r"No module named '(\w+)'")
_WORD = re.compile(r"[A-Za-z][\w-]*")
_QUOTED = re.compile(r"""(?<!\w)(['"`])(?P<text>[^'"`]+)\1""")
_TO_INSTALL = re.compile(r"\b(?:install|requires?|needs?) (?:-\S+ |the )*([A-Za-z][\w-]*)", re.IGNORECASE)
_REPOSITORY = re.compile(r"(?<![\w.-])(?:www\.)?(?P<address>github\.com/[\w-]+/(?P<name>[\w.-]*\w))", re.IGNORECASE)
_EXTRA = re.compile(r'extra == "([\w.-]+)"')


class OptionalPackages:
    """Turns a failed import into requirements for `--with`."""

    def __init__(
        self, report: BugReport, published: Published = none_known, metadata: Metadata = none_declared
    ) -> None:
        self._report = report
        self._published = published
        self._metadata = metadata

    def for_import(self, failed: FailedImport, installed: Mapping[str, str]) -> list[str]:
        """List the requirements that may mend an import, the likeliest first. `installed` has versions by project."""
        raisers = [project for project in map(project_of, failed.raisers) if project in installed]
        declared = list(self._declared_by(raisers, installed))
        if missing := _NO_MODULE.search(failed.error):
            projects = [project_of(missing[1])]
            if projects[0] not in WELL_KNOWN:
                declared += self._declared_by([name for name in installed if name not in raisers], installed)
        else:
            projects = _hinted_at(failed.error, declared, installed)
        lacking = [project for project in dict.fromkeys(projects) if project not in installed and project not in AXES]
        return [requirement for project in lacking if (requirement := self._if_safe(project, declared))]

    def _declared_by(self, projects: Iterable[str], installed: Mapping[str, str]) -> Iterator[Requirement]:
        """Yield what these installed projects require, with all their extras."""
        for project in projects:
            if metadata := self._metadata(project, installed[project]):
                # A requirement with an address says nothing of what an index holds under its name.
                yield from (requirement for requirement in metadata.requirements() if not requirement.url)

    def _if_safe(self, project: str, declared: Iterable[Requirement]) -> str | None:
        """Return a project with the reporter's version, or else the declared range. None if nothing vouches for it."""
        reported = imported_packages(self._report, [project], "", self._published)
        if reported and reported[0] != project:
            return reported[0]
        ranges = [str(requirement.specifier) for requirement in declared if requirement.name == project]
        # `reported` leaves out a version that is said to work.
        has_a_version = any(release.package == project for release in self._report.releases)
        if ranges or reported or has_a_version or project in WELL_KNOWN or self.is_linked(project):
            return project + next(filter(None, ranges), "")
        return None

    def is_linked(self, project: str) -> bool:
        """Tell whether the reporter links to a repository that the newest release of this name calls its own."""
        linked = set()
        for line in self._report.lines:
            if line.number not in self._report.bystanders:
                for link in _REPOSITORY.finditer(line.raw):
                    # Any other import may be a private name, of which the index is not told.
                    if project in canonicalize_name(link["name"]):
                        linked.add(f"https://{link['address']}".lower().removesuffix(".git"))
        releases = list(self._published(project)) if linked else []
        metadata = self._metadata(project, releases[-1]) if releases else None
        return metadata is not None and (metadata.repository or "").lower() in linked


def _hinted_at(error: str, declared: list[Requirement], installed: Mapping[str, str]) -> list[str]:
    """List the projects that a library's own message may mean. `declared` is what the libraries in its traceback do.

    Many projects are named by plain words, so a word counts only if it is quoted, or said to be needed.
    """
    quoted = [word for quote in _QUOTED.finditer(error) for word in _WORD.findall(quote["text"])]
    words = [project_of(word) for word in (*_TO_INSTALL.findall(error), *quoted) if word != "pip"]
    names = {requirement.name for requirement in declared}
    projects = [word for word in words if word in names]
    # An extra may be named for a family of packages, as `gym-continuous` is, which brings gymnasium.
    for word in words:
        for requirement in declared:
            extras = " ".join(_EXTRA.findall(str(requirement.marker)))
            if word not in installed and word in re.split(r"[ ._-]", extras) and requirement.name.startswith(word):
                projects.append(requirement.name)
    return [*projects, *words]
