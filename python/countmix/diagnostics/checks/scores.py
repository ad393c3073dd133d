"""Functions of each row's count whose mean is exactly 0 under the model.

Most are averages over the interval in which a quantile residual is drawn, and so are free of the
noise of that draw, which would drown the signal in small counts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from countmix.diagnostics.conditional import SMALLEST, Conditional, Split
from countmix.diagnostics.residuals import normal_score
from countmix.formula.parts import Role
from countmix.tables.arrays import Floats

NARROW = 1e-2
"""An interval with less than this share of its tail is taken at its middle."""


@dataclass(frozen=True, eq=False)
class Scores:
    """With z a row's quantile residual, and x its uniform counterpart on (-1, 1)."""

    level: Floats
    """z"""
    spread: Floats
    """z^2 - 1"""
    shape: Floats
    """x to the powers 1 to 4, centred, by rows."""
    zero: Floats
    """Whether the count is 0, less the chance of that."""
    total: Floats
    """The count less its mean."""
    slopes: Floats
    """The log-likelihood's slopes in the parameters that the fit has spent, by rows."""
    tail: Floats

    @classmethod
    def of(cls, rows: Conditional, y: Floats, columns: Mapping[Role, Floats]) -> "Scores":
        """`columns` has these rows' design, columns by rows, for each part but the count part."""
        split = rows.split(y)
        tail = split.tail
        zero = (y == 0) - rows.split(np.zeros(len(y))).at
        slopes = _slopes(rows, y, columns)
        return cls(*_normal(split, tail), _powers(split), zero, y - rows.means(), slopes, tail)


def _normal(split: Split, tail: Floats) -> tuple[Floats, Floats]:
    """The moments of a normal that is cut off at both ends of the interval."""
    low = normal_score(split.below, split.at + split.above)
    high = normal_score(split.below + split.at, split.above)
    scale = 1 / (math.sqrt(2 * math.pi) * np.maximum(split.at, SMALLEST))
    at_low, at_high = scale * np.exp(-low * low / 2), scale * np.exp(-high * high / 2)
    narrow, middle = split.at < NARROW * tail + 1e-200, (low + high) / 2
    return (
        np.where(narrow, middle, at_low - at_high),
        np.where(narrow, middle * middle - 1, low * at_low - high * at_high),
    )


def _powers(split: Split) -> Floats:
    centre, half = split.below - split.above, split.at * split.at
    square = centre * centre
    fourth = square * (square + 2 * half) + (half * half - 1) / 5
    return np.array([centre, square + (half - 1) / 3, centre * (square + half), fourth])


def _slopes(rows: Conditional, y: Floats, columns: Mapping[Role, Floats]) -> Floats:
    """A parameter on its boundary was not free to follow the data, and is left out."""
    distribution, threads = rows.fitted.count_distribution, rows.fitted.options.workers
    by_role = distribution.core().slopes(y, rows.linear, threads).T
    slopes = [by_role[Role.COUNT], by_role[Role.COUNT] * np.maximum(rows.eta, -30)]
    if distribution.phi:
        slopes.append(by_role[Role.DISPERSION])
    for role, own in columns.items():
        slopes.extend(by_role[role] * own)
    return np.array(slopes)
