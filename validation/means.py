"""Whether predicted means match the counts, and what a rate ratio's test compares.

    PYTHONPATH=tests python validation/means.py [totals] [coverage] [parts] [ratios]

That makes the manual's tables.
"""

import argparse
import json
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from real_data import HERE, PLAIN_MODELS, load
from scipy.special import expit

import countmix as cm

SLOPE, TREATMENT, CLUSTER_SD, SECOND_SD = 0.3, 0.4, 0.6, 0.4
NEW_ROWS = pd.DataFrame({"x": [-1.5, 0, 0, 1.5], "treated": [0, 0, 1, 1]})
# Multipliers of the rate, each with mean 1.
NOISES = {
    "lognormal, sd 0.8": lambda rng, n: rng.lognormal(-0.32, 0.8, n),
    "lognormal, sd 1.5": lambda rng, n: rng.lognormal(-1.125, 1.5, n),
    "gamma, variance 0.5": lambda rng, n: rng.gamma(2, 0.5, n),
    "gamma, variance 1": lambda rng, n: rng.exponential(1, n),
}


@dataclass(frozen=True)
class Design:
    rows: int
    mean: float
    random: str = ""
    clusters: int = 1
    """Of `g`. There are a fifth as many of `h`."""


DESIGNS = {
    "200 rows, mean 2": Design(200, 2),
    "2,000 rows, mean 0.3": Design(2000, 0.3),
    "2,000 rows, mean 10": Design(2000, 10),
    "60 clusters of 10, mean 5": Design(600, 5, "(1 | g)", 60),
    "500 clusters of 3, mean 1": Design(1500, 1, "(1 | g)", 500),
    "200 × 40 crossed, mean 3": Design(800, 3, "(1 | g) + (1 | h)", 200),
}
ZERO_PART, ZERO_SD = "x + (1 | g)", 1.0
WITH_PARTS = [
    ("olre", {"dispersion": "treated"}, "lognormal"),
    ("olre", {"dispersion": "treated"}, "gamma"),
    ("olre", {"truncated": True}, "lognormal"),
    ("olre", {"truncated": True}, "gamma"),
    ("nb2", {"truncated": True, "dispersion": "treated"}, "gamma"),
    ("nb2", {"hurdle": ZERO_PART}, "gamma"),
    ("olre", {"hurdle": ZERO_PART}, "lognormal"),
    ("nb2", {"zero_inflation": ZERO_PART}, "gamma"),
]
COVERAGE_COLUMNS = "new rows: bias", "cover", "fitted rows: bias", "cover"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def totals(_):
    """Each plain real-data model, with a row effect in place of its family."""
    found = []
    models = pd.read_csv(HERE / "real_data_models.csv", na_filter=False, nrows=PLAIN_MODELS)
    for model in models.itertuples():
        data = load(model)
        fit = cm.fit(model.formula, data, zero_inflation=model.zero_inflation or None)
        observed = data[re.split(r"\s*~", model.formula)[0]][fit.predict().notna()].sum()
        gaps = (fit.predict(row_effect=way).sum() / observed - 1 for way in ("estimated", "normal"))
        found.append(("|" in model.formula, *map(abs, gaps)))
    print_header("models", "number", "largest gap", 'with `row_effect="normal"`')
    for has_random_terms, group in pd.DataFrame(found).groupby(0):
        name = "with random terms" if has_random_terms else "without random terms"
        print_row(name, str(len(group)), f"{group[1].max():.3%}", f"{group[2].max():.1%}")


