"""Prediction intervals, against differences of `predict`, dense algebra and simulation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countmix as cm
from countmix import _core
from countmix.formula.parts import Role
from countmix.model.distribution import Linear
from countmix.predict.mixed_counts import MixedCounts
from support import densities
from support.modes import means_at_modes, moved
from support.simulate import simulate

Z = stats.norm.ppf(0.975)


def log_errors(interval):
    return np.log(interval.upper / interval.lower).to_numpy() / (2 * Z)


@pytest.mark.parametrize("kind", ["conditional", "marginal", "typical", "zero"])
def test_the_delta_method_covers_every_parameter(kind):
    data = simulate(400, row_sd=0.4, g_sd=0.6, slope_sd=0.4, zero_share=0.2, mean=4)
    fit = cm.fit("y ~ x1 + f + (1 + x1 | g)", data, zero_inflation="x2", inference="asymptotic")
    new, fitted = data[:5].assign(g=-1), fit._fitted

    def link(step):
        return cm.Fit(moved(fitted, step)).predict(new, kind, "link", row_effect="normal")

    slopes = [(link(1e-4 * r) - link(-1e-4 * r)) / 2e-4 for r in fitted.estimates.root.T.toarray()]
    upper = link(0) + Z * np.linalg.norm(slopes, axis=0)
    expected = stats.logistic.cdf(upper) if kind == "zero" else np.exp(upper)
    found = fit.predict_interval(new, kind, row_effect="normal")
    np.testing.assert_allclose(found.upper, expected, rtol=1e-6)


@pytest.mark.parametrize("nested", [False, True])
def test_known_clusters_against_the_joint_information(nested):
    data = simulate(2000, g_sd=0.6, h_sd=0.6, g_size=20, h_size=60, nested=nested, mean=8)
    fit = cm.fit("y ~ x1 + (1 | g) + (1 | h)", data, "poisson")
    new = data[:20].assign(h=np.r_[data.h[:10], data.h[20:30]])

    def design(rows):
        levels = [rows[[g]].to_numpy() == fit.random_effects[g].index.to_numpy() for g in "gh"]
        return np.column_stack([np.ones(len(rows)), rows.x1, *levels])

    prior = [np.full(len(fit.random_effects[g]), fit.sd[g] ** -2) for g in "gh"]
    information = design(data).T * means_at_modes(fit, data).to_numpy() @ design(data)
    covariance = np.linalg.inv(information + np.diag(np.concatenate([[0, 0], *prior])))
    held_sds = np.sqrt(np.sum(design(new) @ covariance * design(new), axis=1))
    ratio = log_errors(fit.predict_interval(new)) / held_sds
    assert 0.999 < ratio.min() < ratio.max() < 1.06  # the sds' own uncertainty adds a little


def test_a_shifted_column_changes_nothing():
    data = simulate(300, row_sd=0.5, g_sd=0.5)
    shifted = data.assign(x1=data.x1 + 1e8)
    for kind in ("conditional", "marginal"):
        plain, far = (
            cm.fit("y ~ x1 + (1 | g)", d).predict_interval(kind=kind) for d in (data, shifted)
        )
        pd.testing.assert_frame_equal(plain, far, rtol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "olre", "nb2", "nb1", "genpoisson"])
@pytest.mark.parametrize("mean", [3, 400])
def test_counts_have_the_quantiles_of_simulated_ones(family, mean):
    data = simulate(3000, row_sd=0.3, g_sd=0.6, zero_share=0.05, mean=mean)
    fit = cm.fit("y ~ 1 + (1 | g)", data, family, zero_inflation="1")
    found = fit.predict_interval(data[:1], "marginal", "count", alpha=0.4).iloc[0]
    counts = fit.simulate(100, seed=1)
    for limit, level in ((found.lower, 0.2), (found.upper, 0.8)):
        assert np.mean(counts < limit) - 0.006 < level < np.mean(counts <= limit) + 0.006


def test_a_poisson_count_is_poisson_lognormal():
    data = simulate(100, mean=50)
    fit = cm.fit("y ~ x1", data, "poisson")
    new = pd.DataFrame({"x1": [-20.0, -3, 0, 5, 12]})
    counts = cm.poisson_lognormal(fit.predict(new), log_errors(fit.predict_interval(new)))
    found = fit.predict_interval(new, of="count")
    np.testing.assert_array_equal([found.lower, found.upper], counts.ppf([[0.025], [0.975]]))


@pytest.mark.parametrize("alpha", [0.05, 1e-4])
@pytest.mark.parametrize("sd", [1e-4, 0.01, 0.08, 0.6, 2.5])
def test_every_rule_of_the_mixture_matches_the_poisson_lognormal(sd, alpha):
    """A normal log rate and a row effect add their variances."""
    eta = np.log([0.02, 0.7, 5, 22, 40, 150, 5000, 1e8])
    sds, furthest = np.full(len(eta), sd), stats.norm.isf(alpha / 2)
    for family, variance in (("poisson", 0), ("olre", 0.01), ("olre", 0.5)):
        exact = cm.poisson_lognormal(np.exp(eta), np.sqrt(sd**2 + variance))
        for level in (alpha / 2, 1 - alpha / 2):
            mixed = MixedCounts(_core.Distribution(family, variance), furthest, 1)
            k = mixed.quantiles(Linear(eta), sds, np.full(len(eta), level))
            assert np.all(exact.cdf(k - 1) < level + 5e-4 * alpha)
            assert np.all(exact.cdf(k) > level - 5e-4 * alpha)


@pytest.mark.parametrize(
    ("family", "phi"), [("nb2", 0.02), ("nb1", 30), ("genpoisson", 0.002), ("genpoisson", 0.3)]
)
def test_mixtures_of_other_families_match_a_fine_grid(family, phi):
    z = np.linspace(-7, 7, 1401)
    for k, sd in product([0, 3, 60, 1000], [0.02, 0.3, 1.5]):
        eta = np.log(k + 1) - sd
        pmf = np.exp(densities.log_pmf(family, phi, np.arange(k + 1)[:, None], eta + sd * z))
        cdf = np.cumsum(np.append(0, pmf @ stats.norm.pdf(z) / 100))
        found = MixedCounts(_core.Distribution(family, phi), Z, 1).around(
            np.array([k], float), Linear(np.array([eta], float)), np.array([sd], float)
        )
        np.testing.assert_allclose(np.ravel(found), cdf[-2:], atol=1e-4)


def test_a_known_cluster_with_slopes_matches_the_joint_calculation():
    data = simulate(300, g_sd=0.6, slope_sd=0.4, mean=5)
    fitted = cm.fit("y ~ x1 + (1 + x1 | g)", data, "nb2")._fitted
    rows = fitted.encoding.encode(data[:9].assign(g=[-1, *data.g[20:28]]))
    alone = fitted.posterior.effect_variances(rows, Role.COUNT)
    joint = fitted.posterior.model.effect_variances([rows.groupings[0].by_row()], Role.COUNT, 1)
    np.testing.assert_allclose(alone, joint, rtol=1e-6)


def test_new_counts_of_known_clusters_are_covered():
    data = simulate(4000, row_sd=0.2, g_sd=1.0, g_size=6, mean=200)
    fit = cm.fit("y ~ x1 + x2 + x3 + f + (1 | g)", data[:2000])
    found = fit.predict_interval(data[2000:], of="count", alpha=0.1)
    assert data.y[2000:].between(found.lower, found.upper).mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("of", ["mean", "count"])
def test_rows_keep_their_places(of):
    data = simulate(100, row_sd=0.5).assign(t=2.0)
    fit = cm.fit("y ~ x1", data, "quasipoisson", exposure="t")
    new = pd.DataFrame({"x1": [0, np.nan, 0], "t": [1, 1, 0]}, index=list("abc"))
    found = fit.predict_interval(new, of=of)
    assert found.lower["a"] < found["mean"]["a"] < found.upper["a"]
    assert found.loc["b"].isna().all()
    assert found.loc["c"].tolist() == [0, 0, 0]


def test_a_separated_row_has_limits_around_its_mean_of_zero():
    data = {"y": [3, 5, 4, 6, 0, 0, 0], "f": list("aaaabbb")}
    with pytest.warns(cm.FitWarning, match="Separation"):
        fit = cm.fit("y ~ f", data, "poisson")
    for found in (fit.predict_interval(), fit.predict_interval(data)):
        assert found.iloc[-1].tolist() == [0, 0, np.inf]
        assert found.upper[0] == pytest.approx(4.5 * np.exp(Z / 18**0.5))


@pytest.mark.parametrize("of", ["mean", "count"])
def test_clusters_without_variance_need_no_training_rows(of, tmp_path):
    data = {"y": [2, 5, 3, 4] * 6, "g": np.repeat(range(6), 4)}
    cm.fit("y ~ (1 | g)", data, "poisson", inference="asymptotic").save(tmp_path / "fit.json")
    found = cm.load(tmp_path / "fit.json").predict_interval(data, of=of)
    pd.testing.assert_frame_equal(found, cm.fit("y ~ 1", data, "poisson").predict_interval(of=of))
