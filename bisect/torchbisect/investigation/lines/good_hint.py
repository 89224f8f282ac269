"""Decides when the release that `--good` names need not be run.

A line is a series of candidate environments along one axis, oldest first, and a position is an index into it. The
boundary is where the failures that reach up to the bad end begin. Any pass between the two hints bounds that as well as
the good hint would, so the search goes to the middle first, and mostly saves an environment.

`line.good` and `line.bad` are the positions of the hints, `--good` and `--bad`. The `prior` weighs the positions by
whether each `opens` a minor release, and by how likely a patch release is to bring a bug (`patches`).
"""

import numpy as np

from torchbisect.evidence.statistics.rates import Floats
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.investigation.lines.first_trial import lacks_something_to_install
from torchbisect.model.plans import Line, Purpose
from torchbisect.pytorch.prior import prior


def good_hint_is_needless(candidates: Candidates) -> bool:
    """Tell whether a pass between the two hints has taken the good hint's place."""
    return any(candidates.tally(position).verdict is Verdict.GOOD for position in _tried_first(candidates))


def in_place_of_the_good_hint(candidates: Candidates) -> int | None:
    """Return the position to run while nothing has passed: the likeliest middle of what is open above the good hint.

    Return None if the hint itself is due: nothing lies between it and a failure, or something there is untestable.
    """
    between = _tried_first(candidates)
    verdicts = {position: candidates.tally(position).verdict for position in between if position in candidates.tallies}
    if not between or any(verdict is not Verdict.BAD for verdict in verdicts.values()):
        return None
    lowest_failure = min(verdicts, default=between.stop)
    return likeliest_middle(candidates.line, between.start - 1, lowest_failure)


def likeliest_middle(line: Line, good: int, bad: int) -> int | None:
    """Return the position between two that is as likely to pass as to fail. None if they are neighbours."""
    if bad - good < 2:
        return None
    return bad - 1 - int(np.abs(_chances_of_failing(line, good, bad) - 0.5).argmin())


def chance_that_the_middle_fails(candidates: Candidates, middle: int) -> float:
    """Return the prior chance that the position which `in_place_of_the_good_hint` has given is bad."""
    between = _tried_first(candidates)
    lowest_failure = min((position for position in between if position in candidates.tallies), default=between.stop)
    return float(_chances_of_failing(candidates.line, between.start - 1, lowest_failure)[lowest_failure - 1 - middle])


def _chances_of_failing(line: Line, good: int, bad: int) -> Floats:
    """Return the prior chance that each position between two is bad, going down from the one below `bad`."""
    inside = range(bad - 1, good - 1, -1)
    # Each position's weight as the first good one, going down. The last, for "none is good", is dropped.
    weights = prior(line.opens, inside, line.good, line.patches)[:-1]
    # A position is bad if the first good one lies beyond it. `good` itself is dropped.
    chance_bad: Floats = 1 - np.cumsum(weights)[:-1] / weights.sum()
    return chance_bad


def _tried_first(candidates: Candidates) -> range:
    """Return the positions between the two hints, or none if the search needs the good hint in any case.

    The hint is put off only on the main line, whose purpose is the BOUNDARY, and only while the bad hint has not passed
    or proved untestable. `good_commit` is set if `--good` is the lock file of an earlier commit.
    """
    line = candidates.line
    evidence = candidates.evidence
    question = evidence.question
    if line.good is None or line.bad is None or not line.ordered or line.purpose is not Purpose.BOUNDARY:
        return range(0)
    if candidates.tally(line.bad).verdict not in {None, Verdict.BAD}:
        return range(0)
    # The good end is what an output or a metric is measured against, and it says which of a suite's tests are the bug.
    defines_the_bug = question.criterion.compare or question.criterion.metric or evidence.bug.tests
    # If it fails too, the fault is the project's own change, or a package that nobody asked for. That ends the search.
    may_end_the_search = question.good_commit or lacks_something_to_install(line, evidence.samples)
    if defines_the_bug or may_end_the_search:
        return range(0)
    return range(line.good + 1, line.bad)
