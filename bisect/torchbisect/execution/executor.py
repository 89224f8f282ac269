"""What the loop needs from whatever runs its trials."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from torchbisect.execution.files import FileStore
from torchbisect.execution.search import Costs
from torchbisect.model.records import Result
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Trial


@dataclass(frozen=True)
class Assignment:
    """What all the trials of one command share."""

    scenarios: tuple[Scenario, ...]
    given: Path | None = None
    """The files that `--setup` wrote."""
    exclusive: bool = False
    """Whether trials are timed, so that all run on one machine and nothing else runs beside them."""
    lean_only: bool = False
    """Whether a lean trial stays lean even if the full environment is at hand."""
    files: FileStore = field(default_factory=FileStore)
    """Holds the files of the trials' payloads, and takes those that the trials write back."""


class Executor(Costs, Protocol):
    """Runs the trials that a search asks for, on this machine or on a cluster."""

    def submit(self, trials: Sequence[Trial]) -> None:
        """Take a search's whole list: start those that are not running, as far as there is room."""

    def completed(self, timeout: float | None) -> list[Result]:
        """Wait for a trial to end, and give what has ended: for each its lock, then its observation.

        Raises MachineryError when trying again has not helped.
        """

    def cancel(self) -> None:
        """Stop everything, and leave nothing running. The executor is of no use afterwards."""


def not_running(trials: Sequence[Trial], running: Iterable[Trial]) -> list[Trial]:
    """Return the trials that have yet to start. A trial may be listed several times, once for each repeat."""
    unmatched = Counter(running)
    waiting = []
    for trial in trials:
        if unmatched[trial]:
            unmatched[trial] -= 1
        else:
            waiting.append(trial)
    return waiting
