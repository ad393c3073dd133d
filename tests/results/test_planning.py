"""Counts for planned designs, and the power of their tests."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from support.trials import trial

Z = stats.norm.isf(0.025)


@pytest.fixture(scope="module")
def pilot():
    return cm.fit("y ~ f + h + x + (1 | site)", trial(96), "nb2", exposure="t")


def arms(clusters, rows=1):
    """Every second cluster is treated."""
    g = np.repeat(np.arange(clusters), rows)
    return pd.DataFrame({"g": g, "treated": g % 2})


def holds(found, expected, runs):
    """Whether the powers are within four errors of simulation of the expected ones."""
    return np.all(np.abs(found - expected) < 4 * np.sqrt(expected * (1 - expected) / runs))


def test_planned_counts_have_the_assumed_moments_in_clusters_of_their_own(pilot):
    plan = pd.DataFrame({"f": "b", "h": "lo", "x": 0.0, "t": 2.0, "site": ["p", "p", "q", None]})
    params = {"Intercept": 1.0, "f[T.b]": 0.5}
    counts = pilot.simulate(10_000, 1, data=plan, params=params, sd={"site": 0.4}, dispersion=0.2)
    mean = 2 * np.exp(1.5 + 0.4**2 / 2)
    shared = mean**2 * np.expm1(0.4**2)
    variance = mean + shared + 0.2 * (shared + mean**2)
    expected = [[variance, shared, 0], [shared, variance, 0], [0, 0, variance]]
    assert np.isnan(counts[3]).all()
    assert_allclose(counts[:3].mean(axis=1), mean, rtol=0.03)
    assert_allclose(np.cov(counts[:3]), expected, atol=0.08 * variance)


def test_planned_rows_keep_the_training_encoding():
    data = trial(60)
    fit = cm.fit("y ~ poly(x, 2) + scale(dose)", data, "poisson")
    plan = data.nlargest(4, "x")
    assert_allclose(fit.simulate(4000, 1, data=plan).mean(axis=1), fit.predict(plan), rtol=0.02)


@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
@pytest.mark.parametrize(
    ("formula", "options", "term", "pvalue"),
    [
        ("h + x + (1 | site)", {}, "h", lambda fit: fit.pvalues["h[T.up]"]),
        ("f + x", {"family": "quasipoisson"}, "f[T.b]", lambda fit: fit.pvalues["f[T.b]"]),
        ("f + x", {"family": "nb2"}, "f", lambda fit: fit.anova().pvalue["f"]),
        ("f + x", {"cov": "robust"}, "f", lambda fit: fit.wald_test_terms().pvalue["f"]),
        ("h + dose", {"weights": "t"}, "dose", lambda fit: fit.pvalues["dose"]),
        ("x", {"hurdle": "x"}, "zero: x", lambda f: f.contrast("x", component="zero").pvalue["x"]),
    ],
    ids=["mixed", "quasi", "whole term", "robust term", "weights", "hurdle"],
)
def test_power_is_the_share_of_single_fits_that_reject(formula, options, term, pvalue):
    model = cm.Model(f"y ~ {formula}", trial(48, zeros="hurdle" in options), **options)
    fit = model.fit()
    pvalues = np.array([pvalue(model.fit(y)) for y in fit.simulate(20, seed=3).T])
    for alpha in np.quantile(pvalues, [0.1, 0.4]).clip(max=0.5):
        assert cm.power(fit, term, n=20, seed=3, alpha=alpha).power == np.mean(pvalues < alpha)


def test_a_study_without_data_has_the_power_of_the_large_sample_formula():
    model, sizes = cm.Model("~ treated", arms(10), "nb2"), np.array([100, 200, 400])
    params = {"Intercept": np.log(5), "treated": np.log(1.3)}
    found = cm.power(model, "treated", None, params, 500, 1, sizes=sizes, dispersion=0.3)
    sd = np.sqrt(2 * (1 / 5 + 1 / 6.5 + 2 * 0.3))  # of the log ratio, times the root of the size
    assert holds(found.power, stats.norm.cdf(np.log(1.3) * np.sqrt(sizes) / sd - Z), 500)
    assert_allclose(found.size_for(0.8), ((Z + stats.norm.ppf(0.8)) * sd / np.log(1.3)) ** 2, 0.12)
    interval = stats.binomtest(round(500 * found.power[100]), 500).proportion_ci()
    assert_allclose([found.lower[100], found.upper[100]], interval)
    assert found.size_for(0.1) == 100
    with pytest.raises(ValueError, match="Pass larger sizes"):
        found.size_for(0.9999)
    axes = found.plot().axes[0]
    assert_allclose(axes.lines[1].get_xydata(), found.power.reset_index())
    plt.close()


@pytest.mark.parametrize("effect", [0.0, 0.6])
def test_copied_clusters_are_new_and_give_the_power_of_a_t_test(effect):
    """With large counts, a cluster's log rate is as good as observed."""
    model = cm.Model("~ treated + (1 | g)", arms(4, 3), "poisson")
    assumed = {"params": [7, effect], "sd": {"g": 0.5}, "n": 400, "seed": 2}
    found = cm.power(model, "treated", sizes=[8, 24], **assumed)
    df, shift = np.array([6, 22]), effect / 0.5 * np.sqrt([2, 6])
    assert holds(found.power, stats.ncf.sf(stats.f.isf(0.05, 1, df), 1, df, shift**2 + 1e-9), 400)
    assert found.table.rows.tolist() == [24, 72]
    assert "Levels of g" in str(found)


