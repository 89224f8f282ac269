"""Runs the searches of `bisect triage --run`, all in one results folder and within one budget."""

import dataclasses
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from torchbisect.api.answer import Answer
from torchbisect.api.run import run, steer
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.log import read_log
from torchbisect.investigation.answer.statement import unanswered
from torchbisect.investigation.lines.omissions import WAS_YANKED
from torchbisect.investigation.lines.too_old import STOPPED_GOING_BACK
from torchbisect.investigation.planning.asking import budget_of, question_of
from torchbisect.model.combination import AXES
from torchbisect.model.errors import InputError
from torchbisect.model.lock import Lock
from torchbisect.model.options import RunOptions
from torchbisect.model.progress import Progress
from torchbisect.model.records import Locked, Record
from torchbisect.model.trial import Observation
from torchbisect.triage.import_errors import FailedImport, failed_imports, stopped_in_an_import
from torchbisect.triage.measurement import SearchResult, TriedRelease
from torchbisect.triage.reproduction import Reproduction

_CONFIDENCE_OF_A_GLANCE = 0.5
"""The lowest there is. A glance is a quick search that only looks whether there is a bug.

It chooses the good and the bad release, and the search that follows runs them again.
"""
_SHOWN_AXES = ("torch", "python")
_SCRIPT = "repro.py"
_AFTER_A_TRIAL = re.compile(r"repro(?:\.py)? (?:imports (?P<module>\w+), which nobody asked for)?")
"""How a refusal begins that rests on the first trial: with the script's name."""


class _SharedProgress(Progress):
    """Shows the progress of several searches as that of one command."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self._said: set[str] = set()
        self.has_own_trials = False
        """Whether an earlier search of this command has run, whose trials the next takes for an earlier run's."""

    def say(self, sentence: str) -> None:
        """Show a sentence that stays on the screen."""
        self._shown.say(sentence)

    def describe_machine(self, sentence: str) -> None:
        """Say where trials run, unless an earlier search has said the same."""
        if sentence not in self._said:
            self._said.add(sentence)
            self._shown.describe_machine(sentence)

    def describe_earlier_run(self, sentence: str) -> None:
        """Say what becomes of the log's trials, unless some are this command's own."""
        if not self.has_own_trials:
            self._shown.describe_earlier_run(sentence)

    def outlook(self, sentence: str) -> None:
        """Show how much work is left."""
        self._shown.outlook(sentence)

    def pause(self) -> None:
        """Leave the terminal to another program."""
        self._shown.pause()

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        """Show an activity for as long as the `with` block runs."""
        with self._shown.doing(activity):
            yield


