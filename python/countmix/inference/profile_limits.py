"""The limits of one quantity's profile interval.

A limit is found by ascents that follow the fit's own maximum. Where the likelihood can have other
maxima, or those ascents fail, whole refits confirm the limit or move it outwards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from countmix import _core
from countmix.formula.parts import Role
from countmix.inference.crossing import (
    TOLERANCE,
    crossing_by_ascents,
    crossing_by_refits,
    signed_root,
)
from countmix.inference.held import HeldCoefficient
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Floats

STIFFNESS = 100  # the penalty's curvature, over the profile's own
REFIT_STIFFNESS = 1e5  # likewise, for a refit, which has only one chance to land on its target
# Up to this many rows, any likelihood can have a second maximum; see cpp/search/other_starts.cpp.
FEW_ROWS = 100
MOST_ROWS_CONFIRMED = 5000  # past this, a likelihood is taken to have one maximum
HORIZON_ERRORS = (
    30  # a horizon is no nearer than this, as other coefficients may follow the held one
)

Refit = Callable[[float], tuple[float, bool]]
"""From a distance to the log-likelihood lost there, and whether that refit converged."""


@dataclass(frozen=True, eq=False)
class Quantity:
    """`map @ theta`, or the length of that."""

    name: str
    map: Floats
    estimate: float
    error: float
    """A guess at the scale on which the profile falls."""
    is_length: bool = False
    floor: float = -math.inf
    coefficient: tuple[Role, int] | None = None
    """Its part and its place there, if it is a coefficient."""


def profile_limits(
    fitted: Fitted, profile: _core.Profile, quantity: Quantity, critical: float
) -> list[float]:
    return [profile_limit(fitted, profile, quantity, side, critical) for side in (-1, 1)]


def profile_limit(
    fitted: Fitted, profile: _core.Profile, quantity: Quantity, side: int, critical: float
) -> float:
    room = quantity.estimate - quantity.floor if side < 0 else math.inf
    distance = 0.0
    if room > 0 and critical > 0:
        distance = _by_ascents(profile, quantity, side, room, critical, fitted.options.workers)
    if math.isnan(distance) or (0 < distance < room and _may_have_other_maxima(fitted)):
        if quantity.coefficient is None:
            refit = _penalised_refits(profile, quantity, side, fitted.options.workers)
            distance = _by_refits(refit, distance, quantity.error, room, critical)
        else:
            held = HeldCoefficient(fitted, *quantity.coefficient)
            distance = _by_held_refits(
                held, top_for_refits(fitted, profile), quantity, side, distance, critical
            )
    return quantity.floor if distance == room < math.inf else quantity.estimate + side * distance


def _may_have_other_maxima(fitted: Fitted) -> bool:
    if fitted.nobs > MOST_ROWS_CONFIRMED:
        return False
    if fitted.family.levels_off or not fitted.encoding.wrapper.is_plain:
        return True
    if Role.DISPERSION in fitted.layout.places:
        return True  # the likelihood is flat wherever some rows' dispersion vanishes
    if not fitted.family.has_parameter and not fitted.encoding.groupings:
        return False  # a Poisson regression's log-likelihood is concave
    irregular = fitted.estimates.status != "converged" or "laplace" in fitted.integration.name
    return irregular or fitted.nobs <= FEW_ROWS


def top_for_refits(fitted: Fitted, profile: _core.Profile) -> float:
    """Refits are on the fit's own scale. Quasi-Poisson has none, and takes the profile's."""
    return fitted.estimates.loglik if fitted.family.has_likelihood else profile.loglik


def _by_held_refits(
    held: HeldCoefficient, best: float, quantity: Quantity, side: int, guess: float, critical: float
) -> float:
    def refit(distance: float) -> tuple[float, bool]:
        found = held.refit(quantity.estimate + side * distance)
        return best - found.loglik, found.status != "not_converged"

    horizon = max(held.horizon, HORIZON_ERRORS * quantity.error)
    if guess >= horizon:
        return math.inf
    distance = _by_refits(refit, guess, quantity.error, horizon, critical)
    if math.isnan(distance) and held.levels_off(quantity.estimate, side, best - critical**2 / 2):
        return math.inf
    return math.inf if distance >= horizon else distance


def _penalised_refits(profile: _core.Profile, quantity: Quantity, side: int, threads: int) -> Refit:
    @cache
    def refit(distance: float) -> tuple[float, bool]:
        target = max(quantity.estimate + side * distance, quantity.floor)
        # Near the floor a profile is steep, in proportion to the value itself.
        scale = min(distance, target - quantity.floor + distance / 100)
        stiffness = REFIT_STIFFNESS / scale**2
        _, loss, _, converged = profile.refit(
            quantity.map, quantity.is_length, target, stiffness, threads
        )
        return loss, converged

    return refit


def _by_refits(refit: Refit, guess: float, error: float, room: float, critical: float) -> float:
    """The distance of the limit, given the one that ascents found, which may be NaN."""

    def excess(distance: float) -> float:
        return (signed_root(refit(distance)[0]) if distance > 0 else 0.0) - critical

    if math.isnan(guess):
        distance = crossing_by_refits(excess, 0.0, critical * error, room)
    elif excess(guess) > -TOLERANCE or not refit(guess)[1]:
        return guess  # the refit found no higher maximum
    else:
        distance = crossing_by_refits(excess, guess, guess / 8, room)
    return distance if distance >= room or refit(distance)[1] else math.nan


def _by_ascents(
    profile: _core.Profile,
    quantity: Quantity,
    side: int,
    room: float,
    critical: float,
    threads: int,
) -> float:
    """The distance of the limit on the branch of the profile that passes through the estimate."""
    start: Floats | None = None

    def visit(distance: float, slope: float, firmness: float) -> tuple[float, float, float]:
        nonlocal start
        stiffness = STIFFNESS * firmness**2
        # Aiming past the goal by the pull that the likelihood should have there lands on it.
        aim = distance + critical * slope / stiffness
        if distance >= room:
            stiffness *= STIFFNESS
        target = quantity.estimate + side * aim
        if quantity.is_length:
            target = max(target, 0.0)
        value, loss, state, converged = profile.ascend(
            quantity.map, quantity.is_length, target, stiffness, start, threads
        )
        if not converged:
            return distance, math.nan, slope
        start, root = state, signed_root(loss)
        pull = side * stiffness * (target - value)
        return side * (value - quantity.estimate), root, pull / root if root > 0 else 0.0

    return crossing_by_ascents(visit, critical, quantity.error, room)
