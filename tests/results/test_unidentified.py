"""Variances and correlations that the design cannot identify are NaN, and a warning says why."""

import numpy as np
import pandas as pd
import pytest

import countmix as cm


@pytest.fixture(scope="module")
def trial():
    """Sixty patients with three visits each. Arm, centre and age belong to the patient."""
    rng = np.random.default_rng(5)
    patient, visit = np.divmod(np.arange(180), 3)
    arm, age = patient % 2, rng.normal(size=60)[patient]
    effects = rng.normal(0, 0.5, 60)[patient] * (1 + arm) + rng.normal(0, 0.3, 180)
    columns = {"g": patient, "arm": arm, "age": age, "visit": np.array(list("abc"))[visit]}
    columns |= {"centre": np.array(list("pqr"))[patient % 3], "time": visit}
    return pd.DataFrame(columns).assign(y=rng.poisson(np.exp(2 + 0.3 * arm + effects)))


def unidentified(formula, data, family="poisson"):
    with pytest.warns(cm.FitWarning, match="cannot identify"):
        return cm.fit(formula, data, family, inference="asymptotic")


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_a_slope_of_the_arm_gives_what_a_variance_for_each_arm_gives(trial, unit, tmp_path):
    data = trial.assign(arm=trial.arm * unit)
    fit = unidentified("y ~ arm + (arm | g)", data)
    sound = cm.fit("y ~ arm + (0 + C(arm) || g)", data, "poisson", inference="asymptotic")
    assert (fit.llf, fit.aic) == pytest.approx((sound.llf, sound.aic), abs=1e-5)
    np.testing.assert_allclose([fit.params, fit.bse], [sound.params, sound.bse], rtol=1e-3)
    np.testing.assert_allclose(fit.predict(), sound.predict(), rtol=1e-3)
    np.testing.assert_allclose(
        fit.sd_conf_int(), [sound.sd_conf_int().iloc[0], [np.nan] * 2], rtol=1e-3
    )
    assert fit.check(1).table.verdict["variance: g: arm"] == "not tested"
    fit.save(tmp_path / "fit.json")
    for each in (fit, cm.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(each.sd, [sound.sd.iloc[0], np.nan], rtol=1e-3)
        assert np.isnan(each.corr["g"].iloc[0, 1])
        assert each.random_effects["g"].isna().all(axis=None)
        assert "sd g: arm; corr g: Intercept, arm" in " ".join(each.notes)


def test_levels_that_never_meet_have_sds_but_no_correlation(trial):
    fit = unidentified("y ~ arm + (0 + centre | g)", trial)
    sound = cm.fit("y ~ arm + (0 + centre || g)", trial, "poisson")
    np.testing.assert_allclose(fit.sd, sound.sd, rtol=1e-3)
    assert fit.aic == pytest.approx(sound.aic, abs=1e-4)
    assert fit.corr["g"].isna().to_numpy().sum() == 6
    first_or_last = trial[trial.visit != np.where(trial.arm, "a", "c")]
    corr = unidentified("y ~ arm + (0 + visit | g)", first_or_last).corr["g"]
    assert np.argwhere(corr.isna()).tolist() == [[0, 2], [2, 0]]


def test_an_effect_for_each_row_of_a_cluster_stands_in_for_the_row_effect(trial):
    fit = unidentified("y ~ arm + (time | g)", trial[trial.time < 2], "olre")
    assert fit.sd.isna().all()
    assert 'family="poisson"' in " ".join(fit.notes)


def test_many_responses_and_the_bootstrap_agree_with_one_fit(trial):
    fit = unidentified("y ~ arm + (arm | g)", trial)
    with pytest.warns(cm.FitWarning, match="cannot identify"):
        many = cm.fit_many("~ arm + (arm | g)", trial, trial[["y"]], family="poisson")
    np.testing.assert_allclose([*many.sd.iloc[0], many.aic.iloc[0]], [*fit.sd, fit.aic], rtol=1e-5)
    assert fit.bootstrap(3, 1).sd.isna().mean().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("term", "family"),
    [
        ("(age | g)", "olre"),  # a variance that is quadratic in age
        ("(arm || g)", "olre"),
        ("(time | g)", "olre"),
        ("(0 + visit | g)", "poisson"),
    ],
)
def test_what_is_identified_is_estimated(trial, term, family):
    fit = cm.fit(f"y ~ arm + {term}", trial, family)
    assert fit.sd.notna().all()
    assert fit.random_effects["g"].notna().all(axis=None)
