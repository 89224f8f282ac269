"""Compares a trial's output with that of the good end, the versions that are known to work, for `--compare`.

Noise is whatever differs between the good end's own runs, such as timings, and is ignored. So are the printed versions
of installed packages.

A long output is logged as its two ends, and perhaps also whole and compressed. If even that is too large, only its
forms are kept. A line's form is its text without the numbers, such as `step # loss #`. A column is the nth number of
all the lines of one form, and only its checksum and its sum are known.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from torchbisect.evidence.long_outputs import NUMBER, TIMESTAMP, form_of, forms_of, unpack
from torchbisect.evidence.printed_versions import Versions, versions_in, with_expected_versions
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Column, LineForm, Outcome, WholeOutput

GAP = re.compile(r"^\[\d+ bytes left out\]$", re.MULTILINE)
"""The line that stands for the middle of a long output."""

_ADDRESS = "at 0x"
"""How a token such as `at 0x7f3a9c` begins. Objects' addresses differ on every run, so any two count as equal."""
# A hexadecimal number or an object's address, a timestamp, a decimal number, a word, or another visible character.
_TOKEN = re.compile(rf"(?:at )?0x[0-9a-fA-F]+|{TIMESTAMP}|{NUMBER}|\w+|\S")
# How many characters the answer quotes of a line, and of the words before a number.
_SHOWN_LINE = 200
_SHOWN_LABEL = 40
_LONG_RUNS = 3
"""How many of the good end's runs make the reference for a long output."""
_NOISE_REACH = 10
"""How far `spread_noise` goes beyond the first and the last noisy line, in mean distances between noisy lines."""
_ROUNDING = 1e-9
"""The relative error that a long sum of floats may have."""


class Stdout(NamedTuple):
    """What an outcome holds of standard output."""

    text: str = ""
    """All of it, or its two ends around a `GAP`."""
    whole: WholeOutput | None = None
    """All of a long output, if it was saved: its compressed text (`packed`), or else only its forms."""
    versions: Versions = ()
    """The installed packages whose version `text` shows."""

    @classmethod
    def of(cls, outcome: Outcome, lock: Lock) -> "Stdout":
        """Return the standard output that an outcome holds. `lock` is the environment that it was printed in."""
        return cls(outcome.stdout, outcome.whole_stdout, versions_in(outcome.stdout, lock))

    @property
    def is_complete(self) -> bool:
        """Whether all the output can be compared: it was short, or `whole` has the part that was cut from `text`."""
        return self.whole is not None or not GAP.search(self.text)


@dataclass(frozen=True)
class LineDifference:
    """A line that is not what the good end printed."""

    line: int
    """Negative if it is counted from the end."""
    expected: str
    printed: str

    def __str__(self) -> str:
        where = f"line {self.line} of" if self.line > 0 else f"line {-self.line} from the end of"
        return f"{where} the output is {self.printed[:_SHOWN_LINE]!r}, not {self.expected[:_SHOWN_LINE]!r}"


@dataclass(frozen=True)
class FormDifference:
    """A difference in an output of which only the forms were kept, so that the line itself is not known."""

    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Drift:
    """A number that is not what the good end printed."""

    line: int
    label: str
    """What the line says before the number."""
    expected: str
    printed: str

    @property
    def size(self) -> float:
        """The change, relative to the larger of the two numbers."""
        expected = float(self.expected)
        printed = float(self.printed)
        if not math.isfinite(expected + printed):
            return math.inf
        return abs(expected - printed) / max(abs(expected), abs(printed))

    def __str__(self) -> str:
        text = f"on line {self.line}, from {self.expected} to {self.printed}"
        if self.label:
            text = f"`{self.label}` {text}"
        if math.isfinite(self.size):
            percent = float(f"{100 * self.size:.2g}")  # Two significant digits, and `g` below then avoids `1e+02`.
            text += f", by {percent:g}%"
        return text


