"""Works out the `bisect run` command that comes nearest to the environments in a bug report.

The ends of the search, `--bad` and `--good`, stand for the report's failing and working environments.

A `Case`'s `torches` are the releases that may have run, oldest first. A `Subject` is a package that may have changed:
its `good` version is said to work and its `bad` one to fail, and it `is_compared` if it has both. The report's
`bystanders` are the lines that somebody else wrote. Versions `agree` if they can be the same, as 2.3 and 2.3.1 can.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from torchbisect.catalog.builds.release import TorchRelease
from torchbisect.facts.packaging import WELL_KNOWN
from torchbisect.model.combination import AXES, Combination, Source
from torchbisect.model.options import RunOptions
from torchbisect.model.versions import minor, numbers, order
from torchbisect.pytorch.builds import pypi_build
from torchbisect.pytorch.packages import FOLLOWERS
from torchbisect.readers.report import cues
from torchbisect.readers.report.reading import PART_OF_AN_AXIS
from torchbisect.readers.report.releases import is_major
from torchbisect.readers.report.scanning import INSTALL
from torchbisect.readers.report.statements import BugReport, Field, ReportScript, ReportSide, Setup
from torchbisect.readers.report.values import agree
from torchbisect.triage.case import Case
from torchbisect.triage.caught import caught_error_to_match
from torchbisect.triage.compiling import python_hides_the_bug
from torchbisect.triage.dependencies import Dependencies, Metadata, none_declared
from torchbisect.triage.published import Published, day_of, nearest_release, nearest_torch, none_known, numbers_only
from torchbisect.triage.subjects import BROUGHT_BY_BISECT, Subject, imported_projects, subjects_of

_BadAndGood = tuple[Combination, Combination]
_PRERELEASE = re.compile("a|b|rc|dev")
# The start of a warning's text. cuDNN's warnings begin with "Plan failed with".
_WARNING = re.compile("Warning: |Plan failed with")
_PARTS_OF_A_RELEASE = 3
"""`2.5.1` has three numbers and names one release, whereas `2.5` names a series."""
_QUOTED_WARNING = re.compile(r"[a-z]Warning: .*?\b(?P<words>(?:[A-Za-z]+ ){1,5}[A-Za-z]+)\b")
"""The first few plain words in a warning, which hold no number or path that could differ here."""
_MENTIONS_A_WARNING = re.compile(r"\bwarn(?:s|ings?)\b", re.IGNORECASE)


class Reproduction(Struct, frozen=True):
    """The options of a search that starts from the versions in a report. Most are named as `bisect run` names them."""

    bad: str | None = None
    good: str | None = None
    torch: str | None = None
    packages: tuple[str, ...] = ()
    match: str | None = None
    compare: bool = False
    metric: str | None = None
    rtol: float | None = None
    atol: float | None = None
    is_a_glance: bool = False
    """Whether it only looks if there is a bug, and so needs no explanation and few repeats."""
    only_steers: bool = False
    """Whether the reply does not rest on its answer, which therefore needs no full environment to confirm it."""
    rereads_output: bool = False
    """Whether it looks for the reported error in what a release printed that has run to its end."""
    trusts_one_pass: bool = False
    """Whether, in a search that only steers, one passing run is enough to say that a release does not fail."""
    remarks: tuple[str, ...] = ()
    """Sentences that say where the search differs from the reported environment."""

    def as_keywords(self) -> dict[str, Any]:
        """Return the keywords of `run` that this sets."""
        names = {declared.field.name for declared in RunOptions.declared()}
        return {name: getattr(self, name) for name in self.__struct_fields__ if name in names and getattr(self, name)}

    def command(self) -> str:
        """Write the search as a command, for a script that is saved as `repro.py`."""
        keywords = self.as_keywords()
        words = ["bisect", "run", "repro.py"]
        for name in ("good", "bad", "torch", "packages"):  # What to run comes before what the bug is.
            if name in keywords:
                words += RunOptions(None, **{name: keywords.pop(name)}).to_argv()
        return shlex.join([*words, *RunOptions(None, **keywords).to_argv()])


class Surroundings(Struct, frozen=True):
    """What a library's releases are run with."""

    rest: Combination
    """The torch, if there is a use for one, and whether the other packages are those of their time."""
    packages: tuple[str, ...]
    """What else to install for the script's imports."""


