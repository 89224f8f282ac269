"""The messages that a supervisor, bisect's process inside the sandbox, sends to bisect's main process.

The user's code runs beside the supervisor and could forge any message, so each is checked for shape and cleaned before
use.
"""

import contextlib
import itertools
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
# The most telling first: a compiler's `a.c:3:1: error`, setuptools' refusal of a setup.py, Python's `ValueError: `, and
# an `error: ` that is not pip's.
_BUILD_ERRORS = (
    re.compile(r"\S+:\d+(?::\d+)?: (?:fatal )?error|undefined reference"),
    re.compile(r"^error in .*setup command: "),
    re.compile(r"^(?!.*CalledProcess)[\w.]*(?:Error|Exception): "),
    re.compile(r"^error: (?!subprocess-exited|metadata-generation|failed-wheel)"),
)
_END_OF_BUILD_OUTPUT = re.compile(r"\[end of output]|-{40}")
"""The line with which pip, new or old, ends its quotation of a failed build's output."""
_PIPS_STATUS = re.compile(r".*: (started|finished with status '\w+')")
_BUILD_ERROR_LENGTH = 400
_SURROGATES = re.compile(r"[\ud800-\udfff]")
"""Halves of a UTF-16 pair, which a Python string can hold and UTF-8 cannot."""

LateImport = tuple[str, str]
"""A module that a trial imported after its package, and the conditions under which it did: see `probe/late.py`."""


def plain(text: str) -> str:
    """Clean a text so that it cannot steer a terminal, and UTF-8 can hold it."""
    return _SURROGATES.sub("\ufffd", _ESCAPES.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))


class Ready(Struct, frozen=True):
    """A supervisor's greeting: its Python's version, and the variables that it was started with."""

    python: str
    variables: dict[str, str]


class Done(Struct, frozen=True):
    """The reply to a request that only arranges files."""

    linked: bool = False
    """Whether a folder that was laid out holds links to the user's files, which become copies when written."""
    uncopied: tuple[str, ...] = ()
    """The first of the user's files that is linked unprotected, as it was too large to copy. Usually empty.

    Files are copied beforehand only where the kernel cannot turn a link into a copy when it is written.
    """


class Listed(Struct, frozen=True):
    """The plain files at any depth of a folder, relative to it."""

    names: tuple[str, ...]


class Written(Struct, frozen=True):
    """Announces that `size` bytes follow: a file that a trial wrote, or a piece of its `stdout` or `stderr`.

    A message with an empty name ends the series.
    """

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
    """An imported module: its package's name and version, and its file.

    A module that belongs to no package has its own name, and an empty version.
    """

    name: str
    version: str
    file: str


class Process(Struct, frozen=True):
    """What one Python process of a trial wrote down."""

    pid: int
    importing: bool = False
    """Whether it began to import torch. `torch`, the version, is set only if the import succeeded."""
    python: str | None = None
    torch: str | None = None
    torch_file: str | None = None
    git_version: str | None = None
    built_for_cuda: str | None = None
    architectures: tuple[str, ...] = ()
    imported_with: tuple[str, ...] = ()
    """The paths of the libraries that were loaded right after `import torch`."""
    ended_with: tuple[str, ...] = ()
    """The paths of the libraries that were loaded when the process ended."""
    versions: dict[str, int] = {}
    """The version number that each CUDA runtime or cuDNN library gave, by its path."""
    static_cudnn: int | None = None
    used_gpu: bool | None = None
    """None if the process never reached its normal end, as when it was killed."""
    gpu_memory: int | None = None
    watched: bool = False
    """Whether it was watched for questions about the GPU's code, which a lean environment may answer wrongly."""
    touched: str = ""
    """The first such question that it asked."""
    packages: tuple[Imported, ...] = ()
    pytest: bool = False
    unittest: bool = False
    checks: tuple[Result, ...] = ()
    first_test: Failure | None = None
    """The failure of its first failing test."""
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
    """The seconds that it ran. `memory` is the peak of its largest process, in bytes."""
    memory: int
    stdout: Stream
    stderr: Stream
    parent: str
    """The name of the process that the trial was forked from, or "" if it ran in a fresh one."""
    processes: list[Any]
    opened: tuple[str, ...] = ()
    parent_seconds: float = 0.0
    """How long the trial waited for the process that it was forked from to finish its imports."""
    processor_seconds: float = 0.0
    unfaithful: bool = False
    """Whether a fork gave up, because a fresh process would have imported torch differently."""
    late_imports: tuple[LateImport, ...] = ()

    @property
    def build_error(self) -> str:
        """The compiler's or the build script's own words, rather than pip's account of them."""
        lines = [line.strip() for line in plain(self.stderr.text + self.stdout.text).splitlines() if line.strip()]
        for pattern in _BUILD_ERRORS:
            for line in lines:
                if pattern.search(line):
                    return line[:_BUILD_ERROR_LENGTH]
        for line, following in itertools.pairwise(lines):
            if _END_OF_BUILD_OUTPUT.fullmatch(following):
                return line[:_BUILD_ERROR_LENGTH]
        # pip writes its progress to stdout, and what went wrong to stderr.
        lines = [line.strip() for line in plain(self.stderr.text).splitlines() if line.strip()] or lines
        lines = [line for line in lines if not _PIPS_STATUS.fullmatch(line)]
        if lines:
            return lines[-1][:_BUILD_ERROR_LENGTH]
        if self.timed_out:
            return "it ran out of time"
        return "it gave no reason"

    def sound_processes(self) -> list[Process]:
        """Return the records of the trial's processes, without any record that has the wrong shape."""
        sound = []
        for process in self.processes:
            with contextlib.suppress(msgspec.ValidationError, UnicodeError):
                sound.append(msgspec.convert(process, Process))
        return sound
