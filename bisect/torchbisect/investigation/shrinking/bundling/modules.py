"""Reads the user's modules that a script reaches, and works out what each of their imported names stands for."""

import ast
from collections.abc import Iterator
from pathlib import PurePosixPath

from torchbisect.investigation.shrinking.bundling import syntax
from torchbisect.investigation.shrinking.bundling.project import Project
from torchbisect.investigation.shrinking.names import Names, ScriptVariable

Import = ast.Import | ast.ImportFrom


class OwnModule:
    """One of the user's modules."""

    def __init__(self, path: PurePosixPath, tree: ast.Module) -> None:
        self.path = path
        self.tree = tree
        self.names = Names(tree)
        self.runs: dict[Import, list[OwnModule]] = {}
        """The user's modules that each import statement runs, in order."""
        self.imported: dict[ast.alias, tuple[OwnModule, str]] = {}
        """What each name of those statements gets: a module, and the name in it, or "" for the module itself."""


Meaning = OwnModule | ScriptVariable
"""What a name can stand for."""


class OwnModules:
    """A script and all the user's modules that it imports, directly or not."""

    def __init__(self, project: Project, path: PurePosixPath, tree: ast.Module) -> None:
        self.project = project
        self.script = OwnModule(path, tree)
        self._by_path = {path: self.script}
        self._follow_imports(self.script)

    def __iter__(self) -> Iterator[OwnModule]:
        return iter(list(self._by_path.values()))

    def load(self, path: PurePosixPath) -> OwnModule:
        """Return a module. The first time, it is read with all that it imports."""
        if path not in self._by_path:
            tree = self.project.parse(path)
            _drop_unwanted(tree)
            self._by_path[path] = OwnModule(path, tree)
            self._follow_imports(self._by_path[path])
        return self._by_path[path]

    def meaning(self, module: OwnModule, variable: ScriptVariable, seen: tuple[ScriptVariable, ...] = ()) -> Meaning:
        """Return what a variable is only another name for, as after `from net import Net`, or else the variable.

        A variable's `bindings` are the nodes that give it a value, and its `declarations` the `global` statements that
        name it. It is another name only if every binding imports the same thing from the user's modules.
        """
        if not variable.bindings and variable is module.names.globals.get(variable.name):
            # In a package's `__init__.py`, the import of a submodule has also bound that module's name.
            return self.member(module, variable.name)
        if variable.is_updated:
            return variable
        meanings = set()
        for binding in variable.bindings:
            if binding not in module.imported:
                return variable
            assert isinstance(binding, ast.alias)
            meanings.add(self.member(*module.imported[binding], (*seen, variable)))
        if len(meanings) != 1:
            return variable
        meaning = meanings.pop()
        # A function may give the original another value later, which an imported name does not follow.
        if isinstance(meaning, ScriptVariable) and meaning.declarations:
            return variable
        return meaning

    def member(self, module: OwnModule, name: str, seen: tuple[ScriptVariable, ...] = ()) -> Meaning:
        """Return what `module.name` stands for. `seen` are the variables that led here, which ends a circle."""
        if not name:
            return module
        variable = module.names.global_variable(name)
        if variable.bindings and variable not in seen:
            return self.meaning(module, variable, seen)
        submodule = self.project.submodule(module.path, name)
        if submodule is not None and submodule in self._by_path:
            return self._by_path[submodule]
        return variable

    def _follow_imports(self, module: OwnModule) -> None:
        """Load what a module imports, and write out the names of its `from ... import *`."""
        imports = [node for node in ast.walk(module.tree) if isinstance(node, Import)]
        for node in sorted(imports, key=lambda node: node.lineno):
            if isinstance(node, ast.Import):
                self._follow_import(module, node)
            else:
                self._follow_from_import(module, node)

    def _follow_import(self, module: OwnModule, node: ast.Import) -> None:
        """Load the user's modules that an `import a.b` runs, and note what it binds."""
        for alias in node.names:
            chain = [self.load(path) for path in self.project.find(alias.name)]
            if chain:
                module.runs.setdefault(node, []).extend(chain)
                # `import a.b` binds `a`, and `import a.b as c` binds `a.b`.
                module.imported[alias] = (chain[-1] if alias.asname else chain[0], "")

    def _follow_from_import(self, module: OwnModule, node: ast.ImportFrom) -> None:
        """Load the user's modules that a `from a import b` runs, `a.b` too if that is one, and note what it binds."""
        chain = [self.load(path) for path in self.project.find(node.module or "", module.path, node.level)]
        if not chain:
            return
        source = chain[-1]
        if node.names[0].name == "*":
            node.names = [ast.alias(name) for name in _exported_names(source)]
            module.names = Names(module.tree)
        for alias in node.names:
            module.imported[alias] = (source, alias.name)
            submodule = self.project.submodule(source.path, alias.name)
            if submodule:
                chain.append(self.load(submodule))
        module.runs[node] = chain


def _drop_unwanted(tree: ast.Module) -> None:
    """Remove an imported module's `__main__` block, and each `del name`, which would act on the shared namespace."""
    replacements: dict[ast.AST, list[ast.stmt]] = {}
    for statement in tree.body:
        if syntax.is_main_guard(statement):
            replacements[statement] = statement.orelse
        elif isinstance(statement, ast.Delete) and all(isinstance(target, ast.Name) for target in statement.targets):
            replacements[statement] = []
    syntax.replace_nodes(tree, replacements)


def _exported_names(module: OwnModule) -> list[str]:
    """Return the names that `from module import *` gives: those of a literal `__all__`, or else the public ones."""
    everything = module.names.globals.get("__all__")
    # A second assignment, or a read such as `__all__.append(name)`, may add to the list.
    if everything and len(everything.bindings) == 1 and not everything.reads:
        for statement in module.tree.body:
            if isinstance(statement, ast.Assign) and statement.targets == everything.bindings:
                listed = syntax.literal(statement.value)
                if isinstance(listed, list | tuple):
                    return [name for name in listed if isinstance(name, str) and name.isidentifier()]
    return [name for name in module.names.bound_globals() if not name.startswith("_")]
