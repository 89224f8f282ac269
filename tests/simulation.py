"""Simulated histories: a planted bug along invented releases, with a clock that only adds up costs."""

import itertools
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

from msgspec.structs import replace

from torchbisect.evidence.failures.signature import Likeness, likeness
from torchbisect.evidence.metric import evidence_for
from torchbisect.evidence.samples import Samples
from torchbisect.evidence.statistics.rates import LOWEST_RATE
from torchbisect.execution.loop import Journal, run_search
from torchbisect.investigation.answer.statement import statement_of
from torchbisect.investigation.lines.finding import read_line
from torchbisect.investigation.planning.scope import Scope
from torchbisect.investigation.replay import replay
from torchbisect.investigation.stage import Tools
from torchbisect.investigation.stages import Investigation
from torchbisect.model.combination import Combination, Source
from torchbisect.model.lock import Indexes, Kind, Lock, Package
from torchbisect.model.outcome import Attestation, Ending, Frame, Outcome
from torchbisect.model.plans import Line, Purpose
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.records import Locked
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation

SCENARIO = Scenario(id="simulated", name="simulated", folder="", script="simulated.py")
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
    ids: object = field(default_factory=itertools.count)
    metrics: object = None
    resolve: object = lock_of

    def setup(self, trial):
        place = (trial.combination, trial.lean)
        return self.environment * (place not in self.built) + self.fresh * (trial.forked and place not in self.parents)

    def run(self, trial):
        place = (trial.combination, trial.lean)
        results = []
        seconds = self.fork if trial.forked else self.fresh
        self.clock += self.setup(trial) + seconds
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
            trial=trial,
            lock=self.resolve(*place).id,
            outcome=self.behave(trial),
            attestation=Attestation(torch=trial.combination.torch),
            parent=self.parents[place] if trial.forked else "",
            seconds=seconds,
            metrics=self.metrics(trial) if self.metrics else (),
        )
        return [*results, observation]

    def submit(self, trials):
        assert len(self.log) < 60_000, "the search does not end"
        self.submitted = trials[: self.slots]

    def completed(self, timeout):
        return [result for trial in self.submitted for result in self.run(trial)]

    @property
    def observations(self):
        return [record for record in self.log if isinstance(record, Observation)]


def asked(command=False, explain=False, **options):
    scenario = replace(SCENARIO, script=None) if command else SCENARIO
    return Question((scenario,), command=("--no-explain",) * (not explain), lowest_rate=LOWEST_RATE, **options)


def prepare(line, machine, question, versions=None, published=()):
    """An investigation whose records go to the machine's log. `versions` has the releases of each axis."""

    def between(axis, one, other, base):
        low, high = sorted(map(versions[axis].index, (one, other)))
        return versions[axis][low : high + 1]

    planner = SimpleNamespace(
        further=lambda *_, **__: [],
        from_ends=lambda *_: replace(line, candidates=()),
        scope=Scope(),
        catalog=SimpleNamespace(
            between=between, published=lambda *_: published, metadata=lambda *_: None, indexes=Indexes(offline=True)
        ),
    )
    tools = Tools(planner, line, SimpleNamespace(gpu=lambda _: None), SimpleNamespace(has=lambda lock: False))
    journal = Journal(SimpleNamespace(earlier=[], append=machine.log.append))
    journal.append(question)
    return Investigation(question, tools, journal, Progress()), journal


def investigate(line, machine, versions=None, command=False, explain=True, published=(), **options):
    """The log of every stage of `bisect run`. A command cannot be forked."""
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
