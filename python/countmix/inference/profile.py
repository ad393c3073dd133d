"""Profile-likelihood intervals: the values that a likelihood-ratio test would not reject.

A limit is found by ascents that follow the fit's own maximum. Where the likelihood can have other
maxima, or those ascents fail, whole refits confirm the limit or move it outwards.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress

import numpy as np

from countmix import _core
from countmix.errors import warn
from countmix.inference.crossing import (
    TOLERANCE,
    crossing_by_ascents,
    crossing_by_refits,
    signed_root,
)
from countmix.inference.held import HeldCoefficient
from countmix.inference.one_sided import one_sided_limits
from countmix.model.coefficients import count_coefficients, critical_value, sd_errors
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import ROW_SD
from countmix.progress import progress_bar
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
    coefficient: int | None = None
    """Its place, if it is a count coefficient."""


def coefficient_intervals(fitted: Fitted, alpha: float) -> Floats:
    """Coefficients by (lower, upper). Quasi-Poisson's deviance is scaled by its dispersion."""
    if fitted.options.robust:
        raise ValueError(
            "Profile intervals trust the likelihood, and would ignore this fit's robust errors. "
            'Use method="wald".'
        )
    found = count_coefficients(fitted)
    critical = critical_value(alpha, found.df) * math.sqrt(fitted.estimates.scale)
    profile, separation = _profile(fitted), fitted.estimates.separation
    apart = np.zeros(len(found.names), dtype=bool)
    if separation is not None:
        apart = separation.unbounded & ~fitted.estimates.unestimable[fitted.layout.count]

    def limits_of(j: int) -> Sequence[float]:
        if apart[j]:
            return one_sided_limits(fitted, j, profile.loglik, critical)
        name, value, error = found.names[j], found.values[j], found.errors[j]
        quantity = Quantity(name, _picking(fitted, j), value, error, coefficient=j)
        return _limits(fitted, profile, quantity, critical)

    places = np.flatnonzero(apart | np.isfinite(found.errors)).tolist()
    limits = np.full((len(found.names), 2), np.nan)
    limits[places] = _collected(fitted, [found.names[j] for j in places], map(limits_of, places))
    return limits


def sd_intervals(fitted: Fitted, alpha: float) -> Floats:
    """In the order of `fitted.sd`; NaN for one that is unidentified or has no finite estimate."""
    own = [_family_parameter(fitted)] if fitted.layout.row_variance is not None else []
    known = ~(np.isnan(fitted.sd) | fitted.layout.by_sd(fitted.estimates.runaway))
    quantities = list(compress([*own, *_cluster_sds(fitted)], known))
    limits = np.full((len(known), 2), np.nan)
    limits[known] = _intervals(fitted, quantities, critical_value(alpha))
    limits[: len(own)] **= 0.5  # the row effect's parameter is its variance
    return limits


def dispersion_interval(fitted: Fitted, alpha: float) -> tuple[float, float]:
    family = fitted.family
    if not family.has_likelihood:
        raise ValueError(
            'Quasi-Poisson has no likelihood to profile. family="nb1" has the same variance, '
            "with phi = 1 + alpha."
        )
    if family.symbol is None:
        hint = " The row effect's interval is in sd_conf_int()." * family.has_row_effect
        raise ValueError(f"family={family.name!r} has no dispersion parameter.{hint}")
    if fitted.dispersion is None:
        raise ValueError(
            "Under a dispersion formula each row has its own dispersion. tidy() has intervals for "
            "dispersion_params."
        )
    limits = _intervals(fitted, [_family_parameter(fitted)], critical_value(alpha))[0]
    lower, upper = family.reported(limits if family.power > 0 else limits[::-1])
    return float(lower), float(upper)


def _picking(fitted: Fitted, place: int) -> Floats:
    return np.eye(1, fitted.layout.size, place)


def _family_parameter(fitted: Fitted) -> Quantity:
    place = fitted.layout.family
    assert place is not None
    error = fitted.estimates.standard_errors[place] if fitted.phi > 0 else fitted.nobs**-0.5
    name = fitted.family.symbol or ROW_SD
    return Quantity(name, _picking(fitted, place), fitted.phi, error, floor=0.0)


def _cluster_sds(fitted: Fitted) -> Iterator[Quantity]:
    """An sd is the length of a row of T L, which is linear in the entries of L."""
    errors = dict(zip(fitted.layout.sd_names, sd_errors(fitted), strict=True))
    for part in fitted.layout.factors:
        grouping, (rows, columns) = part.grouping, part.entries
        sds = part.sd(fitted.estimates.theta)
        for name, sd, to_user in zip(grouping.sd_names, sds, grouping.transform, strict=True):
            linear = np.zeros((len(sds), fitted.layout.size))
            linear[columns, np.arange(part.place.start, part.place.stop)] = to_user[rows]
            widest = sd + 0.2 * float(np.linalg.norm(to_user))  # the delta method fails near 0
            yield Quantity(name, linear, sd, np.fmin(errors[name], widest), True, 0.0)


def _profile(fitted: Fitted) -> _core.Profile:
    threads, found = fitted.options.workers, fitted.estimates
    rows, settings = fitted.training.core_rows(threads), fitted.integration.core()
    return _core.Profile(rows, settings, found.theta, found.loglik, threads)


def _intervals(fitted: Fitted, quantities: Sequence[Quantity], critical: float) -> Floats:
    def pairs() -> Iterator[Sequence[float]]:
        profile = _profile(fitted)
        for quantity in quantities:
            yield _limits(fitted, profile, quantity, critical)

    return _collected(fitted, [quantity.name for quantity in quantities], pairs())


def _collected(fitted: Fitted, names: Sequence[str], pairs: Iterator[Sequence[float]]) -> Floats:
    """Takes a pair of limits for each name, so without names no work is started."""
    limits = np.empty((len(names), 2))
    with progress_bar(fitted.options.progress, "Profiling", "intervals", len(names)) as bar:
        for row in limits:
            row[:] = next(pairs)
            bar.advance(1)
    if failed := [name for name, pair in zip(names, limits, strict=True) if np.isnan(pair).any()]:
        warn(f"The profile of {', '.join(failed)} did not converge, so a limit is NaN.")
    return limits


def _limits(
    fitted: Fitted, profile: _core.Profile, quantity: Quantity, critical: float
) -> list[float]:
    limits = []
    for side, room in ((-1, quantity.estimate - quantity.floor), (1, math.inf)):
        distance = 0.0
        if room > 0 and critical > 0:
            distance = _by_ascents(profile, quantity, side, room, critical, fitted.options.workers)
        if math.isnan(distance) or (0 < distance < room and _may_have_other_maxima(fitted)):
            if quantity.coefficient is None:
                refit = _penalised_refits(profile, quantity, side, fitted.options.workers)
                distance = _by_refits(refit, distance, quantity.error, room, critical)
            else:
                held = HeldCoefficient(fitted, quantity.coefficient)
                distance = _by_held_refits(held, profile.loglik, quantity, side, distance, critical)
        limits.append(
            quantity.floor if distance == room < math.inf else quantity.estimate + side * distance
        )
    return limits


def _may_have_other_maxima(fitted: Fitted) -> bool:
    if fitted.nobs > MOST_ROWS_CONFIRMED:
        return False
    if fitted.family.levels_off or not fitted.encoding.wrapper.is_plain:
        return True
    if not fitted.family.has_parameter and not fitted.encoding.groupings:
        return False  # a Poisson regression's log-likelihood is concave
    irregular = fitted.estimates.status != "converged" or "laplace" in fitted.integration.name
    return irregular or fitted.nobs <= FEW_ROWS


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
