"""What happened in a trial, with no opinion on what it means."""

from enum import StrEnum

from msgspec import Struct


class Ending(StrEnum):
    """How a trial, or one test in it, ended."""

    PASSED = "passed"
    RAISED = "raised"
    """An exception, or any other exit with a status that is not 0 or 125."""
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    OUT_OF_MEMORY = "out-of-memory"
    SKIPPED = "skipped"
    """Exit 125, or a test run in which no test ran."""


class Frame(Struct, frozen=True, omit_defaults=True):
    """One entry of a stack."""

    file: str
    """Relative to the scenario's folder (`train.py`) or to site-packages (`torch/nn/init.py`) where it is in one."""
    line: int
    function: str = ""
    source: str = ""
    own: bool = False
    """Whether the file is one of the scenario's."""


class Raised(Struct, frozen=True, omit_defaults=True):
    """One exception."""

    exception: str
    message: str = ""
    frames: tuple[Frame, ...] = ()


class Check(Struct, frozen=True, omit_defaults=True):
    """One test of a suite, under pytest or unittest."""

    name: str
    ending: Ending
    message: str = ""
    """The runner's words: `Class: message`, or why the test was skipped."""
    errors: tuple[Raised, ...] = ()
    """What the test raised, then its causes."""


class Column(Struct, frozen=True, omit_defaults=True, array_like=True):
    """A summary of the nth number of all the lines of one `LineForm`."""

    count: int = 0
    checksum: int = 0
    total: float = 0.0
    magnitude: float = 0.0
    """The sum of their absolute values."""


class LineForm(Struct, frozen=True, array_like=True):
    """A summary of the lines of an output that have one form: the same text once their numbers are taken out."""

    name: int
    """A checksum of their words."""
    first_line: int
    places: int
    """A checksum of their line numbers."""
    columns: tuple[Column, ...]


class WholeOutput(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """All of a long output, in bounded room: its text if that is small when compressed, and else its forms."""

    packed: bytes = b""
    """The text, in the xz format."""
    lines: int = 0
    forms: tuple[LineForm, ...] = ()
    rest: int = 0
    """A checksum of the lines that are in no form, since they are too long or there were too many forms."""


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How a trial ended, and what it printed.

    Under pytest or torchrun, the failure is the first failing test's or rank's and not the launcher's.
    """

    ending: Ending
    exit_code: int | None = None
    signal: str = ""
    """Such as `SIGSEGV`."""
    exception: str = ""
    """The class's name, without its module."""
    message: str = ""
    frames: tuple[Frame, ...] = ()
    """Outermost first. For a crash or a hang, where the main thread stood."""
    traceback: str = ""
    stdout: str = ""
    stderr: str = ""
    """Like stdout: a bounded head and tail, without terminal escapes."""
    truncated: bool = False
    """Whether the middle of stdout was dropped."""
    checks: tuple[Check, ...] = ()
    causes: tuple[Raised, ...] = ()
    """Outermost first: what the exception was raised `from`, or the first member of its group."""
    searched_for: str = ""
    """The pattern that all of the output was searched for as it streamed, if some was dropped or masked."""
    matching_line: str | None = None
    """The first line that matched `searched_for`, or None."""
    matched_unmasked: bool | None = None
    """If secrets were masked here, whether `searched_for` fitted the text as it was printed."""
    whole_stdout: WholeOutput | None = None
    """Kept for `--compare`, if the middle of stdout was dropped."""


class Attestation(Struct, frozen=True, omit_defaults=True):
    """What a trial really loaded, read inside its process. None means not loaded, or not readable."""

    python: str | None = None
    torch: str | None = None
    """`torch.__version__`. None if the scenario never finished importing torch."""
    import_failed: bool = False
    """Whether `import torch` began and did not finish."""
    git_version: str | None = None
    built_for_cuda: str | None = None
    """`torch.version.cuda`, which does not follow a swapped runtime."""
    cuda: str | None = None
    """The loaded runtime's own answer, as `major.minor`."""
    cudnn: str | None = None
    """The loaded library's own answer, as `major.minor.patch`."""
    architectures: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    """The mapped CUDA and cuDNN libraries, relative to the environment."""
    strays: tuple[str, ...] = ()
    """Files of torch, the CUDA runtime, cuDNN or one of `packages` that were loaded from outside the environment."""
    used_gpu: bool | None = None
    """Whether CUDA was started. None if the process died before it could say."""
    placeholder: str | None = None
    """The placeholder that the trial called, if it ran in a lean environment, which has those for the GPU's code."""
    touched: tuple[str, ...] | None = None
    """What a lean trial asked about the GPU's code, such as `triton`. None if that was not watched."""
    packages: tuple[tuple[str, str], ...] = ()
    """The canonical name and the version of each package that was imported."""


class Execution(Struct, frozen=True, omit_defaults=True):
    """What a sandbox, or the local backend, reports of one trial."""

    outcome: Outcome
    attestation: Attestation
    metrics: tuple[tuple[str, float], ...] = ()
    """`wall` in seconds, the peaks `memory` and `gpu_memory` in bytes, and the last of each printed `NAME=1.23`."""
    parent: str = ""
    """Names the process that this trial was forked from; empty for a fresh process."""
    opened: tuple[str, ...] = ()
    """The user's files that it read: relative to the scenario's folder where they are in it, else absolute."""
    preparation_seconds: float = 0.0
    """The time of work that a repeat does not need, such as a parent's import."""
    processor_seconds: float = 0.0
