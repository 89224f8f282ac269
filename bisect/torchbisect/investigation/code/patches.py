"""Writes the text of a `patch.py`, which replaces definitions in an installed package at run time.

The new text comes from one release, the source, and is put into another, the target. The patch also brings any import
or helper that the new text needs and the target lacks.
"""

import ast
import importlib.util
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchbisect.investigation.code.definitions import Definition, Module, SourceTree, module_name
from torchbisect.investigation.code.sources import InstalledPackage
from torchbisect.probe import patching

_MOST_HELPERS = 60
_MOST_IMPORTS_FOLLOWED = 5


class Edit(NamedTuple):
    """What a patch does to one function or variable."""

    file: str
    name: str
    definition: Definition | None
    """The text to put in its place. None removes it."""


def patch_text(edits: Sequence[Edit], source: SourceTree, target: InstalledPackage, summary: str = "") -> str:
    """Return a script that makes these edits in `target` as it runs. Helpers that they need come from `source`."""
    public_version = target.version.partition("+")[0]
    calls = [f"require({target.name!r}, {target.modules[0]!r}, {public_version!r})"]
    helpers: dict[str, _Helpers] = {}
    for file, name, definition in edits:
        module = module_name(file)
        if definition is None:
            calls.append(f"remove({module!r}, {name!r})")
            continue
        if file not in helpers:
            helpers[file] = _Helpers(source, target.files, file)
        for text in helpers[file].needed_by(definition, file):
            calls.append(f"provide({module!r}, {_string_literal(text)})")
        function = "define" if definition.is_function else "assign"
        calls.append(f"{function}({module!r}, {name!r}, {_string_literal(definition.text)})")
    heading = "".join(f"# {line}".rstrip() + "\n" for line in summary.splitlines())
    return f"{heading}{_machinery()}\n\n" + "\n".join(calls) + "\n"


@cache
def _machinery() -> str:
    """Return the functions that a patch calls: `probe/patching.py` without its first line, the docstring."""
    return Path(patching.__file__).read_text("utf-8").partition("\n")[2]


def _string_literal(text: str) -> str:
    """Quote code so that it keeps its lines, and stays readable in the patch."""
    if text.count("\n") < 2:
        return repr(text)
    return "'''\\\n" + text.replace("\\", "\\\\").replace("'''", "\\'\\'\\'") + "'''"


class _Helpers:
    """Finds the code that gives one module of the target the global names that it lacks."""

    def __init__(self, source: SourceTree, target: SourceTree, file: str) -> None:
        self._source = source
        self._target = target
        self._into = target.module(file)
        self._provided: set[str] = set()

    def needed_by(self, definition: Definition, file: str) -> Iterator[str]:
        """Yield the statements to run before a definition from the source's `file`, each at most once."""
        module = self._source.module(file)
        if module is None or self._into is None:
            return
        for name in sorted(definition.names):
            is_lacking = not self._into.binds(name) and name not in self._provided
            if is_lacking and module.binds(name) and len(self._provided) < _MOST_HELPERS:
                self._provided.add(name)
                yield from self._bind(module, file, name, alias=name, depth=0)

    def _bind(self, module: Module, file: str, name: str, alias: str, depth: int) -> Iterator[str]:
        """Yield the statements that make `alias` mean what `name` means in the source's `module`."""
        if name in module.imports:
            yield from self._import(module, file, name, alias, depth)
            return
        definition = module.definition([module.classes[name]]) if name in module.classes else module.definitions[name]
        yield from self.needed_by(definition, file)
        yield definition.text
        if alias != name:
            yield f"{alias} = {name}"

    def _import(self, module: Module, file: str, name: str, alias: str, depth: int) -> Iterator[str]:
        """Yield an import, or the imported definition itself where the target has nothing to import."""
        statement, imported = module.imports[name]
        if isinstance(statement, ast.Import):
            yield ast.unparse(ast.Import([imported]))
            return
        try:
            relative = "." * statement.level + (statement.module or "")
            origin = importlib.util.resolve_name(relative, module_name(str(Path(file).parent)))
        except ImportError:
            return  # It climbs above its package, so it cannot have worked in the source either.
        home = self._source.file_of(origin)
        if home is not None and depth < _MOST_IMPORTS_FOLLOWED:
            in_source = self._source.module(home)
            in_target = self._target.module(home)
            if in_source and in_source.binds(imported.name) and not (in_target and in_target.binds(imported.name)):
                yield from self._bind(in_source, home, imported.name, alias, depth + 1)
                return
        if alias == imported.name:
            yield f"from {origin} import {imported.name}"
        else:
            yield f"from {origin} import {imported.name} as {alias}"
