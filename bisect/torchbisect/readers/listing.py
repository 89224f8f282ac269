"""Reads a list of packages line by line: a requirements or freeze file, `pip list` or `conda list`.

A report is a bug report, which may quote such a list among its prose. A stray line is one that is neither a package nor
an installer's option. An address is a URL or a path that a package was installed from.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from torchbisect.facts.packaging import WELL_KNOWN
from torchbisect.model.archive_names import ARCHIVE_ENDINGS, identify_archive
from torchbisect.model.errors import InputError
from torchbisect.readers import limits
from torchbisect.readers.providers import INDEX_OPTIONS, Provider, ProviderKind, channel_provider, provider_of_option
from torchbisect.readers.requirements import OPTION, counted_lines, is_buildable, logical_lines, without_options

_COLUMNS = re.compile(
    r"(?P<name>\w[\w.-]*)(?:=|\s+)\(?(?P<version>\d[\w.+!]*)\)?"
    r"(?:\s+(?P<folder>(?:/|[A-Za-z]:\\).*)|(?:=|\s+)(?P<build>[\w.<>]+)(?:\s+(?P<channel>\S+))?)?",
    re.ASCII,
)
"""A row of `pip list` or `conda list`: `six 1.16.0`, `app 0.1 /home/me/app`, `six=1.16.0=pyhd_1`."""
_HEADING = re.compile(r"Package\s+Version.*|-{3}[-\s]*")
"""The two lines above `pip list`'s rows."""
_CONDA_HEADING = re.compile(r"^# (?:Name +Version|packages in environment|This file may be used to create)", re.M)
"""A comment that `conda list` or `conda list --export` prints above its rows."""
_ADDRESS = re.compile(r"(?:(?P<name>\w[\w.-]*)(?:\[[^\]]*\])?\s*@\s*)?(?P<url>(?:[\w+]+://|[./~]|[A-Za-z]:\\).*)")
"""A URL or a path, with or without `name[extras] @` before it."""
_SUBFOLDER = re.compile(r"[\w.-]+/[\w./-]*")
"""A path without `./`, such as `libs/core`. It counts only in what is known to be a list: prose has `and/or`."""
_MARKED_ADDRESS = re.compile(r"(?P<url>[\w+]+://\S+) +;.*")
"""A URL with a marker after it."""
_BOUND_WITH_LOCAL_PART = re.compile(r"((?:~=|[<>]=?) *\d[\d.]*)\+\w[\w.]*")
"""A bound such as `>=1.10.0+cu113`. Older files have them, though the standard allows the `+` only in an exact pin."""
_EDITABLE_COMMENT = re.compile(r"# Editable .{0,200}\((\w[\w.-]{0,200})==\S{1,200}\)")
"""What `pip freeze` writes above an editable install that has no repository."""
_CONDA_BUILD = re.compile(r"file://.*/work(?:/|$)|file://.*/(?:conda-bld|feedstock_root|croot)/")
"""The folder in which conda built a package, which `pip freeze` prints in place of the version."""
_REPORT_LABEL = re.compile(r"(?i)(?:py)?torch version|dependencies:|```")
"""The start of a line that only a report has: collect_env's first, a quoted `environment.yml`'s, or a code fence."""
_PIP_MESSAGE = re.compile(r"WARNING|DEPRECATION|\[notice\]")
"""The start of one of pip's own messages, which `pip freeze > file 2>&1` saves with the list."""
_PLACE_BESIDE_A_REQUIREMENT = re.compile(rf"\s({'|'.join(INDEX_OPTIONS)})[\s=]+(\S+)")
"""The option in `torch==2.1.0+cu118 --index-url URL`."""
_ARCHIVES = (".whl", *ARCHIVE_ENDINGS)

_LONGEST_LABEL = 60
_TELLING_CHARACTERS = 2**18
_TELLING_LINES = 2000
"""How much of a text's start decides whether it is a list."""

BUILT_BY_CONDA = (
    "built by conda, and the line has no version, so one is chosen that may not be yours "
    "(`pip list --format=freeze` prints them all)"
)
_FROM_A_FOLDER = (
    "from a folder or the like, which is not installed; a release stands in only if the other end names one"
)


