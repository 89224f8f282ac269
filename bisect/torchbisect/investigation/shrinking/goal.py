"""Says what a shrunk script must do, from the findings of the earlier stages, or why none can be sought.

A side is a variant: an environment, with any switches. The bug shows on the bad side, and not on the good one.
"""

from typing import NamedTuple

from torchbisect.evidence.failures.signature import HANG, OUT_OF_MEMORY
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.boundary import Boundary
from torchbisect.investigation.code.stage import Code
from torchbisect.investigation.culprit.stage import Culprit
from torchbisect.investigation.fix import Fix
from torchbisect.investigation.instruments.stage import Instruments
from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.lines.finding import Status
from torchbisect.investigation.shrinking.sameness import SameFailure
from torchbisect.investigation.stage import Findings
from torchbisect.investigation.workarounds.stage import Workarounds
from torchbisect.model.trial import Observation, Variant


class Goal(NamedTuple):
    """The conditions under which a script is still the scenario's bug."""

    bad: Variant
    good: Variant | None
    """None where nothing passes."""
    failure: SameFailure
    example: Observation
    """A trial of the scenario that shows the bug."""
    patch: str = ""
    """The text of `patch.py`, which puts the guilty functions back. The script must pass with it on the bad side."""
    patched_module: str = ""
    operator: str = ""
    """The guilty operator, such as `aten::ldexp`."""

    @property
    def sides(self) -> list[Variant]:
        """The bad side, and the good one if there is one."""
        return [self.bad, self.good] if self.good else [self.bad]


def goal_of(findings: Findings) -> Goal | None:
    """Return what to shrink for. Return None if the bug is of a kind that is not shrunk, or has its snippet already.

    A snippet, or the code's `reproducer`, is a short script that an earlier stage has made. The break is the release
    where the bug began, and code that was found `at_fix` comes from the later release that mends it.
    """
    criterion = findings.question.criterion
    signature = findings.evidence.bug.signature
    if criterion.compare or criterion.metric or (signature and signature.kind in {HANG, OUT_OF_MEMORY}):
        return None
    code = findings[Code].proved
    if findings[Instruments].clues.snippet or (code and code.reproducer):
        return None
    bad, good = _sides(findings)
    shown = findings[Culprit].example(bad.combination) if bad else None
    if bad is None or shown is None or findings.evidence.bug.verdict(shown[1]) is not Verdict.BAD:
        return None
    example, summary = shown
    # With `--match` the bug has no signature, and so none is passed on.
    failure = SameFailure(signature and findings.evidence.bug.failure(summary), is_exact=good is None)
    if good is None and failure.is_own_check:
        return None  # With nothing that must pass, the assertion alone would be the smallest script that fails.
    if code is None or code.script:
        # Code with a `script` was found in the shrunk script. Adding it to the goal would start the shrinking anew.
        return Goal(bad, good, failure, example)
    goal = Goal(bad, good, failure, example, operator=code.operator)
    # A patch from the release with the fix is for another bad side than that of the break.
    sides_are_at_fix = findings[Culprit].blame.boundary is None
    if code.patch and code.files and code.at_fix == sides_are_at_fix:
        module = code.files[0].partition("/")[0].removesuffix(".py")
        return goal._replace(patch=code.patch, patched_module=module)
    return goal


def searched_axes(findings: Findings) -> set[str]:
    """Name the package or other axis along which the search began, and that along which the two sides lie."""
    # A search begins along torch unless it is told otherwise, even for a bug that has nothing to do with torch.
    axes = {findings[Boundary].main.candidates.evidence.line.axis} - {"torch"}
    step = _step(findings)
    if step:
        axes.add(step.axis)
    return axes - {""}


def _step(findings: Findings) -> Step | None:
    """Return the break, or else the fix."""
    return findings[Culprit].blame.boundary or findings[Fix].step


def _sides(findings: Findings) -> tuple[Variant | None, Variant | None]:
    """Return the bad and the good side: those of the break, or of the fix, or the bad end and what cures it.

    The good side is None if nothing cures it. Both are None if there is no boundary, and not everything fails.
    """
    step = _step(findings)
    if step and step.good:
        return Variant(step.bad), Variant(step.good)
    main = findings[Boundary].main
    if main.status is not Status.ALWAYS_FAILS or main.bad_end is None:
        return None, None
    # Hiding the GPU is no good side: a script that uses a GPU passes there only by not doing its work.
    cures = [cure.variant for cure in findings[Workarounds].helping or () if cure.name != "no-gpu"]
    return Variant(main.bad_end), cures[0] if cures else None
