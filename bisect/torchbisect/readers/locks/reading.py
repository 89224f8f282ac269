"""Tells which tool wrote a lock file, and reads what that tool would install from it.

A part is an optional extra or dependency group of the lock. A `Selection` is what the user asked for: parts, and a
Python.
"""

import re
import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct
from msgspec.structs import replace
from packaging.markers import InvalidMarker, UndefinedComparison, UndefinedEnvironmentName
from packaging.pylock import PylockValidationError
from packaging.requirements import InvalidRequirement
from packaging.specifiers import InvalidSpecifier
from packaging.version import InvalidVersion

from torchbisect.model.errors import InputError
from torchbisect.model.target import NEWEST_PYTHON, OLDEST_PYTHON, PYTHONS
from torchbisect.readers import limits
from torchbisect.readers.documents import load_toml
from torchbisect.readers.listing import ReadFile
from torchbisect.readers.locks.conda import CondaLock, EnvironmentFile, ExplicitList, PixiLock
from torchbisect.readers.locks.lockfile import LockContents, Lockfile, LockPart, ProjectFiles
from torchbisect.readers.locks.pdm import PdmLock
from torchbisect.readers.locks.pipenv import PipenvLock
from torchbisect.readers.locks.poetry import PoetryLock
from torchbisect.readers.locks.pylock import StandardLock
from torchbisect.readers.locks.selection import Selection, choose_python, extras_left_out, needed_parts, typed_parts
from torchbisect.readers.locks.uv import UvLock
from torchbisect.readers.locks.wheel_names import pythons_with_wheels

_TAKEN = "taken for what the scenario needs"
_LEFT_OUT = "these extras are left out, and --extra takes one"
_SEVERAL_PYTHONS = "it allows several Pythons"
PART_OF_TORCH = "left to torch's build, which decides whether it is there and in which version"
"""The remark on one of NVIDIA's libraries that a file pins."""
ALL_DEPARTURES = "all that its environment does not have as written"
"""How the long note begins that lists every pin which a lock does not keep."""
LOCK_FILES = ("uv.lock", "poetry.lock", "pylock.toml", "pdm.lock", "Pipfile.lock", "pixi.lock", "conda-lock.yml")

_LONGEST_REASON = 250
"""A parser's error may quote a line of any length."""
_UNREADABLE = (
    yaml.YAMLError,
    tomllib.TOMLDecodeError,
    msgspec.DecodeError,
    PylockValidationError,
    InvalidMarker,
    InvalidRequirement,
    InvalidSpecifier,
    InvalidVersion,
    UndefinedComparison,
    UndefinedEnvironmentName,
)
"""What the parsers raise for a damaged file."""
_NOT_OF_AN_ENVIRONMENT = re.compile(
    r"^(?![\s#-]|$|(?:name|channels|dependencies|variables|platforms|prefix) *:)", re.MULTILINE
)
"""The start of a line that is neither empty, indented, a comment or a list's item, nor one of conda's keys."""


class LockReading(Struct, frozen=True):
    """What a lock file installs, with the Python and the parts that were chosen for it."""

    contents: LockContents
    python: str | None
    """None if the lock lists Python as a package."""
    is_python_guessed: bool
    offered: Sequence[LockPart]
    """All of the lock's extras and groups."""
    project: str
    """The project that the lock's tool would install too, if any."""
    tool: str


def read_lock(path: Path, text: str, read: ReadFile, selection: Selection) -> LockReading | None:
    """Read a lock or an `environment.yml`. Returns None if the text is neither."""
    files = ProjectFiles(path, read)
    try:
        lock = _parse(path, text, files)
        if lock is None:
            return None
        return _select(lock, path, text, files, selection)
    except msgspec.ValidationError as error:
        raise InputError(f"{path.name} is not laid out as the tool that writes such files does it: {error}.") from None
    except _UNREADABLE as error:
        reason = textwrap.shorten(str(error), _LONGEST_REASON)
        raise InputError(f"{path.name} cannot be read: {reason}") from None
    except RecursionError:  # Older releases of `packaging` set no limit of their own.
        raise InputError(f"{path.name} is nested too deeply.") from None


