"""Reads the packages that the user asks for, from `--with`, `-r` and the list in their script (the scenario).

A list of requirements usually pins torch and what comes with it. Those pins would rule out every other release, so
they are dropped, and a note says so. `--with` is taken at its word.

A package is an axis if `--with` gives it a range to search, as `numpy==1.24..2.1` does. torch's followers are packages
such as torchvision, whose version must match torch's. The checkout is the user's own project folder.
"""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchbisect.model.archive_names import ARCHIVE_ENDINGS
from torchbisect.model.combination import AXES
from torchbisect.model.errors import InputError
from torchbisect.pytorch.packages import COMES_WITH_TORCH, FOLLOWERS, TORCH_NAMES
from torchbisect.readers import limits
from torchbisect.readers.project_settings import SETTINGS_FILES, indexes_beside, indexes_in
from torchbisect.readers.providers import (
    INDEX_OPTIONS,
    Provider,
    is_pytorch_index,
    provider_of_option,
)
from torchbisect.readers.text import read_text

OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
"""An option of a requirements file and its value: `-r base.txt`, `--index-url=URL`."""
_AXIS = re.compile(
    r"(?P<name>[A-Za-z0-9][\w.-]*)\s*(?P<extras>\[[^\]]*\])?\s*==\s*(?P<range>all|[^;]*(?:\.\.|,\s*\d)[^;]*)", re.ASCII
)
"""A package with several releases to try: `numpy==1.24..2.1`, `numpy==1.26,2.0`, `numpy==all`."""
_FOLDER = re.compile(r"(?P<path>[.~].*?|[^@<>=;]*/.*?)(?P<extras>\[[\w.,\s-]*\])?")
"""A project's folder and its extras: `.`, `~/app[test]`, `libs/core`."""
_NAMED_ADDRESS = re.compile(r"(?:(?P<name>\w[\w.-]*(?:\[[\w,. -]*])?)\s*@\s*)?(?P<address>\S+)")
"""An address, with or without `name[extras] @` before it."""
_BUILDABLE = re.compile(
    rf"git\+(?:https?|ssh|file|git)://|(?:https?|file)://[^#]*(?:{'|'.join(map(re.escape, ARCHIVE_ENDINGS))})(?:#|$)"
)
"""The address of a git repository or of a source archive."""
_ADDRESS = re.compile(r"://|^git[+@]")
"""What gives away any URL, or git's `git@host:path`."""
_CONDA_PIN = re.compile(r"(?P<name>[\w.-]+)(?:=|\s+)(?P<version>\d[\w.]*)")
"""`numpy=1.26` or `numpy 1.26`."""
_WITHOUT_EFFECT = re.compile(r"--(pre|prefer-binary|only-binary|no-binary|require-hashes|trusted-host|use-feature)")
"""The options of a requirements file that are accepted and ignored."""
_NAMES_IN_A_NOTE = 3
IGNORED_PINS = "Ignored the listed versions of"
"""The start of the note that `torch_pins` were ignored. Where `--good` or `--bad` is a date they are used after all,
and the note is found by these words and dropped."""


class UserPackages(Struct, frozen=True):
    """What the user asked to have installed beside torch."""

    requirements: tuple[str, ...] = ()
    axes: tuple[tuple[str, str], ...] = ()
    """(canonical name, range) for each package that is an axis."""
    checkout: str | None = None
    """An absolute path, with its extras."""
    notes: tuple[str, ...] = ()
    """Sentences for the user about what was left out."""
    origins: tuple[tuple[str, str], ...] = ()
    """Packages to build from a repository or an archive: a name, if one was given, and the address."""
    providers: tuple[Provider, ...] = ()
    """The indexes and folders of wheels that the files name."""
    constraints: tuple[str, ...] = ()
    """The bounds of `-c` files. They install nothing, and bind indirect dependencies too."""
    torch_pins: tuple[str, ...] = ()
    """What the files say of the versions of torch and its followers. Used only if --good or --bad is a date."""


