"""Passes that put the statements of a block, such as a loop's, in the block's place.

A `Rewrite` has a key, by which a failed edit is remembered, and changes, which map each node to what takes its place.
`script.failing` are the statements that were on the stack when the script failed, and `script.watched.unrun` are those
that a traced run never began.
"""

import ast
import re
from collections.abc import Iterator

from torchbisect.investigation.shrinking.script import Rewrite, Script
from torchbisect.investigation.shrinking.syntax import Definition, assignment, called_name, expression, statements_in

_Changes = dict[ast.AST, list[ast.stmt]]

_STARTS_PYTHON_ANEW = re.compile(r"spawn|forkserver")
"""Processes that are started so import the script again, which needs its `if __name__ == "__main__"`."""


def run_loops_once(script: Script) -> Iterator[Rewrite]:
    """Unwrap all loops at once, or all but the ones that the failure is in. That makes later trials quick."""
    loops = [statement for statement in script.statements if isinstance(statement, ast.For | ast.While)]
    around_failure = {node for statement in script.failing for node in script.names.ancestors(statement)}
    for key, chosen in (("all", loops), ("the others", [loop for loop in loops if loop not in around_failure])):
        changes: _Changes = {}
        for loop in chosen:
            changes |= _once(loop, script)
        yield Rewrite(key, changes)


def take_the_branches_taken(script: Script) -> Iterator[Rewrite]:
    """Replace every `if` of which at most one branch ran by that branch, and every `try` that caught nothing.

    One that the run never reached stays, since the good side runs on past the failure. A branch that ran may have been
    skipped at other times, so the second edit only deletes each `if` of which no branch ran.
    """
    assert script.watched is not None
    unrun = script.watched.unrun
    changes: _Changes = {}
    for statement in script.statements:
        if statement in unrun or statement in script.failing[-1:]:
            continue
        if isinstance(statement, ast.If) and not _must_stay(statement, script):
            taken = [branch for branch in (statement.body, statement.orelse) if branch and branch[0] not in unrun]
            if len(taken) <= 1:
                changes[statement] = taken[0] if taken else []
        elif isinstance(statement, ast.Try) and all(handler.body[0] in unrun for handler in statement.handlers):
            changes[statement] = [*statement.body, *statement.orelse, *statement.finalbody]
    yield Rewrite("all", changes)
    yield Rewrite("never taken", {statement: [] for statement, taken in changes.items() if not taken})


def unwrap_blocks(script: Script) -> Iterator[Rewrite]:
    """Unwrap one loop, branch, `try` or `with`."""
    for statement in script.statements:
        for number, changes in enumerate(_unwrappings(statement, script)):
            yield Rewrite((script.place(statement), number), changes)


def unwrap_surroundings(script: Script) -> Iterator[Rewrite]:
    """Unwrap a block that seldom has a part in a bug: a temporary folder, or `if __name__ == "__main__"`."""
    for statement in script.statements:
        line = script.line_of(statement)
        if line.startswith("if __name__ ==") or (line.startswith("with ") and "TemporaryDirectory(" in line):
            for changes in _unwrappings(statement, script):
                yield Rewrite(line, changes)


def drop_decorators(script: Script) -> Iterator[Rewrite]:
    """Drop one decorator."""
    for statement in script.statements:
        if isinstance(statement, Definition):
            for decorator in statement.decorator_list:
                yield Rewrite((statement.name, ast.unparse(decorator)), {decorator: ()})


def _unwrappings(statement: ast.stmt, script: Script) -> Iterator[_Changes]:
    """Yield each way to put a block's statements in its place. An `if` with an `else` has two."""
    if isinstance(statement, ast.For | ast.While):
        yield _once(statement, script)
    elif isinstance(statement, ast.If) and not _must_stay(statement, script):
        yield {statement: statement.body}
        if statement.orelse:
            yield {statement: statement.orelse}
    elif isinstance(statement, ast.Try):
        yield {statement: [*statement.body, *statement.orelse, *statement.finalbody]}
    elif isinstance(statement, ast.With):
        bound = [assignment(item.optional_vars, _stand_in(item)) for item in statement.items if item.optional_vars]
        yield {statement: [*bound, *statement.body]}


def _must_stay(branch: ast.If, script: Script) -> bool:
    """Whether an `if` decides on the failing `raise`, or guards the script against its own child processes."""
    if any(isinstance(statement, ast.Raise) and statement in script.failing for statement in branch.body):
        return True
    return "__name__" in script.line_of(branch) and bool(_STARTS_PYTHON_ANEW.search(script.text))


def _stand_in(item: ast.withitem) -> ast.expr:
    """Return what can take the place of a context manager's value: a file's name, the working folder, or itself."""
    manager = item.context_expr
    if called_name(manager) == "TemporaryDirectory":
        return ast.Constant(".")
    match manager:
        case ast.Call(func=ast.Name(id="open"), args=[path, *_]):
            return path
    return manager


def _once(loop: ast.For | ast.While, script: Script) -> _Changes:
    """Return the changes that make a loop's body run once, for the first item."""
    changes: _Changes = {}
    for statement in statements_in(loop):
        if isinstance(statement, ast.Break | ast.Continue):
            loops = [node for node in script.names.ancestors(statement) if isinstance(node, ast.For | ast.While)]
            if loops[0] is loop:
                changes[statement] = []
    first = _assign_first(loop.target, loop.iter) if isinstance(loop, ast.For) else []
    changes[loop] = [*first, *loop.body]
    return changes


def _assign_first(target: ast.expr, items: ast.expr) -> list[ast.stmt]:
    """Return the statements that give a loop's variables their first values."""
    match target, items:
        case _, ast.Call(func=ast.Name(id="range"), args=[_]):
            return [assignment(target, ast.Constant(0))]
        case _, ast.Call(func=ast.Name(id="range"), args=[start, *_]):
            return [assignment(target, start)]
        case _, ast.List(elts=[first, *_]) | ast.Tuple(elts=[first, *_]) if not isinstance(first, ast.Starred):
            return [assignment(target, first)]
        case ast.Tuple(elts=[count, item]), ast.Call(func=ast.Name(id="enumerate"), args=[inner, *_]):
            return [assignment(count, ast.Constant(0)), *_assign_first(item, inner)]
    iterator = ast.Call(expression("iter"), [items], [])
    return [assignment(target, ast.Call(expression("next"), [iterator], []))]
