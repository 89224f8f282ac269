"""Passes that change what a statement does: they drop arguments and steps.

None makes a size or a coordinate smaller. That would save no line, and could turn valid input that the bad side wrongly
refuses into invalid input, which it refuses with the same words.

A `Rewrite` has a key, by which a failed edit is remembered, and changes, which map each node to what takes its place:
`()` deletes it. `script.names.statement` has every node as a key. `script.failing` are the statements that were on the
stack when the script failed.
"""

import ast
import copy
import re
from collections.abc import Iterator

from torchbisect.investigation.shrinking.script import Rewrite, Script
from torchbisect.investigation.shrinking.syntax import Function, called_name, dotted, has_call, root_of

_TOLERANCES = {"atol", "rtol", "rel", "abs", "places", "delta", "decimal", "rel_tol", "abs_tol", "equal_nan"}
"""The keywords that loosen a comparison. They stay, since without them harmless rounding could fail too."""
_COUNTS_ROUNDS = re.compile(r"epochs|(max|num|n)_(steps|iter|estimators)")
_BOUNDS_THE_WORK = re.compile(r"max_(epochs|steps|iter)|^limit_|timeout|batch_size")
"""Without such a keyword a call may well run for far longer, and use up the time."""
_ITEMS_DROPPED_ALONE = 8
"""How many of a list's first items are each tried without."""


def drop_compiling(script: Script) -> Iterator[Rewrite]:
    """Do without `torch.compile`, which takes seconds in every trial. If the bug needs it, this one trial is quick."""
    changes: dict[ast.AST, ast.AST | tuple[()]] = {}
    for node in _expressions(script):
        if dotted(node.func if isinstance(node, ast.Call) else node) != "torch.compile":
            continue
        if node in getattr(script.names.parent[node], "decorator_list", ()):
            changes[node] = ()
        elif isinstance(node, ast.Call) and node.args:
            changes[node] = node.args[0]
    yield Rewrite("all", changes)


def run_one_round(script: Script) -> Iterator[Rewrite]:
    """Have the libraries' own loops run once, as with `max_epochs=1`. That makes later trials quick."""
    keywords = [node for node in script.names.statement if isinstance(node, ast.keyword)]
    counts = [keyword.value for keyword in keywords if _COUNTS_ROUNDS.search(keyword.arg or "")]
    yield Rewrite("all", dict.fromkeys(counts, ast.Constant(1)))


def drop_options(script: Script) -> Iterator[Rewrite]:
    """Drop the literal keywords of all constructors, or of one, and all but the first object of a list that it gets.

    That saves few lines, but an option such as `monitor="loss"` often keeps a whole part of the script in use.
    """
    constructors = [node for node in _expressions(script) if isinstance(node, ast.Call) and _is_class(node)]
    options = {call: _options_of(call) for call in constructors}
    yield Rewrite("all", {option: () for of_call in options.values() for option in of_call})
    for call, of_call in options.items():
        yield Rewrite(script.place(call), dict.fromkeys(of_call, ()))


def _is_class(call: ast.Call) -> bool:
    """Whether a call seems to make an object, going by its name's capital."""
    return called_name(call)[:1].isupper()


def _options_of(call: ast.Call) -> list[ast.AST]:
    """Return a constructor's literal keywords that may go, and in each keyword's list the objects after the first."""
    options: list[ast.AST] = []
    for keyword in call.keywords:
        if isinstance(keyword.value, ast.Constant) and _can_go(keyword):
            options.append(keyword)
        elif isinstance(keyword.value, ast.List):
            options += [item for item in keyword.value.elts[1:] if isinstance(item, ast.Call)]
    return options