class ReportSearches:
    """Runs `bisect run` on a report's scripts. The searches share a log, so each reuses the trials of the others."""

    def __init__(self, typed: RunOptions) -> None:
        """`typed` has the options of the command line, which overrule those that the report suggests."""
        question_of(typed)  # Refuses wrong options, which would otherwise count against each release in turn.
        self._progress = _SharedProgress(typed.progress or Progress())
        self._typed = dataclasses.replace(typed, progress=self._progress)
        self._deadline = time.monotonic() + (budget_of(typed) or 0)
        self._shown_scripts: set[str] = set()
        self.refusal: InputError | None = None
        """Why the first search was refused, for as long as every one has been."""

    def has_time(self) -> bool:
        """Tell whether any of the budget is left."""
        return time.monotonic() < self._deadline

    def search(self, script: str, suggested: Reproduction) -> SearchResult:
        """Show a script, and search with it. It lies alone in a folder, so it sees none of the user's files."""
        if script not in self._shown_scripts:
            self._shown_scripts.add(script)
            self._progress.say(f"The report's script:\n\n{script}")
        self._progress.say(_purpose(suggested))
        with tempfile.TemporaryDirectory(prefix="bisect-report-") as folder:
            path = Path(folder, _SCRIPT)
            path.write_text(script, encoding="utf-8", errors="replace")
            try:
                options = self._options(path, suggested)
                if suggested.only_steers:
                    answer = steer(options, trusts_one_pass=suggested.trusts_one_pass)
                else:
                    answer = run(**vars(options))
            except InputError as error:  # Such as a release that cannot be installed with the report's packages.
                self._progress.say(f"It cannot be run: {error}")
                refused = self._refused(error)
                if refused.failed_imports:  # The script did run, and the reply can say what it lacks.
                    self._note_own_trials()
                elif not self._progress.has_own_trials:
                    self.refusal = self.refusal or error
                return refused
        self._note_own_trials()
        failures = answer.trials[answer.trials["verdict"] == Verdict.BAD]
        result = SearchResult(
            answer.json,
            answer.headline,
            answer.exit_code,
            _rows(answer, self._outputs() if options.compare else {}),
            _snippet(answer),
            fails_only_lean=not failures.empty and bool(failures["lean"].all()),
            matching_line=_matching_line(set(failures.index), options),
            caveats=_caveats(answer),
            is_fixed=answer.is_fixed,
            is_regression=answer.is_regression,
        )
        return self._with_last_trial(result, answer) if suggested.is_a_glance else result

    def _note_own_trials(self) -> None:
        """Take note that a search has run the script."""
        self._progress.has_own_trials = True
        self.refusal = None
        # `--fresh` clears the log only for the first search, since the later ones reuse its trials.
        self._typed = dataclasses.replace(self._typed, fresh=False)

    def _refused(self, error: InputError) -> SearchResult:
        """Return the result of a search that was refused, before its first trial or because of it."""
        result = SearchResult(unanswered(str(error)), f"Inconclusive. {error}", exit_code=3)
        after_a_trial = _AFTER_A_TRIAL.match(str(error))
        if not after_a_trial:
            return replace(result, is_uninstallable=True)
        if not after_a_trial["module"]:
            return result
        failed = FailedImport(f"ModuleNotFoundError: No module named '{after_a_trial['module']}'")
        locks = [record.lock for record in self._log() if isinstance(record, Locked)]
        # The refusal's advice is for whoever typed the command, and not for the reporter.
        reason = f"The script imports {after_a_trial['module']}, which was not installed."
        return SearchResult(
            unanswered(reason),
            f"Inconclusive. {reason}",
            exit_code=3,
            failed_imports=(failed,),
            installed=_versions_in(locks[-1:]),
        )

    def _with_last_trial(self, result: SearchResult, answer: Answer) -> SearchResult:
        """Add what the search's last trial could not import, or else that it had no environment for any trial."""
        own = answer.trials[answer.trials["spec"].isin(answer.table["spec"])]
        if own.empty:
            return replace(result, is_uninstallable=any(row.reason for row in result.rows))
        if own["verdict"].iloc[-1] == Verdict.GOOD:
            return result
        records = self._log()
        last = next(record for record in records if isinstance(record, Observation) and record.id == own.index[-1])
        locks = [record.lock for record in records if isinstance(record, Locked) and record.lock.id == last.lock]
        return replace(
            result,
            failed_imports=failed_imports(last.outcome),
            fails_on_import=stopped_in_an_import(last.outcome),
            installed=_versions_in(locks),
        )

    def _outputs(self) -> dict[str, str]:
        """Return what each trial of the log printed, by its id."""
        return {record.id: record.outcome.stdout for record in self._log() if isinstance(record, Observation)}

    def _log(self) -> list[Record]:
        assert self._typed.results is not None
        return list(read_log(Path(self._typed.results)))

    def _options(self, script: Path, suggested: Reproduction) -> RunOptions:
        """Put the command line's options over the suggested ones, with what is left of the budget."""
        typed = self._typed
        values = suggested.as_keywords() | typed.given()
        values["packages"] = (*suggested.packages, *typed.packages)
        values["budget"] = f"{max(self._deadline - time.monotonic(), 1):.0f}s"
        if suggested.is_a_glance:
            values |= {"explain": False, "confidence": _CONFIDENCE_OF_A_GLANCE}
        return dataclasses.replace(typed, scenario=script, **values)


