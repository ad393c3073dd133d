"""The factor that turns a typical rate into a mean under a row effect (Duan, 1983).

A normal effect of variance v multiplies the mean by exp(v/2), but that leans on the normal's far
tail, which counts seldom follow. So the factor is estimated: it is the average of the rows'
posterior means of exp(effect), weighted by their rates. A row's rate times that posterior mean is
y - e, for its score e in the log rate, and the scores add up to 0 in a model with an intercept. So

    factor = T / D,    T = the sum of y - e,    D = the sum of the rates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from countmix.model.estimates import Estimates
from countmix.model.theta_layout import ThetaLayout
from countmix.tables.arrays import Floats


@dataclass(frozen=True, eq=False)
class Totals:
    """T and D, and the `moments` of `_core.Totals`. Those of whole clusters add up."""

    counts: float
    rates: float
    moments: Floats

    def __add__(self, other: Totals) -> Totals:
        moments = self.moments + other.moments
        return Totals(self.counts + other.counts, self.rates + other.rates, moments)

    @property
    def log_factor(self) -> float:
        return math.log(self.counts / self.rates)

    def relative_variance(self, spent: int) -> float:
        """That of (T - factor D) / T, from the units' residuals, of which `spent` were fitted.

        Most samples of skewed counts hold less than their share of large ones, and understate both
        the total and its variance. So the sum of squares is raised by its own standard error, which
        vanishes beside it as the units grow many. Intervals then cover as they should.
        """
        factor, units = self.counts / self.rates, self.moments[0, 0]
        square = np.array([0, 1, -2 * factor, factor**2])  # m @ square is a squared residual
        squares = max(self.moments[0] @ square, 0.0)
        fourth_powers = np.clip(square @ self.moments @ square, 0, squares**2)
        variance = squares * units / max(units - spent, 1) + math.sqrt(fourth_powers)
        return float(variance / self.counts**2)


@dataclass(frozen=True, eq=False)
class SmearingError:
    """The log factor's error is `gradient @ (the error of theta)`, plus independent noise."""

    gradient: Floats
    noise_variance: float


def normal_error(layout: ThetaLayout) -> SmearingError:
    """That of v / 2, which is 0 if the model has no row effect."""
    gradient = np.zeros(layout.size)
    if layout.row_variance is not None:
        gradient[layout.row_variance] = 0.5
    return SmearingError(gradient, 0.0)


def error(
    totals: Totals,
    rates_gradient: Floats,
    estimates: Estimates,
    layout: ThetaLayout,
    by_cluster: bool,
) -> SmearingError:
    """The log factor's error comes from theta, through D, and from the relative residual total.

    If the model is true, that total has the covariance V a with the estimates, where a is the
    gradient of log(D exp(v/2)). So it is a'(error of theta) plus independent noise, and the log
    factor is v/2 plus that noise. Under a shorter tail than the normal's, the total varies less
    than a'Va. Then there is no noise left, and a is scaled down to the variance that was seen.
    """
    rank = int(np.count_nonzero(~estimates.aliased[layout.count]))
    variance = totals.relative_variance(spent=1 if by_cluster else rank)
    normal = normal_error(layout)
    slopes = rates_gradient / totals.rates + normal.gradient
    explained = float(np.sum(np.asarray(slopes @ estimates.root) ** 2))
    if explained <= variance:
        return SmearingError(normal.gradient, variance - explained)
    return SmearingError(normal.gradient - (1 - math.sqrt(variance / explained)) * slopes, 0.0)
