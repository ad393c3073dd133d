"""Likelihoods that rise along a ridge to the edge of the range in which they can be computed."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import countmix as cm
from countmix import _core
from support.random_counts import draw_compois


def quiet_fit(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        return cm.fit(*arguments, **options)


def two_point_loglik(data, intercept, sd):
    """With no dispersion, a count within 1 of its mean has the probability 1 - |y - mean|."""
    effects = np.linspace(-7, 7, 20_001)
    weights = stats.norm.pdf(effects) * (effects[1] - effects[0])
    means = np.exp(intercept + sd * effects)
    total = 0.0
    for _, counts in data.groupby("g").y:
        chances = np.maximum(1 - np.abs(counts.to_numpy()[:, None] - means), 0)
        total += np.log(chances.prod(axis=0) @ weights)
    return total


def test_clusters_with_no_dispersion_end_just_short_of_the_limit():
    counts = [[0, 0, 0, 0], [1, 1, 1, 1], [1, 1, 1, 0], [2, 2, 2, 2], [0, 0, 0, 0], [1, 1, 1, 2]]
    data = pd.DataFrame({"y": np.ravel(counts), "g": np.repeat(np.arange(6), 4)})
    fit = cm.fit("y ~ 1 + (1 | g)", data, "compois")
    limit = optimize.minimize(lambda at: -two_point_loglik(data, *at), [0, 1], method="Nelder-Mead")
    assert (fit.status, fit.dispersion) == ("boundary", 0)
    assert -limit.fun - 0.01 < fit.llf < -limit.fun + 1e-4
    assert_allclose([fit.params.iloc[0], fit.sd["g"]], limit.x, atol=0.01)
    assert any("stops just short" in note for note in fit.notes)


def test_large_counts_carry_a_precision_past_the_edges_that_small_ones_set():
    rng = np.random.default_rng(3)
    g, x = np.arange(120) % 6, np.linspace(-1, 6, 120)
    y = draw_compois(rng, np.exp(x + rng.normal(0, 0.3, 6)[g]), np.full(120, 1 / 60))
    fit = cm.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, "compois", inference="asymptotic")
    assert fit.status == "converged"
    assert 1 / 90 < fit.dispersion < 1 / 40
    # Each cluster's rate is all but known, so the intercept has the error of a mean of six.
    assert fit._fitted.estimates.standard_errors[0] == pytest.approx(fit.sd["g"] / 6**0.5, rel=0.01)


def test_an_sd_that_runs_off_in_the_zero_part_is_named():
    rng = np.random.default_rng(0)
    g = np.arange(60) % 10
    data = pd.DataFrame({"y": (1 + rng.poisson(3, 60)) * (g < 6), "g": g})
    with pytest.warns(cm.FitWarning) as caught:
        fit = cm.fit("y ~ 1", data, "poisson", hurdle="1 + (1 | g)")
    assert fit.status == "separation"
    assert any("too large to integrate: zero: g" in str(w.message) for w in caught)
    assert fit.sd_conf_int().isna().all(axis=None)
    # In the limit, each cluster is one toss of a coin.
    positive = cm.fit("y ~ 1", data[data.y > 0], "poisson", truncated=True)
    limit = positive.llf + 6 * np.log(0.6) + 4 * np.log(0.4)
    assert limit - 0.1 < fit.llf < limit
    assert_allclose([fit.params, fit.bse], [positive.params, positive.bse], rtol=1e-5)


@pytest.mark.parametrize("log_rate", [-30, -60, -99])
def test_truncated_nb1_has_the_curvature_of_the_logarithmic_series_at_a_tiny_rate(log_rate):
    y, alpha, step = np.array([1, 1, 2, 5, 3, 1]), 1.7, 1e-3
    fitted = quiet_fit("y ~ 1", pd.DataFrame({"y": y}), "nb1", truncated=True)._fitted
    rows, settings = fitted.sample.core_rows(1), fitted.integration.core()
    hessian = _core.derivatives(rows, settings, np.array([log_rate, alpha]), 1)[2]
    near = [stats.logser.logpmf(y, a / (1 + a)).sum() for a in alpha + step * np.array([-1, 0, 1])]
    assert hessian[1, 1] == pytest.approx(np.diff(near, 2)[0] / step**2, rel=1e-4)


def two_levels(seed, rows=120):
    rng = np.random.default_rng(seed)
    b = np.arange(rows) % 2.0
    y = rng.negative_binomial(0.6, 0.6 / (0.6 + 1.5), rows)
    return pd.DataFrame({"y": y, "b": b}).query("y > 0")


@pytest.mark.parametrize("family", ["nb2", "genpoisson"])
@pytest.mark.parametrize("part", ["count", "dispersion"])
def test_a_truncated_level_follows_a_wide_offset_along_its_ridge(family, part):
    """The level b = 1 is then at its limit, which a far smaller offset all but reaches."""
    data = two_levels(1)

    def held_at(size):
        held = data.assign(held=size * data.b)
        if part == "count":
            return quiet_fit("y ~ offset(-held)", held, family, truncated=True, dispersion="b")
        return quiet_fit("y ~ b", held, family, truncated=True, dispersion="offset(held)")

    near = held_at(9).llf
    assert_allclose([held_at(size).llf for size in (15, 25, 40)], near, atol=2e-3)


def test_truncated_nb1_finds_the_slope_that_sets_its_largest_counts_apart():
    """The other rows' rates vanish, which leaves them the logarithmic series."""
    small = [1, 3, 1, 2, 1, 1, 4, 1, 2, 1, 5, 1, 2, 1, 1, 3, 1, 2, 1, 1]
    data = pd.DataFrame({"y": [*small, 9], "x": [*np.linspace(-2, 2, 20), 2.1]})
    fit = quiet_fit("y ~ x", data, "nb1", truncated=True)

    def loss(logs):
        alpha, rate = np.exp(logs)
        last = stats.nbinom(rate / alpha, 1 / (1 + alpha))
        others = stats.logser.logpmf(small, alpha / (1 + alpha)).sum()
        return -(others + last.logpmf(9) - last.logsf(0))

    assert fit.llf > -optimize.minimize(loss, [0.5, 2]).fun - 1e-5


