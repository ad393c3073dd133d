"""Profile-likelihood intervals: the values that a likelihood-ratio test would not reject."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from countmix import _core
from countmix.data.arrays import Floats
from countmix.errors import warn
from countmix.estimation.coefficients import count_coefficients, critical_value, sd_errors
from countmix.estimation.fitted import Fitted
from countmix.inference.one_sided import one_sided_limits
from countmix.progress import progress_bar

STIFFNESS = 100  # the penalty's curvature, over the profile's own
TOLERANCE = 1e-3  # on the signed root; the last Newton step, taken unseen, squares it
MAX_POINTS, MAX_FAILURES = 60, 8
FAR = 1e6  # standard errors; a profile that has not fallen by then never will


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


def coefficient_intervals(fitted: Fitted, alpha: float) -> Floats:
    """Coefficients by (lower, upper). Quasi-Poisson's deviance is scaled by its dispersion."""
    if fitted.options.robust:
        raise ValueError(
            "Profile intervals trust the likelihood, and would ignore this fit's robust errors. "
            'Use method="wald".'
        )
    found = count_coefficients(fitted)
    critical = critical_value(alpha, found.df) * math.sqrt(fitted.estimates.scale)
    known = np.flatnonzero(np.isfinite(found.errors))
    quantities = [
        Quantity(found.names[j], _picking(fitted, j), found.values[j], found.errors[j])
        for j in known.tolist()
    ]
    limits = np.full((len(found.names), 2), np.nan)
    limits[known] = _intervals(fitted, quantities, critical)
    if (separation := fitted.estimates.separation) is not None:
        apart = separation.unbounded & ~fitted.estimates.unestimable[fitted.layout.count]
        places = np.flatnonzero(apart).tolist()
        pairs = one_sided_limits(fitted, places, critical)
        limits[apart] = _collected(fitted, [found.names[j] for j in places], pairs)
    return limits


def sd_intervals(fitted: Fitted, alpha: float) -> Floats:
    """In the order of `fitted.sd`."""
    own = [_family_parameter(fitted)] if fitted.family.has_row_effect else []
    limits = _intervals(fitted, [*own, *_cluster_sds(fitted)], critical_value(alpha))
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
    lower, upper = _intervals(fitted, [_family_parameter(fitted)], critical_value(alpha))[0]
    return float(lower), float(upper)


def _picking(fitted: Fitted, place: int) -> Floats:
    return np.eye(1, fitted.layout.size, place)


def _family_parameter(fitted: Fitted) -> Quantity:
    place = fitted.layout.family
    assert place is not None
    error = fitted.estimates.standard_errors[place] if fitted.phi > 0 else fitted.nobs**-0.5
    name = fitted.family.symbol or "olre"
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


def _intervals(fitted: Fitted, quantities: Sequence[Quantity], critical: float) -> Floats:
    def pairs() -> Iterator[Sequence[float]]:
        threads = fitted.options.workers
        rows = fitted.training.core_rows(threads)
        profile = _core.Profile(rows, fitted.integration.core(), threads)
        for quantity in quantities:
            yield [_limit(profile, quantity, side, critical, threads) for side in (-1, 1)]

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


def _limit(
    profile: _core.Profile, quantity: Quantity, side: int, critical: float, threads: int
) -> float:
    room = quantity.estimate - quantity.floor if side < 0 else math.inf
    if room == 0 or critical == 0:
        return quantity.estimate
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
        value, loss, state, converged = profile.toward(
            quantity.map, quantity.is_length, target, stiffness, start, threads
        )
        if not converged:
            return distance, math.nan, slope
        start, root = state, math.sqrt(2 * max(loss, 0))
        pull = side * stiffness * (target - value)
        return side * (value - quantity.estimate), root, pull / root if root > 0 else 0.0

    distance = _crossing(visit, critical, quantity.error, room)
    return quantity.floor if distance == room < math.inf else quantity.estimate + side * distance


def _crossing(
    visit: Callable[[float, float, float], tuple[float, float, float]],
    critical: float,
    error: float,
    room: float,
) -> float:
    """The distance from the estimate at which the signed root, sqrt(2 loss), reaches `critical`.

    `visit(distance, expected slope, firmness)` gives a point nearby: its distance, its root and the
    root's slope. The root is nearly linear, so Newton's method, in a bracket, needs few points.
    """
    inside, outside, failures = 0.0, math.inf, 0
    goal, slope, firmness = min(critical * error, room), 1 / error, 1 / error
    for _ in range(MAX_POINTS):
        distance, root, slope = visit(goal, max(slope, 0), firmness)
        if math.isnan(root):
            if (failures := failures + 1) > MAX_FAILURES:
                break
            goal = (inside + goal) / 2
            continue
        if root < critical and distance > FAR * error:
            return math.inf
        newton = distance + (critical - root) / slope if slope > 0 else math.inf
        if root < critical and distance > 0.999 * room and newton >= room:
            return room
        if abs(root - critical) < TOLERANCE and abs(newton - distance) < 0.01 * distance:
            return min(newton, room)
        if root < critical:
            inside = max(inside, distance)
        else:
            outside = min(outside, distance)
        if outside - inside < 1e-6 * inside:
            return inside
        # Missing the goal by much, or not reaching the floor, shows that the penalty was too soft.
        firmness *= 3 if abs(distance - goal) > 0.1 * goal or goal == room else 0
        if outside == math.inf:
            goal = min(max(newton, inside), 4 * max(inside, goal), room)
        else:
            goal = newton if inside < newton < outside else (inside + outside) / 2
        firmness = max(firmness, slope, 0.3 * critical / goal)
    return math.nan
