"""Puts the body of a function in the place of one call of it.

Changes map each node to what takes its place, and `rewritten` returns a copy of a tree with them. `script.names` gives
each node's `variable`, `scope` and innermost `statement`.
"""

import ast
from collections.abc import Sequence

from torchbisect.investigation.shrinking.names import ScriptVariable
from torchbisect.investigation.shrinking.script import Script
from torchbisect.investigation.shrinking.syntax import Comprehension, assignment, dotted, rewritten, statements_in

_Changes = dict[ast.AST, ast.AST | Sequence[ast.AST]]


def inlined(script: Script, function: ast.FunctionDef, call: ast.Call, owner: ast.expr | None) -> _Changes | None:
    """Return the changes that replace a call by the function's body, or None if that cannot be written.

    `owner` is the object whose method it is. The function's definition is left as it is.
    """
    arguments = arguments_of(function, call, owner)
    if arguments is None or not is_straight(function):
        return None
    match function.body:
        case [ast.Return(value=ast.expr() as result)] if _can_substitute_all(script, arguments):
            reads = {read: value for name, value in arguments.items() for read in script.names.variable[name].reads}
            return {call: rewritten(result, dict(reads.items()))}
    if not can_go_before(script, call):
        return None
    body = body_with(script, function, arguments, call)
    last = body[-1]
    result = ast.Constant(None)
    if isinstance(last, ast.Return):
        body.pop()
        result = last.value or result
    statement = script.names.statement[call]
    return {statement: [*body, rewritten(statement, {call: result})]}


def arguments_of(function: ast.FunctionDef, call: ast.Call, owner: ast.expr | None) -> dict[ast.arg, ast.expr] | None:
    """Match a call's arguments with a function's parameters. Return None where `*` or `**` hides how they match."""
    signature = function.args
    positional = [*signature.posonlyargs, *signature.args]
    given = [owner, *call.args] if owner else call.args
    by_name = {parameter.arg: parameter for parameter in [*positional, *signature.kwonlyargs]}
    if signature.vararg or signature.kwarg or len(given) > len(positional):
        return None
    if any(isinstance(value, ast.Starred) for value in given) or any(word.arg not in by_name for word in call.keywords):
        return None
    arguments = dict(zip(positional, given, strict=False))
    arguments |= {by_name[word.arg]: word.value for word in call.keywords if word.arg}
    defaults = [
        *zip(reversed(positional), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    for parameter, default in defaults:
        if default is not None:
            arguments.setdefault(parameter, default)
    return arguments if len(arguments) == len(by_name) else None


def is_straight(function: ast.FunctionDef) -> bool:
    """Whether a function yields nothing, and returns only at its end."""
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function)):
        return False
    nested = [node for node in statements_in(function) if isinstance(node, ast.FunctionDef)]
    of_nested = {statement for inner in nested for statement in statements_in(inner)}
    returns = [node for node in statements_in(function) if isinstance(node, ast.Return) and node not in of_nested]
    return all(statement is function.body[-1] for statement in returns)


def can_go_before(script: Script, call: ast.Call) -> bool:
    """Whether a call is made once when its statement begins, so that statements before that can do its work."""
    names = script.names
    if isinstance(names.scope[call], Comprehension | ast.Lambda | ast.ClassDef):
        return False
    return not isinstance(names.statement[call], ast.While | ast.FunctionDef)


def body_with(
    script: Script, function: ast.FunctionDef, arguments: dict[ast.arg, ast.expr], call: ast.Call
) -> list[ast.stmt]:
    """Return a copy of a function's body that can stand where the call is.

    A plain argument is written in place of its parameter, and any other is assigned first. The function's variables are
    renamed where they would clash with those around the call.
    """
    names = script.names
    taken = _names_around(script, call, function)
    changes: dict[ast.AST, ast.AST] = {}
    opening: list[ast.stmt] = []
    values = {names.variable[parameter]: value for parameter, value in arguments.items()}
    others = [variable for variable in names.variables if variable.scope is function and variable not in values]
    for variable in [*values, *others]:
        value = values.get(variable)
        if value is not None and _is_plain(value) and _never_changes(variable):
            changes |= dict.fromkeys(variable.reads, value)
            continue
        wanted = variable.name
        if wanted == "self" and isinstance(value, ast.Call):
            # Outside its class, an object that `Net()` makes is called `net`.
            wanted = dotted(value.func).rpartition(".")[2].lower() or wanted
        name = free_name(wanted, taken)
        taken.add(name)
        for node in [*variable.bindings, *variable.reads]:
            if isinstance(node, ast.Name):
                changes[node] = ast.Name(name, node.ctx)
        if value is not None and variable.reads:
            opening.append(assignment(name, value))
    return [*opening, *(rewritten(statement, changes) for statement in function.body)]


def free_name(wanted: str, taken: set[str]) -> str:
    """Return a name as it is, or with a number after it if it is taken."""
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}{number}"
    return name


def _names_around(script: Script, call: ast.Call, function: ast.FunctionDef) -> set[str]:
    """Return the names that have a meaning where a call is, or that the function takes from outside."""
    names = script.names
    scope = names.scope[call]
    taken = set()
    for variable in names.variables:
        is_read_here = any(names.scope[read] in (scope, function) for read in variable.reads)
        if variable.scope is scope or (is_read_here and variable.scope is not function):
            taken.add(variable.name)
    return taken


def _can_substitute_all(script: Script, arguments: dict[ast.arg, ast.expr]) -> bool:
    """Whether each argument can be written where its parameter is read, without being computed twice."""
    variable = script.names.variable
    return all(_is_plain(value) or len(variable[name].reads) <= 1 for name, value in arguments.items())


def _is_plain(value: ast.expr) -> bool:
    """Whether a value is a constant or a name such as `a.b`, and so may be written out several times."""
    return isinstance(value, ast.Constant) or bool(dotted(value))


def _never_changes(parameter: ScriptVariable) -> bool:
    """Whether its function neither assigns to a parameter nor deletes it."""
    return len(parameter.bindings) == 1 and not parameter.is_updated
