"""A single row's log-probability against arbitrary-precision arithmetic."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from countmix import _core
from support import precise
from support import rows as core_rows

TOLERANCE = {"atol": 1e-9, "rtol": 1e-9}
SDS = [0, 1e-4, 0.1, 0.8, 1.5, 2.5, 4]
ROWS = list(product([0, 1, 2, 7, 60, 3000, 10**6], [-9, -3, 0, 3, 9]))


def exact(rows, sd):
    return [precise.poisson_lognormal_log_pmf(y, eta, sd) for y, eta in rows]


@pytest.mark.parametrize("sd", SDS)
def test_distribution(sd):
    found = [cm.poisson_lognormal(np.exp(eta), sd).logpmf(y) for y, eta in ROWS]
    assert_allclose(found, exact(ROWS, sd), **TOLERANCE)


@settings(max_examples=60)
@given(
    y=st.integers(0, 30) | st.integers(0, 10**6),
    eta=st.floats(-9, 9),
    sd=st.floats(1e-3, 4),
)
def test_distribution_between_grid_points(y, eta, sd):
    found = cm.poisson_lognormal(np.exp(eta), sd).logpmf(y)
    assert_allclose(found, precise.poisson_lognormal_log_pmf(y, eta, sd), **TOLERANCE)


def log_pmf_by_row(y, eta, sd):
    return _core.Distribution("olre", None).log_probabilities(y, (eta, None, np.log(sd)), 1)


@pytest.mark.parametrize("sd", SDS)
def test_a_variance_for_each_row(sd):
    y, eta = np.array(ROWS, float).T.copy()
    found = log_pmf_by_row(y, eta, np.full(len(y), max(sd, 1e-300)))
    assert_allclose(found, exact(ROWS, sd), **TOLERANCE)


@pytest.mark.parametrize("sd", np.geomspace(1e-11, 3000, 23))
def test_the_table_in_two_variables_agrees_with_that_in_one(sd):
    rng = np.random.default_rng(3)
    y, eta = np.floor(np.exp(rng.uniform(-3, 14, 300))), rng.uniform(-12, 12, 300)
    sds = np.full(len(y), sd)
    assert_allclose(log_pmf_by_row(y, eta, sds), core_rows.log_pmf("olre", sd**2, y, eta), 1e-11)
    by_row = _core.Distribution("olre", None).slopes(y, (eta, None, np.log(sds)), 1)
    shared = _core.Distribution("olre", sd**2).slopes(y, (eta, None, None), 1)
    assert_allclose(by_row, shared * [1, 1, 2 * sd**2], **TOLERANCE)


@pytest.mark.parametrize("sd", [1e-6, 0.3, 1, 2.5, 4, 7, 20])
def test_a_zero_at_a_tiny_rate_is_accurate_relatively(sd):
    """Truncation takes log(1 - P(0))."""
    eta, step = np.linspace(-60, -4, 40), 0.005
    z = np.arange(-10, 20, step)
    positive = -np.expm1(-np.exp(eta[:, None] + sd * z)) @ stats.norm.pdf(z) * step
    expected, y = np.log1p(-positive), np.zeros(len(eta))
    assert_allclose(core_rows.log_pmf("olre", sd**2, y, eta), expected, rtol=1e-10)
    assert_allclose(log_pmf_by_row(y, eta, np.full(len(y), sd)), expected, rtol=1e-9)


# Few rows are integrated directly, and many are read from a table.
@pytest.mark.parametrize("copies", [1, 5000])
def test_model_likelihood(copies):
    other = (1, 0.5)  # a model needs a positive count and a predictor that is not all zero
    found = []
    for row in ROWS:
        y, eta = np.transpose([other, *[row] * copies])
        model = cm.Model("y ~ 0 + eta", {"y": y, "eta": eta})
        totals = [model.loglike(pd.Series({"eta": 1.0}), sd=pd.Series({"olre": s})) for s in SDS]
        found.append((np.array(totals) - [exact([other], sd)[0] for sd in SDS]) / copies)
    assert_allclose(np.transpose(found), [exact(ROWS, sd) for sd in SDS], **TOLERANCE)


@pytest.mark.parametrize(
    ("family", "phi"),
    [("poisson", 0), *product(["nb2", "nb1", "genpoisson"], [0, 1e-12, 1e-8, 1e-4, 0.03, 1, 1e3])],
)
def test_closed_form_families(family, phi):
    rows = [
        (y, np.log(mean))
        for y in [0, 1, 2, 9, 16, 130, 1e4, 1e7, 1e10]
        # The hardest mean is close to the count, where the largest terms cancel.
        for mean in [1e-4, 1, 40, 1e6, 1e10, (y + 1) / 2, y + np.sqrt(y) + 0.5, 3 * y + 1]
    ]
    y, eta = np.array(rows).T.copy()
    expected = [precise.log_pmf(family, phi, *row) for row in rows]
    assert_allclose(core_rows.log_pmf(family, phi, y, eta), expected, **TOLERANCE)


@pytest.mark.parametrize("alpha", [0, 1e-9, 1e-3, 0.7, 9999, 10_001, 1e12])
def test_nb2_on_both_sides_of_the_limits_of_its_short_product(alpha):
    y = np.arange(40.0)
    expected = [precise.log_pmf("nb2", alpha, count, 1.0) for count in y]
    assert_allclose(core_rows.log_pmf("nb2", alpha, y, np.ones(40)), expected, atol=1e-12, rtol=0)
