"""Chooses the next trials along a line. Where there is a choice, it takes the most information per second.

A line is a series of candidate environments along one axis, and a position is an index into it. An edge is one end of
its run of failing candidates: the boundary below, or the fix above. An edge is open until it has been located.

While an edge is open, each of its positions has a chance p of being bad, from the posterior over where the bad run
ends. A batch of b trials at a bad position that has passed n times misses the bug with the chance

    m = P(n + b passes) / P(n passes)

where P is `Rates.chance_of_passing`. The batch shows a failure with the chance p * (1 - m), so its result carries

    I = H(p * (1 - m)) - p * H(m)

bits about the boundary, where H is the binary entropy. The search takes the position and the batch with the largest

    I / (seconds until the environment is ready + b * seconds of one trial)

A tally counts a candidate's verdicts. The anchor is the position of the failing candidate that the search starts from,
and `line.good` and `line.bad` are those of `--good` and `--bad`. A fork is a cheap trial that starts from a process
which has imported torch.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from torchbisect.evidence.evidence import Evidence
from torchbisect.evidence.statistics.boundaries import information, posterior
from torchbisect.evidence.statistics.rates import Floats, Rates
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.investigation.lines.edges import DOWN, Edge
from torchbisect.investigation.lines.finding import LineFinding, read_edges
from torchbisect.investigation.lines.good_hint import chance_that_the_middle_fails, in_place_of_the_good_hint
from torchbisect.model.trial import Trial
from torchbisect.pytorch.prior import WITHOUT_DYNAMO, predates_dynamo, prior

_BATCHES = (1, 3, 10, 30)
"""The sizes b of the batches that are compared."""
_QUANTILES = np.linspace(0.04, 0.96, 24)
"""The chances of being bad at which positions are considered, where a range is too long to consider them all."""
_UNKNOWN_SECONDS = 4.0
"""How long a trial is taken to last before any has been timed."""
_SHORTEST_SECONDS = 0.01
"""A floor on a trial's time, so that the bits per second stay finite."""


def along_line(finding: LineFinding, costs: Costs, *, with_repeats: bool = True) -> Work:
    """Return the work that a line needs next: its ends first, then each of its edges.

    `with_repeats` includes the runs that only make a proven edge surer.
    """
    if finding.claim.lacking:
        return _at_the_ends(finding, costs)
    for edge in finding.edges:
        goal = "boundary" if edge is finding.lower else "fix"
        if work := along_edge(finding.candidates, edge, goal, costs, with_repeats=with_repeats):
            return work
    return NO_WORK


def along_edge(candidates: Candidates, edge: Edge, goal: str, costs: Costs, *, with_repeats: bool = True) -> Work:
    """Return the work that narrows an open edge, or confirms its two sides. `goal` names it in progress messages."""
    # The claim holds the trials that would confirm the edge. `slots` is how many trials run at once.
    wanted = edge.claim.wanted(costs.slots) if with_repeats else edge.claim.lacking
    if not wanted:
        if edge.open:
            return _narrow(candidates, edge, goal, costs)
        return NO_WORK
    outlook = f"confirming the {goal}"
    if edge.good is not None and candidates.line.ordered:
        axis = candidates.line.axis
        good, bad = (candidates.at(position).value(axis) for position in (edge.good, edge.bad))
        outlook += f": so far {axis} {good} passes and {bad} fails"
    return Work(wanted, outlook)


def _at_the_ends(finding: LineFinding, costs: Costs) -> Work:
    """Return the work of a line that has no edge to read yet: running `--good` and `--bad`, or seeking a failure."""
    line = finding.line
    candidates = finding.candidates
    outlook = "the ends"
    unrun = candidates.unrun(range(line.last + 1))
    if candidates.evidence.trials_to_compare_rates():
        outlook = "one environment both passed and failed: comparing its failure rate with the bad end's"
    elif finding.anchor is None and len(candidates.tallies) > 1 and unrun:
        outlook = f"looking for a failure: up to {len(unrun)} more environments"
    elif line.bad is not None and candidates.tally(line.bad).verdict is Verdict.GOOD:
        outlook = "the bad end passes so far: repeating it, in case the failure is rare"
    elif finding.anchor is not None and in_place_of_the_good_hint(candidates) is not None:
        outlook = "narrowing the boundary"

    trials = finding.claim.lacking
    if not candidates.tallies:
        # The bad end usually fails, and then the rest of a scan would be downloaded in vain.
        ends = 1 if line.good is None or line.bad is None else 2
        trials = trials[: max(costs.slots, ends)]
    trials = _with_the_middle(trials, candidates, costs.slots)
    return Work(trials + _next_after_the_forks(finding, costs), outlook, likely_next=_after_the_middle(finding, costs))


