"""A failure without its noise, and whether two failures are one bug."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from torchbisect.evidence.failures import wording
from torchbisect.evidence.failures.wrappers import errors_of, named, unwrapped
from torchbisect.facts.failures import CUDA_FAULTS, Nature, nature_of
from torchbisect.model.outcome import Check, Ending, Frame, Outcome, Raised

CRASH = "crash"
HANG = "hang"
OUT_OF_MEMORY = "out of memory"

_CRASH_SIGNALS = {"SIGSEGV", "SIGABRT", "SIGBUS"}
_SEARCHED = 3000
_INLINED = {"<listcomp>", "<dictcomp>", "<setcomp>"}  # These have no frames since Python 3.12.
_TEST_LIBRARY = re.compile(r"(?:^|/)(?:unittest|_pytest|testing)/")


class Likeness(Enum):
    SAME = "same"
    DOUBTFUL = "doubtful"
    """One reworded bug, or two."""
    DIFFERENT = "different"


@dataclass(frozen=True)
class Signature:
    kind: str
    """The innermost exception's class, the kind of crash, or the exit status."""
    line: str = ""
    """The source text of the scenario's failing line."""
    message: str = ""
    """With its numbers, addresses and paths masked."""
    raiser: str = ""
    """The file and function that raised, unless the scenario did, or a test library on its behalf."""
    nature: Nature = Nature.PLAIN
    missing: str = ""
    """The name of a missing API."""
    chain: tuple[tuple[str, int, str], ...] = ()
    """The file, number and text of each of the scenario's lines that led to the failure, outermost first."""
    printed: frozenset[str] | None = None
    """For an exit without an exception, the words of the reasons that were printed."""
    wrappers: tuple["Signature", ...] = ()
    shown: str = field(default="", compare=False)
    """The message as it was raised."""
    output: str = field(default="", compare=False)
    """The reason on standard output. It is no part of the text, since tables and sites publish none of that."""

    @property
    def with_output(self) -> str:
        return f"{self}, after printing {self.output!r}" if self.output and not self.message else str(self)

    def __str__(self) -> str:
        if self.message:
            return f"{self.kind}: {self.shown or self.message}"
        return f"{self.kind} at `{self.line}`" if self.line else self.kind


def signature_of(outcome: Outcome) -> Signature | None:
    """None if the trial did not fail."""
    match outcome.ending:
        case Ending.PASSED | Ending.SKIPPED:
            return None
        case Ending.TIMED_OUT:
            return Signature(HANG, message="no end within the time limit")
        case Ending.OUT_OF_MEMORY:
            return Signature(OUT_OF_MEMORY)
        case Ending.CRASHED if outcome.signal in _CRASH_SIGNALS:
            return _at(CRASH, outcome.frames)
        case Ending.CRASHED:
            return Signature(f"killed by {outcome.signal or 'a signal'}")
    if outcome.exception:
        return _innermost(errors_of(outcome))
    errors, output = wording.reasons(outcome)
    signature = _of_error(Raised(f"exit {outcome.exit_code}", errors[0] if errors else "", outcome.frames))
    printed = frozenset(wording.words(wording.masked("\n".join([*errors, *output]))))
    return replace(signature, printed=printed, output=output[0] if output else "")


def signature_of_check(check: Check) -> Signature | None:
    """None if the test passed or was skipped."""
    if check.ending is not Ending.RAISED:
        return signature_of(Outcome(check.ending))
    # pytest leaves the class out before an assertion that it has rewritten.
    kind = "AssertionError" if check.message.startswith("assert ") else "failed"
    return _innermost(unwrapped(check.errors or [named(check.message) or Raised(kind, check.message)]))


def _innermost(errors: Sequence[Raised]) -> Signature:
    *wrappers, inner = map(_of_error, errors)
    # `raise AttributeError(…) from KeyError` is still a missing API.
    telling = next((one for one in (inner, *reversed(wrappers)) if one.nature is not Nature.PLAIN), inner)
    return replace(inner, nature=telling.nature, missing=telling.missing, wrappers=tuple(wrappers))


def _of_error(error: Raised) -> Signature:
    shown = wording.headline(error.message)
    nature, missing = nature_of(f"{error.exception}: {error.message[:_SEARCHED]}")
    last = error.frames[-1] if error.frames else None
    raiser = f"{last.file}:{last.function}" if last and not last.own and not _TEST_LIBRARY.search(last.file) else ""
    place = _at(error.exception, error.frames)
    return replace(place, message=wording.masked(shown), raiser=raiser, nature=nature, missing=missing, shown=shown)


def _at(kind: str, frames: Sequence[Frame]) -> Signature:
    own = [frame for frame in frames if frame.own and frame.function not in _INLINED]
    chain = tuple(dict.fromkeys((frame.file, frame.line, frame.source.strip()) for frame in own))
    return Signature(kind, own[-1].source.strip() if own else "", chain=chain)


@functools.lru_cache(maxsize=4096)
def likeness(one: Signature, other: Signature) -> Likeness:
    """One bug fails at one place in the scenario, and says much the same there."""
    if one == other or {one.nature, other.nature} <= CUDA_FAULTS:
        return Likeness.SAME
    # A release may add `from error` to a `raise` that was there before.
    pairs = [(one, other), *((outer, other) for outer in one.wrappers), *((one, outer) for outer in other.wrappers)]
    return min((_likeness(*pair) for pair in pairs), key=list(Likeness).index)


def _likeness(one: Signature, other: Signature) -> Likeness:
    if (one.nature, one.missing) != (other.nature, other.missing):
        return Likeness.DIFFERENT
    said = _by_wording(one, other)
    if one.chain == other.chain:
        return said
    if said is not Likeness.SAME:
        return Likeness.DIFFERENT
    if not (one.chain and other.chain):
        # A corrupted heap may only kill the process as it exits, on no line at all.
        return Likeness.SAME if one.kind == CRASH or wording.words(one.message) else Likeness.DOUBTFUL
    # The same words from a helper that two lines call, or with frames that one release hides, as a compiler does.
    common = min(len(one.chain), len(other.chain))
    near = one.chain[-1] == other.chain[-1] or one.chain[:common] == other.chain[:common]
    return Likeness.DOUBTFUL if near else Likeness.DIFFERENT


def _by_wording(one: Signature, other: Signature) -> Likeness:
    reworded = wording.reworded(one.message, other.message)
    if one.kind != other.kind:
        if one.printed is not None or other.printed is not None or wording.shared(one.message, other.message) < 0.5:
            return Likeness.DIFFERENT
        return Likeness.SAME if reworded else Likeness.DOUBTFUL
    if one.printed is not None:
        same = one.printed == other.printed
    elif one.kind == "AssertionError" and not (one.raiser or other.raiser):
        # The scenario words its own check, and only the values change. Other words may be another check in a loop.
        by_pytest = one.message.startswith("assert ") and other.message.startswith("assert ")
        same = (by_pytest and bool(one.chain)) or set(wording.words(one.message)) == set(wording.words(other.message))
    elif one.raiser != other.raiser and not (one.message and other.message):
        return Likeness.DOUBTFUL if one.raiser and other.raiser else Likeness.DIFFERENT
    else:
        same = reworded or bool(one.missing)
    return Likeness.SAME if same else Likeness.DOUBTFUL
