"""The law of the largest of all pairwise t statistics among k means, for Tukey's comparisons.

SciPy integrates each value adaptively, which takes seconds for one table of pairs with their own
degrees of freedom. Here the normal case is tabulated once for each k, and then mixed over the
estimated sd by the trapezoid rule, which converges geometrically for such smooth integrands.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp, ndtr, stdtrit

from countmix.model.degrees import critical_value, two_sided_pvalues
from countmix.tables.arrays import Floats

WIDEST_RANGE = 50.0  # whose probability is about 1e-270
RANGES = np.concatenate([np.arange(0, 10, 0.04), np.arange(10, WIDEST_RANGE + 0.1, 0.25)])
MAXIMA = np.arange(-9, 9, 0.1)  # about half the range, where the largest of the k values lies
LOG_SDS = np.arange(-40, 9, 0.125)  # about the integrand's mode, in units of its width
LARGEST_DF = 1e9
BLOCK = 1024
ROOT_STEPS = 5  # of the secant method, which leave a relative error below 1e-9


@lru_cache(maxsize=8)
def _log_normal_tail(k: int) -> Callable[[Floats], Floats]:
    """log P(range > w) = log of the integral of k phi(z) [P(z)^(k-1) - (P(z) - P(z - w))^(k-1)]."""
    from scipy.interpolate import CubicSpline  # imported here to keep `import countmix` fast

    z = MAXIMA + RANGES[:, None] / 2
    below = ndtr(z)
    with np.errstate(divide="ignore"):
        some_far = -np.expm1((k - 1) * np.log1p(-ndtr(z - RANGES[:, None]) / below))
    tails = np.sum(np.exp(-z * z / 2) * below ** (k - 1) * some_far, axis=1)
    spline = CubicSpline(RANGES, np.log(tails / tails[0]))
    return lambda w: np.where(w < WIDEST_RANGE, spline(np.minimum(w, WIDEST_RANGE)), -np.inf)


def _log_tails(t: Floats, k: int, df: Floats) -> Floats:
    """For an estimated sd s, u = log s has the log density df (u - (exp(2u) - 1) / 2) + const."""
    found, normal_tail = np.empty(len(t)), _log_normal_tail(k)
    for first in range(0, len(t), BLOCK):
        own = slice(first, first + BLOCK)
        size, degrees = t[own, None], np.minimum(df[own, None], LARGEST_DF)
        centred = LOG_SDS / np.sqrt(2 * degrees)
        shifted = centred - np.log1p(size**2 / degrees) / 2
        whole, part = (degrees * (u - np.expm1(2 * u) / 2) for u in (centred, shifted))
        part += normal_tail(np.sqrt(2) * size * np.exp(shifted))
        found[own] = logsumexp(part, axis=1) - logsumexp(whole, axis=1)
    return found


def tukey_pvalues(t: Floats, k: int, df: Floats) -> Floats:
    """The probability that some pair's statistic exceeds |t| in size."""
    pvalues = two_sided_pvalues(t, df)
    if k > 2 and (inside := pvalues > 0).any():
        pvalues[inside] = np.exp(np.minimum(_log_tails(np.abs(t[inside]), k, df[inside]), 0))
    return pvalues


def tukey_critical(alpha: float, k: int, df: Floats) -> Floats:
    """The size that some pair's statistic exceeds with the probability alpha.

    The log of that probability is nearly linear in the log of one pair's own, so the secant method
    works on the latter.
    """
    if k <= 2:
        return np.asarray(critical_value(alpha, df), dtype=np.float64)
    degrees, places = np.unique(
        np.minimum(np.nan_to_num(df, nan=1), LARGEST_DF), return_inverse=True
    )

    def excess(log_level: Floats) -> Floats:
        return _log_tails(-stdtrit(degrees, np.exp(log_level) / 2), k, degrees) - math.log(alpha)

    before = np.full(len(degrees), np.log(alpha / (k * (k - 1) / 2)))  # Bonferroni's
    missed = excess(before)
    level = np.minimum(before - missed, np.log(alpha))
    for _ in range(ROOT_STEPS):
        misses = excess(level)
        change = misses - missed
        step = np.divide(misses * (level - before), change, np.zeros_like(level), where=change != 0)
        before, missed, level = level, misses, level - step
    sizes: Floats = -stdtrit(degrees, np.exp(level) / 2)
    return np.where(np.isnan(df), np.nan, sizes[places])
