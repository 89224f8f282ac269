"""Passes that put the value which an expression had in a failing run in its place. What computed it can then go.

A value is a number or a short literal, or for a tensor a random one of its shape. `probe/expressions.py` writes them.

A `Rewrite` has a key, by which a failed edit is remembered, and changes, which map each node to what takes its place:
`()` deletes it. `script.failing` are the statements that were on the stack when the script failed, outermost first.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torchbisect.investigation.shrinking.passes.inlining import call_of
from torchbisect.investigation.shrinking.script import Rewrite, Script
from torchbisect.investigation.shrinking.syntax import dotted, expression, has_call, parse, rewritten, statements_in

PACKAGES = ("torch", "numpy", "pandas")
"""The packages that a value's text may name."""
_ITEMS_OF_A_DATASET = 64
"""Enough for a whole batch of most loaders."""

_Changes = dict[ast.AST, ast.AST | Sequence[ast.AST]]


def failing_call_alone(script: Script) -> Iterator[Rewrite]:
    """Keep only the imports and a failing statement, with the values that it was given."""
    imports = [statement for statement in script.statements if isinstance(statement, ast.Import | ast.ImportFrom)]
    for statement in reversed(script.failing):
        # With its values put in, an `assert` or a `raise` would fail on the good side too. A block is no single call.
        if isinstance(statement, ast.Assert | ast.Raise) or any(statements_in(statement)):
            continue
        alone = rewritten(statement, _inputs_of(statement, script))
        if isinstance(alone, ast.Return) and alone.value:
            alone = ast.Expr(alone.value)
        # Changes also apply inside what is put in, so the imports are copied. The originals are deleted with all the
        # rest, and the new script takes the place of the first statement.
        kept = [rewritten(node, {}) for node in imports]
        changes: _Changes = dict.fromkeys(script.tree.body, ())
        changes[script.tree.body[0]] = [*kept, *_missing_imports(script), alone]
        yield Rewrite(script.place(statement), changes)


def failing_function_alone(script: Script) -> Iterator[Rewrite]:
    """Keep the definitions, and the body of a function that the failure is in, with the values of its parameters."""
    names = script.names
    definitions = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
    for statement in reversed(script.failing):
        function = names.scope[statement]
        if not isinstance(function, ast.FunctionDef):
            continue
        changes: _Changes = {}
        for parameter in ast.walk(function.args):
            if isinstance(parameter, ast.arg):
                changes |= _in_place_of_reads(names.variable[parameter].reads, script)
        for inner in statements_in(function):
            if isinstance(inner, ast.Return):
                changes[inner] = ast.Expr(inner.value or ast.Constant(None))
        body = rewritten(function, changes).body
        top = [node for node in script.tree.body if isinstance(node, definitions) or not has_call(node)]
        # These are copies, since the originals are all deleted. The new script takes the place of the first statement.
        kept = [rewritten(node, {}) for node in top]
        changes = dict.fromkeys(script.tree.body, ())
        changes[script.tree.body[0]] = [*_missing_imports(script), *kept, *body]
        yield Rewrite(function.name, changes)


def values_for_failing_inputs(script: Script) -> Iterator[Rewrite]:
    """Give a failing statement the values of all its inputs, where it stands."""
    for statement in reversed(script.failing):
        if not isinstance(statement, ast.Assert):
            yield _edit(script.place(statement), _inputs_of(statement, script), script)


def values_for_settings(script: Script) -> Iterator[Rewrite]:
    """Put in all literals that are read from an object, such as `args.rate` or `self.config["width"]`.

    Some differ from one object or call to the next. So if that fails, put in those of each object by themselves.
    """
    changes: _Changes = {}
    by_owner: defaultdict[str, _Changes] = defaultdict(dict)
    for node, texts in _values(script).items():
        if not isinstance(node, ast.Attribute | ast.Subscript) or not _reads_a_variable(node, script):
            continue
        if not _is_checked(node, script) and not has_call(node) and not has_call(expression(texts[0])):
            changes[node] = by_owner[dotted(node.value)][node] = _value(texts[0], script)
    yield _edit(None, changes, script)
    for owner, of_owner in by_owner.items():
        yield _edit(owner, of_owner, script)


def values_for_datasets(script: Script) -> Iterator[Rewrite]:
    """Put a list that repeats its first item in place of each object of a class with `__getitem__`."""
    for method in script.statements:
        match script.names.parent[method], method:
            case ast.ClassDef() as owner, ast.FunctionDef(name="__getitem__", body=[*_, ast.Return() as result]):
                item = rewritten(result, _inputs_of(result, script)).value or ast.Constant(None)
                items = ast.BinOp(ast.List([item], ast.Load()), ast.Mult(), ast.Constant(_ITEMS_OF_A_DATASET))
                calls = [call for read in script.names.variable[owner].reads if (call := call_of(read, script))]
                yield _edit(owner.name, dict.fromkeys(calls, items), script)


