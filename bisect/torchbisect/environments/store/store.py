"""The store: the cache on disk where environments are built, kept and checked.

A `Lock` is the exact packages of an environment. Each environment or download has a slot: a folder, two lock files (one
to work on it, one to use it), and a seal that marks it as complete. A lean environment leaves out torch's GPU code, and
fetches only pieces of the large wheels. Its proof is a check, at the end of its build, that it really works.
"""

import errno
import functools
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import platformdirs
from msgspec import structs

from torchbisect.catalog.sources import PackageSources
from torchbisect.environments.fetching.downloads import Downloads
from torchbisect.environments.files.slots import Access, Seal, Slot, SlotFiles, held, raise_if_cancelled
from torchbisect.environments.files.tree import Tree
from torchbisect.environments.store.bytecode import seed_bytecode
from torchbisect.environments.store.installing import Installation, install
from torchbisect.environments.store.space import StoreSpace, chosen_limit
from torchbisect.model.environment import Environment
from torchbisect.model.errors import MachineryError, UnbuildableError, disk_full
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.progress import Progress
from torchbisect.model.variables import CACHE, CACHE_LIMIT
from torchbisect.pytorch.lean.form import Piece, is_torch, pieces
from torchbisect.pytorch.lean.proof import FAILED_PROOF
from torchbisect.readers.sizes import show_size

Finish = Callable[[Environment], None]
"""The last step of a build, such as the first `import torch`, which the caller runs in its sandbox."""

_GROWTH = {Kind.WHEEL: 2.0, Kind.CONDA: 4.5}
"""Unpacked size over download size. Whole environments measure 1.6 to 1.8 for wheels, and about 4.5 for conda."""
_PIECE_GROWTH = 5
"""Size on disk over download size, for a piece of a torch wheel. It is higher than a whole wheel's because CPU code
compresses better, and because the compressed bytes of a piece are kept too."""
_WHOLE = ""
"""Stands for the whole package, where the name of a piece is expected."""
_PATIENCE_SECONDS = 10
"""How long to wait for the users of a damaged environment to let go of it."""
_POLL_SECONDS = 0.1
_FULL_BYTES = 1 << 20
"""A disk with less than this free counts as full."""


def store_root() -> Path:
    """Return the store's folder: `$BISECT_CACHE`, else `bisect` in the user's cache folder."""
    chosen_folder = CACHE.read()
    if chosen_folder:
        return Path(chosen_folder).expanduser().resolve()
    return platformdirs.user_cache_path("bisect").resolve()


