"""Finds the fewest Python definitions, and then the fewest lines, whose change between two releases causes the bug.

The good side is the release that passes, and the bad side the one that fails. To put a definition back is to patch the
good side's text into the bad side at run time. A hunk is one block of lines that differs, and a payload is a patch with
the files that it needs.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from torchbisect.evidence.failures.wrappers import errors_of
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.code.changes import Change, Trace, changes_between
from torchbisect.investigation.code.definitions import module_name
from torchbisect.investigation.code.failing_line import Referee
from torchbisect.investigation.code.patches import Edit, patch_text
from torchbisect.investigation.code.sources import installed_packages
from torchbisect.investigation.code.trials import AllowanceSpentError, PatchedTrials, UndecidedError, probe_call
from torchbisect.investigation.reducing import first_holding, minimize
from torchbisect.model.counting import counted, listed
from torchbisect.model.outcome import Outcome
from torchbisect.model.plans import CodeFinding
from torchbisect.model.trial import Payload
from torchbisect.probe import tracing

_MOST_LEFT_OUT = 12
_LIKELIEST = 3
"""How many of the first changes are each tried alone, before the changes are tried file by file."""
_MOST_PARTS_TRIED_APART = 40
"""How many such single changes and files are tried in all."""
_MOST_DEFINITIONS = 8
"""If more definitions than this must be put back, none is reported as the cause."""
_MOST_DIFF_LINES = 120
"""How many lines of one definition's diff are shown."""
_TRACED = re.compile(r"^((\w+)[\w/]*\.py) (\d{1,9})$", re.MULTILINE)
"""A line of a trace, such as `torch/nn/init.py 12`: the file, its top-level module, and a function's first line."""


class _Reversal(NamedTuple):
    """A change, and how much of it to put back."""

    change: Change
    hunks: tuple[int, ...] | None = None
    """None means the whole definition."""


_Candidate = tuple[_Reversal, ...]
"""What one patch puts back."""


