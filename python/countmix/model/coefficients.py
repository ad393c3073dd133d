"""Coefficients as users see them, with Wald statistics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from countmix.arguments import check_alpha
from countmix.formula.design import Encoding
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import ThetaLayout
from countmix.tables.arrays import Flags, Floats


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A value that is not finite has a standard error of NaN, and so no test and no interval."""

    names: tuple[str, ...]
    values: Floats
    errors: Floats
    df: int | Floats | None = None
    """Student's degrees of freedom, if the scale was estimated; otherwise tests are normal."""

    @property
    def statistics(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.values / self.errors

    @property
    def pvalues(self) -> Floats:
        below = -np.abs(self.statistics)
        return 2 * (ndtr(below) if self.df is None else stdtr(self.df, below))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        critical = critical_value(alpha, self.df)
        return self.values - critical * self.errors, self.values + critical * self.errors


def critical_value(alpha: float, df: int | Floats | None = None) -> Any:
    """For a two-sided interval: the normal's, or Student's on `df` degrees of freedom."""
    check_alpha(alpha)
    return -(ndtri(alpha / 2) if df is None else stdtrit(df, alpha / 2))


@dataclass(frozen=True, eq=False)
class RawEstimates:
    """What decides the value that is reported for each entry of theta.

    A single fit and many fits share it: for many, every array has a first axis of responses.
    """

    theta: Floats
    blank: Flags
    """Dropped, confounded, or running away with no sign."""
    runaway: Flags
    no_extra_zeros: Flags
    unbounded: Flags
    """Over the count part, as is `direction`: see `Separation`."""
    direction: Floats

    @classmethod
    def of(cls, fitted: Fitted) -> RawEstimates:
        estimates, layout = fitted.estimates, fitted.layout
        blank = estimates.unestimable.copy()
        if estimates.unsigned is not None:
            blank[layout.zero] |= estimates.unsigned
        apart, none = estimates.separation, np.zeros(layout.count.stop)
        unbounded, direction = (apart.unbounded, apart.direction) if apart else (none > 0, none)
        absent = np.array(estimates.no_extra_zeros)
        return cls(estimates.theta, blank, estimates.runaway, absent, unbounded, direction)

    def values(self, encoding: Encoding, layout: ThetaLayout) -> Floats:
        """Infinite under separation, and NaN where the data do not even give a sign."""
        values = self.theta.copy()
        beta, gamma = values[..., layout.count], values[..., layout.zero]
        limit = np.where(self.direction == 0, np.nan, np.copysign(np.inf, self.direction))
        np.copyto(beta, limit, where=self.unbounded)
        beta[self.runaway[..., layout.count]] = np.nan
        if encoding.zero:
            np.copyto(gamma, np.copysign(np.inf, gamma), where=self.runaway[..., layout.zero])
            names = encoding.zero.names
            sinking = [name == "Intercept" or "Intercept" not in names for name in names]
            absent = self.no_extra_zeros[..., None]
            np.copyto(gamma, np.where(sinking, -np.inf, np.nan), where=absent)
        values[self.blank] = np.nan
        return values


def count_coefficients(fitted: Fitted) -> Coefficients:
    return _labelled(fitted, fitted.encoding.fixed.names, fitted.layout.count)


def zero_coefficients(fitted: Fitted) -> Coefficients:
    """Empty without zero inflation."""
    names = fitted.encoding.zero.names if fitted.encoding.zero else ()
    return _labelled(fitted, names, fitted.layout.zero)


def count_root(fitted: Fitted) -> csr_matrix[np.float64]:
    return fitted.estimates.root.tocsr()[fitted.layout.count]


def count_covariance(fitted: Fitted) -> Floats:
    root = count_root(fitted)
    covariance = (root @ root.T).toarray()
    unknown = np.isnan(count_coefficients(fitted).errors)
    covariance[unknown] = covariance[:, unknown] = np.nan
    return covariance


def sd_errors(fitted: Fitted) -> Floats:
    """Standard errors of `fitted.sd` by the delta method; NaN for an sd of 0."""
    sd = fitted.sd
    return variance_errors(fitted) / np.where(sd > 0, 2 * sd, np.nan)


def variance_errors(fitted: Fitted) -> Floats:
    """Standard errors of the squares of `fitted.sd`."""
    theta, layout = fitted.estimates.theta, fitted.layout
    errors = [fitted.estimates.standard_errors[layout.family]] * fitted.family.has_row_effect
    for part in layout.factors:
        rows, columns = part.entries
        gradient = 2 * part.grouping.transform[:, rows] * part.user_factor(theta)[:, columns]
        root = fitted.estimates.root[part.place].toarray()
        errors.extend(np.linalg.norm(gradient @ root, axis=1))
    return np.array(errors)


def _labelled(fitted: Fitted, names: tuple[str, ...], place: slice) -> Coefficients:
    values = RawEstimates.of(fitted).values(fitted.encoding, fitted.layout)[place]
    errors = np.where(np.isfinite(values), fitted.estimates.standard_errors[place], np.nan)
    return Coefficients(names, values, errors, fitted.wald_df)
