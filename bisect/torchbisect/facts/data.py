"""Reads the data files that lie beside the code."""

from pathlib import Path
from typing import TypeVar

import msgspec

_Shape = TypeVar("_Shape")


def load(module: str, shape: type[_Shape]) -> _Shape:
    """Read the TOML file that is named like a module's `__file__`, and check it against `shape`."""
    return msgspec.toml.decode(Path(module).with_suffix(".toml").read_bytes(), type=shape)
