"""Intervals for new counts: quantiles of the family, mixed over a normal log rate.

That normal holds the cluster effects that are not known, and the uncertainty of the rest. The
distribution is the model's, so it has a normal row effect and no smearing factor.
"""

import numpy as np
from scipy.special import expit

from countmix.families import POISSON
from countmix.formula.design import Predictors
from countmix.model.coefficients import critical_value
from countmix.model.distribution import Distribution
from countmix.model.fitted import Fitted
from countmix.predict.known_effects import KnownEffects
from countmix.predict.mean_intervals import log_rate_variance
from countmix.predict.means import Target, log_row_factors, unknown_variance
from countmix.predict.mixed_counts import MixedCounts
from countmix.tables.arrays import Floats


def count_interval(
    fitted: Fitted, rows: Predictors, target: Target, alpha: float
) -> tuple[Floats, Floats]:
    """At most alpha / 2 of new counts fall beyond either limit."""
    if target.kind == "zero":
        raise ValueError('kind="zero" is a probability, which has no new count. Use of="mean".')
    known = KnownEffects.of(fitted, rows, target.kind)
    widen = critical_value(alpha, fitted.wald_df) / critical_value(alpha)
    variance = widen**2 * log_rate_variance(fitted, rows, known)
    if target.kind != "typical":
        variance += unknown_variance(fitted, rows, target.kind)
    eta, zeta, _ = fitted.linear(rows, clusters=False)
    named = np.zeros(len(eta), dtype=bool)
    if known is not None:  # the normal whose exponential has the known effects' mean
        eta += fitted.log_cluster_means(rows) - known.variances / 2
        if known.named is not None:
            named = known.named
            eta += named * log_row_factors(fitted, rows, target)

    sd, zero = np.sqrt(np.maximum(variance, 0)), 0 * variance if zeta is None else expit(zeta)
    usable = np.isfinite(eta) & np.isfinite(sd) & np.isfinite(zero)
    lower, upper = (np.where(usable | (eta == -np.inf), 0.0, np.nan) for _ in range(2))
    # A named row's effect is part of its log rate, which leaves it the Poisson variation.
    count_part = fitted.count_distribution.without_zero_part()
    for chosen, distribution in ((~named, count_part), (named, Distribution(POISSON))):
        counts = MixedCounts(distribution.core(), critical_value(alpha), fitted.options.workers)
        for limit, level in ((lower, alpha / 2), (upper, 1 - alpha / 2)):
            at = chosen & usable & (zero < level)  # elsewhere the structural zeros reach the level
            if at.any():
                limit[at] = counts.quantiles(eta[at], sd[at], (level - zero[at]) / (1 - zero[at]))
    return lower, upper
