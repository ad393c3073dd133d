"""How often the intervals of `means` and `effects` cover, for the tables in docs/reporting.md.

    PYTHONPATH=tests python validation/reporting.py [--runs 2000] [--only TEXT]

The true means are found here, from the simulation's own parameters.
"""

import argparse
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

import countmix as cm
from support.structures import autoregression

LEVELS = np.array(["a", "b", "c"])


@dataclass(frozen=True)
class Scenario:
    """The count part's mean is exp(log(mean) + effects[f] + 0.3 x + the clusters' effects)."""

    name: str
    rows: int
    family: str = "olre"
    noise: str = "lognormal"
    spreads: tuple = (0.7, 0.7, 0.7)
    """By level: the sd of the log of a noise with mean 1, or a gamma noise's own sd."""
    mean: float = 4.0
    effects: tuple = (0.0, 0.5, -0.3)
    clusters: int = 0
    between: bool = False
    """Whether f differs between clusters, and not within them."""
    crossed: int = 0
    slope_sd: float = 0.0
    rho: float = 0.0
    """If not 0, each cluster is a series, whose effect is AR(1)."""
    wave: float = 0.0
    """If not 0, x also has a sine of this height, and is fitted by a smooth."""
    zeros: str | None = None
    options: dict = field(default_factory=dict)

    def design(self, rng):
        row = np.arange(self.rows)
        cluster = row * self.clusters // self.rows
        f = (cluster if self.between else row) % 3
        other = rng.integers(max(self.crossed, 1), size=self.rows)
        x = rng.normal(size=self.rows)
        return pd.DataFrame({"f": f, "x": x, "g": cluster, "h": other, "time": row})

    def log_rate(self, f, x):
        return np.log(self.mean) + np.take(self.effects, f) + 0.3 * x + self.wave * np.sin(1.5 * x)

    def zero_logit(self, f, x):
        return -0.5 - 0.6 * f + 0.3 * x

    def true_mean(self, f, x):
        variance = 0.25 * bool(self.clusters) + 0.16 * bool(self.crossed) + (self.slope_sd * x) ** 2
        mean = np.exp(self.log_rate(f, x) + variance / 2)
        if self.zeros in ("hurdle", "truncated"):  # with gamma noise, and no clusters
            alpha = np.take(self.spreads, f) ** 2
            mean = mean / (1 - (1 + alpha * mean) ** (-1 / alpha))
        has_zero_part = self.zeros in ("hurdle", "zero_inflation")
        return mean * expit(-self.zero_logit(f, x)) if has_zero_part else mean

    def counts(self, data, rng):
        f, x, g = data.f.to_numpy(), data.x.to_numpy(), data.g.to_numpy()
        eta = self.log_rate(f, x)
        if self.rho:
            shape = self.clusters, self.rows // self.clusters
            eta += 0.5 * autoregression(rng, shape, self.rho).ravel()
        elif self.clusters:
            eta += rng.normal(0, 0.5, self.clusters)[g]
            eta += rng.normal(0, self.slope_sd, self.clusters)[g] * x
        if self.crossed:
            eta += rng.normal(0, 0.4, self.crossed)[data.h]
        spread = np.take(self.spreads, f)

        def draw():
            if self.noise == "gamma":
                return rng.poisson(np.exp(eta) * rng.gamma(spread**-2.0, spread**2))
            return rng.poisson(np.exp(eta + rng.normal(-(spread**2) / 2, spread)))

        y = draw()
        while self.zeros in ("hurdle", "truncated") and not y.all():
            y = np.where(y == 0, draw(), y)
        if self.zeros in ("hurdle", "zero_inflation"):
            y *= rng.random(len(y)) > expit(self.zero_logit(f, x))
        return y

    def fit(self, data, rng):
        formula = "y ~ f + s(x)" if self.wave else "y ~ f + x"
        if self.rho:
            formula += " + ar1(time | g)"
        elif self.clusters:
            formula += " + (1 + x | g)" if self.slope_sd else " + (1 | g)"
        formula += " + (1 | h)" * bool(self.crossed)
        zeros = {self.zeros: self.zeros == "truncated" or "f + x"} if self.zeros else {}
        weights = rng.lognormal(0, 0.5, self.rows)
        table = data.assign(y=self.counts(data, rng), f=LEVELS[data.f], w=weights)
        return cm.fit(formula, table, self.family, threads=1, **zeros, **self.options)


