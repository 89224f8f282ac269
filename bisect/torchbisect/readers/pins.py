"""What a file says of an environment: the versions that it pins, and a note for each line that pins none."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.version import InvalidVersion

from torchbisect.model.combination import AXES
from torchbisect.model.target import markers
from torchbisect.model.versions import parsed
from torchbisect.pytorch.packages import TORCH_NAMES
from torchbisect.readers.listing import ListEntry, ReadFile, is_listing, quoted_entries, read_listing
from torchbisect.readers.locks import LockContents, read_lock
from torchbisect.readers.providers import Provider, ProviderKind
from torchbisect.readers.report.listings import is_axis
from torchbisect.readers.report.reading import PART_OF_AN_AXIS, axes_of, failing_lines
from torchbisect.readers.requirements import bound_to_sole_index

_PYTHONS = tuple(f"3.{minor}" for minor in range(9, 15))
"""What a marker is tried on where the file names no Python."""
_PIP_BUILDS = ("pypi_0", "<pip>")
"""What `conda list` gives as the build of a package that pip installed."""
_PYTHON_BUILD = re.compile(r"py(?:\d|h|_|pi)|<pip>")
"""The build string of a Python package: `py311h…`, `pyhd…`, `py_0` or pip's."""
_LOCAL_PART_UNUSED = "the part of the version after + is not used"


class Spec(Struct, frozen=True):
    """An environment as the user named it: a release, a combination, or what a file says."""

    values: tuple[tuple[str, str], ...]
    """(axis, value as typed). It may lack torch. The key `dated` stands for `Combination.dated`."""
    from_file: bool = False
    notes: tuple[str, ...] = ()
    """Sentences for the user about the lines of a file that were not used as written."""
    unpinned: tuple[str, ...] = ()
    """Requirements of a file that name no exact version, or that ask for extras."""
    unknown: tuple[str, ...] = ()
    """Packages that are there in an unknown version, and that may be on no index."""
    partial: bool = False
    """Whether it is a report, which lists only some of its packages."""
    origins: tuple[tuple[str, str], ...] = ()
    """Packages that are built from a repository or an archive, each with its address."""
    providers: tuple[Provider, ...] = ()
    """The indexes, channels and files from which the file takes its packages."""


def read_pins(path: Path, read: ReadFile, python: str | None = None) -> Spec:
    """Read a lock, a list of packages or a report. `python` decides the markers, unless the file names its own."""
    text = read(path)
    builder = _SpecBuilder()
    if lock := read_lock(path, text, python):
        builder.add_lock(path, lock, read, python)
    elif is_listing(text):
        entries = read_listing(path, text, read)
        conda = [entry for entry in entries if entry.build and entry.build not in _PIP_BUILDS]
        wheels = [entry for entry in entries if not entry.build or entry.build in _PIP_BUILDS]
        builder.add_list(entries, python)
        builder.choose_sources(conda, wheels)
    else:
        builder.add_report(text, quoted_entries(path.name, failing_lines(text)))
    return builder.spec()


