"""The answer in sentences."""

from torchbisect.analysis.findings import Findings
from torchbisect.analysis.lines import Status, Step
from torchbisect.facts.failures import Nature
from torchbisect.inference.tally import Verdict
from torchbisect.model.combination import UNORDERED, Combination

_NAMES = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python", "gpu": "GPU"}
_MACHINE_CAUSES = {
    Nature.OLD_DRIVER: "the NVIDIA driver is too old for this build",
    Nature.NO_KERNELS: "this build has no kernels for this GPU",
}


def named(findings: Findings, combination: Combination, axis: str) -> str:
    """A combination by its value on one axis, such as `cuDNN 9.3.0.75`."""
    place = findings.place(combination) or {}
    return f"{_NAMES.get(axis, axis)} {place.get(axis) or combination.value(axis)}" if axis else combination.spec()


def _moved(findings: Findings, step: Step) -> str:
    """The axis along which the two sides are neighbours."""
    good, bad = findings.place(step.good) or {}, findings.place(step.bad) or {}
    differing = [axis for axis in (*(findings.culprits or ()), "torch", "source") if good.get(axis) != bad.get(axis)]
    axis = findings.inquest.main.survey.track.line.axis
    return differing[0] if differing and (findings.inquest.narrowed or not axis) else axis


def headline(findings: Findings) -> str:
    main, boundary, fix = findings.inquest.main, findings.boundary, findings.fix
    line = main.survey.track.line
    on = " on the GPU" if any(hardware.gpu for hardware in main.survey.scale.question.hardware) else " on the CPU"
    judged = sorted(main.survey.having(Verdict.GOOD) + main.survey.having(Verdict.BAD))
    ends = dict.fromkeys(named(findings, main.survey.at(position), line.axis) for position in judged[:1] + judged[-1:])
    span = (" to " if main.survey.track.ordered else " and ").join(ends)
    if findings.status is Status.INCONCLUSIVE:
        objections = (claim.objection for claim in (main.claim, *(side.claim for side in main.sides)))
        return f"Inconclusive. {next(filter(None, objections), 'The search stopped before it had an answer.')}"
    if findings.status is Status.NEVER_FAILS:
        metric = main.survey.scale.question.criterion.metric
        return f"No regression in {metric}{on}: {span}." if metric else f"Never failed{on}: {span}."
    if findings.status is Status.ALWAYS_FAILS:
        return f"Always fails{on}: {span}."
    fixed = f"fixed in {named(findings, fix.good, line.axis)}" if fix and fix.good else ""
    if boundary is None:
        return f"{fixed[0].upper()}{fixed[1:]}."
    axis = _moved(findings, boundary) if boundary.good else line.axis
    bad = named(findings, boundary.bad, axis)
    if boundary.good is None:
        opening = f"Fails from {bad}, and nothing before it is known to pass"
    elif axis in {*UNORDERED, ""}:
        opening = f"Fails with {bad}, passes with {named(findings, boundary.good, axis)}"
    elif boundary.gap:
        good, other = named(findings, boundary.good, axis), named(findings, boundary.gap[0], axis)
        opening = f"Passes up to {good}, is untestable from {other}, and fails this way from {bad}"
    else:
        unjudged = main.survey.scale.question.criterion.metric and line.good is None and line.bad is None
        opening = f"{'Changed' if unjudged else 'Broke'} in {bad}"
    unfixed = main.fix is not None and main.fix.settled and main.fix.last_bad == main.survey.track.last
    unfixed = unfixed and axis == line.axis
    still = f"still fails in {named(findings, line.candidates[-1], line.axis)}" if unfixed else ""
    return ", ".join(filter(None, (opening, fixed, still if line.candidates[-1] != boundary.bad else ""))) + "."


def cause(findings: Findings) -> str | None:
    inquest, hidden, bug = findings.inquest, findings.hidden, findings.inquest.scale.judge.bug
    # Where some environment passes, the script alone is not the cause; a note shows the hidden fault.
    hidden = hidden if findings.status is Status.ALWAYS_FAILS else None
    if hidden and hidden.signature.nature is Nature.DEVICE_ASSERT:
        where = f" at `{hidden.signature.line}`" if hidden.signature.line else ""
        return (
            f"the script's own bug: a kernel's assertion fails{where}, as {hidden.shown_by} shows, and the status "
            f"only reports it late. {hidden.assertion}"
        ).strip()
    if hidden:
        return f"the GPU's memory ran out, and the status hides it. {hidden.shown_by} shows {hidden.signature}"
    if bug and bug.nature in _MACHINE_CAUSES and findings.failing:
        return _MACHINE_CAUSES[bug.nature]
    if inquest.main.claim.objection and inquest.main.nearest is not None:
        return inquest.main.claim.objection
    if not findings.culprits:
        return None
    names = [_NAMES.get(axis, axis) for axis in findings.culprits]
    if len(names) > 1:
        return f"{' and '.join(names)} together: with any one of them at its good value, it passes"
    cleared = [
        _NAMES.get(suspect.axis, suspect.axis)
        for suspect in (inquest.pair.suspects if inquest.pair and inquest.attribution else ())
        if inquest.attribution and suspect.axis not in inquest.attribution.guilty
    ]
    listed = ", ".join(cleared) if len(cleared) < 9 else f"{len(cleared)} other packages"
    itself = names[0]
    if names == ["torch"]:
        alone = not (inquest.pair and inquest.pair.bound) and not (
            inquest.attribution and inquest.attribution.inseparable
        )
        itself = "torch itself" if alone else "torch, or what could not be separated from it"
    return f"{itself}: the bug stays with {listed} as at the good end" if cleared else itself


def advice(findings: Findings) -> list[str]:
    """Narrowest first."""
    lines = [remedy.advice for remedy in findings.workarounds or ()]
    boundary, fix = findings.boundary, findings.fix
    if fix and fix.good:
        lines.append(f"upgrade to {named(findings, fix.good, findings.inquest.main.survey.track.line.axis)}")
    elif boundary and boundary.good:
        lines.append(f"use {named(findings, boundary.good, _moved(findings, boundary))}")
    return lines


def reproduce(findings: Findings) -> list[str]:
    """The words of the command that shows the failure, or none."""
    question = findings.inquest.scale.question
    if findings.failing is None:
        return []
    scenario = question.scenarios[0]
    command = ["python", scenario.script] if scenario.script else []
    return ["bisect", "shell", findings.failing.spec(), *question.options, "--", *command, *scenario.arguments]