def read_packages(withs: Sequence[str], files: Sequence[str | os.PathLike[str]]) -> UserPackages:
    """Read what `--with` and `-r` ask for. A package that is an axis loses the versions that a file gives it."""
    collector = _PackageCollector()
    for text in withs:
        collector.add_with(_bounded(text, "--with"))
    for file in files:
        collector.add_top_file(Path(file))
    return collector.packages()


def read_dependencies(lines: Sequence[str], where: str) -> UserPackages:
    """Read a scenario's own list of packages, which may name neither a path nor an address."""
    limits.refuse_above(len(lines), limits.MOST_PACKAGES, where, "packages")
    collector = _PackageCollector()
    for line in lines:
        collector.add_listed(_parse(_bounded(line, where), where), where)
    return collector.packages()


def is_buildable(address: str) -> bool:
    """Whether the address is a git repository or a source archive, from which a wheel can be built."""
    return bool(_BUILDABLE.match(address))


def split_checkout(checkout: str) -> tuple[Path, str]:
    """Split `libs/core[test]` into the folder and the extras in their brackets."""
    extras = re.search(r"\[[^][/]*]$", checkout)
    if not extras or os.path.isdir(checkout):  # A folder's own name may end in brackets.
        return Path(checkout), ""
    return Path(checkout[: extras.start()]), extras[0]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a comment, joined with its continuations, and where it starts."""
    pending: list[str] = []
    # The empty line at the end closes a last line that ends in a backslash.
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.replace("\xa0", " ")  # A no-break space, from a web page.
        if "#" in line:
            line = re.sub(r"(^|\s)#.*", "", line)
        line = line.rstrip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pending).strip():
                yield number - len(pending) + 1, joined
            pending = []


def without_options(line: str) -> tuple[str, list[str]]:
    """Split a line into its requirement and the options that follow it, such as `hash=sha256:…`."""
    requirement, *options = re.split(r"\s--(?=hash|config-settings|global-option|install-option)", line)
    return requirement.strip(), options


def bound_to_sole_index(options: Sequence[tuple[str, Provider]], packages: Iterable[str]) -> list[Provider]:
    """Return the providers that a file's options name. `options` pairs each option with its provider.

    If the only option is `--index-url`, all `packages` must come from that index, so add a provider for each.
    """
    providers = [provider for _, provider in options]
    if len(options) == 1:
        option, index = options[0]
        if option in ("-i", "--index-url"):
            providers += [dataclasses.replace(index, package=package) for package in packages]
    return providers


class _PackageCollector:
    """Gathers the values of `--with` and the lines of requirements files into one `UserPackages`."""

    def __init__(self) -> None:
        self._requirements: list[Requirement] = []
        self._constraints: list[Requirement] = []
        self._axes: dict[str, str] = {}
        self._checkout: str | None = None
        self._origins: list[tuple[str, str]] = []
        self._providers: list[Provider] = []
        self._index_options: list[tuple[str, Provider]] = []
        self._unpinned_for_torch: list[str] = []
        """The packages whose listed version or address was dropped, because it must follow that of torch."""
        self._torch_pins: list[str] = []
        self._notes: list[str] = []
        self._files_read: set[tuple[str, bool]] = set()
        self._budget = limits.ListBudget()

    def packages(self) -> UserPackages:
        """Return all that was gathered, without repeats."""
        notes = list(self._notes)
        if self._unpinned_for_torch:
            names = _first_names(list(dict.fromkeys(self._unpinned_for_torch)))
            notes.append(f"{IGNORED_PINS} {names}: each torch release brings its own.")
        return UserPackages(
            requirements=tuple(dict.fromkeys(map(str, self._constrained_requirements()))),
            axes=tuple(self._axes.items()),
            checkout=self._checkout,
            notes=tuple(dict.fromkeys(notes)),
            origins=tuple(dict.fromkeys(self._origins)),
            providers=tuple(self._providers),
            constraints=tuple(dict.fromkeys(map(str, filter(self._binds, self._constraints)))),
            torch_pins=tuple(self._torch_pins),
        )

    def _binds(self, constraint: Requirement) -> bool:
        """Whether a constraint limits anything. A package that is an axis takes every release of its range."""
        return bool(constraint.specifier) and canonicalize_name(constraint.name) not in self._axes

    def _constrained_requirements(self) -> Iterator[Requirement]:
        """Yield the requirements, narrowed by their constraints. A package that is an axis keeps no version."""
        constraints: dict[str, list[Requirement]] = {}
        for constraint in self._constraints:
            constraints.setdefault(canonicalize_name(constraint.name), []).append(constraint)
        distinct = {str(requirement): requirement for requirement in self._requirements}
        for requirement in distinct.values():
            name = canonicalize_name(requirement.name)
            if name in self._axes:
                requirement.specifier = SpecifierSet()
                yield requirement
            else:
                yield from _constrained(requirement, constraints.get(name, []))

    def add_with(self, text: str) -> None:
        """Add one value of `--with`: an axis, an address, a folder or a requirement."""
        if axis := _axis_of(text):
            name, versions = axis
            _refuse_built_in_axis(name, "--with")
            if self._axes.setdefault(name, versions) != versions:
                raise InputError(f"--with gives two ranges for {name}. Join them with a comma.")
            if "[" in text:  # Its extras are needed at every release.
                self._requirements.append(_parse(text.partition("==")[0], "--with"))
            return
        if self._add_origin(text) or self._add_checkout(text.removeprefix("-e "), "--with"):
            return
        requirement = _parse(text, "--with")
        name = canonicalize_name(requirement.name)
        # A bare `torch` chooses no release, so it is passed over and not refused.
        if name in TORCH_NAMES and not requirement.specifier and not requirement.url:
            return
        _refuse_built_in_axis(name, "--with")
        if requirement.url:
            raise _address_error("--with")
        self._requirements.append(requirement)

    def add_listed(self, requirement: Requirement, where: str, *, is_constraint: bool = False) -> None:
        """Add a requirement of a file or a script, less what it says of torch and the packages that move with torch."""
        name = canonicalize_name(requirement.name)
        comes_with_torch = name in TORCH_NAMES or bool(COMES_WITH_TORCH.fullmatch(name))
        if comes_with_torch or name in FOLLOWERS:
            if requirement.specifier or requirement.url:
                self._unpinned_for_torch.append(name)
            if requirement.specifier and name in ("torch", *FOLLOWERS):
                self._torch_pins.append(str(requirement))
            requirement.specifier = SpecifierSet()
            requirement.url = None
        if comes_with_torch:
            return
        _refuse_built_in_axis(name, where)
        if requirement.url:
            raise _address_error(where)
        if is_constraint:
            self._constraints.append(requirement)
        else:
            self._requirements.append(requirement)

    def add_top_file(self, path: Path) -> None:
        """Add a file that `-r` names, with those that it includes."""
        count_before = len(self._requirements)
        self._index_options = []
        self._add_file(path, are_constraints=False)
        # A package with a marker may be for another system, and absent from the index.
        names = [canonicalize_name(added.name) for added in self._requirements[count_before:] if not added.marker]
        self._providers += bound_to_sole_index(self._index_options, names)
        self._providers += indexes_beside(path, _read_project_file)

    def _add_file(self, path: Path, *, are_constraints: bool) -> None:
        """Add the lines of one requirements file. It is read at most once as `-r`, and once as `-c`."""
        # `realpath` raises for a name that no file can have. `read_text` gives the better error.
        real_path = os.path.realpath(path) if os.path.exists(path) else str(path)
        identity = (real_path, are_constraints)
        if identity in self._files_read:
            return
        text = read_text(path, limits.REQUIREMENTS_BYTES)
        self._files_read.add(identity)
        self._budget.count_file(path, text)
        if not text.strip():
            self._notes.append(f"{path} is empty.")
        for number, line in counted_lines(path, text, self._budget):
            where = f"{path}, line {number}"
            if option := OPTION.fullmatch(line):
                self._add_file_option(option[1], _bounded(option[2], where).strip("\"'"), path, where)
                continue
            line, options = without_options(line)
            if any(option.startswith("hash") for option in options):
                self._notes.append(f"The hashes in {path} are not checked; those that the index lists are.")
            if not self._add_origin(_bounded(line, where)) and not self._add_checkout(line, where):
                self.add_listed(_parse(line, where), where, is_constraint=are_constraints)

    def _add_file_option(self, option: str, value: str, path: Path, where: str) -> None:
        """Follow, record or refuse a line of the file at `path` that is an option, such as `-r base.txt`."""
        if option in ("-r", "--requirement", "-c", "--constraint"):
            if "://" in value or not value:
                raise InputError(f"{where}: {option} needs the name of a local file.")
            self._add_file(path.parent / value, are_constraints=option in ("-c", "--constraint"))
        elif option in ("-e", "--editable"):
            # After -e, a bare name is a folder too.
            folder = value
            if "/" not in value and not value.startswith("."):
                folder = f"./{value}"
            if self._add_origin(value):
                return
            if _ADDRESS.search(value) or not self._add_checkout(folder, where):
                raise _address_error(where)
        elif option in INDEX_OPTIONS:
            self._index_options.append((option, provider_of_option(option, value, path.parent, where)))
            if is_pytorch_index(value):
                self._notes.append(f"{where}: ignored PyTorch's index, which --index pytorch opens.")
        elif option == "--no-index":
            raise InputError(f"{where}: only the command line chooses an index. Move this line to --offline.")
        elif not _WITHOUT_EFFECT.fullmatch(option):
            raise InputError(f"{where}: {option} is not an option of a requirements file.")

    def _add_origin(self, text: str) -> bool:
        """Add a package that is to be built from a repository or an archive. Returns whether `text` names one."""
        match = _NAMED_ADDRESS.fullmatch(text.removeprefix("-e "))
        if not match:
            return False
        name = match["name"] or ""
        address = match["address"]
        if address.endswith(ARCHIVE_ENDINGS) and os.path.isfile(address):
            address = Path(address).absolute().as_uri()
        # torch and its followers are not built from an address. Such a line is left to the rules for requirements.
        if not is_buildable(address) or name.partition("[")[0].lower() in (*TORCH_NAMES, *FOLLOWERS):
            return False
        self._origins.append((name, address))
        return True

    def _add_checkout(self, text: str, where: str) -> bool:
        """Add the user's own project. Returns whether `text` names a folder."""
        if _ADDRESS.search(text):
            return False
        if text.endswith((".whl", *ARCHIVE_ENDINGS)):
            raise InputError(f"{where}: {text} is a file. Name the package, and its wheel's folder with --find-links.")
        match = _FOLDER.fullmatch(text)
        if not match:
            return False
        folder = os.path.abspath(os.path.expanduser(match["path"]))
        if not any(os.path.isfile(os.path.join(folder, name)) for name in ("pyproject.toml", "setup.py")):
            raise InputError(f"{where}: {match['path']} is not a folder with a pyproject.toml or a setup.py.")
        extras = "".join((match["extras"] or "").split())
        if self._checkout not in (None, folder + extras):
            raise InputError(f"{where}: there can be one checkout, and {self._checkout} is named already.")
        self._checkout = folder + extras
        self._providers += _project_providers(Path(folder))
        self._providers += _listed_providers(Path(folder, "requirements.txt"))
        return True


