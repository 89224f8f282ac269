"""A failure without its noise, and whether two failures are one bug."""

import functools
import re
from dataclasses import dataclass
from itertools import filterfalse

from torchbisect.facts.failures import Nature, nature_of
from torchbisect.model.outcome import Ending, Outcome

CRASH = "crash"
HANG = "hang"
OUT_OF_MEMORY = "out of memory"

_CRASH_SIGNALS = {"SIGSEGV", "SIGABRT", "SIGBUS"}
_CUDA_FAULTS = {Nature.ASYNCHRONOUS, Nature.DEVICE_ASSERT}
_LONGEST = 300
_NOISE = (
    (re.compile(r"\b0x[0-9a-fA-F]+\b"), "…"),
    (re.compile(r"(?<![\w/.:])(?:/[\w.+@-]+){2,}"), "…"),
    (re.compile(r"(?<![\w.])\d+(?:\.\d+)*(?:e[-+]?\d+)?"), "N"),
)
_WORD = re.compile(r"[a-z_]{3,}")
_FILLERS = re.compile("and|are|but|cannot|error|expected|for|got|input|must|not|tensors?|the|torch|was|with")
# Everything that goes wrong in C++ surfaces in one of these.
_THOROUGHFARES = re.compile("__call__|_engine_run_backward|backward|grad|run_backward|wrapper")


@dataclass(frozen=True)
class Signature:
    kind: str
    """The exception's class, the kind of crash, or the exit status."""
    line: str = ""
    """The source text of the scenario's failing line."""
    message: str = ""
    raiser: str = ""
    """The function that raised, if it is not the scenario's."""
    nature: Nature = Nature.PLAIN
    missing: str = ""
    """The name of a missing API."""

    def __str__(self) -> str:
        if self.message:
            return f"{self.kind}: {self.message}"
        return f"{self.kind} at `{self.line}`" if self.line else self.kind


def signature_of(outcome: Outcome) -> Signature | None:
    """None if the trial did not fail."""
    line = next((frame.source.strip() for frame in reversed(outcome.frames) if frame.own), "")
    match outcome.ending:
        case Ending.PASSED | Ending.SKIPPED:
            return None
        case Ending.TIMED_OUT:
            return Signature(HANG, message="no end within the time limit")
        case Ending.OUT_OF_MEMORY:
            return Signature(OUT_OF_MEMORY)
        case Ending.CRASHED if outcome.signal in _CRASH_SIGNALS:
            return Signature(CRASH, line)
        case Ending.CRASHED:
            return Signature(f"killed by {outcome.signal or 'a signal'}")
    kind = outcome.exception or f"exit {outcome.exit_code}"
    nature, missing = nature_of(f"{kind}: {outcome.message[: 10 * _LONGEST]}")
    raiser = outcome.frames[-1].function if outcome.frames and not outcome.frames[-1].own else ""
    return Signature(kind, line, _without_noise(outcome.message), raiser, nature, missing)


def _without_noise(message: str) -> str:
    text = message.strip().partition("\n")[0][:_LONGEST]
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text)
    return text.strip()


@functools.lru_cache(maxsize=4096)
def same_bug(one: Signature, other: Signature) -> bool:
    """The kind and the scenario's own line weigh most, since releases reword their messages."""
    if {one.nature, other.nature} <= _CUDA_FAULTS:
        return True
    if (one.nature, one.missing) != (other.nature, other.missing):
        return False
    if one.kind == other.kind == CRASH:
        # A corrupted heap may only kill the process as it exits, on no line at all.
        return one.line == other.line or not (one.line and other.line)
    if one.line != other.line:
        return False
    shared = _shared_wording(one.message, other.message)
    if one.kind != other.kind:
        return bool(one.line and one.message and other.message) and shared >= 0.8
    if not one.line:
        return shared >= 0.5
    if one.kind == "AssertionError" and not (one.raiser and other.raiser):
        # The scenario's own assertion may say anything. One inside a library is another check, even on that line.
        return one.raiser == other.raiser
    same_check = one.raiser == other.raiser != "" and not _THOROUGHFARES.fullmatch(one.raiser)
    return shared > 0 or same_check


def _shared_wording(one: str, other: str) -> float:
    """The share of the shorter message's words that the longer has too."""
    ours, theirs = (set(filterfalse(_FILLERS.fullmatch, _WORD.findall(text.lower()))) for text in (one, other))
    if not ours or not theirs:
        return float(ours == theirs)
    return len(ours & theirs) / min(len(ours), len(theirs))
