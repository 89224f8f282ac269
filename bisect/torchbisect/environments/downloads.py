"""The cache of unpacked packages, which environments link to. No package is fetched twice, by any process."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchbisect.environments.download import downloaded
from torchbisect.environments.slots import Area, Part, Seal, Slot, check, held
from torchbisect.environments.tree import BYTECODE, Tree
from torchbisect.environments.unpacking import BadWheelError, unpack
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.lock import Package
from torchbisect.model.progress import Progress

if TYPE_CHECKING:
    from torchbisect.catalog.catalog import Catalog

_AT_ONCE = 4


@dataclass(frozen=True)
class Cached:
    package: Package
    tree: Tree
    part: Part
    downloaded: bool


@dataclass(frozen=True)
class Downloads:
    """The cache as one build sees it."""

    root: Path
    catalog: "Catalog"
    progress: Progress
    stop: threading.Event

    @contextmanager
    def wheels(self, packages: Sequence[Package]) -> Iterator[Callable[[], list[Cached]]]:
        """Fetch in the background, the largest first. The function waits for them all, or for the first failure."""

        def fetched() -> list[Cached]:
            for future in as_completed(futures.values()):
                future.result()
            return [futures[package].result() for package in packages]

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                futures = {p: pool.submit(self._wheel, p) for p in sorted(packages, key=lambda package: -package.size)}
                yield fetched
            except BaseException:
                self.stop.set()
                raise

    def install_conda(self, packages: Sequence[Package], prefix: Path) -> list[Cached]:
        """Rattler fetches and links in one step, so this does too."""
        from torchbisect.catalog import conda

        slots = {package: Slot.of_package(self.root, package) for package in packages}
        found, missing = [], []
        with ExitStack() as locks:
            # Rattler locks its whole cache too, but a wait in there would look like a stalled download.
            locks.enter_context(held(self.root / "locks" / "rattler", self.stop))
            for package, slot in slots.items():
                with ExitStack() as lock:
                    lock.enter_context(held(slot.work_lock, self.stop))
                    if cached := _find(slot, package):
                        found.append(cached)
                    else:
                        missing.append(package)
                        locks.push(lock.pop_all())
            try:
                conda.install(self.catalog, packages, prefix, self.root / Area.CONDA, stop=self.stop)
                return found + [_seal(slots[package], package) for package in missing]
            except BaseException:
                for package in missing:
                    slots[package].empty()
                raise

    def _wheel(self, package: Package) -> Cached:
        slot = Slot.of_package(self.root, package)
        check(self.stop)
        with held(slot.work_lock, self.stop):
            if cached := _find(slot, package):
                return cached
            try:
                slot.folder.mkdir(parents=True)
                with downloaded(self.catalog, package, slot.folder.parent, self.stop) as file:
                    lacking = unpack(file, slot.folder, self.stop)
                if lacking:
                    # pip installs such a wheel too, so the user's own environment is no different.
                    self.progress.say(f"{package.filename} was published without {lacking[0]!r}, which it lists.")
                return _seal(slot, package)
            except BaseException as error:
                slot.empty()
                if isinstance(error, BadWheelError):
                    raise UnbuildableError(f"{package.filename} cannot be installed: {error}.", "wheel") from None
                raise


def _find(slot: Slot, package: Package) -> Cached | None:
    """The package if it is there and unchanged. Otherwise the slot is left empty."""
    seal = slot.seal()
    if seal and seal.sha256 == package.sha256 and (tree := slot.intact(seal.own)) and _has_bytecode(slot):
        slot.touch()
        return Cached(package, tree, seal.own, downloaded=False)
    slot.empty()
    return None


def _has_bytecode(slot: Slot) -> bool:
    """A seal leaves `__pycache__` out, and tools that tidy a disk delete it, but rattler links every listed file."""
    listing = slot.folder / "info" / "paths.json"
    if slot.area is not Area.CONDA or not listing.is_file():
        return True
    paths = (entry["_path"] for entry in json.loads(listing.read_bytes())["paths"])
    return all(os.path.lexists(f"{slot.folder}/{path}") for path in paths if BYTECODE in path)


def _seal(slot: Slot, package: Package) -> Cached:
    tree, part = slot.measure()
    slot.close(Seal(part, sha256=package.sha256))
    return Cached(package, tree, part, downloaded=True)
