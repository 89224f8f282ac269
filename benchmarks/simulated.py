"""Figures from simulated histories with planted bugs, and the driver's own overhead."""

import itertools
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from simulation import (
    BUG,
    PASS,
    SCENARIO,
    Machine,
    asked,
    history,
    line_of,
    prepare,
    rising_history,
    search,
    stepped_history,
    uneven_history,
    unseen_by_forks,
)
from torchbisect.model.combination import Combination
from torchbisect.model.outcome import Outcome
from torchbisect.model.trial import Trial

RELEASES = 32
CONFIDENCE = 0.95


History = tuple[list[str], int, Callable[[Trial], Outcome]]

HISTORIES: dict[str, Callable[[int], History]] = {
    "1": lambda seed: history(seed, 1.0),
    "0.7": lambda seed: history(seed, 0.7),
    "0.5": lambda seed: history(seed, 0.5),
    "0.3": lambda seed: history(seed, 0.3),
    "0.1": lambda seed: history(seed, 0.1),
    "0.5, later 1": lambda seed: stepped_history(seed, 0.5),
    "0.2, later 1": lambda seed: stepped_history(seed, 0.2),
    "0.1, later 1": lambda seed: stepped_history(seed, 0.1),
    "0.1, doubling": rising_history,
    "each its own": uneven_history,
    "0.2, later 1, never in a fork": lambda seed: unseen_by_forks(*stepped_history(seed, 0.2)),
}
"""The kinds of history, by their failure rate. Each makes one from a seed."""

SCENARIOS: dict[str, dict[str, Any]] = {
    "with forks": {},
    "fresh only": {"can_fork": False},
    "slow": {"fresh": 60.0, "fork": 56.0},
}
"""The kinds of scenario, as settings of the simulated machine."""


class Searched(NamedTuple):
    """How one simulated search ended."""

    right: bool | None
    """Whether the reported boundary is the true one, or None if none was reported."""
    confidence: float
    seconds: float


def searched(planted: History, **settings: Any) -> Searched:
    """Search a history between its true ends, on a machine with these settings."""
    versions, first_bad, behave = planted
    machine = Machine(behave, **settings)
    step = search(line_of(versions, good=0, bad=RELEASES - 1), machine, confidence=CONFIDENCE).boundary
    if step is None or step.good is None:
        return Searched(None, 0.0, machine.clock)
    return Searched(step.bad.torch == versions[first_bad], step.confidence, machine.clock)


def calibration(options: Namespace) -> Iterator[str]:
    """Compare, for each kind of history and scenario, how often the boundary is right with what the answers say."""
    for (rate, plant), (scenario, settings) in itertools.product(HISTORIES.items(), SCENARIOS.items()):
        searches = [searched(plant(seed), **settings) for seed in range(options.histories)]
        answers = [search for search in searches if search.right is not None]
        right = statistics.fmean(bool(answer.right) for answer in answers)
        stated = statistics.fmean(answer.confidence for answer in answers)
        seconds = statistics.fmean(search.seconds for search in searches)
        yield (
            f"rate {rate}, {scenario}: {right:.3f} right, {stated:.3f} stated, "
            f"{len(searches) - len(answers)} without a boundary, {seconds:.0f} s"
        )


def bayesect(seed: int, rate: float) -> tuple[bool, float, float]:
    """Whether it is right; its seconds if it keeps every environment, and if it builds one at each move."""
    import numpy as np
    from git_bayesect import Bisector

    versions, first_bad, behave = history(seed, rate, RELEASES)
    machine, newest_first, visited = Machine(behave), versions[::-1], []
    bisector = Bisector(np.ones(RELEASES))
    with np.errstate(all="ignore"):
        while bisector.distribution.max() < CONFIDENCE and len(visited) < 5000:
            visited.append(index := bisector.select())
            *_, observation = machine.run(Trial(SCENARIO.id, Combination(newest_first[index])))
            bisector.record(index, observation.outcome is BUG)
    moves = len(list(itertools.groupby(visited)))
    right = newest_first[int(bisector.distribution.argmax())] == versions[first_bad]
    return right, machine.clock, moves * machine.environment + len(visited) * machine.fresh


def against_bayesect(options: Namespace) -> Iterator[str]:
    seeds = range(min(options.histories, 200))
    for rate in (0.5, 0.3, 0.1):
        answers, _, times = zip(*(searched(history(seed, rate)) for seed in seeds), strict=True)
        right, seconds = answers.count(True) / len(seeds), statistics.mean(times)
        theirs, keeping, moving = map(statistics.mean, zip(*(bayesect(seed, rate) for seed in seeds), strict=True))
        yield (
            f"rate {rate}: bisect {seconds:.0f} s, {right:.1%} right; git_bayesect {theirs:.1%} right, {keeping:.0f} s "
            f"keeping environments (ratio {seconds / keeping:.2f}), {moving:.0f} s rebuilding ({seconds / moving:.2f})"
        )


def overhead(options: Namespace) -> Iterator[str]:
    times = []
    for _ in range(9):
        started = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("bisect"), "--help"], capture_output=True, check=True)
        times.append(time.perf_counter() - started)
    yield f"bisect --help: {statistics.median(times):.3f} s"

    versions = [f"2.{minor}.0" for minor in range(10_000)]
    machine = Machine(lambda trial: BUG if int(trial.combination.torch.split(".")[1]) >= 7_777 else PASS)
    searching, _ = prepare(line_of(versions, good=0, bad=9_999), machine, asked())
    slowest = 0.0
    while True:
        started = time.perf_counter()
        work = searching.ask(machine)
        slowest = max(slowest, time.perf_counter() - started)
        if not work:
            break
        for result in machine.run(work.trials[0]):
            searching.tell(result)
    yield f"the slowest choice among 10,000 combinations: {slowest * 1000:.1f} ms"
