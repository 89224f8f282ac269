"""Writes the file /etc/ld.so.cache, as glibc's ldconfig would. Triton and `ctypes.util` read it too."""

import re
import struct
from collections.abc import Iterable
from pathlib import PurePosixPath

# sysdeps/generic/dl-cache.h of glibc has the layout, and ldconfig.h the flags.
_HEADER = struct.Struct("<20sIIB19x")
_ENTRY = struct.Struct("<iII12x")
_LITTLE_ENDIAN = 2
_FLAGS = {"x86_64": 0x0303, "aarch64": 0x0A03}


def loader_cache(libraries: Iterable[PurePosixPath], machine: str) -> bytes:
    """Each path must end in its library's soname."""
    paths = sorted(libraries, key=_order, reverse=True)
    start = _HEADER.size + _ENTRY.size * len(paths)
    entries, strings = bytearray(), bytearray()
    for path in paths:
        whole, at = bytes(path), start + len(strings)
        entries += _ENTRY.pack(_FLAGS[machine], at + whole.rindex(b"/") + 1, at)
        strings += whole + b"\0"
    return _HEADER.pack(b"glibc-ld.so.cache1.1", len(paths), len(strings), _LITTLE_ENDIAN) + entries + strings


def _order(path: PurePosixPath) -> list[tuple[bool, int]]:
    """That of the loader's binary search: numbers count by their value, and come after any other character."""
    return [(part.isdigit(), int(part) if part.isdigit() else ord(part)) for part in re.findall(r"\d+|.", path.name)]
