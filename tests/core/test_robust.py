"""Large-sample sandwich errors against the formula in NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import countmix as cm
from support.densities import log_pmf, normal_log_pdf
from support.simulate import simulate


@pytest.fixture(scope="module")
def data():
    return simulate(400, row_sd=0.5, g_sd=0.6, g_size=5, h_size=10, nested=True, mean=3)


def sandwich(information, scores, labels):
    sums = pd.DataFrame(scores).groupby(np.asarray(labels)).sum().to_numpy()
    bread = np.linalg.inv(information)
    return bread @ sums.T @ sums @ bread * len(sums) / (len(sums) - 1)


def numerical_sandwich(unit_logliks, point, labels, h=1e-3):
    steps = h * np.eye(len(point))

    def scores(at):
        return np.array([unit_logliks(at + s) - unit_logliks(at - s) for s in steps]).T / (2 * h)

    information = [(scores(point - s) - scores(point + s)).sum(axis=0) / (2 * h) for s in steps]
    return sandwich(information, scores(point), labels)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
@pytest.mark.parametrize("cluster", [None, "g"])
def test_poisson(data, family, cluster):
    fit = cm.fit("y ~ x1", data, family, cov="robust", cluster=cluster, inference="asymptotic")
    X, m = np.column_stack([np.ones(len(data)), data.x1]), fit.fittedvalues.to_numpy()
    expected = sandwich(X.T * m @ X, X * (data.y.to_numpy() - m)[:, None], data[cluster or "row"])
    assert_allclose(fit.cov_params(), expected, rtol=1e-6)


@pytest.mark.parametrize("family", ["olre", "nb1"])
def test_the_familys_parameter_is_in_the_sandwich(data, family):
    fit = cm.fit("y ~ x1", data, family, cluster="g", inference="asymptotic")
    point = np.array([*fit.params, fit.dispersion or fit.sd["olre"] ** 2])
    y, x = data.y.to_numpy(), data.x1.to_numpy()
    expected = numerical_sandwich(
        lambda p: log_pmf(family, p[2], y, p[0] + p[1] * x), point, data.g
    )
    assert_allclose(fit.bse, np.sqrt(expected.diagonal()[:2]), rtol=1e-4)


@pytest.mark.parametrize("cluster", [None, "h"])
def test_with_a_random_intercept(data, cluster):
    fit = cm.fit(
        "y ~ x1 + (1 | g)", data, "poisson", cov="robust", cluster=cluster, inference="asymptotic"
    )
    y, x, z = data.y.to_numpy(), data.x1.to_numpy(), np.linspace(-7, 7, 281)
    members = pd.get_dummies(data.g).to_numpy(float)

    def cluster_logliks(p):
        on_grid = log_pmf("poisson", None, y, p[0] + p[1] * x + p[2] * z[:, None]) @ members
        return logsumexp(on_grid.T + normal_log_pdf(z), axis=1)

    labels = data[cluster or "g"].groupby(data.g).first()
    expected = numerical_sandwich(cluster_logliks, np.array([*fit.params, *fit.sd]), labels)
    assert_allclose(fit.bse, np.sqrt(expected.diagonal()[:2]), rtol=1e-4)


def test_nested_factors_sum_by_the_outermost(data):
    formula = "y ~ x1 + (1 | g) + (1 | h)"
    by_default = cm.fit(formula, data, "poisson", cov="robust")
    assert_allclose(by_default.bse, cm.fit(formula, data, "poisson", cluster="h").bse)
    assert f"over {data.h.nunique()} clusters" in str(by_default.summary())


def test_weights_repeat_rows(data):
    weights = 1 + data.row % 3
    weighted = cm.fit("y ~ x1", data, cov="robust", freq_weights=weights)
    repeated = cm.fit("y ~ x1", data.loc[data.index.repeat(weights)], cov="robust")
    assert_allclose(weighted.bse, repeated.bse, rtol=1e-5)


def test_few_clusters_warn(data):
    with pytest.warns(cm.FitWarning, match="only 5 clusters"):
        cm.fit("y ~ x1", data, cluster="f", inference="asymptotic")


@pytest.mark.parametrize(
    ("formula", "cluster", "message"),
    [
        ("y ~ x1 + (1 | g) + (1 | f)", None, "crossed"),
        ("y ~ x1 + (1 | h)", "g", "must contain the grouping factor 'h'"),
        ("y ~ x1", np.zeros(400), "single"),
    ],
)
def test_refusals(data, formula, cluster, message):
    with pytest.raises(cm.DataError, match=message):
        cm.fit(formula, data, cov="robust", cluster=cluster)
