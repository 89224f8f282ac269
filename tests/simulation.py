"""Simulated histories: a planted bug along invented releases, with a clock that only adds up costs."""

import itertools
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

from msgspec.structs import replace

from torchbisect.evidence.failures.signature import Likeness, likeness
from torchbisect.evidence.metric import evidence_for
from torchbisect.evidence.samples import Samples
from torchbisect.execution.loop import Journal, run_search
from torchbisect.investigation.answer.statement import statement_of
from torchbisect.investigation.lines.finding import read_line
from torchbisect.investigation.planning.asking import question_of
from torchbisect.investigation.planning.scope import Scope
from torchbisect.investigation.replay import replay
from torchbisect.investigation.stage import Tools
from torchbisect.investigation.stages import Investigation
from torchbisect.model.combination import Combination, Source
from torchbisect.model.lock import Indexes, Kind, Lock, Package
from torchbisect.model.options import RunOptions
from torchbisect.model.outcome import Attestation, Ending, Frame, Outcome
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation

SCENARIO = Scenario(id="simulated", name="simulated", folder="", script="simulated.py")
DEFAULTS = question_of(RunOptions(scenario=None, shrink="0"))
PASS = Outcome(Ending.PASSED, 0)


def raised(exception, message, source="step()"):
    frames = (Frame("simulated.py", 3, "<module>", source, own=True),)
    return Outcome(Ending.RAISED, 1, exception=exception, message=message, frames=frames)


BUG = raised("RuntimeError", "planted fault")
TOO_OLD = raised("AttributeError", "module 'torch' has no attribute 'novel'")


def releases(count, rng):
    """Invented versions, one to three to a minor."""
    versions = (f"2.{minor}.{patch}" for minor in itertools.count() for patch in range(rng.choice((1, 2, 2, 3))))
    return list(itertools.islice(versions, count))


def line_of(versions, **options):
    return Line(Purpose.BOUNDARY, "torch", tuple(map(Combination, versions)), **options)


def lock_of(combination, lean=False):
    packages = tuple(Package(name, version, Kind.WHEEL) for name, version in combination.values().items())
    return Lock(combination.torch, Source.PIP, "3.11", packages, lean=lean)


@dataclass
class Machine:
    """Runs trials through `behave(trial) -> Outcome`. Sessions stay open for the three latest environments."""

    behave: object
    environment: float = 40.0
    fresh: float = 4.0
    fork: float = 0.3
    slots: int = 1
    clock: float = 0.0
    built: set = field(default_factory=set)
    parents: dict = field(default_factory=dict)
    log: list = field(default_factory=list)
    expected: list = field(default_factory=list)
    """Each trial that the search named as likely to come next, after the one that was running then."""
    ids: object = field(default_factory=itertools.count)
    metrics: object = None
    resolve: object = lock_of
    can_fork: bool = True
    """If not, a trial that asks for a fork runs fresh."""
    duration: object = None
    """`duration(trial)` is how long a trial would take with no time limit, in place of `fresh` and `fork`."""

    touches: object = None
    """`touches(trial)` is what a lean trial asks about the GPU's code. Without it, trials are not watched."""
    imported: tuple = ()
    """The packages that each trial reports to have imported."""

    def slots_for(self, example):
        return self.slots

    def seconds_to_start(self, trial):
        place = (trial.combination, trial.lean)
        seconds = 0.0 if place in self.built else self.environment
        if trial.forked and self.can_fork and place not in self.parents:
            seconds += max(self.fresh - self.fork, 0.0)  # The parent's import, which is what a fork saves.
        return seconds

    def run(self, asked_for):
        trial = asked_for if self.can_fork else replace(asked_for, forked=False)
        place = (trial.combination, trial.lean)
        results = []
        seconds = self.fork if trial.forked else self.fresh
        outcome = self.behave(trial)
        if self.duration:
            limit = (trial.payload and trial.payload.timeout) or SCENARIO.timeout
            seconds = min(self.duration(trial), limit)
            outcome = Outcome(Ending.TIMED_OUT) if seconds == limit else outcome
        self.clock += self.seconds_to_start(trial) + seconds
        if place not in self.built:
            self.built.add(place)
            results += [
                Locked(trial.combination, self.resolve(trial.combination, lean)) for lean in sorted({False, trial.lean})
            ]
        if trial.forked:
            self.parents[place] = self.parents.pop(place, f"parent{next(self.ids)}")
            if len(self.parents) > 3:
                del self.parents[next(iter(self.parents))]
        observation = Observation(
            id=str(next(self.ids)),
            trial=asked_for,
            lock=self.resolve(*place).id,
            outcome=outcome,
            attestation=Attestation(
                torch=trial.combination.torch,
                packages=tuple((name, trial.combination.value(name)) for name in self.imported),
                touched=self.touches and self.touches(trial),
            ),
            parent=self.parents[place] if trial.forked else "",
            seconds=seconds,
            metrics=self.metrics(trial) if self.metrics else (),
        )
        return [*results, observation]

    def submit(self, trials, side_by_side=False):
        assert len(self.log) < 60_000, "the search does not end"
        self.submitted = trials[: self.slots]

    def expect(self, trial):
        if trial is not None:
            self.expected.append((self.submitted[0], trial))

    def completed(self, timeout):
        return [result for trial in self.submitted for result in self.run(trial)]

    @property
    def observations(self):
        return [record for record in self.log if isinstance(record, Observation)]


