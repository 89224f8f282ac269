"""Moves a script's imports to its top, where people expect them and a trial's parent process can run them ahead."""

import ast
import re

from torchbisect.investigation.shrinking.names import Names

_PREPARES_IMPORTS = re.compile(r"\b(environ|putenv|sys\.path|sys\.modules\[['\"]|matplotlib\.use|simplefilter)")
"""A statement with one of these may change what a later import does."""


def with_imports_first(tree: ast.Module) -> ast.Module:
    """Return a script with its imports first, as far as their place does not matter. It shares the nodes of `tree`."""
    names = Names(tree)
    imports: list[ast.stmt] = []
    others: list[ast.stmt] = []
    is_blocked = False
    for statement in tree.body:
        if not is_blocked and _can_move(statement, names):
            imports.append(statement)
            continue
        others.append(statement)
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef) and _PREPARES_IMPORTS.search(
            ast.unparse(statement)
        ):
            is_blocked = True
    return ast.Module([*imports, *others], [])


def _can_move(statement: ast.stmt, names: Names) -> bool:
    """Tell whether a statement is an import of names to which only imports give a value."""
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    variables = [names.variable[alias] for alias in statement.names if alias.name != "*"]
    return all(isinstance(binding, ast.alias) for variable in variables for binding in variable.bindings)
