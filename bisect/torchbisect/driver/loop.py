"""The loop that every stage runs in."""

import time
from collections.abc import Callable

from torchbisect.driver.executor import Executor
from torchbisect.driver.locker import Locker
from torchbisect.driver.log import Log
from torchbisect.model.combination import Combination
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Record, Result, Unbuildable
from torchbisect.model.trial import Observation
from torchbisect.search.search import Search


class OutOfTimeError(Exception):
    """The budget is spent."""


class Journal:
    """A log as one command sees it: all its records in order, and no lock written twice."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.records: list[Record] = []
        self._latest: dict[tuple[Combination, bool], Locked | Unbuildable] = {}
        for record in log.earlier:
            self._remember(record)

    def append(self, record: Record) -> bool:
        """Whether it was news."""
        if isinstance(record, Locked | Unbuildable) and self._latest.get(_slot(record)) == record:
            return False
        # If the disk refused a first plan and it were forgotten, the answer would be to an earlier question.
        self._remember(record)
        self._log.append(record)
        return True

    def _remember(self, record: Record) -> None:
        self.records.append(record)
        if isinstance(record, Locked | Unbuildable):
            self._latest[_slot(record)] = record

    def results(self) -> list[Result]:
        return [record for record in self.records if isinstance(record, Locked | Unbuildable | Observation)]

    def refresh(self, locker: Locker) -> None:
        """Resolve again what earlier commands did: the needs, an index or an `env:PATH` may have changed since."""
        for combination in [combination for combination, lean in self._latest if not lean]:
            if combination.existing and not combination.existing.exists():
                self.append(Unbuildable(combination, f"{combination.existing} is gone", "missing"))
            else:
                self.append(locker.lock(combination))


def _slot(record: Locked | Unbuildable) -> tuple[Combination, bool]:
    return record.combination, isinstance(record, Locked) and record.lock.lean


def run_stage(
    search: Search,
    executor: Executor,
    journal: Journal,
    progress: Progress,
    *,
    deadline: float | None = None,
    watch: Callable[[Result], None] = lambda result: None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """`deadline` is on the monotonic clock. `watch` sees each new result; `check` may refuse to go on."""
    for result in journal.results():
        search.tell(result)
    while trials := search.ask(executor):
        check()
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise OutOfTimeError
        progress.outlook(search.outlook())
        executor.submit(trials)
        for result in executor.completed(left):
            if journal.append(result):
                search.tell(result)
                watch(result)
