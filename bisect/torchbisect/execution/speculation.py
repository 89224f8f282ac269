"""Builds the environment that a search will probably want next, while its present trial is built and run.

A guess is such a build. It is confirmed once the search asks for a trial in its environment, and dropped once the
search expects another. A lock lists the exact packages of an environment, and a lean one leaves out the GPU's code.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from torchbisect.environments.fetching.transfer import in_background
from torchbisect.environments.store.store import Store
from torchbisect.execution.costs import seconds_to_build, seconds_to_open, seconds_unresolved
from torchbisect.execution.forms import LeanChooser
from torchbisect.execution.locker import Locker
from torchbisect.execution.worker import Worker
from torchbisect.model.combination import Combination
from torchbisect.model.errors import BisectError
from torchbisect.model.lock import Lock
from torchbisect.model.records import Locked
from torchbisect.model.trial import Trial

_MOST_BYTES = 400e6
"""The largest download that is risked on a guess. A lean environment's is about half of it."""
_THREADS = 3
"""One each for the open guess, a confirmed one that is still building, and a dropped one that is cleaning up."""
_SECONDS_BETWEEN_POLLS = 0.1


class _Guess(NamedTuple):
    """A build for a trial that the search had not asked for."""

    trial: Trial
    stop: threading.Event
    build: Future[None]


class Speculation:
    """Keeps at most one guess building, and hides it from the estimates by which the search chooses its trials."""

    def __init__(
        self, locker: Locker, store: Store, chooser: LeanChooser, worker: Worker, is_downloading: Callable[[], bool]
    ) -> None:
        """`is_downloading` tells whether an environment that the search has asked for has much left to download."""
        self._locker = locker
        self._store = store
        self._chooser = chooser
        self._worker = worker
        self._is_downloading = is_downloading
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="bisect-guess")
        self._guesses: list[_Guess] = []
        self._open: _Guess | None = None
        """The guess that is neither confirmed nor dropped."""
        self._wanted: set[Combination] = set()
        self._missing_before: dict[Combination, int | None] = {}
        """For each guess that was not confirmed, the bytes that the store lacked before. None if it had no lock."""

    def note_wanted(self, trials: Sequence[Trial]) -> None:
        """Take the trials that the search asks for now. A guess among them is confirmed, and builds on."""
        self._wanted = {trial.combination for trial in trials}
        for combination in self._wanted:
            self._missing_before.pop(combination, None)
        if self._open and self._open.trial.combination in self._wanted:
            self._open = None

    def expect(self, trial: Trial | None) -> None:
        """Drop the open guess unless it is for this trial's environment, and begin to build that. This never waits."""
        if self._open:
            if trial and trial.combination == self._open.trial.combination:
                return
            self._open.stop.set()
            self._open = None
        # The compilation of a user's package takes minutes, and cannot be stopped.
        if trial is None or not trial.lean or trial.combination in self._wanted or self._locker.compiles:
            return
        missing_bytes = None
        if full := self._locker.known_lock(trial.combination):
            lock = self._chooser.choose(trial, full)
            if not self._is_worth_a_guess(lock):
                return
            missing_bytes = self._store.missing_bytes(lock)
        self._missing_before.setdefault(trial.combination, missing_bytes)
        self._guesses = [guess for guess in self._guesses if not guess.build.done()]
        dropped = [guess for guess in self._guesses if guess.stop.is_set()]
        stop = threading.Event()
        self._open = _Guess(trial, stop, self._threads.submit(self._build, trial, stop, dropped))
        self._guesses.append(self._open)

    def seconds_without_the_guess(self, trial: Trial, bytes_a_second: float) -> float | None:
        """Estimate the seconds until a trial could start, had its environment not been guessed. None if it was not.

        A search prefers what starts soon. Were it told the truth, a guess would change which trials it runs.
        """
        if trial.combination not in self._missing_before:
            return None
        missing_bytes = self._missing_before[trial.combination]
        if missing_bytes is None:
            return seconds_unresolved(trial, bytes_a_second)
        if not trial.lean:
            return None  # Only the lean form was guessed.
        return seconds_to_open(trial) + seconds_to_build(missing_bytes, bytes_a_second)

    def stop(self) -> None:
        """Tell every guess to stop, the confirmed ones too."""
        for guess in self._guesses:
            guess.stop.set()

    def join(self) -> None:
        """Wait until the stopped guesses have cleaned up."""
        self._threads.shutdown()

    def _is_worth_a_guess(self, lock: Lock) -> bool:
        """Tell whether an environment has yet to be built, and is small enough to be built in vain."""
        has_full_torch = bool(lock.torch) and not lock.lean
        return not has_full_torch and not self._store.has(lock) and self._store.missing_bytes(lock) <= _MOST_BYTES

    def _build(self, trial: Trial, stop: threading.Event, dropped: Sequence[_Guess]) -> None:
        """Resolve and build a guess, once the `dropped` ones have ended and the bandwidth is free.

        Whatever goes wrong is met again, and reported, if the trial itself runs.
        """
        with suppress(BisectError):
            locked = in_background(lambda: self._locker.lock(trial.combination), stop)
            if not isinstance(locked, Locked):
                return
            while self._is_downloading() or not all(guess.build.done() for guess in dropped):
                if stop.wait(_SECONDS_BETWEEN_POLLS):
                    return
            lock = self._chooser.choose(trial, locked.lock)
            if not stop.is_set() and self._is_worth_a_guess(lock):
                self._worker.prepare_unless_stopped(lock, stop)
