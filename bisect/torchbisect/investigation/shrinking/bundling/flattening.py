"""Puts the user's modules into their script, in one flat namespace.

Each module's statements go where it is first imported, and `data.Corpus` becomes `Corpus`. A name changes only if two
modules mean different things by it: the script keeps its own, and the other gets its module's in front, `data_load`.

A module's `runs` has, for each import statement, the user's modules that it runs. Its `imported` has, for each name of
those statements, the module and the name in it that it gets. A variable's `bindings` are the nodes that give it a
value. Its `meaning` is the module or the other variable that it is only a name for, or else the variable itself.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from torchbisect.investigation.shrinking.bundling import syntax
from torchbisect.investigation.shrinking.bundling.modules import Import, Meaning, OwnModule, OwnModules
from torchbisect.investigation.shrinking.bundling.project import PACKAGE_FILE, Project
from torchbisect.investigation.shrinking.names import ScriptVariable
from torchbisect.investigation.shrinking.syntax import Function, expression

_THIS_MODULE = "sys.modules[__name__]"
"""Stands for any of the user's modules where one is used as a value, as in `getattr(models, name)`."""
_PATCHERS = ("patch", "setattr", "delattr")
"""The functions of mock and pytest that take a dotted name in a string, as in `patch("data.load")`."""
_IMPORTERS = ("import_module", "__import__", "instantiate", "locate")
"""The functions that import a module whose name is computed: Python's own, Hydra's and pydoc's."""
_TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")


class FlatScript(NamedTuple):
    """A script that holds the user's modules."""

    tree: ast.Module
    former_names: dict[ast.AST, str]
    """The name that each renamed definition had."""
    new_names: dict[str, str]
    """The name in the script of each global of the modules, by its dotted name, such as `data.Corpus`."""


def flatten(
    project: Project, path: PurePosixPath, tree: ast.Module, before: Sequence[PurePosixPath] = ()
) -> FlatScript:
    """Flatten the script at `path`, whose tree is used up. The modules `before` run first, though it imports none."""
    modules = OwnModules(project, path, tree)
    first = [modules.load(earlier) for earlier in before]
    by_computed_name = _load_unreached(modules)
    flattener = _Flattener(modules)
    body = flattener.ordered([*first, *by_computed_name])
    flat = ast.Module(body, [])
    syntax.replace_nodes(flat, flattener.replacements)

    added = [f"import {name}" for name in sorted(flattener.needed_imports)]
    if by_computed_name:
        # An import by a computed name cannot be rewritten, so the script registers itself under each module's name.
        names = sorted(project.dotted_name(module.path) for module in modules if module is not modules.script)
        added += ["import sys", f"sys.modules.update(dict.fromkeys({names}, {_THIS_MODULE}))"]
    futures = [statement for statement in flat.body if syntax.is_future_import(statement)]
    others = [statement for statement in flat.body if statement not in futures and not _is_docstring(statement)]
    flat.body = [*futures, *syntax.statements("\n".join(added)), *others]
    return FlatScript(flat, flattener.former_names, flattener.new_names)


def _load_unreached(modules: OwnModules) -> list[OwnModule]:
    """Load the modules that ran though no import statement names them, if the code imports by a computed name."""
    calls = (node for module in modules for node in ast.walk(module.tree) if isinstance(node, ast.Call))
    if not any(syntax.last_name(call) in _IMPORTERS for call in calls):
        return []
    unreached = modules.project.sources - {module.path for module in modules}
    return [modules.load(path) for path in sorted(unreached) if not _TEST_FILE.fullmatch(path.name)]


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class _Reference(NamedTuple):
    """An expression that reaches into another module, such as `data.Corpus` or an imported `Corpus`."""

    node: ast.Name | ast.Attribute
    meaning: Meaning
    local_names: set[str]
    """The local variables at that place, which would hide a global of the same name."""


class _OwnGlobal(NamedTuple):
    """A global variable that needs a name in the flat script."""

    module: OwnModule
    variable: ScriptVariable
    value: ScriptVariable | str
    """The dotted name of what it imports from a library, which modules can share, or else the variable itself."""


