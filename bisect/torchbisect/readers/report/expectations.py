"""Tells the errors that a report asks for from those that it complains of.

An error is *wished for* if the report quotes it as what ought to happen. A heading such as "Expected behavior" is weak
evidence of that, since people paste their traceback under it, and a template has "No error is thrown" there.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from torchbisect.readers.report import cues
from torchbisect.readers.report.statements import Expectation, ReportLine, Wish
from torchbisect.readers.report.tracebacks import is_traceback, read_errors

_AN_ERROR = r"\w*(?:error|exception)s?\b(?! (?:message|handling))"
_RAISE = r"(?:raise|throw)(?! (?:\w+ ){0,2}\w*warning)"
_FEW_WORDS = r"(?:(?!no\b|not\b|without\b|this\b)[\w'-]+ ){0,3}"
_ASKS = re.compile(
    rf"\b(?:should|must|ought to|expect(?:ed|s)? (?:[\w.()]+ ){{0,2}}(?<!not )to|(?<!not )supposed to|used to) "
    rf"(?:(?:have|also|either|instead|still|\w+ly) )?(?:{_RAISE}[dn]?\b|error\b|(?:give|get|fail with) an? {_AN_ERROR})"
    rf"|\b(?:an?|the) {_FEW_WORDS}{_AN_ERROR} (?:should|must|to) (?:be|have been) (?:raised|thrown)"
    rf"|^{_AN_ERROR} should be (?:raised|thrown)|(?<!not )(?<!n't )\bexpect(?:ed)? an? {_FEW_WORDS}{_AN_ERROR}",
    re.IGNORECASE,
)
"""`It should raise`, `an exception must be thrown`, `I expected a ValueError`."""
_NAMES_AN_ERROR = re.compile(
    rf"^(?:it )?(?:{_RAISE}s? )?an? {_FEW_WORDS}{_AN_ERROR}(?: is (?:raised|thrown)|\.?$)|^{_RAISE}s? {_AN_ERROR}",
    re.IGNORECASE,
)
"""`An error is raised`, which is a wish only under a heading of what is expected."""
_APPROVES = re.compile(
    r"\b(?:raise|throw|error|exception|fail)[^.,;]{0,60}(?<!work )(?<!works )\bas (?:expected|it should)"
    r"|\b(?:correctly|rightly|properly) (?:raise|throw|fail)",
    re.IGNORECASE,
)
_DOES_NOT_RAISE = re.compile(
    rf"(?:\b(?:does|do|did|is) ?n[o']t|\bno longer|\bfails? to) (?:{_RAISE}s?\b|raising|throwing|errors?\b)",
    re.IGNORECASE,
)
_NOTHING_RAISED = re.compile(
    rf"\b(?:no {_AN_ERROR}|nothing) (?:is |was |gets )?(?:raised|thrown)|^no {_AN_ERROR}"
    rf"|{_AN_ERROR} (?:is |was )?(?:not|never) (?:raised|thrown)|\bsilently (?:accept|ignor|pass|succeed|return)"
    rf"|\bwithout (?:raising|throwing|complain|(?:an |any )?{_AN_ERROR})",
    re.IGNORECASE,
)
_OR_ELSE = re.compile(r"\b(?:either|or|otherwise|at least|if not|unless)\b", re.IGNORECASE)
"""A sign that an error is only one of the outcomes that would do."""
_GETS_AN_ERROR = re.compile(
    rf"\b(?:get|got|getting|see|gives|raises|throws|causes) {_FEW_WORDS}(?:this )?{_AN_ERROR}|\b(?:fails|crashes)\b"
    rf"|\b(?:following|this|below) {_AN_ERROR}|\bnot (?:raise|throw|fail|crash)|\bno {_AN_ERROR}",
    re.IGNORECASE,
)
"""Words that give an error as what happens, or that wish it away."""
_EXPECTED = re.compile(
    r"(?:the )?expected(?: (?:results?|behaviou?r|output|outcome|error|exception))?"
    r"|what (?:did )?you expect[\w ]{0,20}",
    re.IGNORECASE,
)
_ACTUAL = re.compile(
    r"(?:actual|observed|current)(?: (?:results?|behaviou?r|output|outcome))?|what happened", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<=[.!?]) +")


class _Section(Enum):
    EXPECTED = auto()
    ACTUAL = auto()
    OTHER = auto()


class _Row(NamedTuple):
    """A line that is not empty, with what stands above it."""

    line: ReportLine
    section: _Section
    prose: str
    """The reporter's words in it, less any heading. Empty for code and output."""
    lead: str
    """The last sentence of its section so far."""
    is_traceback: bool


