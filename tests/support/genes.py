"""Simulated experiments on many genes, whose dispersions vary about a trend in the mean."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

CHANGED_SHARE = 0.1


@dataclass(frozen=True)
class Experiment:
    """`data` has `treated` and `depth`, and `donor` if there are any."""

    data: pd.DataFrame
    counts: object
    effects: np.ndarray
    """The true log rate ratios."""
    dispersions: np.ndarray
    donor_variances: np.ndarray | None = None


def _effects(rng, genes, smallest, largest):
    sizes = rng.uniform(smallest, largest, genes) * rng.choice([-1, 1], genes)
    return np.where(np.arange(genes) < CHANGED_SHARE * genes, sizes, 0.0)


def _scatter(rng, genes, sd, outliers):
    """Log-normal factors, of which a share is a further 10 to 50 times as large."""
    extra = np.where(rng.random(genes) < outliers, rng.uniform(10, 50, genes), 1)
    return rng.lognormal(0, sd, genes) * extra


def _counts(rng, means, dispersions, noise):
    if noise == "gamma":
        return rng.poisson(means * rng.gamma(1 / dispersions, dispersions, means.shape))
    variances = np.log1p(dispersions)
    return rng.poisson(means * rng.lognormal(-variances / 2, np.sqrt(variances), means.shape))


def bulk(
    seed, genes=2000, each=3, *, paired=False, noise="gamma", floor=0.04, scatter=0.6, outliers=0.0
):
    """`each` samples against as many. Mean counts run from about 2 to 5,000."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"treated": np.repeat([0, 1], each), "depth": rng.lognormal(0, 0.25, 2 * each)}
    )
    levels = rng.lognormal(4.5, 1.8, genes).clip(2, 1e5)
    effects = _effects(rng, genes, 0.5, 1.8)
    log_rates = np.outer(data["treated"] - 0.5, effects)
    if paired:
        data["donor"] = np.tile([f"d{k}" for k in range(each)], 2)
        log_rates += np.tile(rng.normal(0, 0.4, (each, genes)), (2, 1))
    dispersions = (floor + 1 / levels) * _scatter(rng, genes, scatter, outliers)
    means = data[["depth"]].to_numpy() * levels * np.exp(log_rates)
    return Experiment(data, _counts(rng, means, dispersions, noise), effects, dispersions)


def cells(
    seed, genes=1000, donors=6, each=150, *, mean=0.4, noise="gamma", outliers=0.0, uneven=0.5
):
    """Half of the donors are treated, and they have `each` cells on average. The counts are sparse,
    and `mean` is that of a gene's count in a cell."""
    rng = np.random.default_rng(seed)
    shares = rng.lognormal(0, uneven, donors)
    donor = np.sort(rng.choice(donors, donors * each, p=shares / shares.sum()))
    depth = rng.lognormal(-0.125, 0.5, len(donor))
    data = pd.DataFrame({"donor": donor, "treated": donor % 2, "depth": depth})
    levels = mean * rng.lognormal(-0.72, 1.2, genes)
    effects = _effects(rng, genes, 0.4, 1.5)
    dispersions = (0.4 + 0.05 / levels) * _scatter(rng, genes, 0.5, outliers)
    variances = (0.03 + 0.003 / levels) * _scatter(rng, genes, 0.7, outliers)
    by_donor = np.outer(np.arange(donors) % 2 - 0.5, effects)
    rates = levels * np.exp(by_donor + rng.normal(0, np.sqrt(variances), (donors, genes)))
    blocks = [
        sparse.csc_array(
            _counts(rng, depth[:, None] * rates[:, own][donor], dispersions[own], noise)
        )
        for own in np.array_split(np.arange(genes), -(-genes // 200))
    ]
    return Experiment(data, sparse.hstack(blocks, format="csc"), effects, dispersions, variances)


def discoveries(adjusted_pvalues, effects, rate=0.05):
    """The numbers of true and of false ones."""
    found = np.asarray(adjusted_pvalues) < rate
    return np.count_nonzero(found & (effects != 0)), np.count_nonzero(found & (effects == 0))