class Store:
    """The cache of environments on disk. `use` gives the one for a lock, and builds it if it is missing or damaged.

    It is safe to share between threads, and to use beside other processes.
    """

    def __init__(self, root: Path, sources: PackageSources, progress: Progress) -> None:
        chosen_limit()  # A limit that cannot be read is refused now, rather than in the middle of a search.
        self.root = root.resolve()
        self._sources = sources
        self._progress = progress
        self._space = StoreSpace(self.root)
        self._stops: set[threading.Event] = set()
        """An event for each build in progress, which cancels it."""
        self._is_over_limit = False
        """Whether what is in use has exceeded the limit. From then on, the end of each use evicts."""

    def has(self, lock: Lock) -> bool:
        """Tell whether this lock's environment has been built. Its files are not checked."""
        return Slot.of_lock(self.root, lock).seal_file.exists()

    def refuses(self, lock: Lock) -> bool:
        """Tell whether this lean environment has failed its proof here."""
        return Slot.of_lock(self.root, lock).refusal_file.exists()

    def missing_bytes(self, lock: Lock) -> int:
        """Return how many bytes a build of this lock would download."""
        if self.has(lock):
            return 0
        return sum(_bytes_to_download(self.root, lock, package) for package in _packages_to_fetch(lock))

    def cancel(self) -> None:
        """Stop the builds in progress. Each cleans up, and raises MachineryError in its own thread."""
        for stop in self._stops.copy():
            stop.set()

    @contextmanager
    def use(
        self, lock: Lock, finish: Finish | None = None, stop: threading.Event | None = None
    ) -> Iterator[Environment]:
        """Yield a lock's environment, checked, and built if need be. Nothing evicts it before the block ends.

        `finish` runs once for each environment, before it counts as complete. Setting `stop` cancels this build alone.
        """
        stop = stop or threading.Event()
        with ExitStack() as stack:
            # This runs last, when the environment has been released and may itself be evicted.
            stack.callback(self._evict_if_over_limit)
            self._stops.add(stop)
            try:
                environment = stack.enter_context(self._use(lock, finish, stop))
            except OSError as error:
                raise self._error_for(error) from error
            finally:
                self._stops.discard(stop)
            yield environment

    @contextmanager
    def adding_to(self, lock: Lock) -> Iterator[bool]:
        """Yield whether an environment in use is finished and intact. If so, what the block adds to it is sealed."""
        slot = Slot.of_lock(self.root, lock)
        with held(slot.work_lock, threading.Event()):
            seal = slot.read_seal()
            if not (seal and seal.finished and slot.intact(seal.own)):
                yield False
                return
            try:
                yield True
            finally:
                slot.write_seal(structs.replace(seal, own=slot.measure()[1]))

    def compiling(self) -> AbstractContextManager[bool]:
        """Wait until nobody else compiles bytecode for the store's wheels, and keep them from it during the block."""
        return held(self.root / "locks" / "compiling", threading.Event())

    @contextmanager
    def _use(self, lock: Lock, finish: Finish | None, stop: threading.Event) -> Iterator[Environment]:
        """Check or build the environment under its work lock, then yield it under its shared use lock."""
        slot = Slot.of_lock(self.root, lock)
        with ExitStack() as using:
            with ExitStack() as working:
                got_lock_at_once = working.enter_context(held(slot.work_lock, None))
                if not got_lock_at_once:
                    with self._progress.doing(f"waiting for another build of {lock.title}"):
                        working.enter_context(held(slot.work_lock, stop))
                with self._remembering_refusal(slot):
                    environment = self._check_or_build(slot, lock, finish, stop)
                # The use lock is taken before the work lock is released, so nothing can evict in between.
                using.enter_context(held(slot.use_lock, stop, shared=True))
            yield environment
            slot.touch()

    @contextmanager
    def _remembering_refusal(self, slot: Slot) -> Iterator[None]:
        """Raise at once if this lean environment has failed its proof before. If it fails it now, record that."""
        with suppress(FileNotFoundError):
            earlier_refusal = slot.refusal_file.read_text(encoding="utf-8", errors="replace")
            raise UnbuildableError(earlier_refusal, FAILED_PROOF)
        try:
            yield
        except UnbuildableError as error:
            if error.rule == FAILED_PROOF:
                slot.refusal_file.write_text(str(error), encoding="utf-8")
                self._progress.say(f"{str(error).rstrip('.')}. The full environment takes its place.")
            raise

    def _check_or_build(self, slot: Slot, lock: Lock, finish: Finish | None, stop: threading.Event) -> Environment:
        """Return the stored environment if it is intact, and else build it anew. A failed build leaves nothing."""
        seal = slot.read_seal()
        if seal and _is_usable(slot, seal):
            # It was built for a caller that had no last step, so this caller's is still to be run.
            if finish and not seal.finished:
                installation = Installation(seal.linked, downloaded_bytes=0, access=seal.access)
                _finish_and_seal(slot, lock, installation, finish, stop)
            slot.touch()
            return _environment_in(slot, lock, seal.access)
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
            _environment_in(slot, lock, installation.access),
            built=True,
            build_seconds=time.monotonic() - started,
            downloaded_bytes=installation.downloaded_bytes,
        )

    def _wait_until_unused(self, slot: Slot, lock: Lock, stop: threading.Event) -> None:
        """Wait until nobody uses the slot, so that it can be emptied. Raise MachineryError if that takes long.

        Trials that lost their files halfway would fail, and be believed.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with held(slot.use_lock, None) as is_unused:
                if is_unused:
                    return
            stop.wait(_POLL_SECONDS)
            raise_if_cancelled(stop)
        raise MachineryError(f"The stored {lock.title} was changed while in use. The same command builds it again.")

    def _build(self, slot: Slot, lock: Lock, finish: Finish | None, stop: threading.Event) -> Installation:
        """Make room, install the lock into the empty slot, finish the environment and seal it."""
        # `label` also names CUDA and cuDNN. Only `title` names the path of the user's own environment.
        name = lock.title if lock.existing else lock.label
        torch = next(filter(is_torch, _packages_to_fetch(lock)), None)
        has_torch = torch is not None and not _bytes_to_download(self.root, lock, torch)
        activity = f"building an environment around the stored {name}" if has_torch else f"building {name}"
        if missing_bytes := self.missing_bytes(lock):
            activity += f" ({show_size(missing_bytes)} to download)"
        needs = []
        for package in _packages_to_fetch(lock):
            needs += _slots_needed(self.root, lock, package)
        with self._progress.doing(activity), self._space.claim(slot, needs, stop) as fits:
            if not fits and not self._is_over_limit:
                self._is_over_limit = True
                self._progress.say(f"The environments in use exceed the store's limit. {CACHE_LIMIT.name} raises it.")
            slot.prefix.mkdir(parents=True)
            slot.bytecode.mkdir()
            downloads = Downloads(self.root, self._sources, self._progress, stop)
            installation = install(
                slot, lock, downloads, lambda other_lock: self._use(other_lock, finish=None, stop=stop)
            )
            if finish:
                # Copy .pyc files from a similar environment, so that the first `import torch` has less to compile.
                seed_bytecode(slot, lock, self._space.items())
            raise_if_cancelled(stop)
            _finish_and_seal(slot, lock, installation, finish, stop)
        return installation

    def _evict_if_over_limit(self) -> None:
        if self._is_over_limit:
            self._space.prune()

    def _error_for(self, error: OSError) -> MachineryError:
        if error.errno in {errno.ENOSPC, errno.EDQUOT}:
            return disk_full(self.root)
        return MachineryError(f"Could not build in the store {self.root}: {error}. BISECT_CACHE chooses its folder.")


def _is_usable(slot: Slot, seal: Seal) -> bool:
    """Tell whether an environment's files are as they were sealed, and an `env:PATH` still has all that it mounts."""
    if not slot.intact(seal.own):
        return False
    return seal.access is None or all(os.path.exists(mount) for mount in seal.access.mounts)


