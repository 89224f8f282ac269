"""Walks through a bug report, gives each line to the right reader, and tracks which environment it describes.

A statement is one value that a line gives for one field, such as torch's version. Its side is the environment that it
describes: the one that fails, the one that works, or neither (aside). A line such as "This one works:" announces the
side of the lines below it. A dump is the output of `collect_env`. A bystander is anyone but the reporter.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec.structs import replace

from torchbisect.readers.report import cues, prose
from torchbisect.readers.report.expectations import read_expectation
from torchbisect.readers.report.labelled import read_row
from torchbisect.readers.report.listings import read_entry
from torchbisect.readers.report.printed import read_answers, read_output
from torchbisect.readers.report.statements import Field, Form, ReportLine, ReportSide, ReportStatement
from torchbisect.readers.report.tracebacks import is_traceback, read_errors, read_paths

INSTALL = re.compile(r"\b(?:pip3?|conda|mamba|uv|poetry) (?:install|create|add) .*")
"""An installer's command, to the end of its line."""

_POST_HEADER = re.compile(r"@?(?P<author>[\w.\[\]-]{1,40}) (?:\u00b7 .{0,40}\d|commented\b|opened this issue)")
"""The line above a post in a copied thread: `@name commented`, `name opened this issue`, `name · 3 May 2024`."""
_OPENING_HEADER = re.compile("opened this issue|\u00b7 (?:description|asked|opened)")
"""The words in a post's header which show that it is the first post of its thread."""
_ANSWERS_HEADING = re.compile(
    r"(?:#+ )?(?:\d{1,3} |Accepted |Best |Top )?Answers?(?: \d{1,3})?(?: ?\(.{0,40}\))?:?$", re.IGNORECASE
)
"""Where the question ends on a forum's page: `2 Answers`, `## Accepted answer:`."""
_DUMP_MARK = re.compile(r"Is debug build|CUDA used to build PyTorch")
"""What follows `PyTorch version` in a dump, which is the output of `collect_env`."""
_DUMP_BODY = re.compile(r"$|[^:]{1,45}:(?: |$)|[/\[=]|[A-Z]:\\|\w+=|(?:\S+ ?){1,4}$")
"""A line that can be part of a dump: an empty one, `label: value`, a path, a package, or up to four words."""
_NEUTRAL = re.compile(
    r"[\W_]*$|Collecting environment|Traceback|(?:#+ )?(?:Name +Version|Package +Version|packages in)"
    r"|(?:#+ ?|[\"'])[\w.-]+ ?==[\w.+ ]+[\"',]*$"  # A pin that is commented out, or stands in a project's list.
)
"""A line that states nothing and announces nothing: a rule, or the heading of a dump, a traceback or a list."""

_UNKNOWN_REPORTER = "?"
"""No author has this name, so every post with a header is then a bystander's."""
_TITLE_LINES = 3
"""A page's title takes at most this many lines. More than that above the first header is a post."""
_LONGEST_POST = 200
"""How many lines of a post are looked at, to decide what it is about."""
_DUMP_MARK_LINES = 4
"""How many lines below `PyTorch version` the mark of a dump may stand."""
_BUTTON_WORDS = 3
"""The most words on a page's button, such as "New issue"."""
_ITEM_WORDS = 3
"""The most words in an item of a typed list, such as "numpy version 1.26"."""
_HEADING_WORDS = 5
"""The most words in a heading, such as "The one that works"."""