def _after_the_middle(finding: LineFinding, costs: Costs) -> Trial | None:
    """Return the trial that follows the one in place of `--good`, if that gets its likelier verdict."""
    candidates = finding.candidates
    middle = in_place_of_the_good_hint(candidates)
    if finding.anchor is None or middle is None or costs.slots > 1 or candidates.evidence.intermittent:
        return None
    if chance_that_the_middle_fails(candidates, middle) >= 0.5:
        position = in_place_of_the_good_hint(candidates.supposing(middle, Verdict.BAD))
        return None if position is None else candidates.evidence.cheapest(candidates[position])
    bad = min(position for position in candidates.having(Verdict.BAD) if position > middle)
    return _after_a_pass(candidates, Edge(bad, open=range(bad - 1, -1, DOWN)), middle, costs)


def _next_after_the_forks(finding: LineFinding, costs: Costs) -> list[Trial]:
    """While only the bad end's forks are lacking, return the trial that will follow, so that it is fetched meanwhile.

    The forks may yet show that a pass was luck. So the list is empty unless the trial is lean (without torch's GPU
    code), and thus cheap to download on a guess.
    """
    candidates = finding.candidates
    if finding.anchor is None or not all(trial.forked for trial in finding.claim.lacking):
        return []
    # `scout_lean` says whether lean trials may guide this search at all.
    if not candidates.evidence.question.scout_lean or not candidates.having(Verdict.GOOD):
        return []
    following = along_line(read_edges(candidates, finding.anchor), costs).trials[:1]
    # `touched` lists the combinations that have been resolved already, or could not be.
    known = candidates.evidence.samples.touched()
    return [trial for trial in following if trial.lean and trial.combination not in known]


def _with_the_middle(trials: list[Trial], candidates: Candidates, slots: int) -> list[Trial]:
    """Put a release between `--good` and `--bad` in place of the trial of `--good`, if that can wait.

    Where several trials run at once, both are run.
    """
    line = candidates.line
    middle = in_place_of_the_good_hint(candidates)
    if middle is None or line.good is None:
        return trials
    of_the_hint = [trial for trial in trials if trial.combination == candidates.at(line.good)]
    if not of_the_hint:
        return trials
    of_the_middle = candidates.evidence.cheapest(candidates[middle])
    if slots > 1:
        return [*trials, of_the_middle]
    # The bad end's forks go last. They then run while the environment after the middle is being fetched.
    fresh = [trial for trial in trials if trial not in of_the_hint and not trial.forked]
    forks = [trial for trial in trials if trial not in of_the_hint and trial.forked]
    return [*fresh, of_the_middle, *forks]


class _Choice(NamedTuple):
    """The trials that narrow an open edge."""

    trials: list[Trial]
    chance_first_good: Floats
    """For each open position, the chance that it is the first good one. The last is the chance that none is."""


def _narrow(candidates: Candidates, edge: Edge, goal: str, costs: Costs) -> Work:
    """Return the work that narrows an open edge, with the trial that will probably follow it."""
    choice = _choose(candidates, edge, costs)
    # Each new environment gives about one bit.
    possible = choice.chance_first_good[choice.chance_first_good > 0]
    bits_left = -float(np.sum(possible * np.log2(possible)))
    outlook = f"narrowing the {goal}: about {max(1, math.ceil(bits_left))} more environments"
    return Work(choice.trials, outlook, likely_next=_after_the_likelier_verdict(candidates, edge, choice, costs))