def _bytes_to_download(root: Path, lock: Lock, package: Package) -> int:
    """Return how many bytes of one package a build of this lock would download."""
    if _is_cached(root, package, _WHOLE):
        return 0
    lean_pieces = pieces(lock, package)
    if lean_pieces:
        return sum(piece.size(package) for piece in lean_pieces if not _is_cached(root, package, piece))
    if is_torch(package) and _is_cached(root, package, Piece.CPU):
        # What a lean environment has fetched of this wheel is not fetched again.
        return package.size - Piece.CPU.size(package)
    return package.size


def _slots_needed(root: Path, lock: Lock, package: Package) -> list[SlotFiles]:
    """Return the slots that a build may take a package from, each with the room that it is expected to add.

    A slot with a size of 0 is not going to be filled. It is listed so that it is not evicted, if it is there.
    """
    size_by_piece: dict[str, int] = {}
    lean_pieces = pieces(lock, package)
    if lean_pieces:
        size_by_piece[_WHOLE] = 0
        has_whole_wheel = _is_cached(root, package, _WHOLE)
        for lean_piece in lean_pieces:
            size_by_piece[lean_piece] = 0 if has_whole_wheel else lean_piece.size(package) * _PIECE_GROWTH
    else:
        size_by_piece[_WHOLE] = int(package.size * _GROWTH[package.kind])
        if is_torch(package):
            size_by_piece[Piece.CPU] = 0
    return [
        SlotFiles(slot=Slot.of_package(root, package, piece).key, fingerprint="", size=size)
        for piece, size in size_by_piece.items()
    ]


def _is_cached(root: Path, package: Package, piece: str) -> bool:
    return os.path.exists(_seal_path(root, package, piece))


@functools.lru_cache(maxsize=8192)
def _seal_path(root: Path, package: Package, piece: str) -> str:
    """Return the path of a download's seal.

    It is cached because making it costs ten times as much as looking for the file, and a search asks for every
    candidate.
    """
    return str(Slot.of_package(root, package, piece).seal_file)


def _packages_to_fetch(lock: Lock) -> list[Package]:
    """Return the lock's packages that are files to fetch, which is all but those that an `env:PATH` has."""
    return [package for package in lock.packages if package.kind is not Kind.EXISTING]


def _environment_in(slot: Slot, lock: Lock, access: Access | None) -> Environment:
    """Describe the environment in a slot. `access` is given for an `env:PATH`."""
    if access is None:
        return Environment(lock, slot.prefix, slot.prefix / "bin" / "python", slot.bytecode)
    mounts = tuple(Path(mount) for mount in access.mounts)
    return Environment(lock, slot.prefix, Path(access.python), slot.bytecode, mounts, access.variables)


def _finish_and_seal(
    slot: Slot, lock: Lock, installation: Installation, finish: Finish | None, stop: threading.Event
) -> None:
    """Run `finish` on an installed environment, check that it wrote into no cached wheel, and write the seal."""
    if finish:
        # Under a strict umask, the sandbox's user could not read the files.
        if not slot.prefix.stat().st_mode & stat.S_IROTH:
            Tree.read(slot.folder).open_to_all()
        finish(_environment_in(slot, lock, installation.access))
        # A cancelled `finish` may have returned early.
        raise_if_cancelled(stop)
        # On a full disk Python leaves bytecode cut short, without a word, and each later import fails on it.
        if StoreSpace(slot.root).free() < _FULL_BYTES:
            raise disk_full(slot.root)
    tree, own_part = slot.measure()
    changed_file = tree.changed_since(installation.wheels)
    if changed_file:
        raise MachineryError(f"Something wrote into {changed_file!r} while {lock.title} was being built. Run it again.")
    seal = Seal(own_part, installation.linked, lock=lock, access=installation.access, finished=finish is not None)
    slot.write_seal(seal)
