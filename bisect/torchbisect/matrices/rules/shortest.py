"""The shortest rule that tells failing cells from passing ones.

A rule is clauses joined by `or`, and a clause is conditions joined by `and`. Its length counts each condition and
each cell that it gets wrong. Sets of cells are integers, with a bit for each cell.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd
from msgspec import Struct

from torchbisect.matrices.cells.places import is_ordered, value_key

_EXCEPTION = 1.5
"""An exception is longer than one condition, so that an exact rule wins, and shorter than two, so that one stray
failure earns no clause of its own."""
_MAX_CONDITIONS = 5
_MAX_CLAUSES = 4
_BEAM = 24
_COST = {"=": 1.0, ">=": 1.01, "<=": 1.01, "!=": 1.02}
"""Of two conditions that fit alike, the one that claims less about values never run is the shorter."""
_SECOND_BOUND = 0.4
_RANK = 0.001


class Condition(Struct, frozen=True):
    axis: str
    operator: str
    value: str

    def __str__(self) -> str:
        return f"{self.axis} {self.operator} {self.value}"


Clause = tuple[Condition, ...]


class Rule(Struct, frozen=True):
    """Where a scenario fails. A clause with no conditions holds everywhere."""

    clauses: tuple[Clause, ...]
    confounded: tuple[tuple[Condition, Condition], ...] = ()
    """A condition of the rule, and one on another axis that fits the measured cells just as well."""

    def __str__(self) -> str:
        texts = [" and ".join(map(str, clause)) or "always" for clause in self.clauses]
        if len(texts) == 1:
            return texts[0]
        return " or ".join(f"({text})" if len(c) > 1 else text for c, text in zip(self.clauses, texts, strict=True))


def shortest_rule(points: pd.DataFrame, failing: npt.NDArray[np.bool_]) -> tuple[Rule, list[int]]:
    """The rule, and the positions of its exceptions.

    `points` has a row for each measured cell, of which one at least fails, and a column for each axis, in the order
    in which axes should be blamed.
    """
    fails, everything = _bits(failing), (1 << len(points)) - 1
    varying = [axis for axis in map(str, points) if points[axis].nunique() > 1]
    conditions = dict(item for axis in varying for item in _conditions(points[axis], failing))
    free = [axis for index, axis in enumerate(varying) if not any(_follows(points, axis, a) for a in varying[:index])]
    search = _Search({c: cells for c, cells in conditions.items() if c.axis in free}, free, fails, everything)
    # Covering greedily can take a clause that swallows a run of passes, so try one that never does as well.
    clauses = min((search.cover(strictness) for strictness in (len(points), 1)), key=search.length)
    clauses.sort(key=lambda clause: search.covered([clause]) & -search.covered([clause]))
    wrong = search.covered(clauses) ^ fails
    rule = Rule(tuple(map(_readable, clauses)), tuple(_confounded(clauses, conditions, everything)))
    return rule, [index for index, bit in enumerate(reversed(f"{wrong:b}")) if bit == "1"]


def _bits(flags: npt.NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _follows(points: pd.DataFrame, axis: str, leader: str) -> bool:
    """Whether `leader` fixes `axis`, as a torch release fixes its cuDNN. Such an axis was never tested."""
    return len(set(zip(points[leader], points[axis], strict=True))) == points[leader].nunique()


def _conditions(column: "pd.Series[str]", failing: npt.NDArray[np.bool_]) -> Iterator[tuple[Condition, int]]:
    """The conditions on one axis that are worth trying, each with the cells where it holds."""
    axis, fails = str(column.name), _bits(failing)
    codes, values = pd.factorize(column)
    cells = {value: _bits(codes == code) for code, value in enumerate(values)}
    everything = sum(cells.values())
    for value in sorted(cells, key=value_key):
        if cells[value] & fails:
            yield Condition(axis, "=", value), cells[value]
        if cells[value] & ~fails and len(cells) > 2 and not is_ordered(axis, value):
            yield Condition(axis, "!=", value), everything & ~cells[value]
    ordered = sorted((value for value in cells if is_ordered(axis, value)), key=value_key)
    for sign, run in (("<=", ordered), (">=", ordered[::-1])):
        so_far = 0
        for value, beyond in itertools.pairwise(run):
            so_far |= cells[value]
            if cells[value] & fails and cells[beyond] & ~fails:
                yield Condition(axis, sign, value), so_far


class _Search:
    def __init__(self, conditions: Mapping[Condition, int], axes: Sequence[str], fails: int, everything: int) -> None:
        self._conditions, self._fails, self._everything = conditions, fails, everything
        self._costs = {c: _COST[c.operator] + _RANK * axes.index(c.axis) for c in conditions}

    def covered(self, clauses: Sequence[Clause]) -> int:
        return functools.reduce(operator.or_, (_holding(c, self._conditions, self._everything) for c in clauses), 0)

    def length(self, clauses: Sequence[Clause]) -> float:
        return sum(map(self._cost, clauses)) + _EXCEPTION * (self.covered(clauses) ^ self._fails).bit_count()

    def cover(self, strictness: int) -> list[Clause]:
        """Add the best clause for as long as that shortens the rule. A pass inside one weighs `strictness` failures."""
        clauses = [self._best(self._everything, strictness)]
        while len(clauses) < _MAX_CLAUSES and (rest := self._everything & ~self.covered(clauses)) & self._fails:
            longer = [*clauses, self._best(rest, strictness)]
            if self.length(longer) >= self.length(clauses):
                break
            clauses = longer
        return clauses

    def _cost(self, clause: Clause) -> float:
        second_bounds = len(clause) - len({condition.axis for condition in clause})
        return sum(self._costs[condition] for condition in clause) - second_bounds * (1 - _SECOND_BOUND)

    def _best(self, rest: int, strictness: int) -> Clause:
        """A beam search for the clause that does most for the cells that no clause covers yet."""
        fails = rest & self._fails

        def gain(item: tuple[int, Clause], weight: float) -> float:
            caught = (item[0] & fails).bit_count()
            return _EXCEPTION * (caught - weight * (item[0].bit_count() - caught)) - self._cost(item[1])

        best: tuple[int, Clause] = (rest, ())
        beam = [best]
        for _ in range(_MAX_CONDITIONS):
            grown: dict[int, Clause] = {}
            for (cells, clause), (condition, holds) in itertools.product(beam, self._conditions.items()):
                fewer, longer = cells & holds, (*clause, condition)
                if fewer != cells and fewer & fails:
                    grown[fewer] = min(grown.get(fewer, longer), longer, key=self._cost)
            best = max([best, *grown.items()], key=lambda item: gain(item, strictness))
            # A later condition can drop a pass but never regain a failure, so the beam favours what keeps them.
            impure = [item for item in grown.items() if item[0] & ~fails]
            beam = sorted(impure, key=lambda item: -gain(item, fails.bit_count() / rest.bit_count()))[:_BEAM]
        return best[1]


def _holding(clause: Sequence[Condition], conditions: Mapping[Condition, int], everything: int) -> int:
    return functools.reduce(operator.and_, (conditions[condition] for condition in clause), everything)


def _confounded(
    clauses: Sequence[Clause], conditions: Mapping[Condition, int], everything: int
) -> Iterator[tuple[Condition, Condition]]:
    for clause in clauses:
        for condition in _readable(clause):
            others = _holding([other for other in clause if other != condition], conditions, everything)
            rivals: dict[str, Condition] = {}
            for rival, holds in conditions.items():
                # Only a card has a capability, so the two say the same.
                same = rival.axis == condition.axis or {rival.axis, condition.axis} == {"gpu", "card"}
                if not same and others & holds == others & conditions[condition]:
                    rivals.setdefault(rival.axis, rival)
            yield from ((condition, rival) for rival in rivals.values())


def _readable(clause: Clause) -> Clause:
    """Which build and machine first, then the versions, each lower bound before its upper."""
    first = {"source": 0, "gpu": 1, "card": 1, "switches": 2, "torch": 3}
    return tuple(sorted(clause, key=lambda c: (first.get(c.axis, len(first)), c.axis, c.operator == "<=", c.value)))