class FunctionSearch:
    """The search among one package's changed definitions. It is replayed from the log, as `reducing` describes."""

    def __init__(self, trials: PatchedTrials) -> None:
        self._trials = trials
        self.good, self.bad = installed_packages(trials)
        self.referee = Referee(trials, after=self.bad.modules[0])
        self._changes = self._find_changes()
        self._best: _Candidate = ()
        """The smallest candidate that has passed."""
        self._skipping: _Candidate = ()
        """The smallest candidate with which the scenario passed by not running its failing line."""
        self._fails_as_before = False
        self.tangled = False
        """Whether putting all changed definitions back gave neither the bug nor a pass that counts."""

    def together(self) -> CodeFinding | None:
        """Put back all changed definitions that the bad side ran, and if need be, all that either side ran.

        The first set that passes is narrowed down; None means that neither did. A definition that breaks something when
        it is put back is left out, and the rest are tried again.
        """
        left_out: list[Change] = []
        for group in ([change for change in self._changes if change.ran_in_bad], self._changes):
            for _ in range(_MOST_LEFT_OUT):
                changes = [change for change in group if change not in left_out]
                payload = self._payload(_whole(changes))
                if payload is None:
                    break
                verdict = self._verdict(_whole(changes))
                if verdict is Verdict.GOOD:
                    return self._narrow(changes)
                if verdict is Verdict.BAD:
                    self._fails_as_before = len(changes) == len(self._changes)
                    break
                self.tangled = True
                breaking = _named_in(self._trials.last_run(self._trials.bad, payload).outcome, changes)
                if not breaking:
                    break
                left_out.append(breaking[0])
        return None

    def apart(self) -> CodeFinding | None:
        """Put back the likeliest definitions alone, then each file, then each other definition."""
        files: dict[str, list[Change]] = {}
        for change in self._changes:
            files.setdefault(change.file, []).append(change)
        parts = [[change] for change in self._changes[:_LIKELIEST]]
        parts += files.values()
        parts += [[change] for change in self._changes[_LIKELIEST:] if change.ran_in_bad]
        passing = first_holding(parts[:_MOST_PARTS_TRIED_APART], self._passes_whole, self._trials.ahead)
        return self._narrow(passing) if passing else None

    @property
    def account(self) -> str:
        """A sentence on why no definitions make it pass. It is empty if some do, or if the search was cut short."""
        if self._best:
            return ""
        if not self._changes:
            return "No Python definition that ran differs."
        if self._skipping:
            put_back = counted(len(self._skipping), "definition")
            if len(self._skipping) <= _LIKELIEST:
                put_back = listed([reversal.change.title for reversal in self._skipping])
            return f"With {put_back} put back, {self.referee.checkpoint} never runs, so that pass proves nothing."
        changed = f"{counted(len(self._changes), 'changed Python definition')} ran"
        if self.tangled:
            return f"{changed}, and no set that was tried makes it pass: some cannot be put back without others."
        if self._fails_as_before:
            return f"{changed}, and with all of them put back it still fails."
        return ""

    def _find_changes(self) -> list[Change]:
        """Trace both sides, and return the changed definitions that ran. Those in the bug's traceback come first."""
        trials = self._trials
        payload = trials.patch("tracing its functions", probe_call("tracing", "watch_functions"), self.bad.modules[0])
        traced = trials.run_all([(trials.good, payload), (trials.bad, payload)])

        def compare() -> list[Change]:
            traces = [_read_trace(trials.text(trial, tracing.FUNCTIONS), self.bad.modules) for trial in traced]
            changes = list(changes_between(self.good.files, self.bad.files, *traces))
            failure = trials.last_run(trials.bad, None).outcome
            return list(dict.fromkeys([*_named_in(failure, changes), *changes]))

        return trials.remember((Change, self.good, self.bad, *(trial.id for trial in traced)), compare)

    def _payload(self, candidate: _Candidate) -> Payload | None:
        """Return the watched patch of a candidate, or None if it has none that is Python."""

        def write() -> Payload | None:
            edits = _edits(candidate, reverse=False)
            if not edits:
                return None
            return self.referee.watched(_label(candidate), patch_text(edits, self.good.files, self.bad))

        return self._trials.remember((Payload, candidate, self.referee.checkpoint), write)

    def _verdict(self, candidate: _Candidate) -> Verdict:
        """Judge a candidate, and note it if it is the smallest so far that passes, or that skips the failing line."""
        payload = self._payload(candidate)
        if payload is None:
            return Verdict.UNTESTABLE
        verdict = self.referee.verdict(payload)
        if verdict is Verdict.GOOD and (not self._best or len(candidate) <= len(self._best)):
            self._best = candidate
        if self.referee.skips_the_line(payload) and (not self._skipping or len(candidate) < len(self._skipping)):
            self._skipping = candidate
        return verdict

    def _passes_whole(self, changes: Sequence[Change]) -> bool:
        return self._verdict(_whole(changes)) is Verdict.GOOD

    def _passes_hunks(self, hunks: Sequence[tuple[Change, int]]) -> bool:
        return self._verdict(_by_change(hunks)) is Verdict.GOOD

    def _narrow(self, changes: Sequence[Change]) -> CodeFinding:
        """Reduce definitions that pass together to the fewest, then to the fewest hunks, and confirm those."""
        try:
            if self._passes_whole(changes[:1]):
                changes = changes[:1]
            changes = minimize(changes, self._passes_whole, self._trials.ahead)
        except AllowanceSpentError:
            raise self._no_fewer_than(len(self._best)) from None
        if len(changes) > _MOST_DEFINITIONS:
            raise self._no_fewer_than(len(changes))
        self._best = _whole(changes)
        hunks = [(change, number) for change in changes for number in change.hunks]
        try:
            if self._passes_hunks(hunks):
                return self._confirm(_by_change(minimize(hunks, self._passes_hunks, self._trials.ahead)))
        except AllowanceSpentError:
            pass  # The definitions are known, if not their fewest lines.
        return self._confirm(self._best)

    def _no_fewer_than(self, count: int) -> UndecidedError:
        return UndecidedError(f"It passes with {counted(count, 'definition')} put back, and no fewer were found.")

    def _confirm(self, candidate: _Candidate) -> CodeFinding:
        """Run the very `patch.py` that the user gets in fresh processes, and then its reverse on the good side."""
        trials = self._trials
        titles = tuple(reversal.change.title for reversal in candidate)
        self._rule_out_placebo(candidate)
        summary = [
            f"Makes {trials.findings.samples.scenario.name} pass on {trials.bad.name}, if it is imported first.",
            f"This is no fix: it puts in lines of {trials.good.name}, and may undo a change that was meant.",
            "It changes:",
            *(f"  {title}" for title in titles),
        ]
        patch = patch_text(_edits(candidate, reverse=False), self.good.files, self.bad, "\n".join(summary))
        proof = trials.confirm(trials.bad, trials.patch("patch.py", patch, self.bad.modules[0]), Verdict.GOOD)
        if proof.verdict is not Verdict.GOOD:
            raise UndecidedError("A patch passed while it was being narrowed, and not in a fresh process.")
        return CodeFinding(
            proof=proof.ids,
            reverse=self._run_reverse(candidate),
            definitions=titles,
            files=tuple(reversal.change.file for reversal in candidate),
            diff="\n".join(self._diff(candidate)),
            patch=patch,
        )

    def _rule_out_placebo(self, candidate: _Candidate) -> None:
        """Check that the bug stays under a patch with the bad side's own text.

        Any patch imports the modules that it changes, and that alone cures a script which relied on such an import.
        """
        changes = [reversal.change for reversal in candidate]
        edits = [Edit(change.file, change.name, change.bad) for change in changes if change.bad]
        text = patch_text(edits, self.bad.files, self.bad)
        modules = list(dict.fromkeys(module_name(change.file) for change in changes))
        for module in modules:
            text += f"provide({module!r}, 'pass')\n"
        payload = self._trials.patch("a patch that changes nothing", text, self.bad.modules[0])
        if self._trials.confirm(self._trials.bad, payload, Verdict.BAD).verdict is Verdict.GOOD:
            raise UndecidedError(f"It passes with a patch that imports {listed(modules)} and changes nothing.")

    def _run_reverse(self, candidate: _Candidate) -> tuple[str, ...]:
        """Put the guilty lines into the good side, or else their whole definitions. Return the ids of the trials."""
        trials = self._trials
        ids: tuple[str, ...] = ()
        for tried in (candidate, _whole([reversal.change for reversal in candidate])):
            if edits := _edits(tried, reverse=True):
                text = patch_text(edits, self.bad.files, self.good)
                payload = trials.patch("the reverse patch", text, self.bad.modules[0])
                verdict, ids = trials.confirm(trials.good, payload, Verdict.BAD)
                if verdict is Verdict.BAD:
                    break
        return ids

    def _diff(self, candidate: _Candidate) -> Iterator[str]:
        """Yield a unified diff from the older text to the newer, in the guilty lines alone."""
        for change, hunks in candidate:
            mended = change.mixed(hunks)
            older_title = f"{change.file} in {self._trials.good.name}"
            newer_title = f"{change.file} in {self._trials.bad.name}"
            older_lines = mended.text.splitlines() if mended else []
            newer_lines = change.bad.text.splitlines() if change.bad else []
            if self._trials.comparison.at_fix:
                older_title, newer_title = newer_title, older_title
                older_lines, newer_lines = newer_lines, older_lines
            lines = list(difflib.unified_diff(older_lines, newer_lines, older_title, newer_title, lineterm="", n=2))
            for line in lines[:_MOST_DIFF_LINES]:
                # Its line numbers would count from the definition's start, so the name says more.
                yield f"@@ {change.name} @@" if line.startswith("@@") else line
            if len(lines) > _MOST_DIFF_LINES:
                yield "…"


