"""An environment as the user named it, which serves as one end of a search (`--good` or `--bad`).

An axis is torch, Python, CUDA, cuDNN or another dimension that bisect varies itself.
"""

from typing import NamedTuple

from msgspec import Struct
from packaging.requirements import Requirement

from torchbisect.readers.locks.lockfile import LockPart
from torchbisect.readers.providers import Provider

_TOOLS_THAT_LOCK = ("uv", "poetry", "pdm", "pipenv", "pixi")


class WrittenPin(NamedTuple):
    """A package's exact version as a file has it, with any part after `+`, and conda's build string."""

    name: str
    version: str
    build: str = ""
    is_condas: bool = False
    """Whether conda installed it, and not pip."""


class Spec(Struct, frozen=True):
    """An environment as the user named it: a release, a combination, or what a file says."""

    values: tuple[tuple[str, str], ...]
    """(axis, value as typed). It may lack torch.

    Beside axes and packages, the key `from-conda` names the packages that conda installs where pip has the others, and
    `dated` asks for the unpinned packages as they were on torch's release date.
    """
    from_file: bool = False
    notes: tuple[str, ...] = ()
    """Sentences for the user about the lines of a file that were not used as written."""
    unpinned: tuple[str, ...] = ()
    """Requirements of a file that name no exact version, or that ask for extras."""
    unknown: tuple[str, ...] = ()
    """Packages that are there in an unknown version, and that may be on no index."""
    partial: bool = False
    """Whether it is a report, which lists only some of its packages."""
    origins: tuple[tuple[str, str], ...] = ()
    """Packages that are built from a repository or an archive, each with its address."""
    providers: tuple[Provider, ...] = ()
    """The indexes, channels and files from which the file takes its packages."""
    constraints: tuple[str, ...] = ()
    """The bounds of the file's `-c` lines."""
    parts: tuple[LockPart, ...] = ()
    """The extras and groups that a lock offers."""
    project: str = ""
    """The project that a lock was made for, if the lock's tool installs that too."""
    python_patch: str = ""
    """The patch release that a listing records for its Python, of which `values` has only the minor."""
    is_python_guessed: bool = False
    """Whether the file would do for other Pythons too, and nothing says which the user had."""
    python_range: str = ""
    """The bounds of a line such as `python>=3.8`."""
    tool: str = ""
    """Whose file it is: `uv`, `poetry`, `pdm`, `pipenv`, `pixi`, `conda` or `pip`. Empty for a report, or no file."""
    revision: str = ""
    """The REV of `git:REV`."""
    conda_as_wheels: tuple[str, ...] = ()
    """The packages that the file has from conda, and that are to be wheels: beside pip's torch, or in a freeze."""
    as_written: tuple[WrittenPin, ...] = ()
    """Every pin of the file that holds on Linux. It never changes, so that the end's lock can be compared with it."""

    @property
    def is_lock(self) -> bool:
        """Whether a tool wrote the file that locks every dependency."""
        return self.tool in _TOOLS_THAT_LOCK

    @property
    def lists_everything(self) -> bool:
        """Whether the file of an end with torch has all that the user had: it is a lock, a freeze or an export."""
        if self.is_lock:
            return True
        # Every torch needs typing-extensions, which a list of only the direct dependencies leaves out.
        written = {pin.name for pin in self.as_written}
        has_open_lines = any(Requirement(text).name not in written for text in self.unpinned)
        return not self.partial and "typing-extensions" in written and not has_open_lines
