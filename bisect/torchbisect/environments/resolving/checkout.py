"""What the user's project depends on, read from its files. None of its code runs."""

import ast
import configparser
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.catalog.http.addresses import redact
from torchbisect.model.errors import InputError
from torchbisect.readers import limits
from torchbisect.readers.documents import load_toml
from torchbisect.readers.requirements import split_checkout
from torchbisect.readers.text import read_text

_SETUPTOOLS = "setuptools>=64"
"""The first that installs a project as editable the way pip asks."""
_SELF = "this-very-checkout"
"""Stands for the project in a requirement of its own extras, whatever its name."""


class Checkout(Struct, frozen=True):
    name: str
    requirements: tuple[str, ...]
    builders: tuple[str, ...]
    """What installing it in a container with no network takes."""
    python: str
    """A specifier, or empty."""
    notes: tuple[str, ...]


@dataclass
class _Metadata:
    """Filled from one file after another. None is what no file has told yet."""

    name: str | None = None
    python: str | None = None
    dependencies: list[str] | None = None
    extras: dict[str, list[str]] = field(default_factory=dict)
    builders: tuple[str, ...] = (_SETUPTOOLS,)

    def learn(self, name: Any, python: Any, dependencies: Any, extras: Mapping[str, Any]) -> None:
        self.name, self.python = self.name or name, self.python or python
        if self.dependencies is None and dependencies is not None:
            self.dependencies = _lines(dependencies)
        known = {str(canonicalize_name(extra)): _lines(lines) for extra, lines in extras.items() if lines is not None}
        self.extras = {**known, **self.extras}


def read_checkout(checkout: str) -> Checkout:
    """`checkout` is a folder, with extras in brackets after it."""
    folder, brackets = split_checkout(checkout)
    extras = re.findall(r"[^][,\s]+", brackets)
    readers = {"pyproject.toml": _pyproject, "setup.cfg": _setup_cfg, "setup.py": _setup_py}
    present = [folder / name for name in readers if (folder / name).is_file()]
    if not present:
        raise InputError(f"{folder} has no pyproject.toml, setup.cfg or setup.py.")
    found = _Metadata()
    for path in present:
        try:
            readers[path.name](read_text(path, limits.PROJECT_FILE_BYTES), folder, found)
            SpecifierSet(found.python or "")
        except (RecursionError, MemoryError):
            raise InputError(f"{path} is nested too deeply.") from None
        except (ValueError, TypeError, AttributeError, KeyError, SyntaxError, configparser.Error) as error:
            raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    name, notes = found.name or folder.name, []
    if found.dependencies is None:
        listed = folder / "requirements.txt"
        found.dependencies = _lines(read_text(listed, limits.PROJECT_FILE_BYTES)) if listed.is_file() else []
        instead = "requirements.txt stands in for them" if listed.is_file() else "name them with --with or -r"
        notes.append(f"The dependencies of {name} cannot be read without running its code: {instead}.")
    requirements = _expand(name, [*found.dependencies, *(f"{_SELF}[{extra}]" for extra in extras)], found, set())
    return Checkout(
        name, tuple(dict.fromkeys(requirements)), ("pip", "wheel", *found.builders), found.python or "", tuple(notes)
    )


def _expand(name: str, lines: Iterable[str], found: _Metadata, seen: set[str]) -> list[str]:
    """An extra may ask for other extras of the same project."""
    expanded = []
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            raise InputError(f"{name} depends on something that is not a requirement: {redact(line)!r}.") from None
        if canonicalize_name(requirement.name) not in (canonicalize_name(name), _SELF):
            expanded.append(line)
            continue
        for extra in sorted(set(map(canonicalize_name, requirement.extras)) - seen):
            if extra not in found.extras:
                known = ", ".join(sorted(found.extras)) or "none"
                raise InputError(f"{name} has no extra {extra} that can be read from its files. It has: {known}.")
            seen.add(extra)
            expanded += _expand(name, found.extras[extra], found, seen)
    return expanded


def _lines(value: str | Iterable[str]) -> list[str]:
    lines = (
        re.sub(r"(^|\s)#.*", "", line).strip() for line in (value.splitlines() if isinstance(value, str) else value)
    )
    return [line for line in lines if line and not line.startswith("-")]


def _files(folder: Path, names: str | list[str]) -> str:
    names = names.split(",") if isinstance(names, str) else names
    return "\n".join(read_text(folder / name.strip(), limits.PROJECT_FILE_BYTES) for name in names)


