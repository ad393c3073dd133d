"""New counts from a fitted model."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from countmix.errors import DataError
from countmix.formula.design import Placement, Predictors, Sample
from countmix.limits import MAX_COUNT, MAX_SIMULATED_COUNTS
from countmix.model.fitted import Fitted
from countmix.model.linear import cluster_part
from countmix.tables.arrays import Floats


class Simulator:
    """Draws one count for each of `rows`, which are the training rows or their `expanded` form.

    With `keep_clusters` the clusters stay at their modes. Row effects are always new.
    """

    def __init__(self, fitted: Fitted, rows: Predictors, *, keep_clusters: bool = False) -> None:
        self._fitted = fitted
        self._eta = fitted.eta(rows, clusters=keep_clusters)
        self._zero = None if (zeta := fitted.zeta(rows)) is None else expit(zeta)
        factors = [part.factor(fitted.estimates.theta) for part in fitted.layout.factors]
        self._redrawn = [] if keep_clusters else list(zip(rows.groupings, factors, strict=True))

    def draw(self, rng: Generator) -> Floats:
        return draw_counts(self._fitted, self.log_rates(rng), self._zero, rng)

    def log_rates(self, rng: Generator) -> Floats:
        eta = self._eta
        for grouping, factor in self._redrawn:
            effects = rng.standard_normal((grouping.levels, len(factor))) @ factor.T
            eta = eta + cluster_part(grouping, effects)
        return eta


def simulate(fitted: Fitted, n: int, rng: Generator, *, keep_clusters: bool = False) -> Floats:
    """`n` responses by the training rows. A row gets one count whatever its weight."""
    rows = fitted.training
    _check_size(n * rows.placement.length)
    simulator = Simulator(fitted, rows, keep_clusters=keep_clusters)
    counts = np.empty((n, rows.placement.count))
    for response in counts:
        response[:] = simulator.draw(rng)
    return counts


def expanded(sample: Sample) -> Sample:
    """Each row repeated as often as its weight, so that every copy can have its own count."""
    if sample.weights is None:
        return sample
    _check_size(sample.nobs)
    rows = np.repeat(np.arange(len(sample.weights)), sample.weights.astype(np.intp))
    return replace(
        sample.take(rows),
        placement=Placement(len(rows), None, None),
        weights=None,
        unexposed=rows[:0],
        spare=None,
    )


def draw_counts(fitted: Fitted, eta: Floats, zero: Floats | None, rng: Generator) -> Floats:
    """Counts of the fitted family at the log rates `eta`; `zero` is P(structural zero)."""
    rate = np.exp(np.minimum(eta, np.log(MAX_COUNT)))
    counts = fitted.family.draw(rate, fitted.dispersion or fitted.phi, rng)
    if zero is not None:
        counts[rng.random(eta.shape) < zero] = 0
    return counts


def _check_size(counts: int) -> None:
    if counts > MAX_SIMULATED_COUNTS:
        raise DataError(
            f"This would simulate {counts:,} counts at once; the limit is {MAX_SIMULATED_COUNTS:,}."
        )
