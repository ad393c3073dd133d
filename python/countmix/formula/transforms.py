"""Transforms that learn from the training rows, as if each were repeated by its weight.

Each fills an empty `state` with plain numbers and lists, and from then on only reads it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from formulaic import transforms

from countmix import limits
from countmix.data.arrays import Floats
from countmix.data.checks import check_design_size
from countmix.errors import DataError, warn
from countmix.formula.values import Basis


@dataclass(frozen=True)
class Input:
    name: str
    """The call, as written."""
    x: Floats
    weights: Floats | None
    state: dict[str, Any]

    def total(self, values: Floats) -> float:
        return float(np.sum(values if self.weights is None else values * self.weights))

    @property
    def count(self) -> float:
        return len(self.x) if self.weights is None else float(self.weights.sum())

    def quantiles(self, probabilities: Floats, low: float, high: float) -> list[float]:
        """Of the values from low to high, interpolated linearly."""
        inside = (self.x >= low) & (self.x <= high)
        if self.weights is None:
            return list(map(float, np.quantile(self.x[inside], probabilities)))
        order = np.argsort(self.x[inside])
        ranked, ends = self.x[inside][order], np.cumsum(self.weights[inside][order])
        rank = probabilities * (ends[-1] - 1)
        below, above = (ranked[ends.searchsorted(f(rank), "right")] for f in (np.floor, np.ceil))
        return list(map(float, below + (above - below) * (rank % 1)))


def _size(value: Any, name: str, low: int, high: int) -> int:
    if not (
        isinstance(value, int | float | np.integer) and low <= value <= high and value % 1 == 0
    ):
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return int(value)


def _need_distinct(given: Input, needed: int) -> None:
    # The first rows nearly always settle it, and spare a sort.
    if all(len(np.unique(x)) < needed for x in (given.x[:1000], given.x)):
        raise DataError(f"{given.name} needs at least {needed} distinct values. Simplify the term.")


def scale(given: Input, center: Any = True, scale: Any = True, ddof: float = 1) -> Floats:
    x, state = given.x, given.state
    if not state:
        state["center"] = given.total(x) / given.count if center is True else float(center)
        if scale is True:
            _need_distinct(given, 2)
            scale = np.sqrt(given.total((x - state["center"]) ** 2) / (given.count - ddof))
        state["scale"] = float(scale or 1)
    return (x - float(state["center"])) / float(state["scale"])


def center(given: Input) -> Floats:
    return scale(given, scale=False)


def standardize(given: Input, center: Any = True, rescale: Any = True, ddof: float = 0) -> Floats:
    return scale(given, center, rescale, ddof)


def poly(given: Input, degree: int = 1, raw: bool = False) -> Basis:
    x, degree = given.x, _size(degree, "degree", 1, limits.MAX_DEGREE)
    if raw:
        given.state["raw"] = True
        return Basis(transforms.poly(x, degree, raw=True).T, tuple(map(str, range(degree))))
    if not given.state:
        # p[k + 1] = (x - alpha[k]) p[k] - norms[k] / norms[k - 1] p[k - 1]
        _need_distinct(given, degree + 1)
        alpha: list[float] = []
        norms = [given.count]
        before, current = np.zeros_like(x), np.ones_like(x)
        for k in range(degree):
            alpha.append(given.total(x * current**2) / norms[k])
            before, current = current, (x - alpha[k]) * current - norms[k] / norms[k - 1] * before
            norms.append(given.total(current**2))
        given.state.update(alpha=alpha, norms2=norms)
    columns = np.asarray(transforms.poly(x, degree, _state=given.state))
    return Basis(columns.T, tuple(map(str, range(1, degree + 1))))


def _check_spline(given: Input, df: Any, knots: Any) -> tuple[int | None, list[float] | None]:
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    if knots is not None:
        knots = sorted(map(float, np.atleast_1d(knots)))
    size = _size(len(knots or ()) if df is None else df, "df", df is not None, limits.MAX_SPLINE_DF)
    check_design_size(size, len(given.x))
    if not given.state:
        _need_distinct(given, 2)
    return None if df is None else size, knots


def _basis(columns: Any, spans_intercept: bool = False) -> Basis:
    return Basis(np.array(list(columns.values())), tuple(map(str, columns)), spans_intercept)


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
    x, state, degree = given.x, given.state, _size(degree, "degree", 0, limits.MAX_DEGREE)
    df, knots = _check_spline(given, df, knots)
    if not state:
        low = float(x.min() if lower_bound is None else lower_bound)
        high = float(x.max() if upper_bound is None else upper_bound)
        if df is not None:
            least = degree + bool(include_intercept)
            inner = _size(df, "df", least, limits.MAX_SPLINE_DF) - least
            span = (-np.inf, np.inf) if extrapolation == "extend" else (low, high)
            knots = given.quantiles(np.linspace(0, 1, inner + 2)[1:-1], *span)
        if not all(low <= knot <= high for knot in knots or ()):
            raise ValueError(f"its knots must lie between {low:g} and {high:g}")
        knots = [low] * (degree + 1) + (knots or []) + [high] * (degree + 1)
        state.update(lower_bound=low, upper_bound=high, knots=knots)
    low, high = state["lower_bound"], state["upper_bound"]
    if extrapolation is None and ((x < low) | (x > high)).any():
        warn(
            f"{given.name} is extended as a polynomial beyond its range, {low:g} to {high:g}, "
            "where it can be far off."
        )
    columns = transforms.basis_spline(
        x,
        degree=degree,
        include_intercept=include_intercept,
        extrapolation=extrapolation or "extend",
        _state=state,
    )
    return _basis(columns, bool(include_intercept))


def ns(given: Input, df: int | None = None, knots: Any = None) -> Basis:
    """R's natural cubic spline: B-splines with no curvature at the ends, and straight beyond."""
    from scipy.interpolate import BSpline  # slow to import, and seldom needed

    x, state = given.x, given.state
    df, knots = _check_spline(given, df, knots)
    if not state:
        low, high = float(x.min()), float(x.max())
        if df is not None:
            knots = given.quantiles(np.linspace(0, 1, df + 1)[1:-1], low, high)
        if not all(low < knot < high for knot in knots or ()):
            raise ValueError(f"its knots must lie strictly between {low:g} and {high:g}")
        state["knots"] = [low] * 4 + (knots or []) + [high] * 4
    t = np.array(state["knots"], dtype=np.float64)
    without_first = np.eye(_size(len(t) - 4, "df", 4, limits.MAX_SPLINE_DF + 4))[:, 1:]
    curvature = BSpline(t, without_first, 3)(t[[0, -1]], nu=2)
    natural = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    spline, inside = BSpline(t, without_first @ natural, 3), np.clip(x, t[0], t[-1])
    columns = spline(inside).T + (x - inside) * spline(inside, nu=1).T
    return Basis(columns, tuple(str(j + 1) for j in range(len(columns))))


def _cubic(
    spline: Callable[..., Any],
    given: Input,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
    extrapolation: str = "extend",
) -> Basis:
    df, knots = _check_spline(given, df, knots)
    if constraints not in (None, "center"):
        raise ValueError('constraints must be "center"')
    state = given.state
    if not state:  # the knots depend only on the distinct values, but centring needs the weights
        size = None if df is None else df + bool(constraints)
        free = spline(
            given.x,
            size,
            knots,
            lower_bound,
            upper_bound,
            extrapolation=extrapolation,
            _state=state,
        )
        if not constraints:
            return _basis(free)
        state["constraints"] = [[given.total(column) / given.count for column in free.values()]]
    rows = state["constraints"] and np.array(state["constraints"], dtype=np.float64)
    return _basis(
        spline(given.x, extrapolation=extrapolation, _state={**state, "constraints": rows})
    )


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "scale": scale,
    "center": center,
    "standardize": standardize,
    "poly": poly,
    "bs": bs,
    "ns": ns,
    "cr": partial(_cubic, transforms.natural_cubic_spline),
    "cs": partial(_cubic, transforms.natural_cubic_spline),
    "cc": partial(_cubic, transforms.cyclic_cubic_spline),
}
