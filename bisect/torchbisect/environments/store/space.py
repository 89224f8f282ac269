"""How much room the store takes, and what goes when it needs more."""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from torchbisect.environments.files.slots import CLAIM, REFUSAL, SEAL, Area, Part, Seal, Slot, held
from torchbisect.model.errors import MachineryError
from torchbisect.model.variables import CACHE_LIMIT
from torchbisect.readers.sizes import read_size, show_size

_SHARE = 0.5


@dataclass(frozen=True)
class Item:
    slot: Slot
    seal: Seal
    used: float

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.seal.own, *self.seal.linked)


def size_of(items: Iterable[Item]) -> int:
    """Each inode counts once: it belongs to one part, even after its download has left the cache."""
    return sum(part.size for part in {part for item in items for part in item.parts})


def chosen_limit() -> int | None:
    text = CACHE_LIMIT.read().strip()
    return read_size(text, CACHE_LIMIT.name) if text else None


@dataclass(frozen=True)
class Space:
    root: Path

    def items(self) -> list[Item]:
        """Everything complete, the least recently used first."""
        found = []
        for area in Area:
            for file in (self.root / area).glob(f"*{SEAL}"):
                slot = Slot(self.root, area, file.name.removesuffix(SEAL))
                try:
                    if (seal := slot.seal()) and slot.folder.exists():
                        found.append(Item(slot, seal, file.stat().st_mtime))
                except FileNotFoundError:
                    continue
        return sorted(found, key=lambda item: item.used)

    def free(self) -> int:
        return shutil.disk_usage(next(folder for folder in (self.root, *self.root.parents) if folder.exists())).free

    def limit(self, size: int) -> int:
        """The default is a share of what would be free without the store, so it stays put as the store fills."""
        chosen = chosen_limit()
        return int(_SHARE * (size + self.free())) if chosen is None else chosen

    @contextmanager
    def claim(self, slot: Slot, needs: Sequence[Part], stop: threading.Event) -> Iterator[bool]:
        """Make room for a build, and keep the downloads that it needs. Tells whether it fits under the limit.

        The caller holds the slot's work lock. `needs` have estimated sizes, which count until they are sealed.
        """
        file = slot.claim_file
        try:
            with held(self._lock, stop):
                items = self._sweep()
                claims = {part.slot: part.size for part in sorted((*self._claims(), *needs), key=lambda p: p.size)}
                size, sealed = size_of(items), {item.slot.key for item in items}
                coming = sum(estimate for key, estimate in claims.items() if key not in sealed)
                room = min(self.limit(size), size + self.free()) - coming
                items = self._evict(items, room, set(claims))
                own = sum(part.size for part in needs if part.slot not in sealed)
                if own > (free := self.free()):
                    raise MachineryError(
                        f"The next environment needs about {show_size(own)}, and the disk of {self.root} has "
                        f"{show_size(free)} free. Free some space, or set BISECT_CACHE to a folder on another disk."
                    )
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(msgspec.json.encode(needs))
            yield size_of(items) <= room
        finally:
            file.unlink(missing_ok=True)

    def prune(self, keep: int | None = None) -> None:
        """Remove leftovers, then the least recently used until `keep` bytes remain; by default, the limit."""
        with held(self._lock, threading.Event()):
            items = self._sweep()
            room = self.limit(size_of(items)) if keep is None else keep
            self._evict(items, room, {part.slot for part in self._claims()})
            for refusal in list((self.root / Area.ENVIRONMENTS).glob(f"*{REFUSAL}")) if keep == 0 else ():
                refusal.unlink(missing_ok=True)

    @property
    def _lock(self) -> Path:
        return self.root / "locks" / "space"

    def _claims(self) -> list[Part]:
        parts = []
        for file in (self.root / Area.ENVIRONMENTS).glob(f"*{CLAIM}"):
            try:
                parts += msgspec.json.decode(file.read_bytes(), type=list[Part])
            except (FileNotFoundError, msgspec.DecodeError):
                continue
        return parts

    def _evict(self, items: list[Item], room: int, claimed: set[str]) -> list[Item]:
        """Returns what is left. A download that an environment links to stays, since removing it frees nothing."""
        items, busy = list(items), set(claimed)
        while size_of(items) > room:
            linked = {part for item in items for part in item.seal.linked}
            oldest = next((item for item in items if item.slot.key not in busy and item.seal.own not in linked), None)
            if oldest is None:
                break
            with _idle(oldest.slot) as idle:
                if idle:
                    oldest.slot.empty()
                    items.remove(oldest)
                else:
                    busy.add(oldest.slot.key)
        return items

    def _sweep(self) -> list[Item]:
        """Remove what killed builds left. Returns what is complete."""
        items = self.items()
        complete = {item.slot for item in items}
        for area in Area:
            for name in os.listdir(self.root / area) if (self.root / area).is_dir() else ():
                slot = Slot.owning(self.root, area, name)
                # A name that never had a lock is not the store's, and may be the user's.
                if (slot in complete and not name.endswith(CLAIM)) or not slot.work_lock.exists():
                    continue
                with _idle(slot) as idle:
                    if idle:
                        slot.claim_file.unlink(missing_ok=True)
                        if not (slot.seal() and slot.folder.exists()):
                            slot.empty()
        return items


@contextmanager
def _idle(slot: Slot) -> Iterator[bool]:
    """Whether nobody works on the slot or uses it. If so, nobody starts to before the block ends."""
    with ExitStack() as locks:
        yield all(locks.enter_context(held(lock, None)) for lock in (slot.work_lock, slot.use_lock))
