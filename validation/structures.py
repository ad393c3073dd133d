"""Series, curves and maps by simulation, for docs/structure.md.

PYTHONPATH=tests python validation/structures.py [the names of some of the functions below]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import countmix as cm
from support import structures

SERIES = "y ~ x + ar1(time | g)"


def filtering(runs):
    """The distance from the exact maximum, in its standard errors, at a mean count of 0.1."""
    print("| sd | rho | default: sd | rho | Laplace: sd | rho |")
    for sd, rho in [(0.7, 0.6), (1.3, 0.5), (1.0, 0.9), (1.5, 0.3)]:
        worst = np.zeros((2, 2))
        for seed in range(3):
            frame = structures.series_frame(200, 50, rho=rho, sd=sd, mean=0.1, seed=seed)
            fits = [cm.fit(SERIES, frame, "poisson", method=m) for m in ("auto", "laplace")]
            found = np.array([[*fit.params, *fit.sd, *fit.rho] for fit in fits])
            exact, errors = structures.filtered_maximum(frame, found[0])
            worst = np.maximum(worst, np.abs((found - exact) / errors)[:, 2:])
        print(f"| {sd} | {rho} | " + " | ".join(f"{gap:.2f}" for gap in worst.ravel()) + " |")


def trends(runs):
    """How often a null trend in one series of 40 years, with rho = 0.6, is rejected at 5%."""
    print("| mean | sd | family | without ar1 | ar1, asymptotic | ar1 |")
    for mean, sd, family in [
        (10, 0.5, "olre"),
        (10, 0.5, "poisson"),
        (2, 0.7, "olre"),
        (200, 0.3, "olre"),
    ]:
        pvalues = []
        for seed in range(runs):
            frame = structures.series_frame(1, 40, sd=sd, mean=mean, slope=0, seed=seed)
            fits = (
                cm.fit("y ~ time", frame, family),
                cm.fit("y ~ time + ar1(time)", frame, family, inference="asymptotic"),
                cm.fit("y ~ time + ar1(time)", frame, family),
            )
            pvalues.append([fit.pvalues["time"] for fit in fits])
        assert np.isfinite(pvalues).all()
        print(f"| {mean} | {sd} | {family} | {percentages(np.array(pvalues) < 0.05)} |")


def curves(runs):
    """The bands' coverage over the rows, and the level of the test of the flat fourth curve."""
    print("| rows | mean | family | coverage | flat curve rejected |")
    smooths = "y ~ s(x1) + s(x2) + s(x3) + s(x4)"
    for rows, mean, family, truth, random in [
        (200, 2, "poisson", {}, ""),
        (2000, 2, "poisson", {}, ""),
        (2000, 0.1, "poisson", {}, ""),
        (400, 5, "nb2", {"alpha": 0.5}, ""),
        (400, 5, "olre", {"row_sd": 0.6}, ""),
        (400, 2, "poisson", {"levels": 40}, " + (1 | g)"),
    ]:
        found = []
        for seed in range(runs):
            frame = structures.curve_frame(rows, mean=mean, seed=seed, **truth)
            fit, some = cm.fit(smooths + random, frame, family), frame.head(200)
            band = fit.predict_interval(some, kind="typical")
            covered = np.exp(some["log_rate"]).between(band["lower"], band["upper"]).mean()
            found.append([covered, fit.wald_test_terms()["pvalue"]["s(x4)"] < 0.05])
        print(f"| {rows} | {mean} | {family}{random} | {percentages(found)} |")