class _Tolerance(NamedTuple):
    """How far two numbers may lie apart and still count as equal."""

    rtol: float
    atol: float

    def equal(self, expected: str, printed: str) -> bool:
        """Compare two tokens."""
        if expected == printed or (expected.startswith(_ADDRESS) and printed.startswith(_ADDRESS)):
            return True
        ours = _number(expected)
        theirs = _number(printed)
        if ours is None or theirs is None:
            return False
        return math.isclose(ours, theirs, rel_tol=self.rtol, abs_tol=self.atol)

    def explains(self, expected: Column, printed: Column) -> bool:
        """Tell whether two columns' sums could differ as they do if each pair of numbers were equal.

        Equal numbers have |x - y| <= rtol * (|x| + |y|) + atol, and the sums differ by no more than the total of that.
        A column's `total` is the sum of its numbers, and its `magnitude` the sum of their absolute values.
        """
        allowed = (self.rtol + _ROUNDING) * (expected.magnitude + printed.magnitude) + self.atol * expected.count
        return abs(expected.total - printed.total) <= allowed


class _Comparison(NamedTuple):
    """How one output compares with the reference."""

    difference: LineDifference | FormDifference | None = None
    doubt: str = ""
    """Why an output in which no difference was found is not known to be the same."""


class Reference:
    """The good end's output, less the values that differ between its own runs."""

    def __init__(self, outputs: Sequence[Stdout], rtol: float, atol: float = 0.0) -> None:
        self._outputs = tuple(dict.fromkeys(outputs))
        self._tolerance = _Tolerance(rtol, atol)
        self._comparisons: dict[Stdout, _Comparison] = {}
        self._is_long = any(output.whole for output in outputs) and all(output.is_complete for output in outputs)
        kept = self._long if self._is_long else self._ends
        self.noisy_lines = kept.noisy_lines
        self.empty = kept.empty
        """Whether nothing is left to compare."""
        self.usable = kept.usable
        """False if the good end's runs differ even in their number of lines."""

    def difference(self, output: Stdout) -> LineDifference | FormDifference | None:
        """Return the first line that differs. None if the outputs agree."""
        return self._compare(output).difference

    def doubt(self, output: Stdout) -> str:
        """Say why an output can be called neither the same nor different. Return "" if it can."""
        return self._compare(output).doubt

    def drifts(self, output: Stdout) -> list[Drift]:
        """Return each number that differs, as far as the two outputs go line for line."""
        return self._reference_for(output).drifts(output)

    @functools.cached_property
    def _ends(self) -> "_EndsReference":
        return _EndsReference(self._outputs, self._tolerance)

    @property
    def _long(self) -> "_LongReference":
        return _long_reference(self._outputs[:_LONG_RUNS], self._tolerance)

    def _reference_for(self, output: Stdout) -> "_EndsReference | _LongReference":
        """Choose how to compare an output: as a whole if it or the reference is long and all are complete.

        Otherwise only the logged text is compared, which for a long output is its two ends.
        """
        any_long = self._is_long or output.whole is not None
        if any_long and all(run.is_complete for run in (output, *self._outputs)):
            return self._long
        return self._ends

    def _compare(self, output: Stdout) -> _Comparison:
        """Compare an output with the good end's. The result is cached."""
        if output in self._outputs:
            return _Comparison()
        if output not in self._comparisons:
            self._comparisons[output] = self._reference_for(output).compare(output)
        return self._comparisons[output]


@dataclass(frozen=True)
class _Ends:
    """An output's whole lines. Of a long one only the two ends are here, and they were cut by bytes."""

    head: list[str]
    tail: list[str]
    """The lines of the end, in reverse order."""
    cut: bool

    @classmethod
    def read(cls, text: str) -> "_Ends":
        """Split the text of an outcome into lines."""
        parts = [part.rstrip().splitlines() for part in GAP.split(text, maxsplit=1)]
        if len(parts) == 1:
            lines = parts[0]
            return cls(lines, lines[::-1], cut=False)
        # The lines that the gap cut in two are left out, with the rest of the gap's own line.
        before_gap, after_gap = parts
        return cls(before_gap[:-1], after_gap[2:][::-1], cut=True)

    @property
    def kept(self) -> int:
        """The number of lines that are here. Without a cut, `head` and `tail` are the same lines, which count once."""
        if self.cut:
            return len(self.head) + len(self.tail)
        return len(self.head)


