"""Quantiles of many distributions of counts at once."""

from collections.abc import Callable

import numpy as np

from countmix.data.arrays import Floats, Positions
from countmix.limits import MAX_COUNT


def first_reaching(
    cdf: Callable[[Floats, Positions], Floats], level: Floats, guess: Floats
) -> Floats:
    """The smallest k with cdf(k) >= level; `cdf` also gets the places that its k are for.

    Doubles and then bisects, keeping cdf(low) < level <= cdf(high).
    """
    low, high = np.full(len(level), -1.0), np.full(len(level), np.inf)
    while (todo := np.flatnonzero((high - low > 1) & (low < MAX_COUNT))).size:
        doubled = np.minimum(np.maximum(2 * low[todo] + 2, np.floor(guess[todo])), MAX_COUNT)
        trial = np.where(np.isinf(high[todo]), doubled, np.floor((low[todo] + high[todo]) / 2))
        reached = cdf(trial, todo) >= level[todo]
        high[todo[reached]], low[todo[~reached]] = trial[reached], trial[~reached]
    return high
