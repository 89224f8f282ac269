"""Builds, reads and rewrites Python's syntax trees."""

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

Changes = Mapping[ast.AST, ast.AST | Sequence[ast.AST]]
"""What to put in place of some nodes. A member of a list, such as a statement, may be replaced by several or none."""

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def parse(text: str) -> ast.Module:
    """Parse a script, without printing Python's warnings about it."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def expression(text: str) -> ast.expr:
    """Parse one expression."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode="eval").body


def assignment(target: ast.expr | str, value: ast.expr) -> ast.Assign:
    """Build `target = value`."""
    if isinstance(target, str):
        target = ast.Name(target, ast.Store())
    return ast.Assign([target], value, lineno=0)


def paired_assignments(statement: ast.stmt) -> list[ast.Assign]:
    """Return `a = 1` and `b = 2` for `a, b = 1, 2`, and [] for any other kind of statement."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values) | ast.List(elts=values)):
            if len(targets) == len(values):
                return list(map(assignment, targets, values))
    return []


def rewritten(node: _Node, changes: Changes) -> _Node:
    """Return a copy of a tree with these changes. They also apply inside what is put in, so edits can be nested."""
    (copy,) = _copies(node, changes)
    return copy  # type: ignore[return-value]


def _copies(node: ast.AST, changes: Changes) -> list[ast.AST]:
    """Return what stands in a node's place after the changes."""
    if node in changes:
        change = changes[node]
        replacements = [change] if isinstance(change, ast.AST) else change
        return [copy for replacement in replacements for copy in _copies(replacement, changes)]
    fields: dict[str, Any] = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            fields[name] = rewritten(value, changes)
        elif isinstance(value, list):
            fields[name] = _copy_of_list(value, changes)
        else:
            fields[name] = value
    if fields.get("body") == [] and not isinstance(node, ast.Module):
        fields["body"] = [ast.Pass()]
    if isinstance(node, ast.stmt):
        fields["lineno"] = 0  # `ast.unparse` looks for type comments by it.
    return [type(node)(**fields)]


def _copy_of_list(members: list[Any], changes: Changes) -> list[Any]:
    """Copy a node's list field with the changes. Each `pass` goes: `_copies` gives an empty body a new one."""
    copies: list[Any] = []
    for member in members:
        if not isinstance(member, ast.AST):
            copies.append(member)
        elif not isinstance(member, ast.Pass):
            copies += _copies(member, changes)
    return copies


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements inside a node, at any depth, in the order of the text."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr):
            yield from statements_in(child)


def dotted(node: ast.AST) -> str:
    """Return a name with its attributes, such as `torch.nn.Linear`, or "" for any other expression."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return ""


def called_name(node: ast.AST) -> str:
    """Return the last word of what a call calls, such as `save` for `torch.save(x)`, or "" if it is no such call."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def root_of(node: ast.expr) -> ast.expr:
    """Return the expression that a chain starts from: `model` in `model.layers[0].eval()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node


def has_call(node: ast.AST) -> bool:
    """Whether an expression calls anything, and so may have an effect."""
    return any(isinstance(inner, ast.Call) for inner in ast.walk(node))
