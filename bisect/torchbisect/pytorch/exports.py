"""Tells which of torch's Linux wheels on PyPI export a C++ symbol.

The answers are in a table, the file exports.xz beside this one, which results/exports.py generates from the wheels.
"""

import lzma
from collections.abc import Mapping, Set
from pathlib import Path

TABLE = Path(__file__).with_suffix(".xz")


def exporters(symbol: str, table: Path = TABLE) -> dict[str, bool]:
    """Tell for each measured release, oldest first, whether it has the symbol. Empty if the table lacks the symbol."""
    with lzma.open(table, "rt", encoding="ascii") as rows:
        releases = next(rows).split()
        for row in rows:
            if row.startswith(f"{symbol} "):
                bits = int(row.split()[1], 16)
                return {release: bool(bits & (1 << index)) for index, release in enumerate(releases)}
    return {}


def write_table(exports: Mapping[str, Set[str]], table: Path = TABLE) -> None:
    """Write the table from each release's symbols.

    Its first row names the releases. Each other has a symbol and a hex number, whose bit n is set if release n has it.
    """
    rows = [" ".join(exports)]
    for symbol in sorted(set[str]().union(*exports.values())):
        bits = sum(1 << index for index, symbols in enumerate(exports.values()) if symbol in symbols)
        rows.append(f"{symbol} {bits:x}")
    text = "".join(f"{row}\n" for row in rows)
    table.write_bytes(lzma.compress(text.encode("ascii")))
