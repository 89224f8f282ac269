"""The loop that runs a search's trials, and logs their results.

A search chooses the trials and an executor runs them. A result is a trial's observation, or the outcome of resolving a
combination of versions: its lock (the exact packages, in `Locked`) or an `Unbuildable`. A lean environment leaves out
torch's GPU code.
"""

import time
from typing import cast

from torchbisect.execution.executor import Executor
from torchbisect.execution.locker import Locker
from torchbisect.execution.log import Log
from torchbisect.execution.masking import Secrets
from torchbisect.execution.reuse.fingerprinting import Fingerprinting
from torchbisect.execution.search import Search
from torchbisect.model.combination import Combination
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Record, Result, Unbuildable
from torchbisect.model.trial import Observation


class OutOfTimeError(Exception):
    """Raised when the time that the user allowed for the search has run out."""


class Journal:
    """Writes one command's records to the log, and keeps them in memory with those of earlier commands.

    It masks secrets, fills in the fingerprints of the files that a trial opened, and does not log a lock again.
    """

    def __init__(self, log: Log, fingerprinting: Fingerprinting | None = None, secrets: Secrets | None = None) -> None:
        self._log = log
        self._fingerprinting = fingerprinting
        self._secrets = secrets
        self.records: list[Record] = []
        self._latest: dict[tuple[Combination, bool], Locked | Unbuildable] = {}
        """The last resolution of each combination, apart for its lean and its full environment."""
        for record in log.earlier:
            # A secret in an earlier trial must not reach the report, nor make its failure differ from a new trial's.
            self._remember(secrets.masked(record) if secrets else record)

    def append(self, record: Record) -> bool:
        """Log a record, with its secrets masked. Return False, and log nothing, if it only repeats a known lock.

        After True is returned, `records[-1]` is the record as it was logged.
        """
        if self._secrets:
            record = self._secrets.masked(record)
        if isinstance(record, Locked | Unbuildable) and self._latest.get(_lock_key(record)) == record:
            return False
        if isinstance(record, Observation) and self._fingerprinting:
            record = self._fingerprinting.filled(record)
        # Remember the record before writing it. Were a plan forgotten because the disk refused it, the answer would be
        # drawn from the plan of an earlier command.
        self._remember(record)
        self._log.append(record)
        return True

    def _remember(self, record: Record) -> None:
        self.records.append(record)
        if isinstance(record, Locked | Unbuildable):
            self._latest[_lock_key(record)] = record

    def log_changed_locks(self, locker: Locker) -> None:
        """Resolve every combination in the log again, and log each lock that has changed.

        The required packages, a package index or an `env:PATH` may have changed since the earlier commands.
        """
        combinations = [combination for combination, lean in self._latest if not lean]
        for combination in combinations:
            # `existing` is the path of the user's own environment, given as `env:PATH`.
            if combination.existing and not combination.existing.exists():
                self.append(Unbuildable(combination, f"{combination.existing} is gone", "missing"))
            else:
                self.append(locker.lock(combination))


def _lock_key(record: Locked | Unbuildable) -> tuple[Combination, bool]:
    """Return what a later record must share with this one to replace it: the combination, and whether it is lean."""
    return record.combination, isinstance(record, Locked) and record.lock.lean


def run_search(
    search: Search, executor: Executor, journal: Journal, progress: Progress, deadline: float | None = None
) -> None:
    """Run the trials that a search asks for, and tell it each result, until it asks for none.

    The search must know the journal's records so far. At `deadline`, on the monotonic clock, raise OutOfTimeError.
    """
    while work := search.ask(executor):
        seconds_left = None
        if deadline is not None:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                raise OutOfTimeError
        progress.outlook(work.outlook)
        executor.submit(work.trials, side_by_side=work.side_by_side)
        executor.expect(work.likely_next)
        for result in executor.completed(seconds_left):
            if journal.append(result):
                search.tell(cast(Result, journal.records[-1]))  # As it was logged, without its secrets.
