"""Chooses the library to vary, and its releases, for a report that gives no version."""

import re

from torchbisect.facts.packaging import WELL_KNOWN, project_of
from torchbisect.model.versions import minor
from torchbisect.pytorch.packages import FOLLOWERS
from torchbisect.readers.report.statements import BugReport
from torchbisect.triage.dependencies import Dependencies, Metadata
from torchbisect.triage.optional_packages import OptionalPackages
from torchbisect.triage.published import Published
from torchbisect.triage.reproduction import imported_packages
from torchbisect.triage.subjects import BROUGHT_BY_BISECT, Subject, imported_projects

_SERIES_TRIED = 4
"""The newest series, and three before it."""


def unversioned_subject(report: BugReport, published: Published, declared: Metadata) -> Subject | None:
    """Return the imported library that the report is about, with its newest release as the one that fails.

    The first releases of its last few series are named too, since a regression most often comes with one of those.
    None if the script imports torch, or no library that is safe to install.
    """
    imported = [project for script in report.scripts[:1] for project in imported_projects(script)]
    if {"torch", *FOLLOWERS}.intersection(imported):
        return None
    links = OptionalPackages(report, published, declared)
    linked = [project for project in imported if links.is_linked(project)]
    vouched_for = {*WELL_KNOWN, *linked, *imported_packages(report, imported, "", published)}
    libraries = [project for project in imported if project in vouched_for and published(project)]
    if not libraries:
        return None
    own_prose = [line.text for line in report.lines if not line.fenced and line.number not in report.bystanders]
    words = [project_of(word) for text in own_prose for word in re.findall(r"[A-Za-z][\w-]*", text)]
    dependencies = Dependencies(published, declared, None, {})
    beneath = {name for library in libraries for name in dependencies.installed_with(library)}

    def evidence(project: str) -> tuple[bool, bool, int, bool]:
        """List what speaks for a library, the weightiest first. One that builds on the others is the likelier."""
        return project in linked, project not in BROUGHT_BY_BISECT, words.count(project), project not in beneath

    library = max(libraries, key=evidence)
    releases = list(published(library))
    firsts: dict[str, str] = {}
    for release in releases:
        firsts.setdefault(minor(release), release)
    named = dict.fromkeys([releases[-1], *list(firsts.values())[-_SERIES_TRIED:]])
    return Subject(library, None, releases[-1], (), tuple(named), (), is_guessed=True)
