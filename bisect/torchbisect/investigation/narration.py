"""Words the line of progress that a search prints after each trial.

A lean trial runs without torch's GPU code, and a forked one starts from a process that has imported torch. A payload is
a patch or a script that a trial runs with, or instead of, the user's scenario. The two ends are the environments that
`--good` and `--bad` name.
"""

from msgspec.structs import replace

from torchbisect.evidence.bug import Bug
from torchbisect.evidence.failures.signature import signature_of
from torchbisect.evidence.outputs import Reference, Stdout
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.evidence.summary import Summary
from torchbisect.investigation.stage import Findings
from torchbisect.investigation.words import describe, listed
from torchbisect.model.combination import ABSENT, AXES, NVIDIA_AXES, Combination
from torchbisect.model.counting import counted
from torchbisect.model.outcome import Ending, Outcome
from torchbisect.model.plans import Line, Pair
from torchbisect.model.records import Unbuildable
from torchbisect.model.trial import Observation, Payload

_MOST_AXES = 5
"""A combination with more values than this is described briefly, and not value by value."""
_MOST_CHANGES = 3
"""How many changed packages that brief description names."""


def narration(result: Unbuildable | Observation, findings: Findings) -> str:
    """Say what ran and how it ended, such as `torch 2.5.1, lean, forked: passed`."""
    if isinstance(result, Unbuildable):
        return f"{_short_name(result.combination, findings)}: cannot be built: {result.reason}"
    trial = result.trial
    # The combination's own switch is among the trial's, and would be named twice.
    words = [_short_name(replace(trial.combination, switch=None), findings), *trial.switches]
    if trial.lean:
        words.append("lean")
    if result.parent:
        words.append("forked")
    if trial.only_tests:
        has_whole_files = any("::" not in name for name in trial.only_tests)
        words.append(f"only {counted(len(trial.only_tests), 'test file' if has_whole_files else 'test')}")
    if trial.payload:
        words.append(trial.payload.label)
    return f"{', '.join(words)}: {_ending(result, findings)}"


def _ending(observation: Observation, findings: Findings) -> str:
    """Say how a trial ended (`passed`, or its error in one line), and what it gave for the question's criterion.

    Under `--match`, `--compare` and `--metric` a trial can show the bug and exit 0. It is then not said to have passed,
    and nor is one that is untestable.
    """
    criterion = findings.question.criterion
    outcome = observation.outcome
    payload = observation.trial.payload
    ending = str(signature_of(outcome) or outcome.ending)
    summary = findings.samples.summary_of(observation)
    if summary is None:  # Nothing judges it.
        return "ran" if outcome.ending is Ending.PASSED else ending
    if outcome.ending is Ending.PASSED and (reason := _why_untestable(summary, payload, findings)):
        # Another script is judged by the stage that asked for it, and may be meant to stay on the CPU.
        return "ran" if payload and payload.script else f"untestable: {reason}"
    if summary.matched:
        return "output matches" if outcome.ending is Ending.PASSED else ending
    if not summary.untestable and _fails_only_in_other_tests(outcome, findings.evidence.bug):
        ending = "passed, but for tests that are not the bug"
    # A payload with a `script` runs that instead of the scenario. A `private` one writes the user's own data.
    if payload and (payload.script or payload.private) and (criterion.compare or criterion.metric):
        # Another script, or a replay of recorded calls, has output and metrics that are not the scenario's.
        if outcome.ending is Ending.PASSED:
            return "ran"
        return ending
    if criterion.compare and outcome.ending is Ending.PASSED:
        ending = _comparison(summary.stdout, findings.evidence.bug.reference)
    elif criterion.metric and outcome.ending is Ending.PASSED:
        ending = "ran"  # The verdict is that of several trials' median.
    metrics = dict(observation.metrics)
    if criterion.metric in metrics:
        ending += f", {criterion.metric}={metrics[criterion.metric]:.4g}"
    return ending


def _why_untestable(summary: Summary, payload: Payload | None, findings: Findings) -> str:
    """Say why a trial that exited 0 is neither good nor bad, or return "". `_comparison` speaks for its output."""
    evidence = findings.evidence
    has_another_purpose = payload is not None and (bool(payload.script) or payload.private)
    # A trial that was focused on another bug's tests was never meant to run this one's.
    if has_another_purpose or not evidence.shortcuts.focus.admits(summary) or findings.question.criterion.compare:
        return summary.untestable
    if evidence.bug.verdict(summary) is Verdict.UNTESTABLE:
        return evidence.bug.reason(summary)
    return ""


