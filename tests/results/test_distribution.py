"""`poisson_lognormal` behaves as a frozen distribution of scipy.stats does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import countmix as cm
from support.densities import log_pmf


@pytest.mark.parametrize("method", ["logpmf", "pmf", "cdf", "sf"])
def test_without_spread_it_is_scipys_poisson(method):
    k, rate = np.array([[-1], [0], [0.5], [3], [40], [np.nan]]), [0, 0.2, 7]
    expected = getattr(stats.poisson(rate), method)(k)
    assert_allclose(getattr(cm.poisson_lognormal(rate, 0), method)(k), expected, rtol=1e-9)


def test_edges():
    counts, q = cm.poisson_lognormal(3, 0), [-0.1, 0, 0.01, 0.5, 0.999, 1, 1.1, np.nan]
    assert_array_equal(counts.ppf(q), stats.poisson(3).ppf(q))
    assert (counts.pmf(np.inf), counts.cdf(np.inf), counts.sf(np.inf)) == (0, 1, 0)
    assert counts.pmf([]).shape == (0,)
    assert all(np.isscalar(f(1)) for f in (counts.logpmf, counts.cdf, counts.sf, counts.ppf))


def test_broadcasting_over_sd():
    k, rate, sd = np.arange(4)[:, None, None], np.array([[0.5], [3.0]]), np.array([0.6, 0.2, 0.6])
    expected = log_pmf("olre", sd**2, k, np.log(rate))
    assert_allclose(cm.poisson_lognormal(rate, sd).logpmf(k), expected, rtol=1e-8)


def test_tails_are_sums_of_probabilities():
    counts, k = cm.poisson_lognormal(4, 0.4), np.arange(1000)
    assert_allclose(counts.cdf(k[:150]), np.cumsum(counts.pmf(k))[:150], rtol=1e-8)
    assert_allclose(counts.sf(k[:150]), np.cumsum(counts.pmf(k)[::-1])[::-1][1:151], rtol=1e-7)


@settings(max_examples=40)
@given(st.floats(-5, 10), st.floats(0, 2.5), st.floats(1e-6, 1 - 1e-6))
def test_ppf_inverts_cdf(log_rate, sd, q):
    counts = cm.poisson_lognormal(np.exp(log_rate), sd)
    k = counts.ppf(q)
    assert counts.cdf(k - 1) < q <= counts.cdf(k)


def test_random_counts():
    counts = cm.poisson_lognormal([2, 30], 0.5)
    draws = counts.rvs((50_000, 2), random_state=1)
    assert_allclose(draws.mean(axis=0), counts.mean(), rtol=0.02)
    assert_allclose(draws.std(axis=0), counts.std(), rtol=0.03)
    assert_array_equal(counts.rvs(random_state=2), counts.rvs(2, random_state=2))


@pytest.mark.parametrize(("rate", "sd", "name"), [(-1, 1, "rate"), (1, [1, np.nan], "sd")])
def test_bad_parameters(rate, sd, name):
    with pytest.raises(ValueError, match=f"{name} must be finite and not negative"):
        cm.poisson_lognormal(rate, sd)
