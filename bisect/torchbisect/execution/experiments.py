"""Trials that a stage runs one by one as it plans, each with files that go in and come back."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from torchbisect.execution.loop import Journal, OutOfTimeError
from torchbisect.execution.worker import Worker
from torchbisect.model.digest import digest
from torchbisect.model.lock import Lock
from torchbisect.model.outcome import Ending
from torchbisect.model.progress import Progress
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation, Payload, Trial
from torchbisect.probe.hook import PATCH
from torchbisect.runtimes.session import Exchange
from torchbisect.runtimes.temporary import temporary_folder


class Experiments:
    def __init__(
        self,
        worker: Worker,
        scenario: Scenario,
        journal: Journal,
        progress: Progress,
        area: Path,
        deadline: float | None,
    ) -> None:
        """Their files stay under `area`. `deadline` is the budget's, on the monotonic clock."""
        self._worker, self.scenario, self.journal, self.progress = worker, scenario, journal, progress
        self._area, self._budget, self._deadline = area, deadline, 0.0

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def over_budget(self) -> bool:
        return self._budget is not None and time.monotonic() >= self._budget

    def allow(self, seconds: float) -> None:
        """From now on, as far as the budget goes."""
        self._deadline = min(time.monotonic() + seconds, self._budget or float("inf"))

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with temporary_folder(self._area) as folder:
            folder.mkdir()
            yield folder

    def patched(self, trial: Trial, lock: Lock, patch: str, folder: Path, after: str) -> Observation:
        (folder / PATCH).write_text(patch, encoding="utf-8")
        exchange = Exchange(Payload("patched", after=after), {path.name: path for path in folder.iterdir()}, folder)
        return self._run(replace(trial, patch=digest(patch)), lock, self.scenario, exchange)

    def script(self, trial: Trial, lock: Lock, text: str) -> Observation:
        """Another script in the scenario's place, in a fresh process."""
        with self.folder() as folder:
            (folder / "minimal.py").write_text(text, encoding="utf-8")
            scenario = Scenario(digest(text), "minimal", str(folder), "minimal.py", timeout=self.scenario.timeout)
            return self._run(replace(trial, scenario=scenario.id, forked=False), lock, scenario, None)

    def _run(self, trial: Trial, lock: Lock, scenario: Scenario, exchange: Exchange | None) -> Observation:
        if (left := self.left) <= 0:
            raise OutOfTimeError
        seen = self._worker.experiment(trial, lock, replace(scenario, timeout=min(scenario.timeout, left)), exchange)
        if seen.outcome.ending is Ending.TIMED_OUT and left < scenario.timeout:
            raise OutOfTimeError
        return replace(seen, opened=())
