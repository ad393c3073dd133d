"""The basis of s(x): cubic splines whose roughness, the integral of f''^2, is a sum of squares.

A spline is given by its values at k knots. The first column is a straight line, which has no
roughness; a periodic spline lacks it. The others run from the smoothest shape to the roughest, and
each column has the mean 0 over the training rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from countmix import _core, limits
from countmix.errors import DataError
from countmix.formula.learning import Input, whole_number
from countmix.formula.values import Basis, is_number
from countmix.tables.arrays import Floats
from countmix.tables.checks import check_design_size

DEFAULT_KNOTS = 10
FEWEST_KNOTS = 3


@dataclass(frozen=True, eq=False)
class SmoothBasis(Basis):
    """Its `columns` are only x. The real ones are many, and are written straight to a design."""

    cubics: _core.PiecewiseCubics | None = None
    roughness: tuple[float, ...] = ()
    """Of each column, relative to the smoothest curved one."""

    def fill(self, out: Floats) -> None:
        assert self.cubics is not None
        self.cubics.fill(self.columns[0], out, 1)


def smooth(
    given: Input, *others: Any, k: int = DEFAULT_KNOTS, period: Any = None, **options: Any
) -> SmoothBasis:
    """The parser has made `by` an interaction, and leaves its name here as text."""
    _refuse_other_kinds(others, options)
    if period is not None and not (is_number(period) and 0 < period < np.inf):
        raise ValueError("period must be a positive number")
    k = whole_number(k, "k", FEWEST_KNOTS + (period is not None), limits.MAX_SPLINE_DF)
    check_design_size(k, len(given.x))
    if not given.state:
        _learn(given, k, period)
    knots, values = np.array(given.state["knots"]), np.array(given.state["values"])
    x, cubics = _within_period(given.x, knots[0], period), _cubics(knots, values, period)
    return SmoothBasis(x[None], (), cubics=cubics, roughness=tuple(given.state["roughness"]))


def _refuse_other_kinds(others: tuple[Any, ...], options: dict[str, Any]) -> None:
    if others:
        raise ValueError("a smooth has one variable; name its options, as in s(x, k=20)")
    unknown = options.keys() - {"by"} - ({"bs"} if options.get("bs") == "cr" else set())
    if "bs" in unknown:
        raise ValueError(
            "s() is always a cubic spline, so leave out bs=. For a cycle give period=, and for a "
            "random effect write (1 | g)"
        )
    if unknown:
        raise ValueError(f"it has no option {min(unknown)}, only k, by and period")


def _learn(given: Input, k: int, period: float | None) -> None:
    knots = _place_knots(given, k, period)
    values, roughness = _shapes(knots, period)
    x = _within_period(given.x, knots[0], period)
    means = _cubics(knots, values, period).totals(x, given.weights, 1) / given.count
    centred = values - means[:, None]
    given.state.update(knots=knots.tolist(), values=centred.tolist(), roughness=roughness.tolist())


def _place_knots(given: Input, k: int, period: float | None) -> Floats:
    """At quantiles of the distinct values. A cycle's last knot is its first again."""
    if period is None:
        distinct = np.unique(given.x)
    else:
        # Rounding keeps the same phase of two cycles from passing for two values.
        phases = np.unique(np.round(np.mod(given.x, period) / period, 9) % 1) * period
        distinct = np.append(phases, phases[0] + period)
    if len(distinct) < k:
        count = len(distinct) - (period is not None)
        advice = f"Write k={len(distinct)} or fewer, or use it as a factor with C()."
        if count < FEWEST_KNOTS:
            advice = "Use it as a plain term."
        raise DataError(
            f"{given.name} has k={k} knots, but its variable has only {count} distinct "
            f"value{'s' * (count != 1)}. {advice}"
        )
    return np.interp(np.linspace(0, len(distinct) - 1, k), np.arange(len(distinct)), distinct)


def _within_period(x: Floats, start: float, period: float | None) -> Floats:
    return x if period is None else start + np.mod(x - start, period)


def _interpolant(knots: Floats, values: Floats, period: float | None) -> Any:
    """`values` are splines by knots."""
    from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

    return CubicSpline(knots, values.T, bc_type="natural" if period is None else "periodic")


def _shapes(knots: Floats, period: float | None) -> tuple[Floats, Floats]:
    """The columns' values at the knots, which are orthogonal, and their roughness."""
    positions = (knots - knots[0]) / (knots[-1] - knots[0])
    free = len(knots) - (period is not None)
    units = np.eye(free)[:, np.arange(len(knots)) % free]
    # Over a piece of width h, f'' runs straight from a to b. The integral of its square is then
    # h (a + b)^2 / 4 + h (a - b)^2 / 12.
    bends, widths = (
        _interpolant(positions, units, period)(positions, 2),
        np.diff(positions)[:, None],
    )
    means, halves = (bends[1:] + bends[:-1]) / 2, (bends[1:] - bends[:-1]) / 2
    root = np.vstack([np.sqrt(widths) * means, np.sqrt(widths / 3) * halves])
    _, sizes, shapes = np.linalg.svd(root, full_matrices=False)
    curved = np.arange(len(knots) - 2)[::-1]  # the rest are the constant and the line
    values = np.sqrt(free) * shapes[curved] @ units
    values *= np.where(values @ np.exp(3 * positions) < 0, -1, 1)[:, None]  # a sign by convention
    roughness = (sizes[curved] / sizes[curved[0]]) ** 2
    if period is not None:
        return values, roughness
    return np.vstack([positions / positions.std(), values]), np.append(0.0, roughness)


def _cubics(knots: Floats, values: Floats, period: float | None) -> _core.PiecewiseCubics:
    """Beyond its knots, a spline that is not periodic goes on in a straight line."""
    span = knots[-1] - knots[0]
    spline = _interpolant((knots - knots[0]) / span, values, period)
    pieces, breaks = spline.c[::-1], knots[:-1]  # powers by pieces by splines
    if period is None:
        ends = np.zeros((4, 2, len(values)))
        ends[0], ends[1] = spline([0, 1]), spline([0, 1], 1)
        pieces, breaks = np.hstack([ends[:, :1], pieces, ends[:, 1:]]), np.append(knots[0], knots)
    pieces = pieces / span ** np.arange(4)[:, None, None]
    return _core.PiecewiseCubics(breaks, pieces.transpose(2, 1, 0).reshape(len(values), -1))
