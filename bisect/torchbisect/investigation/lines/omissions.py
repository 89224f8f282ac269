"""Words the answer's notes on releases at the boundary that were not run, or that were yanked from their index.

The two sides of a step are the passing and the failing release that the search ended on.
"""

from torchbisect.investigation.lines.edges import Step
from torchbisect.investigation.words import axis_name, listed
from torchbisect.model.plans import Line, Omission

WAS_YANKED = "was yanked, so only its exact pin installs it."
"""How the note on a yanked side ends."""
_MOST_NAMED = 30
_REASONS = {
    Omission.YANKED: "yanked",
    Omission.NO_BUILD: "no build fits this environment",
    Omission.OUT_OF_RANGE: "outside the range that was given",
    Omission.CONFLICT: "the other packages' bounds rule it out",
    Omission.HOPELESS_MOVES: "it needs other packages' versions with which its neighbours were untestable",
}


def notes_on_omissions(line: Line, step: Step | None) -> list[str]:
    """Name each release between the two sides that was not run, with the reason, and each side that is yanked."""
    if step is None or step.good is None:
        return []
    name = axis_name(line.axis)
    notes = []
    for omission, reason in _REASONS.items():
        values = [release.value for release in step.omitted if release.reason is omission]
        if values:
            notes.append(f"Between the two sides, and not run ({reason}): {name} {listed(values, _MOST_NAMED)}.")
    for side in (step.good, step.bad):
        if line.yanked and side.value(line.axis) in line.yanked:
            notes.append(f"{name} {side.value(line.axis)} {WAS_YANKED}")
    return notes
