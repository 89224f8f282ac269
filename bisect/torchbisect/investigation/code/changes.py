"""Finds the functions and variables that differ between two releases of a package, and that the scenario ran.

The good side is the release that passes, and the bad side the one that fails. To put a definition back is to patch the
good side's text into the bad side at run time. A hunk is one block of lines that differs.

A definition's `meaning` is its code without comments, docstrings and annotations. `Definition.of` parses a text, and
gives None if it is empty or no valid Python.
"""

import difflib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.investigation.code.definitions import BASES, Definition, Module, SourceTree, module_name
from torchbisect.model.outcome import Outcome
from torchbisect.probe.patching import mangled

Trace = Mapping[str, Sequence[int]]
"""The first lines of the functions that ran, by file."""
_TRACED = re.compile(r"^((\w+)[\w/]*\.py) (\d{1,9})$", re.MULTILINE)
"""A line of a trace, such as `torch/nn/init.py 12`: the file, its top-level module, and a function's first line."""
_GOES_ON = re.compile(r"\s*(else|elif|except|finally)\b")
"""The start of a line that belongs to the statement before it."""


class _LinesSideBySide(NamedTuple):
    """Lines of the good text, and those that stand in their place in the bad one."""

    good: list[str]
    bad: list[str]


@dataclass(frozen=True, eq=False)
class Change:
    """A function or variable that differs between the two sides. One that came or went is None on one side."""

    file: str
    name: str
    good: Definition | None
    bad: Definition | None
    ran_in_bad: bool = True
    """Whether the bad side ran it, or has removed it from a file that it ran. If not, only the good side ran it."""

    @property
    def title(self) -> str:
        """Its full name, such as `torch.serialization.load`."""
        return f"{module_name(self.file)}.{self.name}"

    @cached_property
    def hunks(self) -> list[int]:
        """The numbers of the blocks that differ in more than comments, docstrings and annotations."""
        hunks = []
        for number, block in enumerate(self._blocks):
            if block.good != block.bad:
                mixed = self.mixed([number])
                if mixed is None or self.bad is None or mixed.meaning != self.bad.meaning:
                    hunks.append(number)
        return hunks

    def mixed(self, hunks: Collection[int] | None, *, reverse: bool = False) -> Definition | None:
        """Return the bad side's text with these hunks taken from the good side. `hunks=None` takes all of them.

        With `reverse`, return the good side's text with these hunks taken from the bad side. The result is None if that
        text is empty, or is not valid Python.
        """
        lines = []
        for number, block in enumerate(self._blocks):
            is_chosen = hunks is None or number in hunks
            lines += block.good if is_chosen != reverse else block.bad
        return Definition.of("".join(lines))

    @cached_property
    def _blocks(self) -> list[_LinesSideBySide]:
        """The two texts cut into matching blocks.

        A block is cut into single lines if each can be swapped alone, and otherwise into statements.
        """
        good = self.good.text.splitlines(keepends=True) if self.good else []
        bad = self.bad.text.splitlines(keepends=True) if self.bad else []
        matcher = difflib.SequenceMatcher(None, _same_quotes(good), _same_quotes(bad), autojunk=False)
        blocks = []
        for _, good_start, good_stop, bad_start, bad_stop in matcher.get_opcodes():
            block = _LinesSideBySide(good[good_start:good_stop], bad[bad_start:bad_stop])
            if block.good == block.bad:
                blocks.append(block)
            elif _swaps_line_by_line(block, bad, bad_start):
                blocks += [
                    _LinesSideBySide([ours], [theirs]) for ours, theirs in zip(block.good, block.bad, strict=True)
                ]
            else:
                blocks += _by_statement(block)
        return blocks


def _by_statement(block: _LinesSideBySide) -> list[_LinesSideBySide]:
    """Pair the two sides' statements in a block. Those that one side has more of each stand against nothing."""
    if block.good and block.bad and _indent(block.good[0]) != _indent(block.bad[0]):
        return [block]  # They begin at different depths, so their statements cannot take each other's place.
    good = _statements(block.good)
    bad = _statements(block.bad)
    nothing: list[str] = []
    # The extra statements may be the last or the first. Take the pairing in which the pairs look more alike.
    from_the_start = list(itertools.zip_longest(good, bad, fillvalue=nothing))
    from_the_end = list(itertools.zip_longest(good[::-1], bad[::-1], fillvalue=nothing))[::-1]
    pairs = max(from_the_start, from_the_end, key=lambda pairs: sum(itertools.starmap(_likeness, pairs)))
    return [_LinesSideBySide(*pair) for pair in pairs]


def _likeness(good: list[str], bad: list[str]) -> float:
    """Return the share of their characters that two runs of lines have in common."""
    return difflib.SequenceMatcher(None, "".join(good), "".join(bad)).quick_ratio()


