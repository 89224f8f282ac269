"""Finds the release of torch below which a search that has seen no pass stops going back.

A script cannot pass in releases from before a name that it uses was added. One release may lack a name by accident, so
it takes two. The releases that are left out get no verdict, and the answer names them.

A line is a series of candidate environments, oldest first, and a position is an index into it. The anchor is the
position of the bad end. A signature's chain is the scenario's own lines that led to a failure, outermost first.
"""

from dataclasses import dataclass

from torchbisect.evidence.failures.signature import Signature
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.facts.failures import Nature, missing_global
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.investigation.words import listed

STOPPED_GOING_BACK = "The search stopped going back"
"""How the note on the releases below the floor begins."""
_MOST_NAMED = 20


@dataclass(frozen=True)
class Floor:
    """The newest release that is too old for the scenario, with what shows that, by position on the line."""

    position: int
    failure: Signature
    """Its error, which names what it lacks."""
    older: int
    """The next older release that was run, of an earlier minor. It lacks something too."""


def find_floor(candidates: Candidates, anchor: int, below: int) -> Floor | None:
    """Return the floor under the position `below`, or None if the trials show none. Nothing there may have passed."""
    line = candidates.line
    if line.axis != "torch":
        return None
    tried = [position for position, tally in candidates.tallies.items() if position < below and tally.every.total]
    for position in tried:  # Newest first.
        failure = _missing_api(candidates, position)
        if failure is None or not _is_a_name_of_torch(failure) or not _got_past(candidates, anchor, failure):
            continue
        older = next((other for other in tried if any(line.opens[other + 1 : position + 1])), None)
        if older is not None and _missing_api(candidates, older):
            return Floor(position, failure, older)
    return None


def notes_on_the_floor(candidates: Candidates, floor: Floor | None) -> list[str]:
    """Name the releases that were not run because they lie below the floor, and say why."""
    if floor is None:
        return []
    unrun = [candidates.at(position).torch for position in reversed(candidates.unrun(range(floor.position)))]
    if not unrun:
        return []
    newer, older = (candidates.at(position).torch for position in (floor.position, floor.older))
    note = (
        f"{STOPPED_GOING_BACK}: torch {newer} is too old for the scenario ({floor.failure}), and {older} "
        f"lacks something too. So it did not run {listed(unrun, _MOST_NAMED)}."
    )
    return [note]


def _failures(candidates: Candidates, position: int, verdict: Verdict) -> list[Signature | None]:
    """Return the failures of a position's trials that count and have this verdict. None is a run to the end."""
    evidence = candidates.evidence
    sample = evidence.samples.of(candidates[position])
    counted = filter(evidence.shortcuts.admits, sample.summaries if sample else ())
    trusted = [summary for summary in counted if not summary.untestable]
    return [evidence.bug.failure(summary) for summary in trusted if evidence.bug.verdict(summary) is verdict]


def _missing_api(candidates: Candidates, position: int) -> Signature | None:
    """Return the failure of a position whose trials, a fresh one among them, all met a missing API. Otherwise None."""
    tally = candidates.tally(position)
    if tally.every.judged or not tally.fresh.total:
        return None
    failures = _failures(candidates, position, Verdict.UNTESTABLE)
    if failures and all(failure and failure.nature is Nature.MISSING_API for failure in failures):
        return failures[0]
    return None


def _is_a_name_of_torch(failure: Signature) -> bool:
    """Whether the scenario itself asked for a name or a module that torch lacks.

    If another package asked, an older release of that package may do without it.
    """
    # `raiser` is the library function that raised. A module's `__getattr__` only does so on its caller's behalf.
    by_the_scenario = not failure.raiser or failure.raiser.endswith(":__getattr__")
    if not by_the_scenario:
        return False
    missing = missing_global(failure.shown)
    if missing:
        return missing.package == "torch"
    return failure.missing.startswith("torch.")  # Only the name of a missing module has dots.


def _got_past(candidates: Candidates, anchor: int, missing: Signature) -> bool:
    """Whether the bad end has the missing name, since it ran to the end, or failed no earlier in the scenario.

    If it fails earlier, the name may have been removed, and still older releases may have it.
    """
    failures = _failures(candidates, anchor, Verdict.BAD)
    return any(failure is None or _is_no_earlier(failure, missing) for failure in failures)


def _is_no_earlier(failure: Signature, missing: Signature) -> bool:
    """Whether a failure is known to arise after the line that met the missing name, or within it."""
    if not missing.chain:
        return False
    for (file, number, _), (its_file, its_number, _) in zip(failure.chain, missing.chain, strict=False):
        if (file, number) != (its_file, its_number):
            return file == its_file and number > its_number
    # Of two names that are missing on one line, either may have been asked for first.
    return len(failure.chain) >= len(missing.chain) and failure.nature is not Nature.MISSING_API
