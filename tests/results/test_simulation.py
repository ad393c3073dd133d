"""Simulated counts follow the fitted model."""

import numpy as np
import pytest
from scipy import stats

import countmix as cm
from countmix import _core
from countmix.families import FAMILIES
from countmix.predict.simulation import expanded
from support import rows as core_rows
from support.modes import means_at_modes
from support.simulate import simulate


@pytest.mark.parametrize("family", ["poisson", "olre", "nb2", "nb1", "genpoisson"])
@pytest.mark.parametrize("zero", [None, "1"])
def test_counts_follow_the_probability_function(family, zero):
    data = simulate(2000, row_sd=0.5, mean=4, zero_share=0.3 if zero else 0)
    fit = cm.fit("y ~ 1", data, family, zero_inflation=zero)
    counts = fit.simulate(50, seed=1).astype(int).ravel()
    k = np.arange(9.0)
    pmf = np.exp(core_rows.log_pmf(family, fit._fitted.phi, k, np.full(9, fit.params.iloc[0])))
    share = fit.predict(kind="zero").iloc[0]
    pmf = (1 - share) * pmf + share * (k == 0)
    expected = np.append(pmf, 1 - pmf.sum()) * len(counts)
    assert stats.chisquare(np.bincount(np.minimum(counts, 9)), expected).pvalue > 1e-3


@pytest.mark.parametrize("mean", [0.01, 0.8, 6, 300, 5000])
@pytest.mark.parametrize("phi", [1e-6, 0.003, 0.2, 5])
def test_generalized_poisson_counts_follow_the_distribution(phi, mean):
    """Uniform within each count's step of the distribution function, which no sampler enters."""
    rng, size = np.random.default_rng(1), 30_000
    means = mean * rng.uniform(0.5, 2, size)
    y = FAMILIES["genpoisson"].draw(means, phi, rng)
    below, at, _ = core_rows.split("genpoisson", phi, y, np.log(means)).T
    edges = [0, 0.001, 0.01, *np.arange(1, 10) / 10, 0.99, 0.999, 1]
    seen = np.histogram((below + at * rng.random(size)).clip(0, 1), edges)[0]
    assert stats.chisquare(seen, size * np.diff(edges)).pvalue > 1e-3


@pytest.mark.parametrize("share", [0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.9999, 1 - 1e-8])
def test_the_generalized_poisson_envelope_covers_every_count(share):
    """The bound of cpp/statistics/genpoisson_draws.hpp, where `share` is called l."""
    t = np.geomspace(1e-8, 1e4, 200)[:, None, None]
    k = np.union1d(np.arange(1, 40), np.geomspace(40, 1e8, 100).round())[:, None]
    mean, y = t + share * k, k - np.array([1 - 1e-9, 0.75, 0.5, 0.25, 0])
    s, root = np.sqrt(y), np.sqrt(t + share * y)
    slope = (t + share * (1 - share) * y) / (root + share * s) / (2 * s * root)  # dw / dy
    proposal = np.log(slope) + stats.norm.logpdf(s - root, scale=0.5**0.5)
    bound = np.log(2 * 2**0.5 / (1 + np.sqrt(1 - share)))
    assert np.max(np.log(t / mean) + stats.poisson.logpmf(k, mean) - proposal) < bound + 1e-6


def test_generalized_poisson_counts_at_the_ends_of_the_range():
    draw, rng = FAMILIES["genpoisson"].draw, np.random.default_rng(1)
    assert not draw(np.zeros(100), 0.5, rng).any()
    assert draw(np.full(4000, 1e12), 1e-14, rng).std() == pytest.approx(1.01e6, rel=0.05)
    # However large the mean is, a zero keeps the probability exp(-1 / phi).
    zeros = draw(np.full(20_000, 2.0**53), 2, rng) == 0
    assert zeros.mean() == pytest.approx(np.exp(-0.5), abs=0.015)
    with pytest.raises(ValueError, match="out of range"):
        draw(np.array([np.nan]), 0.5, rng)


@pytest.mark.parametrize("y", [[2, 30, 11, 6, 21] * 20, [10, 12, 14, 9, 15] * 20])
def test_quasi_poisson_counts_have_its_two_moments(y):
    fit = cm.fit("y ~ 1", {"y": y}, "quasipoisson")
    counts = fit.simulate(1000, seed=1)
    assert counts.mean() == pytest.approx(np.mean(y), rel=0.01)
    assert counts.var() == pytest.approx(fit.dispersion * np.mean(y), rel=0.05)


@pytest.mark.parametrize("keep", [False, True])
def test_means_are_those_of_the_model(keep):
    data = simulate(300, row_sd=0.4, g_sd=0.6, slope_sd=0.3, h_sd=0.4, h_size=30)
    fit = cm.fit("y ~ x1 + (1 + x1 | g) + (1 | h)", data)
    counts = fit.simulate(3000, seed=1, keep_clusters=keep)
    means = means_at_modes(fit, data) if keep else fit.predict(kind="marginal", row_effect="normal")
    z = (counts.mean(axis=1) - means) / stats.sem(counts, axis=1)
    assert np.abs(z).max() < 4.5


def test_rows_keep_their_places_and_a_seed_repeats():
    data = simulate(50).astype({"y": float})
    data.loc[3, "y"] = np.nan
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ x1", data)
    counts = fit.simulate(4, seed=2)
    assert counts.shape == (50, 4)
    assert np.flatnonzero(np.isnan(counts).any(axis=1)).tolist() == [3]
    np.testing.assert_array_equal(counts, fit.simulate(4, seed=2))
    with pytest.raises(ValueError, match="whole number"):
        fit.simulate(0)


def test_expanding_weights_keeps_the_likelihood():
    data = simulate(100, g_sd=0.5, zero_share=0.3).assign(w=np.arange(100) % 3 + 1)
    fit = cm.fit("y ~ x1 + f + (1 | g)", data, "nb2", freq_weights="w", zero_inflation="1")
    fitted = fit._fitted
    rows = expanded(fitted.training).core_rows(1)
    loglik = _core.loglik(rows, fitted.integration.core(), fitted.estimates.theta, 1)
    assert loglik == pytest.approx(fit.llf, abs=1e-6)