def _parse(path: Path, text: str, files: ProjectFiles) -> Lockfile | None:
    """Parse the text as the format that its content shows. The name decides nothing, since people rename copies."""

    def has_line(pattern: str) -> bool:
        return bool(re.search(f"^(?:{pattern})", text, re.MULTILINE))

    has_version = has_line("version *:")
    if has_version and has_line("environments *:"):
        return PixiLock(path, text)
    if has_version and has_line("metadata *:") and has_line("package *:"):
        return CondaLock(path, text)
    if has_line(r"@EXPLICIT *$"):
        return ExplicitList(path, text)
    if text.lstrip().startswith("{") and '"pipfile-spec"' in text:
        return PipenvLock(path, text)
    # Under another name, an `environment.yml` must hold nothing else: a report may quote one.
    is_yaml = path.suffix.lower() in (".yml", ".yaml")
    if has_line("dependencies *:") and (is_yaml or not _NOT_OF_AN_ENVIRONMENT.search(text)):
        return EnvironmentFile(path, text)
    if has_line(r"\[\[packages?]]|lock[-_]version *="):
        return _parse_toml(path, text, files)
    return None


def _parse_toml(path: Path, text: str, files: ProjectFiles) -> Lockfile | None:
    """Tell the TOML locks apart by the keys that each tool writes. None for Rust's Cargo.lock, which looks alike."""
    limits.refuse_above(len(re.findall(r"\[\[packages?]]", text)), limits.MOST_PACKAGES, path.name, "packages")
    document = load_toml(text, path.name)
    metadata = document.get("metadata")
    if "lock-version" in document:
        return StandardLock(path, document)
    if isinstance(metadata, dict) and "content-hash" in metadata:
        return PoetryLock(path, document, files)
    if isinstance(metadata, dict) and "lock_version" in metadata:
        return PdmLock(path, document, files)
    if "@generated by Cargo" in text:
        return None
    return UvLock(path, text, document, files)


def _select(lock: Lockfile, path: Path, text: str, files: ProjectFiles, selection: Selection) -> LockReading:
    """Choose the Python and the parts, and add a remark on each choice that the user did not make."""
    python, is_guessed = choose_python(lock, selection, files.python_version(), pythons_with_wheels(text))
    if python is None and lock.requires_python:
        raise InputError(
            f"{path.name} needs Python {lock.requires_python}, and bisect builds none older than 3.{OLDEST_PYTHON},"
            f" and guesses none newer than 3.{NEWEST_PYTHON}. --python chooses another."
        )
    markers_python = python or PYTHONS[0]  # A conda lock chooses no Python here, and any will do for it.
    parts = typed_parts(lock, selection, path.name)
    contents = lock.contents(markers_python, parts)
    remarks = []

    needed = needed_parts(lock, markers_python, parts, contents, selection.modules)
    if needed:
        parts += needed
        contents = lock.contents(markers_python, parts)
        reasons = [f"{part} ({', '.join(modules)})" for part, modules in needed.items()]
        remarks.append(f"{_TAKEN}: {', '.join(reasons)}")
    left_out = extras_left_out(lock, markers_python, parts, contents)
    if left_out and not isinstance(lock, PdmLock):  # PDM installs all that it has locked.
        remarks.append(f"{_LEFT_OUT}: {', '.join(left_out)}")
    if is_guessed:
        remarks.append(f"{_SEVERAL_PYTHONS}, and {python} is taken; --python or .python-version chooses another")
    contents = replace(contents, remarks=(*contents.remarks, *remarks))
    return LockReading(contents, python, is_guessed, lock.parts, lock.project, lock.tool)


def only_describes_reading(note: str) -> bool:
    """Tell whether a note says how a file was read as usual, or spells out what a shorter note has said."""
    remarks = (_TAKEN, _LEFT_OUT, _SEVERAL_PYTHONS, PART_OF_TORCH, ALL_DEPARTURES)
    return any(f": {remark}" in note for remark in remarks)