class Scan:
    """Reads a report from top to bottom, and holds its statements, each with its side."""

    def __init__(self, lines: Sequence[ReportLine]) -> None:
        self.statements: list[ReportStatement] = []
        self.sides: dict[int, ReportSide] = {}
        """By line number, the side that the text above gives to a line."""
        self.side_before_announcement: dict[int, ReportSide] = {}
        """The lines whose last sentence sets the side of what follows, and the side of their earlier sentences."""
        self.bystanders: set[int] = set()
        """The numbers of the lines that somebody other than the reporter wrote."""
        self._post_side = ReportSide.FAILS
        """The default side of the current post, for lines that nothing announces."""
        self._block_side = ReportSide.FAILS
        """The side that was last announced."""
        self._reporter: str | None = None
        """The author of the opening post. None until a post's header has been seen."""
        self._in_bystanders_post = False
        self._awaits_opening_post = False
        """Whether the last header was the page's own, so that the opening post is still to come."""
        self._in_dump = False
        self._seen_dump = False
        self._topic: ReportStatement | None = None
        """The last torch or Python that prose has named."""
        for index, line in enumerate(lines):
            statements = self._read_line(lines, index) + self._read_paths(line)
            self.sides[line.number] = self._block_side
            if self._in_bystanders_post:
                self.bystanders.add(line.number)
            self.statements += map(self._with_side, statements)
        self.statements += map(self._with_side, read_answers(lines))
        self.expectation = read_expectation(lines, self.bystanders)
        for error in read_errors(lines):
            if error.value and error.line.number not in self.expectation.lines:
                # An error belongs to the failing environment, even under a heading that says "works".
                self.statements.append(self._with_side(replace(error, side=ReportSide.FAILS)))

    def _read_paths(self, line: ReportLine) -> list[ReportStatement]:
        """Read a line's paths. Those of a traceback describe what fails, even below words that say "works".

        A warning's path keeps the announced side, since a run that works may print one.
        """
        statements = read_paths(line)
        if self._block_side is ReportSide.WORKS and "Warning:" not in line.text:
            return [replace(statement, side=self._post_side) for statement in statements]
        return statements

    def _with_side(self, statement: ReportStatement) -> ReportStatement:
        """Give a statement its line's side, unless it has its own. What a bystander says is always aside."""
        if statement.line.number in self.bystanders:
            return replace(statement, side=ReportSide.ASIDE)
        return replace(statement, side=statement.side or self.sides[statement.line.number])

    def _read_line(self, lines: Sequence[ReportLine], index: int) -> list[ReportStatement]:
        """Offer a line to each reader in turn, from tools' output down to prose. A reader returns None to pass."""
        line = lines[index]
        header = _POST_HEADER.match(line.text)
        if header:
            self._begin_post(header["author"], lines, index)
            return []
        # On a forum, everything below the question is by other people.
        if self.statements and _ANSWERS_HEADING.match(line.text):
            self._in_bystanders_post = True
        self._track_dump(lines, index)
        statements = read_output(line)
        if statements is not None:
            return statements
        if _NEUTRAL.match(line.text) or is_traceback(lines, index):
            return []
        statements = read_entry(_pip_show_line(lines, index) or line)
        if statements is not None:
            return statements
        if self._in_dump:
            return read_row(line, Form.LOADED) or []
        statements = read_row(line, Form.LABELLED)
        if statements is not None:
            return _with_rest_of_row(line, statements)
        return self._read_prose(line)

    def _begin_post(self, author: str, lines: Sequence[ReportLine], header: int) -> None:
        """Decide whose post begins at this header, and whether it still describes what fails."""
        is_later_post = self._reporter and not self._awaits_opening_post
        if is_later_post and _tells_of_a_cure(_post_below(lines, header)):
            self._post_side = ReportSide.ASIDE
        else:
            self._post_side = ReportSide.FAILS
        # A page has a header of its own above the opening post's, with only its buttons between them.
        self._awaits_opening_post = "opened this issue" in lines[header].text and all(
            len(line.text.split()) <= _BUTTON_WORDS for line in _post_below(lines, header)
        )
        if not self._reporter:
            self._reporter = author if _opens_the_thread(lines, header) else _UNKNOWN_REPORTER
        self._in_bystanders_post = author != self._reporter
        self._block_side = self._post_side
        self._in_dump = False

    def _track_dump(self, lines: Sequence[ReportLine], index: int) -> None:
        """Notice where a dump begins and ends.

        A second dump that is not announced as working gets the side RIVAL: it may contradict the first, but not replace
        it.
        """
        text = lines[index].text
        if _begins_dump(lines, index):
            self._in_dump = True
            if self._block_side is not ReportSide.WORKS and not self._in_bystanders_post:
                is_rival = self._seen_dump and self._post_side is ReportSide.FAILS
                self._block_side = ReportSide.RIVAL if is_rival else self._post_side
                self._seen_dump = True
        elif self._in_dump and (not _DUMP_BODY.match(text) or _is_heading(text)):
            self._in_dump = False

    def _read_prose(self, line: ReportLine) -> list[ReportStatement]:
        """Read a line of sentences, and let it announce the side of the lines below."""
        # People paste the command that cured it, or that a README gives, as readily as the one that they ran.
        without_command = replace(line, text=INSTALL.sub("", line.text))
        statements = [replace(statement, line=line) for statement in prose.read_prose(without_command, self._topic)]
        for statement in statements:
            if statement.field in (Field.TORCH, Field.PYTHON):
                self._topic = statement
        has_command = without_command != line
        if has_command and line.text.endswith("\\"):  # The command goes on below.
            self._block_side = ReportSide.ASIDE
        elif not line.fenced and not _is_list_item(without_command.text):
            if self._is_me_too(without_command.text):
                self._post_side = ReportSide.ASIDE
            self._block_side = self._announced_side(without_command.text)
            self.side_before_announcement[line.number] = self._post_side
            # The sentences of this line speak for themselves: what it announces begins after them.
            statements = [replace(statement, side=statement.side or self._post_side) for statement in statements]
        # In a post that tells of a cure, or of somebody else's trouble, "it fails with" may not be about this failure.
        if self._post_side is ReportSide.ASIDE:
            return [statement for statement in statements if statement.side is not ReportSide.FAILS]
        return statements

    def _is_me_too(self, text: str) -> bool:
        """Whether a second person begins to speak, in a thread that has no headers to tell."""
        return bool(self.statements and not self._reporter and cues.ME_TOO.search(text))

    def _announced_side(self, text: str) -> ReportSide:
        """Return the side of the listing that may follow a line of prose. Its last clause decides."""
        sentences = prose.sentences(text)
        if not sentences:
            return self._block_side
        clause = cues.CONTRAST.split(sentences[-1])[-1]
        is_heading = len(clause.split()) <= _HEADING_WORDS and not clause.rstrip().endswith((".", "!", "?"))
        announces = is_heading or cues.ANNOUNCES.search(clause)
        if not announces or cues.FAILS.search(cues.WORKS.sub("", clause)):
            return self._post_side
        if prose.works(clause):
            if cues.SUPPOSED.search(clause):
                return ReportSide.ASIDE
            return ReportSide.WORKS
        if cues.NOW.search(clause) and prose.works(" ".join(sentences[-2:])):  # "Solved. My setup now:"
            return ReportSide.WORKS
        if cues.ELSEWHERE.search(clause):
            return ReportSide.ASIDE
        return self._post_side


