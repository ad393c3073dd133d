"""A simulated field trial with every kind of column that reports must deal with."""

import numpy as np
import pandas as pd
from scipy.special import expit


def trial(rows=360, seed=0, *, zeros=False, positive=False, sites=12):
    rng = np.random.default_rng(seed)
    site = np.arange(rows) * sites // rows
    f, h = rng.choice(3, rows, p=[0.5, 0.3, 0.2]), rng.integers(2, size=rows)
    x, dose, t = rng.normal(size=rows), rng.uniform(1, 9, rows), rng.uniform(1, 3, rows)
    eta = 0.8 + 0.4 * f - 0.3 * h + 0.2 * x * (1 + f) + 0.3 * np.log(dose)
    eta += rng.normal(0, 0.5, sites)[site] + rng.normal(0, 0.2, sites)[site] * x
    y = rng.poisson(t * np.exp(eta + rng.normal(0, 0.4 + 0.15 * f))) + positive
    if zeros:
        y *= rng.random(rows) > expit(-0.5 - 0.5 * f + 0.4 * x + rng.normal(0, 0.8, sites)[site])
    labels = {"f": np.array(["a", "b", "c"])[f], "h": np.array(["lo", "up"])[h]}
    return pd.DataFrame({"y": y, **labels, "x": x, "dose": dose, "t": t, "site": site})
