"""The interface between the loop and a search, which chooses the trials to run."""

from dataclasses import dataclass
from typing import Protocol

from torchbisect.model.records import Result
from torchbisect.model.trial import Observation, Trial


class Costs(Protocol):
    """What an executor tells a search about itself, so that the search can prefer trials that start soon."""

    @property
    def slots(self) -> int:
        """How many trials run at once."""

    def slots_for(self, example: Observation) -> int:
        """Return how many trials that need no more than this one did can run at once, if `side_by_side`."""

    def seconds_to_start(self, trial: Trial) -> float:
        """Estimate the seconds until a trial could start: to build its environment, and open a session in it."""


@dataclass(frozen=True)
class Work:
    """The trials that a search wants now. It is false if there are none."""

    trials: list[Trial]
    """The trials, the most useful first."""
    outlook: str
    """A line for the progress display that says what the trials are for, and how much is left."""
    side_by_side: bool = False
    """Whether the trials may take spare cores too. Only for trials to which `Costs.slots_for` gives several slots."""
    likely_next: Trial | None = None
    """The trial that will probably be wanted after these. Its environment may be built meanwhile, but it is not run."""

    def __bool__(self) -> bool:
        return bool(self.trials)


NO_WORK = Work([], "")


class Search(Protocol):
    """Chooses trials from the results so far: the stages of `bisect run`, or the cells of a matrix."""

    def ask(self, costs: Costs) -> Work:
        """Return the trials that are wanted now; none when the search is over.

        A trial stays on the list until its result is told, and stands there once for each repeat that is wanted.
        The executor leaves out those that it is running, starts what it has room for, and prefetches for the next.
        So the list need be no longer than a few times `costs.slots`.
        """

    def tell(self, result: Result) -> None:
        """Take in one result.

        Results come in any order, except that the record of an environment's packages (`Locked`) comes before the
        observations of the trials in that environment.
        """
