"""Turns the entries of a lock, a list of packages or a bug report into a `Spec`: one end of a search.

An axis is torch, Python, CUDA, cuDNN or another dimension that bisect varies itself. A provider is an index, a
channel or a file that packages come from.

An entry is one line of a list. It has a `version` if it pins one, a `build` if it has conda's build string, an `origin`
if it is built from a repository or an archive, and a `remark` if it cannot be used as it stands. `is_axis` tells the
packages whose version is that of Python, CUDA or cuDNN.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.facts.packaging import OF_OTHER_CHANNELS, PYPI_NAMES
from torchbisect.model.combination import AXES
from torchbisect.model.lock import Kind
from torchbisect.model.versions import minor, order, parsed
from torchbisect.pytorch.packages import BLAS_LIBRARIES, TORCH_NAMES, is_nvidia
from torchbisect.readers.environment_spec import Spec, WrittenPin
from torchbisect.readers.listed_names import (
    after_pip,
    axis_or_name,
    belongs_to_an_axis,
    has_pips_torch,
    is_peculiar_to_another_channel,
    is_python_package,
    under_pips_names,
    under_pypi_names,
)
from torchbisect.readers.listed_python import (
    MARKER_PYTHONS,
    joint_bounds,
    marker_holds,
    pinned_python,
    with_python_line,
)
from torchbisect.readers.listed_torch import (
    chosen_cuda,
    followers_among,
    is_left_behind,
    torch_lines,
    with_patch_for_torch,
)
from torchbisect.readers.listing import BUILT_BY_CONDA, ListEntry, ReadFile, read_listing
from torchbisect.readers.locks.reading import PART_OF_TORCH, LockReading
from torchbisect.readers.locks.selection import Selection
from torchbisect.readers.project_settings import indexes_beside
from torchbisect.readers.providers import Provider, ProviderKind
from torchbisect.readers.ranges import ALL
from torchbisect.readers.remarks import Remarks
from torchbisect.readers.report.listings import is_axis
from torchbisect.readers.report.reading import axes_of
from torchbisect.readers.requirements import bound_to_sole_index

PIP_BUILDS = ("pypi_0", "<pip>")
"""What `conda list` gives as the build of a package that pip installed."""
_NO_TORCH_TO_CHOOSE = "such a line serves only to choose a build of torch, and the file has none, so it is not used"
_OF_ANOTHER_CHANNEL = "it usually comes with the builds of Anaconda's or PyTorch's channel, so it is not asked for"
_NAMES_NO_PYTHON = "internal to conda, or its build names no Python, so it is left to the resolver"
_LOCAL_PART_UNUSED = "the part of the version after + is not used"


class SpecBuilder:
    """Turns the entries of one file into a `Spec`, and notes each that it cannot use as written."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        """The version of each axis, and of each pinned package."""
        self._unpinned: list[str] = []
        """The requirements that leave the version to the resolver."""
        self._unknown: set[str] = set()
        """The packages that are there, but that no index is asked for."""
        self._origins: dict[str, str] = {}
        self._providers: list[Provider] = []
        self._installed: set[str] = set()
        """The names that will be asked of an index or a channel."""
        self._constraints: list[str] = []
        self._conda_as_wheels: list[str] = []
        """The packages that the file has from conda, and that will be installed as wheels."""
        self._as_written: list[WrittenPin] = []
        self._python_patch = ""
        self._is_python_guessed = False
        self._python_range = ""
        self._partial = False
        """Whether the file is a bug report, which lists only some of its packages."""
        self._remarks = Remarks()

    def spec(self) -> Spec:
        """Return all that was added."""
        return Spec(
            values=tuple(self._values.items()),
            from_file=True,
            notes=self._remarks.notes(),
            unpinned=tuple(dict.fromkeys(self._unpinned)),
            unknown=tuple(sorted(self._unknown)),
            partial=self._partial,
            origins=tuple(self._origins.items()),
            providers=tuple(filter(self._matters, self._providers)),
            constraints=tuple(self._constraints),
            conda_as_wheels=tuple(dict.fromkeys(self._conda_as_wheels)),
            as_written=tuple(self._as_written),
            python_patch=self._python_patch,
            is_python_guessed=self._is_python_guessed,
            python_range=self._python_range,
        )

    def _matters(self, provider: Provider) -> bool:
        """Whether any package that is installed here would come from that provider. torch's own file does not count.

        A provider without a `package` is offered for any. A spare channel is a public one that is needed only for what
        the others lack.
        """
        # torch is chosen by its version, from the open indexes, wherever the file had it from.
        if provider.kind in (ProviderKind.FILE, ProviderKind.ADDRESS) and provider.package in TORCH_NAMES:
            return False
        # bisect finds torch, Python and NVIDIA's libraries in its own channel, so no spare one is needed for them.
        comes_with_the_axes = provider.package == "torch" or is_axis(provider.package) or is_nvidia(provider.package)
        if provider.kind is ProviderKind.SPARE_CHANNEL and comes_with_the_axes:
            return False
        # The provider has conda's name, such as `matplotlib-base`, where `under_pypi_names` has renamed the entry.
        is_channel = provider.kind in (ProviderKind.CHANNEL, ProviderKind.SPARE_CHANNEL)
        if is_channel and PYPI_NAMES.get(provider.package) in self._installed:
            return True
        return not provider.package or provider.package in self._installed

    def add_report(self, text: str, entries: Sequence[ListEntry]) -> None:
        """Add what a bug report states of its failing environment, and the `entries` that it quotes."""
        self._values = dict(axes_of(text))
        self._partial = True
        for entry in entries:
            if entry.name in TORCH_NAMES or is_axis(entry.name):  # `axes_of` has read those.
                continue
            if entry.provider:
                self._installed.add(entry.name)
                self._providers.append(entry.provider)
            if entry.name not in self._values:
                self._add_package([entry])
            elif entry.version and _without_local_part(entry.version) != self._values[entry.name]:
                self._remarks.add("another line gives another version, which is the one used", entry)

    def add_lock(self, path: Path, lock: LockReading, read: ReadFile, selection: Selection) -> None:
        """Add the packages of a lock or an `environment.yml`."""
        contents = lock.contents
        wheel_lines = list(contents.wheels)
        if lock.python:
            wheel_lines.append(f"python=={lock.python}")
        conda = _lock_entries(path, contents.conda, read, from_conda=True)
        wheels = _lock_entries(path, wheel_lines, read, from_conda=False)
        conda, wheels = after_pip(conda, under_pips_names(wheels))
        if has_pips_torch(conda, wheels):
            # Beside pip's torch, conda's packages are installed as wheels, so they need the names that PyPI has.
            for entry in conda:
                if entry.name in PYPI_NAMES:
                    renamed = ListEntry(entry.file, 0, label=f"{entry.name} as {PYPI_NAMES[entry.name]}")
                    self._remarks.add("sought under the name that PyPI has for it", renamed)
            conda, wheels = after_pip(under_pypi_names(conda), wheels)
        from_pip = {axis_or_name(entry) for entry in wheels if entry.version and not entry.is_constraint}
        if "torch" in from_pip and any(map(is_nvidia, from_pip)):
            # torch's wheel loads NVIDIA's wheels, so conda's CUDA and cuDNN say nothing about it.
            libraries = {entry.name for entry in conda if belongs_to_an_axis(entry.name, has_torch=True)} - {"python"}
            for entry in conda:
                if entry.name in libraries and is_nvidia(entry.name, Kind.CONDA):
                    self._record_pin(entry, is_condas=True)
            conda = [entry for entry in conda if entry.name not in libraries]
        # A bare `pip` is listed only so that conda can install the pip section.
        needed = [entry for entry in conda if entry.name != "pip" or entry.version]
        # Only the locks of wheels, such as uv.lock, have a `python`. conda's files list Python as a package.
        self.add_list(needed, wheels, selection, is_wheel_lock=lock.python is not None)
        self.choose_sources(conda, wheels)
        self._providers += contents.providers
        if wheels and not contents.records_origins:
            self.add_indexes_beside(path, read)
        self._is_python_guessed |= lock.is_python_guessed
        for remark in contents.remarks:
            self._remarks.add(remark, ListEntry(path.name, 0))

    def add_indexes_beside(self, path: Path, read: ReadFile) -> None:
        """Add the indexes of the project's settings, for a file that does not say where its wheels came from."""
        self._providers += indexes_beside(path, read)

    def add_list(
        self,
        conda: Sequence[ListEntry],
        wheels: Sequence[ListEntry],
        selection: Selection,
        *,
        is_wheel_lock: bool = False,
    ) -> None:
        """Add the entries whose markers hold on Linux, under the list's own Python or else under that of `selection`.

        An entry that its marker leaves out gets a note, and so does each of NVIDIA's libraries. A lock of wheels gets
        neither, since it lists the packages of every system, and all that torch needs, as a matter of course.
        """
        entries: Sequence[ListEntry] = [*conda, *wheels]
        self._python_range = joint_bounds([entry for entry in entries if entry.name == "python" and not entry.version])
        entries, self._is_python_guessed = with_python_line(entries, selection, self._remarks)
        python = pinned_python(entries) or selection.python
        pythons = [minor(python)] if python else MARKER_PYTHONS
        by_name: dict[str, list[ListEntry]] = {}
        places_of_conda = {(entry.file, entry.line, entry.name, entry.version) for entry in conda}
        for entry in entries:
            is_condas = (entry.file, entry.line, entry.name, entry.version) in places_of_conda
            if not entry.name:
                self._remarks.add(entry.remark, entry)
            elif entry.is_constraint:
                self._add_constraint(entry)
            elif is_peculiar_to_another_channel(entry, is_condas=is_condas):
                self._remarks.add(_OF_ANOTHER_CHANNEL, entry)
                self._record_pin(entry, is_condas=True)
            elif self._applies(entry, pythons, notes_markers=not is_wheel_lock):
                by_name.setdefault(axis_or_name(entry), []).append(entry)
                self._installed.add(entry.name)
                self._record_pin(entry, is_condas=is_condas)
                if entry.provider:
                    self._providers.append(entry.provider)
        if not is_wheel_lock:  # Its tool has done so.
            self._match_torch_and_followers(by_name, conda, is_pips=has_pips_torch(conda, wheels))
        axis_names = [name for name in by_name if belongs_to_an_axis(name, has_torch="torch" in by_name)]
        # The axes come before the packages, since `_add_axes` starts the values anew.
        of_axes = [entry for name in axis_names for entry in by_name[name]]
        is_cpu_only = any(entry.name == "cpuonly" for entry in entries)
        self._add_axes(of_axes, notes_nvidia=not is_wheel_lock, is_cpu_only=is_cpu_only)
        # NVIDIA's libraries come with torch's build, so the place from which the file has them need not be open.
        self._installed -= {name for name in axis_names if is_nvidia(name)}
        self._add_python_patch(by_name.get("python", []))
        packages = sorted(by_name.keys() - axis_names)
        for name in packages:
            self._add_package(by_name[name])
        # A package with a build string is a row of `conda list`, to which pip's options do not apply.
        pinned_wheels = [name for name in packages if name in self._values and not by_name[name][0].build]
        self._add_index_options(entries, pinned_wheels)

    def _record_pin(self, entry: ListEntry, *, is_condas: bool) -> None:
        """Record an entry's exact version, to compare the lock with. `cpuonly` says as much without a version."""
        if entry.version or entry.name == "cpuonly":
            self._as_written.append(WrittenPin(entry.name, entry.version, entry.build, is_condas))

    def _match_torch_and_followers(
        self, by_name: dict[str, list[ListEntry]], conda: Sequence[ListEntry], *, is_pips: bool
    ) -> None:
        """Narrow the lines for torch by those for torchvision and torchaudio, and the other way round."""
        followers = followers_among(by_name)
        of_conda = [follower for follower in followers if follower in conda]
        torches = torch_lines(
            by_name.get("torch", []), followers, self._remarks, from_conda=bool(of_conda) and not is_pips
        )
        if torches:
            by_name["torch"] = list(torches)
        for follower in of_conda:
            lines = by_name[follower.name]
            matching = with_patch_for_torch(follower, torches)
            if is_pips and is_left_behind(follower, torches):
                remark = "built for the torch that pip has replaced, so the one for pip's torch is taken"
                matching = ListEntry(follower.file, follower.line, follower.name, remark=remark)
                matching = replace(matching, requirement=Requirement(follower.name))
            lines[lines.index(follower)] = matching

    def _add_index_options(self, entries: Sequence[ListEntry], pinned_wheels: Sequence[str]) -> None:
        """Add the places that lines such as `--index-url URL` name.

        A lone `--index-url` replaces PyPI, so each pinned wheel is recorded as that index's own. PyPI's package of the
        same name may be a stranger's, and must not be taken for it.
        """
        options = [(entry.option, entry.provider) for entry in entries if entry.option and entry.provider]
        self._providers += bound_to_sole_index(options, pinned_wheels)

    def choose_sources(self, conda: Sequence[ListEntry], wheels: Sequence[ListEntry]) -> None:
        """Take each package from conda or from pip, as the file does.

        Beside pip's torch all become wheels. Otherwise conda's packages make conda the source, and if the file has
        wheels too, `from-conda` lists the packages that conda installs.
        """
        wheels = [entry for entry in wheels if entry.name and not entry.is_constraint]
        if has_pips_torch(conda, wheels):
            self._take_as_wheels(conda, wheels)
        elif conda:
            self._values["source"] = "conda"
            if wheels:
                # Skip conda's internal packages, such as `_openmp_mutex`: no name on PyPI starts with an underscore.
                names = {axis_or_name(entry) for entry in conda if entry.name[:1].isalnum()}
                names -= OF_OTHER_CHANNELS  # Such as `cpuonly`, which `add_list` has left out.
                self._values["from-conda"] = "+".join(sorted({*names, "python"}))

    def _take_as_wheels(self, conda: Sequence[ListEntry], wheels: Sequence[ListEntry]) -> None:
        """Record that conda's packages are to be wheels: those that `add_list` has kept, and that pip does not list."""
        kept = {*self._values, *(Requirement(text).name for text in self._unpinned)} - set(AXES)
        only_in_conda = {entry.name for entry in conda} - {entry.name for entry in wheels}
        self._conda_as_wheels += sorted(kept & only_in_conda)
        pinned = [entry for entry in conda if entry.name in self._values and entry.name != "python"]
        self._remarks.add("conda's, but torch is pip's here, so a wheel is sought in its place", *pinned)

    def _applies(self, entry: ListEntry, pythons: Sequence[str], *, notes_markers: bool) -> bool:
        """Whether the entry's marker holds on Linux under any of `pythons`."""
        holds = [marker_holds(entry, python) for python in pythons]
        if None in holds:
            self._remarks.add("the marker cannot be evaluated, and is taken to hold", entry)
            return True
        if not any(holds) and notes_markers:
            self._remarks.add("marked for another system or Python, so left out", entry)
        elif any(holds) and not all(holds) and entry.version:  # A line without a pin keeps its marker.
            self._remarks.add(
                "marked for some Pythons, and taken to hold; a line such as python==3.11 decides it", entry
            )
        return any(holds)

    def _add_constraint(self, entry: ListEntry) -> None:
        """Add a line of a `-c` file, which bounds a package and does not install it."""
        if entry.requirement and entry.requirement.specifier:
            self._constraints.append(str(entry.requirement))
        elif entry.remark or entry.origin:
            self._remarks.add("a constraint by an address is not used", entry)

    def _add_python_patch(self, entries: Sequence[ListEntry]) -> None:
        """Record the list's patch release of Python, such as 3.11.9.

        It is required only if a line asks for it, as `python==3.11.9` does, and not if `conda list` merely shows it.
        """
        for entry in entries:
            if "python" in self._values and re.fullmatch(r"3\.\d+\.\d+", entry.version):
                self._python_patch = entry.version
                if not entry.build:
                    self._values["python"] = entry.version

    def _add_axes(self, entries: Sequence[ListEntry], *, notes_nvidia: bool, is_cpu_only: bool) -> None:
        """Add the entries that name torch, Python or NVIDIA's libraries, by the rules for a report's listing.

        With `notes_nvidia`, each of NVIDIA's libraries that sets no axis gets a note. `is_cpu_only` says that the file
        lists conda's `cpuonly`, so that no line chooses a CUDA.
        """
        # The reader of bug reports knows how versions and build strings tell CUDA and cuDNN.
        listing = "\n".join(map(_as_line, entries))
        self._values = {axis: value for axis, value in axes_of(listing) if axis in AXES}
        torches = [entry for entry in entries if entry.name in TORCH_NAMES]
        # A wheel's CUDA is fixed, and so is that of a conda package whose build is named.
        is_build_open = bool(torches) and all(entry.name == "pytorch" and not entry.build for entry in torches)
        if is_build_open and not is_cpu_only and (choice := chosen_cuda(entries)):
            chooser, self._values["cuda"] = choice
            if not chooser.version:
                self._remarks.add(f"it allows several CUDAs, and {self._values['cuda']} is taken", chooser)
                entries = [entry for entry in entries if entry.name != chooser.name]
        # A line such as `torch` or `torch>=2.1` leaves the release open. It counts only if no other line pins it.
        open_torches = [entry for entry in torches if not entry.version and not entry.origin and entry.requirement]
        if open_torches and not any(entry.version for entry in torches):
            self._values["torch"] = joint_bounds(torches) or ALL  # `ALL` is the range of every release.
            remark = "no exact version, so the newest that fits is taken, which may not be yours"
            self._remarks.add(remark, *open_torches)
        for entry in entries:
            if axis_or_name(entry) in ("torch", "python"):
                if entry not in open_torches:
                    self._remark_on_torch_or_python(entry)
            elif notes_nvidia and not self._sets_nvidia_axis(entry):
                self._remarks.add(PART_OF_TORCH if torches else _NO_TORCH_TO_CHOOSE, entry)

    def _remark_on_torch_or_python(self, entry: ListEntry) -> None:
        """Note what of a line for torch or Python is not used as it is written, if anything."""
        axis = axis_or_name(entry)
        if not entry.version or axis not in self._values:
            self._remarks.add("no single version of it is given, so the line is not used", entry)
        elif axis == "torch" and "+" in entry.version and "+cu" not in entry.version:  # `+cu118` has chosen the CUDA.
            self._remarks.add(_LOCAL_PART_UNUSED, entry)
        elif entry.remark:
            self._remarks.add(entry.remark, entry)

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
        entries = self._without_replaced(entries)
        pinned = [entry for entry in entries if entry.version]
        versions = {_without_local_part(entry.version) for entry in pinned}
        has_invalid_version = "" in versions
        # A bug report is a stranger's text, so nothing is built from its addresses. NVIDIA's libraries in it are those
        # of its torch, whose build brings them.
        is_report = self._partial
        if name in AXES or (is_report and is_nvidia(name)):
            self._remarks.add("not a package that can be chosen here, so left out", *entries)
        elif entries[-1].origin and not is_report:
            self._origins[name] = entries[-1].origin
            self._unknown.add(name)
        elif name.startswith("_") or all(entry.build and not is_python_package(name, entry.build) for entry in entries):
            # conda's internal packages, such as `_anaconda_depends`, may have a Python package's build string.
            if is_report or name not in BLAS_LIBRARIES:  # An end gets its BLAS back, or a note that it departs.
                self._remarks.add(_NAMES_NO_PYTHON, *entries)
            self._unknown.add(name)
            self._installed.discard(name)  # Nothing asks for it by name, so its channel need not be open.
        elif len(versions) > 1 or has_invalid_version:
            self._remarks.add("no single valid version is given, so one is chosen that may not be yours", *pinned)
            self._unpinned.append(name)
        elif versions:
            self._add_pinned(name, versions.pop(), entries)
        else:
            for entry in entries:
                self._add_unpinned(entry)

    def _without_replaced(self, entries: Sequence[ListEntry]) -> Sequence[ListEntry]:
        """Of the rows that a conda environment has for one project, keep pip's, or else the newest.

        To conda, `flask-cors` and `flask_cors` are two packages, and the spelling that was given up stays behind.
        """
        if not all(entry.build and parsed(entry.version) for entry in entries):
            return entries
        kept = max(entries, key=lambda entry: (entry.build in PIP_BUILDS, order(entry.version)))
        replaced = [entry for entry in entries if entry.version != kept.version]
        if not replaced:
            return entries
        self._remarks.add("listed in two versions, of which pip's or else the newer is taken", *replaced)
        return [kept]

    def _add_pinned(self, name: str, version: str, entries: Sequence[ListEntry]) -> None:
        """Add a package of one exact version. A version cannot carry extras, so they become a requirement beside it."""
        self._values[name] = version
        self._remarks.add(_LOCAL_PART_UNUSED, *(entry for entry in entries if "+" in entry.version))
        for entry in entries:
            if entry.remark:
                self._remarks.add(entry.remark, entry)
            if entry.requirement and entry.requirement.extras:
                self._unpinned.append(f"{name}[{','.join(sorted(entry.requirement.extras))}]")

    def _add_unpinned(self, entry: ListEntry) -> None:
        """Add a package without an exact version: as a requirement if an index can be asked for it, else as unknown."""
        self._remarks.add(entry.remark or "no exact version, so one is chosen that may not be yours", entry)
        if entry.remark == BUILT_BY_CONDA:
            self._conda_as_wheels.append(entry.name)
        if entry.requirement and not entry.origin:
            self._unpinned.append(str(entry.requirement))
        else:
            self._unknown.add(entry.name)


def _lock_entries(path: Path, lines: Sequence[str], read: ReadFile, *, from_conda: bool) -> list[ListEntry]:
    """Read the lines that a lock was turned into. Their numbers mean nothing in the user's file, so they get none."""
    entries = read_listing(path, "\n".join(lines), read, from_conda=from_conda)
    return [replace(entry, line=0) if entry.file == path.name else entry for entry in entries]


def _as_line(entry: ListEntry) -> str:
    """Write an entry as a line of `conda list --export` if it has a build, and else of `pip freeze`."""
    if entry.build:
        return f"{entry.name}={entry.version}={entry.build}"
    if entry.name == "torch":
        # To pip, `torch==2.1` and `torch==2.1+cu118` are 2.1.0. A bare 2.1 would mean the newest 2.1.x to bisect.
        return "torch==" + re.sub(r"^(\d+\.\d+)(?=$|\+)", r"\1.0", entry.version)
    return f"{entry.name}=={entry.version}"


def _without_local_part(text: str) -> str:
    """Return a version without the part after its `+`, or nothing if it is no valid version."""
    version = parsed(text)
    return version.public if version else ""
