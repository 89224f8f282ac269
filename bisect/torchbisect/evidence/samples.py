"""The results that bear on one question, grouped so that they can be weighed again after every trial."""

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
    plain: bool
    """Whether it has no payload, and only the question's own switches."""
    summaries: Counter[Summary] = field(default_factory=Counter)
    observations: list[tuple[Observation, Summary]] = field(default_factory=list)
    seconds: float = 0.0
    forks: int = 0
    quickest_fork: float = math.inf
    fresh_trials: int = 0
    quickest_fresh: float = math.inf
    lean_broke: bool = False


class Samples:
    def __init__(self, question: Question, records: Iterable[Record] = ()) -> None:
        self.question = question
        self.scenario = question.scenarios[0]
        self.locks: dict[Combination, Lock] = {}
        self.unbuildable: dict[Combination, Unbuildable] = {}
        self.observations: dict[str, Observation] = {}
        self.placeholder_called = False
        self.used_gpu = False
        self.forks_refused = self.scenario.script is None and not question.forks_commands
        self.fresh_seconds = math.inf
        self.fork_seconds = math.inf
        """The quickest of each kind so far."""
        self._ids: dict[Combination, str] = {}
        self._by_id: dict[str, Lock] = {}
        self._samples: dict[tuple[str, str | None, tuple[str, ...], Payload | str], Sample] = {}
        for record in records:
            self.tell(record)

    def tell(self, result: Record) -> None:
        match result:
            case Locked(combination=combination, lock=lock):
                self._by_id[lock.id] = lock
                if not lock.lean:
                    self.locks[combination], self._ids[combination] = lock, lock.id
                    self.unbuildable.pop(combination, None)
            case Unbuildable(combination=combination):
                self.unbuildable[combination] = result
                self.locks.pop(combination, None)
                self._ids.pop(combination, None)
            case Observation() if self._bears(result):
                self._observe(result)

    def _bears(self, observation: Observation) -> bool:
        hardware = self.question.hardware
        return (
            observation.trial.scenario == self.scenario.id
            and observation.id not in self.observations
            and observation.lock in self._by_id
            and (not hardware or observation.hardware in hardware)
        )

    def _observe(self, observation: Observation) -> None:
        self.observations[observation.id] = observation
        trial = observation.trial
        lock = self._ids.get(trial.combination, observation.lock) if trial.lean else observation.lock
        key = (lock, trial.combination.gpu, trial.switches, trial.payload or trial.patch)
        plain = trial.switches == self.question.switches and trial.is_plain
        sample = self._samples.setdefault(key, Sample(len(self._samples), plain))
        if (
            trial.lean
            and trial.is_plain
            and (observation.attestation.placeholder or observation.attestation.import_failed)
        ):
            sample.lean_broke = True
            self.placeholder_called |= bool(observation.attestation.placeholder)
            return
        summary = summarize(observation, self._by_id[observation.lock], self.question)
        sample.summaries[summary] += 1
        sample.observations.append((observation, summary))
        sample.seconds += observation.seconds
        if trial.payload:
            return  # It says nothing of how the scenario itself runs.
        # A trial that died could not say.
        self.used_gpu |= observation.hardware.gpu is not None and observation.attestation.used_gpu is not False
        self.forks_refused |= trial.forked and not observation.parent
        if observation.parent:
            sample.forks += 1
            sample.quickest_fork = min(sample.quickest_fork, observation.seconds)
            self.fork_seconds = min(self.fork_seconds, observation.seconds)
        elif observation.outcome.ending is not Ending.SKIPPED:
            sample.fresh_trials += 1
            sample.quickest_fresh = min(sample.quickest_fresh, observation.seconds)
            self.fresh_seconds = min(self.fresh_seconds, observation.seconds)

    def switches(self, variant: Variant) -> tuple[str, ...]:
        names = {*self.question.switches, *variant.switches}
        if variant.combination.switch:
            names.add(variant.combination.switch)
        return tuple(sorted(names))

    def of(self, variant: Variant) -> Sample | None:
        """Combinations that resolve to one lock share their trials."""
        combination = variant.combination
        return self._samples.get(
            (self._ids.get(combination, ""), combination.gpu, self.switches(variant), variant.payload or "")
        )

    def seen(
        self, combination: Combination | None, switches: tuple[str, ...] = ()
    ) -> list[tuple[Observation, Summary]]:
        sample = combination and self.of(Variant(combination, switches))
        return sample.observations if sample else []

    def forms(self, combination: Combination, switches: tuple[str, ...] = ()) -> list[Lock]:
        """The full and lean locks that its trials ran in."""
        return [self._by_id[lock] for lock in dict.fromkeys(seen.lock for seen, _ in self.seen(combination, switches))]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples.values())

    def touched(self) -> list[Combination]:
        """The combinations that were resolved, or could not be."""
        return [*self.locks, *self.unbuildable]

    def positions(self, line: Line) -> list[int]:
        """Those of a line that there may be trials at, newest first."""
        found = map(line.positions.get, self.touched())
        return sorted((position for position in found if position is not None), reverse=True)