def _begins_dump(lines: Sequence[ReportLine], index: int) -> bool:
    """Tell whether the output of `collect_env` begins at this line. People also type "PyTorch version" themselves."""
    if not lines[index].text.lower().startswith("pytorch version"):
        return False
    return any(_DUMP_MARK.match(line.text) for line in lines[index + 1 : index + 1 + _DUMP_MARK_LINES])


def _is_heading(text: str) -> bool:
    """Whether a line that has the shape of a dump's row is the reporter's own, such as `Works:`."""
    if text.startswith("Vulnerability"):  # One of lscpu's rows.
        return False
    return text.startswith("#") or bool(cues.WORKS.search(text) or cues.FAILS.search(text.partition(":")[0]))


def _with_rest_of_row(line: ReportLine, statements: list[ReportStatement]) -> list[ReportStatement]:
    """Complete the statements of a typed row, such as `GPU: T4, driver 535`, with the other fields that it names.

    If the row says that its value works, its statements are set aside instead.
    """
    first_part = re.split(r"[(,;]", line.text)[0]
    if prose.works(cues.NOT_WORKING.sub("fails", first_part)) or cues.TICKED.search(line.text):
        return [replace(statement, side=ReportSide.ASIDE) for statement in statements]
    fields = {statement.field for statement in statements}
    without_remark = ReportLine(line.number, line.text.partition(" (")[0], line.raw)
    further = prose.read_prose(without_remark, None)
    return statements + [replace(statement, line=line) for statement in further if statement.field not in fields]


def _is_list_item(text: str) -> bool:
    """Whether a line goes on with a list, and so announces nothing."""
    if len(text) <= 2 or prose.is_terse(text):
        return True
    is_name_and_version = len(text.split()) <= _ITEM_WORDS and bool(re.search(r"\d\.\d", text))
    if not is_name_and_version or text.endswith(":") or text.startswith("#"):
        return False
    return not (prose.works(text) or cues.FAILS.search(text))


def _opens_the_thread(lines: Sequence[ReportLine], header: int) -> bool:
    """Whether the first header is the reporter's. It is not if the opening post has none, or was left out."""
    if _OPENING_HEADER.search(lines[header].text):
        return True
    above = [line.text for line in lines[:header] if line.text]
    if len(above) > _TITLE_LINES:
        return False
    # A version, an error or a whole sentence below the title shows that a post stands above this header.
    if any(re.search(r"\d\.\d|Error|[.?!]$", text) for text in above[1:]):
        return False
    return not re.search(r"\b(?:comment|reply)\b", lines[header].text)


def _post_below(lines: Sequence[ReportLine], header: int) -> Iterable[ReportLine]:
    """Return the lines from a post's header to the next one."""
    return takewhile(lambda line: not _POST_HEADER.match(line.text), lines[header + 1 : header + _LONGEST_POST])


def _tells_of_a_cure(post: Iterable[ReportLine]) -> bool:
    """Whether a post may describe the environment as it is after the trouble ended."""
    sentences = (sentence for line in post if not line.fenced for sentence in prose.sentences(line.text))
    return any(prose.works(sentence) or cues.CURED.search(sentence) for sentence in sentences)


def _pip_show_line(lines: Sequence[ReportLine], index: int) -> ReportLine | None:
    """Join the two lines of `pip show` that name a package and its version into one line of a freeze."""
    if index == 0:
        return None
    above = lines[index - 1].text
    line = lines[index]
    if above.startswith("Name: ") and line.text.startswith("Version: "):
        return replace(line, text=f"{above.removeprefix('Name: ')}=={line.text.removeprefix('Version: ')}")
    return None