def _versions_in(locks: Sequence[Lock]) -> dict[str, str]:
    """Return the versions of the locks' packages by project, without those that only serve the interpreter."""
    packages = [package for lock in locks for package in lock.packages if package.axis != "python"]
    return {canonicalize_name(package.name): package.version for package in packages}


def _purpose(suggested: Reproduction) -> str:
    """Say what a search is for, and in which releases."""
    if not suggested.is_a_glance:
        return "Searching for the release in which it broke."
    if suggested.good and suggested.bad:
        return f"Comparing {_named(suggested.good)} with {_named(suggested.bad)}."
    release = _named(suggested.torch or "")
    if suggested.rereads_output and suggested.only_steers:
        return f"The script catches errors, so looking for the reported one in what {release} printed."
    return f"Trying {release}." if suggested.only_steers else f"Confirming the result of {release}."


def _named(spec: str) -> str:
    """Put a SPEC in words: `2.5.1` is "torch 2.5.1", and `numpy=2.0.0` is "numpy 2.0.0"."""
    words = []
    for part in spec.split(","):
        if part == "dated=yes":
            words.append("with the packages of its time")
        elif "=" not in part:
            words.append(f"torch {part}")
        elif part != "torch=none":
            words.append(part.replace("=", " ", 1))
    return ", ".join(words)


def _matching_line(trial_ids: set[str], options: RunOptions) -> str:
    """Return the first line that these trials printed which `--match` fits, or "" if there is none."""
    pattern = options.match
    if not (pattern and trial_ids and options.results):
        return ""
    records = read_log(Path(options.results))
    failures = [record for record in records if isinstance(record, Observation) and record.id in trial_ids]
    printed = (text for failure in failures for text in (failure.outcome.stderr, failure.outcome.stdout))
    return next((line for text in printed for line in text.splitlines() if re.search(pattern, line)), "")


def _rows(answer: Answer, outputs: Mapping[str, str]) -> tuple[TriedRelease, ...]:
    """Return the combinations that the search itself tried, without its experiments.

    `outputs` has what each trial printed, if the search is a comparison.
    """
    rows = []
    full = answer.trials[~answer.trials["lean"].astype(bool)]
    seen_in_full = set(zip(full["spec"], full["verdict"], strict=True))
    for row in answer.table.to_dict("records"):
        # Later stages explain the failure. A row with a `change` is an end with something altered.
        if row["stage"] != "search" or row["change"]:
            continue
        # A SPEC such as `torch=2.4.1,numpy=2.0.0` names each package that has a column.
        packages = [axis for axis in re.findall(r"([\w.-]+)=", row["spec"]) if axis in row and axis not in AXES]
        axes = [*packages, *_SHOWN_AXES]
        versions = {axis: row[axis] for axis in axes if isinstance(row[axis], str)}  # pandas has NaN for none.
        is_lean = (row["spec"], row["verdict"]) not in seen_in_full
        # A row has a column for each verdict, which counts the trials that had it.
        tried = TriedRelease(versions, Verdict(row["verdict"]), row[row["verdict"]], row["reason"], is_lean)
        failures = answer.trials[(answer.trials["spec"] == row["spec"]) & (answer.trials["verdict"] == Verdict.BAD)]
        if outputs and not failures.empty:
            # The first one, since later trials of that SPEC may have run with a patch.
            tried = tried._replace(difference=failures["reason"].iloc[0], output=outputs[failures.index[0]])
        rows.append(tried)
    return tuple(rows)


def _caveats(answer: Answer) -> tuple[str, ...]:
    """Return the notes on the releases that were skipped as too old, and on a side that was yanked."""
    notes = dict.fromkeys(answer.json["notes"])
    return tuple(note for note in notes if note.startswith(STOPPED_GOING_BACK) or note.endswith(WAS_YANKED))


def _snippet(answer: Answer) -> str:
    """Return the text of the shrunk script, or "" if there is none or it needs its file of data."""
    path = (answer.json["code"] or {}).get("reproducer")
    if not path:
        return ""
    text = Path(path).read_text(encoding="utf-8")
    # The name of the data file, which a posted reply could not include.
    if re.search(r"minimal\w*\.data", text):
        return ""
    return text
