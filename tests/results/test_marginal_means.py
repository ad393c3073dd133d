"""Means and effects against emmeans, against predictions on whole grids, and by differences."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import countmix as cm
from countmix.inference.marginal.column_summaries import summaries
from countmix.inference.marginal.pairwise import Pairs, compact_letters
from countmix.inference.marginal.studentized_range import tukey_critical, tukey_pvalues
from countmix.predict.means import Target, predict
from support import reports
from support.trials import trial

FROM_R = json.loads((Path(__file__).parent / "r_reports.json").read_text())
SAVED = Path(__file__).parents[1] / "saved"
LIMITS = ["mean", "lower", "upper"]
FIXED = "y ~ f * x + h + log(dose)"
MODELS = {
    "poisson": (FIXED, "poisson", {}),
    "quasi": ("y ~ f * h + poly(x, 2) + dose", "quasipoisson", {}),
    "robust": (FIXED, "nb1", {"cluster": "site"}),
    "slopes": (f"{FIXED} + (1 + x | site)", "nb2", {}),
    "inflated": (f"{FIXED} + (1 | site)", "nb2", {"zero_inflation": "f + h + x + (1 | site)"}),
    "hurdle": (FIXED, "genpoisson", {"hurdle": "f + x", "dispersion": "h"}),
    "truncated": (f"{FIXED} + (1 | site)", "nb2", {"truncated": True}),
    "compois": (FIXED, "compois", {"dispersion": "f"}),
}


def fit_trial(formula, family, options):
    zeros = bool(options.keys() & {"hurdle", "zero_inflation"})
    data = trial(zeros=zeros, positive="truncated" in options)
    return data, cm.fit(formula, data, family, exposure="t", **options)


def by_differences(fit, quantity):
    """The values of a function of a fit, and their delta-method errors."""
    fitted = fit._fitted
    theta, step = fitted.estimates.theta, 1e-4

    def change(direction):
        up, down = (cm.Fit(fitted.moved_to(theta + s * direction)) for s in (step, -step))
        return (quantity(up) - quantity(down)) / (2 * step)

    changes = [change(direction) for direction in fitted.estimates.root.T.toarray()]
    return quantity(fit), np.linalg.norm(changes, axis=0)


@pytest.mark.parametrize(("report", "theirs"), list(zip(reports.REPORTS, FROM_R, strict=True)))
def test_real_models_agree_with_emmeans_and_performance(report, theirs):
    found = reports.ours(report)
    assert theirs["formula"] == report.formula
    assert max(reports.gaps(found, theirs).values()) < 2e-4
    assert found["letters"] == theirs["letters"]


@pytest.mark.parametrize("name", MODELS)
def test_means_and_effects_are_averages_of_predictions(name):
    data, fit = fit_trial(*MODELS[name])
    grid = pd.DataFrame(itertools.product("abc", ["lo", "up"]), columns=["f", "h"])
    grid = grid.assign(x=data.x.mean(), dose=data.dose.mean(), t=1.0)
    changed = [data, data.assign(x=data.x + 1), *(data.assign(h=own) for own in ("lo", "up"))]
    rows = pd.concat([grid, *changed])
    encoded = fit._rows(rows, "marginal", None, None)

    def quantities(own):
        predicted = predict(own._fitted, encoded, Target("marginal", "response", "estimated"))
        means = np.exp(np.log(predicted[:6]).reshape(3, 2).mean(axis=1))
        plain, raised, low, high = predicted[6:].reshape(4, -1).mean(axis=1)
        effects = raised / plain, raised - plain, high / low, high - low
        return np.array([*means, *(means[[0, 0, 1]] / means[[1, 2, 2]]), *effects])

    means = fit.means("f")
    effects = [fit.effects(own, scale) for own in "xh" for scale in ("ratio", "difference")]
    tables = [means.table[["mean", "std_error"]], means.pairs()[["ratio", "std_error"]]]
    found = np.vstack([*tables, *(own[["estimate", "std_error"]] for own in effects)])
    assert_allclose(found.T, by_differences(fit, quantities), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("truncated", "marginal"),
        ("inflated", "zero"),
        ("hurdle", "dispersion"),
        ("robust", "typical"),
    ],
)
def test_one_cell_has_the_interval_of_a_prediction(name, kind):
    _, fit = fit_trial(*MODELS[name])
    table = fit.means(["f", "h"], at={"x": 0.5, "dose": 2}, kind=kind, alpha=0.1).table
    rows = table[["f", "h"]].assign(x=0.5, dose=2, t=1.0, site=-1)
    assert_allclose(table[LIMITS], fit.predict_interval(rows, kind, alpha=0.1), rtol=1e-9)


def test_pairs_have_the_degrees_of_freedom_of_contrasts(grouseticks):
    fit = cm.fit("TICKS ~ C(YEAR) + cHEIGHT + (1 | LOCATION)", grouseticks, "nb2")
    pairs = fit.means("C(YEAR)").pairs("none", against=95)
    contrasts = fit.contrast("C(YEAR)[T.96]", "C(YEAR)[T.97]")
    assert pairs.contrast.tolist() == ["96 / 95", "97 / 95"]
    expected = contrasts[["rate_ratio", "ratio_lower", "ratio_upper", "pvalue", "df"]]
    assert_allclose(pairs[["ratio", "lower", "upper", "pvalue", "df"]], expected)
    assert_allclose(fit.means("YEAR").pairs(against="95").pvalue, pairs.pvalue * (2 - pairs.pvalue))


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([{}, {"zero_inflation": "f"}, {"hurdle": "f"}]))
def test_a_row_effect_is_smeared_to_each_level_s_own_mean(seed, options):
    data = trial(150, seed, zeros=bool(options))
    fit, raw = cm.fit("y ~ f", data, **options), data.groupby("f").y.mean().to_numpy()
    assert_allclose(fit.means("f").table["mean"], raw, rtol=1e-4)
    assert_allclose(fit.effects("f", "difference").estimate, raw[1:] - raw[0], atol=1e-2)


def test_unequal_spreads_do_not_pass_for_unequal_means():
    rng, f, sd = np.random.default_rng(1), np.repeat(["a", "b"], 100), np.repeat([0.3, 1.2], 100)
    model, rejected = cm.Model("~ f", {"f": f}), []
    for _ in range(100):
        fit = model.fit(rng.poisson(5 * np.exp(rng.normal(-(sd**2) / 2, sd))))
        rejected.append([fit.means("f").pairs().pvalue[0], fit.pvalues["f[T.b]"]])
    of_means, of_rates = np.mean(np.less(rejected, 0.05), axis=0)
    assert of_means <= 0.08 < 0.6 < of_rates


def test_smeared_errors_are_those_of_sample_means_also_under_weights():
    data = trial(6000).assign(w=np.random.default_rng(1).lognormal(size=6000))
    for weights in (None, "w"):
        table = cm.fit("y ~ f", data, weights=weights).means("f").table
        for (_, own), mean, error in zip(
            data.groupby("f"), table["mean"], table.std_error, strict=True
        ):
            w = own.w / own.w.sum() if weights else 1 / len(own)
            assert 0.99 < error / np.linalg.norm(w * (own.y - mean)) < 1.4


def test_factors_that_do_not_interact_keep_one_ratio():
    fit = cm.fit("y ~ f + h + x + (1 | site)", trial())
    within, overall = fit.means("f", by="h").pairs(), fit.means("f").pairs()
    assert_allclose(within.ratio, np.tile(overall.ratio, 2))
    assert_allclose(within.std_error, np.tile(overall.std_error, 2), rtol=0.05)


def test_a_number_under_a_row_effect_has_the_ratio_of_means():
    fit = cm.fit("y ~ f + x + (1 | site)", trial())
    expected = fit.rate_ratios().loc["x", ["mean_ratio", "mean_lower", "mean_upper"]]
    assert_allclose(fit.effects("x").iloc[0][["estimate", "lower", "upper"]], expected)
    assert_allclose(fit.effects("x", step=-2).estimate, expected.mean_ratio**-2)
    assert_allclose(fit.means("x", at={"x": [1, 0]}).pairs().ratio, expected.mean_ratio)


def test_a_difference_holds_zero_just_when_its_ratio_holds_one():
    fit = cm.fit("y ~ f + h + (1 | site)", trial(90), "nb2")
    ratio = fit.effects("h").iloc[0]
    at_edge = fit.effects("h", "difference", alpha=ratio.pvalue).iloc[0]
    assert abs(at_edge.upper) < 1e-3 * at_edge.std_error < -at_edge.estimate


def test_exposure_weights_and_coding_change_nothing():
    data = trial(120).assign(n=lambda own: 1 + own.site % 3)
    expected = cm.fit("y ~ f * x", data.loc[data.index.repeat(data.n)], exposure="t")
    found = cm.fit("y ~ C(f, Sum) * scale(x) + offset(log(t))", data, freq_weights="n")
    assert_frame_equal(found.means("f").table, expected.means("f").table, rtol=1e-5)
    assert_frame_equal(*(fit.effects("f", "difference") for fit in (found, expected)), rtol=1e-5)


def test_many_factors_are_averaged_without_their_product():
    rng = np.random.default_rng(0)
    data = trial(600).assign(**{f"k{j}": rng.choice(list("uvwxyz"), 600) for j in range(12)})
    others = [f"k{j}" for j in range(12)]
    plain = cm.fit(f"y ~ f + {' + '.join(others)}", data, "poisson")
    centred = cm.fit(f"y ~ 0 + f + {' + '.join(f'C({k}, Sum)' for k in others)}", data, "poisson")
    assert_allclose(plain.means("f").table["mean"], np.exp(centred.params[:3]))


def test_cells_that_cannot_be_estimated_are_nan():
    data = trial().query("f != 'c' or h != 'up'")
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ f * h", data)
    assert fit.means(["f", "h"]).table["mean"].isna().tolist() == [False] * 5 + [True]
    means = fit.means("f")
    assert means.pairs().pvalue.isna().tolist() == [False, True, True]
    assert means.pairs().pvalue[0] == means.pairs("none").pvalue[0]
    assert means.letters().letters.tolist() == ["a", "b", ""]
    assert fit.effects("f").estimate.isna().tolist() == [False, True]


@pytest.mark.parametrize("family", ["olre", "nb2"])
def test_a_level_of_zeros_has_a_mean_of_zero(family):
    data = trial().assign(y=lambda own: own.y * (own.f != "b"))
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ f + h + x", data, family)
    table = fit.means("f").table
    assert table["mean"][1] == 0
    assert table.std_error.isna().tolist() == [False, True, False]
    assert fit.effects("f").estimate.iloc[0] == 0
    assert np.isfinite(fit.means("f").pairs().pvalue[1])
    assert np.isfinite(fit.effects("h", "difference")).all(axis=None)


def test_a_saved_a_pickled_and_a_streamed_fit_give_the_same_reports(tmp_path):
    data = trial(sites=30)
    for part, rows in data.groupby(data.site // 10):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    formula = "y ~ f * h + log(dose) + I(site > 20) + (1 | site)"
    fit, streamed = (cm.fit(formula, own, exposure="t") for own in (data, tmp_path))
    streamed.save(tmp_path / "first.json")
    cm.load(tmp_path / "first.json").save(tmp_path / "fit.json")
    loaded = cm.load(tmp_path / "fit.json")
    for other in (pickle.loads(pickle.dumps(fit)), streamed, loaded):
        for arguments in (("f",), ("f", "h"), ("dose", None, {"dose": [1, 5]})):
            found, expected = (own.means(*arguments).pairs() for own in (other, fit))
            assert_frame_equal(found, expected, rtol=1e-4)
        found = other.effects("f", "difference", data if other is loaded else None)
        assert_frame_equal(found, fit.effects("f", "difference"), rtol=1e-4)
    with pytest.raises(ValueError, match="Pass rows as data="):
        loaded.effects("f")


def test_an_old_file_needs_its_covariates_given():
    fit = cm.load(SAVED / "plain.json")
    numbers = [n for n in fit._fitted.encoding.variable_columns if n not in summaries(fit._fitted)]
    with pytest.raises(cm.DataError, match="earlier release"):
        fit.means()
    assert np.isfinite(fit.means(at=dict.fromkeys(numbers, 1.0)).table["mean"]).all()


def test_the_caller_may_change_the_data_afterwards():
    data = {name: np.array(column) for name, column in trial().items()}
    fit = cm.fit("y ~ f + log(dose) + x", data, "nb2")
    expected = cm.fit("y ~ f + log(dose) + x", trial(), "nb2").means("f").table
    data["dose"] *= 2
    data["x"] += 1
    assert_frame_equal(fit.means("f").table, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.means("dosse"), "Did you mean 'dose'"),
        (lambda fit: fit.means("site"), "only as a grouping"),
        (lambda fit: fit.means("f", by="f"), "named twice"),
        (lambda fit: fit.means("f", at={"f": "z"}), "no level 'z'"),
        (lambda fit: fit.means("f", at={"dose": "high"}), "finite numbers"),
        (lambda fit: fit.means("dose", at={"dose": range(1, 6000)}), "the limit is"),
        (lambda fit: fit.means("f", kind="conditional"), "kind must be"),
        (lambda fit: fit.means("f", kind="zero"), "needs a model with"),
        (lambda fit: fit.means("dose").pairs(), "nothing to compare"),
        (lambda fit: fit.means("f").pairs("bonf"), "adjust must be"),
        (lambda fit: fit.means("f").pairs(against="z"), "no level 'z'"),
        (lambda fit: fit.effects("f", step=2), "would be ignored"),
        (lambda fit: fit.effects("f", data=trial().iloc[:0]), "no rows"),
        (lambda fit: fit.plot_effect("f", by="dose"), "give the values to draw"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(cm.fit("y ~ f + dose + (1 | site)", trial(60), "poisson"))


@pytest.mark.parametrize(("k", "df"), [(3, 1.0), (4, 7.3), (30, 3.0), (100, 40.0), (6, np.inf)])
def test_tukey_s_law_is_scipy_s(k, df):
    t, degrees = np.array([0.3, 2.0, 4.5]), np.full(3, df)
    expected = stats.studentized_range.sf(t * np.sqrt(2), k, df)
    assert_allclose(tukey_pvalues(t, k, degrees), expected, rtol=1e-5)
    critical = tukey_critical(0.05, k, degrees)[0]
    assert_allclose(stats.studentized_range.sf(critical * np.sqrt(2), k, df), 0.05, rtol=1e-5)


@given(st.integers(2, 7), st.integers(0, 10**6))
def test_means_share_a_letter_just_if_they_do_not_differ(count, seed):
    rng, (first, second) = np.random.default_rng(seed), np.triu_indices(count, 1)
    values, pvalues = rng.normal(size=count), rng.uniform(0, 0.15, len(first))
    letters = compact_letters(values, Pairs(first, second, *[pvalues] * 5), 0.05)
    shared = [bool(set(letters[a]) & set(letters[b])) for a, b in zip(first, second, strict=True)]
    assert shared == list(pvalues >= 0.05)
    assert all(letters)
    assert "a" in letters[values.argmin()]
