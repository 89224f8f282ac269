"""Plans the ways in which `--run` tries to show a report's bug: which script, varying which package, beside what.

A subject is a package whose change may have brought the bug. A `Case` is the report with what torch's wheels prove.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.facts.packaging import WELL_KNOWN
from torchbisect.model.combination import ABSENT, Combination
from torchbisect.model.target import PYTHONS
from torchbisect.model.versions import minor, numbers, order
from torchbisect.readers.report.statements import BugReport, Field, ReportScript, Wish
from torchbisect.readers.report.values import agree
from torchbisect.triage.adapting import on_the_cpu
from torchbisect.triage.case import Case
from torchbisect.triage.caught import caught_error_to_match
from torchbisect.triage.compiling import python_hides_the_bug
from torchbisect.triage.dependencies import Metadata, none_declared
from torchbisect.triage.inverting import failing_without_an_error, without_expecting_the_bug
from torchbisect.triage.published import Published, nearest_torch, series_before
from torchbisect.triage.reproduction import (
    Surroundings,
    by_name,
    dependencies_in_its_day,
    imported_packages,
    needed_projects,
    surroundings,
    warning_to_match,
)
from torchbisect.triage.subjects import BROUGHT_BY_BISECT, Subject, imported_projects, other_mentioned, subjects_of
from torchbisect.triage.unversioned import unversioned_subject

_MOST_SCRIPTS = 3
_MOST_SUBJECTS = 2
_MOST_VERSIONS = 5
"""Each version is an environment to download, so a report that lists many gets only its likeliest tried."""


class Attempt(Struct, frozen=True):
    """One script, and the releases of one package to run it in."""

    script: str
    package: str
    named: tuple[str, ...]
    """The releases that stand for the report's versions, oldest first."""
    published: tuple[str, ...]
    """All the package's releases, oldest first."""
    good: str | None = None
    """The release that is said to work."""
    bad: str | None = None
    """The release that is said to fail."""
    rest: Combination = Combination("")
    """What stays the same, such as the torch beside a library. A library that has no use for torch gets none."""
    packages: tuple[str, ...] = ()
    """What else to install for the script's imports."""
    match: str | None = None
    """The words of a warning that count as the failure, as with `--match`."""
    caught: str | None = None
    """A pattern for the reported error, if the script may catch and print it. Such output counts as the failure."""
    added: tuple[str, ...] = ()
    """The script's lines that the report lacks."""
    is_moved_to_cpu: bool = False
    is_inverted: bool = False
    """Whether the script was made to fail if it raises no error, and to pass if it does."""
    unwrapped: tuple[str, ...] = ()
    """The calls such as `pytest.raises(KeyError)` that were taken away, since they expect the bug."""
    remarks: tuple[str, ...] = ()
    """Sentences on the reported versions that cannot be installed."""

    @property
    def newest(self) -> str:
        """The package's newest release."""
        return self.published[-1]

    @property
    def held_torch(self) -> str:
        """The torch beside a library, as `--torch` takes it."""
        return self.rest.torch or ABSENT

    def spec(self, release: str) -> str:
        """Name the environment of one release, as `--good` and `--bad` take it."""
        return self.rest.at(self.package, release).spec()

    def series_before(self, release: str) -> str | None:
        """Return the last release of the series before this one's: 2.4.1 for 2.5.1."""
        return series_before(release, self.published)