def _read_trace(text: str, modules: Collection[str]) -> Trace:
    """Return the functions of these top-level modules, with the file that was last to be entered first."""
    trace: dict[str, list[int]] = {}
    for file, module, line in _TRACED.findall(text):
        if module in modules:
            lines = trace.pop(file, [])
            trace[file] = [*lines, int(line)]
    return dict(reversed(trace.items()))


def _whole(changes: Sequence[Change]) -> _Candidate:
    # Sort, so that one set of changes always gives the same patch, which is then run only once.
    return tuple(_Reversal(change) for change in sorted(changes, key=lambda change: change.title))


def _by_change(hunks: Sequence[tuple[Change, int]]) -> _Candidate:
    numbers: dict[Change, list[int]] = {}
    for change, number in hunks:
        numbers.setdefault(change, []).append(number)
    return tuple(_Reversal(change, tuple(sorted(numbers[change]))) for change, _ in _whole(list(numbers)))


def _label(candidate: _Candidate) -> str:
    """Say what a candidate puts back, for the progress messages."""
    if candidate[0].hunks is None:
        return f"{counted(len(candidate), 'definition')} put back"
    return f"{counted(sum(len(reversal.hunks or ()) for reversal in candidate), 'hunk')} put back"


def _edits(candidate: _Candidate, *, reverse: bool) -> list[Edit]:
    """Turn the chosen hunks into edits. Return [] if mixing the two releases' lines gives invalid syntax."""
    edits = []
    for change, hunks in candidate:
        mixed = change.mixed(hunks, reverse=reverse)
        if mixed is None and change.good and change.bad:
            return []
        edits.append(Edit(change.file, change.name, mixed))
    # Variables go last, since their text may call the functions.
    return sorted(edits, key=lambda edit: edit.definition is not None and not edit.definition.is_function)


def _named_in(outcome: Outcome, changes: Sequence[Change]) -> list[Change]:
    """Return the changes that a failure's message names, and then those in its traceback, innermost first."""
    errors = errors_of(outcome)[::-1]
    message = errors[0].message
    # A patch that cannot be applied says so. A wrong argument is raised in the caller, and names what was called.
    named = [change for change in changes if f"change {change.title}:" in message or f"{change.name}()" in message]
    for error in errors:
        for frame in reversed(error.frames):
            for change in changes:
                if change.file == frame.file and change.name.rpartition(".")[2] == frame.function:
                    named.append(change)
    return named
