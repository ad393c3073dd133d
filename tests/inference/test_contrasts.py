"""Tests of terms and contrasts, against the same model written with other coefficients."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import countmix as cm
from support.simulate import simulate

DATA = simulate(400, row_sd=0.5, g_sd=0.4)
FIT = cm.fit("y ~ f + x1 + I(x2 - 1) + (1 | g)", DATA)


def test_a_difference_is_the_coefficient_under_another_reference():
    other = cm.fit(FIT.formula, DATA.assign(f=DATA.f.cat.reorder_categories(list("cabde"))))
    found = FIT.contrast("f[T.b] - f[T.c]", alpha=0.1).iloc[0]
    expected = [*other.tidy(0.1).iloc[2, 2:], *other.rate_ratios(0.1).iloc[2, :3], other.df.iloc[2]]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    pd.testing.assert_frame_equal(FIT.wald_test_terms()[1:], other.wald_test_terms()[1:], rtol=1e-4)


def test_every_way_to_write_a_contrast():
    weights = {"f[T.b]": 0.5, "f[T.c]": 0.5, "I(x2 - 1)": -2}
    listed = [0, 0.5, 0.5, 0, 0, 0, -2]
    found = FIT.contrast(
        "(f[T.b]+f[T.c])/2-2*I(x2 - 1)",
        ["0.5 * `f[T.b]` + f[T.c] * 5e-1 = I(x2 - 1) * 2"],
        weights,
        pd.Series(weights),
        np.array([listed]),
        {"mine": weights},
    )
    np.testing.assert_allclose(found.estimate, FIT.params @ listed)
    np.testing.assert_allclose(found.std_error**2, listed @ FIT.cov_params() @ listed)
    assert found.index[-1] == "mine"
    assert FIT.contrast("x1 = 1").estimate.item() == pytest.approx(FIT.params["x1"] - 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x1 * x1", "linear"),
        ("x11", "no coefficient 'x11'"),
        ("(x1", "not closed"),
        ("x1 / 0", "not finite"),
        ("x1 - x1", "any weight"),
        ("(" * 500 + "x1", "deeply"),
        ("__import__('os')", "no coefficient"),
    ],
)
def test_bad_contrasts(text, message):
    with pytest.raises(cm.FormulaError, match=message):
        FIT.contrast(text)


@given(st.lists(st.sampled_from([*"+-*/()= 2.", "x1", "f[T.b]"]), max_size=8).map("".join))
def test_what_is_read_is_arithmetic(text):
    with contextlib.suppress(cm.FormulaError):
        estimate = FIT.contrast(text).estimate.item()
        sides = text.replace("f[T.b]", "b").replace("==", "=").split("=")
        values = [eval(s, {"x1": FIT.params["x1"], "b": FIT.params["f[T.b]"]}) for s in sides]
        assert estimate == pytest.approx(values[0] - sum(values[1:]))


@pytest.mark.parametrize("family", ["nb2", "quasipoisson"])
def test_terms(family):
    fit = cm.fit("y ~ x1 + f", DATA, family, inference="asymptotic")
    table, beta = fit.wald_test_terms(), fit.params[2:]
    chi2 = beta @ np.linalg.solve(fit.cov_params().iloc[2:, 2:], beta)
    pvalue = stats.chi2.sf(chi2, 4) if family == "nb2" else stats.f.sf(chi2 / 4, 4, fit.df_resid)
    assert table.df.tolist() == [1, 1, 4]
    np.testing.assert_allclose(table.pvalue[1:], [fit.pvalues["x1"], pvalue])


def test_a_wide_factor_is_tested_by_its_whole_covariance():
    fit = cm.fit("y ~ x1 + C(k) + f", simulate(3000, row_sd=0.4, k_sd=0.1), inference="asymptotic")
    for term, chosen in (("C(k)", slice(2, 101)), ("f", slice(101, None))):
        beta, covariance = fit.params[chosen], fit.cov_params().iloc[chosen, chosen]
        expected = beta @ np.linalg.solve(covariance, beta)
        assert fit.wald_test_terms().statistic[term] == pytest.approx(expected)


def test_what_cannot_be_estimated_is_nan():
    data = DATA.assign(twice=2 * DATA.x1, y=DATA.y * (DATA.f != "a"))
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ x1 + twice + f", data)
    found = fit.contrast("x1", "1e-9 * twice", "f[T.b]", "x1 + 2 * twice", "f[T.c] - f[T.b]")
    assert found[:3].isna().all(axis=None)
    rest = cm.fit("y ~ x1 + f", data[data.f != "a"].astype({"f": str}))
    np.testing.assert_allclose(found.estimate[3:], rest.params[1:3], rtol=1e-4)
    np.testing.assert_allclose(found.std_error[3:], rest.bse[1:3], rtol=1e-4)
    assert fit.wald_test_terms().pvalue.isna().tolist() == [True, False, True, True]


def test_a_coefficient_that_ran_off_gives_no_contrast():
    """The generalized Poisson likelihood levels off, and here is highest at an infinite slope."""
    data = {
        "y": [0, 0, 5, 2, 6, 3, 87, 7, 8, 4, 2, 1, 0, 146],
        "x": [-1.1, -1.1, -0.8, 0.8, -1, -1, -0.4, 1.4, -0.9, -0.7, 0.2, 0.1, 0.4, -0.6],
        "f": list("ab") * 7,
    }
    with pytest.warns(cm.FitWarning, match="levels off"):
        fit = cm.fit("y ~ x + f", data, "genpoisson")
    found = fit.contrast(*fit.params.index)
    assert fit.params.isna().tolist() == [True, True, False]
    np.testing.assert_allclose(found.estimate, fit.params)
    np.testing.assert_allclose(found.std_error, fit.bse)
