"""Profile limits of the coefficients that separation leaves without a finite estimate.

The separated rows take part again once such a coefficient is held, unless other coefficients can
still set them apart. So each point is a whole fit, with the coefficient's column in the offset.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from countmix import _core
from countmix.data.arrays import Flags
from countmix.design import Design
from countmix.estimation.fitted import Fitted

DOUBLINGS = 24
"""Of a step that moves log rates by 1. A profile that has not crossed by then never will."""


def one_sided_limits(
    fitted: Fitted, places: Sequence[int], critical: float
) -> Iterator[tuple[float, float]]:
    """For the count coefficients at `places`. A limit is NaN if its fit fails."""
    best, threads = fitted.estimates.loglik, fitted.options.workers
    if not fitted.family.has_likelihood:  # quasi-Poisson's profile is the Poisson one
        rows = fitted.training.core_rows(threads)
        best = _core.fit(rows, fitted.integration.core(), threads).loglik
    for place in places:
        yield _limits(fitted, place, best, critical)


def _limits(fitted: Fitted, place: int, best: float, critical: float) -> tuple[float, float]:
    sample, threads = fitted.training, fitted.options.workers
    separation = fitted.estimates.separation
    assert separation is not None
    held = np.arange(sample.design.width) == place
    column = sample.design.core().times(held.astype(np.float64), threads)
    # A column that was dropped as collinear must not stand in for the one that is held.
    others = _without(sample.design, held | fitted.estimates.aliased[fitted.layout.count])
    offset = 0.0 if sample.offset is None else sample.offset

    @cache
    def refit(value: float) -> _core.Estimate:
        rows = replace(sample, design=others, offset=offset + value * column).core_rows(threads)
        return _core.fit(rows, fitted.integration.core(), threads)

    start, side = float(fitted.estimates.theta[place]), -np.sign(separation.direction[place])
    still_apart = refit(start).separation
    if side == 0 or (still_apart is not None and still_apart.rows == separation.rows):
        return -math.inf, math.inf

    def excess(steps: float) -> float:
        return math.sqrt(2 * max(best - refit(start + steps * step).loglik, 0)) - critical

    step = float(side / np.abs(column).max())
    steps = _rising_root(excess)
    limit = start + steps * step
    if math.isfinite(limit) and refit(limit).status == "not_converged":
        limit = math.nan
    return (-math.inf, limit) if side > 0 else (limit, math.inf)


def _rising_root(function: Callable[[float], float]) -> float:
    """Infinite if the function stays negative, as zero inflation can make a profile do."""
    from scipy.optimize import brentq  # slow to import, and seldom needed

    way, near = (1 if function(0.0) < 0 else -1), 0.0
    for far in way * 2.0 ** np.arange(DOUBLINGS):
        if way * function(far) >= 0:
            return float(brentq(function, near, far, xtol=1e-5, rtol=1e-10))
        near = far
    return math.inf if way > 0 else math.nan


def _without(design: Design, dropped: Flags) -> Design:
    """A dropped level joins the reference level, whose coefficient is 0."""
    places = np.append(np.where(dropped, -1, np.cumsum(~dropped) - 1), -1)[list(design.positions)]
    levels, dense = np.split(places, [design.coded_width])
    positions = (*levels.tolist(), *dense[dense >= 0].tolist())
    return Design(design.dense[dense >= 0], design.coded, positions)
