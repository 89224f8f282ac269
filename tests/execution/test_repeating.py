"""Repeats that run side by side by default."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from simulation import SCENARIO, lock_of
from torchbisect.execution.executor import Assignment
from torchbisect.execution.machine import MachineExecutor
from torchbisect.execution.repeating import RoomForRepeats
from torchbisect.model.combination import Combination
from torchbisect.model.outcome import Attestation, Ending, Outcome
from torchbisect.model.progress import Progress
from torchbisect.model.trial import Observation, Trial

ROOM = RoomForRepeats(at_once=3, memory=12_000)
GOOD, OTHER = (Trial(SCENARIO.id, Combination(version)) for version in ("2.4.1", "2.5.0"))


def observation(trial, ending=Ending.PASSED, seconds=5.0, memory=1000.0):
    return Observation("id", trial, "", Outcome(ending), Attestation(), metrics=(("memory", memory),), seconds=seconds)


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(MachineExecutor, "_run", lambda self, worker, trial: [observation(trial)])
    monkeypatch.setattr(MachineExecutor, "_start_prefetches", lambda self, waiting: None)
    store = SimpleNamespace(root="store", cancel=lambda: None, has=lambda lock: True)
    locker = SimpleNamespace(known_lock=lock_of)
    made = MachineExecutor(locker, store, None, Assignment((SCENARIO,)), (), None, Progress(), ROOM)
    yield made
    made.cancel()


def started(executor, trials, side_by_side=False):
    """Submit once, and return the trials that this started."""
    executor.submit(trials, side_by_side=side_by_side)
    running = executor._running_trials()
    for _ in running:
        executor.completed(None)
    return running


def test_a_trial_runs_alone_until_it_has_passed_and_then_beside_itself(executor):
    assert started(executor, [GOOD] * 5) == [GOOD]
    assert started(executor, [GOOD] * 4) == [GOOD] * 3
    assert executor.slots == 1


def test_no_other_trial_starts_beside_the_repeats(executor):
    started(executor, [GOOD])
    assert started(executor, [GOOD, OTHER, GOOD]) == [GOOD]
    assert started(executor, [OTHER, GOOD, GOOD]) == [OTHER]


def test_fresh_repeats_run_beside_the_forks_that_are_listed_before_them(executor):
    fork = replace(GOOD, forked=True)
    started(executor, [GOOD])
    assert started(executor, [fork, fork, fork, GOOD, OTHER, GOOD]) == [fork, GOOD]


def test_different_trials_take_the_spare_workers_if_their_work_says_so_and_memory_allows(executor):
    assert started(executor, [GOOD, OTHER, GOOD, OTHER], side_by_side=True) == [GOOD, OTHER, GOOD]
    assert executor.slots_for(observation(GOOD, Ending.RAISED)) == 3
    assert executor.slots_for(observation(GOOD, Ending.RAISED, memory=1001.0)) == 1


@pytest.mark.parametrize(
    ("facts", "fits"),
    [
        ({}, True),
        ({"memory": 1001.0}, False),
        ({"seconds": 26.0}, False),
        ({"seconds": 0.2}, False),
        ({"ending": Ending.RAISED}, False),
    ],
)
def test_only_a_pass_with_time_and_memory_to_spare_is_repeated_side_by_side(facts, fits):
    assert ROOM.fits(observation(GOOD, **facts), timeout=300.0) is fits


@pytest.mark.parametrize(("processor_seconds", "fits"), [(5.1, True), (8.0, False)])
def test_a_trial_that_computes_in_threads_is_repeated_alone(processor_seconds, fits):
    passed = replace(observation(GOOD, seconds=5.0), processor_seconds=processor_seconds)
    assert ROOM.fits(passed, timeout=600) is fits
