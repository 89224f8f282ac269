"""Turns a search's conclusion into plain values and sentences, which the terminal, Markdown and JSON all show.

A variant is an environment with any run-time switches or patch, a lock is an environment's exact packages, and an
observation is a finished trial. A SPEC names an environment on the command line, such as `torch=2.4.1,python=3.11`.

The two sides are the last passing and the first failing environment. A part is what one stage of the search adds to the
answer. A lean environment leaves out torch's GPU code.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.conclusion import Conclusion, Cost
from torchbisect.investigation.answer.headline import headline, proved_axes
from torchbisect.investigation.answer.links import changes_link, history_links
from torchbisect.investigation.answer.notes import notes
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.code.stage import Code
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.pins.stage import Pins
from torchbisect.investigation.stage import AnswerFile, Detail
from torchbisect.investigation.stages import STAGES
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.lock import Lock
from torchbisect.model.plans import Changes
from torchbisect.model.question import Question
from torchbisect.model.trial import Observation

FORMAT = 1
"""The version of the JSON's layout, which it gives as `format`."""
_OWN_KEYS = (
    "signature",
    "last_good",
    "first_bad",
    "fixed_in",
    "failure_rate",
    "confidence",
    "rate_ruled_out",
    "metric",
)
"""The JSON's keys for the search's result that belong to no stage."""
_METRIC_KEYS = ("before", "after", "change", "low", "high")
_CONFIDENCE_STEPS = 1e6
"""The confidence is rounded down to one of this many steps, so that rounding never makes it 1."""


@dataclass(frozen=True)
class Statement:
    """All that an answer says, as plain values and sentences. A report lays them out, and decides nothing."""

    question: Question
    json: dict[str, Any]
    table: pd.DataFrame
    """A row for each variant that was tried."""
    trials: pd.DataFrame
    """A row for each observation."""
    packages: tuple[str, ...]
    """The packages that are columns of the table."""
    headline: str
    details: list[Detail]
    """The labelled lines under the headline."""
    advice: list[str]
    """What to do, the narrowest change first."""
    link: str | None
    """Where to read what changed in the culprit."""
    code: list[str]
    """Sentences about the guilty code."""
    history: list[str]
    """Links to the guilty definitions' commits."""
    diff: str
    """How the guilty definitions changed."""
    files: list[AnswerFile]
    """The files that the stages hand over, such as a patch."""
    example: Observation | None
    """A trial that shows the bug."""
    locks: dict[str, Lock]
    """The locks of the `good` and the `bad` side, as far as there is such a side."""
    reproduce: list[str]
    """The words of the command that shows the failure, or none."""
    paths: dict[str, str] = field(default_factory=dict)
    """Where each of `files` lies once it is written, by its name."""
    good_commit: str = ""
    """The commit after which the project's own code is suspected to have changed, if it is."""
    is_fixed: bool = False
    """Whether a later release passed often enough to be called a fix. The JSON's `fixed_in` asks for less."""
    is_regression: bool = False
    """Whether the good side passed often enough to rule out the bug there. The JSON's `last_good` asks for less."""

    @property
    def git_bisect(self) -> list[list[str]]:
        """The words of the commands that find the project's guilty commit, or none."""
        if not self.good_commit or not self.reproduce:
            return []
        return [["git", "bisect", "start", "HEAD", self.good_commit], ["git", "bisect", "run", *self.reproduce]]


def statement_of(conclusion: Conclusion, error: str | None = None) -> Statement:
    """Put a conclusion into values and sentences. `error` is why the machinery stopped the search, if it did."""
    first_line, details = _opening(conclusion)
    guilty_code = conclusion.findings[Code].proved
    # Of two files with one name, the later stage's stands.
    files_by_name = {file.name: file for part in conclusion.parts for file in part.files}
    return Statement(
        question=conclusion.question,
        json=_answer_json(conclusion, error),
        table=conclusion.table,
        trials=conclusion.trials,
        packages=conclusion.packages,
        headline=first_line,
        details=details,
        advice=_advice(conclusion),
        link=changes_link(conclusion),
        code=[sentence for part in conclusion.parts for sentence in part.code],
        history=history_links(conclusion),
        diff=guilty_code.diff if guilty_code else _diff_in_older_log(conclusion),
        files=list(files_by_name.values()),
        example=conclusion.example,
        locks=_locks_of_sides(conclusion),
        reproduce=_reproducing_command(conclusion),
        good_commit=conclusion.question.good_commit if conclusion.findings[Boundary].failing_good_commit else "",
        is_fixed=conclusion.is_fixed,
        is_regression=conclusion.is_regression,
    )


def _opening(conclusion: Conclusion) -> tuple[str, list[Detail]]:
    """Return the headline and the labelled lines under it.

    If a stage has a headline of its own, that comes first, and the sentence about the search becomes the line `Runs`.
    """
    details = [detail for part in conclusion.parts for detail in part.details]
    details.sort(key=lambda detail: detail.label != "Your code")  # "Your code" first, the rest in their order.
    stage_headlines = [part.headline for part in conclusion.parts if part.headline]
    if not stage_headlines:
        return headline(conclusion), details
    return stage_headlines[-1], [*details, Detail("Runs", [headline(conclusion)])]


def _advice(conclusion: Conclusion) -> list[str]:
    """List the stages' advice. Where no fix is known, the last resort is to go back to the good side."""
    advice = [line for part in conclusion.parts for line in part.advice]
    step = conclusion.boundary
    if conclusion.fix or step is None or step.good is None:
        return advice
    if step.axis == "switch":
        return advice  # The good side's switch is among the advice already, as a workaround.
    if conclusion.findings[Pins].has_held:
        return advice  # `Pins` has tried going back, with the user's other updates kept, and says what came of it.
    if axes := proved_axes(conclusion, step):
        advised = conclusion.findings[Culprit].to_go_back_to(step.good)  # An earlier release, if that one was yanked.
        advice.append(f"use {conclusion.findings.name_with_install_command(advised, *axes)}")
    return advice