def forecasts(runs):
    """The coverage of 95% intervals for the rate and the count, 1 and 5 steps past the end."""
    print("| series | rate, 1 step | 5 steps | count, 1 step | 5 steps |")
    for series in (1, 20):
        found = []
        for seed in range(runs):
            frame = structures.series_frame(series, 45, mean=30, seed=seed)
            fit = cm.fit(SERIES, frame[frame["time"] < 40], "poisson")
            later = frame[frame["time"].isin([40, 44])]
            rates = 30 * np.exp(0.3 * later["x"] + later["effect"] - 0.7**2 / 2)
            covered = []
            for of, truth in ("mean", rates), ("count", later["y"]):
                band = fit.predict_interval(later, of=of)
                inside = truth.between(band["lower"], band["upper"])
                covered += inside.groupby(later["time"]).mean().tolist()
            found.append(covered)
        print(f"| {series} | {percentages(found)} |")


def maps(runs):
    """A 20 by 20 lattice with an sd of 0.6 and a spatial share of 0.7; a tenth is unobserved."""
    print("| mean | sd | share | coverage of observed areas' rates | of unobserved ones |")
    context = {"W": structures.lattice(20, 20)}
    for mean in (0.5, 5, 50):
        estimates, covered = [], []
        for seed in range(runs // 5):
            frame = structures.map_frame(20, mean=mean, seed=seed)
            is_unseen = pd.Series(np.random.default_rng(seed).random(400) < 0.1)
            fit = cm.fit("y ~ x + bym(area, W)", frame[~is_unseen], context=context)
            band = fit.predict_interval(frame)
            rates = mean * np.exp(0.3 * frame["x"] + frame["effect"] - 0.6**2 / 2)
            covered.append(rates.between(band["lower"], band["upper"]).groupby(is_unseen).mean())
            estimates.append([*fit.sd, *fit.rho])
        sd, share = np.nanmean(estimates, axis=0)
        print(f"| {mean} | {sd:.2f} | {share:.2f} | {percentages(covered)} |")


def related_levels(runs):
    """How often a null predictor that follows the structure is rejected at 5%."""
    clades, gradient = np.arange(240) // 60, np.arange(400) // 20 / 20
    context = {
        "K": pd.DataFrame(0.7 * (clades[:, None] == clades) + 0.3 * np.eye(240)),
        "W": structures.lattice(20, 20),
    }
    root, pvalues = np.linalg.cholesky(context["K"]), []
    for seed in range(runs // 2):
        rng, areas = np.random.default_rng(seed), structures.map_frame(20, seed=seed)
        y = rng.poisson(np.exp(1.5 + 0.6 * root @ rng.normal(size=240)))
        species = {"id": np.arange(240), "z": clades % 2, "y": y}
        fits = (
            cm.fit("y ~ z + known(id, K)", species, context=context),
            cm.fit("y ~ x + z + bym(area, W)", areas.assign(z=gradient), context=context),
        )
        pvalues.append([fit.pvalues["z"] for fit in fits])
    print("| a trait of four clades | a gradient on a map |")
    print(f"| {percentages(np.array(pvalues) < 0.05)} |")


def checks(runs):
    """How often check() flags a true model."""
    context = {"W": structures.lattice(15, 15)}
    for formula, draw in [
        (SERIES, lambda seed: structures.series_frame(10, 30, seed=seed)),
        ("y ~ x + ar1(time)", lambda seed: structures.series_frame(1, 100, mean=20, seed=seed)),
        ("y ~ s(x1) + s(x2)", lambda seed: structures.curve_frame(300, curves=2, seed=seed)),
        ("y ~ x + bym(area, W)", lambda seed: structures.map_frame(15, seed=seed)),
    ]:
        fits = (cm.fit(formula, draw(seed), context=context) for seed in range(runs // 5))
        flagged = [[fit.check().table["flagged"].any()] for fit in fits]
        print(f"| {formula} | {percentages(flagged)} |")


def percentages(outcomes):
    return " | ".join(f"{share:.1%}" for share in np.mean(outcomes, axis=0))


if __name__ == "__main__":
    studies = {
        s.__name__: s for s in (filtering, trends, curves, forecasts, maps, related_levels, checks)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.FitWarning)
    for name in arguments.studies:
        print(f"\n{studies[name].__doc__}")
        studies[name](arguments.runs)
