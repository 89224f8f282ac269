"""The messages that pass between bisect and the child process that runs rattler.

rattler is a library that implements conda. Repodata is a channel's list of its package files.
"""

from datetime import datetime

from msgspec import Struct

from torchbisect.model.lock import Kind, Package
from torchbisect.model.target import GLIBC, MACHINE

SUBDIRS = ("linux-aarch64" if MACHINE == "aarch64" else "linux-64", "noarch")
"""The folders of a channel that hold packages for this machine."""
CHANNELS_VARIABLE = "BISECT_CHANNELS"
"""Holds the channels' addresses. They may have credentials, so they pass in a variable and not in a file."""
JOB_FILE = "job.json"
REPLY_FILE = "reply.json"
WITHDRAWN = "No channel has the locked file"
"""How `RattlerReply.no_repodata` begins when the repodata was read, and lacks a file that is to be installed."""


class CondaRecord(Struct, frozen=True, omit_defaults=True):
    """One package file, as a channel's repodata lists it."""

    name: str
    version: str
    build: str
    build_number: int
    subdir: str
    filename: str
    sha256: str
    size: int
    channel: int
    """The position of its channel among those in use."""
    built: datetime | None
    depends: tuple[str, ...]
    """MatchSpecs, such as `python >=3.11,<3.12.0a0`."""

    def package(self) -> Package:
        """Return the entry that a lock has for this file."""
        return Package(
            name=self.name,
            version=self.version,
            kind=Kind.CONDA,
            filename=self.filename,
            sha256=self.sha256,
            size=self.size,
            build=self.build,
            subdir=self.subdir,
        )

    def needs(self, name: str) -> str | None:
        """Return the version and build that it asks of a package: "" for any, None if it does not depend on it."""
        for spec in self.depends:
            if spec.split()[0] == name:
                return spec.partition(" ")[2]
        return None


class CondaProblem(Struct, frozen=True):
    """What rattler is to solve. Specs and constraints are conda's MatchSpecs."""

    specs: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    """Limits on packages, which do not bring them in."""
    preferred: tuple[str, ...] = ()
    """File names that stay unless something needs another."""
    cutoff: datetime | None = None
    """Files that were built later are not seen. A package that has nothing this old gets its earliest release."""
    own_cutoffs: tuple[tuple[str, datetime | None], ...] = ()
    """Pairs of a package's name and the cutoff that replaces `cutoff` for it. None means no cutoff."""
    overruled: tuple[str, ...] = ()
    """Packages whose version only `specs` decide: the limits that other packages put on them are dropped."""
    detached: tuple[str, ...] = ()
    """Packages that are installed only if `specs`, or another of these packages, asks for them."""
    any_cuda_minor: bool = False
    """Whether a package made for one CUDA minor may join those of another."""
    nvidia: bool = False
    """Whether to solve as for a machine with NVIDIA's driver."""
    glibc: int = GLIBC
    """The minor version of the glibc that the packages must run on."""


class ListNames(Struct, frozen=True, tag=True):
    """The task of listing the name of every package in the channels."""


class ListRecords(Struct, frozen=True, tag=True):
    """The task of listing every file of these packages."""

    names: tuple[str, ...]


class Solve(Struct, frozen=True, tag=True):
    """The task of solving the first of these problems that has a solution."""

    problems: tuple[CondaProblem, ...]


class Install(Struct, frozen=True, tag=True):
    """The task of downloading locked packages into a cache, and linking them into a prefix."""

    packages: tuple[Package, ...]
    prefix: str
    package_cache: str


RattlerTask = ListNames | ListRecords | Solve | Install


class RattlerJob(Struct, frozen=True):
    """All that the child is told: one task, and how it may use the network."""

    task: RattlerTask
    repodata: str
    """The folder that caches the channels' repodata."""
    fetch: bool
    """Whether to ask the channels for their repodata, rather than only the cache."""
    offline: bool
    timeout: float
    """After how many seconds without any progress the job counts as stalled."""


class RattlerReply(Struct, frozen=True, omit_defaults=True):
    """The child's answer: a task's result, or one of four ways in which it failed."""

    names: tuple[str, ...] = ()
    records: tuple[CondaRecord, ...] = ()
    """The files that were listed, or a solution."""
    solved: int = 0
    """The position of the problem that `records` solve."""
    conflict: str = ""
    """Why the last problem has no solution, if none has."""
    no_repodata: str = ""
    """Why the repodata could not be read, or does not serve."""
    failure: str = ""
    """Any other error."""
    stalled: bool = False
    """Whether nothing happened for the job's timeout."""