def one_data_set(design, noise, rng):
    n, second_levels = design.rows, max(design.clusters // 5, 1)
    data = pd.DataFrame({"x": rng.normal(size=n), "treated": rng.integers(2, size=n)})
    data = data.assign(g=np.arange(n) % design.clusters, h=rng.integers(second_levels, size=n))

    def marginal(rows):
        return design.mean * np.exp(SLOPE * rows.x + TREATMENT * rows.treated - 0.25).to_numpy()

    conditional = marginal(data)
    for name, sd in (("g", CLUSTER_SD), ("h", SECOND_SD)):
        if f"| {name}" in design.random:
            conditional = conditional * rng.lognormal(-(sd**2) / 2, sd, n)[data[name]]
    data["y"] = rng.poisson(conditional * noise(rng, n))
    fit = cm.fit(f"y ~ x + treated + {design.random or 1}", data, threads=1)
    return judge(fit, marginal(NEW_ROWS), conditional)


def judge(fit, marginal, conditional):
    """For new rows, and for rows of known clusters: prediction / truth, and the share covered."""

    def judged(found, truth):
        covered = (found.lower <= truth) & (truth <= found.upper)
        return found["mean"].to_numpy(), truth, covered.to_numpy()

    new = judged(fit.predict_interval(NEW_ROWS, "marginal"), marginal)
    known = judged(fit.predict_interval(), conditional)
    return [*new[0] / new[1], *new[2], known[0].sum(), known[1].sum(), known[2].mean()]


def print_coverage(labels, judgements):
    ratios, covered, (predicted, true, known) = np.split(np.mean(judgements, axis=0), [4, 8])
    bias = f"{ratios.min() - 1:+.1%} to {ratios.max() - 1:+.1%}"
    cover = f"{covered.min():.1%} to {covered.max():.1%}"
    print_row(*labels, bias, cover, f"{predicted / true - 1:+.1%}", f"{known:.1%}")


def coverage(replicates):
    print_header("data", "noise", *COVERAGE_COLUMNS)
    for name, design in DESIGNS.items():
        for label, noise in NOISES.items():
            rng = np.random.default_rng(0)
            found = [one_data_set(design, noise, rng) for _ in range(replicates)]
            print_coverage((name, label), found)


def one_with_parts(family, options, noise, rng):
    """600 rows, in 60 clusters if the zero part has them. The counts are drawn by hand."""
    n, is_grouped = 600, ZERO_PART in options.values()
    truncates = "hurdle" in options or "truncated" in options
    data = pd.DataFrame({"x": rng.normal(size=n), "treated": rng.integers(2, size=n)})
    data["g"] = np.arange(n) % 60
    sds = (CLUSTER_SD, ZERO_SD) if is_grouped else (0, 0)
    count_effect, zero_effect = (rng.normal(0, sd, 60)[data.g] for sd in sds)

    def spread(rows):
        return (
            np.where(rows.treated, 1.0, 0.4) if "dispersion" in options else np.full(len(rows), 0.8)
        )

    def rate(rows, effect):
        return 2.5 * np.exp(
            SLOPE * rows.x.to_numpy() + TREATMENT * rows.treated.to_numpy() + effect
        )

    def count_mean(rows, effect):
        mean, sd = rate(rows, effect), spread(rows)
        if not truncates:
            return mean
        if noise == "gamma":
            return mean / (1 - (1 + sd**2 * mean) ** (-1 / sd**2))
        return mean / (1 - averaged(lambda z: np.exp(-mean * np.exp(sd * z - sd**2 / 2))))

    def seen(rows, effect):
        return 1 - is_grouped * expit(-1 + 0.5 * rows.x.to_numpy() + effect)

    y, sd = np.zeros(n), spread(data)
    pending = np.ones(n, dtype=bool)
    while pending.any():
        gamma, lognormal = rng.gamma(1 / sd**2, sd**2), rng.lognormal(-(sd**2) / 2, sd)
        drawn = rng.poisson(rate(data, count_effect) * (gamma if noise == "gamma" else lognormal))
        y = np.where(pending, drawn, y)
        pending = (y == 0) & truncates
    data["y"] = y * (rng.random(n) < seen(data, zero_effect))

    formula = "y ~ x + treated" + " + (1 | g)" * is_grouped
    fit = cm.fit(formula, data, family, threads=1, **options)
    marginal = averaged(lambda z: count_mean(NEW_ROWS, sds[0] * z))
    marginal *= averaged(lambda z: seen(NEW_ROWS, sds[1] * z))
    return judge(fit, marginal, count_mean(data, count_effect) * seen(data, zero_effect))


def averaged(function):
    """Over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    return np.average([function(z) for z in nodes], axis=0, weights=weights)


def parts(replicates):
    print_header("model", "noise", *COVERAGE_COLUMNS)
    for family, options, noise in WITH_PARTS:
        rng = np.random.default_rng(0)
        typed = ", ".join(f"{name}={json.dumps(value)}" for name, value in options.items())
        typed = typed.replace("true", "True").replace("|", r"\|")
        found = [one_with_parts(family, options, noise, rng) for _ in range(replicates)]
        print_coverage((f'`"{family}", {typed}`', noise), found)


def ratios(replicates):
    """Two groups of 100 with the same mean of 5."""
    same = {
        "lognormal": NOISES["lognormal, sd 0.8"],
        "gamma": NOISES["gamma, variance 1"],
        "heavy tail (log t, 5 df)": lambda rng, n: np.exp(0.7 * rng.standard_t(5, n)) / 1.6,
        "outliers (2% of rates × 20)": lambda rng, n: (
            rng.lognormal(-0.45, 0.5, n) * np.where(rng.random(n) < 0.02, 20, 1)
        ),
    }
    cases = {f"the same {name}": (noise, noise) for name, noise in same.items()}
    cases["lognormal, sd 0.3 against 1.2"] = tuple(
        lambda rng, n, sd=sd: rng.lognormal(-(sd**2) / 2, sd, n) for sd in (0.3, 1.2)
    )
    print_header("noise in the two groups", '`"olre"`', "its `mean_ratio`", '`"nb2"`')
    for name, noises in cases.items():
        rng, rejected = np.random.default_rng(0), []
        for _ in range(replicates):
            y = rng.poisson(5 * np.concatenate([noise(rng, 100) for noise in noises]))
            data = {"y": y, "treated": np.repeat([0, 1], 100)}
            olre, nb2 = (cm.fit("y ~ treated", data, f, threads=1) for f in ("olre", "nb2"))
            own = olre.rate_ratios().loc["treated"]
            excludes_1 = not own.mean_lower < 1 < own.mean_upper
            rejected.append([own.pvalue < 0.05, excludes_1, nb2.pvalues["treated"] < 0.05])
        print_row(name, *(f"{share:.1%}" for share in np.mean(rejected, axis=0)))


def main():
    tables = {table.__name__: table for table in (totals, coverage, parts, ratios)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--replicates", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.FitWarning)
    for name in arguments.tables:
        tables[name](arguments.replicates)
        print()


if __name__ == "__main__":
    main()
