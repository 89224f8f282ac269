"""The user's own line in a traceback, and the imported names that it uses."""

import ast
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torchbisect.model.outcome import Frame, Raised
from torchbisect.model.scenario import Scenario

_LARGEST_FILE = 1 << 20


class OwnLine:
    """One line of one of the user's files, with the syntax around it."""

    def __init__(self, frame: Frame, text: str, tree: ast.Module) -> None:
        self.file = frame.file
        self.number = frame.line
        self.text = text
        """The text of the whole file."""
        self._tree = tree

    @cached_property
    def nodes(self) -> list[ast.expr | ast.Import | ast.ImportFrom]:
        """The expressions and imports that reach over the line, outermost first."""
        return [
            node
            for node in ast.walk(self._tree)
            if isinstance(node, ast.expr | ast.Import | ast.ImportFrom)
            and node.lineno <= self.number <= (node.end_lineno or node.lineno)
        ]

    @cached_property
    def imported_names(self) -> list[str]:
        """The full names of what the line imports, or uses by an imported name, such as `numpy.linalg.norm`."""
        names: list[str] = []
        for node in self.nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                names += _bound_by(node).values()
            elif name := self.full_name(node):
                names.append(name)
        return list(dict.fromkeys(names))

    @cached_property
    def calls(self) -> dict[str, ast.Call]:
        """The line's calls of imported names, by their full names."""
        calls = {}
        for node in self.nodes:
            if isinstance(node, ast.Call) and (name := self.full_name(node.func)):
                calls[name] = node
        return calls

    def full_name(self, node: ast.expr) -> str | None:
        """Return `numpy.linalg.norm` for `np.linalg.norm`, or None for what does not start at an imported name."""
        if isinstance(node, ast.Name):
            return self._imports.get(node.id)
        if isinstance(node, ast.Attribute) and (owner := self.full_name(node.value)):
            return f"{owner}.{node.attr}"
        return None

    @cached_property
    def _imports(self) -> dict[str, str]:
        """The full name behind each name that an import anywhere in the file binds."""
        imports = {}
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports.update(_bound_by(node))
        return imports


def _bound_by(statement: ast.Import | ast.ImportFrom) -> dict[str, str]:
    """Return the names that an import binds, each with its full name. A relative one gives none: it is the user's."""
    bound = {}
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            is_relative = statement.level > 0
            if not is_relative:
                bound[alias.asname or alias.name] = f"{statement.module}.{alias.name}"
        elif alias.asname:
            bound[alias.asname] = alias.name
        else:
            top_module = alias.name.partition(".")[0]
            bound[top_module] = top_module
    return bound


def own_frame(errors: Sequence[Raised]) -> Frame | None:
    """Return the innermost frame in the user's own files, of the innermost error that has one. None if none has."""
    for error in reversed(errors):
        for frame in reversed(error.frames):
            if frame.own:
                return frame
    return None


def failing_line(errors: Sequence[Raised], scenario: Scenario) -> OwnLine | None:
    """Read the user's line at which some errors arose. Return None if it is in no Python file that can be parsed."""
    frame = own_frame(errors)
    if frame is None or not frame.file.endswith(".py"):
        return None
    try:
        folder = Path(scenario.place).resolve()
        path = (folder / frame.file).resolve()
        # The file's name comes from a trial, which could name any file on this machine.
        if not path.is_relative_to(folder) or not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            return None
        return parsed_line(frame, path.read_bytes().decode())
    except (OSError, ValueError, SyntaxError, RecursionError):
        return None


def parsed_line(frame: Frame, text: str) -> OwnLine:
    """Return a frame's line in a file that has this text."""
    with warnings.catch_warnings(action="ignore"):
        return OwnLine(frame, text, ast.parse(text))
