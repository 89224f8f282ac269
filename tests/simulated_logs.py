"""Simulated logs, for the tests of tables. No trial behind them was ever run."""

import itertools

from msgspec.structs import replace

from torchbisect.execution.log import Log
from torchbisect.model.combination import Combination
from torchbisect.model.digest import digest
from torchbisect.model.hardware import Gpu, Hardware
from torchbisect.model.library import Library
from torchbisect.model.lock import Kind, Lock, Package
from torchbisect.model.outcome import Attestation, Check, Ending, Outcome
from torchbisect.model.plans import Grid
from torchbisect.model.question import Question
from torchbisect.model.records import Locked, Unbuildable
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Trial

PASSED = Outcome(Ending.PASSED)
SKIPPED = Outcome(Ending.SKIPPED)
P6000 = Gpu("Quadro P6000", "6.1", "460.32")
V100 = Gpu("Tesla V100", "7.0", "460.32")
RTX2080 = Gpu("GeForce RTX 2080", "7.5", "460.32")

_ids = itertools.count()


def raised(message="boom", exception="RuntimeError", **more):
    traceback = f'Traceback (most recent call last):\n  File "repro.py", line 3, in <module>\n{exception}: {message}'
    return Outcome(Ending.RAISED, 1, exception=exception, message=message, **{"traceback": traceback} | more)


def suite(**tests):
    checks = tuple(
        Check(name, ending, "" if ending is Ending.PASSED else f"{name} says no") for name, ending in tests.items()
    )
    return replace(raised("1 failed") if Ending.RAISED in tests.values() else PASSED, checks=checks)


def combination(value):
    return Combination(value) if isinstance(value, str) else value


def release(where):
    return "2.5.1" if where.existing else where.torch


class Simulated:
    """One machine's log."""

    def __init__(self, *names, gpu=None, title="Simulated"):
        self.records, self.locks, self.hardware = [], {}, Hardware("Simulated CPU", gpu)
        self.ask(*names or ["repro"], title=title)

    def ask(self, *names, title="", edition=""):
        self.scenarios = {name: Scenario(f"{edition}{name}-id", name, "", f"{name}.py") for name in names}
        self.records.append(Question(tuple(self.scenarios.values()), title=title))
        return self

    def plan(self, *values, switches=((),), library=None):
        self.records.append(Grid(tuple(map(combination, values)), switches, library))
        return self

    def lock(self, value, build="", **axes):
        where = combination(value)
        build = digest(where, build)
        wheel = Package("torch", release(where), Kind.WHEEL, sha256="ab" * 32, build=build, axis="torch")
        values = {"python": where.python or "3.11", "cuda": where.cuda, "cudnn": where.cudnn} | axes
        lock = Lock(release(where), where.source, packages=(wheel,), **values)
        self.records.append(Locked(where, lock))
        self.locks[where] = lock.id
        return self

    def refuse(self, value, reason="no such build", rule="missing"):
        self.records.append(Unbuildable(combination(value), reason, rule))
        return self

    def run(self, value, *outcomes, name=None, switches=(), lean=False, **fields):
        where = combination(value)
        if where not in self.locks:
            self.lock(where)
        scenario = self.scenarios[name] if name else next(iter(self.scenarios.values()))
        trial = Trial(scenario.id, where, switches, lean=lean)
        usual = {
            "attestation": Attestation(f"{where.python or 3.11}.9", release(where)),
            "hardware": self.hardware,
            "finished": "2026-01-02",
        }
        for outcome in outcomes:
            self.records.append(Observation(str(next(_ids)), trial, self.locks[where], outcome, **usual | fields))
        return self

    def save(self, folder):
        with Log(folder) as log:
            for record in self.records:
                log.append(record)
        return folder


def every_status():
    """One cell of each kind that a matrix has."""
    log = Simulated().plan("2.0.0", "2.1.0", "2.2.0", "2.3.0", "2.4.0", "2.9.0", "2.10.0")
    log.run("2.0.0", PASSED, metrics=(("seconds", 1.5),)).run("2.1.0", raised("bad shape"))
    log.run("2.2.0", PASSED, raised("now and then"), PASSED).run("2.3.0", SKIPPED)
    return log.refuse("2.4.0").refuse("2.9.0", "mylib asks for torch<2.9", "metadata")


def two_libraries(folder):
    """The saved logs of two libraries from an index. One fails on the older torch, and the other excludes it."""
    loose = Simulated("loose").plan("2.3.1", "2.4.1", library=Library("loose", ("numpy",), "0.9"))
    loose.run("2.3.1", raised()).run("2.4.1", PASSED)
    library = Library("strict", ('torch>=2.4; extra == "torch"',), "2.0", ("torch",))
    strict = Simulated("strict").plan("2.3.1", "2.4.1", library=library)
    strict.refuse("2.3.1", "strict[torch] 2.0 needs torch>=2.4", "metadata").run("2.4.1", PASSED)
    return loose.save(folder / "loose"), strict.save(folder / "strict")


def large(scenarios, releases):
    """Each scenario fails in a window of its own."""
    names, versions = [f"case_{n}" for n in range(scenarios)], [f"2.{n}.0" for n in range(releases)]
    log = Simulated(*names).plan(*versions)
    for (row, name), (column, version) in itertools.product(enumerate(names), enumerate(versions)):
        broken = 0 <= column - row % releases < releases // 5
        outcome = raised(f"{name} broke", stderr="a warning\n" * 100) if broken else PASSED
        log.run(version, outcome, name=name, metrics=(("wall", 1 + column / 10), ("memory", 3e8)))
    return log