def values_for_assignments(script: Script) -> Iterator[Rewrite]:
    """Put in the value that one statement assigns, such as a batch or a model. The last ones come first."""
    for statement in reversed(script.statements):
        if isinstance(statement, ast.Assign) and statement not in script.failing:
            assigned = statement.value
            if assigned in _values(script) and _reads_a_variable(assigned, script):
                yield _edit(script.place(statement), {assigned: _value(_values(script)[assigned][0], script)}, script)


def values_for_variables(script: Script) -> Iterator[Rewrite]:
    """Put values in for all uses of one variable, function or class. The last ones come first, as they free most."""
    for variable in reversed(script.names.variables):
        if variable.bindings and not variable.is_imported:
            changes = _in_place_of_reads(variable.reads, script)
            if changes and not any(_is_checked(node, script) for node in changes):
                yield _edit((variable.name, script.line_of(variable.bindings[0])), changes, script)


def values_for_expressions(script: Script) -> Iterator[Rewrite]:
    """Put in the value of one expression: the last statements first, and in each the largest expressions."""
    nodes = [node for node in _values(script) if isinstance(node, ast.expr) and not _is_checked(node, script)]
    for node in sorted(nodes, key=lambda node: (-node.lineno, node.col_offset - (node.end_col_offset or 0))):
        is_result_unused = isinstance(script.names.parent[node], ast.Expr)
        if _reads_a_variable(node, script) and not is_result_unused:
            for number, text in enumerate(_values(script)[node]):
                yield _edit((script.place(node), number), {node: _value(text, script)}, script)


def _values(script: Script) -> dict[ast.AST, list[str]]:
    """Return the texts that can stand for each expression, as the watched run of the script noted them."""
    assert script.watched is not None
    return script.watched.values


def _is_checked(node: ast.AST, script: Script) -> bool:
    """Whether an expression is the failing assertion's whole condition. Its value would always fail."""
    names = script.names
    statement = names.statement[node]
    if not isinstance(statement, ast.Assert) or statement not in script.failing:
        return False
    return node is statement.test


def _reads_a_variable(node: ast.AST, script: Script) -> bool:
    """Whether an expression reads something that the script itself defines."""
    variables = [script.names.variable[inner] for inner in ast.walk(node) if isinstance(inner, ast.Name)]
    return any(variable.bindings and not variable.is_imported for variable in variables)


def _inputs_of(node: ast.AST, script: Script) -> _Changes:
    """Return values for the largest expressions in a node that read the script's variables."""
    changes: _Changes = {}
    for child in ast.iter_child_nodes(node):
        if child in _values(script) and _reads_a_variable(child, script):
            changes[child] = _value(_values(script)[child][0], script)
        elif not isinstance(child, ast.stmt):
            changes |= _inputs_of(child, script)
    return changes


def _in_place_of_reads(reads: Sequence[ast.Name], script: Script) -> _Changes:
    """Return a value for the smallest expression round each read that has one: `config.width` for `config`."""
    values = _values(script)
    changes: _Changes = {}
    for read in reads:
        with_values = [node for node in [read, *script.names.ancestors(read)] if node in values]
        if with_values:
            changes[with_values[0]] = _value(values[with_values[0]][0], script)
    return changes


def _value(text: str, script: Script) -> ast.expr:
    """Parse a value's text, and name its packages as the script does, such as `np` for `numpy`."""
    value = expression(text)
    aliases = _aliases(script)
    for node in ast.walk(value):
        if isinstance(node, ast.Name):
            node.id = aliases.get(node.id, node.id)
    return value


def _aliases(script: Script) -> dict[str, str]:
    """Return the name under which the script has each module that it imports, such as `np` for `numpy`."""
    imports = [statement for statement in script.tree.body if isinstance(statement, ast.Import)]
    return {alias.name: alias.asname or alias.name for statement in imports for alias in statement.names}


def _missing_imports(script: Script, packages: Sequence[str] = PACKAGES) -> list[ast.stmt]:
    """Return imports of those of the packages that the script lacks. Unused ones are tidied away."""
    return [parse(f"import {package}").body[0] for package in packages if package not in _aliases(script)]


def _edit(key: object, changes: _Changes, script: Script) -> Rewrite:
    """Make an edit of these changes, with the imports that they may need."""
    values = [value for value in changes.values() if isinstance(value, ast.AST)]
    named = {node.id for value in values for node in ast.walk(value) if isinstance(node, ast.Name)}
    missing = _missing_imports(script, [package for package in PACKAGES if package in named])
    if not missing:
        return Rewrite(key, changes)
    first = next(node for node in script.tree.body if getattr(node, "module", "") != "__future__")
    return Rewrite(key, {**changes, first: [*missing, rewritten(first, changes)]})
