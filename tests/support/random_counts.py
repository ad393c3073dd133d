"""Counts for the random problems, drawn without the library's samplers."""

import numpy as np
from scipy.special import gammaln, softmax

from support.simulate import draw_counts

GRID_POINTS = 160
BISECTIONS = 32
MOST_REDRAWS = 50


def draw_compois(rng, mean, phi, least=0):
    """Counts of at least `least`, by the series, with lambda found by bisection.

    Where the distribution is wider than the grid, each of its points stands for a run of counts.
    """
    mean, nu = mean[:, None], 1 / phi[:, None]
    reach = 12 * np.sqrt(mean * (1 + mean) / (1 + nu * mean)) + 6
    first = np.floor(np.maximum(mean - reach, 0))
    stride = np.ceil((mean + reach - first) / GRID_POINTS)
    counts = first + stride * np.arange(GRID_POINTS)
    log_factorials = nu * gammaln(counts + 1)
    low, high = np.log(mean / (1 + mean)), nu * np.log(mean + 2) + 1
    for _ in range(BISECTIONS):
        log_lambda = (low + high) / 2
        logs = counts * log_lambda - log_factorials
        is_short = (softmax(logs, axis=1) * counts).sum(axis=1, keepdims=True) < mean
        low, high = np.where(is_short, log_lambda, low), np.where(is_short, high, log_lambda)
    scores = np.where(counts < least, -np.inf, logs + rng.gumbel(size=logs.shape))
    chosen = np.take_along_axis(counts, scores.argmax(axis=1, keepdims=True), axis=1)
    return (chosen.astype(int) + rng.integers(stride)).ravel()


def draw_rows(rng, family, rate, dispersion, *, positive):
    """`dispersion` has a value for each row: for "olre", the sd of its effect."""
    if family == "compois":
        return draw_compois(rng, rate, dispersion, least=int(positive))

    def draw(rows):
        if family == "olre":
            return rng.poisson(np.minimum(rate[rows] * rng.lognormal(0, dispersion[rows]), 1e9))
        return draw_counts(
            rng, family if dispersion.any() else "poisson", rate[rows], dispersion[rows]
        )

    y = draw(slice(None))
    if not positive:
        return y
    for _ in range(MOST_REDRAWS):
        y[y == 0] = draw(y == 0)
    return np.maximum(y, 1)  # a count that is so seldom positive is then nearly always 1
