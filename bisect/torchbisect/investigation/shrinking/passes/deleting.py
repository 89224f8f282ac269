"""Passes that delete statements.

A `Rewrite` has a key, by which a failed edit is remembered, and changes, in which `()` deletes a node. `script.failing`
are the statements that were on the stack when the script failed, and `script.watched` is what a traced run of it
showed. The bad side is the environment in which it fails, and the good side one in which it must pass.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from torchbisect.investigation.shrinking.names import ScriptVariable
from torchbisect.investigation.shrinking.script import Rewrite, Script
from torchbisect.investigation.shrinking.syntax import Definition, Function, called_name, has_call, statements_in

_WRITES_A_FILE = re.compile(r"save|write|dump|mkdir|makedirs|to_(csv|json|parquet|pickle)")
_ONLY_REPORTS = {"print", "pprint", "debug", "info", "warning", "set_description", "set_postfix"}
_PARTS = (2, 4, 8)
"""Into how many runs the dispensable statements are cut, before they are tried one by one."""
_SHORTEST_RUN = 3


def cut_unrun(script: Script) -> Iterator[Rewrite]:
    """Cut all that never ran on the bad side, with the methods that were never called.

    The good side runs on past the failure, and may need some of that. So the second edit spares the rest of each
    function that the failure interrupted.
    """
    assert script.watched is not None
    unrun = script.watched.unrun
    methods = [node for node in script.statements if _is_method(node, script) and node.body[0] in unrun]  # type: ignore[attr-defined]
    yield _cut("all", {*unrun, *methods}, script)
    interrupted = {script.names.scope[statement] for statement in script.failing} - {script.tree}
    yield _cut("but the ends", {node for node in unrun if script.names.scope[node] not in interrupted}, script)


def _cut(key: str, unrun: set[ast.stmt], script: Script) -> Rewrite:
    """Delete statements that never ran, and put None where a name that only they define is still spelled.

    Such a name was never read, as `on_gpu` in `on_gpu if x.is_cuda else x`, or the run would have failed there.
    """
    changes: dict[ast.AST, ast.AST | tuple[()]] = dict.fromkeys(unrun, ())
    for variable in script.names.variables:
        if variable.bindings and all(script.names.statement[binding] in unrun for binding in variable.bindings):
            reads = [read for read in variable.reads if isinstance(read.ctx, ast.Load)]
            changes |= dict.fromkeys(reads, ast.Constant(None))
    return Rewrite(key, changes)


def delete_idle_definitions(script: Script) -> Iterator[Rewrite]:
    """Delete the unread plain values, and the functions and classes that were never called, also from lists.

    Tidying takes all that is unread at once, which fails if a runner finds a test or a hook by its name. If a list is
    read by position, the second edit leaves the lists alone.
    """
    unread: list[ast.AST] = []
    listed: list[ast.AST] = []
    for variable in script.names.globals.values():
        for binding in variable.bindings:
            statement = script.names.statement[binding]
            is_idle = isinstance(binding, Definition) and not _was_called(binding, script)
            if is_idle:
                listed += [read for read in variable.reads if isinstance(script.names.parent[read], ast.List)]
            is_plain_value = isinstance(statement, ast.Assign) and statement.targets == [binding]
            if not variable.reads and (is_idle or (is_plain_value and not has_call(statement))):
                unread.append(statement)
    yield Rewrite("all", dict.fromkeys([*unread, *listed], ()))
    yield Rewrite("unread", dict.fromkeys(unread, ()))


def _was_called(definition: Definition, script: Script) -> bool:
    """Whether a function ran, or any method of a class."""
    assert script.watched is not None
    functions = [node for node in (definition, *statements_in(definition)) if isinstance(node, Function)]
    return any(function.body[0] not in script.watched.unrun for function in functions)


def keep_what_the_failure_reads(script: Script) -> Iterator[Rewrite]:
    """Keep only the failing statements and those that define their names; or those and what writes a file.

    A name is defined by its first assignment. The last edit keeps the later ones too, as in `x = layer(x)`.
    """
    if not script.failing:
        return
    uses = _Uses(script)
    yield _deletion("names", uses.dispensable(script.failing))
    writers = [statement for statement in script.statements if _WRITES_A_FILE.search(_call_of(statement))]
    if writers:
        yield _deletion("names and files", uses.dispensable([*script.failing, *writers]))
    yield _deletion("all assignments", _Uses(script, needs_every_binding=True).dispensable([*script.failing, *writers]))


def delete_reports(script: Script) -> Iterator[Rewrite]:
    """Delete all statements that only print or log, and all assertions that hold."""
    reports = [node for node in script.statements if _call_of(node) in _ONLY_REPORTS or isinstance(node, ast.Assert)]
    yield _deletion("all", [statement for statement in reports if statement not in script.failing])


def empty_hooks(script: Script) -> Iterator[Rewrite]:
    """Empty a method that only a library calls, such as `training_step`. Often it need only be there."""
    named = {node.attr for node in script.names.statement if isinstance(node, ast.Attribute)}
    for method in script.statements:
        if isinstance(method, Function) and _is_method(method, script) and method.name not in {*named, "forward"}:
            has_failed = any(statement in script.failing for statement in statements_in(method))
            if not method.name.startswith("__") and not has_failed:
                yield _deletion(script.place(method), method.body)


def delete_runs(script: Script) -> Iterator[Rewrite]:
    """Delete halves, quarters and eighths of the statements that define nothing for the failing ones."""
    uses = _Uses(script)
    dispensable = uses.dispensable(script.failing)
    for parts in _PARTS:
        length = len(dispensable) // parts
        if length < _SHORTEST_RUN:
            return
        for part in reversed(range(parts)):
            if gone := uses.with_dependents(dispensable[part * length : (part + 1) * length]):
                yield _deletion((parts, part), gone)


def delete_unread_attributes(script: Script) -> Iterator[Rewrite]:
    """Delete all fields of classes, and all assignments to attributes of `self`, that the script never reads."""
    nodes = script.names.statement
    read = {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)}
    passed = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    fields: list[ast.stmt] = []
    attributes: list[ast.stmt] = []
    for statement in script.statements:
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name)) if name not in read | passed:
                if isinstance(script.names.scope[statement], ast.ClassDef):
                    fields.append(statement)
            case ast.Assign(targets=[ast.Attribute() as target]) if _is_of_self(target) and target.attr not in read:
                attributes.append(statement)
    for unread in (fields, [statement for statement in attributes if statement not in script.failing]):
        yield _deletion(tuple(map(script.line_of, unread)), unread)


def delete_unread_imports(script: Script) -> Iterator[Rewrite]:
    """Delete one unread name of an import with several. Tidying takes all at once, which fails if one has an effect."""
    for statement in script.statements:
        if isinstance(statement, ast.Import | ast.ImportFrom) and len(statement.names) > 1:
            for alias in statement.names:
                if not script.names.variable[alias].reads:
                    yield Rewrite(ast.unparse(alias), {alias: ()})


def delete_statements(script: Script) -> Iterator[Rewrite]:
    """Delete one statement with all that cannot run without it: the largest such group first, then from the end."""
    return _deletions(script, are_likely=True)


def delete_unlikely_statements(script: Script) -> Iterator[Rewrite]:
    """Make the deletions that seldom work, and that `delete_statements` therefore leaves."""
    return _deletions(script, are_likely=False)


def _deletions(script: Script, *, are_likely: bool) -> Iterator[Rewrite]:
    """Yield the deletion of each statement with its dependents: either those that are likely to work, or the others."""
    uses = _Uses(script)
    groups = [(statement, uses.with_dependents([statement])) for statement in reversed(script.statements)]
    for statement, gone in sorted(groups, key=lambda group: -len(group[1])):
        if gone and _is_likely(statement, gone, script) is are_likely:
            yield _deletion(script.place(statement), gone)


def _is_likely(statement: ast.stmt, gone: set[ast.stmt], script: Script) -> bool:
    """Whether a deletion spares the imports in use, the constructors, and the results of the functions that stay."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return len(gone) == 1
    if getattr(statement, "name", "") == "__init__":
        return False
    return not any(_is_vital(other, script) and script.names.scope[other] not in gone for other in gone)


