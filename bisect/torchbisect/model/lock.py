"""A lock: the exact packages that a combination, which is one choice of versions, resolves to.

The store is the folder in which bisect keeps downloads and installed environments. `env:PATH` names an environment that
the user already has.
"""

from enum import StrEnum

from msgspec import Struct

from torchbisect.model.combination import Source
from torchbisect.model.digest import digest


class Kind(StrEnum):
    """What sort of file a locked package is."""

    WHEEL = "wheel"
    CONDA = "conda"
    EXISTING = "existing"
    """Already installed in the user's `env:PATH`."""


class Members(StrEnum):
    """Which files of the torch wheel are installed."""

    ALL = "all"
    CPU = "cpu"
    """Only those that a trial on the CPU needs, without the GPU's code."""
    CPU_AND_HEADERS = "cpu+headers"
    """Those, and the C++ headers for a scenario that compiles."""


class Package(Struct, frozen=True, omit_defaults=True):
    """One file to install. It holds no address: the same lock installs from any mirror."""

    name: str
    version: str
    kind: Kind
    filename: str = ""
    sha256: str = ""
    size: int = 0
    build: str = ""
    subdir: str = ""
    axis: str = ""
    """The built-in axis that this package is part of (`torch`, `cuda`, `cudnn`, `python`), if any.

    `torch` includes what must follow it, such as libtorch and torchvision. In a pip lock, `python` includes every
    conda package, since they only serve the interpreter.
    """
    nvidia: bool = False
    """Whether it is one of NVIDIA's libraries, which a trial on the CPU never calls."""
    pytorch_folder: str | None = None
    """Where on PyTorch's own indexes it is listed (`cu126`, `nightly/cpu`), if it is theirs.

    Only such a wheel may lack a `sha256`, as nightlies do.
    """


class Lock(Struct, frozen=True, omit_defaults=True):
    """The exact files that a combination resolves to.

    Its axis values are what a trial must be seen to load: `2.5.1`, `3.11`, `12.4.127`, `9.1.0.70`.
    `cuda` and `cudnn` are None for a build without them, and where nothing short of running it can tell.
    `torch` is empty if the combination's is.
    """

    torch: str
    source: Source
    python: str
    packages: tuple[Package, ...]
    cuda: str | None = None
    cudnn: str | None = None
    existing: str | None = None
    """The path of the user's own environment. Its packages have the kind `existing`; the others overlay it."""
    lean: bool = False
    """Whether small placeholders replace the GPU's code, which makes the download far smaller."""
    notes: tuple[str, ...] = ()
    """Sentences for the report, such as whether a CUDA value chose a build or swapped the runtime."""
    members: Members = Members.ALL
    """Which files of the torch wheel are installed. Only a lean lock has fewer than all."""

    @property
    def id(self) -> str:
        """A digest of what is installed. It names the environment in the store, and the lock in a log."""
        files = sorted((package.name, package.version, package.build, package.sha256) for package in self.packages)
        if self.members is Members.ALL:
            # Logs and stores hold ids that were made without `members`.
            return digest(files, self.existing, self.lean)
        return digest(files, self.existing, self.lean, self.members)

    @property
    def label(self) -> str:
        """Its name in progress messages, such as `torch 2.5.1 (pip, CUDA 12.4.127, cuDNN 9.1.0.70)`."""
        if not self.torch:
            if self.python:
                return f"Python {self.python} ({self.source})"
            return "tools"  # It has neither torch nor Python, but a program such as a compiler.
        details = [str(self.source)]
        if self.lean:
            details.append("lean")
        else:
            for name, version in (("CUDA", self.cuda), ("cuDNN", self.cudnn)):
                if version:
                    details.append(f"{name} {version}")
        return f"torch {self.torch} ({', '.join(details)})"

    @property
    def title(self) -> str:
        """Its name in the list of the store's contents: `label` without NVIDIA's libraries, or `env:PATH`."""
        if self.existing:
            return f"env:{self.existing}"
        if self.torch and not self.lean:
            return f"torch {self.torch} ({self.source})"
        return self.label

    def library(self, axis: str) -> str | None:
        """Return its value on the axis `cuda` or `cudnn`. None if the build has none, or that is not known."""
        if axis == "cuda":
            return self.cuda
        return self.cudnn

    def version(self, name: str) -> str | None:
        """A package's version, or None if the lock lacks it. Those that only serve the interpreter do not count."""
        for package in self.packages:
            if package.name == name and package.axis != "python":
                return package.version
        return None

    def canonical_version(self, name: str) -> str | None:
        """As `version`, by the canonical name. conda spells some names with `_` or `.` for `-`."""
        return self.version(name) or self.version(name.replace("-", "_")) or self.version(name.replace("-", "."))


class Indexes(Struct, frozen=True):
    """Where packages come from, beyond the user's pip, uv and conda settings. May hold credentials: never logged."""

    indexes: tuple[str, ...] = ()
    """Addresses of simple indexes, or `pytorch` for PyTorch's own."""
    channels: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    offline: bool = False


class EnvironmentNeeds(Struct, frozen=True, omit_defaults=True):
    """What every environment of one command must have besides torch, whatever its combination.

    These are the user's own packages, with the limits on their versions.
    """

    requirements: tuple[str, ...] = ()
    """The user's packages, as PEP 508 requirements."""
    held: tuple[tuple[str, str], ...] = ()
    """The (name, version) pairs at which the user's packages stay while torch varies, so that only torch changes.

    They do not apply to a `dated` combination, which takes the packages as of its torch's release date.
    """
    checkout: str | None = None
    """The user's own project with its extras (`/path[test]`). The lock has its dependencies, but not the project."""
    nvidia: bool = False
    """Whether a GPU or an NVIDIA axis is in play, so that conda takes a CUDA build."""
    constraints: tuple[str, ...] = ()
    """Bounds on whatever gets installed, from the `-c` files."""
    ends_lock_the_checkout: bool = False
    """Whether `--good` and `--bad` are lock files of the user's project, such as two revisions of its uv.lock.

    The project's present bound on torch is then ignored, since it may refuse the torch of the older file.
    """
    adds_numpy: bool = True
    """Whether numpy is installed beside torch even if nothing requires it. Not so where files list all there was."""