class ListEntry(Struct, frozen=True):
    """What one line of a list says. A line that names no package has only a `remark`."""

    file: str
    line: int
    """0 if it has no place in the user's file."""
    name: str = ""
    version: str = ""
    build: str = ""
    """conda's build string."""
    requirement: Requirement | None = None
    """What to ask an index for. A package that was installed from an address has none, unless conda built it."""
    remark: str = ""
    """Why the line cannot be used as it stands."""
    origin: str = ""
    """A git repository or an archive to build it from. It may hold credentials: never logged."""
    provider: Provider | None = None
    """The index, channel or file that the line names."""
    option: str = ""
    """The installer's option that names the `provider`."""
    is_constraint: bool = False
    """Whether it stands in a `-c` file, and so only bounds a package that something else installs."""
    label: str = ""
    """What a note calls a line that has neither a `name` nor a number."""


ReadFile = Callable[[Path], str]
"""Gives a file's text, from the disk or from a revision."""


def is_listing(text: str) -> bool:
    """Whether the text is a list of packages, with a stray line at most here and there, rather than a report."""
    start = text[:_TELLING_CHARACTERS]
    from_conda = bool(_CONDA_HEADING.search(start))
    lines = [line for _, line in islice(logical_lines(start), _TELLING_LINES) if not _HEADING.fullmatch(line)]
    if not lines:
        # Only comments so far. If the text goes on, they head a list: a report would have words by now.
        return len(text) > len(start)
    strays = [line for line in lines if not OPTION.fullmatch(line) and _entry("", 0, line, from_conda) is None]
    if any(map(_REPORT_LABEL.match, strays)):
        return False
    strays = [line for line in strays if not _PIP_MESSAGE.match(line)]
    has_only_bare_names = all(re.fullmatch(r"[\w.-]+", line) for line in set(lines) - set(strays))
    if has_only_bare_names:
        # Any word is a valid requirement, so it takes several, no prose and a well-known name to make a list.
        return len(lines) > 1 and not strays and not WELL_KNOWN.isdisjoint(map(canonicalize_name, lines))
    if strays and strays[0] == lines[0]:
        # A report begins with its words, and then may quote a long list.
        return len(strays) == 1 and len(lines) > 1
    return len(strays) <= len(lines) // 2


def read_listing(path: Path, text: str, read: ReadFile, *, from_conda: bool = False) -> list[ListEntry]:
    """Return an entry for every line that says something, in this file and in those that it includes.

    `from_conda` says that the lines are conda's, even without the heading of `conda list`.
    """
    return list(_ListReader(path, read).entries(path, text, from_conda=from_conda))


def quoted_entries(file: str, lines: Iterator[tuple[int, str]]) -> list[ListEntry]:
    """Return the packages that a report lists among its other lines."""
    entries = []
    for number, line in lines:
        without_tool = re.sub(r"^\[(?:pip3?|conda)\] +", "", line)  # As collect_env prints them.
        entry = _entry(file, number, without_tool, from_conda=False)
        if not entry or not entry.name:
            continue
        # A word, or a word and a number, may be prose.
        if entry.build or entry.remark or entry.origin or (entry.version and entry.requirement):
            entries.append(entry)
    return entries


