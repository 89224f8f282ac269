"""The probability over where a bad run ends, and what a trial would teach about it."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from torchbisect.inference.rates import Floats, Rates, log_likelihood
from torchbisect.inference.tally import Tally, Verdict

_MINOR = re.compile(r"\d+\.\d+")
_FIRST_OF_A_MINOR = re.compile(r"\d+\.\d+\.0(?:\+\w+)?")
# 39 of the 40 breaks in a sample of public reports came with an x.y.0. A fix tends to come soon, often with a
# patch of the same minor.
_IN_A_PATCH = 0.05
_FIX_IN_THE_SAME_MINOR = 1.5
_FADING = {"boundary": 0.9, "fix": 0.6}
_PAST_THE_HINT = 0.1
_PAST_AN_UNTESTABLE = 0.1
_NEVER = 0.1


def landmarks(values: Sequence[str]) -> NDArray[np.bool_]:
    """Which values open a minor release. A value that is no version is a minor of its own."""
    minors = [found[0] if (found := _MINOR.match(value)) else value for value in values]
    first_seen = [index == 0 or minor != minors[index - 1] for index, minor in enumerate(minors)]
    # A pre-release or a nightly may come before its x.y.0.
    return np.logical_or(first_seen, [bool(_FIRST_OF_A_MINOR.fullmatch(value)) for value in values])


def prior(opens: NDArray[np.bool_], positions: range, hint: int | None) -> Floats:
    """For each of `positions`, walking away from a bad release, that it is the first good one; last, that none is."""
    at = np.arange(positions.start, positions.stop, positions.step)
    upward = positions.step > 0
    steps = opens[at if upward else at + 1]
    minors = np.cumsum(steps)
    weights = np.where(steps, 1.0, np.where(upward & (minors == 0), _FIX_IN_THE_SAME_MINOR, _IN_A_PATCH))
    if hint is not None and hint in positions:
        weights[positions.index(hint) + 1 :] *= _PAST_THE_HINT
    else:
        # Looking near the bad release first keeps the search out of older windows, which are other bugs.
        weights *= np.maximum(_FADING["fix" if upward else "boundary"] ** minors, 0.05)
    return np.append(weights, _NEVER * weights.sum())


def posterior(weights: Floats, tallies: Mapping[int, Tally], rates: Rates) -> Floats:
    """`weights` as `prior` gives them, after `tallies`, which are keyed like them and hold nothing bad."""
    weights, likelihood = weights.copy(), rates.weights
    factor = np.ones(len(weights))
    last_good = max((index for index, tally in tallies.items() if tally.verdict is Verdict.GOOD), default=-1)
    for index, tally in sorted(tallies.items()):
        if tally.verdict is Verdict.GOOD:
            likelihood = likelihood * np.exp(log_likelihood(0, tally.every.good))
            factor[index + 1 :] = likelihood.sum()
        else:
            weights[index + 1] += weights[index]
            weights[index] = 0
            if index > last_good:
                # What lacks an API is usually preceded by more that lacks it.
                weights[index + 1 : -1] *= _PAST_AN_UNTESTABLE
    weights *= factor
    return np.asarray(weights / weights.sum())


def information(bad: Floats, missed: Floats) -> Floats:
    """Bits that trials give on releases that are bad with these chances, and miss a bug with chance `missed`."""
    return _entropy(bad * (1 - missed)) - bad * _entropy(missed)


def _entropy(chance: Floats) -> Floats:
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    return np.asarray(-chance * np.log2(chance) - (1 - chance) * np.log2(1 - chance))