class _Flattener:
    """Names the globals of all modules apart, and works out what replaces each import and reference."""

    def __init__(self, modules: OwnModules) -> None:
        self._modules = modules
        self.replacements: dict[ast.AST, ast.AST | list[ast.stmt]] = {}
        self.needed_imports: set[str] = set()
        """The modules of Python's library that the replacements use."""
        self.former_names: dict[ast.AST, str] = {}
        self.new_names: dict[str, str] = {}
        self._placed: set[OwnModule] = {modules.script}
        self._postponed: list[OwnModule] = []

        references = [reference for module in modules for reference in self._references(module, module.tree)]
        self._name_globals(references)
        for reference in references:
            self.replacements[reference.node] = self._spelled(reference)
        for module in modules:
            for statement in module.runs:
                self.replacements[statement] = self._in_place_of_import(module, statement)
            self._replace_names_in_strings(module)
            self._replace_own_file(module)

    def ordered(self, first: Sequence[OwnModule]) -> list[ast.stmt]:
        """Return the statements of all modules, in the order in which Python runs them."""
        body = self._place(first)
        for statement in self._modules.script.tree.body:
            body += self._imported_by(self._modules.script, statement)
            # What a function imports can be placed now, when no other module is only half done.
            while self._postponed:
                body += self._place([self._postponed.pop(0)])
            body.append(statement)
        return body

    def _place(self, modules: Sequence[OwnModule]) -> list[ast.stmt]:
        """Return the statements of those modules that have no place yet, each after the modules that it imports."""
        body = []
        for module in modules:
            if module in self._placed:
                continue
            self._placed.add(module)
            for statement in module.tree.body:
                body += [*self._imported_by(module, statement), statement]
        return body

    def _imported_by(self, module: OwnModule, statement: ast.stmt) -> list[ast.stmt]:
        """Return the statements of the modules that a statement imports as it runs, and postpone its other imports."""
        body = []
        for node, is_lazy in _imports_in(statement):
            if is_lazy:
                self._postponed += module.runs.get(node, [])
            else:
                body += self._place(module.runs.get(node, []))
        return body

    def _references(self, module: OwnModule, node: ast.AST) -> Iterator[_Reference]:
        """Yield the longest expressions below a node that reach into another module."""
        if isinstance(node, ast.Name | ast.Attribute):
            meaning = self._meaning_of(module, node)
            if meaning:
                yield _Reference(node, meaning, self._local_names(module, node))
                return
        for child in ast.iter_child_nodes(node):
            yield from self._references(module, child)

    def _meaning_of(self, module: OwnModule, node: ast.expr) -> Meaning | None:
        """Return what `a` or `a.b.c` stands for, if that is one of the user's modules or a global of another."""
        if isinstance(node, ast.Name):
            variable = module.names.variable[node]
            meaning = self._modules.meaning(module, variable)
            return None if meaning is variable else meaning
        if not isinstance(node, ast.Attribute):
            return None
        owner = self._meaning_of(module, node.value) or self._module_before_rebinding(module, node)
        # `__dict__` is no variable of the module. It stays an attribute of what stands for the module.
        if isinstance(owner, OwnModule) and node.attr != "__dict__":
            return self._modules.member(owner, node.attr)
        return None

    def _module_before_rebinding(self, module: OwnModule, node: ast.Attribute) -> OwnModule | None:
        """Return the module that `model.Net` reaches into, though `model = model.Net()` reuses its name.

        None if the attribute reaches into none of the user's modules.
        """
        if not isinstance(node.value, ast.Name):
            return None
        for binding in module.names.variable[node.value].bindings:
            if isinstance(binding, ast.alias) and binding in module.imported:
                owner = self._modules.member(*module.imported[binding])
                if isinstance(owner, OwnModule) and node.attr in owner.names.bound_globals():
                    return owner
        return None

    def _local_names(self, module: OwnModule, node: ast.expr) -> set[str]:
        """Return the local variables that an expression sees, less those that vanish with their import."""
        while isinstance(node, ast.Attribute):
            node = node.value
        variables = module.names.locals_at(node)
        return {variable.name for variable in variables if self._modules.meaning(module, variable) is variable}

    def _name_globals(self, references: Sequence[_Reference]) -> None:
        """Rename each global whose name means something else in another module, or is hidden where it is used."""
        hidden_by: defaultdict[Meaning, set[str]] = defaultdict(set)
        for reference in references:
            hidden_by[reference.meaning] |= reference.local_names
        every_name = {variable.name for module in self._modules for variable in module.names.variables}
        builtins_read = {module: module.names.builtins_read() for module in self._modules}

        # The first to ask for a name keeps it. `import os.path` asks first, since it cannot bind `os` by another name.
        own_globals = [found for module in self._modules for found in self._own_globals(module)]
        own_globals.sort(key=lambda found: not any(map(_is_dotted_import, found.variable.bindings)))
        # What each name means so far. Two modules may share a name if both import the same thing from a library under
        # it.
        holders: dict[str, ScriptVariable | str] = {}
        for module, variable, value in own_globals:
            name = variable.name
            hides_builtin = any(name in names for other, names in builtins_read.items() if other is not module)
            if hides_builtin or name in hidden_by[variable] or holders.setdefault(name, value) != value:
                self.former_names.update(dict.fromkeys(variable.bindings, name))
                variable.rename(syntax.unused_name(f"{_short_name(module)}_{name}", every_name))
                every_name.add(variable.name)
            self.new_names[f"{self._modules.project.dotted_name(module.path)}.{name}"] = variable.name

    def _own_globals(self, module: OwnModule) -> Iterator[_OwnGlobal]:
        """Yield a module's globals, less those that are only another name for something of another module."""
        libraries = _library_imports(module)
        for variable in list(module.names.globals.values()):
            if variable.bindings and self._modules.meaning(module, variable) is variable:
                values = {libraries.get(binding, variable) for binding in variable.bindings}
                yield _OwnGlobal(module, variable, values.pop() if len(values) == 1 else variable)

    def _spelled(self, reference: _Reference) -> ast.expr:
        """Return the expression that replaces a reference."""
        text = self._text_for(reference.meaning)
        if not isinstance(reference.node.ctx, ast.Load):
            # As a plain name, the target of `settings.size = 3` in a function would be a local variable.
            return expression(f"globals()[{text!r}]")
        return expression(text)

    def _text_for(self, meaning: Meaning) -> str:
        """Return the flat script's name for a variable. For a module, that is the script itself."""
        if isinstance(meaning, ScriptVariable):
            return meaning.name
        self.needed_imports.add("sys")
        return _THIS_MODULE

    def _in_place_of_import(self, module: OwnModule, statement: Import) -> list[ast.stmt]:
        """Return what remains of an import: its libraries, and an assignment for each name that is bound again."""
        remains: list[ast.stmt] = []
        for alias in statement.names:
            if alias not in module.imported:
                remains.append(ast.Import([alias]))
                continue
            variable = module.names.variable[alias]
            if self._modules.meaning(module, variable) is not variable:
                continue
            value = self._text_for(self._modules.member(*module.imported[alias]))
            if variable.name == value:
                # The function's own variable of that name hides the global.
                value = f"globals()[{value!r}]"
            remains += syntax.statements(f"{variable.name} = {value}")
        return remains

    def _replace_names_in_strings(self, module: OwnModule) -> None:
        """Make `patch("data.load")` name the script's own `load`."""
        for node in ast.walk(module.tree):
            if not (isinstance(node, ast.Call) and node.args and syntax.last_name(node) in _PATCHERS):
                continue
            dotted = syntax.literal(node.args[0])
            if not isinstance(dotted, str):
                continue
            top, *rest = dotted.split(".")
            found = self._modules.project.find(top)
            meaning: Meaning | None = next((own for own in self._modules if own.path in found), None)
            while rest and isinstance(meaning, OwnModule):
                meaning = self._modules.member(meaning, rest.pop(0))
            if isinstance(meaning, ScriptVariable):
                inside = ".".join(["", meaning.name, *rest])
                self.replacements[node.args[0]] = expression(f"__name__ + {inside!r}")

    def _replace_own_file(self, module: OwnModule) -> None:
        """Make `__file__` in a subfolder's module name that place, since paths are built from it."""
        own_file = module.names.globals.get("__file__")
        if own_file is None or len(module.path.parts) == 1:
            return
        self.needed_imports.add("os")
        for read in own_file.reads:
            self.replacements[read] = expression(f"os.path.abspath({str(module.path)!r})")


