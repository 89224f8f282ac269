"""Finds where a reporter says that the failure stays in a release which a known cause does not cover."""

import re

from torchbisect.model.versions import within
from torchbisect.pytorch.builds import pypi_build
from torchbisect.pytorch.causes.table import Cause
from torchbisect.readers.report import cues
from torchbisect.readers.report.statements import BugReport, ReportLine, ReportSide

_MOVE = re.compile(
    r"(?:\b(?P<back>downgrad|revert|roll\w* back|(?:went|go\w*) back)\w*|\b(?:upgrad|updat|switch|tried|trying)\w*"
    r"|降级?|回退|升级?|换)"
    r"(?: ?(?:to\b|with\b|[到成至]|(?:py)?torch(?:==)?))* ?v?(?P<version>\d\.\d{1,2}(?:\.\d{1,2})?)?"
    r"(?P<outcome>(?:[^.;。\uff1b]|\.\d){0,60})",
    re.IGNORECASE,
)
"""A move to another torch, and what the sentence goes on to say. After "downgraded numpy to" it has no version."""
_IN_VAIN = re.compile(
    r"\bsame (?:error|warning|problem|issue|result)|\bstill (?:fails|crashes|warns|happens|get)|\bpersists"
    r"|\bno (?:luck|difference|effect|avail)|也一样|还是(?:一样|报错)",
    re.IGNORECASE,
)


def lines_against(cause: Cause, report: BugReport) -> list[ReportLine]:
    """Return the reporter's lines by which it fails too in a torch that does not have this cause."""
    if not cause.torch:
        return []
    lines = [
        release.line
        for release in report.releases
        if release.package == "torch" and release.side is ReportSide.FAILS and _is_spared(release.version, cause)
    ]
    lines += [line for line in report.lines if any(_refutes(move, cause) for move in _MOVE.finditer(line.text))]
    return [line for line in lines if line.number not in report.bystanders]


def _refutes(move: re.Match[str], cause: Cause) -> bool:
    """Tell whether a move should have cured this cause, and is said not to have."""
    outcome = move["outcome"]
    if move["version"]:
        is_in_vain = bool(cues.NOT_WORKING.search(outcome) or _IN_VAIN.search(outcome))
        return is_in_vain and pypi_build(move["version"]) is not None and _is_spared(move["version"], cause)
    # "Downgrading did not help" names no release, and speaks against a cause that came with one.
    return bool(move["back"] and cause.topic == "changes" and cues.NOT_WORKING.search(" ".join(outcome.split()[:3])))


def _is_spared(version: str, cause: Cause) -> bool:
    """Tell whether a torch lies outside the cause's releases. A vague `2.3` may be the `2.3.0` that it names."""
    return not (within(version, cause.torch) or within(cause.torch, version))
