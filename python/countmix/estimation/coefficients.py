"""Coefficients as users see them, with Wald statistics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from countmix.arguments import check_alpha
from countmix.data.arrays import Flags, Floats
from countmix.estimation.fitted import Fitted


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


def count_coefficients(fitted: Fitted) -> Coefficients:
    estimates, place = fitted.estimates, fitted.layout.count
    values = estimates.theta[place].copy()
    if (separation := estimates.separation) is not None:
        values = separated_values(values, separation.unbounded, separation.direction)
    values[estimates.runaway[place]] = np.nan
    return _labelled(fitted, fitted.encoding.fixed.names, values, place)


def zero_coefficients(fitted: Fitted) -> Coefficients:
    """Empty without zero inflation."""
    estimates, place = fitted.estimates, fitted.layout.zero
    names = fitted.encoding.zero.names if fitted.encoding.zero else ()
    values = zero_values(
        names, estimates.theta[place], estimates.runaway[place], estimates.no_extra_zeros
    )
    if estimates.unsigned is not None:
        values[estimates.unsigned] = np.nan
    return _labelled(fitted, names, values, place)


def separated_values(values: Floats, unbounded: Flags, direction: Floats) -> Floats:
    """An unbounded coefficient is infinite, or NaN if the data do not even give its sign."""
    limit = np.where(direction == 0, np.nan, np.copysign(np.inf, direction))
    return np.where(unbounded, limit, values)


def zero_values(
    names: tuple[str, ...], values: Floats, runaway: Flags, no_extra_zeros: Flags | bool
) -> Floats:
    sinking = [name == "Intercept" or "Intercept" not in names for name in names]
    found = np.where(runaway, np.copysign(np.inf, values), values)
    return np.where(no_extra_zeros, np.where(sinking, -np.inf, np.nan), found)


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


def _labelled(fitted: Fitted, names: tuple[str, ...], values: Floats, place: slice) -> Coefficients:
    values[fitted.estimates.aliased[place]] = np.nan
    errors = np.where(np.isfinite(values), fitted.estimates.standard_errors[place], np.nan)
    return Coefficients(names, values, errors, fitted.wald_df)
