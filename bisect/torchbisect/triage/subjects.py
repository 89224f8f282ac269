"""Works out which package a bug report is about, and which of its versions it names.

A `Case` is the report with what torch's published wheels prove about it.

Its `torches` are the releases that may have run, oldest first. The report's `releases` are all the versions that it
names, each with a `side` if it is said to work or to fail.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torchbisect.facts.packaging import project_of
from torchbisect.model.versions import major
from torchbisect.pytorch.builds import torch_for
from torchbisect.pytorch.packages import FOLLOWERS
from torchbisect.readers.report.releases import claimed_pair, is_major
from torchbisect.readers.report.statements import BugReport, Field, NamedRelease, ReportLine, ReportScript
from torchbisect.readers.report.syntax import imported_modules
from torchbisect.readers.report.values import agree
from torchbisect.triage.case import Case
from torchbisect.triage.published import nearest_release

BROUGHT_BY_BISECT = ("numpy", "triton", "setuptools")
"""Packages that every environment gets anyway."""


class Subject(NamedTuple):
    """A package whose change may have brought the bug, with its versions as the report writes them."""

    package: str
    good: str | None
    bad: str | None
    in_prose: tuple[str, ...]
    """The versions that a person wrote, rather than a tool."""
    named: tuple[str, ...]
    """All its versions, with `bad` and `good` first."""
    lines: tuple[ReportLine, ...]
    """The lines that give `good` and `bad`."""
    is_blamed: bool = False
    """Whether one of its releases is said to fail, as in "since pandas 2.1"."""
    is_guessed: bool = False
    """Whether the report gives no version of it, so that its last few series stand in."""

    @property
    def is_compared(self) -> bool:
        """Whether one release is said to work and another to fail."""
        return bool(self.good and self.bad)

    def release_for(self, version: str, releases: Sequence[str]) -> str:
        """Return the release that stands for one of its versions. "pandas 1" as the older side is the last 1.x."""
        if is_major(version):
            is_older = any(major(other) > major(version) for other in self.named)
            of_major = [release for release in releases if agree(release, version)]
            if of_major and (is_older or (version == self.good and not self.bad)):
                return of_major[-1]
        return nearest_release(version, releases)


def subjects_of(case: Case) -> list[Subject]:
    """Return the packages that may have changed, the likeliest first. torch is always among them."""
    report = case.report
    releases = [_as_torch(release) for release in report.releases] + _lower_bounds(report)
    imported = [project for script in report.scripts[:1] for project in imported_projects(script)]
    subjects = []
    for package in dict.fromkeys(release.package for release in releases if release.package != "torch"):
        subject = _subject(package, releases, None, None)
        is_used = package in imported and package not in BROUGHT_BY_BISECT
        if is_used or subject.is_compared:
            subjects.append(subject)
    failing_torch = case.torches[-1] if case.torches else None
    subjects.append(_subject("torch", releases, report.working.value(Field.TORCH), failing_torch))
    # The sort keeps the order of equals, so a library comes before torch: its users report its bugs.
    return sorted(subjects, key=_evidence_of_a_change, reverse=True)


def _lower_bounds(report: BugReport) -> list[NamedRelease]:
    """Return the `pandas>=3` of a script's block as a release, for each library of which no other version is given."""
    versioned = {"torch", *(release.package for release in report.releases)}
    return [
        NamedRelease(dependency.project, dependency.at_least, dependency.line, None, in_prose=False)
        for dependency in report.listed
        if dependency.at_least and dependency.project not in versioned
    ]


def other_mentioned(case: Case) -> list[Subject]:
    """Return the packages that are none of `subjects_of`, but that a person blames or gives a version of.

    Such a package can be at fault only if it is installed with one that the script imports.
    """
    releases = case.report.releases
    taken = {*FOLLOWERS, *(subject.package for subject in subjects_of(case))}
    mentioned = []
    for release in releases:
        # No tool lists an environment with a bound, as in `pandas >= 2.1`.
        is_typed = release.in_prose or (">=" in release.line.text and not release.line.fenced)
        if release.package not in taken and (is_typed or release.side):
            mentioned.append(release.package)
    subjects = [_subject(package, releases, None, None) for package in dict.fromkeys(mentioned)]
    # Every environment has numpy and its kin, so to give their version says little.
    return [subject for subject in subjects if subject.is_blamed or subject.package not in BROUGHT_BY_BISECT]


def _evidence_of_a_change(subject: Subject) -> tuple[bool, ...]:
    """List what speaks for a subject, the weightiest first."""
    return subject.is_compared, len(subject.in_prose) > 1, bool(subject.good), bool(subject.in_prose)


def imported_projects(script: ReportScript) -> list[str]:
    """Name the projects that most likely hold a script's imports."""
    return [project_of(module) for module in imported_modules(script.text)]


def _subject(package: str, releases: Sequence[NamedRelease], good: str | None, bad: str | None) -> Subject:
    """Gather a package's versions. `good` and `bad` are what stricter readers found, and come first."""
    own = [release for release in releases if release.package == package]
    said_to_work, said_to_fail = claimed_pair(own, package)
    if said_to_work and not good:
        good = said_to_work.version
    # Without a verdict, a version is that of the reporter's environment, in which it fails.
    candidates = [bad, said_to_fail.version if said_to_fail else None]
    newest_major = max((major(release.version) for release in own), default=0)
    for release in own:
        is_older_major = is_major(release.version) and major(release.version) < newest_major
        if release.side is None and not is_older_major:
            candidates.append(release.version)
    bad = next((version for version in candidates if version and not (good and agree(version, good))), None)

    in_prose: list[str] = []
    for release in own:
        if release.in_prose and not any(agree(release.version, version) for version in in_prose):
            in_prose.append(release.version)
    named = [version for version in (bad, good, *in_prose, *(release.version for release in own)) if version]
    line_of = {release.version: release.line for release in reversed(own)}
    lines = tuple(line_of[version] for version in (good, bad) if version in line_of)
    return Subject(package, good, bad, tuple(in_prose), tuple(dict.fromkeys(named)), lines, bool(said_to_fail))


def _as_torch(release: NamedRelease) -> NamedRelease:
    """Turn a release of torchvision or torchaudio into that of the one torch which it is built for."""
    if release.package not in FOLLOWERS or not release.in_prose:
        return release
    span = torch_for(release.package, release.version)  # Such as `2.4.0..2.4.1`.
    if not span:
        return release
    return release._replace(package="torch", version=span.partition("..")[0])
