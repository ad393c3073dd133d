"""Spline bases. Each learns its `knots`, of which the first and the last bound its range."""

from typing import Any

import numpy as np
from formulaic import transforms

from countmix import limits
from countmix.errors import warn
from countmix.formula.learning import Input, need_distinct, whole_number
from countmix.formula.values import Basis
from countmix.tables.arrays import Floats
from countmix.tables.checks import check_design_size

_STEP_INSIDE = 1 / 8  # of the way to the next knot, as in R's splines package
_CUBIC_ORDER = 4  # a cubic B-spline repeats each end of its range so often


def bs(
    given: Input,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
) -> Basis:
    x, state = given.x, given.state
    degree = whole_number(degree, "degree", 0, limits.MAX_DEGREE)
    order = degree + 1
    df, knots = _check_size(given, df, knots)
    if not state:
        low, high = _bounds(x, lower_bound, upper_bound)
        if df is not None:
            least = degree + bool(include_intercept)
            count = whole_number(df, "df", least, limits.MAX_SPLINE_DF) - least
            span = (-np.inf, np.inf) if extrapolation == "extend" else (low, high)
            knots = _off_the_bounds(given.quantiles(_evenly(count), *span), low, high)
        if not all(low <= knot <= high for knot in knots):
            raise ValueError(f"its knots must lie between {low:g} and {high:g}")
        state["knots"] = [low] * order + knots + [high] * order
    low, high = state["knots"][0], state["knots"][-1]
    if extrapolation is None and ((x < low) | (x > high)).any():
        warn(
            f"{given.name} is extended as a polynomial beyond its range, {low:g} to {high:g}, "
            "where it can be far off."
        )
    columns = transforms.basis_spline(
        x,
        knots=state["knots"][order:-order],
        degree=degree,
        include_intercept=include_intercept,
        lower_bound=low,
        upper_bound=high,
        extrapolation=extrapolation or "extend",
    )
    return _basis(columns, may_span_intercept=bool(include_intercept))


def ns(given: Input, df: int | None = None, knots: Any = None) -> Basis:
    """R's natural cubic spline: B-splines with no curvature at the ends, and straight beyond."""
    from scipy.interpolate import BSpline  # slow to import, and seldom needed

    x, state = given.x, given.state
    df, knots = _check_size(given, df, knots)
    if not state:
        low, high = _bounds(x, None, None)
        if df is not None:
            knots = _natural_knots(given, df - 1, low, high)
        if not all(low < knot < high for knot in knots):
            raise ValueError(f"its knots must lie strictly between {low:g} and {high:g}")
        state["knots"] = [low] * _CUBIC_ORDER + knots + [high] * _CUBIC_ORDER
    t = np.array(state["knots"], dtype=np.float64)
    most = limits.MAX_SPLINE_DF + _CUBIC_ORDER
    without_first = np.eye(whole_number(len(t) - _CUBIC_ORDER, "df", _CUBIC_ORDER, most))[:, 1:]
    curvature = BSpline(t, without_first, 3)(t[[0, -1]], nu=2)
    natural = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    spline, inside = BSpline(t, without_first @ natural, 3), np.clip(x, t[0], t[-1])
    columns = spline(inside).T + (x - inside) * spline(inside, nu=1).T
    return Basis(columns, tuple(str(j + 1) for j in range(len(columns))))


def cubic(
    cyclic: bool,
    given: Input,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
    extrapolation: str = "extend",
) -> Basis:
    """A cubic regression spline, whose coefficients are its values at the knots.

    Under constraints="center" it also learns the columns' `means`, and has mean zero.
    """
    x, state = given.x, given.state
    df, knots = _check_size(given, df, knots)
    if constraints not in (None, "center"):
        raise ValueError('constraints must be "center"')

    def columns(means: list[float] | None) -> Any:
        spline = transforms.cyclic_cubic_spline if cyclic else transforms.natural_cubic_spline
        low, *inner, high = state["knots"]
        constraint = None if means is None else np.array([means], dtype=np.float64)
        return spline(x, None, inner, low, high, constraint, extrapolation=extrapolation)

    if not state:
        low, high = _bounds(x, lower_bound, upper_bound)
        if df is not None:
            # Each knot has a column, but the ends of a cycle share one, and centring takes one.
            knots = _cubic_knots(x, df + cyclic + bool(constraints) - 2, low, high)
        elif not knots:
            raise ValueError("it needs df or knots")
        state["knots"] = [low, *sorted(set(knots)), high]
        if constraints:
            free = columns(None).values()
            state["means"] = [given.total(column) / given.count for column in free]
    return _basis(columns(state.get("means")), may_span_intercept=not constraints)


def _check_size(given: Input, df: Any, knots: Any) -> tuple[int | None, list[float]]:
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    knots = [] if knots is None else sorted(map(float, np.atleast_1d(knots)))
    least, size = (0, len(knots)) if df is None else (1, df)
    size = whole_number(size, "df", least, limits.MAX_SPLINE_DF)
    check_design_size(size, len(given.x))
    if not given.state:
        need_distinct(given, 2)
    return None if df is None else size, knots


def _bounds(x: Floats, low: float | None, high: float | None) -> tuple[float, float]:
    return float(x.min() if low is None else low), float(x.max() if high is None else high)


def _evenly(count: int) -> Floats:
    """So many probabilities, evenly spaced strictly between 0 and 1."""
    return np.linspace(0, 1, count + 2)[1:-1]


def _off_the_bounds(knots: list[float], low: float, high: float) -> list[float]:
    """Quantiles of a dose that is often zero fall on its bound, where a knot adds nothing.

    Such knots move a step towards the nearest other knot, if there is one.
    """
    for bound in (low, high):
        if others := [knot for knot in knots if knot != bound]:
            nearest = others[0] if bound == low else others[-1]
            moved = bound + (nearest - bound) * _STEP_INSIDE
            knots = [moved if knot == bound else knot for knot in knots]
    return knots


def _natural_knots(given: Input, count: int, low: float, high: float) -> list[float]:
    knots = _off_the_bounds(given.quantiles(_evenly(count), low, high), low, high)
    if low not in knots and high not in knots:
        return knots
    # Every quantile is on one bound, which R refuses. The values between the bounds place them.
    need_distinct(given, count + 2)
    return given.quantiles(_evenly(count), np.nextafter(low, high), np.nextafter(high, low))


def _cubic_knots(x: Floats, count: int, low: float, high: float) -> list[float]:
    """At quantiles of the distinct values, so that neither ties nor weights move them."""
    if count < 0:
        raise ValueError("df must be at least 2")
    distinct = np.unique(x[(x >= low) & (x <= high)])
    if count and len(distinct) < 2:
        raise ValueError(f"it needs at least 2 distinct values from {low:g} to {high:g}")
    return list(map(float, np.quantile(distinct, _evenly(count)))) if count else []


def _basis(columns: Any, *, may_span_intercept: bool) -> Basis:
    """Columns that add up to one hold the intercept, and lose their first beside it."""
    values = np.array(list(columns.values()))
    spans_intercept = may_span_intercept and np.allclose(values.sum(axis=0), 1)
    return Basis(values, tuple(map(str, columns)), spans_intercept)
