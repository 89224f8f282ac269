"""Finds a script's variables: where each is bound, and where it is read."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from torchbisect.investigation.shrinking.syntax import Comprehension, Definition

_ALWAYS_DEFINED = {*dir(builtins), "__file__", "__class__"}
_OPENS_A_SCOPE = Definition | Comprehension | ast.Lambda
_REACHES_OUT = ast.arguments | ast.arg | ast.comprehension | ast.NamedExpr
"""The nodes with a part that belongs to the scope round theirs, such as a parameter's default."""
_CHANGES_THE_SCOPE = _OPENS_A_SCOPE | _REACHES_OUT
_HOLD_NO_NODES = {"ctx", "id", "attr", "kind", "op", "ops", "type_comment"}
_EVALUATED_FIRST = ("value", "iter", "generators")
"""The fields of a node that Python evaluates before its others, such as the right side of an assignment."""


@dataclass(eq=False)
class ScriptVariable:
    """One name in one scope. Functions, classes, parameters and imported modules are variables too."""

    name: str
    scope: ast.AST
    bindings: list[ast.AST] = field(default_factory=list)
    """The nodes that give it a value, in order: names that are assigned to, parameters, imports and definitions."""
    reads: list[ast.Name] = field(default_factory=list)
    """The names that need its value, those of `total += 1` and `del total` among them."""
    declarations: list[ast.Global] = field(default_factory=list)
    """The `global` statements that name it."""

    @property
    def is_global(self) -> bool:
        """Whether it is the module's, or a builtin."""
        return isinstance(self.scope, ast.Module)

    @property
    def is_updated(self) -> bool:
        """Whether a statement such as `total += 1` or `del total` changes it."""
        return not all(isinstance(read.ctx, ast.Load) for read in self.reads)

    @property
    def is_imported(self) -> bool:
        """Whether an import binds it."""
        return any(isinstance(binding, ast.alias) for binding in self.bindings)

    def rename(self, name: str) -> None:
        """Give it another name, wherever the tree names it. This changes the tree in place."""
        for node in (*self.bindings, *self.reads):
            match node:
                case ast.Name():
                    node.id = name
                case ast.alias():
                    node.asname = name
                case ast.MatchMapping():
                    node.rest = name
                case _:
                    node.name = name  # type: ignore[attr-defined]
        for declaration in self.declarations:
            declaration.names = [name if declared == self.name else declared for declared in declaration.names]
        self.name = name


