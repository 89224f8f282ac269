"""The executor that runs trials on this machine.

A lock lists the exact packages of an environment, and the store keeps the built environments. A prefetch builds an
environment in the background before its trial starts. A repeat is another run of a trial that has run before.

A worker runs one trial at a time, in a session: a sandbox that stays open for the next trial in its environment. A lean
environment leaves out the GPU's code. A plain trial runs the scenario as the user wrote it, with no patch or
instrument.
"""

import dataclasses
import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from torchbisect.environments.store.store import Store
from torchbisect.execution.costs import bandwidth, seconds_to_build, seconds_to_open, seconds_unresolved
from torchbisect.execution.executor import Assignment, not_running
from torchbisect.execution.forms import LeanChooser
from torchbisect.execution.locker import Locker
from torchbisect.execution.pairing import Pairing, may_have_lacked_room
from torchbisect.execution.repeating import NO_ROOM, RoomForRepeats
from torchbisect.execution.speculation import Speculation
from torchbisect.execution.worker import Worker
from torchbisect.model.combination import Combination
from torchbisect.model.environment import Environment
from torchbisect.model.errors import BisectError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Result, Unbuildable
from torchbisect.model.trial import Observation, Trial
from torchbisect.runtimes.runtime import Runtime

_MOST_PREFETCHES = 2
_LARGE_DOWNLOAD = 50e6
"""A prefetch waits while an environment that is needed sooner has more than these bytes left to download."""
_SECONDS_BETWEEN_POLLS = 0.05
_SECONDS_BETWEEN_OFFERS = 2.0
"""How often the search is asked again while its first trial may get company."""


class _EnvironmentKey(NamedTuple):
    """Names the environment that a trial asks for, before its lock is known."""

    combination: Combination
    lean: bool

    @classmethod
    def of(cls, trial: Trial) -> "_EnvironmentKey":
        """Return the key of the environment that a trial asks for."""
        return cls(trial.combination, trial.lean)


class _Running(NamedTuple):
    """A trial that has started, and the worker that has it."""

    worker: Worker
    trial: Trial
    began: float
    """On the monotonic clock."""


