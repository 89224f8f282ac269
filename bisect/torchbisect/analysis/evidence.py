"""The results that bear on one question, grouped so that they can be weighed again after every trial."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

from torchbisect.inference.signature import Signature, signature_of
from torchbisect.inference.trust import distrust
from torchbisect.model.combination import Combination
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.model.question import Question
from torchbisect.model.records import Locked, Result, Unbuildable
from torchbisect.model.trial import Observation

_QUOTED_SOURCE = re.compile(r'(?<=File ")([^\n]*)(?:\n(?:\[rank\d+\]: )? {4}[^\n]*)+')


@dataclass(frozen=True, slots=True)
class Sight:
    """An observation, less all that no verdict depends on."""

    untestable: str
    """Why it can be neither good nor bad, whatever the bug is."""
    signature: Signature | None
    import_failed: bool
    matched: bool
    stdout: str
    parent: str
    lean: bool
    failed_test: str
    passed_tests: frozenset[str]


@dataclass(eq=False)
class Sample:
    """The trials of one lock, on one kind of GPU, under one set of switches."""

    switches: tuple[str, ...]
    sights: Counter[Sight] = field(default_factory=Counter)
    observations: list[tuple[Observation, Sight]] = field(default_factory=list)
    seconds: float = 0.0
    forks: int = 0
    lean_broke: bool = False


class Evidence:
    def __init__(self, question: Question) -> None:
        self.question = question
        self.scenario = question.scenarios[0]
        self.locks: dict[Combination, Lock] = {}
        self.unbuildable: dict[Combination, Unbuildable] = {}
        self.samples: dict[tuple[str, str | None, tuple[str, ...]], Sample] = {}
        self.observations: dict[str, Observation] = {}
        self.placeholder_called = False
        self.forks_refused = self.scenario.script is None
        self.fresh_seconds = math.inf
        self.fork_seconds = math.inf
        """The quickest of each kind so far."""
        self._ids: dict[Combination, str] = {}
        self._by_id: dict[str, Lock] = {}
        self._pattern = re.compile(question.criterion.match, re.MULTILINE) if question.criterion.match else None

    def tell(self, result: Result) -> None:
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
        key = (lock, trial.combination.gpu, trial.switches)
        sample = self.samples.get(key) or self.samples.setdefault(key, Sample(trial.switches))
        if trial.lean and (observation.attestation.placeholder or observation.attestation.import_failed):
            sample.lean_broke = True
            self.placeholder_called |= bool(observation.attestation.placeholder)
            return
        sight = self._sight(observation)
        sample.sights[sight] += 1
        sample.observations.append((observation, sight))
        sample.seconds += observation.seconds
        self.forks_refused |= trial.forked and not observation.parent
        if observation.parent:
            sample.forks += 1
            self.fork_seconds = min(self.fork_seconds, observation.seconds)
        elif observation.outcome.ending is not Ending.SKIPPED:
            self.fresh_seconds = min(self.fresh_seconds, observation.seconds)

    def _sight(self, observation: Observation) -> Sight:
        outcome = observation.outcome
        untestable = distrust(observation, self._by_id[observation.lock], self.scenario) or ""
        if outcome.ending is Ending.SKIPPED:
            untestable = untestable or outcome.message or "the scenario cannot test here (exit 125)"
        signature = signature_of(outcome)
        return Sight(
            untestable,
            signature,
            observation.attestation.import_failed,
            self._pattern is not None and any(map(self._pattern.search, _searched(outcome, signature))),
            outcome.stdout if self.question.criterion.compare else "",
            observation.parent,
            observation.trial.lean,
            self._failed_test(outcome),
            frozenset(check.name for check in outcome.checks if check.ending is Ending.PASSED),
        )

    def _failed_test(self, outcome: Outcome) -> str:
        """The first that `--match` fits, else the first."""
        failed = [check for check in outcome.checks if check.ending not in {Ending.PASSED, Ending.SKIPPED}]
        fitting = [check for check in failed if self._pattern and self._pattern.search(check.message)]
        return next((check.name for check in fitting or failed), "")

    def switches(self, extra: tuple[str, ...] = ()) -> tuple[str, ...]:
        return tuple(sorted({*self.question.switches, *extra}))

    def sample(self, combination: Combination, extra: tuple[str, ...] = ()) -> Sample | None:
        """Combinations that resolve to one lock share their trials."""
        return self.samples.get((self._ids.get(combination, ""), combination.gpu, self.switches(extra)))

    def touched(self) -> list[Combination]:
        """The combinations that were resolved, or could not be."""
        return [*self.locks, *self.unbuildable]


def _searched(outcome: Outcome, signature: Signature | None) -> tuple[str, ...]:
    """What `--match` looks at. Source that a traceback quotes is left out: it is there whatever the failure is."""
    if signature is None:
        return outcome.stdout, outcome.stderr
    said = (f"{outcome.exception}: {outcome.message}", outcome.signal, signature.kind)
    if outcome.checks:
        return (*said, *(check.message for check in outcome.checks if check.ending is not Ending.SKIPPED))
    printed = (outcome.traceback, outcome.stderr, "" if outcome.exception else outcome.stdout)
    return (*said, *(_QUOTED_SOURCE.sub(r"\1", text) for text in printed))
