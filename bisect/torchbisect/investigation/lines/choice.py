"""The next trials along a line: what it lacks, or where that leaves a choice, the most information per second."""

import math

import numpy as np

from torchbisect.evidence.statistics.boundaries import information, posterior
from torchbisect.evidence.statistics.rates import Floats
from torchbisect.evidence.statistics.tally import Verdict
from torchbisect.execution.search import NO_WORK, Costs, Work
from torchbisect.investigation.lines.candidates import Candidates
from torchbisect.investigation.lines.edges import Edge
from torchbisect.investigation.lines.finding import LineFinding
from torchbisect.model.trial import Trial
from torchbisect.pytorch.prior import prior

_BATCHES = (1, 3, 10, 30)
_QUANTILES = np.linspace(0.04, 0.96, 24)
_UNKNOWN_SECONDS = 4.0


def along_line(finding: LineFinding, costs: Costs) -> Work:
    candidates, hint = finding.candidates, finding.line.bad
    if not finding.claim.lacking:
        goals = ((edge, "boundary" if edge is finding.lower else "fix") for edge in finding.edges)
        return next(filter(None, (along_edge(candidates, edge, goal, costs) for edge, goal in goals)), NO_WORK)
    outlook = "the ends"
    if finding.anchor is None and len(candidates.tallies) > 1:
        outlook = (
            f"looking for a failure: up to {len(candidates.unrun(range(finding.line.last + 1)))} more environments"
        )
    elif hint is not None and candidates.tally(hint).verdict is Verdict.GOOD:
        outlook = "the bad end passes so far: repeating it, in case the failure is rare"
    # The bad end usually fails, and then the rest of a scan would be downloaded in vain.
    ends = max(costs.slots, 1 if None in (hint, finding.line.good) else 2)
    return Work(finding.claim.lacking[: None if candidates.tallies else ends] + _middle(candidates), outlook)


def along_edge(candidates: Candidates, edge: Edge, goal: str, costs: Costs) -> Work:
    wanted = edge.claim.wanted(costs.slots)
    if not wanted:
        return _narrow(candidates, edge, goal, costs) if edge.open else NO_WORK
    outlook, axis = f"confirming the {goal}", candidates.line.axis
    if edge.good is not None and candidates.line.ordered:
        good, bad = (candidates.at(position).value(axis) for position in (edge.good, edge.bad))
        outlook += f": so far {axis} {good} passes and {bad} fails"
    return Work(wanted, outlook)


def _middle(candidates: Candidates) -> list[Trial]:
    """While the two hints are being built, the release that will most likely be wanted next."""
    line, evidence = candidates.line, candidates.evidence
    if line.good is None or line.bad is None or line.bad - line.good < 2 or line.good in candidates.tallies:
        return []
    inside = range(line.bad - 1, line.good - 1, -1)
    weights = prior(line.opens, inside, line.good, line.patches)[:-1]
    bad = 1 - np.cumsum(weights)[:-1] / weights.sum()
    trial = evidence.cheapest(candidates[inside[int(np.abs(bad - 0.5).argmin())]], forked=False)
    return [trial] * (trial.lean and trial.combination not in evidence.samples.touched())


def _narrow(candidates: Candidates, edge: Edge, goal: str, costs: Costs) -> Work:
    line, evidence = candidates.line, candidates.evidence
    rates = evidence.expected_rates()
    tallies = {edge.open.index(at): tally for at, tally in candidates.tallies.items() if at in edge.open}
    chances = posterior(prior(line.opens, edge.open, line.good, line.patches), tallies, rates)
    bad = np.clip(1 - np.cumsum(chances)[:-1], 0, 1)
    bits = -float(np.sum(chances[chances > 0] * np.log2(chances[chances > 0])))
    outlook = f"narrowing the {goal}: about {max(1, math.ceil(bits))} more environments"

    options = _options(candidates, edge, bad)
    if costs.slots > 1 and not evidence.intermittent:
        # Idle workers cut the range into more than two parts at once.
        unrun = [index for index in options if index not in tallies]
        shares = np.arange(1, costs.slots + 1) / (costs.slots + 1)
        spread = (min(unrun, key=lambda index: abs(bad[index] - share)) for share in shares)
        return Work([evidence.cheapest(candidates[edge.open[index]]) for index in dict.fromkeys(spread)], outlook)
    trials = [evidence.cheapest(candidates[edge.open[index]]) for index in options]
    measured = evidence.samples.fork_seconds if evidence.forks_help else evidence.samples.fresh_seconds
    seconds = max(measured, 0.01) if math.isfinite(measured) else _UNKNOWN_SECONDS
    setup = np.array([costs.setup(trial) for trial in trials])
    passes = [candidates.tally(edge.open[index]).every.good for index in options]
    worth = np.zeros((len(_BATCHES), len(options)))
    for row, batch in enumerate(_BATCHES):
        missed = {n: rates.chance_of_passing(n + batch) / rates.chance_of_passing(n) for n in set(passes)}
        worth[row] = information(bad[options], np.array([missed[n] for n in passes])) / (setup + batch * seconds)
    if not evidence.intermittent:
        # A repeat that passes would only put off the new environment that the answer needs anyway.
        worth[:, [n > 0 for n in passes]] = -1
    row, column = divmod(int(worth.argmax()), len(options))
    chosen = [trials[column]] * (_BATCHES[row] if evidence.intermittent else 1)
    # A guess at the next environment competes with the right one, so it pays only behind a slow trial.
    here = bad[options[column]]
    guess = int(np.abs(bad[options] - (here / 2 if here >= 0.5 else (1 + here) / 2)).argmin())
    return Work(chosen + [trials[guess]] * bool(guess != column and len(chosen) * seconds > 2 * setup[guess]), outlook)


def _options(candidates: Candidates, edge: Edge, bad: Floats) -> list[int]:
    """A few dozen indexes into the open range, so that choosing among thousands stays quick."""
    if edge.limited_to:
        allowed = np.sort([edge.open.index(position) for position in edge.limited_to])
        passing = []
    else:
        passing = [edge.open.index(at) for at in candidates.having(Verdict.GOOD) if at in edge.open]
        seen = [edge.open.index(position) for position in candidates.tallies if position in edge.open]
        # An intermittent bug may have slipped past the nearest pass, so what lies behind it is open too.
        reach = len(edge.open) if candidates.evidence.intermittent else min(passing)
        allowed = np.setdiff1d(np.arange(reach), seen)
    if len(allowed) > 2 * len(_QUANTILES):
        nearest = np.searchsorted(-bad[allowed], -_QUANTILES).clip(1, len(allowed) - 1)
        allowed = np.unique(allowed[np.concatenate([nearest - 1, nearest])])
    return [*allowed.tolist(), *passing]
