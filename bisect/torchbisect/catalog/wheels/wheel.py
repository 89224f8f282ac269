"""Wheel files, and which of them a Python can install."""

import functools
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from msgspec import Struct
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from torchbisect.catalog.http.addresses import local_path
from torchbisect.model.digest import sha256_of
from torchbisect.model.lock import Kind, Package
from torchbisect.model.target import GLIBC, MACHINE

ORIGIN_FILE = "bisect-origin"
"""The name of a file beside a wheel that bisect built. It holds the commit, or the hash of the source archive."""
LATEST_PATCH = 99
"""Stands for the newest patch release of a Python: 3.9.99 meets `>=3.9.2`, as the 3.9 that is installed does."""
_OLDEST_MANYLINUX_GLIBC = 5
_PLATFORMS = (
    *(f"manylinux_2_{glibc}_{MACHINE}" for glibc in range(GLIBC, _OLDEST_MANYLINUX_GLIBC - 1, -1)),
    *(f"{name}_{MACHINE}" for name in ("manylinux2014", "manylinux2010", "manylinux1", "linux")),
)
"""The platform tags that an environment can install, the preferred one first."""


class Wheel(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A wheel as an index or a folder lists it, or a source archive if `is_archive` says so."""

    name: str
    version: str
    filename: str
    url: str
    """Where the file is, without credentials."""
    sha256: str = ""
    size: int = 0
    uploaded: datetime | None = None
    requires_python: str | None = None
    yanked: bool = False
    is_archive: bool = False
    """Whether it is no wheel, but the source archive that one can be built from."""
    pytorch_folder: str | None = None
    """Which of PyTorch's own indexes lists it (`cu126`, `nightly/cpu`), if one does."""

    def allows(self, python: str) -> bool:
        """Whether its release says that it runs on this minor of Python."""
        return _allows_python(self.requires_python, python)

    def package(self) -> Package:
        """Return the entry that a lock has for this wheel. A local file is hashed now, as a folder lists no hashes."""
        sha256 = self.sha256
        size = self.size
        origin = ""
        path = local_path(self.url)
        if path:
            status = path.stat()
            size = status.st_size
            sha256 = sha256 or _cached_sha256(path, size, status.st_mtime_ns)
            # A lock records what a wheel was built from, in the entry's `build`.
            origin_file = path.with_name(ORIGIN_FILE)
            if origin_file.is_file():
                origin = origin_file.read_text("utf-8")
        return Package(
            name=self.name,
            version=self.version,
            kind=Kind.WHEEL,
            filename=self.filename,
            sha256=sha256,
            size=size,
            build=origin,
            pytorch_folder=self.pytorch_folder,
        )


@functools.cache
def _cached_sha256(path: Path, _size: int, _modified_ns: int) -> str:
    """Hash a file. Its size and time are arguments so that a changed file is hashed again."""
    return sha256_of(path)


def identify_wheel(filename: str) -> tuple[str, str] | None:
    """Return the project and version in a wheel's file name. None if it is no wheel, or one for another platform."""
    # A page lists thousands of files, and this spares parsing most of their names.
    if not filename.endswith(("any.whl", f"{MACHINE}.whl")):
        return None
    try:
        name, version, _, wheel_tags = parse_wheel_filename(filename)
    except (InvalidWheelFilename, InvalidVersion):
        return None
    if not any(tag.platform == "any" or tag.platform in _PLATFORMS for tag in wheel_tags):
        return None
    return name, str(version)


def best_wheel(wheels: Iterable[Wheel], python: str) -> Wheel | None:
    """Of one release's wheels, return the one that an installer takes for this Python, or None if none fits.

    A yanked wheel is taken only if no other fits.
    """
    installable = [
        wheel for wheel in wheels if _rank(wheel.filename, python) and _allows_python(wheel.requires_python, python)
    ]
    return max(installable, key=lambda wheel: (not wheel.yanked, _rank(wheel.filename, python)), default=None)


@functools.lru_cache(1 << 16)
def _rank(filename: str, python: str) -> tuple[int, BuildTag] | None:
    """Rank a wheel by its best tag for this Python, then its build number. Higher is better; None does not fit."""
    _, _, build, wheel_tags = parse_wheel_filename(filename)
    tag_ranks = _tag_ranks(python)
    ranks = [tag_ranks[tag] for tag in wheel_tags if tag in tag_ranks]
    if not ranks:
        return None
    return max(ranks), build


@functools.cache
def _tag_ranks(python: str) -> dict[tags.Tag, int]:
    """Return each tag that this CPython can install, with a number that is higher for a preferred one."""
    minor = int(python.split(".")[1])
    version = (3, minor)
    interpreter = f"cp3{minor}"
    # Until 3.8, the ABI's name had a flag for pymalloc.
    abi = f"{interpreter}m" if version < (3, 8) else interpreter
    ordered = [*tags.cpython_tags(version, [abi], _PLATFORMS), *tags.compatible_tags(version, interpreter, _PLATFORMS)]
    return {tag: -position for position, tag in enumerate(ordered)}


@functools.cache
def _allows_python(requires_python: str | None, python: str) -> bool:
    """Tell whether a `Requires-Python` admits this Python. As in pip, one that cannot be parsed admits any."""
    try:
        return SpecifierSet(requires_python or "").contains(f"{python}.{LATEST_PATCH}")
    except InvalidSpecifier:
        return True
