"""Words a search's answer as one sentence, such as "Broke in torch 2.5.0, fixed in torch 2.6.0."

A step is the passing and the failing environment next to each other that the search ended on. A line is the series of
candidate environments that it searched, along one axis.

A step's gap is the untestable releases between its two sides. The ends are `--good` and `--bad`, and a step has no axis
if they differ in several ways. The culprits are the axes or packages whose change was shown to cause the bug, and the
suspects those that may.
"""

from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.answer.conclusion import Conclusion
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.words import listed
from torchbisect.model.combination import UNORDERED
from torchbisect.model.counting import counted

_MOST_NAMED = 3
"""How many of the releases between two sides a headline names. The notes and the table have the rest."""


def headline(conclusion: Conclusion) -> str:
    """Put an answer in one sentence, which claims no more than the trials have shown."""
    match conclusion.status:
        case Status.INCONCLUSIVE:
            return f"Inconclusive. {_objection(conclusion)}"
        case Status.NEVER_FAILS:
            metric = conclusion.question.criterion.metric
            result = f"No regression in {metric}" if metric else "Never failed"
            return f"{result} {_where_it_ran(conclusion)}."
        case Status.ALWAYS_FAILS:
            result = "Fails in some runs" if conclusion.evidence.intermittent else "Always fails"
            return f"{result} {_where_it_ran(conclusion)}."
    return _break_and_fix(conclusion)


def _objection(conclusion: Conclusion) -> str:
    """Say why a search is inconclusive."""
    # `narrowed` are the further searches, each among the releases of one culprit.
    for line_finding in (conclusion.main, *conclusion.findings[Culprit].narrowed):
        if line_finding.objection:
            return line_finding.objection
    return "The search stopped before it had an answer."


def _where_it_ran(conclusion: Conclusion) -> str:
    """Name the device, and the first and last candidate with a verdict: `on the CPU: torch 2.1.0 to torch 2.6.0`."""
    line = conclusion.main.line
    candidates = conclusion.main.candidates
    judged = sorted(candidates.having(Verdict.GOOD) + candidates.having(Verdict.BAD))
    first_and_last = judged[:1] + judged[-1:]
    ends = [conclusion.findings.named(candidates.at(position), line.axis) for position in first_and_last]
    separator = " to " if line.ordered else " and "
    device = "GPU" if conclusion.samples.used_gpu else "CPU"
    return f"on the {device}: {separator.join(dict.fromkeys(ends))}"


def _break_and_fix(conclusion: Conclusion) -> str:
    """Say where the bug began, and where it was fixed or that it still fails, as far as each is known."""
    named = conclusion.findings.named
    line = conclusion.main.line
    boundary = conclusion.boundary
    fix = conclusion.fix

    clauses = []
    if boundary:
        clauses.append(_where_it_broke(conclusion, boundary))
    if fix:
        clauses.append(_where_it_was_fixed(conclusion, fix))
    newest = line.candidates[-1]
    if boundary and conclusion.findings[Fix].unfixed and boundary.axis == line.axis and newest != boundary.bad:
        clauses.append(f"still fails in {named(newest, line.axis)}")
    sentence = ", ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _where_it_was_fixed(conclusion: Conclusion, step: Step) -> str:
    """Put a fix in words. It is "fixed in" only if no release or doubt lies between its two sides."""
    assert step.good is not None
    release = conclusion.findings.named(step.good, step.axis)
    left_open = _without_a_verdict(conclusion, step)
    if not conclusion.is_fixed:
        clause = f"not seen in {release}"
    elif left_open:
        clause = f"fixed by {release} at the latest"
    else:
        clause = f"fixed in {release}"
    if left_open:
        clause += f" ({left_open})"
    version = step.good.value(step.axis)
    if conclusion.findings.was_yanked(step.axis, version):
        clause += ", which was yanked" if clause.endswith(release) else f", but {version} was yanked"
    advised = conclusion.findings[Fix].to_upgrade_to(step.good)
    if advised != step.good:
        clause += f"; use {advised.value(step.axis)}"
    return clause


def _without_a_verdict(conclusion: Conclusion, step: Step) -> str:
    """Name the releases between a step's two sides: `2.3.1 could not be tested, and 2.3.2 was not run`.

    It is "" if the two are neighbours.
    """
    clauses = []
    if step.gap:
        untestable = [str(combination.value(step.axis)) for combination in step.gap]
        clauses.append(f"{listed(untestable, _MOST_NAMED)} could not be tested")
    if step.omitted:
        unrun = [release.value for release in step.omitted]
        clauses.append(f"{listed(unrun, _MOST_NAMED)} {'was' if len(unrun) == 1 else 'were'} not run")
    if not clauses and conclusion.may_hide_a_release(step):
        return "the log does not say whether a release was passed over"
    return ", and ".join(clauses)


def _where_it_broke(conclusion: Conclusion, step: Step) -> str:
    """Put a boundary in words. It is "Broke in" only if the axis is proved, and no release or doubt lies between."""
    named = conclusion.findings.named
    if step.good is None:
        return f"Fails from {named(step.bad, step.axis)}, and nothing before it is known to pass"
    axes = proved_axes(conclusion, step)
    if not axes and not step.axis:
        return "Fails at the bad end, passes at the good end"

    naming_axes = axes or [step.axis]
    good = named(step.good, *naming_axes)
    bad = named(step.bad, *naming_axes)
    if not axes:
        return f"Passes in the environment of {good}, fails in that of {bad}"
    if not step.axis or step.axis in UNORDERED:
        return f"Fails with {bad}, passes with {good}"
    if step.gap and not step.omitted:
        return f"Passes up to {good}, is untestable from {named(step.gap[0], step.axis)}, and fails this way from {bad}"
    if left_open := _without_a_verdict(conclusion, step):
        return f"Passes in {good} and fails in {bad} ({left_open})"
    if not conclusion.is_regression:
        passes = counted(conclusion.counts(step.good).good, "run")
        return f"Fails in {bad}, and perhaps rarely before it ({good} passed {passes})"
    line = conclusion.main.line
    if conclusion.question.criterion.metric and line.good is None and line.bad is None:
        # Without `--good` and `--bad`, nobody said which of the metric's values is the bad one.
        return f"Changed in {bad}"
    return f"Broke in {bad}"


def proved_axes(conclusion: Conclusion, step: Step) -> list[str]:
    """List the axes whose change may be said to make the difference between a step's two sides.

    `blame` is what the search for the culprit has proved, and it has `finished` if that search ran to its end.
    """
    blame = conclusion.blame
    culprits = blame.culprits or ()
    torch_may_be_guilty = not blame.suspects or "torch" in blame.suspects
    if step.axis == "torch" and blame.followers and torch_may_be_guilty:
        # Followers, such as torchvision, cannot be tried apart from torch, so they are named with it.
        others_are_cleared = blame.finished or not blame.suspects
        if not others_are_cleared:
            return []
        return ["torch", *blame.followers]
    if step.axis:
        # With --no-explain, no culprit was looked for, and the line's own axis is taken at its word.
        if step.axis in culprits or not conclusion.question.explains:
            return [step.axis]
        return []
    # The sides differ in several ways, so name each culprit whose version differs. `place` gives the versions, by axis.
    good = conclusion.place(step.good) or {}
    bad = conclusion.place(step.bad) or {}
    return [axis for axis in culprits if good.get(axis) != bad.get(axis)]
