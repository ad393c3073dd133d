"""Counts from a known model, for tests and benchmarks."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

FIXED = "y ~ x1 + x2 + x3 + x4 + f"
SLOPES = (0.3, -0.2, 0.1, 0.0)
FACTOR_EFFECTS = np.array([0.0, 0.2, -0.2, 0.4, 0.1])


def draw_counts(rng, family, mean, dispersion):
    if family == "compois":
        # Binomial counts stand in: they have the mean, and about `dispersion` times the variance.
        trials = np.ceil(mean / (1 - dispersion)).astype(int)
        return rng.binomial(trials, mean / trials)
    if family == "nb2":
        return rng.poisson(rng.gamma(1 / dispersion, mean * dispersion))
    if family == "nb1":
        return rng.poisson(rng.gamma(mean / dispersion, dispersion))
    if family == "genpoisson":
        # The total progeny of a branching process with Poisson ancestors and offspring.
        ancestors = mean / (1 + dispersion * mean)
        total = generation = rng.poisson(ancestors)
        while generation.any():
            generation = rng.poisson(generation * dispersion * ancestors)
            total = total + generation
        return total
    return rng.poisson(mean)


def simulate(
    rows,
    *,
    family="poisson",
    dispersion=0.5,
    row_sd=0.0,
    g_sd=0.0,
    slope_sd=0.0,
    h_sd=0.0,
    k_sd=0.0,
    g_size=10,
    h_size=200,
    nested=False,
    uneven=False,
    crossing=None,
    zero_share=0.0,
    zero_g_sd=0.0,
    spread_slope=0.0,
    mean=None,
    covariates=4,
    seed=1,
):
    """A frame for `FIXED`, with the groupings `g`, `h` and `k` and the row number `row`.

    Levels are assigned at random: `g` and `h` have `g_size` and `h_size` rows a level on average,
    and `k` has 100 levels. `nested` puts each `g` within one `h`; `uneven` gives the levels of `g`
    lognormal shares of the rows. The slope of `x1` varies by `g`. Covariates past the fourth have
    no effect. The intercept is 0.2, unless `mean` sets the average count. The logit of an extra
    zero varies by `g` with the sd `zero_g_sd`. The logs of `dispersion` and of `row_sd` have the
    slope `spread_slope` in `x1`. `crossing` is one of the layouts in `crossings.py`, for `g`
    and `h`.
    """
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((covariates, rows))
    f = rng.integers(5, size=rows)
    g_levels, h_levels = max(rows // g_size, 2), max(rows // h_size, 2)
    shares = rng.lognormal(0, 2.5 if uneven else 0, g_levels)
    g = rng.choice(g_levels, rows, p=shares / shares.sum())
    h = g % h_levels if nested else rng.integers(h_levels, size=rows)
    if crossing:
        g, h = crossing(rng, rows, min(g_levels, h_levels))
    k = rng.integers(100, size=rows)

    spread = np.exp(spread_slope * x[0])
    eta = 0.2 + np.dot(SLOPES, x[:4]) + FACTOR_EFFECTS[f] + spread * rng.normal(0, row_sd, rows)
    eta += rng.normal(0, g_sd, g_levels)[g] + rng.normal(0, slope_sd, g_levels)[g] * x[0]
    eta += rng.normal(0, h_sd, h_levels)[h] + rng.normal(0, k_sd, 100)[k]
    rate = np.exp(eta)
    if mean is not None:
        rate *= mean / rate.mean()
    y = draw_counts(rng, family, rate, spread * dispersion)
    chances = rng.random(rows)
    if zero_g_sd:
        zero_share = expit(logit(zero_share) + rng.normal(0, zero_g_sd, g_levels)[g])
    y = y * (chances >= zero_share)

    columns = {f"x{i + 1}": column for i, column in enumerate(x)}
    factor = pd.Categorical.from_codes(f, list("abcde"))
    labels = {"g": g, "h": h, "k": k, "row": np.arange(rows)}
    return pd.DataFrame({"y": y, **columns, "f": factor, **labels})