def asked(command=False, explain=False, **options):
    scenario = replace(SCENARIO, script=None) if command else SCENARIO
    return replace(DEFAULTS, scenarios=(scenario,), explains=explain, **options)


def prepare(line, machine, question, versions=None, published=(), files=None):
    """An investigation whose records go to the machine's log. `versions` has the releases of each axis."""

    def between(axis, one, other, base):
        low, high = sorted(map(versions[axis].index, (one, other)))
        return versions[axis][low : high + 1]

    planner = SimpleNamespace(
        further=lambda *_, **__: [],
        in_its_day=lambda *_: None,
        from_ends=lambda *_: replace(line, candidates=()),
        scope=Scope(),
        catalog=SimpleNamespace(
            between=between,
            published=lambda axis, base, nvidia: published,
            metadata=lambda *_: None,
            indexes=Indexes(offline=True),
        ),
    )
    tools = Tools(planner, line, SimpleNamespace(gpu=lambda _: None), SimpleNamespace(has=lambda lock: False))
    journal = Journal(SimpleNamespace(earlier=list(machine.log), append=machine.log.append))
    journal.append(question)
    return Investigation(question, tools, journal, Progress(), files), journal


def investigate(line, machine, versions=None, command=False, explain=True, published=(), **options):
    """The log of every stage of `bisect run`. A command is one that cannot be forked."""
    machine.can_fork = machine.can_fork and not command
    investigation, journal = prepare(line, machine, asked(command, explain, **options), versions, published)
    run_search(investigation, machine, journal, Progress())
    return machine.log


def search(line, machine, command=False, **options):
    """The finding along a line that is not explained, in plain counts."""
    log = investigate(line, machine, command=command, explain=False, **options)
    return read_line(line, evidence_for(line, Samples(log[0], log)))


def stated(*logs):
    return statement_of(replay(logs))


def stepped_history(seed, rate, count=32):
    """The same as `history`, but the bug turns certain one to four releases after it began."""
    versions, first_bad, rare = history(seed, rate, count)
    certain = set(versions[min(first_bad + random.Random(seed).randint(1, 4), count - 1) :])
    return versions, first_bad, lambda trial: BUG if trial.combination.torch in certain else rare(trial)


def uneven_history(seed, count=32):
    """A history in which each bad release has a failure rate of its own, from 0.1 to 1."""
    versions, first_bad, _ = history(seed, 1.0, count)
    rng = random.Random(f"uneven {seed}")
    rates = {version: rng.uniform(0.1, 1.0) for version in versions[first_bad:]}
    return versions, first_bad, lambda trial: BUG if rng.random() < rates.get(trial.combination.torch, 0) else PASS


def rising_history(seed, count=32):
    """A history in which the failure rate starts at 0.1, and doubles with each release."""
    versions, first_bad, _ = history(seed, 1.0, count)
    rng = random.Random(f"rising {seed}")
    rates = {version: 0.1 * 2**later for later, version in enumerate(versions[first_bad:])}
    return versions, first_bad, lambda trial: BUG if rng.random() < rates.get(trial.combination.torch, 0) else PASS


def unseen_by_forks(versions, first_bad, behave):
    """Return a history whose bug never shows in a fork."""
    return versions, first_bad, lambda trial: PASS if trial.forked else behave(trial)


def history(seed, rate, count=32):
    """Versions, the position of the first bad one, and a behaviour that fails from there on at `rate`."""
    rng = random.Random(seed)
    versions = releases(count, rng)
    weights = [1.0 if version.endswith(".0") else 0.1 for version in versions[1:]]
    [first_bad] = rng.choices(range(1, count), weights)
    bad = set(versions[first_bad:])
    return versions, first_bad, lambda trial: BUG if trial.combination.torch in bad and rng.random() < rate else PASS


def same_bug(one, other):
    return likeness(one, other) is Likeness.SAME