def nearest_reproduction(
    case: Case,
    releases: Sequence[TorchRelease],
    published: Published = none_known,
    declared: Metadata = none_declared,
    *,
    variants: bool,
) -> Reproduction:
    """Choose the installable ends that are nearest to the report's failing and working environments.

    `releases` are PyPI's of torch, or none if they are not known. `variants` allows builds from PyTorch's own indexes.
    """
    report = case.report
    subject = subjects_of(case)[0]
    script = report.scripts[0] if report.scripts else ReportScript("", 0)
    if subject.package != "torch" and subject.is_compared:
        ends = _ends_of_library(subject, surroundings(case, subject, script, releases, published, declared), published)
    else:
        packages = imported_packages(report, needed_projects(report, script), "torch", published)
        ends = replace(_ends_of_torch(case, releases, variants=variants), packages=packages)
    match = warning_to_match(report) or caught_error_to_match(report, report.code or "")
    return replace(ends, match=match, compare=bool(ends.good) and not match and _only_prints(case))


def _only_prints(case: Case) -> bool:
    """Tell whether the bug can show only in what the script prints: it checks nothing, and no error is reported."""
    script = case.report.code or ""
    crashes = any(re.search(r"crash|hang|segfault", line.text) for line in case.report.lines)
    return "print(" in script and not re.search(r"\bassert|\braise\b", script) and not case.setup.error and not crashes


def _ends_of_library(subject: Subject, beside: Surroundings, published: Published) -> Reproduction:
    """Choose ends that differ in a library's release, and share the rest."""
    assert subject.good is not None
    assert subject.bad is not None
    releases = list(published(subject.package))
    specs = []
    for version in (subject.good, subject.bad):
        release = subject.release_for(version, releases)
        if beside.rest == Combination(""):  # Nothing is known of torch, so `run` decides.
            specs.append(f"{subject.package}={release}")
        else:
            specs.append(beside.rest.at(subject.package, release).spec())
    return Reproduction(good=specs[0], bad=specs[1], packages=beside.packages)


def surroundings(
    case: Case,
    library: Subject,
    script: ReportScript,
    torches: Sequence[TorchRelease],
    published: Published,
    declared: Metadata,
) -> Surroundings:
    """Choose the torch and the other packages to run a library's releases with."""
    imported = needed_projects(case.report, script)
    packages = by_name(imported_packages(case.report, imported, library.package, published))
    dependencies = dependencies_in_its_day(library, tuple(packages.values()), published, declared)
    # An import whose name is neither listed nor well known may be anybody's package, and is not looked up.
    others = [name for name in dict.fromkeys(imported) if name in packages or name in WELL_KNOWN]
    others = [name for name in others if name not in (library.package, "torch", *FOLLOWERS, *BROUGHT_BY_BISECT)]

    dated = False
    for name in others:
        release = dependencies.release(name)
        if dependencies.move_in_step(name, library.package):
            # `dated` takes it as of each release of the library.
            packages[name] = name
            dated = True
        elif release and library.package in dependencies.installed_with(name):
            # Today's release of a package that uses the library may have been adapted to the change.
            packages[name] = f"{name}=={release}"
            dated = True
        elif release and name in case.report.development_builds:
            packages[name] = f"{name}=={release}"

    may_need_torch = not script.text or "torch" in script.text or case.torches or case.report.frames
    if may_need_torch or any(map(dependencies.may_use_torch, (library.package, *others))):
        rest = Combination(held_torch(case, library, torches, published), dated=dated)
        return Surroundings(rest, tuple(packages.values()))
    # An old release seldom limits its dependencies, and may not even import with today's.
    return Surroundings(Combination("", dated=True), tuple(packages.values()))


def dependencies_in_its_day(
    library: Subject, packages: Sequence[str], published: Published, declared: Metadata
) -> Dependencies:
    """Return the dependencies on the day of a library's failing release. `packages` may pin other projects."""
    versions = dict(package.split("==") for package in packages if "==" in package)
    if not library.named:
        return Dependencies(published, declared, None, versions)
    days = published(library.package)
    # The first of the named versions is the failing one, if any is said to fail.
    versions[library.package] = nearest_release(library.named[0], list(days))
    return Dependencies(published, declared, day_of(library.named[0], days), versions)


