"""Runs a report's script in the newest release, where that cannot be installed beside what the others are run with.

An attempt is one script with the releases of one package to run it in. Its `rest` and its `packages` are held the same
for all of them.
"""

from collections.abc import Iterator

from msgspec.structs import replace
from packaging.requirements import Requirement

from torchbisect.triage.attempts import Attempt
from torchbisect.triage.measurement import Measurement, NewestApart
from torchbisect.triage.surveying import Surveyor


def newest_apart(measurement: Measurement, held: Attempt, surveyor: Surveyor, newest_torch: str) -> NewestApart | None:
    """Run the newest release with less and less of `held`, the surveyed attempt, until it can be installed.

    None if the survey could install it, or if nothing helps.
    """
    newest = held.newest
    if newest not in measurement.survey or not surveyor.result_of(held, newest).is_uninstallable:
        return None
    for attempt in _loosened(held, newest_torch):
        sighting = surveyor.glance(attempt, newest)
        if sighting is None:
            break
        if not surveyor.result_of(attempt, newest).is_uninstallable:
            confirmed = surveyor.confirm(replace(measurement, attempt=attempt, survey={newest: sighting}), attempt)
            result = surveyor.result_of(attempt, newest)
            versions = result.rows[-1].versions if result.rows else {}
            return NewestApart(attempt, confirmed.survey[newest], versions)
    return None


def _loosened(attempt: Attempt, newest_torch: str) -> Iterator[Attempt]:
    """Yield the attempt with its Python and its date left open, then with the newest torch too, then with no pins."""
    any_python = replace(attempt, rest=replace(attempt.rest, python=None, dated=False))
    new_torch = any_python
    if attempt.rest.torch and newest_torch:
        new_torch = replace(any_python, rest=any_python.rest.at("torch", newest_torch))
    names = tuple(Requirement(package).name for package in attempt.packages)
    no_pins = replace(new_torch, packages=names, rest=replace(new_torch.rest, packages=(), preferred=()))
    yield from (other for other in dict.fromkeys([any_python, new_torch, no_pins]) if other != attempt)
