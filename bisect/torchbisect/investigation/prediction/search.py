"""Bisects a package's releases without installing them, by putting their Python texts into forks of the bad end.

The bad end is the failing candidate that the search of a line starts from, and a position is an index into that line. A
release *cures* the bug if the bad end passes with some functions as that release has them. The newest release that
does is likely to be the last good one.

The search runs from its start after every trial, and stops with `UntriedError` at the first patch that the log lacks.
"""

import functools
import math
import time
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from torchbisect.catalog.wheels.python_files import PythonFiles
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.code.changes import Change, named_in, read_trace
from torchbisect.investigation.code.definitions import SourceTree
from torchbisect.investigation.code.patches import Edit, patch_text
from torchbisect.investigation.code.sources import InstalledPackage
from torchbisect.investigation.code.trials import probe_call
from torchbisect.investigation.culprit.leads import errors_of_bug
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.investigation.lines.good_hint import likeliest_middle
from torchbisect.investigation.prediction.suspects import Suspects, in_traceback, words_of
from torchbisect.investigation.stage import Findings
from torchbisect.model.counting import counted
from torchbisect.model.plans import Predicted
from torchbisect.model.trial import Observation, Payload, Variant
from torchbisect.probe import sources, tracing
from torchbisect.probe.hook import PATCH

_SECONDS = 4.0
_FORKS_ALLOWED_FOR = 4
"""Finding a cure may take those seconds, and the time of this many forks of the scenario."""
_TIMES_AS_LONG_WITH_A_CURE = 3
"""Once there is a cure, the rest nearly always succeeds, and is worth more time."""
_MOST_RELEASES_TRIED = 3
"""In how many releases a first cure is looked for."""
_MOST_TRIES_OF_A_SET = 3
"""How often a set is tried, each time without one more definition that broke something when it was put back."""
_LEAST_SECONDS_TO_HANG = 10
_TIMES_THE_FIRST_TRIAL = 3
"""A patched trial is stopped after that many times the bad end's first, which had to import all that a fork shares."""


class UntriedError(Exception):
    """Stops the search at a patch that has yet to run."""

    def __init__(self, payload: Payload) -> None:
        self.payload = payload


class NoCureError(Exception):
    """Ends the search without a prediction."""


class Releases:
    """The texts of the releases on a line, and the clock of their search. Both outlive a replay."""

    def __init__(self, files: PythonFiles) -> None:
        self.files = files
        self.tree = functools.cache(self._tree)
        self._began: float | None = None
        self._seconds = 0.0

    def allow(self, seconds: float) -> None:
        """Set how long the whole search may take. The first call starts the clock."""
        if self._began is None:
            self._began = time.monotonic()
        self._seconds = seconds

    def check_time(self) -> None:
        """Raise NoCureError if the search's time is spent."""
        if self._began is not None and time.monotonic() - self._began > self._seconds:
            raise NoCureError

    def _tree(self, version: str) -> SourceTree:
        def read(file: str) -> str | None:
            self.check_time()  # A tree asks only once for each file, so a replay is not stopped here.
            return self.files.text(version, file)

        return SourceTree(read)


