"""Predictions for known clusters, against posterior means found on a grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import countmix as cm
from support.densities import log_pmf, normal_log_pdf
from support.modes import moved
from support.simulate import simulate

GRID = np.linspace(-7, 7, 141)


def rates(fit, rows):
    return fit.params["Intercept"] + fit.params["x1"] * rows.x1.to_numpy()


def zero_share(fit):
    return 0 if fit.zero_params is None else fit.predict(kind="zero").iloc[0]


def loglik(fit, rows, shift):
    """Of the rows together, for shifts of their log rates, whose last axis is over the rows."""
    phi, y = fit.sd["olre"] ** 2 if "olre" in fit.sd else fit.dispersion, rows.y.to_numpy()
    counted = np.exp(log_pmf(fit.family, phi, y, rates(fit, rows) + shift))
    return np.log((1 - zero_share(fit)) * counted + zero_share(fit) * (y == 0) + 1e-300).sum(-1)


def cluster_factors(fit, rows):
    """What the clusters multiply each row's mean by."""
    normal = {"row_effect": "normal"} if "olre" in fit.sd else {}
    typical = fit.predict(rows, "typical") * np.exp(fit.sd.get("olre", 0) ** 2 / 2)
    return (fit.predict(rows, **normal) / typical).to_numpy()


@pytest.mark.parametrize("zero_inflation", [None, "1"])
@pytest.mark.parametrize("family", ["poisson", "olre", "nb2", "nb1", "genpoisson"])
def test_one_intercept_on_sparse_counts(family, zero_inflation):
    shape = {"g_sd": 1.5, "row_sd": 0.5, "g_size": 5, "mean": 1.5, "zero_share": 0.25}
    data = simulate(1500, **shape)
    fit = cm.fit("y ~ x1 + (1 | g)", data, family, zero_inflation=zero_inflation)
    effects = fit.sd["g"] * GRID
    for _, rows in data[data.g < 12].groupby("g"):
        weights = softmax(loglik(fit, rows, effects[:, None]) + normal_log_pdf(GRID))
        assert_allclose(cluster_factors(fit, rows), weights @ np.exp(effects), rtol=2e-4)


@pytest.mark.parametrize("method", ["auto", "laplace"])
@pytest.mark.parametrize(
    ("term", "tolerance"), [("(1 + x1 | g)", 3e-3), ("(1 + on | g)", 1e-5), ("(0 + x1 | g)", 3e-3)]
)
def test_slopes(term, tolerance, method):
    """Exact for a slope of two values, and close for a continuous one."""
    data = simulate(1200, g_sd=1.0, slope_sd=0.4, g_size=6, mean=1.0)
    data = data.assign(on=1.0 * (data.x1 > 0))
    fit = cm.fit(f"y ~ x1 + {term}", data, "poisson", method=method)
    names = fit.corr["g"].index
    values, vectors = np.linalg.eigh(np.outer(fit.sd, fit.sd) * fit.corr["g"])
    standard = np.stack(np.meshgrid(*[GRID] * len(names)), -1).reshape(-1, len(names))
    effects = standard @ (vectors * np.sqrt(np.maximum(values, 0))).T
    for _, rows in data[data.g < 15].groupby("g"):
        shifts = effects @ rows.assign(Intercept=1)[names].to_numpy().T
        weights = softmax(loglik(fit, rows, shifts) + normal_log_pdf(standard).sum(axis=1))
        assert_allclose(cluster_factors(fit, rows), weights @ np.exp(shifts), rtol=tolerance)


def test_nested_clusters_and_new_ones_within_them():
    data = simulate(900, g_sd=1.0, h_sd=1.0, g_size=3, h_size=9, nested=True, mean=1.0)
    fit = cm.fit("y ~ x1 + (1 | h) + (1 | g)", data, "poisson")
    outer, inner = fit.sd["h"] * GRID, fit.sd["g"] * GRID
    for _, unit in data[data.h < 6].groupby("h"):
        parts = [rows for _, rows in unit.groupby("g")]
        shift = (outer[:, None] + inner)[..., None]
        joint = [loglik(fit, rows, shift) + normal_log_pdf(GRID) for rows in parts]
        weights = softmax(sum(logsumexp(part, axis=1) for part in joint) + normal_log_pdf(GRID))
        for rows, part in zip(parts, joint, strict=True):
            expected = weights @ (np.exp(outer) * (softmax(part, axis=1) @ np.exp(inner)))
            assert_allclose(cluster_factors(fit, rows), expected, rtol=1e-5)
        for_new = weights @ np.exp(outer + fit.sd["g"] ** 2 / 2)
        assert_allclose(cluster_factors(fit, unit.assign(g=-1)), for_new, rtol=1e-5)


