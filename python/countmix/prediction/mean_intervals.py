"""Intervals for expected counts, by the delta method on the log scale.

A variance is always |J R|^2, for a gradient J and the covariance's root R: the quadratic form
J C J' would cancel to nothing on an ill-conditioned design.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit

from countmix.data.arrays import Floats
from countmix.design import Predictors
from countmix.estimation.coefficients import critical_value
from countmix.estimation.fitted import Fitted
from countmix.estimation.linear import cluster_part
from countmix.estimation.roots import dense_columns, split_lone_columns
from countmix.prediction.known_clusters import effect_variances, has_known_clusters
from countmix.prediction.means import predict

STEP = 1e-3  # in standard errors, for differencing the clusters' modes


def mean_interval(
    fitted: Fitted, rows: Predictors, kind: str, alpha: float
) -> tuple[Floats, Floats]:
    """An estimate of 0 has an infinite error on the link scale, and so no upper limit."""
    critical = critical_value(alpha, fitted.wald_df)
    link = predict(fitted, rows, kind, "link")
    margin = critical * np.sqrt(link_variance(fitted, rows, kind, averaging=kind != "typical"))
    margin[np.isneginf(link)] = 0
    lower, upper = link - margin, link + margin
    if kind != "zero" or fitted.encoding.zero:
        exposed = True if rows.offset is None or kind == "zero" else rows.offset > -np.inf
        upper[np.isneginf(link) & exposed] = np.inf
    inverse = expit if kind == "zero" else np.exp
    with np.errstate(over="ignore"):
        return inverse(lower), inverse(upper)


def link_variance(
    fitted: Fitted, rows: Predictors, kind: str, *, averaging: bool, zeros: bool = True
) -> Floats:
    """Of a prediction's link. Without `averaging` and `zeros`, of the log rate alone."""
    root, known = fitted.estimates.root, kind == "conditional" and has_known_clusters(fitted, rows)
    if known:  # the effects' variance at the estimates; those add theirs, and move the modes
        variance = effect_variances(fitted, rows)
    else:  # an indicator is its own square, so all lone levels take one product
        design, is_level = rows.design, np.zeros(fitted.layout.size, dtype=bool)
        places = np.array(design.positions[: design.coded_width], np.intp)
        is_level[places[places >= 0]] = True
        lone, root = split_lone_columns(root, is_level)
        variance = design.core().times(lone[fitted.layout.count], fitted.options.workers)
        variance *= kind != "zero"
    slope = _slope_along(fitted, rows, kind, averaging and kind != "zero", zeros)
    for direction in dense_columns(root):
        change = slope(direction)
        if known:
            change += _slope_of_modes(fitted, rows, direction)
        variance += np.square(change, out=change)
    return variance


def _slope_along(
    fitted: Fitted, rows: Predictors, kind: str, averaging: bool, zeros: bool
) -> Callable[[Floats], Floats]:
    """The product J d of the link's gradient with a direction of theta, with the modes held."""
    layout, threads, zeta = fitted.layout, fitted.options.workers, fitted.zeta(rows)
    design = rows.design.core()
    inflation = rows.zero_design.core() if zeros and zeta is not None and rows.zero_design else None
    by_zeta = 1.0 if kind == "zero" or zeta is None else -expit(zeta)
    by_variances = _variance_slopes(fitted, rows, kind) if averaging else {}

    def slope(direction: Floats) -> Floats:
        change = design.times(direction[layout.count] * (kind != "zero"), threads)
        if inflation is not None:
            change += by_zeta * inflation.times(direction[layout.zero], threads)
        for place, values in by_variances.items():
            if direction[place]:
                change += direction[place] * values
        return change

    return slope


def _variance_slopes(fitted: Fitted, rows: Predictors, kind: str) -> dict[int, Floats | float]:
    """Of half the variance that a mean averages over, by place in theta."""
    layout, slopes = fitted.layout, dict[int, Floats | float]()
    if layout.family is not None and fitted.family.has_row_effect:
        slopes[layout.family] = 0.5
    for grouping, part in zip(rows.groupings, layout.factors, strict=True):
        averaged = (grouping.codes < 0) | (kind == "marginal")
        if averaged.any():  # the slope of |z L|^2 / 2 in L[i, j] is z[i] (z L)[j]
            z = np.array([averaged * (1.0 if z is None else z) for z, _ in grouping.effects])
            loaded = part.factor(fitted.estimates.theta).T @ z
            for place, (i, j) in enumerate(zip(*part.entries, strict=True), part.place.start):
                slopes[place] = z[i] * loaded[j]
    return slopes


def _slope_of_modes(fitted: Fitted, rows: Predictors, direction: Floats) -> Floats:
    place, estimates = fitted.layout.family, fitted.estimates
    step = -STEP if place is not None and direction[place] < 0 else STEP  # away from the boundary
    moved = replace(fitted, estimates=replace(estimates, theta=estimates.theta + step * direction))
    change = np.zeros(rows.placement.count)
    for grouping, after, before in zip(rows.groupings, moved.modes, fitted.modes, strict=True):
        change += cluster_part(grouping, (after[0] - before[0]) / step)
    return change