class TextSearch:
    """One replay of the search. It raises MachineryError if a wheel cannot be read."""

    def __init__(self, findings: Findings, candidates: Candidates, anchor: int, releases: Releases) -> None:
        """`anchor` is the position of the bad end."""
        self._findings = findings
        self._candidates = candidates
        self._evidence = candidates.evidence
        self._releases = releases
        self._bad_end = candidates[anchor]
        self._seconds = _SECONDS + _FORKS_ALLOWED_FOR * findings.samples.fork_seconds
        releases.allow(self._seconds)
        version = self._version(anchor)
        package = candidates.line.axis
        modules = sources.top_modules(package, releases.files.paths(version))
        self._bad = InstalledPackage(package, version, tuple(modules), releases.tree(version))
        self._payloads: dict[Hashable, Payload] = {}
        """By what they put back. Many releases have the same text of a function, and one trial serves them all."""

    def predict(self, oldest: int, failing: int) -> Predicted:
        """Return the likely boundary after the position `oldest`, and no later than `failing`, which is known to fail.

        Raise NoCureError if no older text makes the bad end pass, or if the time is spent.
        """
        suspects, curing, failing = self._first_cure(oldest, failing)
        self._releases.allow(_TIMES_AS_LONG_WITH_A_CURE * self._seconds)
        while (middle := likeliest_middle(self._candidates.line, curing, failing)) is not None:
            # A text that fails in another way is too old to fit, and so more likely from before the bug than after.
            if self._verdict(self._changes(suspects, middle), middle) is Verdict.BAD:
                failing = middle
            else:
                curing = middle
        with_the_bug = {_meaning(change) for change in self._changes(suspects, failing)}
        changed = [change.title for change in self._changes(suspects, curing) if _meaning(change) not in with_the_bug]
        return Predicted(self._candidates.at(curing), self._candidates.at(failing), tuple(changed))

    def _first_cure(self, oldest: int, failing: int) -> tuple[Suspects, int, int]:
        """Return suspects that cure the bug, a position whose texts of them do, and the nearest whose texts do not.

        A release that is said to pass goes first: if its texts leave the bug as it is, the cause is no Python.
        """
        errors = errors_of_bug(self._failure().outcome, self._evidence.bug)
        words = words_of(errors)
        traced = self._run(self._payload("tracing its functions", probe_call("tracing", "watch_failure", words)))
        ran = read_trace(self._written(traced, tracing.FUNCTIONS), self._bad.modules)
        named_files = list(read_trace(self._written(traced, tracing.NAMED), self._bad.modules))
        traceback = in_traceback(errors, self._bad.modules)

        line = self._candidates.line
        is_vouched_for = oldest == line.good or oldest in self._candidates.having(Verdict.GOOD)
        position = oldest if is_vouched_for else likeliest_middle(line, oldest, failing)
        for _ in range(_MOST_RELEASES_TRIED):
            if position is None:
                break
            # Those that the failure names are few, and fit each other's arguments. So they get a try of their own.
            for traces in ([traceback], [traceback, ran]):
                suspects = Suspects(self._bad.files, traces, named_files, words)
                verdict = self._verdict_without_misfits(suspects, position)
                if verdict is Verdict.GOOD:
                    return suspects, position, failing
            if verdict is Verdict.BAD:
                failing = position
            else:
                oldest = position
            position = likeliest_middle(line, oldest, failing)
        raise NoCureError

    def _verdict_without_misfits(self, suspects: Suspects, position: int) -> Verdict:
        """Judge a release's texts of the suspects, leaving out those that break something when they are put back."""
        for _ in range(_MOST_TRIES_OF_A_SET):
            changes = self._changes(suspects, position)
            verdict = self._verdict(changes, position)
            if verdict is Verdict.GOOD:
                suspects.keep_files_of(changes)
            if verdict is not Verdict.UNTESTABLE:
                return verdict
            misfits = named_in(self._run(self._patch(changes, position)).outcome, changes)
            if not misfits or len(changes) == 1:
                break
            suspects.leave_out(misfits[0])
        return Verdict.UNTESTABLE

    def _changes(self, suspects: Suspects, position: int) -> list[Change]:
        """Return the suspects that the release at a position has in another form than the bad end."""
        return list(suspects.changes_since(self._releases.tree(self._version(position))))

    def _verdict(self, changes: Sequence[Change], position: int) -> Verdict:
        """Judge the bad end with these changes put back as the release at a position has them."""
        if not changes:
            return Verdict.BAD
        payload = self._patch(changes, position)
        self._run(payload)
        return self._evidence.tally(replace(self._bad_end, payload=payload)).verdict or Verdict.UNTESTABLE

    def _patch(self, changes: Sequence[Change], position: int) -> Payload:
        key = frozenset(map(_meaning, changes))
        if key not in self._payloads:
            version = self._version(position)
            edits = [Edit(change.file, change.name, change.good) for change in changes]
            # Variables go last, since their text may call the functions.
            edits.sort(key=lambda edit: edit.definition is not None and not edit.definition.is_function)
            text = patch_text(edits, self._releases.tree(version), self._bad)
            self._payloads[key] = self._payload(f"{counted(len(changes), 'definition')} as in {version}", text)
        return self._payloads[key]

    def _payload(self, label: str, text: str) -> Payload:
        limit = max(_LEAST_SECONDS_TO_HANG, math.ceil(_TIMES_THE_FIRST_TRIAL * self._failure().seconds))
        timeout = min(limit, self._findings.samples.scenario.timeout)
        return Payload(label, ((PATCH, self._findings.files.add(text)),), self._bad.modules[0], timeout=timeout)

    def _run(self, payload: Payload) -> Observation:
        """Return the trial of the bad end with a payload. Raise UntriedError if the log has none."""
        sample = self._findings.samples.of(Variant(self._bad_end.combination, payload=payload))
        if sample is None:
            self._releases.check_time()
            raise UntriedError(payload)
        return sample.observations[-1][0]

    def _written(self, observation: Observation, name: str) -> str:
        content = self._findings.files.read(dict(observation.written).get(name, "")) or b""
        return content.decode(errors="replace")

    def _failure(self) -> Observation:
        """Return the bad end's first trial that shows the bug."""
        trials = self._findings.samples.seen(self._bad_end.combination)
        return next(trial for trial, summary in trials if self._evidence.bug.verdict(summary) is Verdict.BAD)

    def _version(self, position: int) -> str:
        return self._candidates.at(position).value(self._candidates.line.axis) or ""


def _meaning(change: Change) -> tuple[str, str | None]:
    """Return what is equal for two changes that put the same code in the same place."""
    return change.title, change.good.meaning if change.good else None
