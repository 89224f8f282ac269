"""Removes what an edit has left without a use, so that no trial is spent on that.

`Names` indexes a script: its variables, and each node's `parent` and enclosing `statement`. A variable's `bindings` are
the nodes that give it a value: assigned names, parameters, imports and definitions.
"""

import ast
from collections.abc import Collection

from torchbisect.investigation.shrinking.names import Names, ScriptVariable
from torchbisect.investigation.shrinking.syntax import Changes, Definition, has_call, rewritten, root_of


def tidied(tree: ast.Module, spared: Collection[str], in_use: Collection[str] = ()) -> ast.Module:
    """Return a tree without docstrings, and without the imports, definitions and plain values that nothing reads.

    The variables named in `spared` stay. Those named in `in_use` were used before the edit: if they no longer are,
    they go even where that removes a call, which may have had an effect.
    """
    while True:
        names = Names(tree)
        unused: list[ast.AST] = [node for node in names.statement if _is_bare_constant(node)]
        for variable in names.variables:
            # A class's members are read as attributes, which `Names` does not follow.
            if variable.name not in spared and not isinstance(variable.scope, ast.ClassDef):
                unused += _unused_parts(variable, names, with_calls=variable.name in in_use)
        unused += _repeated_imports(tree)
        if not unused:
            return tree
        imports = [node for node in names.statement if isinstance(node, ast.Import | ast.ImportFrom)]
        unused += [statement for statement in imports if all(alias in unused for alias in statement.names)]
        tree = rewritten(tree, dict.fromkeys(unused, ()))


def unread_names(names: Names) -> set[str]:
    """Return the names of the imports and definitions that nothing reads. They may be there for their effect."""
    unread = [variable for variable in names.variables if not variable.reads]
    return {variable.name for variable in unread if _unused_parts(variable, names, with_calls=False)}


def used_names(names: Names) -> set[str]:
    """Return the names of the variables whose values go into something else."""
    return {variable.name for variable in names.variables if _is_used(variable, names)}


def frees_a_variable(changes: Changes, names: Names) -> bool:
    """Whether an edit takes away the last use of some variable. That is far quicker to tell than to make the edit."""
    lost = {node for old in changes for node in ast.walk(old)}
    for new in changes.values():
        for replacement in [new] if isinstance(new, ast.AST) else new:
            lost -= set(ast.walk(replacement))
    variables = {names.variable[node] for node in lost if isinstance(node, ast.Name)}
    return any(
        variable.bindings and all(read in lost or _only_updates(read, names) for read in variable.reads)
        for variable in variables
    )


def _is_used(variable: ScriptVariable, names: Names) -> bool:
    return any(not _only_updates(read, names) for read in variable.reads)


def _only_updates(read: ast.Name, names: Names) -> bool:
    """Whether a read only serves to change its own variable, as in `rows.append(row)` or `rows[0] = row`."""
    match names.statement[read]:
        case ast.Expr(value=ast.Call(func=ast.Attribute() as target)):
            return root_of(target) is read
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
            return root_of(target) is read
    return False


def _unused_parts(variable: ScriptVariable, names: Names, *, with_calls: bool) -> list[ast.AST]:
    """Return the nodes that can go because a variable has no use.

    With `with_calls`, a variable that is only assigned and updated goes with all those statements, even if they call
    something. Otherwise only one that is never read goes, and an assignment with a call stays.
    """
    assignments = [names.parent[binding] for binding in variable.bindings if _is_assigned_alone(binding, names)]
    if with_calls and assignments and len(assignments) == len(variable.bindings) and not _is_used(variable, names):
        return [*assignments, *(names.statement[read] for read in variable.reads)]
    if variable.reads:
        return []
    parts = [assignment for assignment in assignments if not has_call(assignment)]
    return parts + [binding for binding in variable.bindings if _is_import_or_definition(binding, names)]


def _is_assigned_alone(binding: ast.AST, names: Names) -> bool:
    """Whether a binding is the only target of an assignment, so that the whole statement can go with it."""
    match names.parent[binding]:
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return target is binding
    return False


def _is_import_or_definition(binding: ast.AST, names: Names) -> bool:
    """Whether a binding is a definition or an import, other than `__future__`, which acts without being read."""
    if isinstance(binding, ast.alias):
        return getattr(names.parent[binding], "module", "") != "__future__"
    return isinstance(binding, Definition)


def _is_bare_constant(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _repeated_imports(tree: ast.Module) -> list[ast.stmt]:
    """Return the top-level imports that repeat an earlier one word for word."""
    seen = set()
    repeated: list[ast.stmt] = []
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            text = ast.unparse(statement)
            if text in seen:
                repeated.append(statement)
            seen.add(text)
    return repeated
