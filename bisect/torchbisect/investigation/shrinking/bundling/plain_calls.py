"""Writes out the calls that pytest or unittest makes to run one test, so that a script needs neither.

A test's `names` are its classes, if any, and then its function. They are empty if its file could not even be imported.
Its `case_id` is what pytest puts in brackets after a parametrized test.
"""

import ast
import builtins
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchbisect.investigation.shrinking.bundling import syntax
from torchbisect.investigation.shrinking.bundling.failing_test import (
    FailingTest,
    constants_of,
    fixture_decorator,
    keep_only,
)
from torchbisect.investigation.shrinking.bundling.flattening import FlatScript
from torchbisect.investigation.shrinking.bundling.generated_cases import HOOK, generated_cases
from torchbisect.investigation.shrinking.bundling.parameters import (
    Parameters,
    arguments_of,
    case_by_id,
    failing_case,
    parameter_names,
)
from torchbisect.investigation.shrinking.bundling.syntax import NotOneFileError
from torchbisect.investigation.shrinking.syntax import Function

_BUILT_IN_FIXTURES = {
    "tmp_path": ("import pathlib, tempfile", "pathlib.Path(tempfile.mkdtemp())"),
    "tmpdir": ("import py, tempfile", "py.path.local(tempfile.mkdtemp())"),
    "monkeypatch": ("import pytest", "pytest.MonkeyPatch()"),
    "tmp_path_factory": (
        "import pathlib, tempfile, types",
        "types.SimpleNamespace(mktemp=lambda *_, **__: pathlib.Path(tempfile.mkdtemp()))",
    ),
}
"""The import and the expression that stand for each of pytest's own fixtures."""


def with_plain_calls(script: FlatScript, test: FailingTest) -> ast.Module:
    """End the script with calls of the test's fixtures and then of the test, so that it needs no runner."""
    keep_only(script.tree, test)
    if test.names:
        calls = _PlainCalls(script, test).statements()
        script.tree.body += calls
    return script.tree


class _Fixture(NamedTuple):
    function: Function
    options: dict[str, ast.expr]
    """The keyword arguments of its decorator."""
    is_method: bool


