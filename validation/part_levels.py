"""Levels of tests, and coverage of intervals, for the zero and dispersion parts.

It gives two tables of docs/inference.md: `python validation/part_levels.py`. The counts come from
NumPy's own samplers, not from `simulate`.
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit

import countmix as cm

ROWS, CLUSTERS, LEVEL = 600, 60, 0.05
ALPHA, ROW_SD = 0.5, 0.6
LOG_SPREADS = np.array([0.0, 0.4, -0.3])  # by level of f, where the spreads differ
ZERO_PARAMS = np.array([-0.5, 0.6])


class Study:
    """The predictors of one data set, with a mean count near 4."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.x, self.level = self.rng.normal(size=ROWS), self.rng.integers(3, size=ROWS)
        self.rate = np.exp(1.3 + 0.3 * self.x)

    def nb2(self, alpha):
        return self.rng.negative_binomial(1 / alpha, 1 / (1 + alpha * self.rate))

    def olre(self, sd):
        return self.rng.poisson(self.rate * np.exp(sd * self.rng.normal(size=ROWS)))

    def positive_nb2(self):
        y = self.nb2(ALPHA)
        while not y.all():
            y = np.where(y == 0, self.nb2(ALPHA), y)
        return y

    def with_zeros(self, y):
        return y * (self.rng.random(ROWS) > expit(ZERO_PARAMS[0] + ZERO_PARAMS[1] * self.x))

    def fit(self, y, family, **options):
        labels = {"f": np.array(list("abc"))[self.level], "g": np.arange(ROWS) % CLUSTERS}
        return cm.fit(
            "y ~ x",
            {"y": y, "x": self.x, **labels},
            family,
            threads=1,
            inference="asymptotic",
            **options,
        )


def compois_against_poisson(study):
    y = study.rng.poisson(study.rate)
    return cm.lr_test(study.fit(y, "poisson"), study.fit(y, "compois")).pvalue, np.nan


def dispersion_factor(study, y, family):
    larger = study.fit(y, family, dispersion="f")
    wald = larger.wald_test_terms().pvalue["dispersion: f"]
    return cm.lr_test(study.fit(y, family), larger).pvalue, wald


def zero_variance(study, y, part):
    fits = (study.fit(y, "nb2", **{part: terms}) for terms in ("x", "x + (1 | g)"))
    return cm.lr_test(*fits).pvalue, np.nan


def dispersion_fit(study, sampler, family, base):
    fit = study.fit(sampler(base * np.exp(LOG_SPREADS[study.level])), family, dispersion="f")
    return fit, "dispersion", np.array([np.log(base), *LOG_SPREADS[1:]])


def hurdle_fit(study):
    return study.fit(study.with_zeros(study.positive_nb2()), "nb2", hurdle="x"), "zero", ZERO_PARAMS


TRUE_NULLS = {
    "Poisson against compois": compois_against_poisson,
    "a dispersion factor under NB2": lambda s: dispersion_factor(s, s.nb2(ALPHA), "nb2"),
    "a dispersion factor under the row effect": lambda s: dispersion_factor(
        s, s.olre(ROW_SD), "olre"
    ),
    "a variance in a hurdle": lambda s: zero_variance(s, s.with_zeros(s.positive_nb2()), "hurdle"),
    "a variance in zero inflation": lambda s: zero_variance(
        s, s.with_zeros(s.nb2(ALPHA)), "zero_inflation"
    ),
}
COEFFICIENTS = {
    "dispersion under NB2": lambda s: dispersion_fit(s, s.nb2, "nb2", ALPHA),
    "dispersion under the row effect": lambda s: dispersion_fit(s, s.olre, "olre", ROW_SD),
    "a hurdle": hurdle_fit,
}


def rejections(test, replicates):
    """In percent, by likelihood ratio and by Wald; NaN where there is no such test."""
    pvalues = np.array([test(Study(seed)) for seed in range(replicates)])
    return np.where(np.isnan(pvalues).all(axis=0), np.nan, 100 * np.mean(pvalues < LEVEL, axis=0))


def coverage(model, replicates):
    """In percent, of Wald and of profile intervals. A missing limit counts as a miss."""
    shares = []
    for seed in range(replicates):
        fit, component, truth = model(Study(seed))
        intervals = (fit.conf_int(LEVEL, way, component=component) for way in ("wald", "profile"))
        shares.append([np.mean((own.lower <= truth) & (own.upper >= truth)) for own in intervals])
    return 100 * np.mean(shares, axis=0)


def print_table(header, cells, measure, replicates):
    print(f"\n| {' | '.join(header)} |\n|---|--:|--:|")
    for name, cell in cells.items():
        figures = ("" if np.isnan(x) else f"{x:.1f}%" for x in measure(cell, replicates))
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    replicates = parser.parse_args().replicates
    warnings.simplefilter("ignore", cm.FitWarning)
    print_table(("test", "`lr_test`", "Wald"), TRUE_NULLS, rejections, replicates)
    print_table(("coefficients of", "Wald", "profile"), COEFFICIENTS, coverage, replicates)


if __name__ == "__main__":
    main()
