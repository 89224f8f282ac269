"""The types that hold what a bug report says, and on which line it says it."""

from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

INDIRECT = "indirect"
"""Marks an error that only speaks of the real one: a title, or a wrapper's message."""


class Field(StrEnum):
    """What a statement is about."""

    TORCH = "torch"
    """torch's version."""
    SOURCE = "source"
    """How torch was installed: `pip`, `conda`, or built from `source`."""
    CUDA = "cuda"
    """The CUDA that torch was built for."""
    CUDNN = "cudnn"
    """The cuDNN that torch uses."""
    SYSTEM_CUDA = "system_cuda"
    SYSTEM_CUDNN = "system_cudnn"
    SOME_CUDA = "some_cuda"
    """A CUDA version that may be torch's own or the system's."""
    SOME_CUDNN = "some_cudnn"
    """A cuDNN version that may be torch's own or the system's."""
    PYTHON = "python"
    OS = "os"
    DRIVER = "driver"
    GPU = "gpu"
    ACCELERATOR = "accelerator"
    """`rocm`, `mps`, `xpu`, `jetson`, or `cpu` for a build without any."""
    ARCHITECTURES = "architectures"
    """The GPU architectures that torch was compiled for, such as `sm_80 sm_90`."""
    PACKAGE = "package"
    ERROR = "error"
    SOME_ERROR = "some_error"
    """An error that may hold the reporter's own words, or is one of several."""


class Form(IntEnum):
    """How a value was stated. A higher form is better evidence of what ran."""

    PROSE = auto()
    """In a sentence."""
    LABELLED = auto()
    """In a row that a person may have typed."""
    LISTED = auto()
    """In a list of packages or a path: it is installed, but may not be what ran."""
    LOADED = auto()
    """Printed by the running program, as `collect_env` does."""


class ReportSide(Enum):
    """Which environment a statement describes."""

    FAILS = auto()
    WORKS = auto()
    ASIDE = auto()
    """Advice, a question, an attempt, or somebody else's machine."""
    RIVAL = auto()
    """A second output of `collect_env` that is not said to work or to fail. Its values are never believed, but where
    one contradicts the first output, that field becomes unknown."""


class ReportLine(Struct, frozen=True):
    """One line of a report."""

    number: int
    text: str
    """Without indentation, e-mail quoting or Markdown."""
    raw: str
    """Without e-mail quoting only."""
    fenced: bool = False
    """Whether it stands in a block of code."""


class ReportStatement(Struct, frozen=True):
    """One value that a line of a report gives for one field."""

    field: Field
    value: str
    line: ReportLine
    form: Form
    name: str = ""
    """A package's name, a GPU's index, or INDIRECT."""
    side: ReportSide | None = None
    """None while only the surrounding text can tell."""


class TorchFrame(Struct, frozen=True):
    """A traceback's entry for one of torch's own files."""

    file: str
    """From `torch/` on."""
    line: int
    function: str
    source: str
    """The line of code that the traceback quotes, if it does."""
    install: str
    """The folder that holds `torch/`."""
    traceback: int
    """The number of the traceback that it belongs to. A later traceback has a higher number."""
    stated_at: ReportLine
    """The report's line on which the entry begins."""


class Setup(Struct, frozen=True):
    """One environment of a report: the statement that was believed for each field."""

    facts: tuple[ReportStatement, ...] = ()

    def all(self, field: Field) -> tuple[ReportStatement, ...]:
        """Return every fact about a field that can have several, such as the GPUs."""
        return tuple(fact for fact in self.facts if fact.field is field)

    def fact(self, field: Field) -> ReportStatement | None:
        """Return the first fact about a field, or None if it is unknown."""
        facts = self.all(field)
        if not facts:
            return None
        return facts[0]

    def value(self, field: Field) -> str | None:
        """Return a field's value, or None if it is unknown."""
        fact = self.fact(field)
        if not fact:
            return None
        return fact.value

    @property
    def error(self) -> ReportStatement | None:
        """The error to look for causes of, be it certain or not."""
        return self.fact(Field.ERROR) or self.fact(Field.SOME_ERROR)


class Contradiction(Struct, frozen=True):
    """Statements about one environment that cannot all be true."""

    statements: tuple[ReportStatement, ...]
    """One for each value, all of one field."""
    believed: ReportStatement | None
    """None if no form outranks the others."""


class NamedRelease(NamedTuple):
    """A release of torch or of a library that a report names, in any wording."""

    package: str
    version: str
    line: ReportLine
    side: ReportSide | None
    """WORKS or FAILS, if the words around it say so."""
    in_prose: bool
    """Whether a person wrote it, rather than a tool."""


class ListedDependency(NamedTuple):
    """A project that a report's PEP 723 block lists."""

    project: str
    line: ReportLine
    pinned: str | None = None
    at_least: str | None = None
    is_development_build: bool = False
    """Whether it comes from a repository, an address or a folder, and not from an index."""


class ReportScript(Struct, frozen=True):
    """A script that was made of a report's code."""

    text: str
    line: int
    """The number of the report's line at which its last block begins."""
    added: tuple[str, ...] = ()
    """Its lines that the report lacks: the usual imports, and the call of a test."""
    undefined: tuple[str, ...] = ()
    """The names that it reads and nothing defines."""


class Wish(Enum):
    """Whether a report asks for an error."""

    NONE = auto()
    AN_ERROR = auto()
    """It clearly complains that none is raised."""
    ANOTHER_ERROR = auto()
    """It shows one, and asks for a different one."""
    UNCLEAR = auto()
    """An error may be what it complains of, or what it asks for."""


class Expectation(Struct, frozen=True):
    """What a report says of errors that ought to be raised."""

    wish: Wish = Wish.NONE
    lines: frozenset[int] = frozenset()
    """The numbers of the lines that quote such an error, which is then not the report's own."""


class BugReport(Struct, frozen=True):
    """All that was read from a bug report."""

    failing: Setup
    working: Setup
    contradictions: tuple[Contradiction, ...]
    frames: tuple[TorchFrame, ...]
    scripts: tuple[ReportScript, ...]
    """The likeliest to show the bug comes first."""
    releases: tuple[NamedRelease, ...]
    lines: tuple[ReportLine, ...]
    unread: int
    """How many lines of a long log were passed over, other than repeats."""
    probable: Setup
    """Guesses from looser wordings, for the fields that `failing` lacks."""
    probably_working: Setup
    """The same, for the fields that `working` lacks."""
    errors: tuple[ReportStatement, ...]
    """Every error that the reporter shows, and not only the believed one."""
    bystanders: frozenset[int]
    """The numbers of the lines that somebody else wrote."""
    expectation: Expectation = Expectation()
    listed: tuple[ListedDependency, ...] = ()
    """The dependencies in the reporter's PEP 723 blocks. `releases` has the pinned ones too."""

    @property
    def development_builds(self) -> set[str]:
        """The projects that the reporter's blocks take from elsewhere than an index."""
        return {dependency.project for dependency in self.listed if dependency.is_development_build}

    @property
    def code(self) -> str | None:
        """The text of the likeliest script."""
        if not self.scripts:
            return None
        return self.scripts[0].text