def _lengths_surely_differ(first: _Ends, second: _Ends) -> bool:
    """Tell whether two outputs have different numbers of lines, as far as that shows when one of them is cut.

    It shows if the first of them that is whole has fewer lines than were kept of the other.
    """
    if not first.cut:
        return first.kept < second.kept
    return not second.cut and second.kept < first.kept


class _EndsReference:
    """Compares the text of outcomes: all of a short output, and the ends of one that has no `WholeOutput`."""

    def __init__(self, outputs: Sequence[Stdout], tolerance: _Tolerance) -> None:
        self._runs = [_Ends.read(output.text) for output in outputs]
        self._tolerance = tolerance
        self._cut = any(run.cut for run in self._runs)
        self._versions = outputs[0].versions
        self._head = _Lines([run.head for run in self._runs], tolerance, self._versions)
        self.noisy_lines = self._head.noisy_lines()
        self.empty = self._head.is_empty()
        self.usable = self._cut or len({len(run.head) for run in self._runs}) == 1

    def drifts(self, output: Stdout) -> list[Drift]:
        """Return each number that differs in the start of an output."""
        return list(self._head.drifts(_Ends.read(output.text).head, output.versions))

    def compare(self, output: Stdout) -> _Comparison:
        """Compare all the lines of a short output, or else the start and then the end of a cut one."""
        printed = _Ends.read(output.text)
        all_short = not self._cut and not printed.cut
        if all_short or _lengths_surely_differ(printed, self._runs[0]):
            return _Comparison(self._head.difference(printed.head, output.versions, whole=True))
        difference = self._head.difference(printed.head, output.versions, whole=False)
        if difference:
            return _Comparison(difference)
        difference = self._tail.difference(printed.tail, output.versions, whole=False)
        if difference:
            return _Comparison(replace(difference, line=-difference.line))
        return _Comparison()

    @functools.cached_property
    def _tail(self) -> "_Lines":
        return _Lines([run.tail for run in self._runs], self._tolerance, self._versions)


class _LongReference:
    """Compares all of a long output: line by line where the texts were kept, and else form by form."""

    def __init__(self, outputs: Sequence[Stdout], tolerance: _Tolerance) -> None:
        self._outputs = outputs
        self._tolerance = tolerance
        self._comparisons: dict[Stdout, _Comparison] = {}
        self._has_text = all(map(_has_text, outputs))
        runs = [_known_lines(output) for output in outputs]
        self._lines = _Lines(runs, tolerance, outputs[0].versions)
        self._lines.spread_noise()
        self.noisy_lines = self._lines.noisy_lines()
        self.empty = self._has_text and self._lines.is_empty()
        line_counts = {len(run) for run in runs} if self._has_text else {whole.lines for whole in self._forms}
        self.usable = len(line_counts) == 1

    def drifts(self, output: Stdout) -> list[Drift]:
        """Return each number that differs in the lines whose text was kept."""
        return list(self._lines.drifts(_known_lines(output), output.versions))

    def compare(self, output: Stdout) -> _Comparison:
        """Compare the lines whose text was kept, and then the forms if any text is missing. The result is cached."""
        if output not in self._comparisons:
            line_by_line = self._has_text and _has_text(output)
            difference = self._lines.difference(_known_lines(output), output.versions, whole=line_by_line)
            if difference or line_by_line:
                self._comparisons[output] = _Comparison(difference)
            else:
                self._comparisons[output] = _compare_forms(self._forms, _forms(output), self._tolerance)
        return self._comparisons[output]

    @functools.cached_property
    def _forms(self) -> list[WholeOutput]:
        return [_forms(output) for output in self._outputs]


# The evidence is weighed anew after every trial, and reading megabytes each time would take longer than the trials.
_long_reference = functools.lru_cache(maxsize=2)(_LongReference)


def _has_text(output: Stdout) -> bool:
    """Tell whether an output was kept as text, and not only as its forms."""
    return output.whole is None or bool(output.whole.packed)


