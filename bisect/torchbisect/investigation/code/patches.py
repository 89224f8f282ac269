"""Writes the text of a `patch.py`, which replaces definitions in an installed package at run time.

The new text comes from one release, the source, and is put into another, the target. The patch also brings any import
or helper that the new text needs and the target lacks.

A patch is the text of `probe/patching.py`, followed by calls of its functions:

- `require` refuses any release but the target.
- `define` replaces a function, `assign` replaces a variable, and `remove` deletes either.
- `provide` runs an import or a helper's definition in a module.
- `create` makes an empty module for the helpers of a file that the target lacks.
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

_MOST_HELPERS_PER_EDITED_FILE = 120
"""A helper from another module counts twice: once for its definition, and once for its import."""


class Edit(NamedTuple):
    """What a patch does to one function or variable."""

    file: str
    name: str
    definition: Definition | None
    """The text to put in its place. None removes it."""


def patch_text(edits: Sequence[Edit], source: SourceTree, target: InstalledPackage, summary: str = "") -> str:
    """Return a script that makes these edits in `target` as it runs. Helpers that they need come from `source`."""
    public_version = target.version.partition("+")[0]
    # Any of the package's modules will do for reading its `__version__`.
    calls = [f"require({target.name!r}, {target.modules[0]!r}, {public_version!r})"]
    edited_files = {edit.file for edit in edits}
    helpers = _Helpers(source, target.files, limit=_MOST_HELPERS_PER_EDITED_FILE * len(edited_files))
    for file, name, definition in edits:
        module = module_name(file)
        if definition is None:
            calls.append(f"remove({module!r}, {name!r})")
            continue
        if target.files.module(file):
            calls += helpers.needed_by(definition, file)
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
    if text.count("\n") < 2 or text.endswith("'"):  # A last quote would run into the closing three.
        return repr(text)
    return "'''\\\n" + text.replace("\\", "\\\\").replace("'''", "\\'\\'\\'") + "'''"


class _Helpers:
    """Writes the calls that give the target's modules the global names which the new text uses and they lack.

    Each helper goes into the module that defines it in the source. In any other module its own name, or a name that it
    uses, could already mean something else.
    """

    def __init__(self, source: SourceTree, target: SourceTree, limit: int) -> None:
        """`limit` is the most names to provide, so that one edit cannot pull in a whole package."""
        self._source = source
        self._target = target
        self._limit = limit
        self._provided: set[tuple[str, str]] = set()
        """Pairs of a file and a global name."""
        self._created_files: set[str] = set()

    def needed_by(self, definition: Definition, file: str) -> Iterator[str]:
        """Yield the calls to make before a definition from the source's `file` can run, each at most once."""
        for name in sorted(definition.names):
            yield from self._provide(file, name)

    def _provide(self, file: str, name: str) -> Iterator[str]:
        """Yield the calls that bind a global name of `file`, if the source has that name and the target lacks it."""
        in_source = self._source.module(file)
        in_target = self._target.module(file)
        if in_source is None or not in_source.binds(name) or (in_target and in_target.binds(name)):
            return
        if (file, name) in self._provided or len(self._provided) >= self._limit:
            return
        self._provided.add((file, name))
        if in_target is None and file not in self._created_files:
            self._created_files.add(file)
            yield f"create({self._module_in_target(file)!r}, {_package_of(file)!r})"
        if name in in_source.imports:
            yield from self._import(in_source, file, name)
            return
        if name in in_source.classes:  # `definitions` has a class's methods one by one, but not the class as a whole.
            definition = in_source.definition([in_source.classes[name]])
        else:
            definition = in_source.definitions[name]
        yield from self.needed_by(definition, file)
        yield self._call_that_runs(definition.text, file)

    def _import(self, module: Module, file: str, name: str) -> Iterator[str]:
        """Yield the call that imports `name` into `file`, after those that provide what is imported."""
        statement, imported = module.imports[name]
        if isinstance(statement, ast.Import):
            yield self._call_that_runs(ast.unparse(ast.Import([imported])), file)
            return
        try:
            relative = "." * statement.level + (statement.module or "")
            origin = importlib.util.resolve_name(relative, _package_of(file))
        except ImportError:
            return  # It climbs above its package, so it cannot have worked in the source either.
        origin_file = self._source.file_of(origin)
        if origin_file is not None:
            yield from self._provide(origin_file, imported.name)
            if (origin_file, imported.name) in self._provided:
                origin = self._module_in_target(origin_file)
        yield self._call_that_runs(f"from {origin} import {ast.unparse(imported)}", file)

    def _call_that_runs(self, text: str, file: str) -> str:
        """Return the patch's line that runs `text` among the globals of `file`."""
        return f"provide({self._module_in_target(file)!r}, {_string_literal(text)})"

    def _module_in_target(self, file: str) -> str:
        """Name the module that gets a file's helpers.

        Where the target lacks the file, the name is a private one. Under its real name, code that tests for the module
        would take the few helpers for all of it.
        """
        if self._target.module(file):
            return module_name(file)
        return "_patch_" + module_name(file).replace(".", "__")


def _package_of(file: str) -> str:
    """Return the package that a file's relative imports start from."""
    return module_name(str(Path(file).parent))
