"""The interface between the loop and an executor, which runs trials on this machine or on a cluster."""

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
    """The folder of the files that `--setup` wrote, which every trial starts with. None without `--setup`."""
    exclusive: bool = False
    """Whether trials are timed, so that all run on one machine and nothing else runs beside them."""
    lean_only: bool = False
    """Whether to use a lean environment (one without the GPU's code) even if the full one is already built."""
    shares_cores: bool = False
    """Whether another trial may come to run beside any of them, on the same cores."""
    files: FileStore = field(default_factory=FileStore)
    """The extra files that go into trials, such as a patch, and the files that trials write back."""


class Executor(Costs, Protocol):
    """Runs the trials that a search asks for, on this machine or on a cluster."""

    def submit(self, trials: Sequence[Trial], *, side_by_side: bool = False) -> None:
        """Take all the trials that a search wants now, and start those not yet running as far as there is room.

        With `side_by_side`, there is room for as many as `slots_for` has said.
        """

    def expect(self, trial: Trial | None) -> None:
        """Take the trial that will probably follow those just submitted, in place of the one expected before.

        Its environment may be built meanwhile. That must not change what `seconds_to_start` says.
        """

    def completed(self, timeout: float | None) -> list[Result]:
        """Wait up to `timeout` seconds for a trial to end, and return the results of those that have ended.

        A `timeout` of None sets no limit. Each trial gives the record of its exact package versions (`Locked`) and then
        its `Observation`, or else one `Unbuildable`. Raise MachineryError when trying again has not helped.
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
