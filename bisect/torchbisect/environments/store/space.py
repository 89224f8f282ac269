"""Measures the store (bisect's cache on disk), and evicts from it to make room.

A slot is the folder of one environment or download, and it is sealed once it is complete. Environments are made of hard
links to downloads, so sizes are added up by part: the files of one slot, or the bytecode that one wheel keeps.
"""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from torchbisect.environments.files.slots import CLAIM, REFUSAL, SEAL, Area, Seal, Slot, SlotFiles, held
from torchbisect.environments.files.tree import BYTECODE
from torchbisect.environments.store.bytecode_size import bytecode_size
from torchbisect.model.errors import MachineryError
from torchbisect.model.variables import CACHE_LIMIT
from torchbisect.readers.sizes import read_size, show_size

_DEFAULT_SHARE_OF_DISK = 0.5


@dataclass(frozen=True)
class SealedSlot:
    """A complete environment or download in the store."""

    slot: Slot
    seal: Seal
    used: float
    """The time of its last use."""
    bytecode: tuple[SlotFiles, ...] = ()
    """What is kept with the wheel that it holds, and with those that it links to."""

    @property
    def parts(self) -> tuple[SlotFiles, ...]:
        """Its own files, the downloads that it links to, and their bytecode."""
        return (self.seal.own, *self.seal.linked, *self.bytecode)


def size_of(slots: Iterable[SealedSlot]) -> int:
    """Return the bytes that these slots take together.

    Each inode counts once: it belongs to one part, even after its download has left the cache.
    """
    distinct_parts = {part for sealed in slots for part in sealed.parts}
    return sum(part.size for part in distinct_parts)


def chosen_limit() -> int | None:
    """Return the limit in bytes that the user has set, if any. Raise InputError if it is not a size."""
    text = CACHE_LIMIT.read().strip()
    if not text:
        return None
    return read_size(text, CACHE_LIMIT.name)


