"""Sparse Poisson data with crossed factors or three effects, and their exact log-likelihoods.

Each referee is a function of theta: the intercept, then the sds. Constants are left out.
"""

from itertools import combinations_with_replacement, product

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp, roots_hermitenorm


def crossed_pairs(rng, rows, levels, sds, mean):
    """`g` has clusters of two rows, and crosses the `levels` even levels of `h` at random."""
    g, h = np.arange(rows) // 2, rng.permutation(rows) % levels
    effects = rng.normal(0, sds[0], rows // 2)[g] + rng.normal(0, sds[1], levels)[h]
    return {"y": rng.poisson(mean * np.exp(effects - np.dot(sds, sds) / 2)), "g": g, "h": h}


def pairs_with_slopes(rng, rows, sds, mean):
    """Clusters of two rows, each with an intercept and slopes in `x` and `w`."""
    g, (x, w) = np.arange(rows) // 2, rng.choice([-1.0, -0.5, 0.5, 1.0], (2, rows))
    effects = (rng.normal(0, sds, (rows // 2, 3))[g] * np.column_stack([np.ones(rows), x, w])).sum(
        1
    )
    rate = np.exp(effects)
    return {"y": rng.poisson(mean * rate / rate.mean()), "g": g, "x": x, "w": w}


def second_differences(function, at, step=0.01):
    moves = step * np.eye(len(at))
    found = np.empty_like(moves)
    for a, b in combinations_with_replacement(range(len(at)), 2):
        along, across = moves[a] + moves[b], moves[a] - moves[b]
        ends = function(at + along) + function(at - along)
        found[a, b] = found[b, a] = ends - function(at + across) - function(at - across)
    return found / (4 * step**2)


def maximum_near(loglik, start, step=0.01):
    """The maximum and its standard errors, by one Newton step from a start that is close to it."""
    moves = step * np.eye(len(start))
    gradient = np.array([loglik(start + move) - loglik(start - move) for move in moves]) / (
        2 * step
    )
    covariance = np.linalg.inv(-second_differences(loglik, start, step))
    return start + covariance @ gradient, np.sqrt(np.diag(covariance))


class _Pairs:
    """The pairs' log-likelihood given the effects of `h`, with `g` summed over a fine grid."""

    def __init__(self, data, intercept, sd):
        self._y, self._intercept = data["y"].reshape(-1, 2), intercept
        self._h = data["h"].reshape(-1, 2)
        self._totals = self._y.sum(axis=1)
        z, log_rates = np.arange(-7, 7, 0.04), np.arange(-14, 10, 0.1)
        rates = np.exp(log_rates[:, None] + sd * z)
        self._by_total = {
            total: CubicSpline(log_rates, logsumexp(total * sd * z - rates - z**2 / 2, axis=1))
            for total in np.unique(self._totals)
        }

    def loglik(self, effects):
        """`effects` has a row for each draw."""
        rates = np.exp(self._intercept + effects)
        log_totals = np.log(rates[:, self._h[:, 0]] + rates[:, self._h[:, 1]])
        counts = np.bincount(self._h.ravel(), self._y.ravel())
        by_total = self._by_total.items()
        rest = sum(table(log_totals[:, self._totals == y]).sum(axis=1) for y, table in by_total)
        return (self._intercept + effects) @ counts + rest


def importance_sampled(data, near, rng, draws=4000):
    """For `crossed_pairs`. The standardised effects of `h` are drawn once, to suit theta `near`.

    Also returns the draws' effective number. The proposal is normal: it starts from the prior, and
    takes the moments of ever less tempered weights.
    """
    levels = data["h"].max() + 1
    pairs, centre, root = _Pairs(data, *near[:2]), np.zeros(levels), np.eye(levels)
    for _ in range(40):
        half = rng.standard_normal((draws // 2, levels))
        z = np.vstack([half, -half])
        u = centre + z @ root.T
        log_ratios = ((z**2).sum(axis=1) - (u**2).sum(axis=1)) / 2
        log_weights = pairs.loglik(near[2] * u) + log_ratios
        for temper in 0.7 ** np.arange(30):
            weights = np.exp(temper * log_weights - logsumexp(temper * log_weights))
            if 1 / (weights @ weights) > draws / 4:
                break
        effective = np.exp(2 * logsumexp(log_weights) - logsumexp(2 * log_weights))
        if effective > draws / 3:
            break
        centre = weights @ u
        covariance = np.cov(u.T, aweights=weights)
        # Where the levels are many, only their own variances can be learnt from so few draws.
        if levels > draws / 50:
            covariance = np.diag(np.diag(covariance))
        root = np.linalg.cholesky(covariance)

    def with_standard_effects_held(theta):
        return logsumexp(_Pairs(data, *theta[:2]).loglik(theta[2] * u) + log_ratios)

    def with_log_rates_held(theta):
        effects = near[0] + near[2] * u - theta[0]
        priors = ((z**2).sum(axis=1) - (effects**2).sum(axis=1) / theta[2] ** 2) / 2
        return logsumexp(_Pairs(data, *theta[:2]).loglik(effects) + priors) - levels * np.log(
            theta[2]
        )

    # The draws must stay where the posterior is as theta moves.
    is_well_known = data["y"].sum() > 20 * levels
    return with_log_rates_held if is_well_known else with_standard_effects_held, effective


def product_rule(data, nodes=60):
    """For `pairs_with_slopes`, by one Gauss-Hermite rule in three dimensions for all the pairs."""
    z, weights = roots_hermitenorm(nodes)
    picks = np.array(list(product(range(nodes), repeat=3)))
    log_weights = np.log(weights)[picks].sum(axis=1)
    is_weighty = log_weights > log_weights.max() - 18
    z, log_weights = z[picks][is_weighty], log_weights[is_weighty]
    rows = np.column_stack([data["y"], data["x"], data["w"]])
    kinds, kind_of = np.unique(rows, axis=0, return_inverse=True)
    pairs, copies = np.unique(np.sort(kind_of.reshape(-1, 2)), axis=0, return_counts=True)
    design = np.column_stack([np.ones(len(kinds)), kinds[:, 1:]])

    def loglik(theta):
        eta = theta[0] + (design * theta[1:]) @ z.T
        by_kind = np.exp(kinds[:, :1] * eta - np.exp(eta) + log_weights / 2)
        return copies @ np.log((by_kind @ by_kind.T)[pairs[:, 0], pairs[:, 1]])

    return loglik
