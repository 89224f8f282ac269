"""Finds the values of the one case of a parametrized pytest test that an id such as `cpu-3` names."""

import ast
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torchbisect.investigation.shrinking.bundling import syntax

_MOST_CASES = 100_000
"""How many combinations of cases are held against the id."""
_NO_LITERAL = object()


class Parameters(NamedTuple):
    """One `parametrize` mark, or the `params` of a fixture."""

    names: list[str]
    cases: ast.expr
    """The expression that gives all the cases."""
    ids: ast.expr | None
    is_unpacked: bool
    """Whether each case is a sequence with a value for each name, and not the value itself."""


class _Case(NamedTuple):
    id_pattern: str
    values: list[ast.expr]


def arguments_of(call: ast.Call) -> dict[str, ast.expr]:
    """Return the arguments of a call of `parametrize`, by their names."""
    return dict(zip(("argnames", "argvalues"), call.args, strict=False)) | syntax.keywords(call)


def parameter_names(call: ast.Call) -> list[str]:
    """Return the names to which a call of `parametrize` gives values. There are none if they are computed."""
    arguments = arguments_of(call)
    given = syntax.literal(arguments.get("argnames"))
    if given is None or "argvalues" not in arguments:
        return []
    return given.replace(",", " ").split() if isinstance(given, str) else list(given)


def case_by_id(axis: Parameters, case_id: str) -> str | None:
    """Return an expression that picks a test's case from computed ones, or None if its id does not tell which.

    `axis` must be the test's only one, and its `ids` no function.
    """
    cases = ast.unparse(axis.cases)
    if axis.ids:
        return f"dict(zip(map(str, {ast.unparse(axis.ids)}), {cases}))[{case_id!r}]"
    if numbered := re.fullmatch(rf"{axis.names[0]}(\d+)", case_id):
        return f"list({cases})[{int(numbered[1])}]"
    return None


def failing_case(
    axes: Sequence[Parameters], case_id: str, constants: Mapping[str, ast.expr]
) -> dict[str, ast.expr] | None:
    """Return each parameter's value in the case with that id, or None if the source alone does not tell.

    `constants` are the values of the script's globals, for cases that are listed under a name. `axes` has an entry for
    each `parametrize` mark and each fixture with `params`. A test's case takes one from each.
    """
    cases = [_listed_cases(axis, constants) for axis in axes]
    for combination in itertools.islice(itertools.product(*cases), _MOST_CASES):
        # pytest joins the ids with hyphens, in an order that has changed between its releases.
        orders = (combination, combination[::-1], *([combination[1:] + combination[:1]] if combination else []))
        if any(re.fullmatch("-".join(case.id_pattern for case in order), case_id) for order in orders):
            names = [name for axis in axes for name in axis.names]
            return dict(zip(names, (value for case in combination for value in case.values), strict=True))
    return None


def _listed_cases(axis: Parameters, constants: Mapping[str, ast.expr]) -> list[_Case]:
    """Return the cases that are written out in a list. There are none if they are computed."""
    listed = _looked_up(axis.cases, constants)
    if not isinstance(listed, ast.List | ast.Tuple):
        return []
    given_ids = syntax.literal(_looked_up(axis.ids, constants))
    if axis.ids and not isinstance(given_ids, list | tuple):
        return []
    cases = []
    for index, element in enumerate(listed.elts):
        case_id = None
        if given_ids and index < len(given_ids):
            case_id = given_ids[index]
        if isinstance(element, ast.Call) and syntax.last_name(element) == "param":
            values = element.args
            case_id = syntax.literal(syntax.keywords(element).get("id"), case_id)
        elif not axis.is_unpacked:
            values = [element]
        elif isinstance(element, ast.List | ast.Tuple):
            values = element.elts
        else:
            return []
        if len(values) != len(axis.names):
            return []
        if case_id is None:
            pieces = [_id_pattern(name, index, value) for name, value in zip(axis.names, values, strict=True)]
            cases.append(_Case("-".join(pieces), values))
        else:
            cases.append(_Case(re.escape(str(case_id)), values))
    return cases


def _looked_up(node: ast.expr | None, constants: Mapping[str, ast.expr]) -> ast.expr | None:
    """Return the constant that a name stands for, or None if it is not known. Any other node is returned as it is."""
    if isinstance(node, ast.Name):
        return constants.get(node.id)
    return node


def _id_pattern(name: str, index: int, node: ast.expr) -> str:
    """Return a pattern for pytest's id of a value: a scalar itself, a class's or function's name, or else `dtype0`."""
    value = syntax.literal(node, _NO_LITERAL)
    if isinstance(value, str):
        return re.escape(value.encode("unicode_escape").decode())
    if value is None or isinstance(value, int | float | complex):
        return re.escape(str(value))
    return f"(?:{name}{index}|{syntax.last_name(node) or '<lambda>'})"
