"""The entry point of this package: reads the text of a bug report, and returns what it states.

A statement is one value that a line gives for one field, such as torch's version. Its side says which environment it
describes: the one that fails or the one that works. A dump is the output of torch's `collect_env`.

A `Scan` finds the statements, and the lines of `bystanders`: anyone but the reporter. A `Settlement` chooses which to
believe of one environment. Those are the `facts` of its `Setup`, and are certain. Looser wording gives probable ones.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from torchbisect.facts.packaging import project_of
from torchbisect.model.combination import AXES
from torchbisect.model.versions import minor
from torchbisect.readers.report import cues
from torchbisect.readers.report.code import find_scripts
from torchbisect.readers.report.lines import read_lines
from torchbisect.readers.report.probable import read_probable
from torchbisect.readers.report.releases import read_releases
from torchbisect.readers.report.scanning import Scan
from torchbisect.readers.report.script_blocks import read_listed, script_block_lines
from torchbisect.readers.report.settling import Settlement
from torchbisect.readers.report.statements import (
    BugReport,
    Field,
    Form,
    NamedRelease,
    ReportLine,
    ReportSide,
    ReportStatement,
    Setup,
)
from torchbisect.readers.report.syntax import imported_modules
from torchbisect.readers.report.tracebacks import read_frames

PART_OF_AN_AXIS = re.compile(r"nvidia-.*-cu\d\d|nvidia-(?:cu|nv(?!idia)|nccl).*|cuda-toolkit|pytorch-mutex")
"""The packages that torch's build chooses, such as `nvidia-cublas-cu12`."""
_OF_THE_MACHINE = (Field.OS, Field.DRIVER, Field.GPU, Field.PYTHON)
"""The fields that stay the same when torch is installed again."""


def read_report(text: str) -> BugReport:
    """Read a bug report: its failing and working environments, its errors, torch's frames and its script."""
    lines, unread = read_lines(text)
    scan = Scan(lines)
    failing = Settlement(_about_the_failure(scan.statements))
    working = Settlement(statement for statement in scan.statements if statement.side is ReportSide.WORKS)
    certain = Setup(failing.setup.facts + _facts_of_same_machine(failing, working.setup, lines))
    scripts = find_scripts(lines, scan.bystanders)
    imported = [project_of(module) for script in scripts for module in imported_modules(script.text)]
    own_lines = [line for line in lines if line.number not in scan.bystanders]
    listed = read_listed(own_lines)
    in_blocks = script_block_lines(own_lines)
    releases = read_releases([line for line in own_lines if line.number not in in_blocks], imported)
    for dependency in listed:
        if dependency.pinned:
            releases += (NamedRelease(dependency.project, dependency.pinned, dependency.line, None, in_prose=False),)
    certain = _with_exact_torch(certain, releases)
    probable, probably_working = read_probable(lines, scan, certain, working.setup, releases)
    errors = [statement for statement in scan.statements if statement.field in (Field.ERROR, Field.SOME_ERROR)]
    return BugReport(
        failing=certain,
        working=working.setup,
        contradictions=tuple(failing.contradictions),
        frames=tuple(frame for frame in read_frames(lines) if frame.stated_at.number not in scan.bystanders),
        scripts=scripts,
        releases=releases,
        lines=tuple(lines),
        unread=unread,
        probable=probable,
        probably_working=probably_working,
        errors=tuple(error for error in errors if error.side is ReportSide.FAILS),
        bystanders=frozenset(scan.bystanders),
        expectation=scan.expectation,
        listed=listed,
    )


def _with_exact_torch(failing: Setup, releases: Sequence[NamedRelease]) -> Setup:
    """Narrow "it fails with torch 2.0" to 2.0.1, if that is the only release of the series that the report names."""
    torch = failing.fact(Field.TORCH)
    if not torch or torch.value != minor(torch.value):
        return failing
    of_series = [
        release for release in releases if release.package == "torch" and release.version.startswith(f"{torch.value}.")
    ]
    if len({release.version for release in of_series}) != 1 or of_series[0].side is ReportSide.WORKS:
        return failing
    exact = replace(torch, value=of_series[0].version, line=of_series[0].line)
    return Setup(tuple(exact if fact is torch else fact for fact in failing.facts))


def axes_of(text: str) -> tuple[tuple[str, str], ...]:
    """Return (axis, value) pairs, such as ("torch", "2.4.1"), for a list of packages or a report's failing setup."""
    setup = read_report(text).failing
    axes = {}
    for axis in AXES:
        if axis in ("gpu", "switch"):  # These are no part of what is installed.
            continue
        value = setup.value(Field(axis))
        if value:
            axes[axis] = value
    if axes.get("source") == "source":  # torch was built from source, which bisect cannot repeat.
        del axes["source"]
    for package in sorted(setup.all(Field.PACKAGE), key=lambda package: package.name):
        if package.name not in AXES and not PART_OF_AN_AXIS.fullmatch(package.name):
            try:
                axes[package.name] = Version(package.value).public
            except InvalidVersion:
                continue
    return tuple(axes.items())


def failing_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that describe the failing environment."""
    lines, _ = read_lines(text)
    sides = Scan(lines).sides
    return ((line.number, line.text) for line in lines if sides[line.number] is ReportSide.FAILS)


def _about_the_failure(statements: Sequence[ReportStatement]) -> list[ReportStatement]:
    """Return the statements about what fails, and those of a second, unexplained dump that could contradict them.

    The latter have the side RIVAL. One is kept only beside a failing statement of the same field and form (how it was
    stated), so that it can put a value in doubt but never supply one.
    """
    failing = [statement for statement in statements if statement.side is ReportSide.FAILS]
    rivals = [statement for statement in statements if statement.side is ReportSide.RIVAL]
    stated = {(statement.field, statement.form) for statement in failing}
    return failing + [rival for rival in rivals if (rival.field, rival.form) in stated]


def _facts_of_same_machine(
    failing: Settlement, working: Setup, lines: Sequence[ReportLine]
) -> tuple[ReportStatement, ...]:
    """Return the working dump's facts about the machine (OS, driver, GPU, Python), for the failing environment.

    They carry over only if the report speaks of a reinstall or of the same machine, and says nothing of them for the
    failing environment. `failing` has what is believed of that environment, and its contradictions.
    """
    text = "\n".join(line.text for line in lines)
    if not re.search(r"reinstall|same machine", text, re.IGNORECASE) or cues.OTHER_MACHINE.search(text):
        return ()
    settled = {fact.field for fact in failing.setup.facts}
    disputed = {contradiction.statements[0].field for contradiction in failing.contradictions}
    if (settled | disputed).intersection(_OF_THE_MACHINE):
        return ()
    # LOADED is what the running program printed, as in a dump.
    return tuple(fact for fact in working.facts if fact.field in _OF_THE_MACHINE and fact.form is Form.LOADED)
