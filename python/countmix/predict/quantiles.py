"""Quantiles of many distributions of counts at once."""

from collections.abc import Callable
from itertools import count

import numpy as np
from scipy.special import ndtri

from countmix.limits import MAX_COUNT
from countmix.tables.arrays import Floats, Positions

NEWTON_STEPS = 8  # after which only doubling and bisection are trusted


def first_reaching(
    around: Callable[[Floats, Positions], tuple[Floats, Floats]], level: Floats, guess: Floats
) -> Floats:
    """The smallest k with P(Y <= k) >= level.

    `around(k, places)` gives P(Y < k) and P(Y <= k). The search keeps the answer in (low, high].
    """
    low, high = np.full(len(level), -1.0), np.full(len(level), np.inf)
    todo, k, steps = np.arange(len(level)), np.floor(np.minimum(guess, MAX_COUNT)), count(1)
    while todo.size:
        (before, through), goal = around(k, todo), level[todo]
        reached = through >= goal
        passed = reached & (before >= goal) & (k > 0)
        high[todo[reached]], low[todo[~passed]] = (k - passed)[reached], (k - reached)[~passed]
        left = (high[todo] - low[todo] > 1) & (low[todo] < MAX_COUNT)
        todo, k = todo[left], _newton(k[left], before[left], through[left], goal[left])
        bottom, top = low[todo], high[todo]
        safe = np.where(np.isinf(top), 2 * bottom + 2, np.ceil(bottom + (top - bottom) / 2))
        trusted = (bottom < k) & (k <= top) & (next(steps) < NEWTON_STEPS)
        k = np.minimum(np.where(trusted, k, safe), MAX_COUNT)
    return np.asarray(np.abs(high))  # rounding up from below 0 gives -0.0


def _newton(k: Floats, before: Floats, through: Floats, goal: Floats) -> Floats:
    """The normal score of P(Y <= k) is close to a line in log(k + 1). NaN if it has no slope."""
    with np.errstate(all="ignore"):
        score = ndtri(through)
        change = (ndtri(goal) - score) / (score - ndtri(before)) * np.log1p(1 / k)
        return np.asarray(np.ceil(k + (k + 1) * np.expm1(change.clip(-3, 3))))
