"""Tells whether a change in a script's output is the reported bug, and words it with no more than that allows.

Any two releases may print something differently, and a search finds the first such change. So it counts as the bug only
if it is *tied* to the report. A difference is the first line that is not as in the good release.
"""

import ast
import re

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.model.versions import order
from torchbisect.readers.report.statements import BugReport, ReportSide
from torchbisect.readers.report.values import agree
from torchbisect.triage.attempts import Attempt
from torchbisect.triage.measurement import Measurement, SearchResult, TriedRelease

_BEGAN_IN = (
    r"\b(?:since|as of|(?:starting|beginning) (?:with|in|from|at)"
    r"|(?:introduced|broke|started|began|changed|regressed|regression) (?:in|with))"
)
_PRINTED_LINE = re.compile(
    r"""line \d+ (?:from the end )?of the output is ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"), not """
)
_SHORTEST_QUOTE = 3
"""A shorter line, such as `0`, stands in almost any report."""
_QUOTED_OF_A_LINE = 200
"""How many characters of a line a difference quotes."""
_LATER_CLAUSE = re.compile(r", (?=still fails in |fixed in |fixed by |not seen in )")
"""Where a search's headline turns from the break to later releases."""


def is_blamed(release: str, package: str, report: BugReport) -> bool:
    """Tell whether the report says that the bug began in a release, as in "since pandas 2.1"."""
    for named in report.releases:
        if named.package != package or named.side is ReportSide.WORKS or not agree(named.version, release):
            continue
        # Up to two words may lie between, as in "since pandas version 2.1".
        if re.search(rf"{_BEGAN_IN}(?: [a-z][\w-]*){{0,2}}[ =]+v?{re.escape(named.version)}", named.line.text, re.I):
            return True
    return False


def may_be_another_change(measurement: Measurement, report: BugReport) -> bool:
    """Tell whether a comparison has found a change of output that nothing ties to the report."""
    result = measurement.result
    if result is None or not measurement.compares or result.answer["status"] != "found":
        return False
    if not measurement.survey:  # The user typed `--compare`, and so has said that any change is the bug.
        return False
    attempt = measurement.attempt
    before, after = _sides(attempt, result)
    if not after or is_at_a_good_release(measurement, report):
        return True
    if is_blamed(after, attempt.package, report) or (before, after) == (attempt.good, attempt.bad):
        return False
    return not (measurement.is_tightest_pair and _is_the_only_change(attempt, result) and _is_quoted(result, report))


def is_at_a_good_release(measurement: Measurement, report: BugReport) -> bool:
    """Tell whether the output changed in a release that the report calls good, or before one."""
    attempt = measurement.attempt
    after = _sides(attempt, measurement.result)[1] if measurement.result else None
    if not after:
        return False
    if attempt.good and order(after) <= order(attempt.good):
        # A good release that is later than the bad one has the fix, and says nothing of those before it.
        return not attempt.bad or order(attempt.good) < order(attempt.bad)
    working = [named for named in report.releases if named.side is ReportSide.WORKS]
    return any(named.package == attempt.package and named.version == after for named in working)


def differs_alike(attempt: Attempt, result: SearchResult, release: str) -> bool:
    """Tell whether a release shows the difference that was bisected: the same line, with the same text."""
    row = _differing_row(attempt, result, release)
    if row is None or row.difference != result.answer["signature"]:
        return False
    if len(_new_line(result)) < _QUOTED_OF_A_LINE:
        return True
    return _print_the_same(attempt, result, release, _sides(attempt, result)[1])


def headline_of_a_change(measurement: Measurement, result: SearchResult, report: BugReport) -> str:
    """Reword the headline of a comparison that found a change, since the search takes any other output for the bug."""
    attempt = measurement.attempt
    is_tied = not may_be_another_change(measurement, report)
    start, *later = _LATER_CLAUSE.split(result.headline.removesuffix("."))
    clauses = [start if is_tied else _where_it_changed(start, attempt, result)]
    for clause in later:
        if clause.startswith("still fails in "):
            if differs_alike(attempt, result, clause.rpartition(" ")[2]):
                clauses.append(clause if is_tied else clause.replace("still fails in", "and that change is still in"))
            continue
        restored = (result.answer["fixed_in"] or {}).get(attempt.package)
        if not restored:
            continue
        if not is_tied:
            clauses.append(f"and is as before in {attempt.package} {restored}")
        elif clause.startswith("fixed in ") and not _lasts_until(attempt, result, restored):
            clauses.append(
                f"fixed by {clause.removeprefix('fixed in ').replace(restored, f'{restored} at the latest', 1)}"
            )
        else:
            clauses.append(clause)
    return f"{', '.join(clauses)}."


def _where_it_changed(clause: str, attempt: Attempt, result: SearchResult) -> str:
    """Put the first clause of a search's headline in words that call no release broken."""
    if clause.startswith("Broke in "):
        return clause.replace("Broke in", "Its output changed in", 1)
    before, after = _sides(attempt, result)
    if before and after and before != after:
        return f"Its output changed between {attempt.package} {before} and {after}"
    return "Its output changed"


def _sides(attempt: Attempt, result: SearchResult) -> tuple[str | None, str | None]:
    """Return the varied package's releases before and after the change."""
    last_good = result.answer["last_good"] or {}
    first_bad = result.answer["first_bad"] or {}
    return last_good.get(attempt.package), first_bad.get(attempt.package)


def _differing_row(attempt: Attempt, result: SearchResult, release: str | None) -> TriedRelease | None:
    rows = (row for row in result.rows if row.verdict is Verdict.BAD)
    return next((row for row in rows if row.versions.get(attempt.package) == release), None)


def _print_the_same(attempt: Attempt, result: SearchResult, release: str | None, other: str | None) -> bool:
    """Tell whether two releases that differ from the good one print the very same."""
    first = _differing_row(attempt, result, release)
    second = _differing_row(attempt, result, other)
    return first is not None and second is not None and first.output == second.output


def _is_the_only_change(attempt: Attempt, result: SearchResult) -> bool:
    """Tell whether the output stays the same from the change up to the release that is said to fail."""
    return _print_the_same(attempt, result, _sides(attempt, result)[1], attempt.bad)


def _lasts_until(attempt: Attempt, result: SearchResult, restored: str) -> bool:
    """Tell whether the last differing release before `restored` still shows the difference that was bisected."""
    differing = [row.versions.get(attempt.package) for row in result.rows if row.verdict is Verdict.BAD]
    earlier = [release for release in differing if release and order(release) < order(restored)]
    return bool(earlier) and differs_alike(attempt, result, max(earlier, key=order))


def _new_line(result: SearchResult) -> str:
    """Return the differing line as the failing side prints it, or "" if the signature quotes none."""
    quoted = _PRINTED_LINE.match(result.answer["signature"] or "")
    return str(ast.literal_eval(quoted[1])) if quoted else ""


def _is_quoted(result: SearchResult, report: BugReport) -> bool:
    """Tell whether the differing line's new form stands in the reporter's text, other than in a script's code."""
    printed = " ".join(_new_line(result).split())
    if len(printed) < _SHORTEST_QUOTE:
        return False
    code = {row.strip() for script in report.scripts for row in script.text.splitlines()}
    left_out = report.bystanders | report.expectation.lines
    own = [line.raw for line in report.lines if line.number not in left_out and line.raw.strip() not in code]
    whole = re.compile(rf"(?<![\w.]){re.escape(printed)}(?!\w|\.\d)")
    return any(whole.search(" ".join(line.split())) for line in own)
