"""Wordings that suggest a value without asserting it: any sentence, a form's heading, a command, a path or a log."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from msgspec.structs import replace

from torchbisect.pytorch.causes.ranking import Passage, Prominence, first_stated
from torchbisect.readers.report import cues, prose, values
from torchbisect.readers.report.labelled import read_row
from torchbisect.readers.report.mentions import find_mentions
from torchbisect.readers.report.scanning import INSTALL
from torchbisect.readers.report.statements import Field, Form, Line, Side, Statement
from torchbisect.readers.report.tracebacks import first_sentence, is_traceback
from torchbisect.readers.report.values import FLAGS, Reader, Values

_MOST_LINES = 300
"""Of those with a version, so that a long log stays quick."""
_MOST_MENTIONS = 12
_PROMISING = re.compile(
    r"torch|cud|py|driver|gpu|[rg]tx|nvidia|\b[a-z]?\d{2,4}(?:ti|s)?\b|ubuntu|linux|win|mac|wsl|debian|cent|[^ -~]",
    FLAGS,
)
_DEMANDS = re.compile(
    r"requir(?!ement already)|\bneeds?\b|recommend|readme|supports?\b|at least|e\.g|built for|compatible with|[<>]="
    r"|was (?:trained|saved) with $",
    FLAGS,
)
_MOVE = re.compile(
    r"torch\b[a-z ]{0,24}?[ =]{1,2}v?(?P<old>[012]\.\d[\w.+]{0,30})"
    r" ?(?:to|->|\u2192) ?(?:(?:py)?torch)?[ =v]{0,3}(?P<new>[012]\.\d[\w.+]*)",
    FLAGS,
)
_QUOTED_ROW = re.compile(r"[\"']([\w .]{2,40})[\"'] ?: ?[\"']?([^\"']{1,80})")
_ERRORS = tuple(
    re.compile(pattern)
    for pattern in (
        r"((?:CUDA|cuDNN|HIP|NCCL|OMP:|nvrtc:) [Ee]rror\b.{4,}|CUDA out of memory)",
        r"(undefined symbol: \w+|\[WinError \d+\].*)",
        r"(\S{1,100}: cannot open shared object file|DLL load failed.*|Watchdog caught collective operation timeout)",
        r"(?:\bwhat\(\)|fatal error|nvcc fatal *|^Exception): +(\S.*)",
        r"(?:\bERROR\]?:?|\b[Ee]rror:) +(?!subprocess-exited|command )([A-Za-z#].{8,})",
        r"('\w{1,60}' object has no attribute '\w{1,60}'|module '[\w.]{1,80}' has no attribute '\w{1,60}')",
        r"(No module named '?[\w.]{0,80}\w'?|cannot import name '\w{1,80}'(?: from '[\w.]{1,80}')?)",
        r"(No matching distribution found for \S+|command '.{1,200}' failed with exit \w+ \d+)",
    )
)
_IN_ORDER_TO = re.compile(r"(?<!used )(?<!seems )(?<!seem )\bto work\b", FLAGS)


def _tag(digits: str) -> Values:
    return values.python(f"{digits[0]}.{digits[1:]}")


# The first that gives a field wins, so the surer ones come first.
_TRACES: tuple[tuple[re.Pattern[str], Reader], ...] = tuple(
    (re.compile(pattern), reader)
    for pattern, reader in (
        (r"[/ ]torch-([012]\.\d[\w.+]{0,30})(?:-py\d|-cp\d|\.dist-info| |$)", values.torch),
        (r"Requirement already satisfied: torch\b(?!-).{0,400}\(([012]\.[\w.+]{1,30})\)$", values.torch),
        (r"\bDevice: cuda:\d+ (.{4,60})", values.typed_gpus),
        (r"[/\\](?:python|Python/|Python\.framework/Versions/)(\d\.\d{1,2})[/\\]", values.python),
        (r"(?:\.cpython-|\.cp|[/\\][Pp]ython)(3\d{1,2})[-/\\]", _tag),
        (r"^Python (\d\.\d[\d.]{0,5}) [(|]", values.python),
        (r"-cp(3\d{1,2})-cp3", _tag),
        (r"/whl/(?:nightly/)?cu(\d{2,3})\b", values.cuda),
        (r"(WinError|\b[A-Z]:\\\w|\.dll\b|-win_amd64\b)", values.constant(Field.OS, "windows")),
        (r"(?<![\w:])(/Users/|/Library/|/opt/homebrew/|\.dylib\b)|-macosx_\d", values.constant(Field.OS, "macos")),
        (
            r"(?<![\w.])(/home/|/usr/(?:local/)?(?:lib|cuda)|/root/|/opt/conda/|/content/)"
            r"|-linux-gnu|-(?:many)?linux\w{0,10}_x86_64|\blib\w{1,40}\.so\.\d",
            values.constant(Field.OS, "linux"),
        ),
        (r"(?i)\b(mac(?:book)?\b(?! address)|apple (?:silicon|m\d))", values.constant(Field.OS, "macos")),
        (
            r"(satisfies the requirement|No matching distribution found for) torch\b",
            values.constant(Field.SOURCE, "pip"),
        ),
        (r"(torch-[\w.+%]{1,30}-cp\d[\w.-]{1,60}\.whl)", values.constant(Field.SOURCE, "pip")),
        (r"(?i)torch stable ?\(([012]\.[\d.]{1,6})\)", values.torch),
        (r"^torch (\S{1,30}) requires .{1,200}but you have", values.torch),
        (r"but you have torch (\S{1,30}) which", values.torch),
        (r"Model was trained with torch \S{1,30}, yours is (\S{1,30})", values.torch),
        (r"PyTorch \S{1,30} with CUDA \S{1,8} \(you have (\S{1,30})\)", values.torch),
    )
)


def read_loosely(lines: Sequence[Line]) -> Iterator[Statement]:
    """The likelier statements first. Each has the side that its own words give it, if any."""
    lines = [line for line in lines if line.text]
    yield from _under_headings(lines)
    worded = (line for at, line in enumerate(lines) if _PROMISING.search(line.text) and not is_traceback(lines, at))
    said = [pair for line in islice(worded, _MOST_LINES) for pair in _in_sentences(line)]
    yield from (one for one, is_remote in said if not is_remote)
    for pattern, reader in _TRACES:
        for line, found in islice(((line, found) for line in lines if (found := pattern.search(line.text))), 1):
            yield from (Statement(*pair, line, Form.PROSE) for pair in reader(found[1] or ""))
    yield from (one for one, is_remote in said if is_remote)


def read_logged_error(lines: Sequence[Line]) -> Statement | None:
    """An error that has no exception's name before it, or has that on a line of its own."""
    lines = [line for line in lines if line.text]
    for name, line in pairwise(lines):
        if re.fullmatch(r"[\w.]{1,80}Error:", name.text):
            return Statement(Field.ERROR, first_sentence(line.text), line, Form.PROSE)
    for pattern in _ERRORS:
        for line in lines:
            if (found := pattern.search(line.text)) and "Warning:" not in line.text:
                return Statement(Field.ERROR, first_sentence(found[1]), line, Form.PROSE)
    return _known_message(lines)


