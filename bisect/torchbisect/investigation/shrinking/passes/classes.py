"""Passes that take the script's own classes apart: first the methods, then the constructor, last the attributes.

A `Rewrite` has a key, by which a failed edit is remembered, and changes, which map each node to what takes its place:
`()` deletes it. `script.names.statement` has every node as a key. `script.failing` are the statements that were on the
stack when the script failed.
"""

import ast
from collections.abc import Iterator, Sequence

from torchbisect.investigation.shrinking.passes.calls import (
    arguments_of,
    body_with,
    can_go_before,
    free_name,
    is_straight,
)
from torchbisect.investigation.shrinking.passes.inlining import call_of, inlined_everywhere
from torchbisect.investigation.shrinking.script import Rewrite, Script
from torchbisect.investigation.shrinking.syntax import (
    Changes,
    assignment,
    called_name,
    dotted,
    expression,
    parse,
    rewritten,
)

_Changes = dict[ast.AST, ast.AST | Sequence[ast.AST]]

_RUN_BY_A_CALL = {"forward", "__call__"}
"""The methods that run when an object is called. The first is that of torch's modules."""
_RETURNS_ITS_OBJECT = {"eval", "train", "to", "cuda", "cpu", "double", "float", "half", "bfloat16"}


def inline_members(script: Script) -> Iterator[Rewrite]:
    """Inline a method or a constructor."""
    yield from inline_methods(script)
    yield from inline_constructors(script)


def inline_methods(script: Script) -> Iterator[Rewrite]:
    """Inline a method that is called once, or is only one expression."""
    methods = [(owner, node) for owner in _classes(script) for node in owner.body if isinstance(node, ast.FunctionDef)]
    for owner, method in methods:
        if method.name in _RUN_BY_A_CALL:
            calls = _calls_of_instances(owner, script)
        elif sum(other.name == method.name for _, other in methods) == 1:
            calls = _calls_by_name(method, script)
        else:
            continue  # Several classes have a method of this name, so a call does not say which it means.
        # `super()` works only inside its class.
        if "super(" not in ast.unparse(method) and (changes := inlined_everywhere(script, method, calls)):
            yield Rewrite((owner.name, method.name), changes)


def _calls_by_name(method: ast.FunctionDef, script: Script) -> list[tuple[ast.Call | None, ast.expr | None]]:
    """Return each use of an attribute that is named like a method: its call, and the object that it is called on."""
    is_static = "staticmethod" in map(dotted, method.decorator_list)
    uses = [node for node in script.names.statement if isinstance(node, ast.Attribute) and node.attr == method.name]
    outside = [use for use in uses if method not in script.names.ancestors(use)]
    return [(call_of(use, script), None if is_static else use.value) for use in outside]


def _calls_of_instances(owner: ast.ClassDef, script: Script) -> list[tuple[ast.Call | None, ast.expr | None]]:
    """Return the calls of a class's objects, such as `model(x)` after `model = Net()`, each with that object.

    An object is known by the last word of what it is assigned to, so `self.net` and `model.net` are the same.
    """
    holders = set()
    for statement in script.statements:
        if isinstance(statement, ast.Assign) and called_name(_without_settings(statement.value)) == owner.name:
            holders.add(dotted(statement.targets[0]).rpartition(".")[2])
    calls: list[tuple[ast.Call | None, ast.expr | None]] = []
    for node in script.names.statement:
        if isinstance(node, ast.Call):
            callee = _without_settings(node.func)
            is_held = dotted(callee).rpartition(".")[2] in holders - {""}
            is_itself = dotted(callee) == "self" and owner in script.names.ancestors(node)
            if is_held or is_itself or called_name(callee) == owner.name:
                calls.append((node, node.func))
    return calls


def _without_settings(node: ast.expr) -> ast.expr:
    """Return `Net()` for `Net().to(device).eval()`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _RETURNS_ITS_OBJECT:
        node = node.func.value
    return node


def inline_constructors(script: Script) -> Iterator[Rewrite]:
    """Replace a class that has only `__init__` and is used once by an object of its base, and that method's body."""
    for owner in _classes(script):
        match owner.body, script.names.variable[owner].reads:
            case [ast.FunctionDef(name="__init__") as constructor], [*reads]:
                # The class's own name inside it is that of `super(Net, self)`.
                uses = [read for read in reads if owner not in script.names.ancestors(read)]
                call = call_of(uses[0], script) if len(uses) == 1 else None
                if call and (changes := _constructed_in_place(script, owner, constructor, call)):
                    yield Rewrite(owner.name, changes)


