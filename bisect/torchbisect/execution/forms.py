"""Chooses whether a trial runs in the full or the lean form of its environment.

A lock lists the exact packages of an environment. Its lean form leaves out the GPU's code, and so is far smaller to
download. The store is the folder in which a machine keeps its built environments.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from torchbisect.environments.store.store import Store
from torchbisect.execution.executor import Assignment
from torchbisect.execution.worker import Worker
from torchbisect.model.combination import Combination
from torchbisect.model.errors import InputError, UnbuildableError
from torchbisect.model.hardware import Gpu
from torchbisect.model.lock import Lock
from torchbisect.model.records import Locked, Result, Unbuildable
from torchbisect.model.trial import Observation, Trial
from torchbisect.pytorch.lean.form import lean
from torchbisect.pytorch.lean.lacking import lacked


def lean_form(full: Lock, assignment: Assignment) -> Lock | None:
    """Return the lean form of a lock that suits the assignment's scenarios, or None if the lock has no lean form."""
    return lean(full, any(scenario.compiles for scenario in assignment.scenarios))


def check_lean(combinations: Iterable[Combination], gpus: Sequence[Gpu]) -> None:
    """Refuse `--lean` for trials that need what it leaves out: a GPU, or `combinations` that choose its libraries."""
    if gpus:
        raise InputError("--lean leaves out the GPU's code, and trials here would get a GPU. Add --device cpu.")
    if any(combination.cuda or combination.cudnn for combination in combinations):
        raise InputError("--lean leaves out NVIDIA's libraries, so it cannot go with a choice of CUDA or cuDNN.")


class LeanChooser:
    """Chooses the lean or the full environment for a trial that allows either, by what the store already holds."""

    def __init__(self, store: Store, assignment: Assignment) -> None:
        self._store = store
        self._assignment = assignment
        self._without_lean_form: set[Lock] = set()
        """The full locks whose lean form turned out not to build."""

    def choose(self, trial: Trial, full: Lock) -> Lock:
        """Return the lock that a trial runs in, given the full lock of its combination."""
        if not trial.lean:
            return full
        return self.lean_or_full(full)

    def lean_or_full(self, full: Lock) -> Lock:
        """Return the lean lock if there is one and it saves a download, or `--lean` insists. Else return the full."""
        if full in self._without_lean_form:
            return full
        if not self._assignment.lean_only and self._store.has(full):  # `lean_only` is `--lean`.
            return full
        lock = lean_form(full, self._assignment)
        if lock is None or self._store.refuses(lock):  # It refuses a lean environment that has failed its check here.
            return full
        if self._assignment.lean_only or self._store.has(lock):
            return lock
        if self._store.missing_bytes(lock) < self._store.missing_bytes(full):
            return lock
        return full

    def run(self, worker: Worker, trial: Trial, locked: Locked) -> list[Result]:
        """Run a trial, and return its locks and then its observation. If the lean form does not build, use the full."""
        lock = self.choose(trial, locked.lock)
        if lock.lean:
            try:
                observation = note_what_lean_lacked(worker.run(trial, lock), lock)
            except UnbuildableError:
                self._without_lean_form.add(locked.lock)
            else:
                return [locked, Locked(trial.combination, lock), observation]
        try:
            return [locked, worker.run(trial, locked.lock)]
        except UnbuildableError as error:
            return [Unbuildable(trial.combination, str(error), error.rule)]


def note_what_lean_lacked(observation: Observation, lock: Lock) -> Observation:
    """Return the observation, marked if its trial needed something that the lean lock leaves out.

    A lean environment has placeholders in place of the GPU's libraries, and `attestation.placeholder` names one that
    the trial called. A trial whose error shows that it missed something left out gets the same mark.
    """
    name = observation.attestation.placeholder or lacked(observation.outcome, lock)
    return replace(observation, attestation=replace(observation.attestation, placeholder=name))