class _SpecBuilder:
    """Turns the entries of one file into a `Spec`, and notes each that it cannot use as written."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._unpinned: list[str] = []
        self._unknown: set[str] = set()
        self._origins: dict[str, str] = {}
        self._providers: list[Provider] = []
        self._installed: set[str] = set()
        self._partial = False
        self._remarks: dict[tuple[str, str], list[ListEntry]] = {}

    def spec(self) -> Spec:
        """Return all that was added. The lines of one file that share a remark share a note."""
        notes = [f"{file}{_name_lines(entries)}: {remark}." for (file, remark), entries in self._remarks.items()]
        return Spec(
            values=tuple(self._values.items()),
            from_file=True,
            notes=tuple(notes),
            unpinned=tuple(dict.fromkeys(self._unpinned)),
            unknown=tuple(sorted(self._unknown)),
            partial=self._partial,
            origins=tuple(self._origins.items()),
            providers=tuple(filter(self._matters, self._providers)),
        )

    def _matters(self, provider: Provider) -> bool:
        """Whether anything that is installed here would come from that place. torch is taken by its release."""
        if provider.kind is ProviderKind.FILE and provider.package in TORCH_NAMES:
            return False
        return not provider.package or provider.package in self._installed

    def add_report(self, text: str, entries: Sequence[ListEntry]) -> None:
        """Add what a bug report states of its failing environment, and the `entries` that it quotes."""
        self._values = dict(axes_of(text))
        self._partial = True
        for entry in entries:
            if entry.name in TORCH_NAMES or is_axis(entry.name):
                continue
            if entry.name not in self._values:
                self._add_package([entry])
            elif entry.version and _public(entry.version) != self._values[entry.name]:
                self._note("another line gives another version, which is the one used", entry)

    def add_lock(self, path: Path, lock: LockContents, read: ReadFile, python: str | None) -> None:
        """Add the packages of a lock or an `environment.yml`."""
        wheel_lines = list(lock.wheels)
        if lock.python:
            wheel_lines.append(f"python=={lock.python}")
        conda = _lock_entries(path, lock.conda, read)
        wheels = _lock_entries(path, wheel_lines, read)
        # A bare `pip` is listed only so that conda can install the pip section.
        needed = [entry for entry in conda if entry.name != "pip" or entry.version]
        self.add_list([*needed, *wheels], python)
        self.choose_sources(conda, wheels)
        self._providers += lock.providers
        for remark in lock.remarks:
            self._note(remark, ListEntry(path.name, 0))

    def add_list(self, entries: Sequence[ListEntry], python: str | None) -> None:
        """Add the entries whose markers hold on Linux, under the list's own Python or else under `python`."""
        python = next((entry.version for entry in entries if entry.name == "python" and entry.version), python)
        pythons = [".".join(python.split(".")[:2])] if python else _PYTHONS
        by_name: dict[str, list[ListEntry]] = {}
        for entry in entries:
            if not entry.name:
                self._note(entry.remark, entry)
            elif self._applies(entry, pythons):
                by_name.setdefault(_axis_or_name(entry), []).append(entry)
                self._installed.add(entry.name)
                if entry.provider:
                    self._providers.append(entry.provider)
        axis_names = [name for name in by_name if name == "torch" or is_axis(name) or _is_nvidia(name)]
        self._add_axes([entry for name in axis_names for entry in by_name[name]])
        packages = sorted(by_name.keys() - axis_names)
        for name in packages:
            self._add_package(by_name[name])
        options = [(entry.option, entry.provider) for entry in entries if entry.option and entry.provider]
        from_index = [name for name in packages if name in self._values and not by_name[name][0].build]
        self._providers += bound_to_sole_index(options, from_index)

    def choose_sources(self, conda: Sequence[ListEntry], wheels: Sequence[ListEntry]) -> None:
        """Take each package from conda or from pip, as the file does."""
        wheels = [entry for entry in wheels if entry.name]
        if any(entry.name in TORCH_NAMES for entry in wheels):
            pinned = [entry for entry in conda if entry.name in self._values and entry.name != "python"]
            self._note("conda's, but torch is pip's here, so the wheel of that version is taken", *pinned)
        elif conda:
            self._values["source"] = "conda"
            if wheels:
                self._values["from-conda"] = "+".join(sorted({*map(_axis_or_name, conda), "python"}))

    def _note(self, remark: str, *entries: ListEntry) -> None:
        for entry in entries:
            self._remarks.setdefault((entry.file, remark), []).append(entry)

    def _applies(self, entry: ListEntry, pythons: Sequence[str]) -> bool:
        """Whether the entry's marker holds on Linux under any of `pythons`."""
        if entry.requirement is None or entry.requirement.marker is None:
            return True
        try:
            holds = [entry.requirement.marker.evaluate(markers(python)) for python in pythons]
        except (UndefinedComparison, UndefinedEnvironmentName, KeyError, InvalidVersion):
            self._note("the marker cannot be evaluated, and is taken to hold", entry)
            return True
        if not any(holds):
            self._note("marked for another system or Python, so left out", entry)
        elif not all(holds):
            self._note("marked for some Pythons, and taken to hold; a line such as python==3.11 decides it", entry)
        return any(holds)

    def _add_axes(self, entries: Sequence[ListEntry]) -> None:
        """Add the entries that name torch, Python or NVIDIA's libraries, by the rules for a report's listing."""
        listing = "\n".join(map(_as_line, entries))
        self._values = {axis: value for axis, value in axes_of(listing) if axis in AXES}
        for entry in entries:
            axis = _axis_or_name(entry)
            if axis not in ("torch", "python"):
                if not self._sets_nvidia_axis(entry):
                    self._note("part of torch's build, which brings its own", entry)
            elif axis == "torch" and not entry.version and not entry.origin and entry.requirement:
                self._values["torch"] = str(entry.requirement.specifier) or "all"
                self._note("no exact version, so the newest that fits is taken, which may not be yours", entry)
            elif not entry.version or axis not in self._values:
                self._note("no single version of it is given, so the line is not used", entry)
            elif axis == "torch" and "+" in entry.version and "+cu" not in entry.version:
                self._note(_LOCAL_PART_UNUSED, entry)
            elif entry.remark:
                self._note(entry.remark, entry)

    def _sets_nvidia_axis(self, entry: ListEntry) -> bool:
        """Whether the value of the cuda or the cudnn axis is this entry's version."""
        if "cudnn" in entry.name:
            axis = "cudnn"
        elif is_axis(entry.name):
            axis = "cuda"
        else:
            return False
        return axis in self._values and entry.version.startswith(self._values[axis])

    def _add_package(self, entries: Sequence[ListEntry]) -> None:
        """Add one package, from all the lines that name it."""
        name = entries[0].name
        pinned = [entry for entry in entries if entry.version]
        versions = {_public(entry.version) for entry in pinned}
        if name in AXES or _is_nvidia(name):
            self._note("not a package that can be chosen here, so left out", *entries)
        elif entries[-1].origin and not self._partial:
            self._origins[name] = entries[-1].origin
            self._unknown.add(name)
        elif all(entry.build and not _PYTHON_BUILD.search(entry.build) for entry in entries):
            self._note("not a Python package, so it is left to the resolver", *entries)
            self._unknown.add(name)
        elif len(versions) > 1 or "" in versions:
            self._note("no single valid version is given, so one is chosen that may not be yours", *pinned)
            self._unpinned.append(name)
        elif versions:
            self._add_pinned(name, versions.pop(), entries)
        else:
            for entry in entries:
                self._add_unpinned(entry)

    def _add_pinned(self, name: str, version: str, entries: Sequence[ListEntry]) -> None:
        self._values[name] = version
        self._note(_LOCAL_PART_UNUSED, *(entry for entry in entries if "+" in entry.version))
        for entry in entries:
            if entry.remark:
                self._note(entry.remark, entry)
            if entry.requirement and entry.requirement.extras:
                self._unpinned.append(f"{name}[{','.join(sorted(entry.requirement.extras))}]")

    def _add_unpinned(self, entry: ListEntry) -> None:
        self._note(entry.remark or "no exact version, so one is chosen that may not be yours", entry)
        if entry.requirement and not entry.origin:
            self._unpinned.append(str(entry.requirement))
        else:
            self._unknown.add(entry.name)


