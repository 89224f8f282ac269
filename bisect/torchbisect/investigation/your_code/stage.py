"""The stage of a search that names the user's failing line, says what the culprit changed there, and tries an edit.

The culprit is the package whose release brought the bug, and the two sides are the last environment that passes and the
first that fails. An instrumented run is a trial with extra code (its payload) that records warnings or signatures. A
claim lists the trials that are still lacking to prove something, and holds once that is proved. `Proof.STEER` asks for
just enough trials to choose the next step by.
"""

import os
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from torchbisect.evidence.evidence import Claim, Proof
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.facts.packaging import project_of
from torchbisect.investigation.culprit.leads import errors_of_bug, named_by_bug
from torchbisect.investigation.culprit.own_code import OwnLine, failing_line, own_frame, parsed_line
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.stage import AnswerFile, Detail, Findings, Part, Stage, Tools
from torchbisect.investigation.your_code import edits
from torchbisect.investigation.your_code.advice import (
    ParameterChange,
    deprecation_at,
    is_about_any,
    names_what_is_used,
    parameter_changes,
    read_signatures,
)
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.outcome import Raised
from torchbisect.model.plans import UserEdit, UserLine
from torchbisect.model.trial import EXCHANGE_FOLDER, Observation, Payload, Variant
from torchbisect.probe.hook import PATCH
from torchbisect.probe.instruments.interfaces import SIGNATURES, WARNINGS
from torchbisect.pytorch.causes.trials import stated_cause

_MOST_EDITS = 3
_MOST_LINES = 8
"""How many lines one edit may change. Each costs a trial."""
_LONGEST_SOURCE = 100
_INSTRUMENT = "from _bisect_probe.instruments import interfaces; interfaces"
_WITH_AN_EDIT = "with an edit"
_PUT_EDIT_IN_PLACE = """\
import os, shutil, sys
edited, file, *command = sys.argv[1:]
# The working folder is a copy, but a large folder in it is a link to the user's own.
if os.path.commonpath([os.path.realpath(os.path.dirname(file) or "."), os.getcwd()]) != os.getcwd():
    sys.exit(125)
os.remove(file)
shutil.copy(edited, file)
os.execvp(command[0], command)
"""
"""A program that replaces the user's file with its edited text inside a trial, and then runs the scenario."""


class _Sides(NamedTuple):
    """The last good and the first bad combination, and the package whose release is all that parts them."""

    good: Combination
    bad: Combination
    culprit: str


class _Mend(NamedTuple):
    """A mechanical change that can be made at any line of the right kind."""

    apply: Callable[[OwnLine], str | None]
    """Returns the new text of the line's file, or None if the change does not apply there."""
    caution: str = ""


