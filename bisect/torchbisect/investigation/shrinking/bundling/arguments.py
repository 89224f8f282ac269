"""Puts the values that argparse or click would read from the command line in place of the code that reads them.

The options are declared anew on a parser of our own, from the literals in the script. None of the script's code runs.
"""

import argparse
import ast
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from torchbisect.investigation.shrinking.bundling import syntax
from torchbisect.investigation.shrinking.names import Names
from torchbisect.investigation.shrinking.syntax import expression
from torchbisect.readers.credentials import HIDDEN, credentials_in

_PLAIN_TYPES = {"int": int, "float": float, "str": str, "bool": bool}
_WITHOUT_EFFECT = ("help", "metavar", "choices", "show_default", "hidden", "version")
"""The settings of an option that do not change the value which a valid command line gives it."""
_CLICK_SETTINGS = ("default", "is_flag", "flag_value", "multiple", "nargs", "count", "required")
_CLICK_PARAMETERS = {"option": click.Option, "argument": click.Argument}
_CLICK_TYPES_OF_TEXT = ("Choice", "Path")
_PARSER_CALLS_NOT_FOLLOWED = ("add_subparsers", "set_defaults", "parse_known_args")


class _UnclearError(Exception):
    """The values cannot be told from the script's text."""


class _QuietParser(argparse.ArgumentParser):
    """A parser that neither prints nor exits."""

    def error(self, message: str) -> NoReturn:
        raise _UnclearError


def put_values_in(tree: ast.Module, words: Sequence[str]) -> bool:
    """Rewrite a script to hold the values of the command line `words`. Return False, with it unchanged, if none can."""
    for rewrite in (_rewrite_argparse, _rewrite_click):
        try:
            rewrite(tree, list(words))
        except (_UnclearError, argparse.ArgumentError, click.ClickException, TypeError, ValueError):
            continue
        return True
    return False


def _rewrite_argparse(tree: ast.Module, words: list[str]) -> None:
    """Replace `parser.parse_args()` with a `Namespace` of the values, and drop the parser's options.

    Raise _UnclearError if the script uses its parser in a way that this cannot follow.
    """
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    parsings = [
        call for call in calls if syntax.last_name(call) == "parse_args" and isinstance(call.func, ast.Attribute)
    ]
    if len(parsings) != 1 or parsings[0].args or parsings[0].keywords:
        raise _UnclearError
    if any(syntax.last_name(call) in _PARSER_CALLS_NOT_FOLLOWED for call in calls):
        raise _UnclearError
    declarations = {
        node: node.value
        for node in _in_order(tree)
        if isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Call)
        and syntax.last_name(node.value) == "add_argument"
    }
    parser = _QuietParser(add_help=False)
    for call in declarations.values():
        _declare(parser, call)
    values = vars(parser.parse_args(words))
    if not declarations or not all(name.isidentifier() for name in values):
        raise _UnclearError

    namespace = ast.Call(expression("argparse.Namespace"), [], _as_keywords(values))
    syntax.replace_nodes(tree, {parsings[0]: namespace, **{statement: [] for statement in declarations}})
    syntax.insert_at_top(tree, syntax.statements("import argparse"))
    _inline_constants(tree, namespace)


def _in_order(node: ast.AST) -> list[ast.AST]:
    """Return the nodes of a tree in the order of its text, which decides that of positional arguments."""
    return [node, *(below for child in ast.iter_child_nodes(node) for below in _in_order(child))]


def _declare(parser: argparse.ArgumentParser, call: ast.Call) -> None:
    """Repeat one `add_argument` on our parser. A default or a type that is no literal is carried along as syntax."""
    settings: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg in ("default", "const"):
            settings[keyword.arg] = syntax.literal(keyword.value, keyword.value)
        elif keyword.arg == "type":
            settings["type"] = _converter(keyword.value)
        elif keyword.arg == "action" and syntax.last_name(keyword.value) == "BooleanOptionalAction":
            settings["action"] = argparse.BooleanOptionalAction
        elif keyword.arg not in _WITHOUT_EFFECT:
            settings[keyword.arg or ""] = _required_literal(keyword.value)
    # These two give no value, and would print and exit.
    if settings.get("action") not in ("help", "version"):
        parser.add_argument(*map(_required_literal, call.args), **settings)