def _statements(lines: list[str]) -> list[list[str]]:
    """Cut lines before each statement that is indented as the first. What is no whole statement stays together."""
    indent = _indent(next((line for line in lines if line.strip()), ""))
    statements: list[list[str]] = [[]]
    for line in lines:
        begins_one = bool(line.strip()) and _indent(line) == indent and not _GOES_ON.match(line)
        if begins_one and Definition.of("".join(statements[-1])):
            statements.append([])
        statements[-1].append(line)
    return statements


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _same_quotes(lines: list[str]) -> list[str]:
    """Hide a change of quotes, which a formatter makes on every line, from the diff."""
    return [line.replace("'", '"') for line in lines]


def _swaps_line_by_line(block: _LinesSideBySide, bad: list[str], start: int) -> bool:
    """Whether the bad text stays valid Python when any one line of a block is replaced by the good side's.

    `start` is the index in `bad` of the block's first line.
    """
    if len(block.good) != len(block.bad):
        return False
    for position, line in enumerate(block.good, start):
        if line != bad[position] and Definition.of("".join([*bad[:position], line, *bad[position + 1 :]])) is None:
            return False
    return True


def read_trace(text: str, modules: Collection[str]) -> Trace:
    """Read what `probe.tracing` wrote of these top-level modules. The file that was last to be entered comes first."""
    trace: dict[str, list[int]] = {}
    for file, module, line in _TRACED.findall(text):
        if module in modules:
            lines = trace.pop(file, [])
            trace[file] = [*lines, int(line)]
    return dict(reversed(trace.items()))


def changes_between(good: SourceTree, bad: SourceTree, good_trace: Trace, bad_trace: Trace) -> Iterator[Change]:
    """Yield the changed definitions that either side ran.

    Only files that both sides have are compared, since a patch cannot undo the move of a file.
    """
    for file in dict.fromkeys([*bad_trace, *good_trace]):
        good_module = good.module(file)
        bad_module = bad.module(file)
        if good_module is None or bad_module is None:
            continue
        ran_in_good = _names_that_ran(good_module, good_trace.get(file, ()))
        ran_in_bad = _names_that_ran(bad_module, bad_trace.get(file, ()))
        for name in dict.fromkeys([*ran_in_bad, *ran_in_good]):
            if _can_be_put_back(name, good_module, bad_module):
                good_definition = good_module.definitions.get(name)
                bad_definition = bad_module.definitions.get(name)
                was_removed_from_used_file = bad_definition is None and file in bad_trace
                yield Change(
                    file,
                    name,
                    good_definition,
                    bad_definition,
                    ran_in_bad=name in ran_in_bad or was_removed_from_used_file,
                )
        yield from _changed_bases(file, ran_in_good, good_module, bad_module)


def _changed_bases(file: str, ran_in_good: Sequence[str], good: Module, bad: Module) -> Iterator[Change]:
    """Yield the changed bases of each class in which the good side ran a method that calls `super`.

    Without its old bases, such a method would call another class than it did.
    """
    owners = [name.rpartition(".")[0] for name in ran_in_good if "super" in good.definitions[name].names]
    for owner in dict.fromkeys(owners):
        good_bases = good.bases(owner)
        bad_bases = bad.bases(owner)
        if good_bases and bad_bases and good_bases.meaning != bad_bases.meaning:
            yield Change(file, f"{owner}.{BASES}", good_bases, bad_bases)


def _can_be_put_back(name: str, good: Module, bad: Module) -> bool:
    """Whether a definition differs in a way that a patch can undo."""
    owner = name.rpartition(".")[0]
    if owner and not (owner in good.classes and owner in bad.classes):
        return False  # It is a member of a class that only one side has.
    if name not in good.definitions:
        # A new method may hide an inherited one. A new function does nothing unless changed code calls it.
        return bool(owner)
    return name not in bad.definitions or good.definitions[name].meaning != bad.definitions[name].meaning


def _names_that_ran(module: Module, lines: Sequence[int]) -> list[str]:
    """Return the functions that begin at these lines, the latest first, and then the variables that they read."""
    functions = {name: definition for name, definition in module.definitions.items() if definition.is_function}
    ran = [name for line in reversed(lines) for name, function in functions.items() if function.holds(line)]
    names_read = {word for name in ran for word in functions[name].names}
    attributes_read = {word for name in ran for word in functions[name].attributes}
    for name in module.definitions:
        owner, _, attribute = name.rpartition(".")
        if name not in functions and (name in names_read or (owner and attribute in attributes_read)):
            ran.append(name)
    return ran


def named_in(outcome: Outcome, changes: Sequence[Change]) -> list[Change]:
    """Return the changes that a failure's message names, and then those in its traceback, innermost first."""
    errors = errors_of(outcome)[::-1]
    message = errors[0].message
    # A patch that cannot be applied says so. A wrong argument is raised in the caller, and names what was called.
    named = [change for change in changes if f"change {change.title}:" in message or f"{change.name}()" in message]
    for change in changes:
        # What only one side has is missed by its name, in code that may not have changed at all.
        if not (change.good and change.bad) and f"has no attribute '{mangled(change.name)}'" in message:
            named.append(change)
    for error in errors:
        for frame in reversed(error.frames):
            for change in changes:
                if change.file == frame.file and change.name.rpartition(".")[2] == frame.function:
                    named.append(change)
    return named