class _NotRunError(Exception):
    """Stops the inquiry at an instrumented run that the log does not have yet."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant


class YourCode(Stage):
    """Finds the user's line at which the bug shows, and what the culprit's two releases say about it.

    `plan` reads the user's file and what instrumented runs wrote, and logs a `UserLine` each time that it gets
    further. So the answer needs neither of them.
    """

    keys = ("your_code",)

    def __init__(self, findings: Findings) -> None:
        super().__init__(findings)
        self._sides = self._sides_of_the_culprit()
        self._record: UserLine | None = None
        for record in findings.plans(UserLine):
            if self._sides and (record.good, record.bad) == (self._sides.good, self._sides.bad):
                self._record = record
        self._claim = Claim()
        self._passing_edit = self._first_passing_edit()

    def _sides_of_the_culprit(self) -> _Sides | None:
        """Return the two sides of the boundary, or None unless a Python package is proved to be the culprit."""
        blame = self.findings[Culprit].blame
        step = blame.boundary
        if step is None or step.good is None or not blame.finished or not blame.culprits:
            return None
        # Of several culprits, take the one along whose releases the boundary was found.
        culprit = step.axis if step.axis in blame.culprits else blame.culprits[0]
        is_python_package = culprit == "torch" or culprit not in AXES  # Unlike CUDA, for example.
        if not is_python_package:
            return None
        return _Sides(step.good, step.bad, culprit)

    def _first_passing_edit(self) -> UserEdit | None:
        """Return the first edit with which both sides pass, or None if there is none so far.

        Leave in `_claim` the trials that are still to run.
        """
        if self._record is None:
            return None
        for edit in self._record.edits:
            for side in (self._record.bad, self._record.good):  # An edit that cures nothing then costs one trial.
                self._claim = self.findings.evidence.weigh(Variant(side, payload=edit.payload), Proof.STEER)
                if not self._claim.holds:
                    return None
                if self._claim.verdict is not Verdict.GOOD:
                    break
            else:
                return edit
        return None

    def lacking(self, costs: Costs) -> Work:
        """Return the trials that are still needed: an instrumented run, or else those of an edit."""
        # A record's `reading` is the instrumented run that it waits for.
        reading = self._record.reading if self._record else None
        if reading and self.findings.samples.of(reading) is None:
            is_an_edit = reading.payload is not None and reading.payload.label == _WITH_AN_EDIT
            outlook = "trying an edit of your line" if is_an_edit else "asking the culprit about your line"
            return Work([self.findings.evidence.fresh(reading)], outlook)
        return Work(self._claim.lacking, "trying an edit of your line") if self._claim.lacking else NO_WORK

    def plan(self, tools: Tools) -> UserLine | None:
        """Return what is now known of the user's line, to be logged. None if there is nothing to add."""
        # A record that waits for no instrumented run is final.
        is_complete = self._record is not None and self._record.reading is None
        if self._sides is None or is_complete:
            return None
        example = self.findings[Culprit].example(self._sides.bad)
        if example is None:
            return None
        observation, _ = example
        errors = errors_of_bug(observation.outcome, self.findings.evidence.bug)
        frame = own_frame(errors) if observation.outcome.exception else None
        if frame is None:
            return UserLine(self._sides.good, self._sides.bad)  # A record without a file: there is no line to name.

        scenario = self.findings.samples.scenario
        record = UserLine(self._sides.good, self._sides.bad, frame.file, frame.line, frame.source.strip())
        line = failing_line(errors, scenario)
        # If the error does not point at the culprit, the culprit's warnings and signatures would not explain it.
        if line is None or not named_by_bug(errors, scenario, [self._sides.culprit]):
            return record
        try:
            return _Inquiry(self.findings, self._sides, line, errors, observation).complete(record)
        except _NotRunError as not_run:
            return replace(record, reading=not_run.variant)

    def part(self) -> Part:
        """Return this stage's share of the answer: the user's line, the advice, and an edit if one passed."""
        record = self._record
        if record is None or self._sides is None or not record.file:
            return Part()
        edit = self._passing_edit
        path = os.path.join(self.findings.samples.scenario.place, record.file)
        your_code = {
            "file": path,
            "line": record.line,
            "advice": record.advice or None,
            "from": record.origin or None,
            "tested": edit is not None,
            "edit": None,
        }
        lines = [f"{path}:{record.line}  {textwrap.shorten(record.source, _LONGEST_SOURCE, placeholder=' …')}".rstrip()]
        good = self.findings.named(record.good, self._sides.culprit)
        bad = self.findings.named(record.bad, self._sides.culprit)
        if record.origin == "warning":
            lines.append(f'{good} warns of it: "{record.advice}"')
        elif record.origin == "signature":
            lines.append(f"In {bad}: {record.advice}")
        if edit is None:
            return Part({"your_code": your_code}, details=[Detail("Your code", lines)])

        lines.append(f"With this edit it passes in {good} and in {bad}. {edit.caution}".rstrip())
        changed = [text for text in edit.diff.splitlines() if text.startswith(("+", "-"))]
        if len(edit.payload.files) == 1:
            del changed[:2]  # The diff's header, whose file is named above.
        file = AnswerFile(
            "edit.diff", edit.diff, ("your_code", "edit"), "Edit", "has the edit of your line, for `patch -p1`."
        )
        return Part({"your_code": your_code}, details=[Detail("Your code", lines, changed)], files=[file])