def _after_the_likelier_verdict(candidates: Candidates, edge: Edge, choice: _Choice, costs: Costs) -> Trial | None:
    """Return the trial that the search chooses next, if the one that it has chosen gets its likelier verdict.

    Return None if that verdict leaves nothing to narrow, or if the bug comes and goes, so that a pass settles nothing.
    """
    if costs.slots > 1 or candidates.evidence.intermittent:
        return None
    position = candidates.line.positions.get(choice.trials[0].combination)
    if position is None or position not in edge.open or position in candidates.tallies:
        return None
    beyond = edge.open.index(position) + 1
    if choice.chance_first_good[beyond:].sum() < 0.5:
        return _after_a_pass(candidates, edge, position, costs)
    still_open = edge.open[beyond:]
    limited_to = tuple(other for other in edge.limited_to if other in still_open)
    if edge.limited_to and not limited_to:
        return None
    narrower = Edge(position, open=still_open, limited_to=limited_to)
    return _first_choice(candidates.supposing(position, Verdict.BAD), narrower, costs)


def _after_a_pass(candidates: Candidates, edge: Edge, position: int, costs: Costs) -> Trial | None:
    """Return the trial that the search chooses next, if an open position passes."""
    return _first_choice(candidates.supposing(position, Verdict.GOOD), Edge(edge.bad, open=edge.open), costs)


def _first_choice(candidates: Candidates, edge: Edge, costs: Costs) -> Trial | None:
    """Return the trial that narrows an edge, or None if every position up to its nearest pass has been run."""
    passing = candidates.having(Verdict.GOOD)
    before_a_pass = itertools.takewhile(lambda position: position not in passing, edge.open)
    if all(position in candidates.tallies for position in before_a_pass):
        return None
    return _choose(candidates, edge, costs).trials[0]


def _choose(candidates: Candidates, edge: Edge, costs: Costs) -> _Choice:
    """Choose trials inside an edge's open range. An index, here and below, counts along that range."""
    line = candidates.line
    rates = candidates.evidence.expected_rates()
    tallies = {
        edge.open.index(position): tally for position, tally in candidates.tallies.items() if position in edge.open
    }
    # The prior is from the line alone: which candidates open a minor release, where `--good` is, and how likely a patch
    # release is to bring a bug.
    weights = prior(line.opens, edge.open, line.good, line.patches)
    if too_old := _too_old_to_try_yet(candidates, edge):
        weights[[edge.open.index(position) for position in too_old]] *= WITHOUT_DYNAMO
        edge = dataclasses.replace(edge, limited_to=tuple(set(edge.limited_to) - too_old))
    chance_first_good = posterior(weights, tallies, rates)
    # A position is bad if the first good one lies beyond it.
    chance_bad = np.clip(1 - np.cumsum(chance_first_good)[:-1], 0, 1)

    indexes = _indexes_to_consider(candidates, edge, chance_bad)
    if costs.slots > 1 and not candidates.evidence.intermittent:
        unrun = [index for index in indexes if index not in tallies]
        chosen = _evenly_spread(unrun, chance_bad, costs.slots)
        trials = [candidates.evidence.cheapest(candidates[edge.open[index]]) for index in chosen]
    else:
        positions = [edge.open[index] for index in indexes]
        trials = _most_informative(candidates, positions, chance_bad[indexes], rates, costs)
    return _Choice(trials, chance_first_good)


def _too_old_to_try_yet(candidates: Candidates, edge: Edge) -> set[int]:
    """Return the open positions that lack torch.compile, if the scenario uses it and nothing passes on this side yet.

    They are only put off. The set is empty once no other position is left to run.
    """
    if not edge.limited_to or not candidates.evidence.samples.scenario.uses_dynamo:
        return set()
    too_old = {position for position in edge.open if predates_dynamo(candidates.at(position).torch)}
    return set() if too_old.issuperset(edge.limited_to) else too_old


def _evenly_spread(indexes: list[int], chance_bad: Floats, slots: int) -> list[int]:
    """Return an index for each slot, so that together they cut the range into equally likely parts."""
    shares = np.arange(1, slots + 1) / (slots + 1)
    return list(dict.fromkeys(indexes[_nearest(chance_bad[indexes], share)] for share in shares))


