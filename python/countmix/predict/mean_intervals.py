"""Intervals for expected counts, by the delta method on the log scale.

A variance is always |J R|^2, for a gradient J and the covariance's root R: the quadratic form
J C J' would cancel to nothing on an ill-conditioned design.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csc_matrix
from scipy.special import expit

from countmix.formula.design import Predictors
from countmix.formula.parts import Role
from countmix.model.coefficients import critical_value
from countmix.model.fitted import Fitted
from countmix.model.roots import dense_columns, split_lone_columns
from countmix.model.smearing import SmearingError, normal_error
from countmix.predict.known_effects import KnownEffects
from countmix.predict.means import Target, predict
from countmix.tables.arrays import Floats

Slope = Callable[[Floats], Floats]
"""For a direction d of theta, each row's J d."""


def mean_interval(
    fitted: Fitted, rows: Predictors, target: Target, alpha: float
) -> tuple[Floats, Floats]:
    """An estimate of 0 has an infinite error on the link scale, and so no upper limit."""
    critical = critical_value(alpha, fitted.wald_df)
    link = predict(fitted, rows, replace(target, scale="link"))
    known = KnownEffects.of(fitted, rows, target.kind)
    margin = critical * np.sqrt(_link_variance(fitted, rows, target, known))
    margin[np.isneginf(link)] = 0
    # The mean of exp(effect) lies above the middle of the effect's range, by half its variance.
    skew = 0 if known is None else np.minimum(known.variances / 2, margin)
    lower, upper = link - (margin + skew), link + (margin - skew)
    if target.kind != "zero" or fitted.encoding.wrapper.has_zero_part:
        exposed = True if rows.offset is None or target.kind == "zero" else rows.offset > -np.inf
        upper[np.isneginf(link) & exposed] = np.inf
    inverse = expit if target.kind == "zero" else np.exp
    with np.errstate(over="ignore"):
        return inverse(lower), inverse(upper)


def log_rate_variance(
    fitted: Fitted,
    rows: Predictors,
    known: KnownEffects | None,
    further: Slope | None = None,
    common: Floats | None = None,
) -> Floats:
    """The variance of x'beta plus the known effects, and plus terms with the `further` slope.

    That slope involves the count coefficients only by `common`, a gradient that all rows share.
    """
    layout, threads, design = fitted.layout, fitted.options.workers, rows.design.core()
    if known is None:
        variance, directions = _lone_level_variance(fitted, rows, common)
    else:  # the effects' variance at the estimates; those add theirs, and move the modes
        variance, directions = known.variances.copy(), fitted.estimates.root
    for direction in dense_columns(directions):
        change = design.times(direction[layout.count], threads)
        if known is not None:
            change += known.slope(direction)
        if further is not None:
            change += further(direction)
        variance += np.square(change, out=change)
    return variance


def _link_variance(
    fitted: Fitted, rows: Predictors, target: Target, known: KnownEffects | None
) -> Floats:
    by_zeros = _zero_logit_slope(fitted, rows)
    if target.kind == "zero":
        variance = np.zeros(rows.placement.count)
        if by_zeros is not None:
            for direction in dense_columns(fitted.estimates.root):
                variance += by_zeros(direction) ** 2
        return variance

    factor = _row_factor_error(fitted, target)
    smeared = 1.0 if known is None or known.named is None else 1.0 - known.named
    by_variances = _variance_slopes(fitted, rows, target.kind)
    zeta = None if by_zeros is None else fitted.linear(rows, clusters=False).zeta
    structural = 0.0 if zeta is None else expit(zeta)

    def further(direction: Floats) -> Floats:
        change = smeared * (factor.gradient @ direction)
        if by_zeros is not None:
            change = change - structural * by_zeros(direction)
        for place, values in by_variances.items():
            if direction[place]:
                change = change + direction[place] * values
        return np.asarray(change)

    variance = log_rate_variance(fitted, rows, known, further, factor.gradient)
    return variance + smeared * factor.noise_variance


def _row_factor_error(fitted: Fitted, target: Target) -> SmearingError:
    if target.kind == "typical":
        return SmearingError(np.zeros(fitted.layout.size), 0.0)
    if target.row_effect == "normal":
        return normal_error(fitted.layout)
    return fitted.findings.smearing_error


def _lone_level_variance(
    fitted: Fitted, rows: Predictors, common: Floats | None
) -> tuple[Floats, csc_matrix[np.float64]]:
    """The variance along the root's columns that each move one level, and the other columns.

    An indicator i is its own square, so (i + g)^2 = i (1 + 2 g) + g^2, and a single product with
    the design serves all those levels.
    """
    design, is_level = rows.design, np.zeros(fitted.layout.size, dtype=bool)
    places = np.array(design.positions[: design.coded_width], np.intp)
    is_level[places[places >= 0]] = True
    lone, others = split_lone_columns(fitted.estimates.root, is_level)
    shared = np.zeros(len(lone)) if common is None else common
    by_level = (lone * (1 + 2 * shared))[fitted.layout.count]
    variance = design.core().times(by_level, fitted.options.workers) + lone @ shared**2
    return np.maximum(variance, 0), others


def _zero_logit_slope(fitted: Fitted, rows: Predictors) -> Slope | None:
    if not fitted.distribution.wrapper.has_zero_part:
        return None
    design, threads = rows.parts[Role.ZERO].design.core(), fitted.options.workers
    return lambda direction: design.times(direction[fitted.layout.places[Role.ZERO]], threads)


def _variance_slopes(fitted: Fitted, rows: Predictors, kind: str) -> dict[int, Floats]:
    """Those of half the clusters' variance that a mean averages over, by place in theta."""
    slopes: dict[int, Floats] = {}
    if kind == "typical":
        return slopes
    for grouping, part in zip(rows.groupings, fitted.layout.factors, strict=True):
        averaged = (grouping.codes < 0) | (kind == "marginal")
        if grouping.role is Role.COUNT and averaged.any():
            # The slope of |z L|^2 / 2 in L[i, j] is z[i] (z L)[j].
            z = np.array([averaged * (1.0 if z is None else z) for z, _ in grouping.effects])
            loaded = part.factor(fitted.estimates.theta).T @ z
            for place, (i, j) in enumerate(zip(*part.entries, strict=True), part.place.start):
                slopes[place] = z[i] * loaded[j]
    return slopes
