"""Where things lie in a session, and how a result names them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchbisect.model.environment import Environment
from torchbisect.model.outcome import Frame
from torchbisect.runtimes.replies import plain
from torchbisect.runtimes.visible_files import shared_names

CONTAINER_ROOT = Path("/run/bisect")

# The part of a path up to site-packages, or up to the standard library.
_LIBRARY = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python3\.\d+t?/")
_LONGEST_NAME = 500
_LAST_LINE = 1 << 31


class Layout:
    """A session's own folders. Records lie outside `scratch`, so that a trial which fills it can still be read."""

    def __init__(self, root: Path, folders: Sequence[Path] = (), mounts: Sequence[str] = ()) -> None:
        """The working folder lies as deep as it takes for a relative path to reach each mount near `folders`."""
        self.top = _common_top(folders, mounts)
        """The user's folder that `above` stands for."""
        self.root = root
        self.probe = root / "probe"
        self.records = root / "records"
        self.bytecode = root / "bytecode"
        self.scratch = root / "scratch"
        self.above = self.scratch / "above"
        self.work = self.above / folders[0].relative_to(self.top) if self.top else self.scratch / "work"
        self.home = self.scratch / "home"
        self.temporary = self.scratch / "tmp"
        self.exchange = self.scratch / "exchange"
        self.checkout = self.scratch / "checkout"
        self.installed = self.scratch / "installed"


def _common_top(folders: Sequence[Path], mounts: Sequence[str]) -> Path | None:
    """Return the highest folder, short of `/`, that a mount shares with a scenario, if it lies above them all."""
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
    """The backend's and the user's. They have the last word."""
    tools: tuple[Path, ...] = ()
    """Folders for the end of PATH."""
    checkout: Path | None = None
    sees_host: bool = True
    """Whether the user's folders are there to read. If not, a scenario's files are sent."""
    as_stranger: bool = False
    """Whether trials run as a user who owns none of the user's files."""
    models: Path | None = None
    mounts: tuple[Path, ...] = ()
    """Those of `--mount`."""
    sees_all: bool = False
    """Whether trials can read any file of this machine."""
    hidden: tuple[Path, ...] = ()
    """The credential files and folders among the user's. A sandbox covers them."""


class Naming:
    """Takes this machine's and this session's paths out of a result, so that equal runs read the same."""

    def __init__(self, layout: Layout, environment: Environment, folder: Path) -> None:
        """`folder` is the scenario's."""
        self._layout = layout
        names = shared_names(folder)
        shared = [folder] if names is None else [folder / name for name in names]
        self._own = {layout.work: layout.work, layout.checkout: layout.checkout} | dict.fromkeys(shared, folder)
        """The places of the scenario's own files, each with the folder that their names are relative to."""
        roots = (environment.prefix, *environment.mounts)
        self._environment = list(dict.fromkeys([*roots, *(Path(os.path.realpath(root)) for root in roots)]))

        self._short = {str(environment.prefix): "$PREFIX"}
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
        start = max((index + 1 for index, place in enumerate(places) if place.file == parent), default=0)
        return tuple(self._frame(place) for place in places[start:] if not self._is_plumbing(place.file))

    def in_environment(self, path: str) -> bool:
        """Tell whether a file belongs to the trial's environment."""
        return any(Path(path).is_relative_to(root) for root in self._environment)

    def library(self, path: str) -> str:
        """Name a library relative to site-packages, or else to the environment."""
        relative = re.sub(r".*/(?:site|dist)-packages/", "", path)
        return self.text(relative, _LONGEST_NAME).removeprefix("$PREFIX/")

    def _is_plumbing(self, file: str) -> bool:
        return file.startswith("<frozen importlib") or Path(file).is_relative_to(self._layout.probe)

    def _frame(self, place: Frame) -> Frame:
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
