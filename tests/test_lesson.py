"""The worked examples of a lesson on observation-level random effects, to its printed digits."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013

import countmix as cm
from countmix.output.report.summary import explain_row_effect


@pytest.mark.parametrize(
    ("rate", "variance", "mean", "extra", "total", "tolerance"),
    [(2.0, 0.25, 2.266, 1.459, 3.725, 5e-4), (1.5, 0.16, 1.6249, 0.4581, 2.0831, 5e-5)],
)
def test_marginal_moments(rate, variance, mean, extra, total, tolerance):
    counts = cm.poisson_lognormal(rate, np.sqrt(variance))
    found = counts.mean(), counts.var() - counts.mean(), counts.var()
    assert found == approx((mean, extra, total), abs=tolerance)
    k = np.arange(200)
    assert counts.pmf(k) @ (k - counts.mean()) ** 2 == approx(total, abs=tolerance)


def test_zero_variance_is_poisson():
    assert cm.poisson_lognormal(2, 0).pmf(3) == approx(np.exp(-2) * 8 / 6)


def population_fit(ratio):
    """Counts weighted by their probabilities, so that the fit recovers the true parameters."""
    rows = pd.DataFrame([(y, x, 2.0) for x in (0, 1) for y in range(30)], columns=["y", "x", "t"])
    rows["n"] = np.round(1e7 * cm.poisson_lognormal(2 * 1.2 * ratio**rows.x, 0.3).pmf(rows.y))
    return cm.fit("y ~ x", rows[rows.n > 0], exposure="t", freq_weights="n")


def test_exposure_and_a_binary_predictor():
    fit, new = population_fit(0.75), {"x": [0, 1], "t": [2, 2]}
    assert fit.sd["olre"] ** 2 == approx(0.09, abs=5e-5)
    assert list(fit.predict(new, "typical")) == approx([2.4, 1.8], abs=5e-4)
    assert list(fit.predict(new, "marginal")) == approx([2.510, 1.883], abs=5e-4)


@pytest.mark.parametrize("ratio", [0.75, 0.8])
def test_conditional_and_marginal_rate_ratios_agree(ratio):
    fit = population_fit(ratio)
    untreated, treated = fit.predict({"x": [0, 1], "t": [1, 1]}, "marginal")
    assert [fit.rate_ratios().rate_ratio["x"], treated / untreated] == approx([ratio] * 2, abs=5e-5)


def test_the_summary_explains_the_row_effect():
    assert "by 1.350, and one sd below by 0.7408" in explain_row_effect(0.09, 2.0)
    moments = explain_row_effect(0.25, 2 * np.exp(0.125))
    assert "count of 2.266, row effects add 1.459" in moments
    assert "making it 3.725" in moments
