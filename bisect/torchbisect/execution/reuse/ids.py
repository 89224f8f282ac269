"""Which of a log's trials still count.

A scenario's id names one backend and one state of the files that its trials opened. When either changes the scenario
takes another id, so whatever reads the log needs nothing but the id to tell the trials that count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from torchbisect.execution.reuse.fingerprints import Fingerprints
from torchbisect.model.counting import counted
from torchbisect.model.digest import digest
from torchbisect.model.progress import Progress
from torchbisect.model.question import Question
from torchbisect.model.records import Record
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation
from torchbisect.probe.opened import TOO_MANY


def trials_by_backend(records: Iterable[Record]) -> Counter[str]:
    """Count a log's trials for each backend's name."""
    return Counter(record.backend for record in records if isinstance(record, Observation))


class Reuse:
    def __init__(self, records: Iterable[Record], backend: str, mounts: Sequence[str]) -> None:
        self._backend = backend
        self._mounts = mounts
        self._asked: list[Scenario] = []
        self._trials: defaultdict[str, list[Observation]] = defaultdict(list)
        for record in records:
            if isinstance(record, Question):
                self._asked += record.scenarios
            elif isinstance(record, Observation):
                self._trials[record.trial.scenario].append(record)

    def resume(self, scenarios: Sequence[Scenario], progress: Progress) -> tuple[Scenario, ...]:
        """The scenarios, each under the id of the earlier trials that still count, or else under a new one."""
        resumed = []
        set_aside: defaultdict[str, int] = defaultdict(int)
        for scenario in scenarios:
            files = Fingerprints(scenario.folder, self._mounts)
            chosen = self._id(scenario, files)
            resumed.append(replace(scenario, id=chosen, first_id=scenario.id, backend=self._backend))
            last = next((one for one in reversed(self._asked) if one.name == scenario.name), None)
            if last and last.id != chosen and self._trials[last.id]:
                why = self._objection(last.id, files) if (last.first_id or last.id) == scenario.id else ""
                set_aside[why or "the scenario, its files or its options have changed"] += len(self._trials[last.id])
        for why, number in set_aside.items():
            progress.say(f"Setting aside {counted(number, 'trial')} from an earlier run: {why}.")
        if reused := sum(len(self._trials[scenario.id]) for scenario in resumed):
            progress.say(f"Reusing {counted(reused, 'trial')} from an earlier run; --fresh starts again.")
        return tuple(resumed)

    def _id(self, scenario: Scenario, files: Fingerprints) -> str:
        ids = dict.fromkeys(one.id for one in self._asked if scenario.id in (one.id, one.first_id))
        used = [one for one in ids if self._trials[one]]
        if valid := [one for one in used if not self._objection(one, files)]:
            return max(valid, key=lambda one: len(self._trials[one]))
        if not used:
            return scenario.id
        state = {name: files.of(name) for one in used for name, _ in self._opened(one)}
        return next(new for salt in count() if (new := digest(scenario.id, self._backend, state, salt)) not in used)

    def _objection(self, scenario_id: str, files: Fingerprints) -> str:
        """Why the trials under that id do not count, if they do not."""
        if other := {one.backend for one in self._trials[scenario_id]} - {self._backend, ""}:
            return f"the {other.pop()} backend ran them"
        changed = {name for name, was in self._opened(scenario_id) if files.of(name) != was}
        if TOO_MANY in changed:
            return "they opened too many files to check"
        first = min(changed, key=lambda name: (name.endswith((".*", "/")), name), default=None)
        return f"{shown(files.path(first) if first[0] == '$' else first)} has changed" if first else ""

    def _opened(self, scenario_id: str) -> set[tuple[str, str]]:
        return {file for observation in self._trials[scenario_id] for file in observation.opened}


def shown(name: str) -> str:
    name = "".join(character if character.isprintable() else "?" for character in name)
    if name.endswith(".*"):
        return f"the module {name.removesuffix('.*')}"
    return f"the folder {name}" if name.endswith("/") else name
