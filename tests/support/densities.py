"""The families as textbooks write them, for moderate counts and dispersions."""

from functools import cache

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import expit, gammaln, logsumexp

_STEP = 0.25
_NORMAL_GRID = np.arange(-9, 9 + _STEP, _STEP)


def normal_log_pdf(z):
    return -0.5 * z**2 - 0.5 * np.log(2 * np.pi)


@cache
def _compois_curve(nu):
    """log lambda and log Z by the log mean, through plain series at a grid of lambdas.

    The grid's means run from e^-40 to 200. For nu above 1, small counts are negligible beyond.
    """
    k = np.arange(600.0)
    log_lambda = np.arange(-40, nu * np.log(200), 0.05)
    logs = np.outer(log_lambda, k) - nu * gammaln(k + 1)
    log_z = logsumexp(logs, axis=1)
    eta = logsumexp(logs, b=k, axis=1) - log_z
    spline = make_interp_spline(eta, np.column_stack([log_lambda, log_z]), k=7)
    return lambda at: np.moveaxis(spline(np.clip(at, eta[0], eta[-1])), -1, 0)


def log_pmf(family, phi, y, eta):
    mean = np.exp(eta)
    if family == "poisson":
        return y * eta - mean - gammaln(y + 1)
    if family == "olre":
        total = sum(
            np.exp(log_pmf("poisson", None, y, eta + np.sqrt(phi) * z) + normal_log_pdf(z))
            for z in _NORMAL_GRID
        )
        return np.log(np.maximum(total * _STEP, 1e-300))
    if family == "compois":
        nus, etas = np.broadcast_arrays(phi, eta)
        log_lambda, log_z = np.empty(etas.shape), np.empty(etas.shape)
        for nu in np.unique(phi):
            log_lambda[nus == nu], log_z[nus == nu] = _compois_curve(nu)(etas[nus == nu])
        return y * log_lambda - phi * gammaln(y + 1) - log_z
    if family == "genpoisson":
        rate, stretch = mean / (1 + phi * mean), 1 + phi * y
        return y * np.log(rate) + (y - 1) * np.log(stretch) - rate * stretch - gammaln(y + 1)
    size = {"nb2": 1, "nb1": mean}[family] / phi
    odds = mean / size
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return ways + y * np.log(odds) - (y + size) * np.log1p(odds)


def row_loglik(problem, rows, shift, zero_shift=0):
    """For the chosen rows, with `shift` (whose last axis is over them) added to the log rate, and
    `zero_shift` to the logit of a zero."""
    y, phi, eta = problem.y[rows], problem.parameter[rows], problem.eta[rows] + shift
    counts = log_pmf(problem.family, phi, y, eta)
    if problem.wrapper in ("truncated", "hurdle"):
        positive = -np.expm1(log_pmf(problem.family, phi, 0 * y, eta))
        counts = np.where(y == 0, -np.inf, counts - np.log(positive))
    if problem.gamma is None:
        return counts
    zero_share = expit(problem.zeta[rows] + zero_shift)
    counts = counts + np.log1p(-zero_share)
    return np.where(y == 0, np.logaddexp(np.log(zero_share), counts), counts)
