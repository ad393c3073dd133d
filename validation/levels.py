"""How often a true null is rejected in small samples, for the table in docs/inference.md.

Run from the repository's root: `python validation/levels.py`. `-k` picks cells by their names, and
`--tests` picks among wald, ratio and robust. It exits with 1 if an adjusted test leaves its band.
"""

import argparse
import sys
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import chi2

import countmix as cm

FEW, BAND, BAND_FOR_FEW, MOST_IN_TAIL = 10, (3.5, 6.5), (2.5, 7.0), 0.3
SITE_SD, SLOPE_SD, ROW_SD = 0.5, 0.3, 0.4


@dataclass(frozen=True)
class Cell:
    """The term `x` has no effect on counts with these random effects and a normal row effect."""

    name: str
    units: int
    """The clusters or rows that the test rests on."""
    columns: Mapping[str, np.ndarray]
    formula: str
    intercepts: Mapping[str, float] = field(default_factory=dict)
    slope_sd: float = 0.0
    row_sd: float = ROW_SD
    mean: float = 5.0
    family: str = "olre"
    tests: tuple[str, ...] = ("wald",)
    options: Mapping[str, object] = field(default_factory=dict)
    may_be_lower: bool = False
    """Its true variance is near 0, or its events are very few."""

    def counts(self, runs):
        rng, x = np.random.default_rng(zlib.crc32(self.name.encode())), self.columns["x"]

        def by_level(name, sd):
            codes = self.columns[name]
            return rng.normal(0, sd, (codes.max() + 1, runs))[codes]

        log_rate = np.log(self.mean) + sum(by_level(*each) for each in self.intercepts.items())
        if self.slope_sd:
            log_rate = log_rate + by_level("site", self.slope_sd) * x[:, None]
        shape = len(x), runs
        if self.family == "nb2":
            noise = rng.gamma(self.row_sd**-2, self.row_sd**2, shape)
        else:
            noise = np.exp(rng.normal(0, self.row_sd, shape))
        return rng.poisson(np.exp(log_rate) * noise)


def sites(count, *, uneven=False, within=False, size=12):
    """Uneven sites range in size by a factor of 8."""
    shares = np.geomspace(1, 8 if uneven else 1, count)
    site = np.repeat(np.arange(count), np.round(size * shares / shares.mean()).astype(int))
    x = np.random.default_rng(count).normal(size=len(site)) if within else site % 2
    return {"site": site, "x": x}


def cluster_cells():
    by_site, formula = {"site": SITE_SD}, "~ x + (1 | site)"
    for count in (6, 10, 20, 40):
        for uneven in (False, True):
            name = f"{count} {'uneven' if uneven else 'even'} sites"
            tests = ("wald", "ratio", "robust") if count <= 20 else ("wald", "robust")
            columns = sites(count, uneven=uneven)
            yield Cell(f"{name}, x between", count, columns, formula, by_site, tests=tests)
    for count in (6, 20):
        columns = sites(count, uneven=True, within=True)
        yield Cell(
            f"{count} uneven sites, x within",
            count,
            columns,
            formula,
            by_site,
            tests=("wald", "ratio"),
        )
    ten = sites(10)
    for family, row_sd in (("poisson", 0), ("nb2", ROW_SD)):
        yield Cell(
            f"10 even sites, {family}", 10, ten, formula, by_site, row_sd=row_sd, family=family
        )
    for mean in (0.5, 200):
        yield Cell(f"10 even sites, mean {mean}", 10, ten, formula, by_site, mean=mean)
    yield Cell("10 even sites, site sd 0", 10, ten, formula, may_be_lower=True)
    yield Cell(
        "8 uneven sites, x between, poisson",
        8,
        sites(8, uneven=True),
        formula,
        by_site,
        family="poisson",
        tests=("robust",),
    )


