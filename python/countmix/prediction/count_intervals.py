"""Intervals for new counts: quantiles of the family, mixed over a normal log rate.

That normal holds the cluster effects that are not known, and the uncertainty of the rest.
"""

import numpy as np
from scipy.special import expit

from countmix.data.arrays import Floats
from countmix.design import Predictors
from countmix.estimation.coefficients import critical_value
from countmix.estimation.fitted import Fitted
from countmix.prediction.mean_intervals import link_variance
from countmix.prediction.means import averaged_variance
from countmix.prediction.mixed_counts import MixedCounts


def count_interval(
    fitted: Fitted, rows: Predictors, kind: str, alpha: float
) -> tuple[Floats, Floats]:
    """At most alpha / 2 of new counts fall beyond either limit."""
    if kind == "zero":
        raise ValueError('kind="zero" is a probability, which has no new count. Use of="mean".')
    widen = critical_value(alpha, fitted.wald_df) / critical_value(alpha)
    variance = widen**2 * link_variance(fitted, rows, kind, averaging=False, zeros=False)
    if kind != "typical":
        variance += averaged_variance(fitted, rows, kind) - fitted.row_variance
    eta, zeta = fitted.eta(rows, clusters=kind == "conditional"), fitted.zeta(rows)
    sd, zero = np.sqrt(np.maximum(variance, 0)), 0 * variance if zeta is None else expit(zeta)
    counts = MixedCounts(*fitted.distribution, critical_value(alpha), fitted.options.workers)
    usable = np.isfinite(eta) & np.isfinite(sd) & np.isfinite(zero)
    lower, upper = (np.where(usable | (eta == -np.inf), 0.0, np.nan) for _ in range(2))
    for limit, level in ((lower, alpha / 2), (upper, 1 - alpha / 2)):
        at = usable & (zero < level)  # elsewhere the structural zeros reach the level
        limit[at] = counts.quantiles(eta[at], sd[at], (level - zero[at]) / (1 - zero[at]))
    return lower, upper