def _pyproject(text: str, folder: Path, found: _Metadata) -> None:
    document = load_toml(text, str(folder / "pyproject.toml"))
    project, tools = document.get("project", {}), document.get("tool", {})
    system = document.get("build-system", {})
    backend = system.get("build-backend", "setuptools").partition(".")[0]
    implied = {"setuptools": [_SETUPTOOLS], "hatchling": ["editables"], "pdm": ["editables"]}
    found.builders = (*_lines(system.get("requires", ())), *implied.get(backend, ()))
    static = bool(project) and "dependencies" not in project.get("dynamic", ())
    dependencies = project.get("dependencies", [] if static else None)
    found.learn(
        project.get("name"), project.get("requires-python"), dependencies, project.get("optional-dependencies", {})
    )
    dynamic = tools.get("setuptools", {}).get("dynamic", {})
    listed = _files(folder, dynamic["dependencies"]["file"]) if "dependencies" in dynamic else None
    extras = {extra: _files(folder, one["file"]) for extra, one in dynamic.get("optional-dependencies", {}).items()}
    found.learn(None, None, listed, extras)
    if "dependencies" in tools.get("poetry", {}):
        _poetry(tools["poetry"], found)
    groups = document.get("dependency-groups", {})
    included = {
        group: [one if isinstance(one, str) else f"{_SELF}[{one['include-group']}]" for one in entries]
        for group, entries in groups.items()
    }
    found.learn(None, None, None, included)


def _poetry(table: dict[str, Any], found: _Metadata) -> None:
    entries = {name: one if isinstance(one, dict) else {"version": one} for name, one in table["dependencies"].items()}
    lines = {name: name + _poetry_range(entry.get("version")) for name, entry in entries.items()}
    python = lines.pop("python", "").removeprefix("python")
    extras = {extra: [lines.get(name, name) for name in names] for extra, names in table.get("extras", {}).items()}
    found.learn(table.get("name"), python, [lines[name] for name in lines if not entries[name].get("optional")], extras)


def _poetry_range(text: object) -> str:
    if not isinstance(text, str) or text == "*" or "|" in text:
        return ""
    if caret := re.fullmatch(r"([~^])\s*(\d+(?:\.\d+)*)", text):
        parts = list(map(int, caret[2].split(".")))
        first = next((place for place, part in enumerate(parts) if part), len(parts) - 1)
        place = first if caret[1] == "^" else min(1, len(parts) - 1)
        return f">={caret[2]},<{'.'.join(map(str, [*parts[:place], parts[place] + 1]))}"
    return f"=={text}" if text[:1].isdigit() else text


def _setup_cfg(text: str, folder: Path, found: _Metadata) -> None:
    parser = configparser.RawConfigParser()
    parser.read_string(text)

    def listed(value: str) -> str:
        return _files(folder, value.strip().removeprefix("file:")) if value.strip().startswith("file:") else value

    requires = parser.get("options", "install_requires", fallback=None)
    extras = parser.items("options.extras_require") if parser.has_section("options.extras_require") else []
    found.learn(
        parser.get("metadata", "name", fallback=None),
        parser.get("options", "python_requires", fallback=None),
        requires and listed(requires),
        {extra: listed(value) for extra, value in extras},
    )


def _setup_py(text: str, folder: Path, found: _Metadata) -> None:
    module = ast.parse(text)
    assigned: dict[str, ast.expr | None] = {}
    for node in ast.walk(module):
        # A name that is set twice, or changed in place, has no one value.
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            assigned[target.id] = None if target.id in assigned else node.value
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            assigned[node.target.id] = None
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend") and isinstance(node.value, ast.Name):
            assigned[node.value.id] = None

    visits = itertools.count()

    def value(node: ast.expr | None, depth: int = 0) -> Any:
        """What a literal, a name for one or a sum of them holds; None for anything else."""
        # Lists of names for lists multiply, as YAML's aliases do.
        limits.refuse_above(next(visits), limits.MOST_SETUP_VALUES, folder / "setup.py", "values")
        match node:
            case _ if depth > 20:
                return None
            case ast.Constant(str(constant)):
                return constant
            case ast.Name(name):
                return value(assigned.get(name), depth + 1)
            case ast.List(items) | ast.Tuple(items):
                values = [value(item, depth + 1) for item in items]
                return None if None in values else values
            case ast.BinOp(left, ast.Add(), right):
                one, other = value(left, depth + 1), value(right, depth + 1)
                return None if one is None or other is None else one + other
            case ast.Dict(keys, items):
                return {
                    key: value(item, depth + 1)
                    for one, item in zip(keys, items, strict=True)
                    if (key := value(one, depth + 1))
                }
        return None

    for call in ast.walk(module):
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "setup":
            given = {keyword.arg: value(keyword.value) for keyword in call.keywords}
            requires = given.get("install_requires", None if None in given else [])
            found.learn(given.get("name"), given.get("python_requires"), requires, given.get("extras_require") or {})
