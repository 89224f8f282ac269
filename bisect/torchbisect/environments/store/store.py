"""Where environments are built, kept and checked."""

import errno
import functools
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from torchbisect.catalog.sources import Sources
from torchbisect.environments.fetching.downloads import Downloads
from torchbisect.environments.files.slots import Access, Part, Seal, Slot, check, held
from torchbisect.environments.files.tree import Tree
from torchbisect.environments.store.bytecode import seed_bytecode
from torchbisect.environments.store.installing import Installation, install
from torchbisect.environments.store.space import Space, chosen_limit
from torchbisect.model.environment import Environment
from torchbisect.model.errors import MachineryError, UnbuildableError, disk_full
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.progress import Progress
from torchbisect.model.variables import CACHE, CACHE_LIMIT
from torchbisect.pytorch.lean.form import Piece, is_torch, pieces
from torchbisect.pytorch.lean.proof import FAILED_PROOF
from torchbisect.readers.sizes import show_size

Finish = Callable[[Environment], None]

_GROWTH = {Kind.WHEEL: 2.0, Kind.CONDA: 4.5}
"""Unpacked size over download size. Whole environments measure 1.6 to 1.8 for wheels, and about 4.5 for conda."""
_PIECE_GROWTH = 5
"""The CPU's code packs far better than the GPU's, and a piece is kept packed as well."""
_PATIENCE_SECONDS = 10
_FULL_BYTES = 1 << 20


def store_root() -> Path:
    chosen = CACHE.read()
    return (Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("bisect")).resolve()