def _most_informative(
    candidates: Candidates, positions: list[int], chance_bad: Floats, rates: Rates, costs: Costs
) -> list[Trial]:
    """Return the batch of trials with the most bits per second. `chance_bad` has a value for each of `positions`."""
    evidence = candidates.evidence
    trials = [evidence.cheapest(candidates[position]) for position in positions]
    setup_seconds = np.array([costs.seconds_to_start(trial) for trial in trials])
    trial_seconds = _seconds_of_a_trial(evidence)
    passes = [candidates.tally(position).every.good for position in positions]

    bits_per_second = np.zeros((len(_BATCHES), len(positions)))
    for row, batch in enumerate(_BATCHES):
        missed_after = {n: rates.chance_of_passing(n + batch) / rates.chance_of_passing(n) for n in set(passes)}
        chance_missed = np.array([missed_after[n] for n in passes])
        bits_per_second[row] = information(chance_bad, chance_missed) / (setup_seconds + batch * trial_seconds)
    if not evidence.intermittent:
        # A repeat that passes would only put off the new environment that the answer needs anyway.
        # So the positions that have passed get a score below all others.
        bits_per_second[:, [n > 0 for n in passes]] = -1

    # `argmax` gives an index into the flattened array: a row for each batch size, a column for each position.
    best_row, best = divmod(int(bits_per_second.argmax()), len(positions))
    chosen = [trials[best]] * (_BATCHES[best_row] if evidence.intermittent else 1)

    # Building the likely next environment competes with the right one, so it pays only behind a slow trial.
    guess = _likely_next(chance_bad, best)
    if guess != best and len(chosen) * trial_seconds > 2 * setup_seconds[guess]:
        chosen.append(trials[guess])
    return chosen


def _likely_next(chance_bad: Floats, chosen: int) -> int:
    """Return the middle of what is left open if the chosen position gets its likelier verdict."""
    here = float(chance_bad[chosen])
    if here >= 0.5:
        return _nearest(chance_bad, here / 2)  # If it fails, the positions with chances from 0 to `here` are left.
    return _nearest(chance_bad, (1 + here) / 2)  # If it passes, those from `here` to 1 are.


def _nearest(chances: Floats, target: float) -> int:
    """Return the index of the chance that is nearest to the target."""
    return int(np.abs(chances - target).argmin())


def _seconds_of_a_trial(evidence: Evidence) -> float:
    """Return how long one trial takes: a forked one if the search can use those, and else one in a fresh process."""
    quickest = evidence.samples.fork_seconds if evidence.forks_help else evidence.samples.fresh_seconds
    if math.isinf(quickest):
        return _UNKNOWN_SECONDS
    return max(quickest, _SHORTEST_SECONDS)


def _indexes_to_consider(candidates: Candidates, edge: Edge, chance_bad: Floats) -> list[int]:
    """Return a few dozen indexes that have not been run, then those that have passed.

    In a long range the former are taken at the posterior's quantiles, so that choosing among thousands stays quick.
    """
    if edge.limited_to:  # Nothing passes on this side yet, and only these positions are worth running.
        unrun = np.sort([edge.open.index(position) for position in edge.limited_to])
        passing = []
    else:
        passing = [edge.open.index(position) for position in candidates.having(Verdict.GOOD) if position in edge.open]
        judged = [edge.open.index(position) for position in candidates.tallies if position in edge.open]
        # An intermittent bug may have slipped past the nearest pass, so what lies behind it is open too.
        reach = len(edge.open) if candidates.evidence.intermittent else min(passing)
        unrun = np.setdiff1d(np.arange(reach), judged)
    if len(unrun) > 2 * len(_QUANTILES):
        # The chances fall along the range, and `searchsorted` needs them to rise.
        after = np.searchsorted(-chance_bad[unrun], -_QUANTILES).clip(1, len(unrun) - 1)
        unrun = np.unique(unrun[np.concatenate([after - 1, after])])
    return [*unrun.tolist(), *passing]