class _PlainCalls:
    """Writes out what pytest or unittest does to run one test. Nothing is torn down after it."""

    def __init__(self, script: FlatScript, test: FailingTest) -> None:
        self._tree = script.tree
        self._test = test
        self._classes = self._classes_of_test()
        self._function = self._defined(test.names[-1])
        self._taken = {node.id for node in _top_level_nodes(self._tree) if isinstance(node, ast.Name)}
        """The script's global names, which a new variable must not take."""
        for node in _top_level_nodes(self._tree):
            if isinstance(node, ast.alias):
                self._taken.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, Function | ast.ClassDef) and not fixture_decorator(node):
                self._taken.add(node.name)
        self._instance = self._new_variable("case")
        self._fixtures = self._gather_fixtures(script.former_names)
        self._hooks = [
            node
            for node in self._tree.body
            if isinstance(node, ast.FunctionDef) and script.former_names.get(node, node.name) == HOOK
        ]
        self._generating: list[ast.stmt] = []
        """The statements that compute the cases which the hooks give the test."""
        self._axes: list[Parameters] = []
        """The `params` of the fixtures that the test uses, and then its `parametrize` marks."""
        self._variables: dict[str, str] = {}
        """The variable that holds each fixture's value and each parameter, by the name under which tests ask for it."""
        self._indirect: dict[str, str] = {}
        """The variable that holds `request.param`, by the fixture's name."""
        self._lines: list[str] = []

    def statements(self) -> list[ast.stmt]:
        """Return the statements that run the test."""
        if self._function is None:
            raise NotOneFileError("the failing test is not defined in the scenario's files")
        marks = self._take_marks(self._function)
        mark_axes = [self._parametrized(mark) for mark in marks if syntax.last_name(mark) == "parametrize"]
        mark_axes += self._generated_axes(self._function)
        self._set_up()
        for name, fixtures in self._fixtures.items():
            if syntax.literal(fixtures[-1].options.get("autouse")):
                self._provide(name)
        for mark in marks:
            if syntax.last_name(mark) == "usefixtures":
                for argument in mark.args:
                    self._provide(syntax.literal(argument))
        call = self._call(self._function, is_method=bool(self._classes))
        if isinstance(self._function, ast.AsyncFunctionDef):
            call = f"import asyncio; asyncio.run({call})"
        self._axes += mark_axes
        return [*self._generating, *self._for_failing_case(syntax.statements("\n".join([*self._lines, call])))]

    def _classes_of_test(self) -> list[ast.ClassDef]:
        """Return the test's class, and then those of its bases that are in the script."""
        defined = {node.name: node for node in ast.walk(self._tree) if isinstance(node, ast.ClassDef)}
        classes: list[ast.ClassDef] = []
        waiting = self._test.names[-2:-1]
        while waiting:
            found = defined.pop(waiting.pop(0), None)
            if found:
                classes.append(found)
                waiting += [syntax.last_name(base) for base in found.bases]
        return classes

    def _defined(self, name: str, owners: Sequence[ast.Module | ast.ClassDef] = ()) -> Function | None:
        """Find a function among the members of `owners`. By default it is sought where the test is."""
        for owner in owners or self._classes or [self._tree]:
            for member in reversed(owner.body):
                if isinstance(member, Function) and member.name == name:
                    return member
        return None

    def _new_variable(self, wanted: str) -> str:
        """Reserve and return a name like `wanted` that the script does not use."""
        name = syntax.unused_name(wanted, self._taken)
        self._taken.add(name)
        return name

    def _gather_fixtures(self, former_names: dict[ast.AST, str]) -> dict[str, list[_Fixture]]:
        """Make each fixture a plain function, `make_NAME`. Of several with one name, the last overrides the others.

        `former_names` has the functions that were renamed when the modules were joined. Tests ask for the former name.
        """
        fixtures: dict[str, list[_Fixture]] = {}
        owners: list[ast.Module | ast.ClassDef] = [self._tree, *reversed(self._classes)]
        for owner in owners:
            for function in owner.body:
                decorator = fixture_decorator(function)
                if decorator is None or not isinstance(function, Function):
                    continue
                options = syntax.keywords(decorator)
                name = syntax.literal(options.get("name"), former_names.get(function, function.name))
                function.decorator_list.remove(decorator)
                function.name = self._new_variable(f"make_{name}")
                fixtures.setdefault(name, []).append(_Fixture(function, options, owner is not self._tree))
        return fixtures

    def _take_marks(self, function: Function) -> list[ast.Call]:
        """Remove the marks of the test, its classes and its module, and return them innermost first, as pytest does."""
        marks: list[ast.expr] = []
        for owner in (function, *self._classes):
            taken = [mark for mark in owner.decorator_list if "mark." in ast.unparse(mark).partition("(")[0]]
            owner.decorator_list = [decorator for decorator in owner.decorator_list if decorator not in taken]
            marks += reversed(taken)
        of_module = constants_of(self._tree).get("pytestmark")
        if isinstance(of_module, ast.List):
            marks += of_module.elts
        elif of_module:
            marks.append(of_module)
        return [mark for mark in marks if isinstance(mark, ast.Call)]

    def _parametrized(self, mark: ast.Call) -> Parameters:
        """Read a `parametrize` mark, and give each of its parameters a variable."""
        options = arguments_of(mark)
        names = parameter_names(mark)
        if not names:
            raise NotOneFileError("the names of the test's parameters are computed")
        indirect = syntax.literal(options.get("indirect")) or []
        for name in names:
            if indirect is True or name in indirect:
                self._indirect[name] = self._new_variable(f"{name}_param")
            else:
                self._variables[name] = self._new_variable(name)
        is_unpacked = len(names) > 1 or not isinstance(syntax.literal(options["argnames"]), str)
        return Parameters(names, options["argvalues"], options.get("ids"), is_unpacked)

    def _generated_axes(self, test: Function) -> list[Parameters]:
        """Read what each `pytest_generate_tests` gives the test, and add the statements that compute those cases."""
        axes = []
        for hook in self._hooks:
            for call, body in generated_cases(hook, self._fixture_names(test)):
                axis = self._parametrized(call)
                maker, cases, ids = (self._new_variable(f"{axis.names[0]}_{end}") for end in ("maker", "cases", "ids"))
                function, assignment = syntax.statements(f"def {maker}(): pass\n{cases}, {ids} = {maker}()")
                assert isinstance(function, ast.FunctionDef)
                function.body = body
                self._generating += [function, assignment]
                # A function stays, so that it is still known for one.
                listed_ids = axis.ids if axis.ids is None or self._is_function(axis.ids) else ast.Name(ids, ast.Load())
                axes.append(axis._replace(cases=ast.Name(cases, ast.Load()), ids=listed_ids))
        return axes

    def _fixture_names(self, test: Function) -> list[str]:
        """Return all the names that a test asks for, itself or through its fixtures and the automatic ones."""
        names = [name for name, fixtures in self._fixtures.items() if "autouse" in fixtures[-1].options]
        waiting = [test, *(self._fixtures[name][-1].function for name in names)]
        while waiting:
            arguments = waiting.pop().args
            for parameter in (*arguments.args, *arguments.kwonlyargs):
                if parameter.arg not in (*names, "self"):
                    names.append(parameter.arg)
                    waiting += [fixture.function for fixture in self._fixtures.get(parameter.arg, [])]
        return names

    def _is_function(self, ids: ast.expr | None) -> bool:
        """Whether the `ids` of some cases are seen to be a function that names each, and not a list."""
        if isinstance(ids, ast.Name):
            return hasattr(builtins, ids.id) or self._defined(ids.id, [self._tree]) is not None
        return isinstance(ids, ast.Lambda)

    def _set_up(self) -> None:
        """Call the functions that prepare a module, a class or a test in the manner of unittest."""
        for name in ("setUpModule", "setup_module", *(() if self._classes else ("setup_function",))):
            function = self._defined(name, [self._tree])
            if function:
                self._lines.append(f"{name}({'None' if function.args.args else ''})")
        if not self._classes:
            return
        test_class = ".".join(self._test.names[:-1])
        bases = [syntax.last_name(base) for owner in self._classes for base in owner.bases]
        if any(base.endswith("TestCase") for base in bases) or not self._test.under_pytest:
            self._lines.append(f"{test_class}.setUpClass()")
            self._lines.append(f"{self._instance} = {test_class}({self._test.names[-1]!r})")
            self._lines.append(f"{self._instance}.setUp()")
            return
        if function := self._defined("setup_class"):
            # pytest also takes one that is not marked as a class method.
            self._lines.append(f"{test_class}.setup_class({'' if function.decorator_list else test_class})")
        self._lines.append(f"{self._instance} = {test_class}()")
        if function := self._defined("setup_method"):
            self._lines.append(f"{self._instance}.setup_method({'None' if function.args.args[1:] else ''})")

    def _call(self, function: Function, is_method: bool, fixture_name: str = "") -> str:
        """Return the call of a test or a fixture, after the lines that make the fixtures which it asks for."""
        positional = function.args.args[: len(function.args.args) - len(function.args.defaults)]
        if is_method and "staticmethod" not in map(syntax.last_name, function.decorator_list):
            positional = positional[1:]
        # Each `@patch` without a replacement of its own passes a mock as a leading argument.
        mocks = sum(map(_passes_mock, function.decorator_list))
        arguments = []
        for parameter in [*positional[mocks:], *function.args.kwonlyargs]:
            value = self._request(fixture_name) if parameter.arg == "request" else self._provide(parameter.arg)
            # `@patch` adds its mocks after the positional arguments that it is given, so beside mocks all go by name.
            by_name = mocks or parameter in function.args.kwonlyargs
            arguments.append(f"{parameter.arg}={value}" if by_name else value)
        owner = f"{self._instance}." if is_method else ""
        return f"{owner}{function.name}({', '.join(arguments)})"

    def _request(self, fixture_name: str) -> str:
        """Return an expression for pytest's `request`, as far as fixtures commonly use it."""
        self._lines.append("import types")
        if fixture_name in self._indirect:
            return f"types.SimpleNamespace(param={self._indirect[fixture_name]})"
        return "types.SimpleNamespace(addfinalizer=id)"  # Nothing is torn down, and `id` takes any one argument.

    def _provide(self, name: str) -> str:
        """Add the lines that make a fixture's value, unless it is made already. Return its variable."""
        if name in self._variables:
            return self._variables[name]
        if self._fixtures.get(name):
            value = self._value_of_own(name)
        elif name in _BUILT_IN_FIXTURES:
            needed_import, value = _BUILT_IN_FIXTURES[name]
            self._lines.append(needed_import)
        else:
            raise NotOneFileError(f"only pytest can give the fixture {name}")
        self._variables[name] = self._new_variable(name)
        self._lines.append(f"{self._variables[name]} = {value}")
        return self._variables[name]

    def _value_of_own(self, name: str) -> str:
        """Return the expression for the value of one of the user's fixtures."""
        # While its arguments are made, its own name means the fixture that it overrides.
        fixture = self._fixtures[name].pop()
        if "params" in fixture.options and name not in self._indirect:
            self._indirect[name] = self._new_variable(f"{name}_param")
            self._axes.append(Parameters([name], fixture.options["params"], fixture.options.get("ids"), False))
        call = self._call(fixture.function, fixture.is_method, name)
        self._fixtures[name].append(fixture)
        if not any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _top_level_nodes(fixture.function)):
            return call
        # A generator that nothing holds is closed, which would tear the fixture down before the test.
        generator = self._new_variable(f"{name}_steps")
        self._lines.append(f"{generator} = {call}")
        return f"next({generator})"

    def _for_failing_case(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Give the parameters their values in the failing case. If it cannot be told which that is, run every case."""
        variables = self._variables | self._indirect
        values = failing_case(self._axes, self._test.case_id, constants_of(self._tree))
        if values is not None:
            lines = [f"{variables[name]} = {ast.unparse(value)}" for name, value in values.items()]
            return [*syntax.statements("\n".join(lines)), *body]
        for axis in reversed(self._axes):
            target = ", ".join(variables[name] for name in axis.names) + ("," if axis.is_unpacked else "")
            is_only_axis = len(self._axes) == 1
            if is_only_axis and not self._is_function(axis.ids) and (case := case_by_id(axis, self._test.case_id)):
                return [*syntax.statements(f"{target} = {case}"), *body]
            [loop] = syntax.statements(f"for {target} in {ast.unparse(axis.cases)}: pass")
            assert isinstance(loop, ast.For)
            loop.body = body
            body = [loop]
        return body


def _passes_mock(decorator: ast.expr) -> bool:
    """Whether a decorator is a `patch` without a replacement, so that it passes a mock to its function."""
    if not isinstance(decorator, ast.Call) or "new" in syntax.keywords(decorator):
        return False
    function = ast.unparse(decorator.func)
    if function.endswith("patch.object"):
        return len(decorator.args) == 2
    return function.endswith("patch") and len(decorator.args) == 1


def _top_level_nodes(owner: ast.Module | Function) -> Iterable[ast.AST]:
    """Yield the nodes of a module's or function's own scope: a definition in it, but nothing inside that."""
    waiting: list[ast.AST] = list(owner.body)
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            waiting += ast.iter_child_nodes(node)
