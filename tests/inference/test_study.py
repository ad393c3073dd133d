"""The threshold study, against plain loops of single fits and against theory."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import countmix as cm
from countmix.study import published, verdict
from countmix.study.contamination import DataSets
from countmix.study.experiment import calibrate


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("design", "times", "reference"),
    [("cross-sectional", 1, "poisson"), ("longitudinal", 5, "poisson-mixed")],
)
def test_a_cell_equals_a_loop_of_single_fits(design, times, reference):
    table = cm.study.thresholds(design, "outliers", 1.3, 0.2, 10, seed=4).set_index("model")
    sets, slots = published._simulate(
        times, "baseline", 0.2, 10, np.random.default_rng(4).integers(2**63)
    )
    group = np.arange(100 * times) // (10 if times == 1 else 5)
    frames = [
        {"y": y, "x1": slot % 2, "x2": slot % 4 // 2, "g": group}
        for y, slot in zip(sets.counts("outliers", table["amount"].iloc[0]), slots, strict=True)
    ]
    assert_allclose(sets.means[0], np.exp(1 + 0.2 * frames[0]["x1"] + 0.69 * frames[0]["x2"]))
    for model, row in table.iterrows():
        family, _, mixed = model.partition("-")
        formula = "y ~ x1 + x2" + " + (1 | g)" * bool(mixed)
        fits = [cm.fit(formula, frame, family) for frame in frames]
        lower, upper = np.array([fit.conf_int().loc["x1"] for fit in fits]).T
        assert row["coverage"] == pytest.approx(100 * np.mean((lower < 0.2) & (upper > 0.2)))
        power = np.mean([fit.pvalues["x1"] < 0.05 for fit in fits])
        assert row["type_2_error"] == pytest.approx(100 - 100 * power)
        assert row["rejection_se"] == pytest.approx(100 * np.sqrt(power * (1 - power) / 10))
        assert row["bias"] == pytest.approx(np.mean([f.params["x1"] for f in fits]) - 0.2, abs=1e-6)
        if model == reference:
            assert row["achieved_ratio"] == pytest.approx(
                np.mean([f.pearson_chi2 / f.df_resid for f in fits])
            )
            y, m = np.array([d["y"] for d in frames]), np.array([f.fittedvalues for f in fits])
            score = ((y - m) ** 2 - y).sum(axis=1) / np.sqrt(2 * (m**2).sum(axis=1))
            assert row["score_rejection"] == pytest.approx(100 * np.mean(score > 1.6449))


def test_poisson_errors_grow_as_theory_says():
    """At a ratio r, a Poisson z statistic for a null effect has a variance near r."""
    table = cm.study.thresholds(
        ratios=[1, 2, 5], beta1=0, replicates=1000, models=["poisson", "quasipoisson"]
    )
    assert_allclose(table["achieved_ratio"], table["target_ratio"], rtol=0.02)
    inflation = np.where(table["model"] == "poisson", table["target_ratio"], 1)
    expected = 200 * stats.norm.sf(1.96 / np.sqrt(inflation))
    assert np.all(np.abs(table["type_1_error"] - expected) < 3.5 * table["rejection_se"])


def test_results_depend_on_the_seed_alone():
    options = {"design": "longitudinal", "replicates": 6, "models": ["poisson", "olre-mixed"]}
    whole = cm.study.thresholds(
        source=["outliers", "zeros"], ratios=[1.2, 1.5], beta1=[0.01, 0.41], threads=1, **options
    )
    part = cm.study.thresholds(source="zeros", ratios=1.5, beta1=0.41, threads=3, **options)
    assert_frame_equal(whole.tail(2).reset_index(drop=True), part, check_exact=True)
    other = cm.study.thresholds(source="zeros", ratios=1.5, beta1=0.41, seed=1, **options)
    assert not np.any(other["bias"] == part["bias"])


def test_a_ratio_out_of_reach_is_reported_as_such():
    options = {"ratios": 2.5, "beta1": 0.01, "replicates": 20, "models": "poisson-mixed"}
    baseline = cm.study.thresholds("longitudinal", "zeros", **options).iloc[0]
    assert not baseline["reached"]
    assert 1.5 < baseline["achieved_ratio"] < 2
    assert baseline[["rejection", "coverage", "score_rejection"]].isna().all()
    assert cm.study.thresholds("longitudinal", "zeros", visits="all", **options)["reached"].all()


def test_contamination_touches_what_it_should():
    sets = DataSets(np.full((400, 200), 50.0), np.arange(0, 200, 2), seed=1)
    added = sets.counts("outliers", 3.25) - sets.counts("outliers", 0)
    assert not added[:, 1::2].any()
    assert set(np.count_nonzero(added, axis=1)) == {10}
    assert added[added > 0].mean() == pytest.approx(3.25, abs=0.03)
    assert set(np.sum(sets.counts("zeros", 0.255) == 0, axis=1)) == {25, 26}
    varied = sets.counts("heterogeneity", 0.3)[:, ::2]
    assert_allclose([varied.mean(), varied.var()], [50, 50 + 2500 * np.expm1(0.09)], rtol=0.03)


@given(st.floats(1.01, 200), st.floats(0.5, 3))
def test_calibration_hits_any_reachable_target(target, power):
    amount, reached = calibrate(lambda a: 1 + a**power, [1, 2, 4], target)
    if reached:
        assert 1 + amount**power == pytest.approx(target, rel=0.03)
    else:
        assert amount == 4
        assert 1 + 4**power < target


def test_the_four_figures_show_the_table():
    table = pd.concat(
        cm.study.thresholds(design, ["outliers", "zeros"], [1, 1.5], replicates=5, models="nb2")
        for design in ("cross-sectional", "longitudinal")
    )
    figures = cm.study.figures(table)
    assert [len(figure.axes) for figure in figures.values()] == [4, 8, 4, 8]
    shown = figures["longitudinal-type-2"].axes[-1].containers[0].lines[0].get_ydata()
    assert list(shown) == list(table["coverage"].tail(2))


def test_importing_leaves_heavy_modules_alone():
    code = "import sys, countmix.study; print({'matplotlib', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_own_design_finds_where_poisson_fails(salmonella):
    fit = cm.fit("y ~ log(dose + 10)", salmonella)
    study = cm.study.thresholds_for(fit, "heterogeneity", [1, 3], replicates=1000)
    coverage = study.table.set_index(["model", "target_ratio"])["coverage"]
    assert coverage["poisson", 1] == pytest.approx(95, abs=2.5)
    assert coverage["poisson", 3] == pytest.approx(200 * stats.norm.cdf(1.96 / 3**0.5) - 100, abs=5)
    assert study.observed_ratio == pytest.approx(4.0989, abs=1e-4)
    assert study.limits["heterogeneity"][["poisson", "quasipoisson"]].tolist() == [1, 3]
    assert "hold up to a ratio of 1 and fail at 3" in " ".join(repr(study).split())
    assert len(study.plot().axes[0].containers) == 4


def test_own_design_keeps_clusters_weights_and_exposure():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(80) // 2, "x": rng.normal(size=80), "w": rng.integers(1, 3, 80)}
    )
    data["t"] = rng.uniform(1, 5, 80)
    rate = np.exp(0.4 * data["x"] + rng.normal(0, 0.6, 40)[data["g"]])
    data["y"] = rng.poisson(data["t"] * rate) * (rng.random(80) > 0.2)
    options = {"family": "poisson", "exposure": "t", "zero_inflation": "1"}
    fits = (
        cm.fit("y ~ x + (1 | g)", data, freq_weights="w", **options),
        cm.fit("y ~ x + (1 | g)", data.loc[data.index.repeat(data["w"])], **options),
    )
    weighted, repeated = (
        cm.study.thresholds_for(fit, "zeros", [1, 50], replicates=100) for fit in fits
    )
    assert_frame_equal(weighted.table, repeated.table, atol=1e-4)
    clean = weighted.table[weighted.table["reached"]]
    assert list(clean["model"]) == ["poisson-mixed", "nb2-mixed", "olre-mixed"]
    assert np.all((clean["coverage"] > 88) & (clean["bias"].abs() < 0.03))
    assert "cannot raise the mean ratio" in " ".join(repr(weighted).split())
    assert cm.study.thresholds_for(fits[0], "zeros", 50, replicates=5).limits.isna().all(axis=None)


def test_a_limit_ends_at_the_first_failure():
    table = pd.DataFrame(
        {
            "model": list("aaabbb"),
            "target_ratio": [1, 2, 3] * 2,
            "coverage": [95, 80, 95, 80, 95, 95],
        }
    ).assign(source="zeros", reached=True)
    assert_allclose(verdict.limits(table, 92.5)["zeros"], [1, np.nan])


@pytest.mark.parametrize(
    "options",
    [
        *({"design": "panel"}, {"source": "zero"}, {"source": []}, {"visits": "last"}),
        *({"ratios": 0.5}, {"ratios": []}, {"ratios": "2"}, {"beta1": np.nan}, {"models": "nb"}),
        *({"replicates": 0}, {"replicates": 10**6}, {"threads": 0}),
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cm.study.thresholds(**options)


def test_own_design_needs_a_sound_fit(salmonella):
    with pytest.raises(ValueError, match="terms must be one of"):
        cm.study.thresholds_for(cm.fit("y ~ dose", salmonella), terms="doze")
    with pytest.warns(cm.FitWarning):
        separated = cm.fit("y ~ x", {"y": [0, 0, 2, 3], "x": [0, 0, 1, 1]}, "poisson")
    with pytest.raises(ValueError, match="separation"):
        cm.study.thresholds_for(separated)