def _lock_entries(path: Path, lines: Sequence[str], read: ReadFile) -> list[ListEntry]:
    """Read the lines that a lock was turned into. Their numbers mean nothing in the user's file, so they get none."""
    entries = read_listing(path, "\n".join(lines), read)
    return [replace(entry, line=0) if entry.file == path.name and entry.name else entry for entry in entries]


def _axis_or_name(entry: ListEntry) -> str:
    """Return the entry's name, with `torch` for conda's `pytorch` and its kin."""
    return "torch" if entry.name in TORCH_NAMES else entry.name


def _as_line(entry: ListEntry) -> str:
    if entry.build:
        return f"{entry.name}={entry.version}={entry.build}"
    return f"{entry.name}=={entry.version}"


def _is_nvidia(name: str) -> bool:
    return bool(PART_OF_AN_AXIS.fullmatch(name))


def _public(text: str) -> str:
    """Return a version without the part after its `+`, or nothing if it is no valid version."""
    version = parsed(text)
    return version.public if version else ""


def _name_lines(entries: Sequence[ListEntry]) -> str:
    """Say which entries a note is about: `, lines 2 (six), 5`, or `, six` if they have no numbers."""
    numbered = sorted((entry for entry in entries if entry.line), key=lambda entry: entry.line)
    if not numbered:
        return "".join(f", {entry.name}" for entry in entries if entry.name)
    places = [f"{entry.line} ({entry.name})" if entry.name else str(entry.line) for entry in numbered]
    noun = "lines" if len(places) > 1 else "line"
    return f", {noun} {', '.join(places)}"
