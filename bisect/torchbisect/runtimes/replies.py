"""What a supervisor sends. A scenario can write any of it, so it is checked for shape and cleaned before use."""

import contextlib
import re
from typing import Any

import msgspec
from msgspec import Struct

from torchbisect.model.outcome import Frame, Raised

_ESCAPES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\n]*(?:\x07|\x1b\\|\x9c)?"  # titles, links, the clipboard
    r"|\x1b[ -/]*[0-~]"  # any other escape
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"  # control characters, and changes of direction
)
# The most telling first: a compiler's `a.c:3:1: error`, Python's `ValueError: `, and an `error: ` that is not pip's.
_BUILD_ERRORS = (
    re.compile(r"\S+:\d+(?::\d+)?: (?:fatal )?error|undefined reference"),
    re.compile(r"^(?!.*CalledProcess)[\w.]*(?:Error|Exception): "),
    re.compile(r"^error: (?!subprocess-exited|metadata-generation|failed-wheel)"),
)
_BUILD_ERROR_LENGTH = 400
_SURROGATES = re.compile(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """Clean a text so that it cannot steer a terminal, and UTF-8 can hold it."""
    return _SURROGATES.sub("\ufffd", _ESCAPES.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))


class Ready(Struct, frozen=True):
    """A supervisor's greeting: its Python's version, and the variables that it was started with."""

    python: str
    variables: dict[str, str]


class Done(Struct, frozen=True):
    """The end of a request that has little to give back."""

    linked: bool = False
    """Whether a folder that was laid out holds links to the user's files, which become copies when written."""
    uncopied: tuple[str, ...] = ()
    """Where links cannot become copies: the first of the user's files that was too large to copy beforehand."""


class Written(Struct, frozen=True):
    """Announces the bytes of a file that a trial wrote, or of its next output. One without a name ends the list."""

    name: str = ""
    size: int = 0
    executable: bool = False


class Failure(Struct, frozen=True):
    """An exception, a request to exit or a crash, as one process recorded it."""

    frames: tuple[Frame, ...] = ()
    exception: str = ""
    message: str = ""
    traceback: str = ""
    code: int | None = None
    signal: str = ""
    time: float = 0.0
    causes: tuple[Raised, ...] = ()


class Result(Struct, frozen=True):
    """One step of one test."""

    name: str
    result: str
    message: str = ""
    errors: tuple[Raised, ...] = ()
    """What the test raised, then its causes. These come in a step of their own."""


class Imported(Struct, frozen=True):
    """A module's file, and its package. One of no package has its own name, and no version."""

    name: str
    version: str
    file: str


class Process(Struct, frozen=True):
    """What one Python process of a trial wrote down."""

    pid: int
    importing: bool = False
    python: str | None = None
    torch: str | None = None
    torch_file: str | None = None
    git_version: str | None = None
    built_for_cuda: str | None = None
    architectures: tuple[str, ...] = ()
    imported_with: tuple[str, ...] = ()
    ended_with: tuple[str, ...] = ()
    versions: dict[str, int] = {}
    static_cudnn: int | None = None
    used_gpu: bool | None = None
    gpu_memory: int | None = None
    packages: tuple[Imported, ...] = ()
    pytest: bool = False
    unittest: bool = False
    checks: tuple[Result, ...] = ()
    first_test: Failure | None = None
    raised: Failure | None = None
    exited: Failure | None = None
    fault: Failure | None = None
    """Its stack at a crash, at an alarm, or when the time ran out."""


class Stream(Struct, frozen=True):
    """What is kept of stdout or stderr, and the `NAME=1.23` printed anywhere in it."""

    text: str
    truncated: bool
    metrics: dict[str, float]


class Report(Struct, frozen=True):
    """How one command ended, with the records of its processes still unchecked."""

    pid: int
    exit_code: int | None
    signal: int
    timed_out: bool
    out_of_memory: bool
    wall: float
    memory: int
    stdout: Stream
    stderr: Stream
    parent: str
    processes: list[Any]
    opened: tuple[str, ...] = ()
    parent_seconds: float = 0.0
    """How long the trial waited for a parent to finish its imports."""
    unfaithful: bool = False
    """Whether a fork gave up, because a fresh process would have imported torch differently."""

    @property
    def build_error(self) -> str:
        """The compiler's or the build script's own words, rather than pip's account of them."""
        lines = [line.strip() for line in plain(self.stderr.text + self.stdout.text).splitlines() if line.strip()]
        for pattern in _BUILD_ERRORS:
            for line in lines:
                if pattern.search(line):
                    return line[:_BUILD_ERROR_LENGTH]
        if lines:
            return lines[-1][:_BUILD_ERROR_LENGTH]
        return "it ran out of time" if self.timed_out else "it gave no reason"

    def sound_processes(self) -> list[Process]:
        """Return the processes whose records have the right shape. One that garbled its own loses only those."""
        sound = []
        for process in self.processes:
            with contextlib.suppress(msgspec.ValidationError, UnicodeError):
                sound.append(msgspec.convert(process, Process))
        return sound
