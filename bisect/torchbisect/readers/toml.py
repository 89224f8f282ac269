"""What `tomllib` must not be given."""

import re

from torchbisect.model.errors import InputError

_MOST_PARTS = 32
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_PART}[ \t]*+){{{_MOST_PARTS}}}")


def refuse_deep_keys(document: str, name: str) -> None:
    """tomllib's time and memory grow with the square of a dotted key's length: 100 kB of `a.a.a` take gigabytes."""
    if found := _DEEP_KEY.search(document):
        line = document.count("\n", 0, found.start()) + 1
        raise InputError(f"{name}, line {line}: a key cannot have more than {_MOST_PARTS} parts.")