def plan_attempts(
    certain: Case,
    torches: Sequence[TorchRelease],
    published: Published,
    declared: Metadata = none_declared,
    *,
    has_gpu: bool,
    may_invert: bool = True,
) -> list[Attempt]:
    """List the attempts, the likeliest first. `torches` are PyPI's releases of torch, yanked ones too.

    `certain.probable` is the case with the values that were read from loose wording too. A subject's `named` are the
    versions that the report gives for it, and `published` lists a package's releases. Without `may_invert`, a
    script that passes where the bug is stays so.
    """
    case = certain.probable
    # Any correct script ends without an error, so only the likeliest can stand for a complaint of that.
    most_scripts = 1 if case.report.expectation.wish is Wish.AN_ERROR else _MOST_SCRIPTS
    attempts = []
    for subject in _subjects_to_vary(case, published, declared)[:_MOST_SUBJECTS]:
        for script in case.report.scripts[:most_scripts]:
            if subject.package == "torch":
                packages = imported_packages(case.report, needed_projects(case.report, script), "torch", published)
                beside = Surroundings(Combination(""), packages)
            else:
                beside = surroundings(case, subject, script, torches, published, declared)
            attempt = _attempt(case, subject, script, beside, torches, published)
            if not has_gpu:
                moved = on_the_cpu(script.text)
                attempt = replace(attempt, script=moved, is_moved_to_cpu=moved != script.text)
            if may_invert:
                attempt = _failing_where_the_bug_is(attempt, case.report)
            if attempt.published:  # Otherwise no release of the package is known.
                attempts.append(attempt)
    if attempts:
        attempts += _as_reported(attempts[0], case, torches, published)
    return [_with_remark_on_dates(attempt) for attempt in attempts]


def _failing_where_the_bug_is(attempt: Attempt, report: BugReport) -> Attempt:
    """Turn the script round if the report asks for an error, or if its test expects the one that is the bug."""
    inverted = failing_without_an_error(attempt.script, report)
    if inverted != attempt.script:
        return replace(attempt, script=inverted, is_inverted=True, match=None)
    script, unwrapped = without_expecting_the_bug(attempt.script, report)
    return replace(attempt, script=script, unwrapped=unwrapped)


def _subjects_to_vary(case: Case, published: Published, declared: Metadata) -> list[Subject]:
    """List the subjects, the likeliest first, with the mentioned packages that the script uses by way of others."""
    likeliest, *others = subjects_of(case)
    subjects = [likeliest, *(subject for subject in others if subject.named)]
    names = {subject.package for subject in subjects}
    imported = {project for script in case.report.scripts[:1] for project in imported_projects(script)}
    users = sorted(imported & (names | WELL_KNOWN) - {"torch"})
    indirect = []
    for subject in other_mentioned(case):
        dependencies = dependencies_in_its_day(subject, (), published, declared)
        is_installed = subject.package in BROUGHT_BY_BISECT
        if is_installed or any(subject.package in dependencies.installed_with(user) for user in users):
            indirect.append(subject)

    if not indirect and not any(subject.named for subject in subjects):
        library = unversioned_subject(case.report, published, declared)
        if library:
            uses_torch = dependencies_in_its_day(library, (), published, declared).may_use_torch(library.package)
            return [library, *subjects] if uses_torch else [library]

    def rank(subject: Subject) -> int:
        if subject in indirect:
            return 1 if subject.is_blamed else 3
        if subject.good or subject.is_blamed or len(subject.in_prose) > 1:
            return 0
        return 2 if subject.named else 4

    # The sort keeps the order of equals. Without a dependency to place, that of `subjects_of` stands.
    return sorted([*subjects, *indirect], key=rank) if indirect else subjects


