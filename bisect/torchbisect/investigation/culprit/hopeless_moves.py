"""Spares the search among a culprit's releases those that force another package to a version which cannot be tested.

A line is the list of candidate environments to search, one for each release. A candidate's *moves* are the versions of
other packages that a declared bound forces on it, and that neither end of the line has. For example, huggingface-hub
1.0 and 1.1 go only with a pre-release of transformers. If the scenario cannot even import that one, all those releases
are untestable alike, and building each would show nothing new.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from torchbisect.evidence.evidence import Evidence
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.facts.packaging import project_of
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.model.combination import Combination
from torchbisect.model.plans import Line, Omission, OmittedRelease
from torchbisect.model.trial import Variant

_UNTESTABLE_ALIKE = 2
"""How many candidates with the same moves must be untestable for one reason, before the others are left out."""
_MODULE_THAT_LACKS_SOMETHING = re.compile(r"(?:No module named|cannot import name '\w+' from|module) '(\w+)[.']")

_Moves = tuple[tuple[str, str], ...]


def without_hopeless_moves(candidates: Candidates) -> Line | None:
    """Return the line less the unrun releases whose moves make the scenario untestable, or None if it has none.

    One run is enough if its error is that a moved package lacks a module or a name. Otherwise the culprit's release
    may be the reason, so two must agree, and the first and the last release with those moves stay.
    """
    for moves, positions in _positions_by_moves(candidates.line).items():
        tallies = [candidates.tallies[position] for position in positions if position in candidates.tallies]
        all_untestable = all(tally.verdict is Verdict.UNTESTABLE for tally in tallies)
        have_one_reason = len({tally.reason for tally in tallies}) == 1
        if not (all_untestable and have_one_reason):
            continue
        if _package_at_fault(tallies[0].reason) in dict(moves):
            hopeless = positions
        elif len(tallies) >= _UNTESTABLE_ALIKE:
            hopeless = positions[1:-1]
        else:
            continue
        if unrun := {position for position in hopeless if position not in candidates.tallies}:
            return _without(candidates.line, unrun)
    return None


def unusable_releases(tried: Iterable[Combination], evidence: Evidence) -> set[tuple[str, str]]:
    """Return each package and version that made one of these combinations untestable, by lacking a module or a name."""
    releases = set()
    for combination in tried:
        tally = evidence.tally(Variant(combination))
        if tally.verdict is Verdict.UNTESTABLE:
            releases |= {pin for pin in combination.packages if pin[0] == _package_at_fault(tally.reason)}
    return releases


def _package_at_fault(reason: str) -> str | None:
    """Return the package that lacks a module or a name, if that is the reason why a candidate is untestable."""
    lacking = _MODULE_THAT_LACKS_SOMETHING.search(reason)
    return project_of(lacking[1]) if lacking else None


def _positions_by_moves(line: Line) -> dict[_Moves, list[int]]:
    """Group the positions of the candidates that have the same moves. One that has none is in no group."""
    pins_of_the_ends = {*line.candidates[0].packages, *line.candidates[-1].packages}
    groups = defaultdict(list)
    for position, candidate in enumerate(line.candidates):
        moves = tuple(pin for pin in candidate.packages if pin[0] != line.axis and pin not in pins_of_the_ends)
        if moves:
            groups[moves].append(position)
    return groups


def _without(line: Line, left_out: set[int]) -> Line:
    """Turn the candidates at some positions into omitted releases, which the answer names as not run.

    `follows` is the position of the candidate before an omitted release, so earlier omissions are renumbered too.
    """
    kept: list[Combination] = []
    omitted = []
    for position, candidate in enumerate(line.candidates):
        if position in left_out:
            omitted.append(
                OmittedRelease(str(candidate.value(line.axis)), Omission.HOPELESS_MOVES, follows=len(kept) - 1)
            )
        else:
            kept.append(candidate)
        for release in line.omitted_between(position, position + 1):
            omitted.append(replace(release, follows=len(kept) - 1))
    return replace(line, candidates=tuple(kept), bad=len(kept) - 1, omitted=tuple(omitted))
