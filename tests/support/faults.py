"""True models and models with one planted fault, for `Fit.check`."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import countmix as cm
from support.parts import Truth
from support.simulate import FIXED, draw_counts, simulate
from support.surveys import survey

G, H = " + (1 | g)", " + (1 | h)"
MOST_REFITS = 4


def refitted_call(call, remedy):
    """The arguments of `fit`, with a remedy's text typed among them."""
    return call | eval(f"dict({remedy})", {"data": call["data"], "pd": pd})


@dataclass(frozen=True)
class Case:
    family: str
    terms: str = ""
    truth: dict = field(default_factory=dict)
    finds: str | None = None
    """The check that should speak up."""
    rows: int = 600
    change: object = None
    """A function of the data and a generator, which returns columns to replace."""
    options: dict = field(default_factory=dict)
    fixed: str = FIXED
    design: tuple | None = None
    """The sites and years of a `survey`, which then takes the place of `simulate`."""
    null: str = "x4"
    """A coefficient whose true value is 0."""
    of_means: bool = False
    """Whether that is so of the ratio of means, and not of the model's own rate ratio."""

    def call(self, seed):
        """The arguments of `fit`."""
        if self.design:
            data = survey(*self.design, **self.truth, seed=seed)
        else:
            data = simulate(self.rows, **{"h_size": 30, **self.truth}, seed=seed)
        if self.change:
            data = data.assign(**self.change(data, np.random.default_rng([seed, 1])))
        return {"formula": self.fixed + self.terms, "data": data, "family": self.family} | (
            self.options
        )

    def fit_and_check(self, call):
        with warnings.catch_warnings(action="ignore", category=cm.FitWarning):  # a level of zeros
            fit = cm.fit(**call, threads=1)
        return fit, fit.check(groups=call["data"][["site" if self.design else "h"]])

    def check(self, seed):
        return self.fit_and_check(self.call(seed))[1].table

    def follow(self, seed):
        """Each fit with its checks, doing just what the first remedy says until there is none."""
        call = self.call(seed)
        steps = [self.fit_and_check(call)]
        while (remedy := steps[-1][1].remedy) and len(steps) <= MOST_REFITS:
            call = refitted_call(call, remedy)
            steps.append(self.fit_and_check(call))
        return steps

    def rejects(self, fit):
        if self.null not in fit.params:  # the advice made it a spline, which is tested as a whole
            terms = fit.wald_test_terms().pvalue
            return terms[terms.index.str.match(rf"n?s\({self.null}\b")].item() < 0.05
        if not self.of_means:
            return fit.pvalues[self.null] < 0.05
        ratios = fit.rate_ratios().loc[self.null]
        return not ratios.mean_lower < 1 < ratios.mean_upper

    def found(self, table):
        return table.verdict[self.finds] in ("flagged", "note")


def redrawn(log_mean, sd=0.5):
    return lambda d, rng: {"y": rng.poisson(np.exp(log_mean(d) + rng.normal(0, 1, len(d)) * sd))}


def row_sd_by(sd):
    return lambda d, rng: redrawn(lambda d: 2 + 0.3 * d.x1, sd(d))(d, rng)


def with_parts(truth, terms="", finds=None, family=None, **options):
    return Case(family or truth.family, terms, finds=finds, change=truth, options=options)


def surveyed(formula, sites, years, finds=None, family="olre", null="year", **truth):
    return Case(family, "", truth, finds, fixed=formula, design=(sites, years), null=null)


def two_groups(family, draw, of_means=False):
    """30 treated rows and 120 others. `draw` takes a generator and the indicator."""

    def change(data, rng):
        treated = 1 * (data.row < 30)
        return {"treated": treated, "y": draw(rng, treated.to_numpy())}

    known = {"fixed": "y ~ C(treated)", "null": "C(treated)[T.1]", "of_means": of_means}
    return Case(family, finds="spread: C(treated)", rows=150, change=change, **known)