def _attempt(
    case: Case,
    subject: Subject,
    script: ReportScript,
    beside: Surroundings,
    torches: Sequence[TorchRelease],
    published: Published,
) -> Attempt:
    """Put the nearest published release in place of each version that the report gives a subject.

    The subject's `good` is said to work, and its `bad` to fail. Versions `agree` if they can be the same: 2.3 and
    2.3.1.
    """
    # A release that has a wheel for no Python cannot be installed.
    installable = [release for release in torches if release.pythons]
    if subject.package == "torch":
        releases = [release.version for release in installable if not release.yanked]
    else:
        releases = list(published(subject.package))
    nearest = {}
    remarks = []
    for version in subject.named:
        if subject.package == "torch":
            release = nearest_torch(version, installable)
        else:
            release = subject.release_for(version, releases)
        is_claimed = version in (subject.good, subject.bad)
        is_published = agree(release, version)
        # A number that is no release, and that nothing is said of, was probably no version.
        if is_published or is_claimed:
            nearest[version] = release
        # A build such as `2.1.0a0` agrees with 2.1.0 in its numbers, and is still not that release.
        if is_claimed and (not is_published or not version.replace(".", "").isdecimal()) and release != version:
            remarks.append(_stands_for(subject.package, version, release))
    if subject.is_guessed:
        remarks.append(f"The report gives no version of {subject.package}, so its last few series were tried.")
    named = list(dict.fromkeys([*nearest.values(), *_branched_from(subject, releases)]))[:_MOST_VERSIONS]
    warning = warning_to_match(case.report)
    return Attempt(
        script=script.text,
        package=subject.package,
        named=tuple(sorted(named, key=order)),
        published=tuple(releases),
        good=nearest.get(subject.good or ""),
        bad=nearest.get(subject.bad or ""),
        rest=beside.rest,
        packages=beside.packages,
        match=warning,
        caught=None if warning else caught_error_to_match(case.report, script.text),
        added=script.added,
        remarks=tuple(remarks),
    )


def _branched_from(subject: Subject, releases: Sequence[str]) -> list[str]:
    """Return the release after which a library's failing development build began, if the report names such a build.

    The release that followed the build may already have the fix, while this one has the bug.
    """
    if subject.package == "torch" or "dev" not in (subject.bad or ""):
        return []
    earlier = series_before(subject.bad or "", releases)
    return [release for release in releases if earlier and minor(release) == minor(earlier)][:1]


def _stands_for(package: str, version: str, release: str) -> str:
    """Say why a release is run in place of a reported version."""
    # A library's listing ends at its newest release that was not yanked, so a later one may well install.
    if package != "torch" and numbers(version) > numbers(release):
        return f"{package} {version} has no wheel on PyPI or was yanked, so {release} stands for it."
    return f"{package} {version} cannot be installed from PyPI, so {release} stands for it."


def _as_reported(
    attempt: Attempt, case: Case, torches: Sequence[TorchRelease], published: Published
) -> Iterator[Attempt]:
    """Yield the attempt with the reporter's Python and versions, and packages of another time, if any of that differs.

    It comes last, since later releases may have no build for that Python, and so cannot show a fix.
    """
    python = case.setup.value(Field.PYTHON)
    imported = imported_projects(ReportScript(attempt.script, 0))
    rest = attempt.rest
    if attempt.package != "torch" and not rest.torch:
        # The first attempt had the dependencies of each release's time, and the bug may need later ones.
        rest = replace(rest, dated=False, python=python if python in PYTHONS else None)
    else:
        torch = rest.torch or attempt.bad
        has_wheel = any(release.version == torch and python in release.pythons for release in torches)
        # A refusal to compile in any named release would be taken for that release's bug.
        named = [rest.torch] if rest.torch else attempt.named
        if python and has_wheel and not any(python_hides_the_bug(case.report, release, python) for release in named):
            rest = rest.at("python", python)
        # Only a script that uses more than torch has other packages to take from its day.
        if attempt.package != "torch" or len(imported) > 1:
            # `dated` takes the unpinned packages as they were on that torch's release date.
            rest = replace(rest, dated=True)
    reported = imported_packages(case.report, imported, attempt.package, published)
    packages = tuple((by_name(attempt.packages) | by_name(reported)).values())
    if (rest, packages) != (attempt.rest, attempt.packages):
        yield replace(attempt, rest=rest, packages=packages)


def _with_remark_on_dates(attempt: Attempt) -> Attempt:
    """Add a sentence that says so, if the packages beside a library are not today's."""
    if attempt.package == "torch" or not attempt.rest.dated:
        return attempt
    if attempt.rest.torch:
        remark = "Its dependencies were those of the time, not today's."
    else:
        remark = f"Each release of {attempt.package} ran with the dependencies of its own time."
    return replace(attempt, remarks=(*attempt.remarks, remark))
