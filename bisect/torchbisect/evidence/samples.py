"""Groups the logged trials of one question (one command's search), so that they can be weighed after every trial.

A combination is a choice of versions, and its lock lists the exact packages. A variant is a combination with switches
(run-time settings) and perhaps a payload (a patch or another script). Its trials make a sample.

A trial runs in a fresh process or in a fork of one that has imported torch. Its environment is full, or lean: with
placeholders in place of the GPU's code. A plain trial runs the scenario as the user wrote it, with no payload.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from torchbisect.evidence.summary import Summary, summarize
from torchbisect.model.combination import Combination
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending
from torchbisect.model.plans import Line
from torchbisect.model.question import Question
from torchbisect.model.records import Locked, Record, Unbuildable
from torchbisect.model.trial import Observation, Payload, Variant


@dataclass(eq=False)
class Sample:
    """The trials of one lock, on one kind of GPU, under one set of switches and one payload."""

    number: int
    """Tells it from the other samples, in the order of their first trials."""
    plain: bool
    """Whether it has no payload, and only the question's own switches."""
    summaries: Counter[Summary] = field(default_factory=Counter)
    """How many trials gave each distinct summary, which is all of a trial that a verdict can depend on."""
    observations: list[tuple[Observation, Summary]] = field(default_factory=list)
    seconds: float = 0.0
    """The time of all its trials together."""
    forks: int = 0
    quickest_fork: float = math.inf
    fresh_trials: int = 0
    quickest_fresh: float = math.inf
    """The quickest trial of each kind, in seconds. It is infinite until one has run."""
    lean_broke: bool = False
    """Whether a lean trial called a placeholder or could not import torch, so that only full ones are of use."""
    placeholder_called: bool = False
    """Whether a lean trial called into the GPU's code, which it lacks."""