class Names:
    """The variables of one tree, and the place of each node in it."""

    def __init__(self, tree: ast.Module) -> None:
        self.parent: dict[ast.AST, ast.AST] = {}
        self.statement: dict[ast.AST, ast.stmt] = {}
        """The innermost statement that holds each node. A statement holds itself."""
        self.scope: dict[ast.AST, ast.AST] = {}
        """The module, class, function or comprehension in which each node is evaluated."""
        self.variable: dict[ast.AST, ScriptVariable] = {}
        """The variable of each binding and read."""
        self._tree = tree
        self._order: dict[ast.AST, int] = {}
        self._bindings: list[tuple[str, ast.AST]] = []
        self._reads: list[ast.Name] = []
        self._declarations: dict[tuple[ast.AST, str], ast.Global | ast.Nonlocal] = {}
        self._global_statements: list[ast.Global] = []
        self._by_scope: defaultdict[ast.AST, dict[str, ScriptVariable]] = defaultdict(dict)
        self.globals = self._by_scope[tree]
        """The module's own variables, and the names that it reads without binding them."""
        self.variables: list[ScriptVariable] = []
        for statement in tree.body:
            self._visit(statement, tree, statement, tree)
        self._resolve()

    def global_variable(self, name: str) -> ScriptVariable:
        """Return the module's variable of that name, which is made if there is none yet."""
        return self._variable_in(self._tree, name)

    def bound_globals(self) -> list[str]:
        """Return the names of the module's variables to which it gives a value."""
        return [name for name, variable in self.globals.items() if variable.bindings]

    def builtins_read(self) -> set[str]:
        """Return the names of the builtins that the module uses."""
        unbound = {variable.name for variable in self.variables if variable.reads and not variable.bindings}
        return unbound.intersection(dir(builtins))

    def locals_at(self, node: ast.AST) -> list[ScriptVariable]:
        """Return the variables other than globals that a node sees."""
        scopes = self._local_scopes(self.scope[node])
        return [variable for scope in scopes for variable in self._by_scope[scope].values()]

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """Return the nodes that hold a node, innermost first."""
        found = []
        while node in self.parent:
            node = self.parent[node]
            found.append(node)
        return found

    def unbound_reads(self, variable: ScriptVariable, bindings: list[ast.AST]) -> list[ast.Name]:
        """Return the reads of a variable that would find no value if it had only these bindings."""
        if not bindings:
            return variable.reads
        if any(self.scope[binding] is not variable.scope for binding in bindings):
            return []  # A function binds it, at a time that the text does not show.
        first = self._order[bindings[0]]
        return [read for read in variable.reads if self.scope[read] is variable.scope and self._order[read] < first]

    def undefined(self) -> set[str]:
        """Return the names that are read before they have a value."""
        unbound = {variable.name for variable in self.variables if self.unbound_reads(variable, variable.bindings)}
        return unbound - _ALWAYS_DEFINED

    def _visit(self, node: ast.AST, parent: ast.AST, statement: ast.stmt, scope: ast.AST) -> None:
        """Note the parent, the statement, the scope and the order of evaluation of a node, and of all inside it."""
        if isinstance(node, ast.stmt):
            statement = node
        self.parent[node] = parent
        self.statement[node] = statement
        self.scope[node] = scope
        self._order[node] = len(self._order)
        self._note(node, scope)
        for name in _fields_in_order(node._fields):
            value = getattr(node, name, None)
            inner_scope = self._scope_of_field(node, name) if isinstance(node, _CHANGES_THE_SCOPE) else scope
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    self._visit(child, node, statement, inner_scope)
        if isinstance(node, Definition):
            self._order[node] = len(self._order)  # Its name is bound only after its bases and defaults are read.

    def _scope_of_field(self, node: ast.AST, name: str) -> ast.AST:
        """Return the scope in which a field of a node is evaluated."""
        scope = self.scope[node]
        match node, name:
            case _ if isinstance(node, Comprehension):
                return node
            case _, "args" | "body" if isinstance(node, Definition | ast.Lambda):
                return node
            case (ast.arguments(), "defaults" | "kw_defaults") | (ast.arg(), "annotation"):
                return self.scope[scope]
            case ast.comprehension(), "iter" if isinstance(scope, Comprehension) and node is scope.generators[0]:
                return self.scope[scope]
            case ast.NamedExpr(), "target":
                while isinstance(scope, Comprehension):
                    scope = self.scope[scope]
        return scope

    def _note(self, node: ast.AST, scope: ast.AST) -> None:
        """Note what a node binds or reads."""
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                self._bindings.append((node.id, node))
            if not isinstance(node.ctx, ast.Store) or isinstance(self.parent[node], ast.AugAssign):
                self._reads.append(node)
        elif isinstance(node, ast.arg):
            self._bindings.append((node.arg, node))
        elif isinstance(node, ast.alias) and node.name != "*":
            self._bindings.append((node.asname or node.name.partition(".")[0], node))
        elif isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            self._bindings.append((node.name, node))
        elif isinstance(node, ast.MatchMapping) and node.rest:
            self._bindings.append((node.rest, node))
        elif isinstance(node, ast.Global | ast.Nonlocal):
            self._declarations.update({(scope, name): node for name in node.names})
            if isinstance(node, ast.Global):
                self._global_statements.append(node)

    def _resolve(self) -> None:
        """Give each binding, read and `global` statement its variable."""
        for name, node in self._bindings:
            if (self.scope[node], name) not in self._declarations:
                self._variable_in(self.scope[node], name)
        for name, node in self._bindings:
            self.variable[node] = self._look_up(name, self.scope[node])
            # `total += 1` changes a value, and cannot give the first.
            if not isinstance(self.parent[node], ast.AugAssign):
                self.variable[node].bindings.append(node)
        for read in self._reads:
            self.variable[read] = self._variable_read(read)
            self.variable[read].reads.append(read)
        for declaration in self._global_statements:
            for name in declaration.names:
                self.global_variable(name).declarations.append(declaration)

    def _variable_read(self, read: ast.Name) -> ScriptVariable:
        """Return the variable that a read finds. Until a class or a module has bound a name, that is an outer one."""
        variable = self._look_up(read.id, self.scope[read])
        if not (variable.bindings and isinstance(read.ctx, ast.Load) and self._is_early(read, variable)):
            return variable
        if isinstance(variable.scope, ast.ClassDef):  # as in `size = size`
            return self._look_up(read.id, variable.scope, is_inner=True)
        if variable.is_global and hasattr(builtins, read.id):  # as in `map = map`
            self.variables.append(ScriptVariable(read.id, self._tree))
            return self.variables[-1]
        return variable

    def _is_early(self, read: ast.Name, variable: ScriptVariable) -> bool:
        """Whether a read is in its variable's own scope, and comes before the first of the bindings."""
        return self.scope[read] is variable.scope and self._order[read] < self._order[variable.bindings[0]]

    def _look_up(self, name: str, start: ast.AST, *, is_inner: bool = False) -> ScriptVariable:
        """Find a name as Python does. With `is_inner`, find it as a function inside `start` would."""
        for scope in self._local_scopes(start, is_inner=is_inner):
            if isinstance(self._declarations.get((scope, name)), ast.Global):
                break
            if name in self._by_scope[scope]:
                return self._by_scope[scope][name]
        return self.global_variable(name)

    def _local_scopes(self, scope: ast.AST, *, is_inner: bool = False) -> Iterator[ast.AST]:
        """Yield a scope and those round it, up to the module. What is inside a class's body does not see that body."""
        while scope is not self._tree:
            if not (is_inner and isinstance(scope, ast.ClassDef)):
                yield scope
            scope = self.scope[scope]
            is_inner = True

    def _variable_in(self, scope: ast.AST, name: str) -> ScriptVariable:
        """Return a scope's own variable of that name, which is made if there is none yet."""
        if name not in self._by_scope[scope]:
            self._by_scope[scope][name] = ScriptVariable(name, scope)
            self.variables.append(self._by_scope[scope][name])
        return self._by_scope[scope][name]


@cache
def _fields_in_order(all_fields: tuple[str, ...]) -> list[str]:
    """Return those of a node's fields that can hold names, in the order in which Python evaluates them."""
    fields = [name for name in all_fields if name not in _HOLD_NO_NODES]
    return sorted(fields, key=lambda name: name not in _EVALUATED_FIRST)