def _constructed_in_place(
    script: Script, owner: ast.ClassDef, constructor: ast.FunctionDef, call: ast.Call
) -> _Changes | None:
    """Return the changes that remove a class, and put its constructor's statements before the one that calls it.

    None if the arguments cannot be matched, or the constructor's body cannot simply run there.
    """
    statement = script.names.statement[call]
    taken = {variable.name for variable in script.names.variables}
    name = free_name(owner.name.lower(), taken)
    match statement:
        case ast.Assign(targets=[ast.Name(id=target)], value=value) if _without_settings(value) is call:
            name = target
    arguments = arguments_of(constructor, call, expression(name))
    if arguments is None or not is_straight(constructor) or not can_go_before(script, call):
        return None
    body = body_with(script, constructor, arguments, call)
    base = owner.bases[0] if owner.bases else expression("types.SimpleNamespace")
    # The call of the base's `__init__` becomes the making of the object. Without such a call, that comes first.
    for position, line in enumerate(body):
        match line:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr="__init__"), args=values, keywords=keywords)):
                body[position] = assignment(name, ast.Call(base, values, keywords))
                break
    else:
        body.insert(0, assignment(name, ast.Call(base, [], [])))
    rest = rewritten(statement, {call: expression(name)})
    if ast.unparse(rest) != f"{name} = {name}":
        body.append(rest)
    return {owner: [] if owner.bases else parse("import types").body, statement: body}


def attributes_to_variables(script: Script) -> Iterator[Rewrite]:
    """Turn the attributes that the script sets on one object into variables, so that the object may go."""
    names = script.names
    for variable in names.variables:
        if variable.is_imported or variable.name == "self":
            continue
        uses = [parent for read in variable.reads if isinstance(parent := names.parent[read], ast.Attribute)]
        taken = {other.name for other in names.variables if other.scope in (variable.scope, script.tree)}
        renamed = {use.attr: free_name(use.attr, taken) for use in uses if isinstance(use.ctx, ast.Store)}
        if renamed:
            changes = {use: ast.Name(renamed[use.attr], use.ctx) for use in uses if use.attr in renamed}
            yield Rewrite(variable.name, dict(changes.items()))


def dissolve_classes(script: Script) -> Iterator[Rewrite]:
    """Turn a class without a base, of which there is one object, into functions and variables.

    That serves where a method is called several times, and so cannot be inlined. None of the three steps saves a line
    by itself, so they are one edit.
    """
    for owner in _classes(script):
        uses = [script.names.statement[read] for read in script.names.variable[owner].reads]
        match uses:
            case [ast.Assign(targets=[ast.Name(id=name)]) as making] if making in script.tree.body and not owner.bases:
                step = _after(script, _methods_as_functions(script, owner, name))
            case _:
                continue
        for edits, key in ((inline_constructors, owner.name), (attributes_to_variables, name)):
            step = _after(step, next((edit.changes for edit in edits(step) if edit.key == key), {}))
        changes: _Changes = dict.fromkeys(script.tree.body, ())
        changes[script.tree.body[0]] = step.tree.body
        yield Rewrite(owner.name, changes)


def _after(script: Script, changes: Changes) -> Script:
    """Return the script that some changes make, whether or not it is smaller."""
    return Script(ast.unparse(rewritten(script.tree, changes)))


def _methods_as_functions(script: Script, owner: ast.ClassDef, name: str) -> _Changes:
    """Return the changes that put a class's ordinary methods before it, as functions on the object called `name`."""
    names = script.names
    methods = [node for node in owner.body if isinstance(node, ast.FunctionDef) and node.args.args]
    ordinary = [method for method in methods if not method.name.startswith("__")]
    taken = {variable.name for variable in names.variables if variable.scope is not owner}
    new_names = {method.name: free_name(method.name, taken) for method in ordinary}
    changes: _Changes = {}
    for node in names.statement:
        if isinstance(node, ast.Attribute) and node.attr in new_names:
            is_of_self = dotted(node.value) == "self" and owner in names.ancestors(node)
            if is_of_self or dotted(node.value) == name:
                changes[node] = expression(new_names[node.attr])
    functions = []
    for method in ordinary:
        itself = method.args.args[0]
        changes[itself] = ()
        changes |= dict.fromkeys(names.variable[itself].reads, expression(name))
        function = rewritten(method, changes)
        function.name = new_names[method.name]
        functions.append(function)
    changes |= dict.fromkeys(ordinary, ())
    return {**changes, owner: [*functions, rewritten(owner, changes)]}