class _ListReader:
    """Reads one list and follows its `-r` and `-c` lines. A file is read at most once as each."""

    def __init__(self, top: Path, read: ReadFile) -> None:
        self._read = read
        self._files_read = {(os.path.realpath(top), False)}
        """The real path of each file, and whether it was read as constraints."""
        self._budget = limits.ListBudget()

    def entries(
        self, path: Path, text: str, *, from_conda: bool = False, are_constraints: bool = False
    ) -> Iterator[ListEntry]:
        """Yield the entries of one file, with those of an included file in the place of its `-r` line."""
        self._budget.count_file(path, text)
        lines = counted_lines(path, text, self._budget)
        from_conda = from_conda or bool(_CONDA_HEADING.search(text))
        editables = _editable_names(text)
        for number, line in lines:
            if _HEADING.fullmatch(line):
                continue
            if option := OPTION.fullmatch(line):
                editable = editables.get(number, "")
                yield from self._option_entries(path, number, option[1], option[2], editable, are_constraints)
                continue
            # pip passes over such an option beside a requirement, but it shows where the writer has the package from.
            for place in _PLACE_BESIDE_A_REQUIREMENT.finditer(line):
                yield from self._option_entries(path, number, place[1], place[2], "", are_constraints)
            line, options = without_options(_PLACE_BESIDE_A_REQUIREMENT.sub("", line))
            entry = _entry(path.name, number, line, from_conda)
            if entry:
                yield replace(entry, is_constraint=are_constraints and bool(entry.name))
            elif _SUBFOLDER.fullmatch(line):
                yield ListEntry(path.name, number, remark=_FROM_A_FOLDER, label=line)
            else:
                yield ListEntry(path.name, number, remark="not read as a package, so skipped", label=_label_of(line))
            if options:
                yield ListEntry(path.name, 0, remark="hashes and build options are not used; the index's hashes are")

    def _option_entries(
        self, path: Path, number: int, option: str, value: str, editable: str, are_constraints: bool
    ) -> Iterator[ListEntry]:
        """Yield the entries of a line that is an option. `editable` is the package that a comment names for `-e`."""
        where = f"{path}, line {number}"
        limits.refuse_above(len(value), limits.LONGEST_REQUIREMENT, where, "characters")
        if option in ("-r", "--requirement"):
            # As with pip, these are requirements even if this line is in a `-c` file. uv would make them constraints.
            yield from self._included_entries(path, value.strip("\"'"), where, are_constraints=False)
        elif option in ("-e", "--editable"):
            entry = _from_address(path.name, number, editable, value)
            yield replace(entry, is_constraint=are_constraints and bool(entry.name))
        elif option in ("-c", "--constraint"):
            yield from self._included_entries(path, value.strip("\"'"), where, are_constraints=True)
        elif option in INDEX_OPTIONS:
            provider = provider_of_option(option, value.strip("\"'"), path.parent, path.name)
            remark = "an installer's option; only the command line and your settings choose an index"
            yield ListEntry(path.name, number, remark=remark, provider=provider, option=option)
        else:
            yield ListEntry(path.name, number, remark="an installer's option, so skipped")

    def _included_entries(self, path: Path, name: str, where: str, *, are_constraints: bool) -> Iterator[ListEntry]:
        """Yield the entries of the file `name` that the list at `path` includes, unless it was read before."""
        if "://" in name or not name:
            raise InputError(f"{where}: -r and -c need the name of a local file.")
        included = path.parent / name.removeprefix("file:")  # As older `environment.yml` files write it.
        identity = (os.path.realpath(included), are_constraints)
        if identity not in self._files_read:
            self._files_read.add(identity)
            yield from self.entries(included, self._read(included), are_constraints=are_constraints)


def _label_of(line: str) -> str:
    """Return the first word of a line, which may be meant as a package's name. The rest could hold a login."""
    return re.split(r"[^\w.-]", line)[0][:_LONGEST_LABEL]


def _editable_names(text: str) -> dict[int, str]:
    """Return, by the number of an `-e` line, the package that the comments above it name."""
    names: dict[int, str] = {}
    if "# Editable " not in text:
        return names
    name = ""
    for number, line in enumerate(text.split("\n"), 1):
        if comment := _EDITABLE_COMMENT.fullmatch(line):
            name = comment[1]
        elif not line.startswith("#"):
            if name and line.startswith("-e "):
                names[number] = name
            name = ""
    return names


def _entry(file: str, number: int, line: str, from_conda: bool) -> ListEntry | None:
    """Read a line as a requirement, an address or a row of a table. Returns None if it is none of these."""
    line = without_options(_PLACE_BESIDE_A_REQUIREMENT.sub("", line))[0].rstrip(",")
    if len(line) > limits.LONGEST_REQUIREMENT:
        return None
    if marked := _MARKED_ADDRESS.fullmatch(line):
        # Only `name @ URL ; marker` is a valid requirement, but pip takes the line without a name too.
        name = _from_address(file, number, "", marked["url"]).name
        line = f"{name} @ {line}" if name else line
    # A wheel's file name would pass for a package's name.
    if not line.endswith(_ARCHIVES) or "@" in line:
        with suppress(InvalidRequirement, RecursionError):
            return _from_requirement(file, number, Requirement(_BOUND_WITH_LOCAL_PART.sub(r"\1", line)))
    if address := _ADDRESS.fullmatch(line):
        return _from_address(file, number, address["name"] or "", address["url"])
    if line.endswith(_ARCHIVES):
        return _from_address(file, number, "", line)
    if row := _COLUMNS.fullmatch(line):
        return _from_row(file, number, row, from_conda)
    return None