@pytest.mark.parametrize(("family", "mean"), [("poisson", 0.5), ("poisson", 20), ("nb2", 2)])
def test_crossed_factors(family, mean):
    """With two levels of h, the clusters of g are independent on a grid over those two effects."""
    shape = {"g_sd": 0.9, "h_sd": 0.7, "g_size": 4, "h_size": 80, "mean": mean, "seed": 4}
    data = simulate(160, family=family, **shape)
    fit = cm.fit("y ~ x1 + (1 | g) + (1 | h)", data, family)
    assert fit.sd.min() > 0.2
    modes, errors = fit.random_effects["h"].to_numpy().T
    steps = np.stack(np.meshgrid(*[np.linspace(-5, 5, 31)] * 2), -1).reshape(-1, 2)
    of_h, of_g = modes + errors * steps, fit.sd["g"] * GRID
    clusters = [rows for _, rows in data.groupby("g")]
    joint = [
        loglik(fit, rows, of_h[:, None, rows.h] + of_g[:, None]) + normal_log_pdf(GRID)
        for rows in clusters
    ]
    prior = normal_log_pdf(of_h / fit.sd["h"]).sum(axis=1)
    weights = softmax(sum(logsumexp(part, axis=1) for part in joint) + prior)
    for rows, part in zip(clusters, joint, strict=True):
        expected = weights * (softmax(part, axis=1) @ np.exp(of_g)) @ np.exp(of_h[:, rows.h])
        assert_allclose(cluster_factors(fit, rows), expected, rtol=0.025)
    for_new = weights @ np.exp(of_h) * np.exp(fit.sd["g"] ** 2 / 2)
    new = pd.DataFrame({"x1": 0.0, "g": -1, "h": [0, 1]})
    assert_allclose(cluster_factors(fit, new), for_new, rtol=0.01)


@pytest.mark.parametrize(
    ("random", "tolerance"),
    [
        ("(1 | g)", 1e-6),
        ("(1 + x1 | g)", 1e-5),
        ("(1 | g) + (1 | g:f)", 1e-5),
        ("(1 | g) + (1 | h)", 0.01),
        ("(1 + x1 | g) + (1 | h) + (1 | k)", 0.01),
    ],
)
def test_sparse_poisson_predictions_add_up(random, tolerance):
    data = simulate(6000, g_sd=0.8, slope_sd=0.2, h_sd=0.4, k_sd=0.3, g_size=4, mean=0.3)
    fit = cm.fit(f"y ~ x1 + {random}", data, "poisson")
    assert fit.predict().sum() == pytest.approx(data.y.sum(), rel=tolerance)
    assert not [note for note in fit.notes if "total" in note]


@pytest.mark.parametrize("random", ["(1 | g)", "(1 + x1 | g)", "(1 | g) + (1 | h)"])
def test_weights_are_repeated_rows(random):
    data = simulate(300, row_sd=0.5, g_sd=0.7, slope_sd=0.3, h_sd=0.5, h_size=30)
    weights = 1 + np.arange(300) % 3
    weighted = cm.fit(f"y ~ x1 + {random}", data, freq_weights=weights)
    repeated = cm.fit(f"y ~ x1 + {random}", data.loc[data.index.repeat(weights)])
    for kind in ("conditional", "marginal"):
        found, expected = (fit.predict_interval(data, kind) for fit in (weighted, repeated))
        assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("random", ["(1 | g)", "(1 + x1 | g)", "(1 | g) + (1 | h)"])
@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_the_modes_move_with_the_parameters_as_differences_say(family, random):
    data = simulate(400, row_sd=0.4, g_sd=0.7, slope_sd=0.4, h_sd=0.5, h_size=40, zero_share=0.2)
    zero_inflation = "x2" if family == "nb2" else None
    fitted = cm.fit(f"y ~ x1 + f + {random}", data, family, zero_inflation=zero_inflation)._fitted
    theta = fitted.estimates.theta
    direction = np.random.default_rng(0).normal(size=len(theta))
    after, before = (moved(fitted, step * direction).modes for step in (1e-5, -1e-5))
    for slopes, up, down in zip(
        fitted.posterior.mode_slopes(direction), after, before, strict=True
    ):
        assert_allclose(slopes, (up.modes - down.modes) / 2e-5, atol=1e-3)