class Samples:
    """All the locks and trials that bear on one question, with the trials grouped into a `Sample` for each variant.

    It grows through `tell` as a search runs, and holds no verdict: those depend on the bug, which `Evidence` finds.
    """

    def __init__(self, question: Question, records: Iterable[Record] = ()) -> None:
        self.question = question
        self.scenario = question.scenarios[0]
        self.locks: dict[Combination, Lock] = {}
        """The full lock of each combination that resolved."""
        self.unbuildable: dict[Combination, Unbuildable] = {}
        self.observations: dict[str, Observation] = {}
        """By id, in the order in which they were told."""
        self.used_gpu = False
        self.forks_refused = self.scenario.script is None and not question.forks_commands
        """Whether the runtime ran a trial fresh that had asked for a fork. In older logs no command was forked."""
        self.fresh_seconds = math.inf
        self.fork_seconds = math.inf
        """The seconds of the quickest fork so far, as `fresh_seconds` is of the quickest fresh trial."""
        self._full_lock_ids: dict[Combination, str] = {}
        self._locks_by_id: dict[str, Lock] = {}
        self._samples: dict[tuple[str, str | None, tuple[str, ...], Payload | str], Sample] = {}
        """By the id of the full lock, the kind of GPU, the switches, and the payload."""
        for record in records:
            self.tell(record)

    def tell(self, result: Record) -> None:
        """Take in one record of the log. Any that is no lock, refusal or trial of this question is ignored."""
        match result:
            case Locked(combination=combination, lock=lock):
                self._locks_by_id[lock.id] = lock
                if not lock.lean:
                    self.locks[combination] = lock
                    self._full_lock_ids[combination] = lock.id
                    self.unbuildable.pop(combination, None)
            case Unbuildable(combination=combination):
                self.unbuildable[combination] = result
                self.locks.pop(combination, None)
                self._full_lock_ids.pop(combination, None)
            case Observation() if self._is_relevant(result):
                self._observe(result)

    def _is_relevant(self, observation: Observation) -> bool:
        """Whether a trial is new, and ran this question's scenario on its hardware in a known lock."""
        hardware = self.question.hardware
        return (
            observation.trial.scenario == self.scenario.id
            and observation.id not in self.observations
            and observation.lock in self._locks_by_id
            and (not hardware or observation.hardware in hardware)
        )

    def _observe(self, observation: Observation) -> None:
        """Add a trial to its sample."""
        self.observations[observation.id] = observation
        trial = observation.trial
        attestation = observation.attestation  # What was seen inside the trial, such as a `placeholder` that it called.
        # A lean trial joins the sample of the full lock that it stands in for.
        lock = observation.lock
        if trial.lean:
            lock = self._full_lock_ids.get(trial.combination, lock)
        # Older logs have the digest of a `patch` in place of a payload.
        key = (lock, trial.combination.gpu, trial.switches, trial.payload or trial.patch)
        plain = trial.switches == self.question.switches and trial.is_plain
        sample = self._samples.setdefault(key, Sample(len(self._samples), plain))
        if trial.lean and trial.is_plain and (attestation.placeholder or attestation.import_failed):
            sample.lean_broke = True
            sample.placeholder_called |= bool(attestation.placeholder)
            return  # It may have failed only for being lean, so it gets no verdict.
        summary = summarize(observation, self._locks_by_id[observation.lock], self.question)
        sample.summaries[summary] += 1
        sample.observations.append((observation, summary))
        sample.seconds += observation.seconds
        if not trial.payload:
            self._note_how_it_ran(observation, sample)

    def _note_how_it_ran(self, observation: Observation, sample: Sample) -> None:
        """Note whether a trial without a payload used the GPU, whether it was forked, and how long it took."""
        # A trial that died could not say if it used the GPU.
        if observation.hardware.gpu is not None and observation.attestation.used_gpu is not False:
            self.used_gpu = True
        # `forked` says that a fork was asked for, and `parent` that the trial really was one.
        if observation.trial.forked and not observation.parent:
            self.forks_refused = True
        if observation.parent:
            sample.forks += 1
            sample.quickest_fork = min(sample.quickest_fork, observation.seconds)
            self.fork_seconds = min(self.fork_seconds, observation.seconds)
        elif observation.outcome.ending is not Ending.SKIPPED:
            sample.fresh_trials += 1
            sample.quickest_fresh = min(sample.quickest_fresh, observation.seconds)
            self.fresh_seconds = min(self.fresh_seconds, observation.seconds)

    def summary_of(self, observation: Observation) -> Summary | None:
        """Return what a trial's verdict can depend on, even if no sample has it. None if its lock is unknown."""
        lock = self._locks_by_id.get(observation.lock)
        if lock is None:
            return None
        return summarize(observation, lock, self.question)

    def switches(self, variant: Variant) -> tuple[str, ...]:
        """Return all the switches that a variant's trials run under, the question's included."""
        names = {*self.question.switches, *variant.switches}
        if variant.combination.switch:
            names.add(variant.combination.switch)
        return tuple(sorted(names))

    def of(self, variant: Variant) -> Sample | None:
        """Return a variant's sample, or None before its first trial. Combinations with one lock share their sample."""
        combination = variant.combination
        return self._samples.get(
            (self._full_lock_ids.get(combination, ""), combination.gpu, self.switches(variant), variant.payload or "")
        )

    def seen(
        self, combination: Combination | None, switches: tuple[str, ...] = ()
    ) -> list[tuple[Observation, Summary]]:
        """Return the trials of a combination under these further switches, each with its summary."""
        if combination is None:
            return []
        sample = self.of(Variant(combination, switches))
        if sample is None:
            return []
        return sample.observations

    def whole_runs(self, combination: Combination) -> list[tuple[Observation, Summary]]:
        """Return those of a combination's trials that left out no test of a suite, each with its summary."""
        return [(observation, summary) for observation, summary in self.seen(combination) if not summary.only_tests]

    def forms(self, combination: Combination, switches: tuple[str, ...] = ()) -> list[Lock]:
        """Return the full and the lean lock that a combination's trials ran in."""
        lock_ids = dict.fromkeys(observation.lock for observation, _ in self.seen(combination, switches))
        return [self._locks_by_id[lock_id] for lock_id in lock_ids]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples.values())

    def touched(self) -> list[Combination]:
        """Return the combinations that were resolved, or could not be."""
        return [*self.locks, *self.unbuildable]

    def positions(self, line: Line) -> list[int]:
        """Return the indexes of a line's candidates that bisect has tried to resolve, newest first."""
        on_the_line = [combination for combination in self.touched() if combination in line.positions]
        return sorted((line.positions[combination] for combination in on_the_line), reverse=True)
