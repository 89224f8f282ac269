"""What a container sees of this machine. Every path is the same inside as outside."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from docker.types import Mount

from torchbisect.runtimes.visible_files import open_to_strangers, shared_names

HOST_PROGRAMS = Path("/usr/bin")
"""An engine that sees this has the same system as we do."""
_IN_THE_BASE = ("bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "tmp", "usr", "work")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs")


def with_host_system(mounts: Iterable[Path]) -> tuple[Path, ...]:
    """`mounts`, and the host's programs and libraries, which an `env:PATH` was built against."""
    system = [path for path in map(Path, _SYSTEM) if path.exists()]
    return (*system, *(path for path in mounts if not any(path.is_relative_to(folder) for folder in system)))


def beside(folder: Path, *, as_stranger: bool) -> list[Path]:
    """What to mount of a scenario's folder."""
    names = shared_names(folder, as_stranger=as_stranger)
    return [folder] if names is None else [folder / name for name in names]


def named(path: Path, *, as_stranger: bool) -> list[Path]:
    """What to mount of a path that the user asked for. A stranger gets past a closed folder by its entries."""
    closed = as_stranger and path.is_dir() and not open_to_strangers(path)
    return beside(path, as_stranger=True) if closed else [path]


def binds(readable: Iterable[Path], writable: Iterable[Path]) -> list[Mount]:
    paths = list(readable)
    # Before Docker 25, a file system mounted below a read-only folder stays writable unless it is named too.
    below = [point for point in _mount_points() if any(path in point.parents for path in paths)]
    read_only = dict.fromkeys([*paths, *below], True) | dict.fromkeys(writable, False)
    return [
        Mount(str(path), os.path.realpath(path), type="bind", read_only=flag)
        for path, flag in read_only.items()
        if os.path.exists(path)
    ]


def shortcuts(prefix: Path, readable: Iterable[Path]) -> dict[str, str]:
    """An empty file system over the top folder of the store, where our base image has nothing.

    An import looks up thousands of paths, and each step through the image's own file system is slow under
    fuse-overlayfs.
    """
    top = Path(*prefix.parts[:2])
    return {} if top.name in _IN_THE_BASE or top in readable else {str(top): "mode=755,size=1m"}


def _mount_points() -> Iterator[Path]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        yield Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4])))