NB2 = {"family": "nb2", "noise": "gamma"}
UNEQUAL = {"spreads": (0.3, 0.7, 1.1)}
COVERAGE = [
    Scenario("olre, 4 rows a level", 12, spreads=(0.5,) * 3),
    Scenario("olre, 12 rows a level", 36),
    Scenario("olre, 100 rows a level", 300),
    Scenario("olre, mean 0.4", 600, mean=0.4),
    Scenario("olre, gamma noise", 150, noise="gamma"),
    Scenario("olre, unequal spreads", 300, **UNEQUAL),
    Scenario("olre, unequal spreads, `dispersion`", 300, options={"dispersion": "f"}, **UNEQUAL),
    Scenario("olre, `weights`", 300, options={"weights": "w"}),
    Scenario("olre, f within 6 clusters", 90, clusters=6),
    Scenario("olre, f within 30 clusters, unequal spreads", 270, clusters=30, **UNEQUAL),
    Scenario("olre, f between 12 clusters", 96, clusters=12, between=True),
    Scenario("olre, f between 60 clusters", 240, clusters=60, between=True),
    Scenario("olre, zero-inflated", 450, zeros="zero_inflation"),
    Scenario("poisson, 30 × 12 crossed", 300, "poisson", spreads=(0,) * 3, clusters=30, crossed=12),
    Scenario("nb2, 12 rows a level", 36, **NB2),
    Scenario("nb2, f between 12 clusters", 96, clusters=12, between=True, **NB2),
    Scenario("nb2, slopes in 30 clusters", 270, clusters=30, slope_sd=0.3, **NB2),
    Scenario("nb2, zero-inflated", 450, zeros="zero_inflation", **NB2),
    Scenario("nb2, hurdle", 450, zeros="hurdle", **NB2),
    Scenario("nb2, truncated", 300, zeros="truncated", **NB2),
    Scenario("olre, f within 20 series", 300, clusters=20, rho=0.7, spreads=(0.4,) * 3),
    Scenario("olre, f between 21 series", 315, clusters=21, between=True, rho=0.7),
    Scenario("olre, `s(x)`", 300, wave=0.4),
]
EQUAL = {"effects": (0.0,) * 3}
LEVEL = [
    Scenario("lognormal, sds 0.3, 0.7 and 1.1, 100 rows a level", 300, **EQUAL, **UNEQUAL),
    Scenario("the same, 15 rows a level", 45, **EQUAL, **UNEQUAL),
    Scenario("lognormal, sds 0.3, 0.3 and 1.5, 100 rows", 300, spreads=(0.3, 0.3, 1.5), **EQUAL),
    Scenario("gamma, sds 0.3, 0.7 and 1.4", 300, noise="gamma", spreads=(0.3, 0.7, 1.4), **EQUAL),
    Scenario("the first, within 30 clusters", 270, clusters=30, **EQUAL, **UNEQUAL),
    Scenario("the first, between 30 clusters", 270, clusters=30, between=True, **EQUAL, **UNEQUAL),
]


def covers(table, truth):
    return np.mean((table.lower <= truth) & (truth <= table.upper))


def coverage(scenario, rng):
    data = scenario.design(rng)
    fit, f, x = scenario.fit(data, rng), data.f.to_numpy(), data.x.to_numpy()
    weights = fit._fitted.training.likelihood_weights
    at_mean = scenario.true_mean(np.arange(3), np.average(x, weights=weights))
    overall = np.array([np.average(scenario.true_mean(k, x), weights=weights) for k in range(3)])
    before, after = (np.average(scenario.true_mean(f, x + k), weights=weights) for k in (0, 1))
    means = fit.means("f")
    return {
        "means": covers(means.table, at_mean),
        "pairs": covers(means.pairs("none"), at_mean[[0, 0, 1]] / at_mean[[1, 2, 2]]),
        "f: ratio": covers(fit.effects("f"), overall[1:] / overall[0]),
        "f: difference": covers(fit.effects("f", "difference"), overall[1:] - overall[0]),
        "x: ratio": covers(fit.effects("x"), after / before),
        "x: difference": covers(fit.effects("x", "difference"), after - before),
    }


def rejections(scenario, rng):
    fit = scenario.fit(scenario.design(rng), rng)
    means = fit.means("f")
    return {
        "any of Tukey's pairs": (means.pairs().pvalue < 0.05).any(),
        "the extreme pair, unadjusted": means.pairs("none").pvalue[1] < 0.05,
        "its coefficient": fit.pvalues["f[T.c]"] < 0.05,
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.FitWarning)
    for measure, scenarios in ((coverage, COVERAGE), (rejections, LEVEL)):
        for number, scenario in enumerate(own for own in scenarios if arguments.only in own.name):
            rng = np.random.default_rng(list(scenario.name.encode()))
            shares = pd.DataFrame([measure(scenario, rng) for _ in range(arguments.runs)]).mean()
            if not number:
                print("\n| data |", " | ".join(shares.index), "|")
            cells = (f"{100 * share:.1f}" for share in shares)
            print("|", scenario.name, "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