def use_base_classes(script: Script) -> Iterator[Rewrite]:
    """Use a class's base in its place: without arguments, or with the same if it has no `__init__` of its own.

    A class in whose own code the failure lies is left alone.
    """
    for owner in _classes(script):
        if not owner.bases or any(owner in script.names.ancestors(statement) for statement in script.failing):
            continue
        reads = script.names.variable[owner].reads
        changes: _Changes = {owner: (), **dict.fromkeys(reads, owner.bases[0])}
        calls = [call for read in reads if (call := call_of(read, script))]
        yield Rewrite((owner.name, "bare"), changes | {call: ast.Call(owner.bases[0], [], []) for call in calls})
        if not any(isinstance(node, ast.FunctionDef) and node.name == "__init__" for node in owner.body):
            yield Rewrite(owner.name, changes)


def use_parts(script: Script) -> Iterator[Rewrite]:
    """Use in a class's place one of the objects that its constructor makes: one layer for the whole model."""
    names = script.names
    for owner in _classes(script):
        constructor = next((node for node in owner.body if getattr(node, "name", "") == "__init__"), None)
        calls = [call for read in names.variable[owner].reads if (call := call_of(read, script))]
        if not isinstance(constructor, ast.FunctionDef):
            continue
        parts = [node for node in ast.walk(constructor) if called_name(node)[:1].isupper()]
        own_classes = {other.name for other in _classes(script)}
        # The script's own layers are likelier to hold the bug, and to take the input that the whole does.
        for part in sorted(parts, key=lambda part: called_name(part) not in own_classes):
            changes: _Changes = {owner: ()}
            for call in calls:
                arguments = arguments_of(constructor, call, expression("self")) or {}
                reads = {read: value for name, value in arguments.items() for read in names.variable[name].reads}
                changes[call] = rewritten(part, dict(reads.items()))
            yield Rewrite((owner.name, called_name(part)), changes)


def use_wrapped_lists(script: Script) -> Iterator[Rewrite]:
    """Use the list that a dataset's `__getitem__` indexes in its place. The constructor can then be inlined."""
    for owner in _classes(script):
        methods = {node.name: node for node in owner.body if isinstance(node, ast.FunctionDef)}
        match methods.get("__getitem__"):
            case ast.FunctionDef(body=[ast.Return(value=ast.Subscript(value=ast.Attribute(attr=held)))]):
                changes: _Changes = {methods[name]: () for name in ("__getitem__", "__len__") if name in methods}
                for read in script.names.variable[owner].reads:
                    if call := call_of(read, script):
                        changes[call] = ast.Attribute(rewritten(call, {}), held, ast.Load())
                yield Rewrite(owner.name, changes)


def share_objects(script: Script) -> Iterator[Rewrite]:
    """Use the first object of one of the script's classes for the later ones too. A class used once can be inlined."""
    for owner in _classes(script):
        calls = [call for read in script.names.variable[owner].reads if (call := call_of(read, script))]
        match script.names.statement[calls[0]] if calls else None:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if _without_settings(value) is calls[0]:
                yield Rewrite(owner.name, dict.fromkeys(calls[1:], expression(name)))


def drop_constructors(script: Script) -> Iterator[Rewrite]:
    """Drop a class's `__init__` or its fields, together with the arguments that it is called with."""
    for owner in _classes(script):
        members = [
            node
            for node in owner.body
            if isinstance(node, ast.AnnAssign) or (isinstance(node, ast.FunctionDef) and node.name == "__init__")
        ]
        calls = [call for read in script.names.variable[owner].reads if (call := call_of(read, script))]
        changes: _Changes = {call: ast.Call(call.func, [], []) for call in calls}
        if members:
            yield Rewrite(owner.name, changes | dict.fromkeys(members, ()))


def _classes(script: Script) -> list[ast.ClassDef]:
    return [statement for statement in script.statements if isinstance(statement, ast.ClassDef)]
