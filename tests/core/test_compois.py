"""The Conway-Maxwell-Poisson distribution in the core, whose parameter is nu."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from countmix import _core
from support import precise

NUS = [0, 1e-9, 1e-4, 0.02, 0.4, 1, 1.7, 6, 30, 200]
each_table = pytest.mark.parametrize("by_row", [False, True], ids=["one nu", "nu by row"])


def distribution(nu, eta, by_row):
    """With its predictors. By row, the predictor is log(1 / nu)."""
    if not by_row:
        return _core.Distribution("compois", nu), (eta, None, None)
    omega = np.full(len(eta), -np.log(max(nu, 1e-300)))
    return _core.Distribution("compois", None), (eta, None, omega)


def log_pmf(nu, y, eta, by_row):
    model, predictors = distribution(nu, np.full(len(y), eta), by_row)
    return model.log_probabilities(y, predictors, 1)


def rough_sd(nu, mean):
    return np.sqrt(mean * (1 + mean) / (1 + nu * mean))


def likely_counts(nu, mean):
    sd = rough_sd(nu, mean)
    return np.arange(max(np.floor(mean - 12 * sd - 10), 0), mean + 40 * sd + 20)


@each_table
@pytest.mark.parametrize("nu", NUS)
@pytest.mark.parametrize("rough_mean", [1e-8, 0.01, 1, 3, 20, 2e6, 1e10])
def test_probabilities_against_arbitrary_precision(nu, rough_mean, by_row):
    eta, exact_log_pmf = precise.compois(nu, rough_mean)
    mean = np.exp(eta)
    near = mean + rough_sd(nu, mean) * np.array([-3, -1, 0, 1, 5])
    y = np.unique(np.hstack([0, 1, 2, 40, near, 3 * mean]).clip(0).round())
    expected = np.array([exact_log_pmf(count) for count in y])
    # A double holds eta and log y only so well, and the log-probability is steep in them.
    slope = np.abs(y - mean) * mean / rough_sd(nu, mean) ** 2
    allowed = 1e-9 * (1 + np.abs(expected)) + slope * np.spacing(abs(eta))
    assert_allclose((log_pmf(nu, y, eta, by_row) - expected) / allowed, 0, atol=1)


@each_table
@pytest.mark.parametrize("nu", NUS)
def test_the_three_facts_that_define_the_distribution(nu, by_row):
    """Neighbours have the ratio lambda / y^nu, the total is 1, and the mean is the one asked."""
    rng = np.random.default_rng(5)
    # For a large nu, lambda jumps at each whole mean.
    near_steps = np.add.outer([1, 2, 7], [-1e-3, -1e-7, 0, 1e-7, 1e-3]).ravel()
    for mean in np.hstack([np.exp(rng.uniform(-4, 6, 40)), near_steps]):
        y = likely_counts(nu, mean)
        logs = log_pmf(nu, y, np.log(mean), by_row)
        log_lambda = np.diff(logs) + nu * np.log(y[1:])
        pmf, mode = np.exp(logs), np.argmax(logs)
        assert_allclose((log_lambda - log_lambda[mode]) / (1 - logs[1:]), 0, atol=1e-10)
        assert pmf.sum() == pytest.approx(1, abs=1e-9)
        assert pmf @ y == pytest.approx(mean, rel=1e-9)


@each_table
@pytest.mark.parametrize("nu", NUS)
def test_variance(nu, by_row):
    means = np.array([1e-30, 1e-6, 0.3, 1.2, 4.5, 37.3, 900.1])
    expected = []
    for mean in means:
        y = likely_counts(nu, mean)
        expected.append(np.exp(log_pmf(nu, y, np.log(mean), by_row)) @ (y - mean) ** 2)
    model, (_, _, omega) = distribution(nu, means, by_row)
    assert_allclose(model.unwrapped_variances(means, omega), expected, rtol=1e-8)


def test_variance_at_the_ends_of_the_range():
    means = np.array([0, 1e12, 1e40])
    found = [
        _core.Distribution("compois", nu).unwrapped_variances(means, None) for nu in (0, 0.25, 8)
    ]
    assert_allclose(found, [means * (1 + means), means * 4, means / 8], rtol=1e-8)


@each_table
@pytest.mark.parametrize("nu", NUS)
def test_a_zero_at_a_tiny_mean_is_accurate_relatively(nu, by_row):
    """Truncation takes log(1 - P(0)), and log P(0) is -mu (1 + O(mu))."""
    eta = np.linspace(-120, -25, 200)
    model, predictors = distribution(nu, eta, by_row)
    assert_allclose(model.log_probabilities(0 * eta, predictors, 1), -np.exp(eta), rtol=1e-9)


@each_table
@pytest.mark.parametrize("nu", [0.001, 0.3, 2.5, 40])
@pytest.mark.parametrize("mean", [0.4, 3.3, 60.5, 2000.2])
def test_distribution_function(nu, mean, by_row):
    y = likely_counts(nu, mean)
    pmf = np.exp(log_pmf(nu, y, np.log(mean), by_row))
    expected = np.column_stack([np.cumsum(pmf) - pmf, pmf, np.cumsum(pmf[::-1])[::-1] - pmf])
    likely = np.flatnonzero(pmf > 1e-9)
    chosen = likely[:: 1 + len(likely) // 300]
    model, predictors = distribution(nu, np.full(len(chosen), np.log(mean)), by_row)
    assert_allclose(model.split(y[chosen], predictors, 1), expected[chosen], rtol=1e-4, atol=1e-14)


def test_any_predictors_give_a_probability():
    rng = np.random.default_rng(2)
    eta, omega = rng.uniform(-400, 400, 600), rng.uniform(-200, 200, 600)
    eta[::3] = np.log(rng.integers(1, 6, 200))
    y = np.floor(np.exp(rng.uniform(-2, 12, 600)))
    model = _core.Distribution("compois", None)
    assert np.all(model.log_probabilities(y, (eta, None, omega), 1) < 1e-7)
    assert np.isfinite(model.slopes(y, (eta, None, omega), 1)).all()
