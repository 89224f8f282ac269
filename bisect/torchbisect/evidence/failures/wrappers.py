"""Finds the errors that an error wraps: its causes, a group's first member, or another process's traceback."""

import re
from collections.abc import Sequence

from torchbisect.facts.failures import CUDA_FAULTS, nature_of
from torchbisect.model.outcome import Frame, Outcome, Raised

_DEEPEST = 12
_AFTER_A_FAILED_CAPTURE = "previous error during capture"
_CHAINED = re.compile(
    r"\n+(The above exception was the direct cause|During handling of the above exception)[ a-z,]*:\n+"
)
_HEADER = re.compile(r"^( *+).{0,40}Traceback \(most recent call last\):.*\n", re.M)
_STACK = re.compile(r'^  File ".*\n(?: .*\n|\n)*+', re.M)
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9})(?:, in (.*))?\n(?:    (.*)\n)?', re.M)
_ERROR = re.compile(r"(?:[\w<>]+\.)*+([A-Za-z_]\w*)(?::[ \n](.*)|:?(?:\n.*)?)", re.S)
_FIRST_MEMBER = re.compile(r"^ *\+-\+-+ 1 -+\n((?: *\|.*\n)++)(?! *\+-\+)", re.M)
_MARGIN = re.compile(r"^ *\| ?", re.M)
_RANK = re.compile(r"^\[rank\d+\]: ?", re.M)
_NEXT_RANK = "\nTraceback (most recent call last): (RANK"
_LIBRARY = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python3\.\d+t?/")
# These quote the error's class and message, and carry its frames as their own.
_COMPILERS = {"BackendCompilerFailed", "InductorError", "InternalTorchDynamoError", "LoweringException"}
_COMPILER_PREFACE = re.compile(r"\A(?:backend=.* raised:\n|\S+ raised )")
_TORCHSCRIPT = re.compile(r"The following operation failed in the TorchScript interpreter.*\n(\w+Error: .*)", re.S)
_CLASS = re.compile(r"(?:\w+\.)*+_?[A-Z]\w*(?::|$)", re.M)


def errors_of(outcome: Outcome) -> list[Raised]:
    """The exception, then each that it wraps. Every one has the frames from the scenario's start to where it arose."""
    # The traceback ends with the message, whose own field may have lost the end of a traceback that it quotes.
    _, found, rest = outcome.traceback.partition(f"{outcome.exception}: {outcome.message}")
    message = outcome.message + rest if found and _HEADER.search(outcome.message) else outcome.message
    causes = outcome.causes or _printed(outcome.traceback.rstrip().removesuffix(message.rstrip()))[1:]
    error = Raised(outcome.exception, message, outcome.frames)
    return unwrapped([error, *(causes or _earlier_cuda_errors(error, outcome.traceback))])


def _earlier_cuda_errors(last: Raised, traceback: str) -> list[Raised]:
    """Return the errors that were being handled, latest first, as far as each later one only echoes them.

    The end of a graph capture raises after an error inside it. So does any use of CUDA after a kernel's fault.
    """
    errors = [last]
    for text in reversed(_CHAINED.split(traceback)[:-1:2]):
        earlier = _part(text)
        if earlier is None:
            break
        natures = {nature_of(error.message)[0] for error in (earlier, errors[-1])}
        if _AFTER_A_FAILED_CAPTURE not in errors[-1].message and not natures <= CUDA_FAULTS:
            break
        errors.append(earlier)
    return errors[1:]


def unwrapped(errors: Sequence[Raised]) -> list[Raised]:
    """`errors` is an exception and its causes. The last may quote more of them."""
    found = list(errors)
    while len(found) < _DEEPEST and (quoted := _quoted(found[-1])):
        found += quoted
    joined = found[:1]
    for error in found[1:]:
        joined.append(Raised(error.exception, error.message, _joined(joined[-1].frames, error.frames)))
    return joined


def named(text: str) -> Raised | None:
    """Reads `Class: message`."""
    return _error(text) if _CLASS.match(text) else None


def _quoted(error: Raised) -> list[Raised]:
    message = _RANK.sub("", error.message)
    if error.exception in _COMPILERS and (inner := named(_COMPILER_PREFACE.sub("", message))):
        return [inner]
    if (script := _TORCHSCRIPT.match(message)) and (inner := named(script[1])):
        return [inner]
    if header := _HEADER.search(message):
        text = message[header.end() :].partition(_NEXT_RANK)[0]
        return _printed(re.sub(f"(?m)^{header[1]}", "", text))
    return []


def _printed(text: str) -> list[Raised]:
    """The last error of a printed traceback, then its causes. One that was merely being handled is no cause."""
    parts = _CHAINED.split(text)
    errors: list[Raised] = []
    while parts and len(errors) < _DEEPEST:
        part = parts.pop()
        if member := _FIRST_MEMBER.search(part + "\n"):
            group = _part(_MARGIN.sub("", part[: member.start()])) or Raised("ExceptionGroup")
            return [*errors, group, *_printed(_MARGIN.sub("", member[1]))]
        if error := _part(part):
            errors.append(error)
        if not error or not parts or parts.pop().startswith("During"):
            break
    return errors


def _part(text: str) -> Raised | None:
    if not (stack := _STACK.search(text)):
        return named(text)
    frames = tuple(_frame(*found) for found in _FRAME.findall(stack[0]))
    return _error(text[stack.end() :].rstrip().removesuffix('"""'), frames)


def _error(text: str, frames: tuple[Frame, ...] = ()) -> Raised | None:
    found = _ERROR.fullmatch(text)
    return found and Raised(found[1], (found[2] or "").rstrip(), frames)


def _frame(file: str, line: str, function: str, source: str) -> Frame:
    """In a logged traceback, only the scenario's files have relative paths."""
    own = not _LIBRARY.match(file) and not file.startswith(("/", "$", "<"))
    return Frame(_LIBRARY.sub("", file, count=1).removeprefix("./"), int(line), function, source.strip(), own)


def _joined(outer: tuple[Frame, ...], inner: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """An inner traceback starts in the function that caught it, or in another process."""
    start = [(frame.file, frame.function) for frame in inner[:1]]
    caught = [index for index, frame in enumerate(outer) if (frame.file, frame.function) in start]
    if caught and not inner[0].own and any(frame.own for frame in outer[caught[-1] :]):
        caught = []  # A library's function of the same name, further out.
    return (*outer[: caught[-1] if caught else None], *inner)