def by_name(packages: Sequence[str]) -> dict[str, str]:
    """Key requirements such as `timm==1.0.1` by their projects."""
    return {package.partition("==")[0]: package for package in packages}


def held_torch(case: Case, library: Subject, torches: Sequence[TorchRelease], published: Published) -> str:
    """Return the torch to try a library's releases with: the reported one, or the newest in the failing one's day."""
    if case.torches:
        return nearest_torch(case.torches[-1], torches)
    day = day_of(library.named[0], published(library.package)) if library.named else None
    usual = [release for release in torches if not release.yanked]
    older = [release for release in usual if day and release.date and release.date <= day]
    candidates = older or usual
    return candidates[-1].version if candidates else ""


def _ends_of_torch(case: Case, releases: Sequence[TorchRelease], *, variants: bool) -> Reproduction:
    """Choose ends that differ in torch's release or build, or in what else the report says differs."""
    failing = case.report.failing
    working = case.report.working
    bad = None
    good = None
    remarks = []
    if case.torches:
        cuda = case.build_fact(Field.CUDA)
        bad, remark = _nearest_build(case.torches[-1], cuda.value if cuda else None, releases, variants=variants)
        remarks.append(remark)
    working_torch = working.value(Field.TORCH)
    if working_torch:
        good, remark = _nearest_build(working_torch, working.value(Field.CUDA), releases, variants=variants)
        remarks.append(remark)
    if bad:
        # Without a working torch, the good end starts as a copy of the bad one. It is dropped if nothing comes to
        # differ.
        bad, good = _with_differences(bad, good or bad, failing, working)
        bad, good = _with_pythons(bad, good, case.report, releases)
        if bad.source is Source.PIP and failing.value(Field.SOURCE) == "conda":
            remarks.append("The command starts from pip's build; `--source conda` takes conda-forge's instead.")
    return Reproduction(
        bad=bad.spec() if bad else None,
        good=good.spec() if good and good != bad else None,
        remarks=tuple(remark for remark in dict.fromkeys(remarks) if remark),
    )


def _nearest_build(
    torch: str, cuda: str | None, releases: Sequence[TorchRelease], *, variants: bool
) -> tuple[Combination, str]:
    """Return the build that stands in for a reported one, and a remark if it is not the same build."""
    release = nearest_torch(torch, releases)
    if not agree(release, torch) or _PRERELEASE.search(torch):
        return Combination(release), f"torch {torch} cannot be installed from PyPI; the nearest release is {release}."
    build = pypi_build(release)
    # PyPI's build will do unless the reported CUDA is that of another official build, one of `build.variants`.
    if not cuda or not build or minor(cuda) not in build.variants or minor(cuda) == build.cuda:
        return Combination(release), ""
    if variants and len(numbers(release)) == _PARTS_OF_A_RELEASE:
        return Combination(f"{numbers_only(release)}+cu{minor(cuda).replace('.', '')}"), ""
    remark = f"PyPI's torch {release} is for CUDA {build.cuda}, not {cuda}; `--index pytorch` opens the other builds."
    return Combination(release), remark


def _with_differences(bad: Combination, good: Combination, failing: Setup, working: Setup) -> _BadAndGood:
    """Give the ends a source and a numpy, where the report says that its two environments differ in them."""
    installers = (failing.value(Field.SOURCE), working.value(Field.SOURCE))
    if installers == ("pip", "conda"):
        good = Combination(_release_of(good), Source.CONDA)
    elif installers == ("conda", "pip"):
        bad = Combination(_release_of(bad), Source.CONDA)
    failing_numpy = _listed_versions(failing).get("numpy")
    working_numpy = _listed_versions(working).get("numpy")
    if failing_numpy and working_numpy and failing_numpy != working_numpy:
        return bad.at("numpy", failing_numpy), good.at("numpy", working_numpy)
    return bad, good