def counted_lines(path: Path, text: str, budget: limits.ListBudget) -> list[tuple[int, str]]:
    """Return a file's logical lines. All are counted before any is parsed, so a list that is too long fails at once."""
    lines = []
    for numbered_line in logical_lines(text):
        budget.count_entry(path)
        lines.append(numbered_line)
    return lines


def _read_project_file(path: Path) -> str:
    return read_text(path, limits.PROJECT_FILE_BYTES)


def _project_providers(folder: Path) -> list[Provider]:
    """Return the indexes from which the project's own tool would take its dependencies."""
    providers = []
    for name in SETTINGS_FILES:
        path = folder / name
        if path.is_file():
            providers += indexes_in(path, _read_project_file(path), where=str(path))
    return providers


def _listed_providers(requirements: Path) -> list[Provider]:
    """Return the places that a project's requirements.txt names, since its setup.py may take its lines from there."""
    if not requirements.is_file():
        return []
    providers = []
    for number, line in logical_lines(read_text(requirements, limits.REQUIREMENTS_BYTES)):
        option = OPTION.fullmatch(line)
        if option and option[1] in INDEX_OPTIONS:
            where = f"{requirements}, line {number}"
            providers.append(provider_of_option(option[1], option[2].strip("\"'"), requirements.parent, where))
    return providers


