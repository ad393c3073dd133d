"""The distribution of a row's count, given its linear predictors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from countmix import _core
from countmix.families import POISSON, Family
from countmix.formula.parts import PLAIN, TRUNCATED, Role, Wrapper
from countmix.tables.arrays import Floats, Positions


class Linear(NamedTuple):
    """Some rows' linear predictors by role, as the core takes them."""

    eta: Floats
    """The log rate."""
    zeta: Floats | None = None
    """The logit of a zero; None without a zero part, or if it has vanished."""
    omega: Floats | None = None
    """The log of the dispersion; None if all rows share it."""

    def take(self, rows: Positions | slice) -> Linear:
        zeta, omega = (None if values is None else values[rows] for values in self[1:])
        return Linear(self.eta[rows], zeta, omega)


@dataclass(frozen=True, eq=False)
class Means:
    """Some rows' means, each a floor plus an excess: see cpp/statistics/row_means.hpp."""

    columns: Floats
    """As `_core.Distribution.means` gives them."""
    has_floor: bool

    @property
    def log_excess(self) -> Floats:
        return self.columns[:, 0]

    @property
    def log_share(self) -> Floats:
        """The log of the probability that the zero part gives no zero."""
        return self.columns[:, 1]

    def log_means(self) -> Floats:
        if not self.has_floor:
            return self.log_excess
        with np.errstate(invalid="ignore"):
            return np.logaddexp(self.log_share, self.log_excess)

    def slope(self, role: Role) -> Floats:
        """That of `log_excess` in a predictor, or in the parameter that all rows share."""
        return self.columns[:, 2 + role]

    def variance_slope(self, role: Role) -> Floats:
        """That of `log_excess` in the variance of a predictor's effects."""
        return self.columns[:, 2 + len(Role) + role]


@dataclass(frozen=True)
class Distribution:
    """A wrapped family. The core has its moments, probabilities, deviances and slopes."""

    family: Family
    phi: float | None = 0.0
    """The core's parameter; None if `Linear.omega` gives it."""
    wrapper: Wrapper = PLAIN

    def core(self) -> _core.Distribution:
        return _core.Distribution(self.family.core, self.phi, self.wrapper.name)

    def means(
        self, linear: Linear, variances: Sequence[Floats | None], with_slopes: bool, threads: int
    ) -> Means:
        """Averaged over normal effects with these variances, in the log rate and in the logit.

        A mean is NaN if a predictor that bears on it is, unless its rate is 0.
        """
        columns = self.core().means(linear, variances, with_slopes, threads)
        means = Means(columns, self.wrapper.truncates)
        if linear.zeta is not None:
            columns[np.isnan(linear.zeta), :2] = np.nan
        if linear.omega is not None and (self.wrapper.truncates or self.family.has_row_effect):
            means.log_excess[np.isnan(linear.omega)] = np.nan
        np.copyto(means.log_excess, linear.eta, where=~np.isfinite(linear.eta))
        return means

    def without_zero_part(self) -> Distribution:
        """That of the count part, which a hurdle leaves truncated."""
        return replace(self, wrapper=TRUNCATED if self.wrapper.truncates else PLAIN)

    def simplest(self) -> Distribution:
        """Poisson, if the family's parameter is on that boundary."""
        is_poisson = self.phi == 0 and self.family.is_poisson_at_zero
        return replace(self, family=POISSON) if is_poisson else self
