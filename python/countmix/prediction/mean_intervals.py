"""Intervals for expected counts, by the delta method on the log scale.

A variance is always |J R|^2, for a gradient J and the covariance's root R: the quadratic form
J C J' would cancel to nothing on an ill-conditioned design.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix, hstack
from scipy.special import expit

from countmix.data.arrays import Floats
from countmix.design import Predictors
from countmix.estimation.coefficients import count_coefficients, critical_value
from countmix.estimation.fitted import Fitted
from countmix.estimation.linear import cluster_part
from countmix.prediction.known_clusters import effect_variances, has_known_clusters
from countmix.prediction.means import predict

BLOCK_ENTRIES = 2**22
STEP = 1e-3  # in standard errors, for differencing the clusters' modes


def mean_interval(
    fitted: Fitted, rows: Predictors, kind: str, alpha: float
) -> tuple[Floats, Floats]:
    """An estimate of 0 has an infinite error on the link scale, and so no upper limit."""
    critical = critical_value(alpha, count_coefficients(fitted).df)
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
    gradient = hstack(list(_gradients(fitted, rows, kind, averaging, zeros)), format="csr")
    if kind == "conditional" and has_known_clusters(fitted, rows):
        return _with_known_clusters(fitted, rows, gradient)
    root = fitted.estimates.root.tocsr()
    variance = np.empty(rows.placement.count)
    step = max(BLOCK_ENTRIES // max(root.shape[1], 1), 4096)
    for first in range(0, len(variance), step):
        block = gradient[first : first + step] @ root
        variance[first : first + step] = block.power(2) @ np.ones(root.shape[1])
    return variance


def _with_known_clusters(
    fitted: Fitted, rows: Predictors, gradient: csr_matrix[np.float64]
) -> Floats:
    """The effects' variance at the estimates, plus that of the estimates, which move the modes."""
    variance, estimates = effect_variances(fitted, rows), fitted.estimates
    for k in np.flatnonzero(np.diff(estimates.root.indptr)).tolist():
        column = estimates.root[:, [k]].toarray().ravel()
        if fitted.layout.family is not None and column[fitted.layout.family] < 0:
            column = -column  # away from the dispersion's boundary
        moved = replace(fitted, estimates=replace(estimates, theta=estimates.theta + STEP * column))
        change = np.asarray(gradient @ column)
        for grouping, after, before in zip(rows.groupings, moved.modes, fitted.modes, strict=True):
            change += cluster_part(grouping, (after[0] - before[0]) / STEP)
        variance += change**2
    return variance


def _gradients(
    fitted: Fitted, rows: Predictors, kind: str, averaging: bool, zeros: bool
) -> Iterator[csr_matrix[np.float64]]:
    """Rows by parameters, for each part of theta in turn."""
    layout, n, zeta = fitted.layout, rows.placement.count, fitted.zeta(rows)
    averaging &= kind != "zero"
    yield csr_matrix((n, layout.count.stop)) if kind == "zero" else rows.design.to_sparse()
    if zeros and zeta is not None and rows.zero_design is not None:
        slope = np.ones(n) if kind == "zero" else -expit(zeta)
        yield csr_matrix(rows.zero_design.to_sparse().multiply(slope[:, None]))
    else:
        yield csr_matrix((n, layout.zero.stop - layout.zero.start))
    if layout.family is not None:
        yield csr_matrix(np.full((n, 1), 0.5 * (averaging and fitted.family.has_row_effect)))
    for grouping, part in zip(rows.groupings, layout.factors, strict=True):
        # The slope of |z L|^2 / 2 in L[i, j] is z[i] (z L)[j].
        z = np.column_stack([np.ones(n) if z is None else z for z, _ in grouping.effects])
        z *= (averaging & ((grouping.codes < 0) | (kind == "marginal")))[:, None]
        i, j = part.entries
        yield csr_matrix(z[:, i] * (z @ part.factor(fitted.estimates.theta))[:, j])