def _known_message(lines: Sequence[Line]) -> Statement | None:
    """The sentence that has the words of a known cause, unless the trouble is of a kind that comes without an error."""
    if any(cues.MISBEHAVES.search(line.text) for line in lines):
        return None
    plain = [line for at, line in enumerate(lines[:_MOST_LINES]) if not is_traceback(lines, at)]
    said = [(line, one) for line in plain if "warning" not in line.text.lower() for one in line.text.split(". ")]
    found = first_stated([Passage(at, one, Prominence.TEXT) for at, (_, one) in enumerate(said)])
    if not found:
        return None
    return Statement(Field.ERROR, first_sentence(found.text.lstrip("# ")), said[found.line][0], Form.PROSE)


def _under_headings(lines: Sequence[Line]) -> Iterator[Statement]:
    """A form puts its label on one line and the answer on the next; JSON puts both in quotation marks."""
    for above, line in pairwise([Line(0, "", ""), *lines]):
        if quoted := _QUOTED_ROW.match(line.text):
            row = f"{quoted[1].replace('_', ' ')}: {quoted[2]}"
        elif len(above.text) < 60 and not re.search(r"\d", above.text):
            label = re.sub(r"^(?:what|which) | (?:are|do|did) you .*| used$", "", above.text.strip("#:? "), flags=FLAGS)
            row = f"{label}: {line.text}"
        else:
            continue
        yield from (replace(one, line=line) for one in read_row(replace(line, text=row), Form.PROSE) or ())


def _in_sentences(line: Line) -> Iterator[tuple[Statement, bool]]:
    """With whether it stands in an attempt, a supposition or a command, and so is further from what ran."""
    command = INSTALL.search(line.text)
    if command and re.search(r"\b(?:py)?torch\b(?!-)", command[0]):
        tool = "conda" if command[0].startswith(("conda", "mamba")) else "pip"
        yield Statement(Field.SOURCE, tool, line, Form.PROSE), True
    for clause in (clause for sentence in prose.sentences(line.text) for clause in prose.clauses(sentence)):
        mentions, works = find_mentions(clause), prose.works(_IN_ORDER_TO.sub("", clause))
        if len(mentions) > _MOST_MENTIONS or cues.ADVISES.search(clause):
            continue
        if move := _MOVE.search(clause):
            bad, good = (move["old"], move["new"]) if works else (move["new"], move["old"])
            for version, side in ((bad, Side.FAILS), (good, Side.WORKS)):
                yield from ((Statement(*pair, line, Form.PROSE, side=side), False) for pair in values.torch(version))
            continue
        for mention in mentions:
            before = clause[: mention.start]
            lead = cues.OWN.split(before)[-1][-40:]
            is_demand = _DEMANDS.search(lead) and all(field is not Field.GPU for field, _ in mention.stated)
            if is_demand or cues.DEMANDED.match(clause, mention.end):
                continue
            is_cure = works and not (cues.SUPPOSED.search(clause) or prose.serves_otherwise(clause, mention))
            for pair in mention.stated:
                stated = Statement(*pair, line, Form.PROSE, side=Side.WORKS if is_cure else None)
                yield stated, bool(command or cues.ADVICE.search(before))