def _imports_in(node: ast.AST, is_lazy: bool = False) -> Iterator[tuple[Import, bool]]:
    """Yield each import below a node, and whether it is lazy: in a function, or only for a type checker."""
    if isinstance(node, Import):
        yield node, is_lazy
    for_type_checker = isinstance(node, ast.If) and syntax.last_name(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        yield from _imports_in(child, is_lazy or for_type_checker or isinstance(node, Function))


def _library_imports(module: OwnModule) -> dict[ast.AST, str]:
    """Return the dotted name of what each import of a library gives: `torch.nn` for `from torch import nn`."""
    given: dict[ast.AST, str] = {}
    for node, _ in _imports_in(module.tree):
        for alias in node.names:
            if alias in module.imported:
                continue
            if isinstance(node, ast.ImportFrom):
                given[alias] = f"{node.module}.{alias.name}"
            elif alias.asname:
                given[alias] = alias.name
            else:
                given[alias] = alias.name.partition(".")[0]
    return given


def _is_dotted_import(node: ast.AST) -> bool:
    return isinstance(node, ast.alias) and "." in node.name and not node.asname


def _short_name(module: OwnModule) -> str:
    """Return the last part of a module's name, in a form that can begin an identifier."""
    stem = module.path.parent.name if module.path.name == PACKAGE_FILE else module.path.stem
    return re.sub(r"\W", "_", stem).strip("_").lstrip("0123456789") or "main"