def _known_lines(output: Stdout) -> list[str]:
    """Return all the lines of an output, or its first ones if its text was not kept."""
    if output.whole and output.whole.packed:
        return unpack(output.whole.packed).rstrip().splitlines()
    return _Ends.read(output.text).head


def _forms(output: Stdout) -> WholeOutput:
    """Return an output's forms, which are computed from its text if that was kept."""
    if output.whole is None:
        return forms_of(output.text)
    if output.whole.packed:
        return forms_of(unpack(output.whole.packed))
    return output.whole


def _compare_forms(runs: Sequence[WholeOutput], printed: WholeOutput, tolerance: _Tolerance) -> _Comparison:
    """Compare the forms of an output with those of the good end's `runs`.

    Two forms correspond if they have the same words and stand on the same line numbers. A column with an equal checksum
    is the same, and one whose sum is beyond the tolerance is different. If some column is neither, or the lines that
    are in no form have changed, the result is a doubt.
    """
    if printed.lines != runs[0].lines:
        return _Comparison(FormDifference(f"the output has {printed.lines} lines, not {runs[0].lines}"))
    # A form is known by two checksums: `name` of its words, and `places` of its line numbers.
    versions: defaultdict[tuple[int, int], list[LineForm]] = defaultdict(list)
    for run in runs:
        for form in run.forms:
            versions[form.name, form.places].append(form)
    printed_forms = {(form.name, form.places): form for form in printed.forms}
    proven_same = printed.rest in {run.rest for run in runs}  # `rest` is a checksum of the lines that are in no form.
    for key, expected in versions.items():
        # Some run of the good end lacks this form, so its words or its line numbers are noise.
        if len(expected) < len(runs):
            continue
        lines = f"the output's lines like line {expected[0].first_line}"
        if key not in printed_forms:
            return _Comparison(FormDifference(f"one of {lines} has other words, or has moved"))
        # Each item is one column: as this output printed it, and then as each of the good end's runs did.
        columns = zip(printed_forms[key].columns, *(form.columns for form in expected), strict=False)
        for index, (column, *references) in enumerate(columns):
            is_noise = not all(tolerance.explains(references[0], other) for other in references[1:])
            if is_noise or column.checksum in {reference.checksum for reference in references}:
                continue
            if not tolerance.explains(references[0], column):
                sums = f"{column.total:.10g}, not {references[0].total:.10g}"
                return _Comparison(FormDifference(f"number {index + 1} of {lines} adds up to {sums}"))
            proven_same = False
    if proven_same:
        return _Comparison()
    return _Comparison(doubt="the output is too long to tell whether it changed by more than the tolerance; print less")