def _from_row(file: str, number: int, row: re.Match[str], from_conda: bool) -> ListEntry | None:
    """Read a row of `pip list` or `conda list`. Returns None for prose that only has the shape of one."""
    name = row["name"]
    if not name.startswith("_"):  # conda's `_openmp_mutex` would become `-openmp-mutex`.
        name = canonicalize_name(name)
    build = row["build"] or ""
    if row["folder"]:
        return _from_address(file, number, name, "")
    if build and not from_conda and not re.search(r"\d|<pip>", build):
        return None  # Prose, such as "torch 2.4 crashes".
    channel = channel_provider(file, row["channel"], name) if row["channel"] else None
    return ListEntry(file, number, name, row["version"], build, provider=channel)


def _from_requirement(file: str, number: int, requirement: Requirement) -> ListEntry:
    """Read a requirement. The entry has a version only if the requirement pins exactly one."""
    requirement.name = canonicalize_name(requirement.name)
    if url := requirement.url:
        requirement.url = None
        return _from_address(file, number, requirement.name, url, requirement)
    pins = [bound.version for bound in requirement.specifier if bound.operator in ("==", "===")]
    exact = [version for version in pins if "*" not in version]
    if len(exact) == 1:
        return ListEntry(file, number, requirement.name, exact[0], requirement=requirement)
    return ListEntry(file, number, requirement.name, requirement=requirement)


def _from_address(file: str, number: int, name: str, url: str, requirement: Requirement | None = None) -> ListEntry:
    """Read a package that was installed from a file, a repository or a folder.

    The file name of a wheel or a release's archive gives a version. A repository or another source archive is built. Of
    a package that conda built only the name is known, and one from a folder is not installed.
    """
    if not name and (egg := re.search(r"[#&]egg=(\w[\w.-]*)", url)):
        name = egg[1]
    name = canonicalize_name(name)
    release = _release_in_file_name(url)
    if release and name in ("", release[0]):
        name, version = release
        hashes = frozenset(re.findall(r"[#&]sha256=(\w+)", url))
        provider = None
        if not _CONDA_BUILD.match(url):  # conda's own build of a public package is no private file.
            provider = Provider(ProviderKind.ADDRESS, file, url, name, hashes)
        remark = "the version is taken from the file's name"
        return ListEntry(file, number, name, version, requirement=requirement, remark=remark, provider=provider)
    if not name and url.startswith("git+"):
        name = _repository_name(url)
    if name and is_buildable(url):
        return ListEntry(file, number, name, requirement=requirement, origin=url)
    if requirement and _CONDA_BUILD.match(url):
        return ListEntry(file, number, name, requirement=requirement, remark=BUILT_BY_CONDA)
    return ListEntry(file, number, name, remark=_FROM_A_FOLDER)


def _repository_name(url: str) -> str:
    """Return `demo` for `git+https://host/team/demo.git@v1`. It serves as the package's name until that is built."""
    # Drop the revision. After `.git@` it may hold slashes, as the branch `fix/tests` does.
    path = re.sub(r"@[^/]*$|(?<=\.git)@.*", "", url.partition("#")[0])
    name = re.search(r"/(\w[\w.-]*?)(?:\.git)?/?$", path)
    return canonicalize_name(name[1]) if name else ""


def _release_in_file_name(url: str) -> tuple[str, str] | None:
    """Return the package and the version, if the address ends in the standard name of a wheel or a source archive."""
    path = re.split(r"[#?]", url)[0]
    filename = unquote(re.split(r"[/\\]", path)[-1])
    if not filename.endswith(".whl"):
        return identify_archive(filename)
    try:
        name, version, *_ = parse_wheel_filename(filename)
    except ValueError:
        return None
    return name, str(version)
