"""Turns a `pytest_generate_tests` hook into plain functions, each of which returns the cases of some parameters.

A test's `fixture_names` are all that it asks for, itself or through its fixtures, as in `metafunc.fixturenames`.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchbisect.investigation.shrinking.bundling import syntax
from torchbisect.investigation.shrinking.bundling.parameters import arguments_of, parameter_names
from torchbisect.investigation.shrinking.syntax import dotted, expression, rewritten, statements_in

HOOK = "pytest_generate_tests"


class GeneratedCases(NamedTuple):
    """What a hook does for one set of a test's parameters."""

    call: ast.Call
    """Its first call of `parametrize` for them."""
    body: list[ast.stmt]
    """The body of a function without parameters, which returns the cases and their ids."""


def generated_cases(hook: ast.FunctionDef, fixture_names: Sequence[str]) -> Iterator[GeneratedCases]:
    """Yield what a hook gives a test. There is nothing if it asks pytest for more than the test's fixture names."""
    if not hook.args.args:
        return
    metafunc = hook.args.args[0].arg
    listed = expression(repr(list(fixture_names)))
    changes: dict[ast.AST, ast.AST | Sequence[ast.AST]] = {
        node: listed for node in ast.walk(hook) if dotted(node) == f"{metafunc}.fixturenames"
    }
    calls_by_names: dict[tuple[str, ...], dict[ast.stmt, ast.Call]] = {}
    for statement in statements_in(hook):
        match statement:
            case ast.Expr(value=ast.Call() as call) if dotted(call.func) == f"{metafunc}.parametrize":
                changes[statement] = ()
                calls_by_names.setdefault(tuple(parameter_names(call)), {})[statement] = call
    for names, calls in calls_by_names.items():
        if names and set(names) <= set(fixture_names):
            returns = {statement: _returning_cases(call) for statement, call in calls.items()}
            body = rewritten(hook, dict([*changes.items(), *returns.items()])).body
            if not any(dotted(node) == metafunc for statement in body for node in ast.walk(statement)):
                yield GeneratedCases(next(iter(calls.values())), body)


def _returning_cases(call: ast.Call) -> ast.Return:
    """Return the statement that takes the place of a call of `parametrize`."""
    ids = syntax.keywords(call).get("ids", ast.Constant(None))
    return ast.Return(ast.Tuple([arguments_of(call)["argvalues"], ids], ast.Load()))
