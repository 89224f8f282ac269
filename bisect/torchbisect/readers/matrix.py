"""Reads and checks the TOML file of `bisect matrix`, which says what to run and in which environments.

The file may be someone else's, so it has no key that loosens the sandbox or chooses a package index. A scenario is a
script or a command, and a switch is a run-time setting.
"""

import os
import shlex
from pathlib import Path

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchbisect.model.combination import ABSENT
from torchbisect.model.errors import InputError
from torchbisect.model.options import SearchOptions
from torchbisect.pytorch.packages import FOLLOWERS, TORCH_NAMES
from torchbisect.pytorch.switches import switch
from torchbisect.readers import limits
from torchbisect.readers.matrix_keys import TomlValue
from torchbisect.readers.ranges import read_sources
from torchbisect.readers.requirements import read_packages
from torchbisect.readers.text import read_text

MAX_CELLS = 100_000
"""A cell is one scenario in one environment with one set of switches."""
MAX_REPEATS = 1000
MAX_TIMEOUT = 7 * 24 * 3600
"""A week, in seconds."""
AXES = ("torch", "source", "python", "cuda", "cudnn")

_KEYS = (
    "scenarios",
    *AXES,
    "title",
    "library",
    "with",
    "requirements",
    "switches",
    "include",
    "exclude",
    "repeats",
    "timeout",
    "fork",
    "timed",
)
_SCENARIO_KEYS = ("script", "command", "name", "arguments", "timeout")
_HINTS = {flag.lstrip("-"): f"Only the command line sets that: {flag}." for _, flag, _ in SearchOptions.declared()}
_HINTS |= dict.fromkeys(("axes", "matrix"), 'Keys stand at the top of the file, with no heading: torch = "2.4..".')
_HINTS |= dict.fromkeys(("packages", "dependencies", "numpy"), 'Packages go in `with`: with = ["numpy==1.26..2.1"].')
_HINTS |= dict.fromkeys(("script", "command"), "Put it in a table under scenarios: scenarios = [{ command = … }].")
"""Advice for the wrong keys that people are likely to write."""


class Axis(Struct, frozen=True):
    """One dimension of a matrix, with its range as the file writes it."""

    name: str
    range: str
    minors: bool = False
    """Whether to take only each minor's newest patch."""


class ScenarioEntry(Struct, frozen=True):
    """A scenario as a matrix names it."""

    target: str | None
    """A script's path, a shipped scenario's name, or None for a command."""
    arguments: tuple[str, ...] = ()
    name: str | None = None
    timeout: float | None = None


class Matrix(Struct, frozen=True):
    """What a matrix file asks for: each scenario, in each combination of the axes, with each set of switches."""

    title: str = ""
    scenarios: tuple[ScenarioEntry, ...] = ()
    axes: tuple[Axis, ...] = ()
    include: tuple[tuple[Axis, ...], ...] = ()
    """Further sets of combinations. Each is made from `axes`, with the listed axes replacing those of the same name."""
    exclude: tuple[tuple[Axis, ...], ...] = ()
    """Sets of combinations to leave out."""
    library: str = ""
    """A requirement that names the library under test, if that comes from an index."""
    packages: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    switches: tuple[tuple[str, ...], ...] = ((),)
    """The sets of switches to try. The empty set is the run without any."""
    repeats: int = 1
    timeout: float | None = None
    fork: bool = True
    """Whether a trial may be forked from a process that has imported torch, rather than started afresh."""
    timed: bool = False
    """Whether its metrics matter, so that nothing else may run beside a trial."""


def read_matrix(path: str | os.PathLike[str]) -> Matrix:
    """Read and check a matrix file.

    Scripts and requirements are found from the file's folder. Commands, and the user's project in `with`, are found
    from the working folder.
    """
    if str(path).endswith(".py"):
        raise InputError(f'{path} is a script. List it in a TOML file, as scenarios = ["{Path(path).name}"].')
    top = TomlValue.parse(str(path), read_text(path, limits.SETTINGS_BYTES)).table(_KEYS, _HINTS)
    folder = Path(path).parent

    def members(key: str) -> list[TomlValue]:
        return top[key].members() if key in top else []

    packages = tuple(member.text() for member in members("with"))
    try:
        # A package for which `with` gives a range is an axis too, so `include` and `exclude` may name it.
        axis_names = (*AXES, *dict(read_packages(packages, ()).axes))
    except InputError as error:
        raise top["with"].error(str(error)) from None
    return Matrix(
        title=top["title"].text() if "title" in top else "",
        scenarios=tuple(listed for member in members("scenarios") for listed in _read_scenarios(member, folder)),
        axes=tuple(_read_axis(top[name]) for name in AXES if name in top),
        include=tuple(_read_block(member, axis_names) for member in members("include")),
        exclude=tuple(_read_block(member, axis_names) for member in members("exclude")),
        library=_read_library(top["library"]) if "library" in top else "",
        packages=packages,
        requirements=tuple(str(folder / member.text()) for member in members("requirements")),
        switches=_read_switch_columns(members("switches")),
        repeats=int(top["repeats"].number(MAX_REPEATS, whole=True)) if "repeats" in top else 1,
        timeout=top["timeout"].number(MAX_TIMEOUT) if "timeout" in top else None,
        fork=top["fork"].flag() if "fork" in top else True,
        timed=top["timed"].flag() if "timed" in top else False,
    )


