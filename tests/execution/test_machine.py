"""The order in which this machine builds environments."""

import contextlib
import threading
from pathlib import Path
from types import SimpleNamespace

from simulation import SCENARIO, lock_of
from torchbisect.execution.executor import Assignment
from torchbisect.execution.machine import MachineExecutor
from torchbisect.model.combination import Combination
from torchbisect.model.errors import UnbuildableError
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked
from torchbisect.model.trial import Trial


class SlowStore:
    """A download ends when the next could have started, and no build ends before all downloads have."""

    root = Path("store")

    def __init__(self, count):
        self.events, self.all_downloaded = [], threading.Barrier(count, timeout=60)

    def has(self, lock):
        return False

    def missing_bytes(self, lock):
        return 0 if f"has {lock.torch}" in self.events else 150e6

    @contextlib.contextmanager
    def use(self, lock, finish):
        self.events.append(f"asks {lock.torch}")
        threading.Event().wait(0.3)
        self.events.append(f"has {lock.torch}")
        self.all_downloaded.wait()
        raise UnbuildableError("enough", "wheel")
        yield

    def cancel(self):
        pass


def test_downloads_take_turns_as_they_are_wanted_and_do_not_wait_for_the_rest_of_a_build():
    versions, store = ("2.9.0", "2.0.0", "2.4.0"), SlowStore(3)
    locker = SimpleNamespace(known_lock=lock_of, lock=lambda combination: Locked(combination, lock_of(combination)))
    runtime = SimpleNamespace(prepare=lambda lock, scenarios: None, finish=None, open=None)
    executor = MachineExecutor(locker, store, runtime, Assignment((SCENARIO,)), (), None, Progress())
    executor.submit([Trial(SCENARIO.id, Combination(version), lean=True) for version in versions])
    executor.completed(None)
    executor.cancel()
    assert store.events == [f"{event} {version}" for version in versions for event in ("asks", "has")]
