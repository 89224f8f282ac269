"""Finds the script in a report."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby

from torchbisect.readers.report.statements import Line

_IMPORT = re.compile(r"\s*(?:import [\w.]+(?:(?: as|,) [\w.]+)*|from [\w.]+ import .*)\s*(?:#.*)?$")
_IMPORTS_TORCH = re.compile(r"^[ \t]*(?:import (?:[\w.]+, *){0,20}|from )torch\b", re.MULTILINE)
_ONLY_VERSIONS = re.compile(r"\s*(?:import|from|#|$)|.*(?:__version__|\.version\b|is_available)")
_STATEMENT = re.compile(r"(?:def|class|for|while|if|with|try)\b.*:$|[\w.]+(?: = |\()|@\w+[.(]|\s+\S")
_LONGEST = 1000
_ATTEMPTS = 20


def find_code(lines: Sequence[Line]) -> str | None:
    """The first block that is valid Python, imports torch, and does more than print versions."""
    for _, block in zip(range(_ATTEMPTS), _blocks(lines), strict=False):
        code = textwrap.dedent("\n".join(block)).strip() + "\n"
        if _IMPORTS_TORCH.search(code) and not all(map(_ONLY_VERSIONS.match, block)) and _error_line(code) is None:
            return code
    return None


def _blocks(lines: Sequence[Line]) -> Iterator[list[str]]:
    runs = [(fenced, [line.raw for line in run]) for fenced, run in groupby(lines, key=lambda line: line.fenced)]
    yield from (rows for fenced, rows in runs if fenced and _IMPORTS_TORCH.search("\n".join(rows)))
    yield [line.raw.lstrip()[4:] for line in lines if line.raw.lstrip().startswith((">>> ", "... "))]
    for rows in (rows for fenced, rows in runs if not fenced):
        for at, row in enumerate(rows):
            if _IMPORT.match(row) and not (at and _IMPORT.match(rows[at - 1])):
                yield _until_prose(rows[at : at + _LONGEST])


def _until_prose(rows: list[str]) -> list[str]:
    """Without a fence, a script ends at the last blank line up to which it is Python."""
    margin = rows[0][: len(rows[0]) - len(rows[0].lstrip())]
    end = next((at for at, row in enumerate(rows) if row.strip() and not row.startswith(margin)), len(rows))
    rows = [row.removeprefix(margin) for row in rows[:end]]
    for _ in range(_ATTEMPTS):
        line = _error_line("\n".join(rows))
        if line is None:
            break
        gap = max((at for at, row in enumerate(rows[: line - 1]) if not row.strip()), default=0)
        if _STATEMENT.match(rows[min(gap + 1, len(rows) - 1)]):
            return []  # Broken code, not prose: the part before it would pass, and prove nothing.
        rows = rows[:gap]
    # A lone word, or `Error: something`, is valid Python too.
    while rows and re.fullmatch(r"\w*(?:: [\w.]+)?", rows[-1].rstrip()):
        rows.pop()
    return rows


def _error_line(code: str) -> int | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        return error.lineno or 1
    except (ValueError, RecursionError, MemoryError):
        return 1
    return None
