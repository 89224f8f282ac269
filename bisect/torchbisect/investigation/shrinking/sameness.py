"""Decides whether a shrunk script fails in the same way as the scenario.

A signature is a failure without its noise. Two of the scenario's are compared by their lines too, but shrinking moves
and rewrites those, so here only the error counts, and its way through the library.

A signature's `kind` is the exception's class, the crash or the exit status, and its `line` is the text of the user's
failing line. Its `raiser` is the library's file and function that raised, and is empty if the script itself did.
`shown` is the message before its numbers were masked. A summary is `matched` if `--match` fits the trial's output.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from torchbisect.evidence.failures import wording
from torchbisect.evidence.failures.signature import Likeness, Signature, likeness
from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.summary import Summary
from torchbisect.facts.failures import CUDA_FAULTS
from torchbisect.model.outcome import Frame, Outcome

_MODULE_PREFIX = re.compile(r"\b[A-Za-z_]\w*\.(?=[A-Za-z_])")
"""`model.` in `model.Net`, which becomes `__main__.Net` when the user's modules are joined into one file."""
_PATH_OR_ADDRESS = re.compile(r"\S*/\S*|\b0x[0-9a-f]{6,}")
_CALLS_OF_AN_OBJECT = {"__call__", "_wrapped_call_impl", "_call_impl"}
"""The function that runs when an object is called. torch's modules have it under the last two names."""


@dataclass(frozen=True)
class SameFailure:
    """The test of whether a trial shows the scenario's failure."""

    signature: Signature | None
    """None with `--match`, whose pattern alone says what the bug is."""
    is_exact: bool = False
    """Whether the numbers in the message must be the same too. Without a side that passes, they are all that tells
    the user's mismatch of shapes from one that shrinking has made."""

    @property
    def is_own_check(self) -> bool:
        """Whether the script itself decides to fail, as with an `assert`. It may then fail for any wrong value."""
        failure = self.signature
        if failure is None:
            return True
        is_deliberate = failure.kind.startswith(("AssertionError", "exit ")) or failure.line.startswith("raise ")
        return is_deliberate and not failure.raiser

    def shown_by(self, summary: Summary) -> bool:
        """Whether a trial failed in this way."""
        wanted = self.signature
        found = summary.signature
        if summary.untestable:
            return False
        if wanted is None:
            return summary.matched  # The pattern of `--match` alone says what the bug is.
        if found is None:
            return False
        if {wanted.nature, found.nature} <= CUDA_FAULTS:
            return True  # CUDA reports such a fault at whichever call comes next.
        if (wanted.kind, wanted.raiser) != (found.kind, found.raiser):
            return False
        if self.is_own_check and not (_has_own_words(wanted) and _has_own_words(found)):
            return True  # Without a message of the user's on both, there is no wording to compare.
        if self.is_exact and _numbers(wanted) != _numbers(found):
            return False
        return likeness(_error_alone(wanted), _error_alone(found)) is Likeness.SAME

    @property
    def _has_a_steady_stack(self) -> bool:
        """Whether the failure has a stack to compare. A CUDA fault surfaces at a call that varies from run to run."""
        return self.signature is not None and self.signature.nature not in CUDA_FAULTS

    def comes_the_same_way(self, first: Outcome, later: Outcome) -> bool:
        """Whether each library function on the stacks of both failures was at the same line in the later one.

        The same words from another line are another matter: a check that refuses input which an edit has made invalid,
        say. A function on only one stack says nothing, since edits remove wrappers, workers and compilers.
        """
        if not self._has_a_steady_stack:
            return True
        known = _library_lines(first)
        return all(lines <= known[function] for function, lines in _library_lines(later).items() if function in known)

    def goes_through_the_same_call(self, first: Outcome, later: Outcome) -> bool:
        """Whether the library function that the user's innermost line called in the first failure is in the later one.

        One release often breaks sibling functions with the same error, such as the means of a table and of its groups,
        and the fix of one does not cure the other. An object that is called may give way to another, as a container
        does to one of its layers.
        """
        if not self._has_a_steady_stack:
            return True
        before, after = _library_frames(first), _library_frames(later)
        if not before or not any(frame.own for frame in _frames(first)):
            return True
        called = before[0]
        if after and {called.function, after[0].function} <= _CALLS_OF_AN_OBJECT:
            return True
        return (called.file, called.function) in _library_lines(later)

    def is_passed_by(self, summary: Summary) -> bool:
        """Whether a trial ran to its end without a failure."""
        return not (summary.untestable or summary.signature or summary.matched)


def _frames(outcome: Outcome) -> tuple[Frame, ...]:
    """Return the stack of a trial's innermost error, or of its crash, outermost frame first."""
    return errors_of(outcome)[-1].frames if outcome.exception else outcome.frames


def _library_frames(outcome: Outcome) -> list[Frame]:
    """Return the frames inside the user's innermost failing call, outermost first."""
    inside: list[Frame] = []
    for frame in _frames(outcome):
        if frame.own:
            inside.clear()
        elif not frame.file.startswith("<"):  # The lines of generated code move with the script that it is made from.
            inside.append(frame)
    return inside


def _library_lines(outcome: Outcome) -> dict[tuple[str, str], set[int]]:
    """Return the lines at which each file's function stood inside the user's failing call. Recursion gives several."""
    lines = defaultdict(set)
    for frame in _library_frames(outcome):
        lines[frame.file, frame.function].add(frame.line)
    return lines


def _has_own_words(failure: Signature) -> bool:
    """Whether a failed check has a message of the user's. pytest makes one up for a bare `assert`.

    `printed` is set for an exit without an exception, whose only words are those that it printed.
    """
    return bool(wording.words(failure.message)) and not failure.message.startswith("assert ") and not failure.printed


def _numbers(failure: Signature) -> list[str]:
    """Return the numbers in a failure's message, less those in paths and addresses."""
    return re.findall(r"\d+", _PATH_OR_ADDRESS.sub("", failure.shown))


def _error_alone(failure: Signature) -> Signature:
    """Return a failure without what shrinking changes: the user's lines, wrapping errors, and module names."""
    return replace(failure, line="", chain=(), wrappers=(), message=_MODULE_PREFIX.sub("", failure.message))