def _with_pythons(
    bad: Combination, good: Combination, report: BugReport, releases: Sequence[TorchRelease]
) -> _BadAndGood:
    """Give both ends a Python or neither, so that they differ in it only if the report says so.

    Each end's torch must have a wheel for its Python, and be able to compile on it if the script does. The good end
    takes the failing Python if the working one will not do.
    """
    pythons = {release.version: release.pythons for release in releases}

    def suits(end: Combination, python: str | None) -> bool:
        torch = _release_of(end)
        if python is None or python not in pythons.get(torch, ()):
            return False
        return not python_hides_the_bug(report, torch, python)

    failing = report.failing.value(Field.PYTHON)
    if suits(bad, failing):
        for good_python in (report.working.value(Field.PYTHON), failing):
            if suits(good, good_python):
                return bad.at("python", failing), good.at("python", good_python)
    return bad, good


def _release_of(combination: Combination) -> str:
    """Return its torch without a build's label: `2.1.0` for `2.1.0+cu118`."""
    return combination.torch.partition("+")[0]


def _listed_versions(setup: Setup) -> dict[str, str]:
    return {package.name: numbers_only(package.value) for package in setup.all(Field.PACKAGE)}


def needed_projects(report: BugReport, script: ReportScript) -> list[str]:
    """Name the projects that a script imports, and the others that the report's PEP 723 block lists."""
    listed = [dependency.project for dependency in report.listed]
    packages = [project for project in listed if project not in AXES and not PART_OF_AN_AXIS.fullmatch(project)]
    return list(dict.fromkeys([*imported_projects(script), *packages]))


def imported_packages(report: BugReport, imported: Sequence[str], varied: str, published: Published) -> tuple[str, ...]:
    """List what to install for a script that imports these projects, apart from the one that is varied.

    The name of an import is no proof of what an index holds under it. So a project is listed only if it is released
    with torch, or the report gives its version, a command that installs it or a block that lists it. `run` adds the
    well-known ones itself.
    """
    # Backwards, so that a package's first mention wins. A list of the failing environment overrules any mention.
    versions = {
        release.package: release.version
        for release in reversed(report.releases)
        if release.side is not ReportSide.WORKS and not is_major(release.version)
    }
    versions |= _listed_versions(report.failing)
    commands = [INSTALL.search(line.text) for line in report.lines if line.number not in report.bystanders]
    installed = {word for command in commands if command for word in command[0].lower().replace("_", "-").split()}
    for dependency in report.listed:
        # An address says nothing of what an index holds under that name.
        if not dependency.is_development_build or dependency.project in WELL_KNOWN:
            installed.add(dependency.project)
    packages = []
    for name in dict.fromkeys(imported):
        if name in (varied, "torch", *BROUGHT_BY_BISECT):
            continue
        # A follower, such as torchvision, gets no version: it must move with torch.
        if name in versions and name not in FOLLOWERS:
            choose = _release_before_build if name in report.development_builds else _installable
            packages.append(f"{name}=={choose(versions[name], list(published(name)))}")
        elif name in FOLLOWERS or name in installed:
            packages.append(name)
    return tuple(packages)


def _installable(version: str, releases: Sequence[str]) -> str:
    """Return the version to pin: the nearest of `releases` for a series such as `2.3`, or for a development build.

    `releases` are those that have a wheel. Any other exact version stays as it is.
    """
    nearest = nearest_release(version, releases)
    if agree(nearest, version) or _PRERELEASE.search(version):
        return nearest
    return version


def _release_before_build(version: str, releases: Sequence[str]) -> str:
    """Return the release that was the newest when a development build was made. The next may have been adapted."""
    earlier = [release for release in releases if order(release) <= order(version)]
    return earlier[-1] if earlier else _installable(version, releases)


def warning_to_match(report: BugReport) -> str | None:
    """Return the words of a warning that is the complaint. It leaves the exit status at 0, so it must be named."""
    error = report.failing.error or report.probable.error
    # The report's error is then a status code inside a warning, such as CUDNN_STATUS_NOT_SUPPORTED.
    if error and _WARNING.search(error.line.text) and re.fullmatch(r"\w+", error.value):
        return error.value
    prose = [line.text for line in report.lines if not line.fenced and line.number not in report.bystanders]
    # Any other warning is the complaint only if the reporter speaks of a warning, and of no other trouble.
    if error or not any(map(_MENTIONS_A_WARNING.search, prose)) or any(map(cues.MISBEHAVES.search, prose)):
        return None
    for line in report.lines:
        warning = _QUOTED_WARNING.search(line.raw)
        if warning:
            return warning["words"]
    return None
