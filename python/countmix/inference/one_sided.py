"""Profile limits of the coefficients that have no finite estimate.

The separated rows take part again once such a coefficient is held, unless other coefficients can
still set them apart. So each point is a whole fit, with the coefficient's column in the offset.
"""

import math

import numpy as np

from countmix.formula.parts import Role
from countmix.inference.crossing import DOUBLINGS, crossing_by_refits, signed_root
from countmix.inference.held import HeldCoefficient
from countmix.model.fitted import Fitted


def separated_limits(
    fitted: Fitted, place: int, best: float, critical: float
) -> tuple[float, float]:
    """For the separated count coefficient at `place`, where `best` is the fit's log-likelihood."""
    held, separation = HeldCoefficient(fitted, Role.COUNT, place), fitted.estimates.separation
    assert separation is not None
    start, side = float(fitted.estimates.theta[place]), -float(np.sign(separation.direction[place]))
    still_apart = held.refit(start).separation
    if side == 0 or (still_apart is not None and still_apart.rows == separation.rows):
        return -math.inf, math.inf
    return one_sided_limits(held, start, side, best, critical)


def one_sided_limits(
    held: HeldCoefficient, start: float, side: float, best: float, critical: float
) -> tuple[float, float]:
    """For a coefficient whose estimate is `-side` times infinity, by a search from `start`.

    The inner limit is NaN if its fit fails. It is infinite if no value is rejected, as can happen
    under zero inflation.
    """

    def excess(distance: float) -> float:
        return signed_root(best - held.refit(start + side * distance).loglik) - critical

    # Back away towards the infinite estimate, to a value that is not rejected.
    retreats = (held.step * (1 - 2**k) for k in range(DOUBLINGS))
    inside = next((distance for distance in retreats if excess(distance) < 0), None)
    limit = math.nan
    if inside is not None:
        limit = start + side * crossing_by_refits(excess, inside, held.step, math.inf)
    if math.isfinite(limit):
        has_failed = held.refit(limit).status == "not_converged"
        is_far = side * (limit - start) > held.horizon
        # Either may only mean that the refit has left the range that the core can evaluate.
        is_endless = has_failed and is_far
        if has_failed != is_far:
            is_endless = held.levels_off(start, side, best - critical**2 / 2)
        if is_endless:
            limit = side * math.inf
        elif has_failed:
            limit = math.nan
    return (-math.inf, limit) if side > 0 else (limit, math.inf)
