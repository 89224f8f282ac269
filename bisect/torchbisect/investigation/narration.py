"""A line of progress for each result."""

from torchbisect.evidence.failures.signature import signature_of
from torchbisect.evidence.outputs import Stdout
from torchbisect.investigation.stage import Findings
from torchbisect.investigation.words import describe, listed
from torchbisect.model.combination import AXES, Combination
from torchbisect.model.counting import counted
from torchbisect.model.outcome import Ending
from torchbisect.model.records import Unbuildable
from torchbisect.model.trial import Observation

_MOST_AXES = 5
_MOST_CHANGES = 3


def narration(result: Unbuildable | Observation, findings: Findings) -> str:
    criterion = findings.question.criterion
    reference = findings.evidence.bug.reference if criterion.compare else None
    if isinstance(result, Unbuildable):
        return f"{_short(result.combination, findings)}: cannot be built: {result.reason}"
    trial, outcome, metric = result.trial, result.outcome, dict(result.metrics).get(criterion.metric or "")
    manner = [*trial.switches, *["lean"] * trial.lean, *["forked"] * bool(result.parent)]
    if trial.payload:
        manner.append(trial.payload.label)
    ending = str(signature_of(outcome) or outcome.ending)
    if criterion.compare and outcome.ending is Ending.PASSED:
        ending = (
            "ran" if reference is None else "differs" if reference.difference(Stdout.of(outcome)) else "same output"
        )
    value = "" if metric is None else f", {criterion.metric}={metric:.4g}"
    return f"{', '.join([_short(trial.combination, findings), *manner])}: {ending}{value}"


def _short(combination: Combination, findings: Findings) -> str:
    """One with many pins is told by how it differs from the good end."""
    values = {axis: value for axis, value in combination.values().items() if (axis, value) != ("source", "pip")}
    if len(values) <= _MOST_AXES:
        return ", ".join(f"{axis} {value}" for axis, value in values.items())
    if not (line := findings.lines[-1]).two_ends:
        shown = [f"{axis} {value}" for axis, value in values.items() if axis in (*AXES, line.axis)]
        return ", ".join([*shown, counted(len(values) - len(shown), "pinned package")])
    packages = values.keys() - {*AXES}
    old, new = (describe(end, findings.samples, packages) for end in line.candidates)
    if combination in line.candidates:
        return "new packages" if combination == line.candidates[1] else "old packages"
    changed = {
        axis: value for axis, value in values.items() if value not in {old.get(axis), line.candidates[0].value(axis)}
    }
    names = [f"new {axis}" if value == new.get(axis) else f"{axis} {value}" for axis, value in changed.items()]
    return f"old packages + {listed(sorted(names, key=lambda name: name.startswith('new ')), _MOST_CHANGES)}"
