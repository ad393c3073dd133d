"""How often each count occurs, and how often the model expects it: the parts of a rootogram."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from countmix.diagnostics.conditional import Conditional
from countmix.model.distribution import Linear
from countmix.tables.arrays import Floats

GRID = 512
"""More rows than this are shared out between the nearest of this many of their log rates."""


@dataclass(frozen=True, eq=False)
class Frequencies:
    """Cell k holds the counts from `starts[k]` up to the next start; the last has no end."""

    starts: Floats
    observed: Floats
    expected: Floats


def frequencies(rows: Conditional, starts: Floats) -> Frequencies:
    """`starts` ascend from 0."""
    y, weights = rows.fitted.training.counts, rows.fitted.training.weights
    observed = np.bincount(np.searchsorted(starts, y, side="right") - 1, weights, len(starts))
    mass = np.ones(len(y)) if weights is None else weights
    zeta, threads = rows.linear.zeta, rows.fitted.options.workers
    rates, shares = _on_grid(rows.eta, mass if zeta is None else mass * expit(-zeta))
    count_part = rows.fitted.count_distribution.without_zero_part().core()
    grid = Linear(np.tile(rates, len(starts)))
    _, at, above = count_part.split(np.repeat(starts, len(rates)), grid, threads).T
    reaching = (at + above).reshape(len(starts), -1) @ shares
    reaching[0] = mass.sum()  # with the structural zeros
    expected = np.maximum(-np.diff(reaching, append=0.0), 0)
    return Frequencies(starts, observed.astype(np.float64), expected)


def _on_grid(eta: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """Linear binning, on a grid of even steps and of quantiles together."""
    if len(eta) <= GRID:
        return eta, mass
    eta = np.maximum(eta, -40)
    some = np.sort(eta[:: len(eta) // (8 * GRID) + 1])
    even = np.linspace(eta.min(), eta.max() + 1e-9, GRID // 2)
    grid = np.union1d(even, some[:: 2 * len(some) // GRID + 1])
    left = np.searchsorted(grid, eta, side="right") - 1
    right = mass * (eta - grid[left]) / np.diff(grid)[left]
    shares = np.bincount(left, mass - right, len(grid)) + np.bincount(left + 1, right, len(grid))
    return grid, shares.astype(np.float64)
