"""The folders of a session (one sandbox that runs trials in turn), and how their paths are written in a result.

The scenario is the user's script or command. The probe is bisect's own code inside the sandbox.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchbisect.model.environment import Environment
from torchbisect.model.outcome import Frame
from torchbisect.runtimes.replies import LateImport, plain
from torchbisect.runtimes.visible_files import shared_names

CONTAINER_ROOT = Path("/run/bisect")

# The part of a path up to site-packages, or up to the standard library.
_LIBRARY = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python3\.\d+t?/")
_LONGEST_NAME = 500
_LAST_LINE = 1 << 31
"""The largest line number that is kept. A trial could report any number."""


class Layout:
    """The paths of a session's own folders.

    `records`, where the probe writes what happened, lies outside `scratch`, so a trial that fills `scratch` is still
    recorded. `work` is the trial's working folder, `exchange` carries files between bisect and a trial, and `checkout`
    and `installed` hold the user's project.
    """

    def __init__(self, root: Path, folders: Sequence[Path] = (), mounts: Sequence[str] = ()) -> None:
        """Lay out the folders under `root`, for scenarios in `folders` and these `--mount` paths.

        Relative paths to mounts must keep working. For a scenario in /p/src and the mount /p/data, `top` is /p and
        `work` is `above/src`, so that `../data` can be shown at `above/data`.
        """
        self.top = _common_top(folders, mounts)
        """The user's folder that `above` stands for."""
        self.root = root
        self.probe = root / "probe"
        self.records = root / "records"
        self.bytecode = root / "bytecode"
        self.scratch = root / "scratch"
        self.above = self.scratch / "above"
        self.work = self.scratch / "work"
        if self.top:
            self.work = self.above / folders[0].relative_to(self.top)
        self.home = self.scratch / "home"
        self.temporary = self.scratch / "tmp"
        self.exchange = self.scratch / "exchange"
        self.checkout = self.scratch / "checkout"
        self.installed = self.scratch / "installed"


def _common_top(folders: Sequence[Path], mounts: Sequence[str]) -> Path | None:
    """Return the highest folder, other than `/`, that holds both a mount and a scenario's folder.

    Return None if there is no such folder, or if it does not lie above all of `folders`.
    """
    shared = [Path(os.path.commonpath([folder, mount])) for folder in folders for mount in mounts]
    top = min((path for path in shared if path.name), key=lambda path: len(path.parts), default=None)
    if top and all(top in folder.parents for folder in folders):
        return top
    return None


@dataclass(frozen=True)
class Setting:
    """What a backend gives a session."""

    environment: Environment
    layout: Layout
    variables: Mapping[str, str]
    """The environment variables of the backend and of the user. They override the session's own."""
    tools: tuple[Path, ...] = ()
    """Folders for the end of PATH."""
    checkout: Path | None = None
    project_folders: tuple[str, ...] = (".",)
    """The folders of the checkout to install, in order: its workspace members, and `.` for itself."""
    sees_host: bool = True
    """Whether the user's folders are there to read. If not, a scenario's files are sent."""
    as_nobody: bool = False
    """Whether trials run as the unprivileged user `nobody`, who can read only files that everybody can."""
    models: Path | None = None
    mounts: tuple[Path, ...] = ()
    """The paths given with `--mount`."""
    sees_all: bool = False
    """Whether trials can read any file of this machine."""
    hidden: tuple[Path, ...] = ()
    """The credential files and folders among the user's. A sandbox covers them."""
    late_imports: dict[str, tuple[LateImport, ...]] = field(default_factory=dict)
    """What each scenario was seen to import late, by its id. All the sessions of one environment share and fill it."""


class Naming:
    """Takes this machine's and this session's paths out of a result, so that equal runs read the same."""

    def __init__(self, layout: Layout, environment: Environment, folder: Path) -> None:
        """Prepare to rewrite the paths of one session. `folder` is the scenario's folder on this machine."""
        self._layout = layout
        # The entries of the folder that a trial sees, or None if it sees the whole folder.
        names = shared_names(folder)
        shared = [folder] if names is None else [folder / name for name in names]
        self._own = {layout.work: layout.work, layout.checkout: layout.checkout} | dict.fromkeys(shared, folder)
        """The places of the scenario's own files, each with the folder that their names are relative to."""
        roots = (environment.prefix, *environment.mounts)
        self._environment = list(dict.fromkeys([*roots, *(Path(os.path.realpath(root)) for root in roots)]))

        self._short = {str(environment.prefix): "$PREFIX"}
        """What each path is replaced by in a text: `$PREFIX` for the environment, and `.` for the scenario's folder."""
        # The path of an environment that is the user's own.
        if environment.lock.existing:
            self._short[str(Path(environment.lock.existing))] = "$PREFIX"
        self._short |= {str(own): "." for own in self._own.values() if own != Path("/")}
        if layout.top:
            self._short[str(layout.above)] = os.path.relpath(layout.above, layout.work)
        self._short[str(layout.root)] = str(CONTAINER_ROOT)
        longest_first = "|".join(map(re.escape, sorted(self._short, key=len, reverse=True)))
        # Only a whole path counts: `/data` is not found in `/big/data`, `/data2` or `/data.csv`.
        self._paths = re.compile(rf"(?<![\w/.-])({longest_first})(?![\w-]|\.\w)")

    def text(self, text: str, limit: int = 1 << 18) -> str:
        """Cut a trial's text to `limit` characters, shorten the paths in it, and make it safe to show."""
        return plain(self._paths.sub(lambda match: self._short[match[1]], text[:limit]))

    def frames(self, places: Sequence[Frame]) -> tuple[Frame, ...]:
        """Clean a stack, and drop the probe's own frames and those of the parent that a trial was forked from."""
        parent = str(self._layout.probe / "_bisect_probe" / "parent.py")
        start = 0
        for index, place in enumerate(places):
            if place.file == parent:
                start = index + 1
        return tuple(self._frame(place) for place in places[start:] if not self._is_probe_or_importlib(place.file))

    def in_environment(self, path: str) -> bool:
        """Tell whether a file belongs to the trial's environment."""
        return any(Path(path).is_relative_to(root) for root in self._environment)

    def library(self, path: str) -> str:
        """Name a library relative to site-packages, or else to the environment."""
        relative = re.sub(r".*/(?:site|dist)-packages/", "", path)
        return self.text(relative, _LONGEST_NAME).removeprefix("$PREFIX/")

    def _is_probe_or_importlib(self, file: str) -> bool:
        return file.startswith("<frozen importlib") or Path(file).is_relative_to(self._layout.probe)

    def _frame(self, place: Frame) -> Frame:
        """Shorten a frame's path, bound its texts, and mark whether it is in the user's own code."""
        path = Path(place.file)
        folder = next((folder for shared, folder in self._own.items() if path.is_relative_to(shared)), None)
        file = place.file
        is_own = False
        if _LIBRARY.match(file):
            file = _LIBRARY.sub("", file, count=1)
        elif folder and not self.in_environment(file):  # such as a source build beside the scenario
            file = str(path.relative_to(folder))
            is_own = True
        return Frame(
            file=self.text(file, _LONGEST_NAME),
            line=min(max(place.line, 0), _LAST_LINE),
            function=self.text(place.function, _LONGEST_NAME),
            source=self.text(place.source, _LONGEST_NAME),
            own=is_own,
        )