def lognormal_rows(rng, treated, keeps_mean):
    sd = np.where(treated, 1.0, 0.3)
    return rng.poisson(10 * np.exp(rng.normal(-keeps_mean * sd**2 / 2, sd)))


def confounded_curve(data, rng):
    return {"x4": data.x4 + 0.5 * data.x2**2} | redrawn(lambda d: 0.2 + 0.2 * d.x2**2)(data, rng)


def confounded_exposure(data, rng):
    effort = np.exp(0.5 * data.x4 + rng.normal(1, 0.7, len(data)))
    return {"effort": effort} | redrawn(lambda d: 0.6 * np.log(effort))(data, rng)


TREND, BY_SITE = "y ~ year + (1 | site)", {"site_sd": 0.5}
ROW, CLUSTERS, NB2 = {"row_sd": 0.8}, {"g_sd": 0.6}, {"family": "nb2"}
TRUE = {
    "Poisson": Case("poisson"),
    "Poisson, 40 rows": Case("poisson", rows=40, truth={"mean": 3}),
    "Poisson, mean 0.1": Case("poisson", truth={"mean": 0.1}),
    "Poisson, clusters of 4 with sd 1": Case("poisson", G, {"g_sd": 1, "g_size": 4}),
    "Poisson, 60 fixed levels": Case("poisson", " + C(g)", {**CLUSTERS, "mean": 4}),
    "Poisson, random slopes": Case("poisson", " + (1 + x1 | g)", {**CLUSTERS, "slope_sd": 0.3}),
    "Poisson, crossed": Case("poisson", G + H, {**CLUSTERS, "h_sd": 0.4}),
    "Poisson data under OLRE": Case("olre"),
    "OLRE": Case("olre", truth=ROW),
    "OLRE, 100 rows": Case("olre", truth=ROW, rows=100),
    "OLRE, mean 0.1": Case("olre", truth={**ROW, "mean": 0.1}),
    "OLRE, mean 5,000": Case("olre", truth={**ROW, "mean": 5000}),
    "OLRE, row sd 2.5": Case("olre", truth={"row_sd": 2.5}),
    "OLRE, clusters": Case("olre", G, {**ROW, **CLUSTERS}),
    "NB2": Case("nb2", truth=NB2),
    "NB2, clusters, mean 0.3": Case("nb2", G, {**NB2, **CLUSTERS, "mean": 0.3}),
    "NB2, 30% extra zeros": Case(
        "nb2", truth={**NB2, "zero_share": 0.3, "mean": 5}, options={"zero_inflation": "1"}
    ),
    "NB1": Case("nb1", truth={"family": "nb1", "dispersion": 1}),
    "Generalized Poisson": Case("genpoisson", truth={"family": "genpoisson", "dispersion": 0.2}),
    "Quasi-Poisson": Case("quasipoisson", truth={"family": "nb1", "dispersion": 1}),
    "OLRE, dispersion by x2 and f": with_parts(
        Truth("olre", "2 + 0.3 * x1", "exp(-1.2 + 0.6 * x2 + (f == 'a'))"), dispersion="x2 + f"
    ),
    "NB2, dispersion by x2, clusters": with_parts(
        Truth("nb2", "1.5 + 0.3 * x1 + 0.6 * u", "exp(-1 + 0.6 * x2)"), G, dispersion="x2"
    ),
    "Poisson, hurdle by x2": with_parts(Truth("poisson", zeta="x2", truncates=True), hurdle="x2"),
    "NB2, hurdle, clusters in both parts": with_parts(
        Truth("nb2", "1.5 + 0.6 * u", zeta="v - 0.5", truncates=True), G, hurdle="(1 | g)"
    ),
    "Poisson, extra zeros with an offset and clusters": with_parts(
        Truth("poisson", "1.5 + 0.3 * x1", zeta="v + x2 - 1"), zero_inflation="offset(x2) + (1 | g)"
    ),
    "OLRE, truncated": with_parts(Truth("olre", truncates=True), truncated=True),
    "NB1, truncated, dispersion by x2": with_parts(
        Truth("nb1", "1.5 + 0.3 * x1", "exp(0.5 + 0.5 * x2)", truncates=True),
        truncated=True,
        dispersion="x2",
    ),
    "Conway-Maxwell-Poisson, φ = 0.4": with_parts(Truth("compois", parameter="2.5")),
    "Poisson, clusters of 2, mean 0.2": Case("poisson", G, {"g_sd": 1.5, "g_size": 2, "mean": 0.2}),
    "OLRE, 12 sites by 12 years": surveyed(TREND, 12, 12, **BY_SITE, row_sd=0.4),
    "OLRE, 4 sites by 6 years": surveyed(TREND, 4, 6, **BY_SITE, row_sd=0.4),
    "Poisson, 20 sites by 10 years, mean 0.1": surveyed(
        TREND, 20, 10, family="poisson", mean=0.1, site_sd=0.8
    ),
    "Poisson, 12 fixed sites by 5 years": surveyed(
        "y ~ year + C(site)", 12, 5, family="poisson", **BY_SITE
    ),
    "OLRE, 6 sites with a treatment": surveyed(
        "y ~ treated + (1 | site)", 6, 20, **BY_SITE, row_sd=0.4
    ),
    "OLRE, pairs of sites at one altitude": surveyed(
        "y ~ altitude + (1 | site)", 16, 6, **BY_SITE, row_sd=0.4
    ),
    "OLRE, one series of 30": surveyed("y ~ year", 1, 30, row_sd=0.5),
    "Poisson, one series of 200, mean 0.1": surveyed(
        "y ~ year", 1, 200, family="poisson", mean=0.1
    ),
}
FAULTS = {
    "Row sd 0.5 under Poisson": Case("poisson", "", {"row_sd": 0.5}, "dispersion"),
    "Row sd 0.5 under Poisson, clusters": Case(
        "poisson", G, {"row_sd": 0.5, **CLUSTERS}, "dispersion"
    ),
    "Binomial counts under OLRE": Case(
        "olre", finds="dispersion", change=lambda d, rng: {"y": rng.binomial(6, 0.4, len(d))}
    ),
    "20% extra zeros under NB2, mean 8": Case(
        "nb2", "", {**NB2, "zero_share": 0.2, "mean": 8}, "zeros"
    ),
    "One count of 300 under OLRE": Case(
        "olre",
        "",
        {"row_sd": 0.5},
        "outliers",
        change=lambda d, _: {"y": d.y.mask(d.row == 0, 300)},
    ),
    "One x1 of 15 under Poisson": Case(
        "poisson", finds="influence", change=lambda d, _: {"x1": d.x1.mask(d.row == 0, 15)}
    ),
    "NB2 under OLRE, mean 50": Case("olre", "", {**NB2, "mean": 50}, "uniformity"),
    "NB2 with α = 2 under OLRE, mean 50": Case(
        "olre", "", {**NB2, "dispersion": 2, "mean": 50}, "total"
    ),
    "An identity link under OLRE": Case(
        "olre",
        finds="mean_structure",
        change=redrawn(lambda d: np.log(0.5 + 4 * (d.x1 + d.x2 + 2).clip(0))),
    ),
    "0.2 x2² left out under OLRE": Case(
        "olre", finds="curve: x2", change=redrawn(lambda d: 0.2 + 0.3 * d.x1 + 0.2 * d.x2**2)
    ),
    "NB1 under NB2": Case(
        "nb2",
        finds="variance_structure",
        change=lambda d, rng: {"y": rng.poisson(3 * rng.gamma(np.exp(2 + d.x1) / 3))},
    ),
    "Row sd 0.5 exp(0.4 x3)": Case(
        "olre", finds="spread: x3", change=row_sd_by(lambda d: 0.5 * np.exp(0.4 * d.x3))
    ),
    "Row sd 1 at one level of f, else 0.4": Case(
        "olre", finds="spread: f", change=row_sd_by(lambda d: np.where(d.f == "a", 1, 0.4))
    ),
    "Sites with sd 0.4 ignored": Case("olre", "", {**ROW, "h_sd": 0.4}, "dependence: h"),
    "Sites with sd 0.8 around the clusters ignored": Case(
        "poisson", G, {"g_sd": 0.4, "h_sd": 0.8, "nested": True, "g_size": 5}, "dependence: h"
    ),
    "A grouping with no effect": Case("olre", G, ROW, "variance: g"),
    "α = 0.4 exp(0.7 x3) under dispersion by x2": with_parts(
        Truth("nb2", "2 + 0.3 * x1", "0.4 * exp(0.7 * x3)"), finds="spread: x3", dispersion="x2"
    ),
    "0.5 x2² left out of the dispersion": with_parts(
        Truth("nb2", "2 + 0.3 * x1", "exp(-1.5 + 0.5 * x2 * x2)"),
        finds="curve: dispersion: x2",
        dispersion="x2",
    ),
    "0.6 x3 left out of a hurdle": with_parts(
        Truth("nb2", zeta="0.6 * x3", truncates=True), finds="zeros: x3", hurdle="1"
    ),
    "0.6 x2² left out of a hurdle": with_parts(
        Truth("nb2", zeta="0.6 * x2 * x2 - 1", truncates=True), finds="curve: zero: x2", hurdle="x2"
    ),
    "NB2 under truncated Poisson": with_parts(
        Truth("nb2", truncates=True), finds="dispersion", family="poisson", truncated=True
    ),
    "20% extra zeros under Conway-Maxwell-Poisson": with_parts(
        Truth("compois", "1.5 + 0.3 * x1", "2.5", zeta="-1.4"), finds="zeros"
    ),
    "Year effects with sd 0.3, shared by 12 sites": surveyed(
        TREND, 12, 12, "dependence: year", **BY_SITE, year_sd=0.3, row_sd=0.3
    ),
    "One series of 100 with correlation 0.7": surveyed(
        "y ~ year", 1, 100, "serial: year", mean=20, row_sd=0.6, row_rho=0.7
    ),
    "20 series of 10 with correlation 0.7": surveyed(
        TREND, 20, 10, "serial: year", mean=20, **BY_SITE, row_sd=0.6, row_rho=0.7
    ),
    "40 year effects with correlation 0.7": surveyed(
        TREND + " + (1 | year)",
        4,
        40,
        "serial: year",
        mean=20,
        **BY_SITE,
        year_sd=0.5,
        year_rho=0.7,
    ),
    "A treatment by site, and 8 sites ignored": surveyed(
        "y ~ treated", 8, 15, "dependence: site", null="treated", **BY_SITE, row_sd=0.4
    ),
    "α = 1.2 against 0.15, with equal means": two_groups(
        "nb2", lambda rng, a: draw_counts(rng, "nb2", np.full(len(a), 10.0), 0.15 + 1.05 * a)
    ),
    "Row sd 1 against 0.3, with equal typical rates": two_groups(
        "olre", lambda rng, treated: lognormal_rows(rng, treated, keeps_mean=0)
    ),
    "Row sd 1 against 0.3, with equal means": two_groups(
        "olre", lambda rng, treated: lognormal_rows(rng, treated, keeps_mean=1), of_means=True
    ),
    "NB1 with clusters under NB2": Case(
        "nb2",
        G,
        {"g_size": 25},
        "variance_structure",
        rows=300,
        fixed="y ~ x4",
        change=lambda d, rng: {
            "y": draw_counts(rng, "nb1", np.exp(rng.normal(2.5, 1.2, 12))[d.g], 4)
        },
    ),
    "0.2 x2² left out, and x4 follows it": Case("olre", finds="curve: x2", change=confounded_curve),
    "Counts rise as effort^0.6, and effort follows x4": Case(
        "olre", finds="offset", change=confounded_exposure, options={"exposure": "effort"}
    ),
}