def _converter(function: ast.expr) -> Any:
    """Return a builtin type itself. For the user's own function, return one that writes its call."""
    return _PLAIN_TYPES.get(ast.unparse(function), lambda word: ast.Call(function, [ast.Constant(word)], []))


def _required_literal(node: ast.expr) -> Any:
    """Return a literal's value. Raise _UnclearError for any other expression."""
    value = syntax.literal(node, node)
    if value is node:
        raise _UnclearError
    return value


def _as_keywords(values: dict[str, Any]) -> list[ast.keyword]:
    """Return options' values as keyword arguments. A secret is hidden now, while a name like `api_key` shows it."""
    keywords = []
    for name, value in values.items():
        is_secret = isinstance(value, str) and value in credentials_in(f"{name} = {value!r}")
        keywords.append(ast.keyword(name, _as_expression(HIDDEN if is_secret else value)))
    return keywords


def _as_expression(value: Any) -> ast.expr:
    """Return the syntax for an option's value. The `repr` of an infinity or a NaN is no literal."""
    if isinstance(value, ast.expr):
        return value
    if isinstance(value, list):
        return ast.List([_as_expression(item) for item in value], ast.Load())
    if isinstance(value, float) and repr(value).lstrip("-") in ("inf", "nan"):
        return expression(f"float('{value}')")
    return expression(repr(value))


def _inline_constants(tree: ast.Module, namespace: ast.Call) -> None:
    """Put `200` in place of `args.size`, if `args` is assigned once and is only ever asked for an attribute.

    `namespace` is the call that took the place of `parse_args()`. An attribute that the script assigns to stays.
    """
    nodes = list(ast.walk(tree))
    targets = next((node.targets for node in nodes if isinstance(node, ast.Assign) and node.value is namespace), [])
    variable = Names(tree).variable.get(targets[0]) if len(targets) == 1 else None
    if variable is None or len(variable.bindings) > 1:
        return
    reads = set(variable.reads)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and node.value in reads]
    if len(attributes) < len(reads):
        return
    assigned = {node.attr for node in attributes if not isinstance(node.ctx, ast.Load)}
    constants = {field.arg: field.value for field in namespace.keywords if isinstance(field.value, ast.Constant)}
    constants = {name: value for name, value in constants.items() if name not in assigned}
    syntax.replace_nodes(tree, {node: constants[node.attr] for node in attributes if node.attr in constants})
    namespace.keywords = [field for field in namespace.keywords if field.arg not in constants]


def _rewrite_click(tree: ast.Module, words: list[str]) -> None:
    """Make the one `@click.command()` a plain function, and pass it the values where it is called.

    Raise _UnclearError unless there is exactly one, and it is called.
    """
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.decorator_list]
    commands = [function for function in functions if syntax.last_name(function.decorator_list[0]) == "command"]
    if len(commands) != 1:
        raise _UnclearError
    [command] = commands
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node) == f"{command.name}()"]
    if not calls:
        raise _UnclearError
    parameters = [_click_parameter(decorator) for decorator in command.decorator_list[1:]]
    values = click.Command("", params=parameters, add_help_option=False).make_context("", words).params
    command.decorator_list = []
    for call in calls:
        call.keywords = _as_keywords(values)


def _click_parameter(decorator: ast.expr) -> click.Parameter:
    """Repeat one `@click.option` or `@click.argument`, unless it could ask, read or call anything.

    In that case raise _UnclearError.
    """
    kind = _CLICK_PARAMETERS.get(syntax.last_name(decorator))
    if kind is None or not isinstance(decorator, ast.Call):
        raise _UnclearError
    settings: dict[str, Any] = {}
    for keyword in decorator.keywords:
        if keyword.arg in _CLICK_SETTINGS:
            settings[keyword.arg] = _required_literal(keyword.value)
        elif keyword.arg == "type" and syntax.last_name(keyword.value) in _CLICK_TYPES_OF_TEXT:
            settings["type"] = str
        elif keyword.arg == "type" and ast.unparse(keyword.value) in _PLAIN_TYPES:
            settings["type"] = _PLAIN_TYPES[ast.unparse(keyword.value)]
        elif keyword.arg not in _WITHOUT_EFFECT:
            raise _UnclearError
    parameter: click.Parameter = kind([_required_literal(name) for name in decorator.args], **settings)
    return parameter