class _Inquiry:
    """Gathers the advice and the edits for one line. It raises _NotRunError at the first run that it still needs."""

    def __init__(
        self, findings: Findings, sides: _Sides, line: OwnLine, errors: list[Raised], example: Observation
    ) -> None:
        self._findings = findings
        self._sides = sides
        self._line = line
        self._errors = errors
        self._error = errors[-1].message
        self._cause = stated_cause(example.outcome, example.attestation)
        """The entry of the table of known causes that the error itself names, or None."""

    def complete(self, record: UserLine) -> UserLine:
        """Return the record with its advice, from the source that explains most, and with the edits to try."""
        known_mends = list(self._mends_of_the_known_cause())
        warning = self._warning()
        # A warning that names nothing of the line is only quoted, and only if the error has no known cause.
        is_specific = names_what_is_used(warning, self._line)
        if known_mends and not is_specific:
            warning = ""
        successor = edits.suggested_name(warning if is_specific else "") or edits.suggested_name(self._error)
        changes: list[tuple[str, ParameterChange]] = []
        if not known_mends and not successor:
            # Comparing signatures costs two more trials, so it is the last resort.
            changes = self._parameter_changes()

        mends = [*known_mends, *(_Mend(partial(_with_change, name, change)) for name, change in changes)]
        if successor:
            mends.append(_Mend(partial(edits.with_suggested_name, successor=successor, error=self._error)))
        record = self._with_advice(record, warning, [change for _, change in changes], is_known=bool(known_mends))
        try:
            return replace(record, edits=tuple(self._edits(mends)))
        except _NotRunError as not_run:
            return replace(record, reading=not_run.variant)

    def _with_advice(
        self, record: UserLine, warning: str, changes: list[ParameterChange], *, is_known: bool
    ) -> UserLine:
        """Add the warning, unless a signature has changed in a way that it does not tell of. Else the known cause."""
        if changes and not is_about_any(warning, changes):
            sentences = [change.sentence for change in changes[:_MOST_EDITS]]
            return replace(record, advice=" ".join(sentences), origin="signature")
        if warning:
            return replace(record, advice=warning, origin="warning")
        if is_known and self._cause:
            return replace(record, advice=self._cause.fix, origin="cause")
        return record

    def _mends_of_the_known_cause(self) -> Iterator[_Mend]:
        """Yield the mends that the table of known causes has for this error, such as adding `weights_only=False`."""
        if self._cause is None:
            return
        # Each is a callable's full name, with the argument that mends a call of it.
        for name, argument in self._cause.arguments.items():
            if _with_argument(name, argument, self._line):
                yield _Mend(partial(_with_argument, name, argument), self._cause.caution)

    def _edits(self, mends: list[_Mend]) -> Iterator[UserEdit]:
        """Yield an edit for each of the first mends that apply, and stop at one with which both sides pass."""
        for mend in [mend for mend in mends if mend.apply(self._line)][:_MOST_EDITS]:
            edit = self._edit_of_each_failing_line(mend)
            yield edit
            sides = (self._sides.bad, self._sides.good)
            if all(self._verdict(Variant(side, payload=edit.payload)) is Verdict.GOOD for side in sides):
                return

    def _edit_of_each_failing_line(self, mend: _Mend) -> UserEdit:
        """Mend the user's line, and then each line at which the same bug shows next. No other line is touched."""
        originals: dict[str, str] = {}
        texts: dict[str, str] = {}
        line: OwnLine | None = self._line
        for _ in range(_MOST_LINES):
            text = mend.apply(line) if line else None
            if line is None or text is None:
                break
            originals.setdefault(line.file, line.text)
            texts[line.file] = text
            line = self._next_failing_line(self._edit(originals, texts, mend.caution), texts)
        return self._edit(originals, texts, mend.caution)

    def _next_failing_line(self, edit: UserEdit, texts: dict[str, str]) -> OwnLine | None:
        """Return the line at which the bug shows in spite of an edit, which gave some files these texts."""
        variant = Variant(self._sides.bad, payload=edit.payload)
        verdict = self._verdict(variant)
        sample = self._findings.samples.of(variant)
        if verdict is Verdict.GOOD or sample is None:
            return None
        observation, _ = sample.observations[-1]
        errors = errors_of_bug(observation.outcome, self._findings.evidence.bug)
        if errors[-1].exception != self._errors[-1].exception:
            return None
        frame = own_frame(errors)
        if frame and frame.file in texts:
            return parsed_line(frame, texts[frame.file])
        return failing_line(errors, self._findings.samples.scenario)

    def _verdict(self, variant: Variant) -> Verdict | None:
        """Return the verdict of a run with an edit. Raise _NotRunError if that run is still to come."""
        if self._findings.samples.of(variant) is None:
            raise _NotRunError(variant)
        return self._findings.evidence.tally(variant).verdict

    def _warning(self) -> str:
        """Run the scenario in the last good release, and return what that warns of at the line, or "" if nothing."""
        patch = self._findings.files.add(f"{_INSTRUMENT}.watch_warnings({self._line.file!r})")
        # The patch runs inside the trial, right after the culprit's module is imported.
        payload = Payload("its warnings", ((PATCH, patch),), after=self._module_of_the_culprit())
        written = self._written(Variant(self._sides.good, payload=payload), WARNINGS)
        return deprecation_at(self._line, self._sides.culprit, self._error, written)

    def _module_of_the_culprit(self) -> str:
        """Return the culprit's top-level module, as the line or the traceback spells it."""
        modules = [name.partition(".")[0] for name in self._line.imported_names]
        modules += [frame.file.partition("/")[0] for error in self._errors for frame in error.frames if not frame.own]
        for module in modules:
            if module.isidentifier() and project_of(module) == self._sides.culprit:
                return module
        return self._sides.culprit.replace("-", "_")

    def _parameter_changes(self) -> list[tuple[str, ParameterChange]]:
        """List how the signatures of what the line calls in the culprit changed, each with the callable's name."""
        calls = self._line.calls
        names = sorted(name for name in calls if project_of(name.partition(".")[0]) == self._sides.culprit)
        if not names:
            return []
        script = self._findings.files.add(f"{_INSTRUMENT}.write_signatures({names!r})")
        payload = Payload("its signatures", (("signatures.py", script),), script="signatures.py")
        before = read_signatures(self._written(Variant(self._sides.good, payload=payload), SIGNATURES))
        if not any(before.values()):
            return []  # With no parameters to compare, the bad side's trial is spared.
        after = read_signatures(self._written(Variant(self._sides.bad, payload=payload), SIGNATURES))
        changes = []
        for name in names:
            if name in before and name in after:
                changes += [
                    (name, change) for change in parameter_changes(name, calls[name], before[name], after[name])
                ]
        return changes

    def _written(self, variant: Variant, name: str) -> bytes:
        """Return a file that an instrumented run wrote, or no bytes if it wrote none.

        Raise _NotRunError if that run is still to come.
        """
        if self._findings.samples.of(variant) is None:
            raise _NotRunError(variant)
        observation = self._findings.with_files(variant)
        content_hash = dict(observation.written).get(name) if observation else None
        if content_hash is None:
            return b""
        return self._findings.files.read(content_hash) or b""

    def _edit(self, originals: dict[str, str], texts: dict[str, str], caution: str) -> UserEdit:
        """Make the edit that gives the user's files these texts in a trial. Both mappings are by the file's name."""
        wrapper: list[str] = []
        files = []
        diff = ""
        for number, (file, text) in enumerate(texts.items()):
            name = f"edited-{number}.py"
            wrapper += ["python", "-c", _PUT_EDIT_IN_PLACE, f"{EXCHANGE_FOLDER}/{name}", file]
            # The whole file may hold what its one line does not, so it stays out of the results folder.
            files.append((name, self._findings.files.add(text, private=True)))
            diff += edits.diff_of(os.path.join(self._findings.samples.scenario.place, file), originals[file], text)
        return UserEdit(diff, Payload(_WITH_AN_EDIT, tuple(files), wrapper=tuple(wrapper)), caution)


def _with_argument(name: str, argument: str, line: OwnLine) -> str | None:
    """Add an argument to a line's call of the callable with this full name, if it has one."""
    call = line.calls.get(name)
    return edits.with_argument(line, call, argument) if call else None


def _with_change(name: str, change: ParameterChange, line: OwnLine) -> str | None:
    """Adapt a line's call of the callable with this full name to a change of its signature, if it has one."""
    call = line.calls.get(name)
    return edits.for_parameter_change(line, change._replace(call=call)) if call else None