def drop_arguments(script: Script) -> Iterator[Rewrite]:
    """Drop all keywords of a call; or one argument; or of a list all items but the first, half of them, or one."""
    for node in _expressions(script):
        if isinstance(node, ast.Call):
            keywords = [keyword for keyword in node.keywords if _can_go(keyword)]
            if len(keywords) > 1:
                yield Rewrite((script.place(node), "keywords"), dict.fromkeys(keywords, ()))
            arguments: list[ast.keyword | ast.expr] = [*keywords, *_optional_arguments(node, script)]
            for argument in arguments:
                yield Rewrite(script.place(argument), {argument: ()})
        elif isinstance(node, ast.List | ast.Tuple | ast.Set) and len(node.elts) > 1 and _is_a_collection(node):
            yield Rewrite((script.place(node), "first"), dict.fromkeys(node.elts[1:], ()))
            yield Rewrite((script.place(node), "half"), dict.fromkeys(node.elts[: len(node.elts) // 2], ()))
            for item in node.elts[:_ITEMS_DROPPED_ALONE]:
                yield Rewrite(script.place(item), {item: ()})
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if key is not None:
                    yield Rewrite(script.place(key), {key: (), value: ()})


def _can_go(keyword: ast.keyword) -> bool:
    return keyword.arg not in _TOLERANCES and not _BOUNDS_THE_WORK.search(keyword.arg or "")


def _optional_arguments(call: ast.Call, script: Script) -> list[ast.expr]:
    """Return the positional arguments that a call may do without: any layer of a `Sequential`, or else the last."""
    if called_name(call) in {"Sequential", "Compose", "print"}:
        return call.args
    return [] if _is_check(call, script) else call.args[-1:]


def drop_steps(script: Script) -> Iterator[Rewrite]:
    """Replace an expression by one that it is made from: `x` for `relu(x)`, `x.float()` or `x + y`."""
    for node in _expressions(script):
        if _is_check(node, script) or isinstance(script.names.parent[node], ast.Expr):
            continue
        for position, part in enumerate(_parts(node, script)):
            # `top` or `7` in place of `top + 7` would be a number that the user never passed.
            if not _is_a_number(part, script):
                yield Rewrite((script.place(node), position), {node: part})


def _is_a_number(node: ast.AST, script: Script) -> bool:
    """Whether the text shows an expression to be a plain number: a literal, arithmetic on such, or a name for one."""
    match node:
        case ast.Constant(value=int() | float()):
            return True
        case ast.UnaryOp(operand=inner):
            return _is_a_number(inner, script)
        case ast.BinOp(left=left, right=right):
            return _is_a_number(left, script) and _is_a_number(right, script)
        case ast.Name():
            match [script.names.parent[binding] for binding in script.names.variable[node].bindings]:
                case [ast.Assign(value=value) as assignment] if assignment.lineno < node.lineno:
                    return _is_a_number(value, script)
    return False


def _parts(node: ast.expr, script: Script) -> list[ast.expr]:
    """Return the parts of an expression that may be of the same kind as the whole."""
    match node:
        case ast.Call(func=callee, args=arguments):
            other_kinds = ast.Constant | ast.Starred | ast.Tuple
            parts = [argument for argument in arguments[:2] if not isinstance(argument, other_kinds)]
            if called_name(node) == "Sequential":
                return [argument for argument in arguments if not isinstance(argument, ast.Starred)]
            if isinstance(callee, ast.Attribute) and not _names_a_module(callee.value, script):
                parts.insert(0, callee.value)
            return parts
        case ast.BinOp(left=left, right=right):
            return [left, right]
        case ast.BoolOp(values=values):
            return values
        case ast.IfExp(body=body, orelse=otherwise):
            return [body, otherwise]
        case ast.Subscript(value=whole, slice=ast.Slice(), ctx=ast.Load()):
            return [whole]
        case ast.Subscript(value=ast.Dict(values=items) | ast.List(elts=items) | ast.Tuple(elts=items)):
            return items
        case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner, ctx=ast.Load()):
            return [inner]
        case ast.ListComp(elt=item):
            return [ast.List([item], ast.Load())]
    return []


def _names_a_module(node: ast.expr, script: Script) -> bool:
    """Whether an expression is an imported name such as `torch.nn`, and so no value that a call works on."""
    return bool(dotted(node)) and script.names.variable[root_of(node)].is_imported


def drop_annotations(script: Script) -> Iterator[Rewrite]:
    """Drop the annotations of all functions."""
    changes: dict[ast.AST, ast.AST] = {}
    for node in script.names.statement:
        if isinstance(node, ast.arg) and node.annotation:
            changes[node] = ast.arg(node.arg)
        elif isinstance(node, Function) and node.returns:
            changes[node] = without_result = copy.copy(node)
            without_result.returns = None
    yield Rewrite("all", changes)


def drop_unread_parameters(script: Script) -> Iterator[Rewrite]:
    """Drop a parameter that its function never reads, and the argument for it in each call."""
    names = script.names
    for function in script.statements:
        if not isinstance(function, ast.FunctionDef):
            continue
        owner = names.parent[function]
        is_method = isinstance(owner, ast.ClassDef)
        name = owner.name if isinstance(owner, ast.ClassDef) and function.name == "__init__" else function.name
        calls = [node for node in names.statement if isinstance(node, ast.Call) and called_name(node) == name]
        parameters = function.args.args[1:] if is_method else function.args.args
        defaults = dict(zip(reversed(parameters), reversed(function.args.defaults), strict=False))
        for position, parameter in enumerate(parameters):
            if names.variable[parameter].reads or not calls:
                continue
            gone: list[ast.AST] = [parameter]
            if parameter in defaults:
                gone.append(defaults[parameter])
            for call in calls:
                gone += call.args[position : position + 1]
                gone += [keyword for keyword in call.keywords if keyword.arg == parameter.arg]
            yield Rewrite((name, parameter.arg), dict.fromkeys(gone, ()))


def _is_check(node: ast.AST, script: Script) -> bool:
    """Whether an expression is the comparison that fails. With a stricter one, harmless rounding could fail too."""
    names = script.names
    statement = names.statement[node]
    if isinstance(statement, ast.If):
        decides = any(inner in script.failing for inner in statement.body)
    else:
        decides = statement in script.failing and "assert" in script.line_of(statement)
    if not decides:
        return False
    is_outermost = names.parent[node] is statement or isinstance(names.parent[node], ast.UnaryOp | ast.BoolOp)
    return is_outermost or isinstance(node, ast.Compare) or "close" in called_name(node)


def _is_a_collection(node: ast.List | ast.Tuple | ast.Set) -> bool:
    """Whether it holds things of which there could be fewer. A shape or an index with fewer would only be obscure."""
    if isinstance(node, ast.Tuple) and not has_call(node):
        return False
    return isinstance(node, ast.Set) or isinstance(node.ctx, ast.Load)


def _expressions(script: Script) -> list[ast.expr]:
    """Return the expressions, from the last statement to the first, and in each from the outside in."""
    nodes = [node for node in script.names.statement if isinstance(node, ast.expr)]
    return sorted(nodes, key=lambda node: -node.lineno)
