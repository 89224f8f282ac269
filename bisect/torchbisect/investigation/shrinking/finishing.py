"""Turns a shrunk script into the text that the user gets: formatted, seeded if need be, and with its packages named."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchbisect.investigation.shrinking.script import LINE_LENGTH, Script
from torchbisect.investigation.shrinking.syntax import dotted, parse, rewritten
from torchbisect.investigation.shrinking.tidying import tidied
from torchbisect.probe.expressions import SEED

_MAY_DRAW = {
    "torch": (re.compile(r"rand|\bnn\b|normal|uniform|bernoulli|multinomial|shuffle|dropout|sample"), "manual_seed"),
    "numpy": (re.compile(r"\.random\.(?!default_rng|RandomState)"), "random.seed"),
    "random": (re.compile(r"(?<!\.)\brandom\."), "seed"),
}
"""For each module with a global random generator: a sign that a script draws from it, and what seeds it."""
_NUMBERS_OF_EDITS = {0, 1}
"""Passes write these themselves, as a first index or a count of one."""


def forms(script: Script, start: Script, *, needs_seed: bool) -> Iterator[str]:
    """Yield the texts to confirm, the shortest first. The later ones put back what the quick trials supplied.

    Those had seeded generators, and all the imports of `start`, the script that shrinking began with. With
    `needs_seed`, for a script that checks values which may be random, no text without the seed is offered.
    """
    if not needs_seed:
        yield script.text
    yield _seeded(script.text)
    script = _with_names_imported_again(script, start)
    submodules = _imports_of_used_submodules(script, start)
    yield _seeded(_after_imports(script.text, submodules))
    # A library may have been imported for its effect, as one that registers a plugin is.
    dropped = [line for line in _import_lines(start) if line not in script.lines]
    of_libraries = [line for line in dropped if _package_of(line) not in sys.stdlib_module_names]
    yield _seeded(_after_imports(script.text, list(dict.fromkeys([*submodules, *of_libraries]))))
    yield _seeded(_after_imports(script.text, dropped))


def formatted(text: str, line_length: int = LINE_LENGTH) -> str:
    """Lay a script out as Black does."""
    import black  # Its import takes a tenth of a second, which no other command should pay.

    try:
        return black.format_str(text, mode=black.Mode(line_length=line_length, magic_trailing_comma=False))
    except ValueError:  # Black raises it for syntax that is newer than itself.
        return text + "\n"


def code_lines(text: str) -> int:
    """Count the lines that are neither blank nor comments."""
    return sum(1 for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#"))


def lines_once_formatted(script: Script) -> int:
    """Count a script's lines as the user will get them. Only the long ones are formatted for that, which is quick."""
    return sum(_lines_of_statement(line) if len(line) > LINE_LENGTH else 1 for line in script.lines if line)


@lru_cache(maxsize=1024)
def _lines_of_statement(line: str) -> int:
    """Count the lines into which Black breaks one line of a script."""
    statement = line.lstrip()
    width = LINE_LENGTH - (len(line) - len(statement))
    if statement.endswith(":"):
        return code_lines(formatted(f"{statement}\n    pass", width)) - 1
    return code_lines(formatted(statement, width))


def has_new_values(script: Script, start: Script) -> bool:
    """Whether a script spells out fractions or lists of numbers that `start` does not. They came from its data."""
    known = {node.value for node in ast.walk(start.tree) if isinstance(node, ast.Constant)} | _NUMBERS_OF_EDITS
    for node in ast.walk(script.tree):
        if isinstance(node, ast.Constant) and node.value not in known:
            # The parent of a negative number is a `UnaryOp`, so that counts as in a list.
            is_listed = isinstance(script.names.parent[node], ast.List | ast.UnaryOp)
            if isinstance(node.value, float) or (isinstance(node.value, int) and is_listed):
                return True
    return False


def _seeded(text: str) -> str:
    """Seed each generator that a script may draw from, unless the script does."""
    imported = [
        alias for statement in _imports(parse(text)) if isinstance(statement, ast.Import) for alias in statement.names
    ]
    names = {alias.name: alias.asname or alias.name for alias in imported}
    lines = []
    for module, (draws, function) in _MAY_DRAW.items():
        name = names.get(module, module)
        if module in text and draws.search(text) and f"{name}.{function}(" not in text:
            if module not in names:
                lines.append(f"import {module}")
            lines.append(f"{name}.{function}({SEED})")
    return _after_imports(text, lines)


def _after_imports(text: str, new_lines: list[str]) -> str:
    """Insert lines after the imports that a script begins with."""
    lines = text.split("\n")
    position = 0
    while position < len(lines) and lines[position].startswith(("import ", "from ")):
        position += 1
    return "\n".join([*lines[:position], *new_lines, *lines[position:]])


def _with_names_imported_again(script: Script, start: Script) -> Script:
    """Return a script with `from PIL import Image` and `Image`, as `start` had it, where it says `PIL.Image`.

    Such a name may be a submodule, which the import of its package alone does not load.
    """
    taken = {variable.name for variable in script.names.variables}
    attributes = [node for node in script.names.statement if isinstance(node, ast.Attribute)]
    changes: dict[ast.AST, ast.AST | Sequence[ast.AST]] = {}
    lines = []
    for statement in _imports(start.tree):
        if not isinstance(statement, ast.ImportFrom):
            continue
        used = []
        for alias in statement.names:
            name = alias.asname or alias.name
            uses = [node for node in attributes if dotted(node) == f"{statement.module}.{alias.name}"]
            if uses and name not in taken:
                taken.add(name)
                used.append(alias)
                changes |= dict.fromkeys(uses, ast.Name(name, ast.Load()))
        if used:
            lines.append(ast.unparse(ast.ImportFrom(statement.module, used, 0)))
    if not lines:
        return script
    return Script(_after_imports(ast.unparse(tidied(rewritten(script.tree, changes), script.unread)), lines))


def _imports_of_used_submodules(script: Script, start: Script) -> list[str]:
    """Return `import click.testing` if a script says `click.testing.CliRunner`, and only `start` imports that."""
    modules = set()
    for statement in _imports(start.tree):
        if isinstance(statement, ast.ImportFrom):
            modules.add(statement.module or "")
        else:
            modules.update(alias.name for alias in statement.names)
    lines = [f"import {module}" for module in sorted(modules) if "." in module and f"{module}." in script.text]
    return [line for line in lines if line not in script.lines]


def _package_of(import_line: str) -> str:
    """Return the first package that an import names: `os` for `import os.path` or `from os import path`."""
    return re.split(r"\W+", import_line)[1]


def _import_lines(script: Script) -> list[str]:
    return [ast.unparse(statement) for statement in _imports(script.tree)]


def _imports(tree: ast.Module) -> list[ast.Import | ast.ImportFrom]:
    """Return a module's top-level imports, less those from `__future__`."""
    imports = [statement for statement in tree.body if isinstance(statement, ast.Import | ast.ImportFrom)]
    return [statement for statement in imports if getattr(statement, "module", "") != "__future__"]