class MachineExecutor:
    """Runs trials here, with a thread for each worker. More threads build the next environments meanwhile.

    `Executor` and `Costs` describe its methods.
    """

    def __init__(
        self,
        locker: Locker,
        store: Store,
        runtime: Runtime,
        assignment: Assignment,
        gpus: Sequence[Gpu],
        jobs: int | None,
        progress: Progress,
        room: RoomForRepeats = NO_ROOM,
    ) -> None:
        """`jobs` is `--jobs`, and `room` says how many repeats this machine can run side by side without it.

        If the assignment is `exclusive`, its trials are timed, and so there is only one worker.
        """
        self._locker = locker
        self._store = store
        self._timeout = min(scenario.timeout for scenario in assignment.scenarios)
        runs_a_command = all(scenario.script is None for scenario in assignment.scenarios)
        self._pairing = Pairing(room, self._timeout, runs_a_command=runs_a_command)
        assignment = dataclasses.replace(assignment, shares_cores=self._pairing.is_possible)
        self._assignment = assignment
        self._chooser = LeanChooser(store, assignment)
        unreported_builds: dict[str, Environment] = {}
        self._workers = [
            Worker(store, runtime, assignment, gpu, progress, unreported_builds)
            for gpu in _devices(gpus, 1 if assignment.exclusive else jobs)
        ]
        self._room = room
        self._spare_workers = [
            Worker(store, runtime, assignment, None, progress, unreported_builds) for _ in range(room.at_once - 1)
        ]
        """Workers for repeats, a pair's second trial, and work that is `side_by_side`."""
        self._repeatable: set[Trial] = set()
        """The trials whose latest run left enough time and memory for repeats to run side by side."""
        self._paired: set[Future[list[Result]]] = set()
        """The running trials that have shared the machine by the rules of `Pairing`."""
        thread_count = len(self._workers) + len(self._spare_workers) + _MOST_PREFETCHES
        self._threads = ThreadPoolExecutor(thread_count, thread_name_prefix="bisect")
        self._running: dict[Future[list[Result]], _Running] = {}
        self._ended: queue.SimpleQueue[Future[list[Result]] | None] = queue.SimpleQueue()
        """The trials that have ended, and None for each prefetch after which a waiting trial may start."""
        self._prefetches: dict[_EnvironmentKey, Future[None]] = {}
        self._fetching: list[Trial] = []
        """The trials whose prefetch has not ended, in the order in which they were wanted."""
        self._builds: list[Observation] = []
        """The observations for which an environment was built, from which the bandwidth is estimated."""
        self._cancelled = threading.Event()
        self._speculation = Speculation(locker, store, self._chooser, self._workers[0], self._is_downloading)

    @property
    def slots(self) -> int:
        """The number of different trials that run at once."""
        return 2 if self._pairing.is_on else len(self._workers)

    def slots_for(self, example: Observation) -> int:
        """Count the spare workers too, if there is memory for each to run a trial like this one."""
        if self._room.has_memory_for(example):
            return len(self._workers) + len(self._spare_workers)
        return len(self._workers)

    def seconds_to_start(self, trial: Trial) -> float:
        """Estimate the seconds until a trial could start: 0 if a worker has a session open in its environment."""
        unguessed = self._speculation.seconds_without_the_guess(trial, bandwidth(self._builds))
        if unguessed is not None:
            return unguessed
        lock = self._known_lock(trial)
        if lock is None:
            return seconds_unresolved(trial, bandwidth(self._builds))
        if any(worker.is_warm(lock, forked=trial.forked) for worker in self._workers):
            return 0.0
        if self._store.has(lock) or _EnvironmentKey.of(trial) in self._prefetches:
            return seconds_to_open(trial)
        return seconds_to_open(trial) + seconds_to_build(self._store.missing_bytes(lock), bandwidth(self._builds))

    def submit(self, trials: Sequence[Trial], *, side_by_side: bool = False) -> None:
        """Start the waiting trials in order while a worker is free, and prefetch the environments of the next."""
        self._speculation.note_wanted(trials)
        waiting = not_running(trials, self._running_trials())
        for trial in list(waiting):
            worker = self._any_idle_worker(trial) if side_by_side else self._free_worker(trial)
            is_paired = False
            if worker is None:
                worker = self._worker_for_a_pair(trial)
                is_paired = worker is not None
            if worker is None and trial.forked and _as_fresh(trial) in self._repeatable:
                continue  # Quick forks take turns in one sandbox. Fresh repeats behind them need not wait.
            if worker is None:
                break
            waiting.remove(trial)
            future = self._threads.submit(self._run, worker, trial)
            self._running[future] = _Running(worker, trial, time.monotonic())
            if is_paired:
                self._paired.update(self._running)
            future.add_done_callback(self._ended.put)
        if not self._assignment.exclusive:  # A download would disturb a trial that is timed.
            self._start_prefetches(waiting)

    def expect(self, trial: Trial | None) -> None:
        """Build the environment of the likely next trial, if there is a spare core and no trial is timed."""
        if self._spare_workers and not self._assignment.exclusive:
            self._speculation.expect(trial)

    def completed(self, timeout: float | None) -> list[Result]:
        """Wait up to `timeout` seconds for one trial to end, and return its results, or [] if none has ended.

        The wait also ends when an environment becomes ready for a trial that may run beside the running one.
        """
        if self._pairing.pairs_the_first:
            timeout = min(timeout or _SECONDS_BETWEEN_OFFERS, _SECONDS_BETWEEN_OFFERS)
        try:
            future = self._ended.get(timeout=timeout)
        except queue.Empty:
            return []
        if future is None:
            return []
        trial = self._running.pop(future).trial
        was_paired = future in self._paired
        self._paired.discard(future)
        results = []
        for result in future.result():
            if isinstance(result, Observation):
                self._learn_from(trial, result)
                if was_paired and may_have_lacked_room(result):
                    self._pairing.end()
                    continue  # The search asks for it again, and it then runs alone.
            results.append(result)
        return results

    def cancel(self) -> None:
        """Stop all builds and trials, and wait until their threads have ended."""
        self._cancelled.set()
        self._speculation.stop()
        futures: list[Future[Any]] = [*self._running, *self._prefetches.values()]
        # Again and again, since a thread may start a build or a session just after it was told to stop.
        while True:
            self._store.cancel()
            for worker in (*self._workers, *self._spare_workers):
                worker.close()
            if all(future.done() for future in futures):
                break
            time.sleep(_SECONDS_BETWEEN_POLLS)
        self._threads.shutdown()
        self._speculation.join()

    def _learn_from(self, trial: Trial, observation: Observation) -> None:
        """Note how fast a trial's environment was built, and whether the trial's repeats may run side by side."""
        if observation.built:
            self._builds.append(observation)
        if trial.is_plain:
            self._pairing.learn_from(observation)
        if trial.is_plain and self._room.fits(observation, self._timeout):
            self._repeatable.add(trial)
        else:
            self._repeatable.discard(trial)

    def _worker_for_a_pair(self, trial: Trial) -> Worker | None:
        """Return a worker that may start a trial beside the one that is running, or None if it has to wait."""
        if len(self._running) != 1:
            return None
        (other,) = self._running.values()
        if not (trial.lean and other.trial.lean):  # Two full environments could crowd each other out of the store.
            return None
        are_plain_and_fresh = all(each.is_plain and not each.forked for each in (trial, other.trial))
        if are_plain_and_fresh and self._pairing.allows(time.monotonic() - other.began):
            return self._any_idle_worker(trial)
        return self._worker_for_a_light_trial(trial) if self._pairing.is_light else None

    def _worker_for_a_light_trial(self, trial: Trial) -> Worker | None:
        """Return an idle worker, unless the trial would need a download, or a fork a second parent."""
        lock = self._known_lock(trial)
        if lock is None or self._store.missing_bytes(lock):
            return None
        if with_parent := self._workers_with_parent(trial):
            return next(iter(self._idle(with_parent)), None)
        return self._any_idle_worker(trial)

    def _workers_with_parent(self, trial: Trial) -> list[Worker]:
        """Return the workers that have, or are starting, a process from which this trial can be forked."""
        lock = self._known_lock(trial) if trial.forked else None
        if lock is None:
            return []
        forking = [
            running.worker
            for running in self._running.values()
            if running.trial.forked and _EnvironmentKey.of(running.trial) == _EnvironmentKey.of(trial)
        ]
        workers = [*self._workers, *self._spare_workers]
        return [worker for worker in workers if worker in forking or worker.is_warm(lock, forked=True)]

    def _idle(self, workers: Sequence[Worker]) -> list[Worker]:
        """Return those of the workers that have no running trial."""
        busy = [running.worker for running in self._running.values()]
        return [worker for worker in workers if worker not in busy]

    def _any_idle_worker(self, trial: Trial) -> Worker | None:
        """Return the idle worker, spare or not, that suits a trial best. None if all are busy."""
        idle = self._idle([*self._workers, *self._spare_workers])
        return self._best_worker(trial, idle) if idle else None

    def _free_worker(self, trial: Trial) -> Worker | None:
        """Return the worker that should start this trial now, or None if it has to wait.

        A spare worker takes only a repeat of what is running, or a fork whose parent it has. While one is busy, no
        other trial starts.
        """
        idle_spares = self._idle(self._spare_workers)
        # Forks and fresh trials of one variant need the same room, so they count as repeats of each other.
        others_are_alike = all(_as_fresh(other) == _as_fresh(trial) for other in self._running_trials())
        is_repeat = others_are_alike and not self._repeatable.isdisjoint({trial, _as_fresh(trial)})
        repeats_are_running = len(idle_spares) < len(self._spare_workers)
        if not is_repeat and repeats_are_running:
            # Nothing is known of what this trial needs, so it does not start beside the repeats.
            return None
        with_parent = self._workers_with_parent(trial) if self._spare_workers else []
        if with_parent and trial not in self._repeatable:
            # A quick fork waits for its parent, since another would have to import everything again.
            may_start = is_repeat or not self._running
            return next(iter(self._idle(with_parent)), None) if may_start else None
        idle = self._idle(self._workers)
        # A spare worker must start a sandbox, which pays only if this very trial, forked or not, was slow enough.
        if is_repeat and trial in self._repeatable:
            idle += idle_spares
        if not idle:
            return None
        return self._best_worker(trial, idle)

    def _known_lock(self, trial: Trial) -> Lock | None:
        """Return the lock that a trial would run in, if that is known without resolving."""
        full = self._locker.known_lock(trial.combination)
        if full is None:
            return None
        return self._chooser.choose(trial, full)

    def _running_trials(self) -> list[Trial]:
        # Iterate over a copy, since a prefetching thread calls this while the main thread changes the dict.
        return [running.trial for running in list(self._running.values())]

    def _best_worker(self, trial: Trial, idle: Sequence[Worker]) -> Worker:
        """Return a worker that has a session open for the trial, or else the first."""
        lock = self._known_lock(trial)
        for worker in idle:
            if lock is not None and worker.is_warm(lock):
                return worker
        return idle[0]

    def _run(self, worker: Worker, trial: Trial) -> list[Result]:
        """In a worker's thread: resolve a trial's packages, run it, and return its results."""
        locked = self._locker.lock(trial.combination)
        if isinstance(locked, Unbuildable):
            return [locked]
        return self._chooser.run(worker, trial, locked)

    def _start_prefetches(self, waiting: Sequence[Trial]) -> None:
        """Begin to build the environments of the next trials."""
        in_use = {_EnvironmentKey.of(trial) for trial in self._running_trials()}
        upcoming = {_EnvironmentKey.of(trial): trial for trial in waiting}
        keys = [key for key in upcoming if key not in in_use]
        for position, key in enumerate(keys[:_MOST_PREFETCHES]):
            # Only lean environments are built two ahead: full ones would crowd each other out of the store.
            limit = _MOST_PREFETCHES if key.lean else 1
            if key not in self._prefetches and position < limit and len(self._fetching) < limit:
                self._fetching.append(upcoming[key])
                self._prefetches[key] = self._threads.submit(self._prefetch, upcoming[key])

    def _prefetch(self, trial: Trial) -> None:
        """Build a trial's environment. Whatever goes wrong is met again, and reported, when the trial itself runs."""
        try:
            with suppress(BisectError):
                locked = self._locker.lock(trial.combination)
                self._wait_for_earlier_downloads(trial)
                if isinstance(locked, Locked) and not self._cancelled.is_set():
                    # Any worker will do, even a busy one: they share the store, and `prepare` opens no session.
                    self._workers[0].prepare(self._chooser.choose(trial, locked.lock))
        finally:
            self._fetching.remove(trial)
            if trial.lean and self._pairing.is_light:
                self._ended.put(None)

    def _wait_for_earlier_downloads(self, trial: Trial) -> None:
        """Wait until no running trial or earlier prefetch has much left to download.

        The environment that is needed first then has the whole bandwidth, and it is installed and used while this
        trial's packages download.
        """
        while not self._cancelled.wait(2 * _SECONDS_BETWEEN_POLLS):
            fetching = self._fetching.copy()
            earlier = self._running_trials() + fetching[: fetching.index(trial)]
            if not any(map(self._has_much_to_download, earlier)):
                return

    def _is_downloading(self) -> bool:
        """Tell whether a running trial or a prefetch has much left to download."""
        return any(map(self._has_much_to_download, [*self._running_trials(), *self._fetching]))

    def _has_much_to_download(self, trial: Trial) -> bool:
        lock = self._known_lock(trial)
        # A trial that is not resolved yet may have everything still to download.
        return lock is None or self._store.missing_bytes(lock) > _LARGE_DOWNLOAD


def _as_fresh(trial: Trial) -> Trial:
    """Return the same trial in a process of its own, and not in a fork."""
    return replace(trial, forked=False)


def _devices(gpus: Sequence[Gpu], jobs: int | None) -> Sequence[Gpu | None]:
    """Return the GPU of each worker, or None for each that has none."""
    if gpus:
        return gpus[:jobs]  # Trials that share a GPU take each other's memory, and fail for it.
    worker_count = jobs or 1
    return [None] * worker_count