@dataclass(frozen=True)
class StoreSpace:
    """Keeps the store in a folder under its limit, by evicting what was used least recently.

    A running build has a claim: a file that lists the downloads it needs. Those are not evicted, and the room for the
    ones that are still to come counts as taken.
    """

    root: Path

    def items(self) -> list[SealedSlot]:
        """Return every complete environment and download, the least recently used first."""
        stored = []
        for area in Area:
            for seal_file in (self.root / area).glob(f"*{SEAL}"):
                slot = Slot(self.root, area, seal_file.name.removesuffix(SEAL))
                seal = slot.read_seal()
                if not seal or not slot.folder.exists():
                    continue
                try:
                    last_use = seal_file.stat().st_mtime
                except FileNotFoundError:
                    # Another process has just evicted it.
                    continue
                stored.append(SealedSlot(slot, seal, last_use))
        return sorted(_with_bytecode(stored), key=lambda sealed: sealed.used)

    def free(self) -> int:
        """Return the free bytes of the store's disk. The store need not exist yet."""
        folder = self.root
        while not folder.exists():
            folder = folder.parent
        return shutil.disk_usage(folder).free

    def limit(self, size: int) -> int:
        """Return the limit in bytes of a store that now has this size.

        The default is a share of what would be free without the store, so it stays put as the store fills.
        """
        chosen = chosen_limit()
        if chosen is not None:
            return chosen
        return int(_DEFAULT_SHARE_OF_DISK * (size + self.free()))

    @contextmanager
    def claim(self, slot: Slot, needs: Sequence[SlotFiles], stop: threading.Event) -> Iterator[bool]:
        """Make room for a build, and keep the downloads that it needs. Yield whether it fits under the limit.

        The caller holds the slot's work lock. `needs` have estimated sizes, which count until they are sealed.
        """
        try:
            with held(self._lock_file, stop):
                fits = self._make_room(needs)
                slot.claim_file.parent.mkdir(exist_ok=True)
                slot.claim_file.write_bytes(msgspec.json.encode(needs))
            yield fits
        finally:
            slot.claim_file.unlink(missing_ok=True)

    def prune(self, keep: int | None = None) -> None:
        """Remove what killed builds left, then evict until `keep` bytes remain; by default, the limit.

        With `keep=0`, also forget which lean environments (those without GPU code) proved unusable.
        """
        never_set = threading.Event()
        with held(self._lock_file, never_set):
            stored = self._remove_leftovers()
            room = self.limit(size_of(stored)) if keep is None else keep
            self._evict(stored, room, claimed_keys={part.slot for part in self._claimed_parts()})
            if keep == 0:
                for refusal_file in list((self.root / Area.ENVIRONMENTS).glob(f"*{REFUSAL}")):
                    refusal_file.unlink(missing_ok=True)

    @property
    def _lock_file(self) -> Path:
        """Held to make a claim or to evict."""
        return self.root / "locks" / "space"

    def _make_room(self, needs: Sequence[SlotFiles]) -> bool:
        """Evict until these needs and all other claims fit under the limit, and tell whether they now do.

        Raise MachineryError if the needs do not even fit on the disk.
        """
        stored = self._remove_leftovers()
        sealed_keys = {sealed.slot.key for sealed in stored}
        # Builds that need the same download share it, so only the largest estimate of it counts.
        estimates: dict[str, int] = {}
        for part in (*self._claimed_parts(), *needs):
            estimates[part.slot] = max(part.size, estimates.get(part.slot, 0))
        coming_bytes = sum(estimate for key, estimate in estimates.items() if key not in sealed_keys)

        size = size_of(stored)
        room = min(self.limit(size), size + self.free()) - coming_bytes
        remaining = self._evict(stored, room, claimed_keys=set(estimates))

        needed_bytes = sum(part.size for part in needs if part.slot not in sealed_keys)
        free_bytes = self.free()
        if needed_bytes > free_bytes:
            raise MachineryError(
                f"The next environment needs about {show_size(needed_bytes)}, and the disk of {self.root} has "
                f"{show_size(free_bytes)} free. Free some space, or set BISECT_CACHE to a folder on another disk."
            )
        return size_of(remaining) <= room

    def _claimed_parts(self) -> list[SlotFiles]:
        """Return the downloads that the running builds need."""
        parts = []
        for claim_file in (self.root / Area.ENVIRONMENTS).glob(f"*{CLAIM}"):
            try:
                parts += msgspec.json.decode(claim_file.read_bytes(), type=list[SlotFiles])
            except (FileNotFoundError, msgspec.DecodeError):
                continue
        return parts

    def _evict(self, stored: list[SealedSlot], room: int, claimed_keys: set[str]) -> list[SealedSlot]:
        """Remove the least recently used until the rest fits in `room` bytes or must stay. Return that rest."""
        remaining = list(stored)
        busy_keys = set(claimed_keys)
        while size_of(remaining) > room:
            oldest = _oldest_evictable(remaining, busy_keys)
            if oldest is None:
                break
            with _locked_if_idle(oldest.slot) as is_idle:
                if is_idle:
                    oldest.slot.empty()
                    remaining.remove(oldest)
                else:
                    busy_keys.add(oldest.slot.key)
        return remaining

    def _remove_leftovers(self) -> list[SealedSlot]:
        """Remove the claims and the unsealed files that killed builds left. Return what is complete."""
        stored = self.items()
        complete_slots = {sealed.slot for sealed in stored}
        for area in Area:
            if not (self.root / area).is_dir():
                continue
            for name in os.listdir(self.root / area):
                slot = Slot.owning(self.root, area, name)
                if slot in complete_slots and not name.endswith(CLAIM):
                    continue
                # The store makes a lock file for every slot. An entry without one may be the user's, so it stays.
                if slot.work_lock.exists():
                    _clean_up_if_idle(slot)
        return stored


def _with_bytecode(stored: list[SealedSlot]) -> Iterator[SealedSlot]:
    """Yield each slot with the bytecode of its wheels, which no seal covers."""
    by_wheel = {
        sealed.seal.own: SlotFiles(f"{sealed.slot.key}/{BYTECODE}", "", bytecode_size(sealed.slot.folder))
        for sealed in stored
        if sealed.slot.area is Area.WHEELS
    }
    for sealed in stored:
        yield replace(sealed, bytecode=tuple(by_wheel[part] for part in sealed.parts if part in by_wheel))


def _oldest_evictable(stored: list[SealedSlot], busy_keys: set[str]) -> SealedSlot | None:
    """Return the first slot that may go. A download that an environment links to stays: removing it frees nothing."""
    linked_parts = {part for sealed in stored for part in sealed.seal.linked}
    for sealed in stored:
        if sealed.slot.key not in busy_keys and sealed.seal.own not in linked_parts:
            return sealed
    return None


def _clean_up_if_idle(slot: Slot) -> None:
    """Remove a slot's claim, and its files unless they are sealed. A slot that somebody has locked is left alone."""
    with _locked_if_idle(slot) as is_idle:
        if not is_idle:
            return
        slot.claim_file.unlink(missing_ok=True)
        # Its build may have ended since the store was listed, so the seal is read again.
        if not slot.read_seal() or not slot.folder.exists():
            slot.empty()


@contextmanager
def _locked_if_idle(slot: Slot) -> Iterator[bool]:
    """Yield whether nobody works on the slot or uses it. If so, nobody starts to before the block ends."""
    with ExitStack() as locks:
        is_idle = locks.enter_context(held(slot.work_lock, None))
        if is_idle:
            is_idle = locks.enter_context(held(slot.use_lock, None))
        yield is_idle
