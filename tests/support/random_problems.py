"""Seeded random fitting problems.

A seed names the same problem only until this file or NumPy's generators change. To keep a problem,
freeze it: see `hard_cases.py`.
"""

import numpy as np
import pandas as pd

from support.examination import Problem
from support.simulate import draw_counts

FAMILIES = ("poisson", "olre", "nb2", "nb1", "genpoisson")
STRUCTURES = {
    "none": (),
    "intercept": ("(1 | g)",),
    "nested": ("(1 | g)", "(1 | outer)"),
    "crossed": ("(1 | g)", "(1 | h)"),
    "slope": ("(1 + x | g)",),
    "uncorrelated": ("(1 | g)", "(0 + x | g)"),
}
SHARES = (0.35, 0.3, 0.09, 0.1, 0.1, 0.06)


def draw_problem(seed):
    """Half the problems are fitted with a family, or a structure, that did not make the data."""
    rng = np.random.default_rng(seed)
    rows = int(np.exp(np.log(8) + np.log(5000 / 8) * rng.beta(1, 1.7)))
    wrong = rng.random() < 0.5

    def spread():
        return rng.choice([0, rng.uniform(0, 1), rng.uniform(0, 3)], p=[0.2, 0.55, 0.25])

    def draw_model():
        return rng.choice(FAMILIES), rng.choice(list(STRUCTURES), p=SHARES), rng.random() < 0.15

    family, structure, inflated = draw_model()
    levels = max(4, int(rows / np.exp(rng.uniform(np.log(2), np.log(50)))))
    g, h = rng.permutation(rows) % levels, rng.permutation(rows) % max(3, levels // 3)
    outer, x, f = g % max(2, levels // 4), rng.normal(size=rows), rng.permutation(rows) % 3
    sd = {"g": spread(), "outer": spread(), "h": spread(), "g: x": spread() / 2, "olre": spread()}
    effects = {
        "(1 | g)": rng.normal(0, sd["g"], levels)[g],
        "(0 + x | g)": rng.normal(0, sd["g: x"], levels)[g] * x,
        "(1 | outer)": rng.normal(0, sd["outer"], levels)[outer],
        "(1 | h)": rng.normal(0, sd["h"], levels)[h],
    }
    effects["(1 + x | g)"] = effects["(1 | g)"] + effects["(0 + x | g)"]
    slopes = rng.normal(0, 0.4, 3) * [1, rows > 20, rows > 20]
    eta = (
        slopes[0] * x + np.append(0, slopes[1:])[f] + sum(effects[t] for t in STRUCTURES[structure])
    )
    eta = eta + rng.normal(0, sd["olre"], rows) * (family == "olre")
    mean = np.exp(rng.uniform(np.log(max(0.01, 3 / rows)), np.log(1e5)))
    intercept = np.log(mean / np.exp(eta).mean())
    excess = np.expm1(min(sd["olre"], 1.5) ** 2)
    dispersion = {"nb1": excess * mean, "genpoisson": (np.sqrt(1 + excess * mean) - 1) / mean}.get(
        family, excess
    )
    dispersion = (
        min(dispersion, 30 / np.exp(eta + intercept).max())
        if family == "genpoisson"
        else dispersion
    )
    y = draw_counts(
        rng, family if dispersion > 0 else "poisson", np.exp(eta + intercept), dispersion
    )
    share = rng.uniform(0.05, 0.6) * inflated
    y = y * (rng.random(rows) >= share)
    y[0] += not y.any()
    data = pd.DataFrame(
        {"y": y, "x": x, "f": np.array(list("abc"))[f], "g": g, "h": h, "outer": outer}
    )

    made_by = family
    if wrong:
        family, structure, inflated = draw_model()
    truth = {
        "params": [intercept, *slopes[: 3 if rows > 20 else 1]],
        "sd": sd,
        "dispersion": dispersion if family == made_by else 0.5 / np.sqrt(mean),
        "zero": np.log(max(share, 0.02) / (1 - share)),
    }
    method = rng.choice(["auto", "laplace"], p=[0.75, 0.25])
    fixed = "y ~ x + f" if rows > 20 else "y ~ x"
    return Problem(
        data, fixed, STRUCTURES[structure], str(family), bool(inflated), str(method), truth
    )
