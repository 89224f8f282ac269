"""Gives each observation the state of the files that its trial opened."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from torchbisect.execution.reuse.fingerprints import Fingerprints
from torchbisect.execution.reuse.ids import shown
from torchbisect.model.errors import MachineryError
from torchbisect.model.progress import Progress
from torchbisect.model.scenario import Scenario
from torchbisect.model.trial import Observation
from torchbisect.runtimes.backends import sees_every_file


class Fingerprinting:
    """The files are read on the driver's machine, where the next command will read them again."""

    def __init__(self, scenarios: Sequence[Scenario], mounts: Sequence[str], progress: Progress) -> None:
        self._progress = progress
        self._files = {scenario.id: Fingerprints(scenario.folder, mounts) for scenario in scenarios}
        self._first: dict[tuple[str, str], str] = {}
        self._changed: set[tuple[str, str]] = set()

    def filled(self, observation: Observation) -> Observation:
        """With the files that no earlier trial of this command opened in that state."""
        files, news = self._files[observation.trial.scenario], {}
        for name in filter(None, (files.name(opened) for opened, _ in observation.opened)):
            key, now = (observation.trial.scenario, name), files.of(name)
            if key not in self._first:
                self._first[key] = news[name] = now
                changed = _written_within(files.path(name), observation.seconds)
            else:
                changed = now != self._first[key]
            if changed and key not in self._changed:
                if _only_an_edit_changes(name, observation.backend):
                    raise MachineryError(f"{shown(name)} changed while trials ran. Run the command again.")
                self._changed.add(key)
                news[name] = "changing"
                self._progress.say(
                    f"Warning: {shown(name)} changed while trials ran, so they did not all see the same."
                )
        return replace(observation, opened=tuple(news.items()))


def _only_an_edit_changes(name: str, backend: str) -> bool:
    """An editor's backup changes a folder, and a local trial can itself write outside the scenario's folder."""
    writable = sees_every_file(backend) and name.startswith(("/", "~")) and not name.endswith((".py", ".*"))
    return not name.endswith("/") and not writable


def _written_within(path: str, seconds: float) -> bool:
    with suppress(OSError, ValueError):
        return os.path.isfile(path) and 0 <= time.time() - os.stat(path).st_mtime < seconds
    return False
