"""The answer in one sentence."""

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.conclusion import Conclusion
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.lines.finding import Status
from torchbisect.model.combination import UNORDERED
from torchbisect.model.counting import counted
from torchbisect.model.trial import Variant


def headline(conclusion: Conclusion) -> str:
    main, boundary, fix, named = conclusion.main, conclusion.boundary, conclusion.fix, conclusion.findings.named
    line, candidates = main.line, main.candidates
    judged = sorted(candidates.having(Verdict.GOOD) + candidates.having(Verdict.BAD))
    ends = dict.fromkeys(named(candidates.at(position), line.axis) for position in judged[:1] + judged[-1:])
    span = (" to " if line.ordered else " and ").join(ends)
    on = " on the GPU" if conclusion.samples.used_gpu else " on the CPU"
    if conclusion.status is Status.INCONCLUSIVE:
        objections = (found.objection for found in (main, *conclusion.findings[Culprit].narrowed))
        return f"Inconclusive. {next(filter(None, objections), 'The search stopped before it had an answer.')}"
    if conclusion.status is Status.NEVER_FAILS:
        metric = conclusion.question.criterion.metric
        return f"No regression in {metric}{on}: {span}." if metric else f"Never failed{on}: {span}."
    if conclusion.status is Status.ALWAYS_FAILS and conclusion.evidence.intermittent:
        return f"Fails in some runs{on}: {span}."
    if conclusion.status is Status.ALWAYS_FAILS:
        return f"Always fails{on}: {span}."
    fixed = ""
    if fix and fix.good:
        verb = "not seen" if fix.confidence < conclusion.question.confidence else "fixed"
        fixed = f"{verb} in {named(fix.good, line.axis)}"
    if boundary is None:
        return f"{fixed[0].upper()}{fixed[1:]}."
    unfixed = conclusion.findings[Fix].unfixed and boundary.axis == line.axis and line.candidates[-1] != boundary.bad
    still = f"still fails in {named(line.candidates[-1], line.axis)}" if unfixed else ""
    return ", ".join(filter(None, (_opening(conclusion, boundary), fixed, still))) + "."


def _opening(conclusion: Conclusion, step: Step) -> str:
    named, line = conclusion.findings.named, conclusion.main.line
    if step.good is None:
        return f"Fails from {named(step.bad, step.axis)}, and nothing before it is known to pass"
    axes = proved_axes(conclusion, step)
    if not axes and not step.axis:
        return "Fails at the bad end, passes at the good end"
    good, bad = (named(side, *(axes or [step.axis])) for side in (step.good, step.bad))
    if not axes:
        return f"Passes in the environment of {good}, fails in that of {bad}"
    if step.axis in {*UNORDERED, ""}:
        return f"Fails with {bad}, passes with {good}"
    if step.gap:
        return f"Passes up to {good}, is untestable from {named(step.gap[0], step.axis)}, and fails this way from {bad}"
    if step.omitted:
        return f"Passes in {good} and fails in {bad}, with {counted(len(step.omitted), 'release')} between them not run"
    if step.confidence < conclusion.question.confidence:
        passes = counted(conclusion.evidence.tally(Variant(step.good)).every.good, "run")
        return f"Fails in {bad}, and perhaps rarely before it ({good} passed {passes})"
    unjudged = conclusion.question.criterion.metric and line.good is None and line.bad is None
    return f"{'Changed' if unjudged else 'Broke'} in {bad}"


def proved_axes(conclusion: Conclusion, step: Step) -> list[str]:
    """Those whose change may be said to make the difference between the two sides."""
    blame, good, bad = conclusion.blame, conclusion.place(step.good) or {}, conclusion.place(step.bad) or {}
    if step.axis == "torch" and blame.followers and "torch" in (blame.suspects or ("torch",)):
        return ["torch", *blame.followers] if blame.finished or not blame.suspects else []
    if step.axis:
        return [step.axis] * (step.axis in (blame.culprits or ()) or not conclusion.question.explains)
    return [axis for axis in blame.culprits or () if good.get(axis) != bad.get(axis)]