def _read_library(entry: TomlValue) -> str:
    """Read `library`: one requirement, on a package of an index that does not come with torch."""
    text = entry.text()
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        requirement = None
    if requirement is None or requirement.url or requirement.marker:
        raise entry.error('library names one package of an index, as in "timm", "diffusers[torch]" or "peft<1".')
    if canonicalize_name(requirement.name) in (*AXES, *TORCH_NAMES, *FOLLOWERS):
        raise entry.error(f"{requirement.name} cannot be the library, since its release changes with the combination.")
    return text


def _read_axis(entry: TomlValue) -> Axis:
    """Read a range, a list of releases, or a table such as `{ range = "all", each = "minor" }`."""
    values = entry
    minors = False
    if isinstance(entry.value, dict):
        parts = entry.table(("range", "each"))
        if "range" not in parts:
            raise entry.error(f'{entry.key} needs a range, as in {{ range = "all", each = "minor" }}.')
        values = parts["range"]
        minors = "each" in parts
        if minors and parts["each"].value != "minor":
            raise parts["each"].error('each takes only "minor".')
    text = ",".join(values.texts())
    if not text:
        raise entry.error(f"{entry.key} is an empty list. Give it a value, or leave it out.")
    if entry.key == "source":
        try:
            read_sources(text, "source")
        except InputError as error:
            raise entry.error(str(error)) from None
    return Axis(entry.key, text, minors)


def _read_block(entry: TomlValue, axis_names: tuple[str, ...]) -> tuple[Axis, ...]:
    """Read one table of `include` or `exclude`."""
    axes = entry.table(axis_names)
    if not axes:
        raise entry.error(f"{entry.key} holds an empty table, which would mean every combination.")
    return tuple(map(_read_axis, axes.values()))


def _read_switch_columns(entries: list[TomlValue]) -> tuple[tuple[str, ...], ...]:
    """Read `switches` as distinct sets of switches. Each entry is `none`, one switch, or a list to set together."""
    if not entries:
        return ((),)
    columns = []
    for entry in entries:
        names = [name for name in entry.texts() if name != ABSENT]
        try:
            columns.append(tuple(sorted({switch(name).name for name in names})))
        except InputError as error:
            raise entry.error(str(error)) from None
    return tuple(dict.fromkeys(columns))


def _read_scenarios(entry: TomlValue, folder: Path) -> list[ScenarioEntry]:
    """Read one member of `scenarios`: a name, a path or a pattern, or a table with a script or a command."""
    if not isinstance(entry.value, dict):
        return [ScenarioEntry(target) for target in _find_scripts(entry, folder)]
    hints = dict.fromkeys(_KEYS, "Move it above the first [[scenarios]] heading, which takes every key below it.")
    keys = entry.table(_SCENARIO_KEYS, hints)
    if ("script" in keys) == ("command" in keys):
        # The table's first key is nearer to the fault than the word `scenarios`.
        nearest = [*keys.values(), entry][0]
        raise nearest.error("a scenario has either a script or a command.")
    arguments: tuple[str, ...] = ()
    for key in ("command", "arguments"):
        if key in keys:
            arguments += _read_words(keys[key])
    name = keys["name"].text() if "name" in keys else None
    timeout = keys["timeout"].number(MAX_TIMEOUT) if "timeout" in keys else None
    if "command" in keys:
        return [ScenarioEntry(None, arguments, name, timeout)]
    return [ScenarioEntry(target, arguments, name, timeout) for target in _find_scripts(keys["script"], folder)]


def _find_scripts(entry: TomlValue, folder: Path) -> list[str]:
    """Return the files that a path or a pattern names. A bare word that is no file is a shipped scenario's name."""
    text = entry.text()
    if os.path.isfile(folder / text):
        return [str(folder / text)]
    is_bare_word = set(text).isdisjoint("./*")
    if is_bare_word:
        return [text]
    anchor = Path(text).anchor  # `glob` takes no absolute pattern.
    try:
        paths = sorted(path for path in (folder / anchor).glob(text.removeprefix(anchor)) if path.is_file())
    except (ValueError, IndexError, OSError, RecursionError):  # How `glob` refuses patterns, in one Python or another.
        paths = []
    if not paths:
        raise entry.error(f"no file fits {text}, looking from the folder of {Path(entry.file).name}.")
    return list(map(str, paths))


def _read_words(entry: TomlValue) -> tuple[str, ...]:
    """Read a command or its arguments: a list of words, or one text that is split as a shell would split it."""
    if not isinstance(entry.value, str):
        return entry.texts()
    try:
        words = shlex.split(entry.text())
    except ValueError as error:
        raise entry.error(f"{entry.key} cannot be split into words: {str(error).lower()}.") from None
    if set(words) & {"&&", "||", "|", ";", ">", "<"}:
        raise entry.error(f'{entry.key} does not go through a shell. Write ["sh", "-c", "…"] for one.')
    return tuple(words)
