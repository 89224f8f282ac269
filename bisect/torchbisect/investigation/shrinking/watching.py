"""Writes a copy of a script that notes which statements run and what values expressions have, and reads its notes.

The probe is bisect's code inside a trial, which is one run of a script. `NOTE` names its function that takes notes.
"""

import ast
import json
import re

from torchbisect.investigation.shrinking.script import RunNotes, Script
from torchbisect.investigation.shrinking.syntax import Comprehension, Function, dotted, expression, parse
from torchbisect.probe.expressions import NOTE

_WATCHED_EXPRESSIONS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.ListComp, ast.IfExp)
_READS_CODE = {"compile", "_dynamo", "jit", "export", "fx", "onnx", "symbolic_trace", "make_fx", "triton", "njit"}
"""Tools that read or trace a function's code, and so would stumble over the notes in it."""
_VALUE_NAMES = re.compile(
    r"float|torch\.(randn?|randint|tensor|device|b?float\d+|u?int\d+|bool|complex\d+|nn\.[A-Z]\w+)"
    r"|numpy\.(array|ones|float32|random\.rand(int)?)|pandas\.(DataFrame|Series)"
)
"""All that a value's text may name. It comes from inside a trial, and so is not trusted to be harmless."""
_LONGEST_VALUE = 200
_COMPUTED_FRACTION = re.compile(r"-?\d+\.\d{7,}(e.\d+)?")
"""A fraction with more digits than anyone gives a setting."""


class WatchedCopy:
    """A script with a call of the probe before each statement, and round each expression."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._nodes: list[ast.AST] = []
        """The script's nodes, by the numbers under which the probe notes them."""
        copy = parse(script.text)
        self._original = dict(zip(ast.walk(copy), ast.walk(script.tree), strict=True))
        """For each node of the copy, the same node of the script."""
        self._is_traced = any(_READS_CODE.intersection(dotted(node).split(".")) for node in script.names.statement)
        """Whether the script names a tool that reads its functions' code."""
        self._watch_inside(copy)
        self.text = ast.unparse(ast.fix_missing_locations(copy))

    def read(self, notes: str) -> RunNotes:
        """Return what the notes say. Each line is JSON: a node's number, and the texts for its value."""
        watched = RunNotes()
        ran = set()
        for line in notes.splitlines():
            try:
                note = json.loads(line)
            except (ValueError, RecursionError):
                continue
            match note:
                case [int(number), [*texts]] if 0 <= number < len(self._nodes):
                    ran.add(self._nodes[number])
                    values = [text for text in texts if _is_value(text) and not self._would_pin_a_result(text)]
                    if values and isinstance(self._nodes[number], ast.expr):
                        watched.values[self._nodes[number]] = values
        if ran:  # Without any note the watching has failed, which does not show that nothing ran.
            watched.unrun = {node for node in self._nodes if isinstance(node, ast.stmt) and node not in ran}
        return watched

    def _would_pin_a_result(self, text: str) -> bool:
        """Whether a value is a computed fraction, in a script that fails by a check of its own.

        The check would then compare with this machine's result, and no edit that changes that result could succeed.
        """
        failing = self._script.failing[-1:]
        is_check = any(isinstance(node, ast.Raise) or "assert" in self._script.line_of(node) for node in failing)
        return is_check and bool(_COMPUTED_FRACTION.fullmatch(text))

    def _watch_inside(self, node: ast.AST) -> None:
        """Add the notes to the children of a node of the copy. A function that a compiler may read is left as it is."""
        if isinstance(node, Function | ast.Lambda) and self._is_traced and self._may_be_traced(self._original[node]):
            return
        for name, value in ast.iter_fields(node):
            if name in {"annotation", "returns", "pattern", "decorator_list", "bases"}:
                continue
            if isinstance(value, list):
                setattr(node, name, [new for member in value for new in self._watched(member)])
            elif isinstance(value, ast.AST):
                setattr(node, name, self._watched(value)[0])

    def _watched(self, node: ast.AST) -> list[ast.AST]:
        """Return what takes the place of a node of the copy."""
        if not isinstance(node, ast.AST) or isinstance(node, ast.JoinedStr):
            return [node]
        self._watch_inside(node)
        if isinstance(node, ast.stmt) and getattr(node, "module", "") != "__future__":
            return [ast.Expr(self._note(node)), node]
        if isinstance(node, _WATCHED_EXPRESSIONS) and self._has_a_value(self._original[node]):
            # In a statement that led to the failure, the probe is told to keep the last value and not the first.
            is_failing = self._script.names.statement[self._original[node]] in self._script.failing
            return [self._note(node, node, ast.Constant(is_failing))]
        return [node]

    def _note(self, node: ast.AST, *value: ast.expr) -> ast.Call:
        """Number a node, and return the call that has the probe note it as it runs, with its value if one is given."""
        self._nodes.append(self._original[node])
        return ast.Call(expression(NOTE), [ast.Constant(len(self._nodes) - 1), *value], [])

    def _has_a_value(self, node: ast.AST) -> bool:
        """Whether an expression is read, and is more than the name of a module or a built-in."""
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return False
        if not isinstance(node, ast.Name):
            return True
        variable = self._script.names.variable[node]
        return bool(variable.bindings) and not variable.is_imported

    def _may_be_traced(self, scope: ast.AST, callees: tuple[ast.AST, ...] = ()) -> bool:
        """Whether a compiler may get to read a function: as a model's method, by a decorator, or through a caller.

        `callees` are the functions through which the question came here, so that recursion ends.
        """
        names = self._script.names
        if scope is self._script.tree or scope in callees:
            return False
        if isinstance(scope, Comprehension):
            return self._may_be_traced(names.scope[scope], callees)
        # A lambda may be passed anywhere, and any decorator but `no_grad` may be a compiler.
        if not isinstance(scope, Function) or any("no_grad" not in ast.unparse(node) for node in scope.decorator_list):
            return True
        owner = names.parent[scope]
        if isinstance(owner, ast.ClassDef):
            # Only a class with a base can be one of torch's modules, and those are constructed before they are
            # compiled.
            return bool(owner.bases) and scope.name != "__init__"
        for read in names.variable[scope].reads:
            is_called = getattr(names.parent[read], "func", None) is read
            # A function that is passed on, and not called, may be passed to a compiler.
            if not is_called or self._may_be_traced(names.scope[read], (*callees, scope)):
                return True
        return False


def _is_value(text: object) -> bool:
    """Whether a text is made only of literals, and of the functions that the probe builds values with."""
    if not isinstance(text, str) or len(text) > _LONGEST_VALUE:
        return False
    try:
        return _is_harmless(expression(text))
    except (SyntaxError, ValueError):
        return False


def _is_harmless(node: ast.AST) -> bool:
    """Whether an expression has only literals, and calls of what `_VALUE_NAMES` allows."""
    if isinstance(node, ast.Name | ast.Attribute):
        return bool(_VALUE_NAMES.fullmatch(dotted(node)))
    allowed = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Call, ast.keyword, ast.UnaryOp, ast.USub, ast.Load)
    return isinstance(node, allowed) and all(map(_is_harmless, ast.iter_child_nodes(node)))