def _comparison(output: Stdout, reference: Reference | None) -> str:
    """Say how an output compares with the good end's, which is None until that has run."""
    if reference is None:
        return "ran"
    if reference.doubt(output):
        return "cannot be compared"
    return "differs" if reference.difference(output) else "same output"


def _fails_only_in_other_tests(outcome: Outcome, bug: Bug) -> bool:
    """Tell whether a suite failed although the bug's tests passed. One of those may be a file, with tests inside.

    An outcome's `checks` are its tests' results. `bug.tests_inside` are the tests of such a file that pass at the good
    end.
    """
    if outcome.ending is not Ending.RAISED or not bug.tests:
        return False
    passed = {check.name for check in outcome.checks if check.ending is Ending.PASSED}
    failed = {check.name for check in outcome.checks if check.ending is Ending.RAISED}
    if failed & bug.tests_inside:
        return False
    return all(name in passed or any(test.startswith(f"{name}::") for test in passed) for name, _ in bug.tests)


def _short_name(combination: Combination, findings: Findings) -> str:
    """Name a combination by its values, or more briefly if it has many pins."""
    # pip is the usual source, and so goes unsaid.
    values = {axis: value for axis, value in combination.values().items() if (axis, value) != ("source", "pip")}
    if len(values) <= _MOST_AXES:
        return ", ".join(f"{axis} {value}" for axis, value in values.items())
    # The latest line is the list of candidates being searched. One of `two_ends` is just `--good` and `--bad`.
    line = findings.lines[-1]
    if line.two_ends:
        return _name_between_ends(combination, line, findings)
    shown = [f"{axis} {value}" for axis, value in values.items() if axis in (*AXES, line.axis)]
    return ", ".join([*shown, counted(len(values) - len(shown), "pinned package")])


def _name_between_ends(combination: Combination, line: Line, findings: Findings) -> str:
    """Name a mix of two ends by how it differs from the nearer one, such as `old packages + new numpy`."""
    good_end, bad_end = line.candidates
    if combination == bad_end:
        return "new packages"
    if combination == good_end:
        return "old packages"
    from_good = _changes(combination, good_end, bad_end, "new", findings)
    from_bad = _changes(combination, bad_end, good_end, "old", findings)
    if len(from_bad) < len(from_good):
        name, end, changes = "new packages", bad_end, from_bad
    else:
        name, end, changes = "old packages", good_end, from_good
    if not changes:
        unpinned = [package for package, pin in end.packages if pin != ABSENT and not combination.value(package)]
        return f"{name} with {listed(unpinned, _MOST_CHANGES)} unpinned" if unpinned else name
    name += f" + {listed(changes, _MOST_CHANGES)}"
    # Two mixes may differ only in what a shortened list leaves out.
    is_shortened = len(changes) > _MOST_CHANGES + 1
    if is_shortened and combination in findings.samples.locks:
        name += f" (mix {list(findings.samples.locks).index(combination) + 1})"
    return name


def _changes(combination: Combination, end: Combination, other: Combination, age: str, findings: Findings) -> list[str]:
    """List how a mix differs from one end. A value that the `other` end has is named by its `age`: old or new.

    CUDA and cuDNN are left out where they only follow torch.
    """
    values = combination.values()
    packages = values.keys() - set(AXES)
    at_end = describe(end, findings.samples, packages)
    at_other = describe(other, findings.samples, packages)
    suspects = {suspect.axis for pair in findings.plans(Pair) for suspect in pair.suspects}
    in_between = []
    as_at_other = []
    for axis, value in values.items():
        follows_torch = axis in NVIDIA_AXES and axis not in suspects and combination.torch != end.torch
        if follows_torch or value in {at_end.get(axis), end.value(axis)}:
            continue
        if value in {at_other.get(axis), other.value(axis)}:
            as_at_other.append(f"no {axis}" if value == ABSENT else f"{age} {axis}")
        else:
            in_between.append(f"{axis} {value}")
    return in_between + as_at_other