@pytest.mark.parametrize("size", [-21.0, -75.0, 21.0])
def test_a_wide_offset_does_not_start_compois_at_no_dispersion(size):
    """The counts spread too far for this family, so both levels are geometric."""
    data = two_levels(2).assign(y=lambda d: d.y**2 - 1, held=lambda d: size * d.b)
    fit = quiet_fit("y ~ 1", data, "compois", dispersion="offset(held)")
    geometric = stats.geom.logpmf(data.y + 1, 1 / (1 + data.y.mean())).sum()
    assert fit.llf == pytest.approx(geometric, abs=1e-5)


@pytest.mark.parametrize("family", ["nb2", "genpoisson"])
def test_a_profile_along_a_ridge_that_no_test_rejects_has_no_limit(family):
    data = two_levels(9, rows=60)
    options = {"truncated": True, "dispersion": "b"}
    fit = quiet_fit("y ~ b", data, family, **options)
    # At the end of the ridge, the level b = 1 has a distribution of one parameter.
    y = data.y[data.b == 1]

    def loglik_at_end(logit):
        p = special.expit(logit)
        if family == "nb2":
            return stats.logser.logpmf(y, p).sum()
        return ((y - 1) * np.log(p * y) - p * y - special.gammaln(y + 1)).sum()  # Borel

    end = -optimize.minimize_scalar(lambda logit: -loglik_at_end(logit), (-1, 1)).fun
    other = quiet_fit("y ~ 1", data[data.b == 0], family, truncated=True).llf
    assert fit.llf - (end + other) < 1.9
    assert fit.conf_int(method="profile").loc["b"].iloc[0] == -np.inf
    assert fit.conf_int(method="profile", component="dispersion").loc["b"].iloc[1] == np.inf