def _is_vital(statement: ast.stmt, script: Script) -> bool:
    """Whether a statement returns a value or calls the base class's constructor."""
    return isinstance(statement, ast.Return) or script.line_of(statement).startswith("super(")


def _deletion(key: object, statements: Iterable[ast.stmt]) -> Rewrite:
    return Rewrite(key, dict.fromkeys(statements, ()))


def _call_of(statement: ast.stmt) -> str:
    """Return the name that a statement calls, such as `save`, if it is only a call. Otherwise return ""."""
    return called_name(statement.value) if isinstance(statement, ast.Expr) else ""


def _is_method(statement: ast.stmt, script: Script) -> bool:
    return isinstance(statement, Function) and isinstance(script.names.parent[statement], ast.ClassDef)


class _Uses:
    """Which statements need which others, as far as names and the attributes of `self` show."""

    def __init__(self, script: Script, *, needs_every_binding: bool = False) -> None:
        self._script = script
        self._names = names = script.names
        self._binds: defaultdict[ast.stmt, list[ScriptVariable]] = defaultdict(list)
        self._needs: defaultdict[ast.stmt, list[ast.stmt]] = defaultdict(list)
        """For a statement, those that first bind what it reads. With `needs_every_binding`, the later ones too."""
        for variable in names.variables:
            for binding in variable.bindings:
                self._binds[names.statement[binding]].append(variable)
            needed = variable.bindings if needs_every_binding else variable.bindings[:1]
            for read in variable.reads:
                self._needs[names.statement[read]] += [names.statement[binding] for binding in needed]
        self._attribute_readers: defaultdict[ast.stmt, list[ast.stmt]] = defaultdict(list)
        """For the one statement that sets an attribute of `self`, those that read it there."""
        self._link_attributes()

    def _link_attributes(self) -> None:
        """Make each read of an attribute need the statements that set one of that name on `self`."""
        names = self._names
        attributes = [node for node in names.statement if isinstance(node, ast.Attribute)]
        setters = defaultdict(list)
        for node in attributes:
            if isinstance(node.ctx, ast.Store) and _is_of_self(node):
                setters[node.attr].append(names.statement[node])
        for node in attributes:
            if isinstance(node.ctx, ast.Load) and node.attr in setters:
                self._needs[names.statement[node]] += setters[node.attr]
                if _is_of_self(node) and len(setters[node.attr]) == 1:
                    self._attribute_readers[setters[node.attr][0]].append(names.statement[node])

    def dispensable(self, kept: Iterable[ast.stmt]) -> list[ast.stmt]:
        """Return the outermost statements that the kept ones do not need, directly or through others."""
        parent = self._names.parent
        needed: set[ast.AST] = {self._script.tree}
        waiting: list[ast.AST] = list(kept)
        while waiting:
            node = waiting.pop()
            if node not in needed:
                needed.add(node)
                waiting.append(parent[node])
                if isinstance(node, ast.stmt):
                    waiting += self._needs[node] + self._vital_parts(node)
        return [node for node in self._script.statements if node not in needed and parent[node] in needed]

    def _vital_parts(self, statement: ast.stmt) -> list[ast.stmt]:
        """Return what a definition cannot work without: a class's members, and a function's results."""
        if isinstance(statement, ast.ClassDef):
            return statement.body
        if isinstance(statement, Definition):
            return [inner for inner in statements_in(statement) if _is_vital(inner, self._script)]
        return []

    def with_dependents(self, statements: Iterable[ast.stmt]) -> set[ast.stmt]:
        """Return these statements and all that would lack a name without them, or none if a failing one would."""
        names = self._names
        gone: set[ast.stmt] = set()
        waiting = list(statements)
        while waiting:
            statement = waiting.pop()
            if statement in self._script.failing:
                return set()
            if statement in gone:
                continue
            gone.add(statement)
            waiting += [*statements_in(statement), *self._attribute_readers[statement]]
            for variable in self._binds[statement]:
                left = [binding for binding in variable.bindings if names.statement[binding] not in gone]
                waiting += [names.statement[read] for read in names.unbound_reads(variable, left)]
        return gone


def _is_of_self(node: ast.Attribute) -> bool:
    return isinstance(node.value, ast.Name) and node.value.id == "self"
