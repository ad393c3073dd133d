"""The classical measures and the score test, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import xlogy

import countmix as cm
from countmix.inference.overdispersion.measures import band_of
from support.modes import means_at_modes
from support.simulate import FIXED, simulate

DOSE = "y ~ log(dose + 10)"
MEASURES = ("pearson_chi2", "df_resid", "deviance_ratio", "relative_variance", "score")


@pytest.mark.parametrize("formula", ["y ~ lbase + trt", "y ~ lbase + trt + (1 | subject)"])
def test_definitions(epil, formula):
    found = cm.overdispersion(formula, epil)
    y, m, df = epil.y, means_at_modes(cm.fit(formula, epil, "poisson"), epil), len(epil) - 3
    score = ((y - m) ** 2 - y).sum() / np.sqrt(2 * (m**2).sum())
    assert found.df_resid == df
    assert_allclose([found.pearson_chi2, found.pearson_ratio * df], ((y - m) ** 2 / m).sum())
    assert_allclose(found.deviance_ratio, 2 * (xlogy(y, y / m) - y + m).sum() / df)
    assert_allclose([found.score, found.score_chi2], [score, score**2])
    assert_allclose(found.score_pvalue, stats.norm.sf(score))


def test_relative_variance(salmonella):
    by_dose = salmonella.groupby("dose").y
    expected = (by_dose.var() / by_dose.mean()).mean()
    assert cm.overdispersion(DOSE, salmonella).relative_variance == pytest.approx(expected)
    assert np.isnan(cm.overdispersion(DOSE, salmonella, exposure="plate").relative_variance)
    assert np.isnan(cm.overdispersion(DOSE + " + C(plate)", salmonella).relative_variance)


def test_weights_repeat_rows(salmonella):
    weights = 1 + np.arange(18) % 4
    weighted = cm.overdispersion(DOSE, salmonella, freq_weights=weights)
    repeated = cm.overdispersion(DOSE, salmonella.loc[salmonella.index.repeat(weights)])
    for name in MEASURES:
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name))


def test_a_row_effect_in_the_formula_does_not_hide_overdispersion(salmonella):
    found = cm.overdispersion(DOSE + " + (1 | id)", salmonella.assign(id=range(18)))
    assert found.pearson_ratio == pytest.approx(4.0989, abs=1e-4)


def test_report(salmonella):
    text = str(cm.overdispersion(DOSE, salmonella))
    for part in (DOSE, "4.099", "16 degrees of freedom", "Score"):
        assert part in text


def test_classical_tests_against_nb2(salmonella):
    tests = cm.overdispersion(DOSE, salmonella).tests
    poisson, nb2 = (cm.fit(DOSE, salmonella, family) for family in ("poisson", "nb2"))
    ratio, wald = 2 * (nb2.llf - poisson.llf), nb2.dispersion / nb2.tidy().std_error.iloc[-1]
    assert_allclose(tests.loc["likelihood_ratio"], [ratio, stats.chi2.sf(ratio, 1) / 2])
    assert_allclose(tests.loc["wald"], [wald, stats.norm.sf(wald)])


@pytest.mark.parametrize(
    ("ratio", "plain", "grouped"),
    [
        (1.2, "poisson", "poisson"),
        (1.5, "negative-binomial", "negative-binomial-mixed"),
        (2.5, "negative-binomial-mixed", "negative-binomial-mixed"),
        (2.51, "negative-binomial-mixed", "caution"),
        (5, "negative-binomial-mixed", "unreliable"),
        (9.99, "caution", "unreliable"),
        (10, "unreliable", "unreliable"),
    ],
)
def test_bands(ratio, plain, grouped):
    assert (band_of(ratio, grouped=False), band_of(ratio, grouped=True)) == (plain, grouped)


@pytest.mark.parametrize(
    ("truth", "random", "phrase"),
    [
        ({"rows": 3000}, "", "Keep the Poisson model"),
        ({"rows": 300, "row_sd": 0.7}, "", 'with cov="robust"'),
        ({"rows": 30_000, "row_sd": 0.2}, "", "real but small"),
        ({"rows": 600, "row_sd": 0.35, "g_sd": 1, "g_size": 4}, " + (1 | g)", "understates"),
        ({"rows": 600, "row_sd": 0.8, "g_sd": 0.5}, " + (1 | g)", "keeping the random terms"),
        ({"rows": 300, "row_sd": 1.5, "mean": 30}, "", "First look for"),
    ],
)
def test_advice(truth, random, phrase):
    advice = cm.overdispersion(FIXED + random, simulate(**truth)).advice
    assert phrase in advice
    assert "100 rows" in advice


def test_advice_when_chance_explains_the_ratio():
    found = cm.overdispersion("y ~ 1", {"y": [2, 7, 4, 9, 3, 5]})
    assert (found.band, found.overdispersed) == ("negative-binomial", False)
    assert "disagree" in found.advice


@pytest.mark.parametrize("rows", [100, 5000])
def test_underdispersion(rows):
    found = cm.overdispersion("y ~ 1", {"y": np.random.default_rng(0).binomial(8, 0.5, rows)})
    assert found.underdispersed
    assert "underdispersed" in found.advice


def test_a_saturated_model_is_refused():
    with pytest.raises(cm.DataError, match="more rows than coefficients"):
        cm.overdispersion("y ~ x", {"y": [1, 3], "x": [0, 1]})
