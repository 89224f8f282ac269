"""Reads the PEP 723 blocks (`# /// script`) of a bug report, and takes them out of its scripts.

`bisect run` obeys a script's block, which can fix versions, name indexes and set options. In a report it is only one
more statement of what was installed.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from itertools import islice

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchbisect.facts.packaging import WELL_KNOWN
from torchbisect.model.versions import parsed
from torchbisect.readers.report.statements import ListedDependency, ReportLine

_FIRST_ROW = "# /// script"
_LAST_ROW = "# ///"
_TAG = re.compile(r"@v?(?P<version>\d+(?:\.\d+)+)(?:#|$)")
"""The end of a repository's address that names a release: `@v1.2.3`."""
_MOST_DEPENDENCIES = 30


def without_script_blocks(code: str) -> str:
    """Return code without its blocks, be they well formed or not."""
    rows = code.split("\n")
    dropped = {index for span in _spans(rows) for index in span}
    return "\n".join(row for index, row in enumerate(rows) if index not in dropped).lstrip("\n")


def script_block_lines(lines: Sequence[ReportLine]) -> set[int]:
    """Return the numbers of the lines that belong to a block."""
    return {lines[index].number for span in _spans([line.raw for line in lines]) for index in span}


def read_listed(lines: Sequence[ReportLine]) -> tuple[ListedDependency, ...]:
    """Return what the blocks in these lines list as dependencies."""
    spans = _spans([line.raw for line in lines])
    listed = (dependency for span in spans for dependency in _dependencies(lines[span.start : span.stop]))
    return tuple(islice(listed, _MOST_DEPENDENCIES))


def _spans(rows: Sequence[str]) -> Iterator[range]:
    """Yield the positions of each block. It ends at the last `# ///` of its run of comments, or else with that run."""
    stop = 0
    for start, row in enumerate(rows):
        if start < stop or row.strip() != _FIRST_ROW:
            continue
        stop = start
        while stop < len(rows) and rows[stop].lstrip().startswith("#"):
            stop += 1
        marks = [index for index in range(start + 1, stop) if rows[index].strip() in (_FIRST_ROW, _LAST_ROW)]
        if marks and rows[marks[-1]].strip() == _LAST_ROW:
            stop = marks[-1] + 1
        yield range(start, stop)


def _dependencies(block: Sequence[ReportLine]) -> Iterator[ListedDependency]:
    """Yield a block's dependencies. One that is malformed, or is only for some machines, is passed over."""
    rows = [line.raw.strip().removeprefix("#") for line in block if line.raw.strip() not in (_FIRST_ROW, _LAST_ROW)]
    try:
        table = tomllib.loads("\n".join(rows))
    except (ValueError, RecursionError):
        return
    texts = table.get("dependencies")
    if not isinstance(texts, list):
        return
    elsewhere = _with_own_source(table)
    for text in map(str, texts):
        try:
            requirement = Requirement(text)
        except (InvalidRequirement, RecursionError):
            continue
        if requirement.marker is None:
            line = next((line for line in block if text in line.raw), block[0])
            yield _dependency(requirement, line, elsewhere)


def _with_own_source(table: object) -> set[str]:
    """Name the projects that `[tool.uv.sources]` takes from a repository, an address or a folder."""
    for key in ("tool", "uv", "sources"):
        table = table.get(key) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        return set()
    return {
        canonicalize_name(name)
        for name, source in table.items()
        if isinstance(source, dict) and source.keys() & {"git", "url", "path"}
    }


def _dependency(requirement: Requirement, line: ReportLine, elsewhere: set[str]) -> ListedDependency:
    project = canonicalize_name(requirement.name)
    if requirement.url or project in elsewhere:
        tag = _TAG.search(requirement.url or "")
        # An index may hold somebody else's package under any other name.
        if tag and project in WELL_KNOWN:
            return ListedDependency(project, line, pinned=tag["version"])
        return ListedDependency(project, line, is_development_build=True)
    versions = {}
    for specifier in requirement.specifier:
        if version := parsed(specifier.version.removesuffix(".*")):
            versions[specifier.operator] = version.public
    pinned = versions.get("==") or versions.get("===")
    return ListedDependency(project, line, pinned, at_least=versions.get(">=") or versions.get("~="))
