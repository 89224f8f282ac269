"""Decides which trials of earlier commands this command may reuse.

Each trial is logged under its scenario's id, which stands for one backend and one state of the files that trials could
read. When either changes, the scenario gets another id and the earlier trials are set aside: they stay in the log, but
no longer count. So whatever reads the log needs only the id to tell which trials count.

A fingerprint is a short text that changes when a file does. A survey is a walk over all that a trial could read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from torchbisect.evidence.matching import was_examined
from torchbisect.execution.reuse.fingerprints import Fingerprints, shown
from torchbisect.execution.reuse.survey import Survey, Surveyor
from torchbisect.model.counting import counted
from torchbisect.model.digest import digest
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.records import Record
from torchbisect.model.scenario import FolderState, Scenario
from torchbisect.model.trial import Observation
from torchbisect.probe.opened import TOO_MANY


def trials_by_backend(records: Iterable[Record]) -> Counter[str]:
    """Count a log's trials for each backend's name."""
    return Counter(record.backend for record in records if isinstance(record, Observation))


class Reuse:
    """Decides which trials of earlier commands count for this one."""

    def __init__(self, records: Iterable[Record], backend: str, surveyor: Surveyor) -> None:
        self._backend = backend
        self._surveyor = surveyor
        self._asked: list[Scenario] = []
        """The scenarios of the earlier commands, oldest first."""
        self._trials: defaultdict[str, list[Observation]] = defaultdict(list)
        self._surveys: dict[str, Survey] = {}
        self._objections: dict[str, str] = {}
        """By an earlier scenario's id: why its trials cannot be reused, or "" if they can."""
        for record in records:
            if isinstance(record, Question):
                self._asked += record.scenarios
            elif isinstance(record, Observation):
                self._trials[record.trial.scenario].append(record)

    def resume(self, scenarios: Sequence[Scenario], progress: Progress) -> tuple[Scenario, ...]:
        """Give each scenario the id of the earlier trials that still count, or else a new one, and say which."""
        resumed = []
        set_aside: Counter[str] = Counter()
        for scenario in scenarios:
            chosen = self._choose_id(scenario)
            state = self._survey(scenario).state
            resumed.append(
                replace(scenario, id=chosen, first_id=scenario.id, backend=self._backend, folder_state=state)
            )
            namesakes = [asked for asked in self._asked if asked.name == scenario.name]
            if not namesakes:
                continue
            last_id = namesakes[-1].id
            if last_id != chosen and self._trials[last_id]:
                reason = self._objections.get(last_id) or "the scenario, its files or its options have changed"
                set_aside[reason] += len(self._trials[last_id])
        for reason, number in set_aside.items():
            progress.describe_earlier_run(f"Setting aside {counted(number, 'trial')} from an earlier run: {reason}.")
        if reused := sum(len(self._trials[scenario.id]) for scenario in resumed):
            progress.describe_earlier_run(
                f"Reusing {counted(reused, 'trial')} from an earlier run; --fresh starts again."
            )
        return tuple(resumed)

    def _survey(self, scenario: Scenario) -> Survey:
        if scenario.folder not in self._surveys:
            earlier = [asked.folder_state for asked in self._asked if asked.folder_state]
            self._surveys[scenario.folder] = self._surveyor.survey(Path(scenario.folder), earlier)
        return self._surveys[scenario.folder]

    def _choose_id(self, scenario: Scenario) -> str:
        """Return the id with the most trials that still count. If there is none, return one without trials."""
        files = Fingerprints(scenario.folder, self._surveyor.mounts)
        # The ids that this scenario has had. `first_id` is the id as it comes from the options, before any is chosen
        # here.
        last_asked = {asked.id: asked for asked in self._asked if scenario.id in (asked.id, asked.first_id)}
        used = [earlier_id for earlier_id in last_asked if self._trials[earlier_id]]
        if not used:
            return scenario.id
        for earlier_id in sorted(used, key=lambda earlier_id: -len(self._trials[earlier_id])):
            self._objections[earlier_id] = self._objection(last_asked[earlier_id], scenario, files)
            if not self._objections[earlier_id]:
                return earlier_id
        # None can be reused. Derive a new id from the files as they are now.
        opened = {name: files.of(name) for earlier_id in used for name, _ in self._opened(earlier_id)}
        state = (opened, self._survey(scenario).state.digest)
        new_ids = (digest(scenario.id, self._backend, state, salt) for salt in count())
        return next(new_id for new_id in new_ids if new_id not in used)

    def _objection(self, earlier: Scenario, scenario: Scenario, files: Fingerprints) -> str:
        """Say why the trials of `earlier` do not count for `scenario`. Return "" if they do."""
        trials = self._trials[earlier.id]
        # A trial whose record names no backend ("") is not held against this one.
        if other_backends := {trial.backend for trial in trials} - {self._backend, ""}:
            return f"the {other_backends.pop()} backend ran them"
        if not all(was_examined(trial.outcome, scenario) for trial in trials):
            return "their output was too long to keep, and was not examined for this question"
        changed = {name for name, fingerprint in self._opened(earlier.id) if files.of(name) != fingerprint}
        if TOO_MANY in changed:  # A trial logs this name in place of a list of files that is too long.
            return "they opened too many files to check"
        if changed:
            # Name a changed file if there is one, since that tells the user more than a changed folder or module.
            name = min(changed, key=lambda name: (name.endswith((".*", "/")), name))
            if name.startswith("$"):  # `$MOUNT0/...` would mean nothing to the user.
                name = files.path(name)
            return f"{shown(name)} has changed"
        # An older log has no survey, so the files' times are compared with the start of its first trial.
        state = earlier.folder_state or FolderState(digest="", taken=min(map(_start_time, trials)))
        return self._survey(scenario).change_since(state, patience=sum(trial.seconds for trial in trials))

    def _opened(self, scenario_id: str) -> set[tuple[str, str]]:
        """Return the files that the trials under an id opened, each with its fingerprint then."""
        return {file for observation in self._trials[scenario_id] for file in observation.opened}


def _start_time(trial: Observation) -> float:
    """Return when a trial began, in seconds since the epoch, or 0 if its record does not say."""
    with suppress(ValueError):
        return datetime.fromisoformat(trial.finished).timestamp() - trial.seconds
    return 0.0