def read_expectation(lines: Sequence[ReportLine], bystanders: Collection[int]) -> Expectation:
    """Tell whether a report asks for an error, and on which lines it quotes that."""
    own = [line for line in lines if line.number not in bystanders]
    rows = list(_rows(own))
    quoting = {error.line.number for error in read_errors(own)}
    wishes = list(_wishes(rows))
    lacks_an_error = any(says_nothing_is_raised(row.prose) for row in rows if row.section is not _Section.EXPECTED)

    errors = [row for row in rows if row.line.number in quoting]
    wished = {row.line.number for row in errors if _introduces_a_wished_error(row.lead)}
    under_expected = {row.line.number for row in errors if row.section is _Section.EXPECTED}
    if under_expected and _heading_is_meant(rows, quoting - wished, lacks_an_error=lacks_an_error):
        wished |= under_expected
    if not wishes and not wished:
        return Expectation()
    if quoting - wished:
        wish = Wish.UNCLEAR if lacks_an_error else Wish.ANOTHER_ERROR
    elif lacks_an_error and not any(_OR_ELSE.search(sentence) for sentence in wishes):
        wish = Wish.AN_ERROR
    else:
        wish = Wish.UNCLEAR
    return Expectation(wish, frozenset(wished))


def says_nothing_is_raised(text: str) -> bool:
    """Tell whether a text has words such as "does not raise" or "no exception is thrown"."""
    return bool(_DOES_NOT_RAISE.search(text) or _NOTHING_RAISED.search(text))


def _rows(lines: Sequence[ReportLine]) -> Iterator[_Row]:
    section = _Section.OTHER
    lead = ""
    for index, line in enumerate(lines):
        if not line.text:
            continue
        is_printed = is_traceback(lines, index) or line.text.startswith("Traceback")
        prose = "" if line.fenced or is_printed else line.text
        if prose and (heading := _heading(line)):
            section, prose = heading
            lead = ""
        if prose:
            lead = _SENTENCE_END.split(prose)[-1]
        yield _Row(line, section, prose, lead, is_printed)


def _heading(line: ReportLine) -> tuple[_Section, str] | None:
    """Return the section that a line opens, and the line's other words. None if it is no heading."""
    label, _, rest = line.text.partition(":")
    label = re.sub(r"^\W+|\W+$", "", label)
    if _EXPECTED.fullmatch(label):
        return _Section.EXPECTED, rest.strip()
    if _ACTUAL.fullmatch(label):
        return _Section.ACTUAL, rest.strip()
    if line.text.startswith("#") or re.fullmatch(r"\*\*[^*]+\*\*:?", line.raw.strip()):
        return _Section.OTHER, line.text.lstrip("# ")
    return None


def _wishes(rows: Sequence[_Row]) -> Iterator[str]:
    """Yield the sentences that ask for an error. A title does so by saying that something does not raise."""
    for index, row in enumerate(rows):
        for sentence in _SENTENCE_END.split(row.prose):
            is_the_complaint = index == 0 and _DOES_NOT_RAISE.search(sentence) and not cues.CONTRAST.search(sentence)
            is_expected = row.section is _Section.EXPECTED and _NAMES_AN_ERROR.search(sentence)
            if is_the_complaint or is_expected or _ASKS.search(sentence):
                yield sentence


def _introduces_a_wished_error(sentence: str) -> bool:
    """Tell whether the error that a sentence quotes or leads up to is one that ought to be raised."""
    words = _ASKS.search(sentence) or _APPROVES.search(sentence)
    if not words or sentence.endswith("."):
        return False
    # "It should raise a ValueError, but gives:" leads up to what happens.
    rest = sentence[words.end() :].partition(":")[0]
    return not re.search(r"\b(?:but|instead|rather|not|however|now|got|get)\b", rest, re.IGNORECASE)


def _heading_is_meant(rows: Sequence[_Row], errors: Collection[int], *, lacks_an_error: bool) -> bool:
    """Tell whether the errors under "Expected" are wished for, and were not just pasted there."""
    expected = [row for row in rows if row.section is _Section.EXPECTED]
    if any(_GETS_AN_ERROR.search(row.prose) and not _introduces_a_wished_error(row.lead) for row in expected):
        return False
    actual = [row for row in rows if row.section is _Section.ACTUAL]
    if any(row.line.number in errors or says_nothing_is_raised(row.prose) for row in actual):
        return True
    if any(_GETS_AN_ERROR.search(row.prose) and not says_nothing_is_raised(row.prose) for row in rows):
        return False
    if lacks_an_error or actual:
        return True
    # Nobody types a whole traceback as a wish, and an error that stands elsewhere too is what happens.
    has_frames = any(row.is_traceback and row.line.number not in errors for row in expected)
    return not has_frames and all(row.section is _Section.EXPECTED for row in rows if row.line.number in errors)
