"""Seeded random fitting problems.

A seed names the same problem only until this file or NumPy's generators change. To keep a problem,
freeze it: see `hard_cases.py`.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from support.examination import OFFSET, Problem
from support.random_counts import draw_rows

FAMILIES = ("poisson", "olre", "nb2", "nb1", "genpoisson")
STRUCTURES = {
    (): 0.35,
    ("(1 | g)",): 0.3,
    ("(1 | g)", "(1 | outer)"): 0.09,
    ("(1 | g)", "(1 | h)"): 0.1,
    ("(1 + x | g)",): 0.1,
    ("(1 | g)", "(0 + x | g)"): 0.06,
}
# The shares of problems in which each term is in the zero part, and in the dispersion formula.
ZERO_TERMS = {"x": 0.4, "f": 0.25, OFFSET: 0.25, "(1 | g)": 0.25}
DISPERSION_TERMS = {"x": 0.25, "f": 0.25, OFFSET: 0.08}
WRAPPERS = {"none": 0.35, "inflated": 0.2, "hurdle": 0.25, "truncated": 0.2}
FEW_ROWS = 20  # too few for the factor f


def draw_problem(seed):
    """Half the problems are fitted with a model that did not make the data.

    Odd seeds may have any parts, and even seeds give basic models.
    """
    rng = np.random.default_rng(seed)
    rows = int(np.exp(np.log(8) + np.log(5000 / 8) * rng.beta(1, 1.7)))
    draw_model = _any_model if seed % 2 else _basic_model
    maker = draw_model(rng, rows)
    model = draw_model(rng, rows) if rng.random() < 0.5 else maker
    data = _predictors(rng, rows)
    y, truth = _counts(rng, data, **maker)
    y[0] += not y.any()
    if model.get("truncated") and not y.all():
        y += 1
    if model["family"] != maker["family"]:
        truth["dispersion"] = 1.0 if model["family"] == "compois" else 0.5 / np.sqrt(y.mean())
    method = _choose(rng, {"auto": 0.75, "laplace": 0.25})
    fixed = "y ~ x + f" if rows > FEW_ROWS else "y ~ x"
    return Problem(data.assign(y=y), fixed, method=method, truth=truth, **model)


def _choose(rng, shares):
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]


def _basic_model(rng, rows):
    family = str(rng.choice(FAMILIES))
    return {"family": family, "terms": _choose(rng, STRUCTURES), "inflated": rng.random() < 0.15}


def _any_model(rng, rows):
    def some(shares):
        chosen = [term for term, share in shares.items() if rng.random() < share]
        return tuple(term for term in chosen if term != "f" or rows > FEW_ROWS)

    family = "compois" if rng.random() < 0.25 else str(rng.choice(FAMILIES))
    wrapper = _choose(rng, WRAPPERS)
    return {
        "family": family,
        "terms": _choose(rng, STRUCTURES),
        **{name: wrapper == name for name in ("inflated", "hurdle", "truncated")},
        "zero_terms": some(ZERO_TERMS) if wrapper in ("inflated", "hurdle") else (),
        "dispersion_terms": some(DISPERSION_TERMS) if family != "poisson" else (),
    }


def _predictors(rng, rows):
    levels = max(4, int(rows / np.exp(rng.uniform(np.log(2), np.log(50)))))
    g = rng.permutation(rows) % levels
    columns = {
        "x": rng.normal(size=rows),
        "w": rng.normal(0, 0.5, rows),
        "f": np.array(list("abc"))[rng.permutation(rows) % 3],
        "g": g,
        "h": rng.permutation(rows) % max(3, levels // 3),
        "outer": g % max(2, levels // 4),
    }
    return pd.DataFrame(columns)


def _spread(rng):
    return rng.choice([0, rng.uniform(0, 1), rng.uniform(0, 3)], p=[0.2, 0.55, 0.25])


def _linear(rng, data, terms, slope_sd, sd):
    """A predictor without its intercept, and its slopes by name. `sd` is by grouping."""

    def effects(name, factor):
        return rng.normal(0, sd[name], data[factor].max() + 1)[data[factor]]

    x = data.x.to_numpy()
    slope, b, c = rng.normal(0, slope_sd, 3) * ["x" in terms, "f" in terms, "f" in terms]
    total = slope * x + b * (data.f == "b") + c * (data.f == "c") + data.w * (OFFSET in terms)
    for term in terms:
        if term.startswith("(1"):
            factor = term[:-1].split()[-1]
            total += effects(factor, factor)
        if term.endswith("x | g)"):
            total += effects("g: x", "g") * x
    return total.to_numpy(), {"x": slope, "f[T.b]": b, "f[T.c]": c}


def _dispersion(rng, family, row_sd, rate):
    """A family's parameter for about the variance that this row effect would give."""
    excess, mean = np.expm1(min(row_sd, 1.5) ** 2), rate.mean()
    if family == "genpoisson":
        return min((np.sqrt(1 + excess * mean) - 1) / mean, 30 / rate.max())
    if family == "compois":
        return np.exp(np.clip(rng.normal(0, 1.5), np.log(0.01), np.log(100)))
    return {"nb1": excess * mean, "olre": row_sd}.get(family, excess)


def _counts(rng, data, family, terms, inflated, **parts):
    """The counts, and the true parameters."""
    rows = len(data)
    sd = {name: _spread(rng) for name in ("g", "outer", "h", "g: x", "olre", "zero: g")}
    sd["g: x"] /= 2
    fixed = ("x", "f") if rows > FEW_ROWS else ("x",)
    eta, slopes = _linear(rng, data, fixed + terms, 0.4, sd)
    mean = np.exp(rng.uniform(np.log(max(0.01, 3 / rows)), np.log(1e5)))
    intercept = np.log(mean / np.exp(eta).mean()) - sd["olre"] ** 2 / 2 * (family == "olre")
    rate = np.exp(eta + intercept)

    dispersion = _dispersion(rng, family, sd["olre"], rate)
    dispersion_terms = parts.get("dispersion_terms", ())
    omega, dispersion_slopes = _linear(rng, data, dispersion_terms, 0.4, {})
    positive = parts.get("hurdle") or parts.get("truncated")
    y = draw_rows(rng, family, rate, dispersion * np.exp(omega), positive=bool(positive))

    has_zero_part = inflated or parts.get("hurdle")
    zero = logit(rng.uniform(0.05, 0.6) if has_zero_part else 0.02)
    zeta, zero_slopes = _linear(rng, data, parts.get("zero_terms", ()), 0.8, {"g": sd["zero: g"]})
    if has_zero_part:
        y *= rng.random(rows) >= expit(zero + zeta)
    return y, {
        "params": [intercept, *slopes.values()][: 4 if rows > FEW_ROWS else 2],
        "sd": sd,
        "dispersion": dispersion,
        "zero": zero,
        "zero slopes": zero_slopes,
        "dispersion slopes": dispersion_slopes,
    }