def structure_cells():
    for count in (6, 10, 20):
        columns, formula = sites(count, within=True), "~ x + (1 + x | site)"
        yield Cell(
            f"{count} sites, random slopes",
            count,
            columns,
            formula,
            {"site": SITE_SD},
            SLOPE_SD,
            0,
            family="poisson",
            tests=("wald", "robust"),
        )
    for count in (6, 12):
        plot = np.repeat(np.arange(4 * count), 4)
        effects, formula = {"site": SITE_SD, "plot": 0.3}, "~ x + (1 | site) + (1 | plot)"
        for level, units, x in (("sites", count, plot // 4 % 2), ("plots", 4 * count, plot % 2)):
            columns = {"site": plot // 4, "plot": plot, "x": x}
            yield Cell(
                f"{count} sites of 4 plots, x between {level}",
                units,
                columns,
                formula,
                effects,
                row_sd=0,
                family="poisson",
            )
    for count, years in ((6, 10), (20, 10)):
        site, year = np.divmod(np.arange(count * years), years)
        effects, formula = {"site": SITE_SD, "year": 0.3}, "~ x + (1 | site) + (1 | year)"
        for level, units, x in (("sites", count, site % 2), ("years", years, year / years)):
            columns = {"site": site, "year": year, "x": x}
            yield Cell(
                f"{count} sites by {years} years, x between {level}",
                units,
                columns,
                formula,
                effects,
                row_sd=0,
                family="poisson",
            )
    site, year = np.divmod(np.arange(20 * 12), 12)
    rng = np.random.default_rng(0)
    columns = {
        "site": site,
        "year": year,
        "x": rng.normal(size=20)[site] + rng.normal(size=12)[year],
    }
    yield Cell(
        "20 sites by 12 years, clustered both ways",
        12,
        columns,
        "~ x",
        {"site": SITE_SD, "year": 0.3},
        tests=("robust",),
        options={"cluster": ["site", "year"]},
    )


def row_cells():
    for rows in (6, 10, 20, 40):
        for family in ("olre", "nb2"):
            for mean, row_sd in ((3, 0.8), (100, ROW_SD)):
                tests = (
                    ("wald",)
                    + ("ratio",) * (family == "nb2" and rows <= 20)
                    + ("robust",) * (family == "olre")
                )
                yield Cell(
                    f"{rows} rows, {family}, mean {mean}",
                    rows,
                    {"x": np.arange(rows) % 2},
                    "~ x",
                    row_sd=row_sd,
                    mean=mean,
                    family=family,
                    tests=tests,
                )
    for family in ("nb1", "genpoisson", "compois"):
        yield Cell(
            f"10 rows, {family}, mean 30",
            10,
            {"x": np.arange(10) % 2},
            "~ x",
            mean=30,
            family=family,
        )
    yield Cell(
        "20 rows, mean 0.5", 20, {"x": np.arange(20) % 2}, "~ x", mean=0.5, may_be_lower=True
    )
    for pairs in (6, 10, 40):
        pair, x = np.divmod(np.arange(2 * pairs), 2)
        tests = ("wald", "ratio") if pairs == 10 else ("wald",)
        yield Cell(
            f"{pairs} fixed pairs",
            pairs,
            {"pair": pair, "x": x},
            "~ x + C(pair)",
            {"pair": SITE_SD},
            mean=30,
            tests=tests,
        )
    x = np.arange(40) % 2
    weights = np.random.default_rng(0).lognormal(0, 0.7, 40)
    yield Cell(
        "40 rows, sampling weights",
        40,
        {"x": x},
        "~ x",
        tests=("robust",),
        options={"weights": weights},
    )


def wald_pvalues(cell, counts, formula, **options):
    def of(inference):
        fits = cm.fit_many(
            formula, cell.columns, counts, cell.family, inference=inference, threads=1, **options
        )
        return fits.pvalues["x"].to_numpy()

    return of("adjusted"), of("asymptotic")


def ratio_pvalues(cell, counts):
    model = cm.Model(cell.formula, cell.columns, cell.family, threads=1)
    tests = np.array([model.fit(y).anova().loc["x", ["statistic", "pvalue"]] for y in counts.T])
    return tests[:, 1], chi2.sf(tests[:, 0], 1)


def pvalues(cell, test, counts):
    """Adjusted, and asymptotic. Robust errors take the place of the sites' random terms."""
    if test == "wald":
        return wald_pvalues(cell, counts, cell.formula)
    if test == "ratio":
        return ratio_pvalues(cell, counts)
    clustering = {"cluster": "site"} if "site" in cell.columns else {"cov": "robust"}
    return wald_pvalues(cell, counts, "~ x", **{**clustering, **cell.options})


def rejected(found):
    """Percentages at 5% and at 0.1%. A missing p-value rejects nothing."""
    return 100 * np.mean(found < 0.05), 100 * np.mean(found < 0.001)


def is_in_band(cell, level, tail):
    least, most = BAND_FOR_FEW if cell.units < FEW else BAND
    return (cell.may_be_lower or least <= level) and level <= most and tail <= MOST_IN_TAIL


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("-k", default="")
    parser.add_argument("--tests", nargs="+", default=["wald", "ratio", "robust"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", cm.FitWarning)
    print("| design | test | adjusted, 5% | 0.1% | asymptotic, 5% | 0.1% |")
    print("|---|---|--:|--:|--:|--:|")
    outside = 0
    for cell in (*cluster_cells(), *structure_cells(), *row_cells()):
        for test in cell.tests:
            if given.k not in cell.name or test not in given.tests:
                continue
            adjusted, asymptotic = map(rejected, pvalues(cell, test, cell.counts(given.runs)))
            mark = "" if is_in_band(cell, *adjusted) else " (outside)"
            outside += bool(mark)
            print(
                f"| {cell.name} | {test} | {adjusted[0]:.1f}{mark} | {adjusted[1]:.2f} "
                f"| {asymptotic[0]:.1f} | {asymptotic[1]:.2f} |",
                flush=True,
            )
    sys.exit(outside > 0)


if __name__ == "__main__":
    main()
