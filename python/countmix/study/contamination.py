"""Poisson data sets made overdispersed by a chosen amount.

The random numbers are the same for every amount, so that the Pearson ratio is close to a smooth
function of it, which can be solved for a target.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from countmix.limits import MAX_COUNT
from countmix.tables.arrays import Floats, Positions

SOURCES = ("outliers", "zeros", "heterogeneity")
OUTLIER_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class DataSets:
    means: Floats
    """Data sets by rows."""
    eligible: Positions
    """The rows that may be contaminated."""
    seed: int

    def counts(self, source: str, amount: float) -> Floats:
        """`amount` is the constant added, the share set to zero, or the sd of a row effect."""
        counts = self._clean.copy()
        if amount == 0:
            return counts
        part = counts[:, self.eligible]
        if source == "outliers":  # rounded up or down at random, so that any mean is possible
            chosen = self._quantiles < OUTLIER_SHARE
            part[chosen] += np.floor(amount + self._stream(2).random(np.count_nonzero(chosen)))
        elif source == "zeros":
            part[self._quantiles < amount] = 0
        else:
            factors = np.exp(amount * self._stream(3).standard_normal(part.shape) - amount**2 / 2)
            part = self._poisson(self.means[:, self.eligible] * factors)
        counts[:, self.eligible] = part
        return counts

    def ladder(self, source: str) -> list[float]:
        """Rising amounts, between which a target is sought."""
        if source == "zeros":
            everything = [1.0] * (len(self.eligible) < self.means.shape[1])
            return [0.001, 0.01, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, *everything]
        if source == "outliers":
            return [float(np.sqrt(self.means.mean())) * 2.0**k for k in range(-1, 12)]
        return [0.001, 0.01, 0.1, 0.2, 0.4, 0.8, 1.6, 2.4]

    @cached_property
    def _clean(self) -> Floats:
        return self._poisson(self.means)

    @cached_property
    def _quantiles(self) -> Floats:
        """Evenly spaced in each data set, so that a share s of its rows falls below s."""
        rng, sets, rows = self._stream(1), len(self.means), len(self.eligible)
        ranks = rng.permuted(np.broadcast_to(np.arange(rows), (sets, rows)), axis=1)
        quantiles: Floats = (ranks + rng.random((sets, 1))) / rows
        return quantiles

    def _poisson(self, means: Floats) -> Floats:
        return self._stream(0).poisson(np.minimum(means, MAX_COUNT)).astype(np.float64)

    def _stream(self, purpose: int) -> Generator:
        return np.random.default_rng([self.seed, purpose])
