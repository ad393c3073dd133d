"""True models and models with one planted fault, for `Fit.check`."""

import warnings
from dataclasses import dataclass, field

import numpy as np

import countmix as cm
from support.parts import Truth
from support.simulate import FIXED, simulate

G, H = " + (1 | g)", " + (1 | h)"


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
    data_sets: int = 1000
    """How many the manual's figures rest on."""

    def check(self, seed):
        data = simulate(self.rows, **{"h_size": 30, **self.truth}, seed=seed)
        if self.change:
            data = data.assign(**self.change(data, np.random.default_rng([seed, 1])))
        with warnings.catch_warnings(action="ignore", category=cm.FitWarning):  # a level of zeros
            fit = cm.fit(FIXED + self.terms, data, self.family, threads=1, **self.options)
        return fit.check([seed, 2], groups=data[["h"]]).table

    def found(self, table):
        return table.verdict[self.finds] in ("flagged", "note")


def redrawn(log_mean, sd=0.5):
    return lambda d, rng: {"y": rng.poisson(np.exp(log_mean(d) + rng.normal(0, 1, len(d)) * sd))}


def row_sd_by(sd):
    return lambda d, rng: redrawn(lambda d: 2 + 0.3 * d.x1, sd(d))(d, rng)


def with_parts(truth, terms="", finds=None, family=None, **options):
    return Case(
        family or truth.family, terms, finds=finds, change=truth, options=options, data_sets=300
    )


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
}
