"""The classical measures and the score test, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import xlogy

import countmix as cm

DOSE = "y ~ log(dose + 10)"
MEASURES = ("pearson_chi2", "df_resid", "deviance_ratio", "relative_variance", "score")


@pytest.mark.parametrize("formula", ["y ~ lbase + trt", "y ~ lbase + trt + (1 | subject)"])
def test_definitions(epil, formula):
    found = cm.overdispersion(formula, epil)
    y, m, df = epil.y, cm.fit(formula, epil, "poisson").fittedvalues, len(epil) - 3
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
