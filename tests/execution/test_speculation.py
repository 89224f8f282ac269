"""The environment that this machine builds on a guess."""

import contextlib
import threading
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from simulation import SCENARIO, lock_of
from torchbisect.execution import forms
from torchbisect.execution.executor import Assignment
from torchbisect.execution.machine import MachineExecutor
from torchbisect.execution.repeating import NO_ROOM, RoomForRepeats
from torchbisect.model.combination import Combination
from torchbisect.model.errors import MachineryError
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked
from torchbisect.model.trial import Trial

FIRST, SECOND, THIRD = (Trial(SCENARIO.id, Combination(torch), lean=True) for torch in ("2.4.0", "2.5.0", "2.6.0"))
TWO_CORES = RoomForRepeats(at_once=2, memory=1 << 34)


class Shop:
    """A locker and a store, whose builds and trials last until they are stopped."""

    root = Path("store")
    compiles = False
    lean_bytes = 150e6

    def __init__(self):
        self.events, self.stops, self.locks, self.downloaded = [], {}, {}, set()
        self.may_resolve, self.ended = threading.Event(), threading.Event()
        self.may_resolve.set()

    def lock(self, combination):
        self.may_resolve.wait(60)
        return Locked(combination, self.locks.setdefault(combination, lock_of(combination)))

    def known_lock(self, combination):
        return self.locks.get(combination)

    def has(self, lock):
        return False

    def refuses(self, lock):
        return False

    def missing_bytes(self, lock):
        if not lock.lean:
            return 3e9
        return 0 if lock.torch in self.downloaded else self.lean_bytes

    @contextlib.contextmanager
    def use(self, lock, finish, stop):
        self.stops[lock.torch] = stop
        self.downloaded.add(lock.torch)
        self.events.append(f"builds {lock.torch}")
        stop.wait(60)
        time.sleep(0.2)
        self.events.append(f"removed {lock.torch}")
        raise MachineryError("The build was cancelled.")
        yield

    def cancel(self):
        self.ended.set()

    def shows(self, event, seconds=10.0):
        deadline = time.monotonic() + seconds
        while event not in self.events and time.monotonic() < deadline:
            time.sleep(0.01)
        return event in self.events


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def machine(monkeypatch, shop):
    def run(self, worker, trial):
        shop.lock(trial.combination)
        shop.ended.wait(60)
        return []

    def make(room=TWO_CORES):
        made.append(MachineExecutor(shop, shop, None, Assignment((SCENARIO,)), (), None, Progress(), room))
        return made[-1]

    monkeypatch.setattr(MachineExecutor, "_run", run)
    monkeypatch.setattr(forms, "lean", lambda full, compiles: replace(full, lean=True))
    made = []
    yield make
    shop.may_resolve.set()
    for executor in made:
        executor.cancel()


def test_a_guess_waits_for_the_download_of_the_running_trial(machine, shop):
    executor = machine()
    executor.submit([FIRST])
    executor.expect(SECOND)
    assert not shop.shows("builds 2.5.0", seconds=0.3)
    shop.downloaded.add("2.4.0")
    assert shop.shows("builds 2.5.0")


def test_a_wrong_guess_is_removed_before_the_next_begins(machine, shop):
    executor = machine()
    executor.expect(SECOND)
    assert shop.shows("builds 2.5.0")
    executor.expect(SECOND)
    executor.expect(THIRD)
    assert shop.shows("builds 2.6.0")
    assert shop.events == ["builds 2.5.0", "removed 2.5.0", "builds 2.6.0"]


def test_a_right_guess_builds_on_beside_the_next(machine, shop):
    executor = machine()
    executor.expect(SECOND)
    assert shop.shows("builds 2.5.0")
    executor.submit([replace(SECOND, forked=True)])
    executor.expect(THIRD)
    assert shop.shows("builds 2.6.0")
    assert not shop.stops["2.5.0"].is_set()


@pytest.mark.parametrize("was_resolved", [False, True])
def test_a_guess_does_not_make_its_release_look_cheaper_to_the_search(machine, shop, was_resolved):
    executor = machine()
    if was_resolved:
        shop.lock(SECOND.combination)
    before = executor.seconds_to_start(SECOND)
    executor.expect(SECOND)
    assert shop.shows("builds 2.5.0")
    executor.expect(None)
    assert executor.seconds_to_start(SECOND) == before
    executor.submit([SECOND])
    assert executor.seconds_to_start(SECOND) < before


def test_the_exit_does_not_wait_for_a_guess_to_be_resolved(machine, shop):
    shop.may_resolve.clear()
    executor = machine()
    executor.expect(SECOND)
    executor.cancel()
    assert not shop.locks


@pytest.mark.parametrize("obstacle", ["full", "no lean form", "large", "compiles", "one core"])
def test_nothing_costly_is_built_on_a_guess(machine, shop, monkeypatch, obstacle):
    shop.compiles = obstacle == "compiles"
    if obstacle == "large":
        shop.lean_bytes = 1e9
    if obstacle == "no lean form":
        monkeypatch.setattr(forms, "lean", lambda full, compiles: None)
    machine(NO_ROOM if obstacle == "one core" else TWO_CORES).expect(replace(SECOND, lean=obstacle != "full"))
    assert not shop.shows("builds 2.5.0", seconds=0.2)
