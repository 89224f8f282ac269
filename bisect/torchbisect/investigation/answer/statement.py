"""The answer, ready to be printed."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from msgspec.structs import replace

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.conclusion import Conclusion, Cost
from torchbisect.investigation.answer.headline import headline, proved_axes
from torchbisect.investigation.answer.links import changes_link, history_links
from torchbisect.investigation.answer.notes import notes
from torchbisect.investigation.code.stage import Code
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.stage import AnswerFile, Detail
from torchbisect.investigation.stages import STAGES
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.lock import Lock
from torchbisect.model.plans import Changes
from torchbisect.model.question import Question
from torchbisect.model.trial import Observation

FORMAT = 1
_KEYS = ("signature", "last_good", "first_bad", "fixed_in", "failure_rate", "confidence", "rate_ruled_out", "metric")


@dataclass(frozen=True)
class Statement:
    """Plain values and sentences. A report lays them out, and decides nothing."""

    question: Question
    json: dict[str, Any]
    table: pd.DataFrame
    trials: pd.DataFrame
    packages: tuple[str, ...]
    """Those that are columns of the table."""
    headline: str
    details: list[Detail]
    advice: list[str]
    """Narrowest first."""
    link: str | None
    code: list[str]
    history: list[str]
    """Links to the guilty definitions' commits."""
    diff: str
    files: list[AnswerFile]
    """Those that the stages hand over."""
    example: Observation | None
    """A trial that shows the bug."""
    locks: dict[str, Lock]
    """Of the `good` and the `bad` side."""
    reproduce: list[str]
    """The words of the command that shows the failure, or none."""
    paths: dict[str, str] = field(default_factory=dict)
    """Where each of `files` lies once it is written, by its name."""


def statement_of(conclusion: Conclusion, error: str | None = None) -> Statement:
    """`error` is why the machinery stopped the search, if it did."""
    question, code, locks = conclusion.question, conclusion.findings[Code].proved, conclusion.samples.locks
    sides = {"good": conclusion.step and conclusion.step.good, "bad": conclusion.failing}
    only_lean = bool(conclusion.summary and conclusion.summary.lean)
    words = [*["--lean"] * only_lean, *question.options, *question.scenarios[0].shell_words]
    first_line, details = _opening(conclusion)
    return Statement(
        question=question,
        json=_document(conclusion, error),
        table=conclusion.table,
        trials=conclusion.trials,
        packages=conclusion.packages,
        headline=first_line,
        details=details,
        advice=_advice(conclusion),
        link=changes_link(conclusion),
        code=[line for part in conclusion.parts for line in part.code],
        history=list(history_links(conclusion)),
        diff=code.diff if code else _older_diff(conclusion),
        files=list({file.name: file for part in conclusion.parts for file in part.files}.values()),
        example=conclusion.example,
        locks={side: locks[where] for side, where in sides.items() if where in locks},
        reproduce=["bisect", "shell", _as_locked(bad, locks.get(bad)).spec(), *words] if (bad := sides["bad"]) else [],
    )


def _opening(conclusion: Conclusion) -> tuple[str, list[Detail]]:
    """Return the headline and the lines under it. A stage's headline moves that of the search among those lines."""
    details = [detail for part in conclusion.parts for detail in part.details]
    of_stages = [part.headline for part in conclusion.parts if part.headline]
    if not of_stages:
        return headline(conclusion), details
    return of_stages[-1], [*details, Detail("Runs", [headline(conclusion)])]


def _older_diff(conclusion: Conclusion) -> str:
    """Of the functions in the traceback, which an older release logged."""
    step, locks = conclusion.boundary, conclusion.samples.locks
    ids = (locks[step.good].id, locks[step.bad].id) if step and step.good else None
    return next((one.diff for one in conclusion.findings.plans(Changes) if (one.good, one.bad) == ids), "")


def _as_locked(combination: Combination, lock: Lock | None) -> Combination:
    """A SPEC has no way to prefer a version, so it names the one that was taken."""
    taken = ((name, lock and lock.canonical_version(name)) for name, _ in combination.preferred)
    return replace(combination, preferred=tuple((name, version) for name, version in taken if version))


def unanswered(error: str | None) -> dict[str, Any]:
    """The JSON of a question that has no evidence. It has every key."""
    unknown = dict.fromkeys([*_KEYS, *(key for kind in STAGES for key in kind.keys), "cause", "changes"])
    empty = {"untestable": [], "cost": dict.fromkeys(Cost._fields), "notes": []}
    return {"format": FORMAT, "status": str(Status.INCONCLUSIVE), **unknown, **empty, "error": error}


def _document(conclusion: Conclusion, error: str | None) -> dict[str, Any]:
    boundary, fix, shift, confidence = conclusion.boundary, conclusion.fix, conclusion.shift, conclusion.confidence
    columns = [axis for axis in (*AXES, *conclusion.packages) if axis in conclusion.table]
    untestable = [
        {"combination": {a: row[a] if isinstance(row[a], str) else None for a in columns}, "reason": row["reason"]}
        for row in conclusion.table.to_dict("records")
        if row["verdict"] == Verdict.UNTESTABLE and not row["change"]
    ]
    return unanswered(error) | {
        "status": str(conclusion.status),
        "signature": conclusion.signature,
        "last_good": conclusion.place(boundary.good if boundary else None),
        "first_bad": conclusion.place(boundary.bad if boundary else None),
        "fixed_in": conclusion.place(fix.good if fix else None),
        "failure_rate": conclusion.failure_rate,
        "confidence": confidence and int(confidence * 1e6) / 1e6,
        # Where no forks were spent on the good side, the key keeps to `never-fails`, and a note gives the rate.
        "rate_ruled_out": conclusion.rate_ruled_out if conclusion.question.lowest_rate or not confidence else None,
        "metric": shift and {name: getattr(shift, name) for name in ("before", "after", "change", "low", "high")},
        **_merged_json(conclusion),
        "cause": next((part.cause for part in reversed(conclusion.parts) if part.cause), None),
        "changes": changes_link(conclusion),
        "untestable": untestable,
        "cost": conclusion.cost._asdict(),
        "notes": [f"The machinery stopped the search: {error}"] * bool(error) + notes(conclusion),
    }


def _merged_json(conclusion: Conclusion) -> dict[str, Any]:
    """Gather the stages' JSON. Where two give an object under one key, the later one adds to the earlier."""
    merged: dict[str, Any] = {}
    for part in conclusion.parts:
        for key, value in part.json.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key] = merged[key] | value
            else:
                merged[key] = value
    return merged


def _advice(conclusion: Conclusion) -> list[str]:
    """Going back is the last resort, where there is no fix."""
    advice, step = [line for part in conclusion.parts for line in part.advice], conclusion.boundary
    if not conclusion.fix and step and step.good and step.axis != "switch" and (axes := proved_axes(conclusion, step)):
        advice.append(f"use {conclusion.findings.name_with_install_command(step.good, *axes)}")
    return advice
