"""Text files as people save them: any byte order mark, UTF-16 from PowerShell, any line ending."""

import codecs
import os
from pathlib import Path

from torchbisect.model.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE = 4096
_STRAY_NULS = 8
"""A pasted log may hold a few. More mean binary data, or UTF-16 that was appended to UTF-8."""
_CONTROLS = frozenset(range(32)) - frozenset(b"\a\b\t\n\v\f\r\x1a\x1b")


def read_text(path: str | os.PathLike[str], limit: int) -> str:
    """The text of a file of at most `limit` bytes, with `\\n` line endings."""
    return decode(read_bytes(path, limit), str(path))


def read_bytes(path: str | os.PathLike[str], limit: int) -> bytes:
    """The content of a file or a pipe of at most `limit` bytes."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, not a file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a file name.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {_size(limit)}.")
    return data


def decode(data: bytes, name: str) -> str:
    """The text in `data`, with `\\n` line endings. `name` says in an error where it came from."""
    encoding = _encoding(data)
    text = data.decode(encoding, errors="replace")
    sample = text[:_SAMPLE]
    controls = sum(ord(character) in _CONTROLS for character in sample)
    if text.count("\0") > _STRAY_NULS or controls > len(sample) // 50 + 1:
        raise InputError(f"{name} is not a text file.")
    # Files that were joined with `cat` have a byte order mark in the middle too.
    return text.replace("\ufeff", "").replace("\0", "\ufffd").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    sample = data[:_SAMPLE]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) // 4 and min(even, odd) <= len(sample) // 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    # A few bad bytes in a pasted log do not make the rest of it Windows-1252.
    text = data.decode(errors="replace")
    broken = text.count("\ufffd")
    return "cp1252" if broken > len(text) - len(text.encode("ascii", "ignore")) - broken else "utf-8"


def _size(count: int) -> str:
    for unit, name in ((2**20, "MiB"), (10**6, "MB"), (2**10, "KiB")):
        if count >= unit and count % unit == 0:
            return f"{count // unit} {name}"
    return f"{count:,} bytes"