class _Lines:
    """The lines that the good end's runs printed, and which of their tokens are noise."""

    def __init__(self, runs: Sequence[Sequence[str]], tolerance: _Tolerance, package_versions: Versions) -> None:
        self._tolerance = tolerance
        self._versions = package_versions
        self._lines = runs[0]
        self._common = min(map(len, runs))
        """How many lines all the runs have. Any further one is noise."""
        self._noisy_lines: set[int] = set()
        self._noisy_tokens: dict[int, set[int]] = {}
        """The positions of the noisy tokens in each line that is not noise as a whole, by the line's index."""
        for index, versions in enumerate(zip(*runs, strict=False)):
            if len(set(versions)) > 1:
                self._find_noise(index, versions)

    def _find_noise(self, index: int, versions: Sequence[str]) -> None:
        """Note which tokens differ between the runs' versions of one line.

        If their number does, the whole line is noise.
        """
        tokenized = [_TOKEN.findall(version) for version in versions]
        if len({len(tokens) for tokens in tokenized}) > 1:
            self._noisy_lines.add(index)
            return
        for position, (first, *others) in enumerate(zip(*tokenized, strict=True)):
            if not all(self._tolerance.equal(first, token) for token in others):
                self._noisy_tokens.setdefault(index, set()).add(position)

    def spread_noise(self) -> None:
        """Take a token that is noise on several lines of one form as noise on the lines of that form around them.

        Among thousands of timings, some are equal in two runs by chance, and would differ in a third.
        """
        if not self._noisy_tokens:
            return
        by_form: defaultdict[str, list[int]] = defaultdict(list)
        for index in range(self._common):
            form, _ = form_of(self._lines[index])
            by_form[form].append(index)
        for indexes in by_form.values():
            self._spread_noise_within(indexes)

    def _spread_noise_within(self, indexes: list[int]) -> None:
        """Spread the noise among the lines of one form. A row is a position in `indexes`, the list of those lines."""
        noisy_rows: defaultdict[int, list[int]] = defaultdict(list)  # By the token's position in its line.
        for row, index in enumerate(indexes):
            for position in self._noisy_tokens.get(index, ()):
                noisy_rows[position].append(row)
        for position, rows in noisy_rows.items():
            if len(rows) > 1:
                reach = _NOISE_REACH * (rows[-1] - rows[0]) // (len(rows) - 1)
                for index in indexes[max(rows[0] - reach, 0) : rows[-1] + reach + 1]:
                    self._noisy_tokens.setdefault(index, set()).add(position)

    def noisy_lines(self) -> tuple[int, ...]:
        """Return the numbers, from 1, of the lines that hold noise."""
        return tuple(index + 1 for index in sorted({*self._noisy_lines, *self._noisy_tokens}))

    def is_empty(self) -> bool:
        """Tell whether every token is noise."""
        for index in range(self._common):
            tokens = self._steady_tokens(index)
            if tokens and any(token is not None for token in tokens):
                return False
        return True

    def difference(self, lines: Sequence[str], versions: Versions, *, whole: bool) -> LineDifference | None:
        """Return the first line that differs. Unless `whole`, compare only as far as the shorter output goes.

        None if the lines agree. `versions` are those that they show.
        """
        pairs = zip_longest(self._lines, lines) if whole else zip(self._lines, lines, strict=False)
        for index, (expected, printed) in enumerate(pairs):
            if expected == printed:
                continue
            if expected is None or printed is None or not self._fits(index, self._as_ours(index, printed, versions)):
                return LineDifference(index + 1, expected or "", printed or "")
        return None

    def drifts(self, lines: Sequence[str], versions: Versions) -> Iterator[Drift]:
        """Yield each number that differs, on the lines that have as many tokens as expected."""
        for index, as_printed in enumerate(lines[: self._common]):
            if as_printed == self._lines[index]:
                continue
            line = self._as_ours(index, as_printed, versions)
            expected = self._steady_tokens(index)
            printed = list(_TOKEN.finditer(line))
            if expected is None or len(expected) != len(printed):
                continue
            for ours, theirs in zip(expected, printed, strict=True):
                if ours is None or _number(ours) is None or _number(theirs[0]) is None:
                    continue
                if not self._tolerance.equal(ours, theirs[0]):
                    label = line[: theirs.start()].strip(" =:,([")[-_SHOWN_LABEL:]
                    yield Drift(index + 1, label, ours, theirs[0])

    def _as_ours(self, index: int, line: str, versions: Versions) -> str:
        """Return a printed line with the reference's versions of packages in place of its own."""
        return with_expected_versions(line, versions, self._lines[index], self._versions)

    def _steady_tokens(self, index: int) -> list[str | None] | None:
        """Return a line's tokens, with None for each noisy one. Return None if the whole line is noise."""
        if index >= self._common or index in self._noisy_lines:
            return None
        noisy = self._noisy_tokens.get(index, ())
        tokens = _TOKEN.findall(self._lines[index])
        return [None if position in noisy else token for position, token in enumerate(tokens)]

    def _fits(self, index: int, line: str) -> bool:
        """Tell whether a printed line equals the reference's line at this index, apart from noise and the tolerance."""
        expected = self._steady_tokens(index)
        if expected is None:
            return True
        printed = _TOKEN.findall(line)
        if len(printed) != len(expected):
            return False
        pairs = zip(expected, printed, strict=True)
        return all(ours is None or self._tolerance.equal(ours, theirs) for ours, theirs in pairs)


@functools.lru_cache(maxsize=4096)
def _number(token: str) -> float | None:
    """Read a token as a number, or return None if it is none."""
    try:
        return float(token)
    except ValueError:
        return None
