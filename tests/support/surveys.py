"""Counts at sites that are visited each year. No predictor has an effect."""

import numpy as np
import pandas as pd

from support.simulate import draw_counts


def survey(
    sites,
    years,
    *,
    mean=5.0,
    family="poisson",
    dispersion=0.5,
    site_sd=0.0,
    year_sd=0.0,
    year_rho=0.0,
    row_sd=0.0,
    row_rho=0.0,
    seed=1,
):
    """A frame in random order, with `y`, `site`, `year`, and `treated` and `altitude` by site.

    The years' shared effects, and the rows' effects within each site, are AR(1) with these `rho`.
    Pairs of sites share an altitude.
    """
    rng = np.random.default_rng(seed)
    site, year = np.divmod(np.arange(sites * years), years)
    eta = np.log(mean) + rng.normal(0, site_sd, sites)[site]
    eta += year_sd * _autoregressive(rng, 1, years, year_rho)[year]
    eta += row_sd * _autoregressive(rng, sites, years, row_rho)
    columns = {
        "y": draw_counts(rng, family, np.exp(eta), dispersion),
        "site": site,
        "year": 1990 + year,
        "treated": site % 2,
        "altitude": rng.uniform(0, 2, sites)[site // 2],
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=rng, ignore_index=True)


def _autoregressive(rng, count, length, rho):
    """So many stationary series of unit variance, end to end."""
    values = rng.standard_normal((count, length))
    for time in range(1, length):
        values[:, time] = rho * values[:, time - 1] + np.sqrt(1 - rho**2) * values[:, time]
    return values.ravel()
