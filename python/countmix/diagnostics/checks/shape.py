"""Tests of the distribution of the counts, by Neyman's C(alpha) method.

Each statistic is a sum of scores over the rows. The part that the likelihood's slopes explain is
taken out, so that estimating the parameters does not move it. The moments of what is left come
from one batch of simulated rows, whose size has a bound.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.special import chdtrc, gammainc, pdtr

from countmix.diagnostics.checks.outcome import UNTESTED, Outcome
from countmix.diagnostics.checks.scores import Scores
from countmix.diagnostics.conditional import Conditional
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.predict.simulation import draw_counts
from countmix.tables.arrays import Floats, Positions

FEWEST_ROWS, MOST_ROWS = 4_000, 200_000
INFORMATIVE_ROWS = 400
"""Simulated counts above 1 to aim for: zeros and ones say nothing about the shape."""
MANY_COEFFICIENTS, BIAS_OF_EACH = 100, 0.15
"""The posterior of a sparse fixed level is only roughly right. Over many, the errors add up, by
about this many of a row's standard deviations for each."""
LEAST_UNEXPLAINED = 1e-10
"""A score that the slopes explain but for this share of its variance is one of the likelihood's own
equations, as the total is under Poisson. The fit makes it 0 whatever the data."""


def sparse_level_slack(fitted: Fitted) -> float:
    """What a test adds to the variance of its z, for the bias from many fixed levels."""
    return (BIAS_OF_EACH * fitted.rank) ** 2 / fitted.nobs * (fitted.rank > MANY_COEFFICIENTS)


class ShapeTests:
    def __init__(self, rows: Conditional, rng: Generator) -> None:
        fitted, sample, y = rows.fitted, rows.fitted.training, rows.fitted.training.counts
        self._nobs = fitted.nobs
        # Where the slopes explain nearly all, second-order effects of the estimates would rule.
        self._slack = 0.005 + 2 / self._nobs + sparse_level_slack(fitted)
        self._weights = sample.frequencies
        self._tests_zeros = not fitted.encoding.wrapper.truncates or _lacks_constant(fitted)
        self._zeros = float(self._weights @ (y == 0))
        chosen, drawn = _simulate(rows, rng)
        self._simulated_zeros = np.count_nonzero(drawn == 0)
        kept, self._shares = _thin_zeros(drawn)
        chosen, drawn = chosen[kept], drawn[kept]
        columns = _other_designs(fitted)
        self.observed = Scores.of(rows, y, columns)
        chosen_columns = {role: own[:, chosen] for role, own in columns.items()}
        self._null = Scores.of(rows.take(chosen), drawn, chosen_columns)
        whiten = _whitening(self._null.slopes, self._shares)
        self._basis = whiten @ self._null.slopes
        self._spent = whiten @ (self.observed.slopes @ self._weights)

    def zeros(self) -> Outcome:
        """Rare zeros are a Poisson count, whose law is too skewed for its moments to describe."""
        if not self._tests_zeros:
            return UNTESTED
        seen = self._zeros
        expected = max(seen - float(self._weights @ self.observed.zero), 1e-12)
        if expected > 5 and self._simulated_zeros > 30:
            return self.test("zero")
        tail = min(pdtr(seen, expected), gammainc(seen, expected) if seen else 1.0)
        return Outcome((seen - expected) / math.sqrt(expected), min(2 * float(tail), 1.0))

    def test(self, score: str) -> Outcome:
        """Of one field of `Scores`."""
        null, n = np.atleast_2d(getattr(self._null, score)), self._nobs
        whiten, shares = _whitening(null, self._shares), self._shares
        if not len(whiten):
            return UNTESTED
        null = whiten @ null
        explained = (null * shares) @ self._basis.T
        left = null - explained @ self._basis
        if np.sum(left * left * shares) < LEAST_UNEXPLAINED:
            return UNTESTED
        sums = whiten @ np.atleast_1d(getattr(self.observed, score) @ self._weights)
        sums -= explained @ self._spent
        covariance = (left * shares) @ left.T + self._slack * np.eye(len(left))
        root = np.linalg.inv(np.linalg.cholesky(covariance))
        z, squares = root @ sums / math.sqrt(n), np.sum((root @ left) ** 2, axis=0)
        # A scaled chi-squared with the right variance, which rare large scores raise.
        stretch = 1 + float(shares @ squares**2) / n / (2 * len(z))
        pvalue = float(chdtrc(len(z) / stretch, z @ z / stretch))
        if whiten.shape[1] > 1:
            return Outcome(round(float(z @ z), 6), pvalue, "chi2")
        return Outcome(round(float(z[0] * np.sign(whiten[0, 0])), 6), pvalue)


def _other_designs(fitted: Fitted) -> dict[Role, Floats]:
    """Columns by rows, for the zero part and the dispersion, unless they have vanished."""
    roles = [role for role in fitted.layout.places if role is not Role.COUNT]
    free = [role for role in roles if role not in fitted.estimates.vanished]
    return {role: fitted.training.parts[role].design.dense for role in free}


def _lacks_constant(fitted: Fitted) -> bool:
    """Whether there is a zero part that cannot shift every row's logit alike.

    A hurdle that can do so fits the number of zeros exactly.
    """
    part = fitted.training.parts.get(Role.ZERO)
    if part is None:
        return False
    columns = part.design.dense.T
    nearest = columns @ np.linalg.lstsq(columns, np.ones(len(columns)))[0]
    return not np.allclose(nearest, 1)


def _simulate(rows: Conditional, rng: Generator) -> tuple[Positions, Floats]:
    """An even sample of the rows' copies, and a new count for each."""
    fitted, weights, n = rows.fitted, rows.fitted.training.frequencies, rows.fitted.nobs
    wanted = INFORMATIVE_ROWS * n / (1 + weights @ (fitted.training.counts > 1))
    size = int(np.clip(np.clip(wanted, n / 10, 20 * n), FEWEST_ROWS, MOST_ROWS))
    places = (np.arange(size) + rng.random(size)) * (n / size)
    chosen = np.searchsorted(np.cumsum(weights)[:-1], places)
    return chosen, draw_counts(fitted, rows.linear.take(chosen), rng)


def _thin_zeros(drawn: Floats) -> tuple[Positions, Floats]:
    """The draws to keep, and the share of all that each stands for.

    Where nearly all are zeros, a few of those describe the rest well.
    """
    others, zeros = np.flatnonzero(drawn), np.flatnonzero(drawn == 0)
    some = zeros[:: max(len(zeros) // max(len(others), FEWEST_ROWS), 1)]
    stands_for = np.repeat([1, len(zeros) / max(len(some), 1)], [len(others), len(some)])
    return np.concatenate([others, some]), stands_for / len(drawn)


def _whitening(values: Floats, shares: Floats) -> Floats:
    """A matrix that takes the rows of `values` to independent ones with unit mean squares."""
    products = (values * shares) @ values.T
    scale = 1 / np.sqrt(np.maximum(products.diagonal(), 1e-200))
    sizes, vectors = np.linalg.eigh(products * np.outer(scale, scale))
    kept = sizes > 1e-6
    whiten: Floats = (vectors[:, kept] / np.sqrt(sizes[kept])).T * scale
    return whiten