class Store:
    """Safe to share between threads, and to use beside other processes."""

    def __init__(self, root: Path, sources: Sources, progress: Progress) -> None:
        chosen_limit()
        self.root = root.resolve()
        self._sources, self._progress, self._space = sources, progress, Space(self.root)
        self._stops: set[threading.Event] = set()
        self._overfull = False

    def has(self, lock: Lock) -> bool:
        return Slot.of_lock(self.root, lock).seal_file.exists()

    def refuses(self, lock: Lock) -> bool:
        """Whether this lean environment has failed its proof here."""
        return Slot.of_lock(self.root, lock).refusal_file.exists()

    def missing_bytes(self, lock: Lock) -> int:
        """How much a build would download."""
        if self.has(lock):
            return 0
        return sum(_to_download(self.root, lock, package) for package in _files(lock))

    def cancel(self) -> None:
        """Stop the builds in progress. Each cleans up, and raises MachineryError in its own thread."""
        for stop in self._stops.copy():
            stop.set()

    @contextmanager
    def use(self, lock: Lock, finish: Finish | None = None) -> Iterator[Environment]:
        """The environment, checked and built if need be. Nothing evicts it before the block ends.

        `finish` runs once for each environment, before it counts as complete.
        """
        stop = threading.Event()
        with ExitStack() as stack:
            stack.callback(self._shrink)
            self._stops.add(stop)
            try:
                environment = stack.enter_context(self._use(lock, finish, stop))
            except OSError as error:
                raise self._explain(error) from error
            finally:
                self._stops.discard(stop)
            yield environment

    @contextmanager
    def _use(self, lock: Lock, finish: Finish | None, stop: threading.Event) -> Iterator[Environment]:
        slot = Slot.of_lock(self.root, lock)
        with ExitStack() as using:
            with ExitStack() as working:
                if not working.enter_context(held(slot.work_lock, None)):
                    with self._progress.doing(f"waiting for another build of {lock.title}"):
                        working.enter_context(held(slot.work_lock, stop))
                with self._remembering_refusal(slot):
                    environment = self._ready(slot, lock, finish, stop)
                using.enter_context(held(slot.use_lock, stop, shared=True))
            yield environment
            slot.touch()

    @contextmanager
    def _remembering_refusal(self, slot: Slot) -> Iterator[None]:
        with suppress(FileNotFoundError):
            raise UnbuildableError(slot.refusal_file.read_text(encoding="utf-8", errors="replace"), FAILED_PROOF)
        try:
            yield
        except UnbuildableError as error:
            if error.rule == FAILED_PROOF:
                slot.refusal_file.write_text(str(error), encoding="utf-8")
                self._progress.say(f"{str(error).rstrip('.')}. The full environment takes its place.")
            raise

    def _ready(self, slot: Slot, lock: Lock, finish: Finish | None, stop: threading.Event) -> Environment:
        seal = slot.seal()
        if seal and slot.intact(seal.own) and all(map(os.path.exists, seal.access.mounts if seal.access else ())):
            if finish and not seal.finished:
                _complete(slot, lock, Installation(seal.linked, 0, seal.access), finish, stop)
            slot.touch()
            return _environment(slot, lock, seal.access)
        if seal:
            self._progress.say(f"A file of the stored {lock.title} is missing or changed. Building it again.")
        self._wait_until_unused(slot, lock, stop)
        started = time.monotonic()
        try:
            slot.empty()
            installation = self._build(slot, lock, finish, stop)
        except BaseException:
            slot.empty()
            raise
        return replace(
            _environment(slot, lock, installation.access),
            built=True,
            build_seconds=time.monotonic() - started,
            downloaded_bytes=installation.downloaded_bytes,
        )

    def _wait_until_unused(self, slot: Slot, lock: Lock, stop: threading.Event) -> None:
        """Trials that lost their files halfway would fail, and be believed."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with held(slot.use_lock, None) as unused:
                if unused:
                    return
            stop.wait(0.1)
            check(stop)
        raise MachineryError(f"The stored {lock.title} was changed while in use. The same command builds it again.")

    def _build(self, slot: Slot, lock: Lock, finish: Finish | None, stop: threading.Event) -> Installation:
        missing = self.missing_bytes(lock)
        name = lock.title if lock.existing else lock.label
        activity = f"building {name}" + (f" ({show_size(missing)} to download)" if missing else "")
        needs = [part for package in _files(lock) for part in _needs(self.root, lock, package)]
        with self._progress.doing(activity), self._space.claim(slot, needs, stop) as fits:
            if not fits and not self._overfull:
                self._overfull = True
                self._progress.say(f"The environments in use exceed the store's limit. {CACHE_LIMIT.name} raises it.")
            slot.prefix.mkdir(parents=True)
            slot.bytecode.mkdir()
            downloads = Downloads(self.root, self._sources, self._progress, stop)
            installation = install(slot, lock, downloads, lambda other: self._use(other, None, stop))
            if finish:
                seed_bytecode(slot, lock, self._space.items())
            check(stop)
            _complete(slot, lock, installation, finish, stop)
        return installation

    def _shrink(self) -> None:
        if self._overfull:
            self._space.prune()

    def _explain(self, error: OSError) -> MachineryError:
        if error.errno in {errno.ENOSPC, errno.EDQUOT}:
            return disk_full(self.root)
        return MachineryError(f"Could not build in the store {self.root}: {error}. BISECT_CACHE chooses its folder.")


def _to_download(root: Path, lock: Lock, package: Package) -> int:
    def cached(piece: str = "") -> bool:
        return os.path.exists(_seal_of(root, package, piece))

    if cached():
        return 0
    if wanted := pieces(lock, package):
        return sum(piece.size(package) for piece in wanted if not cached(piece))
    return package.size - (Piece.CPU.size(package) if is_torch(package) and cached(Piece.CPU) else 0)


def _needs(root: Path, lock: Lock, package: Package) -> list[Part]:
    """The slots that a build may take a package from, each with the room that it is expected to add."""
    sizes = {"": int(package.size * _GROWTH[package.kind])}
    if wanted := pieces(lock, package):
        whole = os.path.exists(_seal_of(root, package, ""))
        sizes = {"": 0} | {piece: 0 if whole else piece.size(package) * _PIECE_GROWTH for piece in wanted}
    elif is_torch(package):
        sizes[Piece.CPU] = 0
    return [Part(Slot.of_package(root, package, piece).key, "", size) for piece, size in sizes.items()]


@functools.lru_cache(maxsize=8192)
def _seal_of(root: Path, package: Package, piece: str) -> str:
    """Making the path costs ten times as much as looking for the file, and a search asks for every candidate."""
    return str(Slot.of_package(root, package, piece).seal_file)


def _files(lock: Lock) -> list[Package]:
    return [package for package in lock.packages if package.kind is not Kind.EXISTING]


def _environment(slot: Slot, lock: Lock, access: Access | None) -> Environment:
    if access is None:
        return Environment(lock, slot.prefix, slot.prefix / "bin" / "python", slot.bytecode)
    mounts = tuple(map(Path, access.mounts))
    return Environment(lock, slot.prefix, Path(access.python), slot.bytecode, mounts, access.variables)


def _complete(slot: Slot, lock: Lock, installation: Installation, finish: Finish | None, stop: threading.Event) -> None:
    if finish:
        if not slot.prefix.stat().st_mode & stat.S_IROTH:
            Tree.read(slot.folder).open_to_all()
        finish(_environment(slot, lock, installation.access))
        # A cancelled `finish` may have returned early.
        check(stop)
        # On a full disk Python leaves bytecode cut short, without a word, and each later import fails on it.
        if Space(slot.root).free() < _FULL_BYTES:
            raise disk_full(slot.root)
    tree, own = slot.measure()
    if name := tree.changed_since(installation.wheels):
        raise MachineryError(f"Something wrote into {name!r} while {lock.title} was being built. Run it again.")
    slot.close(Seal(own, installation.linked, lock=lock, access=installation.access, finished=finish is not None))
