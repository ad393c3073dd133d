"""Intervals for new counts: quantiles of the family, mixed over a normal log rate.

That normal holds the cluster effects that are not known, and the uncertainty of the rest.
"""

import numpy as np
from scipy.special import expit, ndtri, softmax

from countmix import _core
from countmix.data.arrays import Floats, Positions
from countmix.design import Predictors
from countmix.estimation.coefficients import count_coefficients, critical_value
from countmix.estimation.fitted import Fitted
from countmix.limits import MAX_COUNT
from countmix.prediction.mean_intervals import link_variance
from countmix.prediction.means import averaged_variance
from countmix.prediction.quantiles import first_reaching

REACH = 2.5  # of the rule past the normal quantile at alpha / 2, in sds
FINEST = 7  # nodes are at least 2^-7 sds apart
BLOCK_ENTRIES = 2**20
LARGEST_ETA = np.log(MAX_COUNT)


def count_interval(
    fitted: Fitted, rows: Predictors, kind: str, alpha: float
) -> tuple[Floats, Floats]:
    """At most alpha / 2 of new counts fall beyond either limit."""
    if kind == "zero":
        raise ValueError('kind="zero" is a probability, which has no new count. Use of="mean".')
    widen = critical_value(alpha, count_coefficients(fitted).df) / critical_value(alpha)
    variance = widen**2 * link_variance(fitted, rows, kind, averaging=False, zeros=False)
    if kind != "typical":
        variance += averaged_variance(fitted, rows, kind) - fitted.row_variance
    eta, zeta = fitted.eta(rows, clusters=kind == "conditional"), fitted.zeta(rows)
    sd, zero = np.sqrt(np.maximum(variance, 0)), 0 * variance if zeta is None else expit(zeta)
    family, phi = fitted.distribution
    limits = np.full((2, len(eta)), np.nan)
    limits[:, eta == -np.inf] = 0
    usable = np.flatnonzero(np.isfinite(eta) & np.isfinite(sd) & np.isfinite(zero))
    for limit, level in zip(limits, (alpha / 2, 1 - alpha / 2), strict=True):
        with np.errstate(divide="ignore"):  # the level within the count part
            levels = 1 - (1 - level) / (1 - zero[usable])
        limit[usable] = _quantiles(
            family, phi, eta[usable], sd[usable], levels, alpha, fitted.options.workers
        )
    return limits[0], limits[1]


def _quantiles(
    family: str, phi: float, eta: Floats, sd: Floats, levels: Floats, alpha: float, threads: int
) -> Floats:
    """By the trapezoid rule, whose nodes are as close as the family's own spread in the log."""
    mean = np.exp(np.clip(eta + ndtri(np.maximum(levels, 0.5)) * sd, -30, LARGEST_ETA))
    spread = np.sqrt(np.log1p(_core.variance(family, phi, mean) / mean**2))
    halvings = np.minimum(np.ceil(np.log2(np.maximum(sd / np.minimum(spread, 1), 1))), FINEST)
    quantiles = np.zeros(len(eta))
    for count in np.unique(halvings):
        half = np.ceil((critical_value(alpha) + REACH) * 2**count)
        nodes = np.arange(-half, half + 1) / 2**count
        chosen = np.flatnonzero((halvings == count) & (levels > 0))
        for at in np.array_split(chosen, 1 + len(chosen) * len(nodes) // BLOCK_ENTRIES):
            etas = np.minimum(eta[at, None] + sd[at, None] * nodes, LARGEST_ETA)
            quantiles[at] = _search(family, phi, etas, nodes, levels[at], mean[at], threads)
    return quantiles


def _search(
    family: str,
    phi: float,
    etas: Floats,
    nodes: Floats,
    levels: Floats,
    guess: Floats,
    threads: int,
) -> Floats:
    weights = softmax(-(nodes**2) / 2)

    def cdf(k: Floats, at: Positions) -> Floats:
        y = np.repeat(k, len(nodes))
        below, equal, _ = _core.split_probabilities(family, phi, y, etas[at].ravel(), threads).T
        return np.asarray((below + equal).reshape(len(k), len(nodes)) @ weights)

    return first_reaching(cdf, levels, guess)