def test_a_function_gives_each_size_its_design(pilot):
    def plan(size):
        return trial(4 * size, sites=size).drop(columns="y")

    curve = cm.power(pilot, "x", plan, n=30, seed=1, sizes=[6, 9])
    assert curve.table.rows.tolist() == [24, 36]
    assert curve.power[6] == cm.power(pilot, "x", plan(6), n=30, seed=1).power
    within = cm.power(pilot, "x", n=5, sizes=192, unit="rows")
    assert within.table.rows.tolist() == [192]


def test_neither_saving_nor_threads_change_the_power(pilot, tmp_path):
    data, options = trial(96), {"params": {"x": 0.1}, "n": 40, "seed": 1}
    pilot.save(tmp_path / "fit.json")
    alone = cm.fit(pilot.formula, data, "nb2", exposure="t", threads=1)
    loaded = cm.load(tmp_path / "fit.json")
    powers = {cm.power(fit, "x", data, **options).power for fit in (pilot, alone, loaded)}
    assert powers == {cm.power(pilot, "x", **options).power}
    assert 0 < powers.pop() < 1
    with pytest.raises(ValueError, match="pass the planned ones as data="):
        cm.power(loaded, "x")


def test_a_factor_with_a_level_of_zeros_is_still_tested():
    model = cm.Model("~ f", {"f": list("abc") * 8}, "nb2")
    found = cm.power(model, "f", params=[1.5, 0, -9], dispersion=0.1, n=20, seed=1)
    assert found.power == 1


def test_frequency_weights_count_as_rows():
    data = pd.DataFrame({"y": [1, 2, 2, 4], "x": [0, 0, 1, 1], "copies": [5, 3, 4, 4]})
    weighted = cm.fit("y ~ x", data, "poisson", freq_weights="copies")
    repeated = cm.fit("y ~ x", data.loc[data.index.repeat(data.copies)], "poisson")
    assert cm.power(weighted, "x", seed=1).table.equals(cm.power(repeated, "x", seed=1).table)


def test_the_summary_says_what_was_assumed(pilot, capsys):
    own = " ".join(str(cm.power(pilot, "h", n=5, progress=True)).split())
    assert "Power" in capsys.readouterr().err
    assert "Power to detect h: up vs lo at the 5% level" in own
    assert "the fit's own estimate" in own
    assumed = " ".join(str(cm.power(pilot, "h", params={"h[T.up]": np.log(2)}, n=5)).split())
    assert "rate ratio is 2.00 for h: up vs lo" in assumed
    assert "own estimate" not in assumed


def test_studies_without_a_test_count_as_not_rejecting():
    model = cm.Model("~ treated", arms(4), "poisson")
    with pytest.warns(cm.FitWarning, match="gave no test"):
        found = cm.power(model, "treated", params=[-2, 0], n=400, seed=1)
    assert holds(found.table.failed.item() / 400, np.exp(-4 * np.exp(-2)), 400)
    assert found.power < 0.02


UNFITTED = cm.Model("~ treated + (1 | g)", arms(4, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: cm.power(fit, "xx"), "no coefficient or term 'xx'.*Did you mean 'x'"),
        (lambda fit: cm.power(fit, 1), "term must name"),
        (lambda fit: cm.power("y ~ x", "x"), "a fit or a cm.Model"),
        (lambda fit: cm.power(fit, "x", params={"z": 1}), "params has 'z'"),
        (lambda fit: cm.power(fit, "x", sd={"site": -1}), "cannot be negative"),
        (lambda fit: cm.power(fit, "x", n=0), "n must be"),
        (lambda fit: cm.power(fit, "x", sizes=[10.5]), "Each of sizes must be a whole"),
        (lambda fit: cm.power(fit, "x", sizes=[]), "from 1 to 100"),
        (lambda fit: cm.power(fit, "x", sizes=[1]), "single level of site"),
        (lambda fit: cm.power(fit, "x", sizes=[10**7]), "would take about"),
        (lambda fit: cm.power(fit, "x", sizes=[9], unit="sites"), "Did you mean 'site'"),
        (lambda fit: cm.power(fit, "x", trial), "needs sizes="),
        (lambda fit: cm.power(fit, "h", trial(48).assign(h="lo"), n=3), "must vary it"),
        (lambda fit: cm.power(fit, "x", trial().drop(columns="site")), "site"),
        (lambda fit: cm.power(fit, "x", n=3).size_for(80), "0.8 for 80%"),
        (lambda _: cm.power(UNFITTED, "treated", params=[1, 1]), "needs sd= to give"),
        (lambda _: cm.power(cm.fit("y ~ x", trial(), cluster="site"), "x"), "overstate"),
        (lambda _: cm.power(cm.fit("y ~ x", trial(), weights="t"), "x", trial()), "cm.Model"),
        (lambda fit: fit.simulate(data=trial(sites=20), keep_clusters=True), "new clusters"),
    ],
)
def test_mistakes_are_named(pilot, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(pilot)
