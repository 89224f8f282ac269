"""The executor for this machine."""

import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from torchbisect.environments.store.store import Store
from torchbisect.execution.costs import bandwidth, seconds_to_build, seconds_to_open, seconds_unresolved
from torchbisect.execution.executor import Assignment, not_running
from torchbisect.execution.forms import Forms
from torchbisect.execution.locker import Locker
from torchbisect.execution.worker import Worker
from torchbisect.model.combination import Combination
from torchbisect.model.environment import Environment
from torchbisect.model.errors import BisectError
from torchbisect.model.hardware import Gpu
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Result, Unbuildable
from torchbisect.model.trial import Observation, Trial
from torchbisect.runtimes.runtime import Runtime

_PREFETCHES = 2
_LARGE_DOWNLOAD = 50e6


class MachineExecutor:
    """A thread for each worker, and some that build the next environments while they run."""

    def __init__(
        self,
        locker: Locker,
        store: Store,
        runtime: Runtime,
        assignment: Assignment,
        gpus: Sequence[Gpu],
        jobs: int | None,
        progress: Progress,
    ) -> None:
        self._locker, self._store, self._assignment = locker, store, assignment
        # Trials that share a GPU take each other's memory, and fail for it.
        devices: Sequence[Gpu | None] = gpus[:jobs] if gpus else [None] * (jobs or 1)
        devices = devices[:1] if assignment.exclusive else devices
        builds: dict[str, Environment] = {}
        self._workers = [Worker(store, runtime, assignment, gpu, progress, builds) for gpu in devices]
        self._threads = ThreadPoolExecutor(len(devices) + _PREFETCHES, thread_name_prefix="bisect")
        self._running: dict[Future[list[Result]], tuple[Worker, Trial]] = {}
        self._ended: queue.SimpleQueue[Future[list[Result]]] = queue.SimpleQueue()
        self._prefetches: dict[tuple[Combination, bool], Future[None]] = {}
        self._fetching: list[Trial] = []
        """The prefetches that have not ended, in the order in which they were wanted."""
        self._builds: list[Observation] = []
        self._forms = Forms(store, assignment)
        self._cancelled = threading.Event()

    @property
    def slots(self) -> int:
        return len(self._workers)

    def setup(self, trial: Trial) -> float:
        full = self._locker.glimpse(trial.combination)
        if full is None:
            return seconds_unresolved(trial, bandwidth(self._builds))
        lock = self._forms.choose(trial, full)
        if any(worker.is_warm(lock, forked=trial.forked) for worker in self._workers):
            return 0.0
        if self._store.has(lock) or (trial.combination, trial.lean) in self._prefetches:
            return seconds_to_open(trial)
        return seconds_to_open(trial) + seconds_to_build(self._store.missing_bytes(lock), bandwidth(self._builds))

    def submit(self, trials: Sequence[Trial]) -> None:
        waiting = not_running(trials, (trial for _, trial in self._running.values()))
        busy = [worker for worker, _ in self._running.values()]
        idle = [worker for worker in self._workers if worker not in busy]
        while waiting and idle:
            trial = waiting.pop(0)
            full = self._locker.glimpse(trial.combination)
            worker = max(idle, key=lambda worker: full is not None and worker.is_warm(self._forms.choose(trial, full)))
            idle.remove(worker)
            future = self._threads.submit(self._run, worker, trial)
            self._running[future] = worker, trial
            future.add_done_callback(self._ended.put)
        if not self._assignment.exclusive:
            self._prefetch(waiting)

    def _prefetch(self, waiting: Sequence[Trial]) -> None:
        """Only lean environments are built two ahead: full ones would crowd each other out of the store."""
        running = {(trial.combination, trial.lean) for _, trial in self._running.values()}
        upcoming = {(trial.combination, trial.lean): trial for trial in waiting}
        ahead = [place for place in upcoming if place not in running][:_PREFETCHES]
        for index, place in enumerate(ahead):
            busy = len(self._fetching)
            if place not in self._prefetches and max(busy, index) < (_PREFETCHES if upcoming[place].lean else 1):
                self._fetching.append(upcoming[place])
                self._prefetches[place] = self._threads.submit(self._fetch, upcoming[place])

    def _run(self, worker: Worker, trial: Trial) -> list[Result]:
        locked = self._locker.lock(trial.combination)
        return [locked] if isinstance(locked, Unbuildable) else self._forms.run(worker, trial, locked)

    def _fetch(self, trial: Trial) -> None:
        """Whatever goes wrong here is met again, and reported, when the trial itself runs."""
        try:
            with suppress(BisectError):
                locked = self._locker.lock(trial.combination)
                # What is wanted first gets the network first, and its imports then overlap the next download.
                while not self._cancelled.wait(0.1) and any(map(self._downloads, self._before(trial))):
                    pass
                if isinstance(locked, Locked) and not self._cancelled.is_set():
                    self._workers[0].prepare(self._forms.choose(trial, locked.lock))
        finally:
            self._fetching.remove(trial)

    def _before(self, trial: Trial) -> list[Trial]:
        fetching = self._fetching.copy()
        return [one for _, one in [*self._running.values()]] + fetching[: fetching.index(trial)]

    def _downloads(self, trial: Trial) -> bool:
        full = self._locker.glimpse(trial.combination)
        return full is None or self._store.missing_bytes(self._forms.choose(trial, full)) > _LARGE_DOWNLOAD

    def completed(self, timeout: float | None) -> list[Result]:
        try:
            future = self._ended.get(timeout=timeout)
        except queue.Empty:
            return []
        del self._running[future]
        results = future.result()
        self._builds += [result for result in results if isinstance(result, Observation) and result.built]
        return results

    def cancel(self) -> None:
        self._cancelled.set()
        work: list[Future[Any]] = [*self._running, *self._prefetches.values()]
        while True:
            # A thread may start a build or a session just after it was told to stop.
            self._store.cancel()
            for worker in self._workers:
                worker.close()
            if all(future.done() for future in work):
                break
            time.sleep(0.05)
        self._threads.shutdown()