def _first_names(names: Sequence[str]) -> str:
    """Write `a, b, c and 2 more`."""
    shown = ", ".join(names[:_NAMES_IN_A_NOTE])
    if len(names) > _NAMES_IN_A_NOTE:
        return f"{shown} and {len(names) - _NAMES_IN_A_NOTE} more"
    return shown


def _constrained(requirement: Requirement, constraints: Sequence[Requirement]) -> list[Requirement]:
    """Narrow a requirement by its constraints.

    A constraint with a marker of its own becomes a further requirement, since only the resolver knows the Python.
    """
    further = []
    for constraint in constraints:
        if constraint.marker in (None, requirement.marker):
            requirement.specifier &= constraint.specifier
        else:
            marker = str(constraint.marker)
            if requirement.marker:
                marker = f"({marker}) and ({requirement.marker})"
            further.append(Requirement(f"{requirement.name}{constraint.specifier}; {marker}"))
    return [requirement, *further]


def _axis_of(text: str) -> tuple[str, str] | None:
    """Return the package and the range, if this `--with` value opens an axis."""
    match = _AXIS.fullmatch(text.strip())
    if not match:
        return None
    return canonicalize_name(match["name"]), match["range"].strip()


def _bounded(text: str, where: str) -> str:
    """Return the text stripped, or refuse it if it is too long for a requirement."""
    if len(text) > limits.LONGEST_REQUIREMENT:
        raise InputError(f"{where}: a requirement cannot be longer than {limits.LONGEST_REQUIREMENT} characters.")
    return text.strip()


def _parse(text: str, where: str) -> Requirement:
    """Parse a requirement, or refuse it with advice on how to write it."""
    text = text.strip()
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        if _ADDRESS.search(text):
            raise _address_error(where) from None
        if _axis_of(text):
            advice = "A range of versions belongs in --with."
        elif pin := _CONDA_PIN.match(text):
            advice = f"Write {pin['name']}=={pin['version']}."
        else:
            advice = "Write one package, as in numpy or 'numpy<2'."
        raise InputError(f"{where}: {text[:80]!r} is not a requirement. {advice}") from None


def _address_error(where: str) -> InputError:
    # The address is not repeated: it may hold credentials.
    return InputError(
        f"{where}: a package cannot come from this URL. The command line and -r take git+https://… and source "
        "archives; for a wheel, give its name, and its folder as --find-links."
    )


def _refuse_built_in_axis(name: str, where: str) -> None:
    """Refuse torch, python and the other axes that have an option of their own."""
    axis = "torch" if name in TORCH_NAMES else name
    if axis in AXES:
        raise InputError(f"{where}: {name} is an axis of its own. Use --{axis}.")