def _diff_in_older_log(conclusion: Conclusion) -> str:
    """Return the diff of the functions in the traceback, which older releases of bisect logged as `Changes`.

    It is "" if the log has none for this boundary.
    """
    step = conclusion.boundary
    if step is None or step.good is None:
        return ""
    locks = conclusion.samples.locks
    for changes in conclusion.findings.plans(Changes):
        if changes.good == locks[step.good].id and changes.bad == locks[step.bad].id:
            return changes.diff
    return ""


def _locks_of_sides(conclusion: Conclusion) -> dict[str, Lock]:
    """Return the exact packages of the `good` and the `bad` side, leaving out a side that there is not."""
    sides = {"good": conclusion.step.good if conclusion.step else None, "bad": conclusion.failing}
    locks = conclusion.samples.locks
    return {side: locks[combination] for side, combination in sides.items() if combination in locks}


def _reproducing_command(conclusion: Conclusion) -> list[str]:
    """Return the words of the `bisect shell` command that shows the failure, or none if nothing fails."""
    # `failing_good_commit` is the environment of `--good git:REV`, if today's code fails there too. The project's own
    # change is then suspected, and `git bisect run` needs that environment, in which the earlier commit works.
    failing = conclusion.findings[Boundary].failing_good_commit or conclusion.failing
    if failing is None:
        return []
    command = ["bisect", "shell", _as_locked(failing, conclusion.samples.locks.get(failing)).spec()]
    if conclusion.summary and conclusion.summary.lean:
        # No full environment has shown the failure.
        command.append("--lean")
    return [*command, *conclusion.question.options, *conclusion.question.scenarios[0].shell_words]


def _as_locked(combination: Combination, lock: Lock | None) -> Combination:
    """Replace each version that a combination only prefers by the one that was locked. A SPEC cannot prefer one.

    A preferred version is one that gives way if another package needs a different one.
    """
    locked = []
    if lock:
        for name, _ in combination.preferred:
            version = lock.canonical_version(name)
            if version:
                locked.append((name, version))
    return replace(combination, preferred=tuple(locked))


def unanswered(error: str | None) -> dict[str, Any]:
    """Return the JSON of a question that has no evidence. It has every key of an answer."""
    stage_keys = [key for stage in STAGES for key in stage.keys]
    return {
        "format": FORMAT,
        "status": str(Status.INCONCLUSIVE),
        **dict.fromkeys([*_OWN_KEYS, *stage_keys, "cause", "changes"]),
        "untestable": [],
        "cost": dict.fromkeys(Cost._fields),
        "notes": [],
        "error": error,
    }


def _answer_json(conclusion: Conclusion, error: str | None) -> dict[str, Any]:
    """Return what `--json` prints."""
    boundary = conclusion.boundary
    fix = conclusion.fix
    shift = conclusion.shift
    causes = [part.cause for part in conclusion.parts if part.cause]

    confidence = conclusion.confidence
    rate_ruled_out = conclusion.rate_ruled_out
    if confidence:
        confidence = math.floor(confidence * _CONFIDENCE_STEPS) / _CONFIDENCE_STEPS
        if not conclusion.question.lowest_rate:
            # A question without `lowest_rate`, as in older logs, did not repeat the good side to rule out a rare
            # failure. Its JSON gives no rate at a boundary, and only a note does.
            rate_ruled_out = None

    all_notes = notes(conclusion)
    if error:
        all_notes.insert(0, f"The machinery stopped the search: {error}")
    last_good = first_bad = fixed_in = None
    if boundary:
        last_good = boundary.good
        first_bad = boundary.bad
    if fix:
        fixed_in = fix.good
    return unanswered(error) | {
        "status": str(conclusion.status),
        "signature": conclusion.signature,
        # `place` gives an environment's version on each axis.
        "last_good": conclusion.place(last_good),
        "first_bad": conclusion.place(first_bad),
        "fixed_in": conclusion.place(fixed_in),
        "failure_rate": conclusion.failure_rate,
        "confidence": confidence,
        "rate_ruled_out": rate_ruled_out,
        "metric": {key: getattr(shift, key) for key in _METRIC_KEYS} if shift else None,
        **_stages_json(conclusion),
        "cause": causes[-1] if causes else None,
        "changes": changes_link(conclusion),
        "untestable": _untestable_json(conclusion),
        "cost": conclusion.cost._asdict(),
        "notes": all_notes,
    }


def _stages_json(conclusion: Conclusion) -> dict[str, Any]:
    """Gather the stages' JSON. Where two give an object under one key, the later one adds to the earlier."""
    merged: dict[str, Any] = {}
    for part in conclusion.parts:
        for key, value in part.json.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key] = merged[key] | value
            else:
                merged[key] = value
    return merged


def _untestable_json(conclusion: Conclusion) -> list[dict[str, Any]]:
    """List the untestable candidates, each with its reason. Rows with a `change`, such as workarounds, are left out."""
    axes = [axis for axis in (*AXES, *conclusion.packages) if axis in conclusion.table]
    untestable = []
    for row in conclusion.table.to_dict("records"):
        if row["verdict"] == Verdict.UNTESTABLE and not row["change"]:
            # pandas has NaN for a missing value.
            combination = {axis: row[axis] if isinstance(row[axis], str) else None for axis in axes}
            untestable.append({"combination": combination, "reason": row["reason"]})
    return untestable
