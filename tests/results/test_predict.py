"""Predictions against their formulas, written out from the result's estimates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal
from scipy.special import expit

import countmix as cm
from support.simulate import simulate


@pytest.fixture(scope="module")
def data():
    frame = simulate(800, row_sd=0.4, g_sd=0.6, slope_sd=0.3, h_sd=0.4, h_size=80, mean=6)
    rng = np.random.default_rng(3)
    y = frame.y * (rng.random(800) > 0.2)
    return frame.assign(y=y, x1=2 * frame.x1 + 1, t=rng.uniform(0.8, 1.2, 800))


@pytest.fixture(scope="module")
def fit(data):
    return cm.fit("y ~ x1 + (1 + x1 | g) + (1 | h)", data, exposure="t", zero_inflation="x2")


def written_out(fit, rows, averaged=()):
    sd, x = fit.sd, rows.x1.to_numpy()
    covariance = sd["g"] * sd["g: x1"] * fit.corr["g"].iloc[0, 1]
    variances = {
        "olre": sd["olre"] ** 2,
        "g": sd["g"] ** 2 + 2 * covariance * x + sd["g: x1"] ** 2 * x**2,
        "h": sd["h"] ** 2,
    }
    eta = fit.params["Intercept"] + fit.params["x1"] * x
    eta += sum(variances[name] for name in averaged) / 2
    return rows.t * np.exp(eta) * (1 - zero_share(fit, rows))


def zero_share(fit, rows):
    return expit(fit.zero_params["Intercept"] + fit.zero_params["x2"] * rows.x2)


@pytest.mark.parametrize(("kind", "averaged"), [("marginal", ["olre", "g", "h"]), ("typical", [])])
def test_kinds(fit, data, kind, averaged):
    expected = written_out(fit, data, averaged)
    assert_allclose(fit.predict(kind=kind, row_effect="normal"), expected)
    assert_allclose(fit.predict(data, kind, "link", row_effect="normal"), np.log(expected))


@pytest.mark.parametrize("kind", ["conditional", "marginal", "typical"])
def test_a_row_is_predicted_alike_alone_and_among_others(fit, data, kind):
    assert_allclose(fit.predict(data[5:6], kind), fit.predict(kind=kind)[5:6])
    assert_allclose(fit.predict(data, kind, "link"), np.log(fit.predict(kind=kind)))


def test_structural_zeros(fit, data):
    assert_allclose(fit.predict(data[["x1", "x2"]], "zero"), zero_share(fit, data))
    assert_allclose(expit(fit.predict(kind="zero", scale="link")), zero_share(fit, data))


def test_only_unseen_clusters_are_averaged_over(fit, data):
    known, half, unseen = data[:3], data[3:6].assign(g=-5), data[6:9].assign(g=-5, h=-5)
    found = fit.predict(pd.concat([known, half, unseen]))
    assert_allclose(found[:3], fit.predict()[:3])
    assert_allclose(found[6:], fit.predict(unseen, "marginal"))
    mode, error = fit.random_effects["h"].loc[half.h].to_numpy().T
    of_h = np.exp(mode + error**2 / 2 - fit.sd["h"] ** 2 / 2)
    assert_allclose(found[3:6], of_h * fit.predict(half, "marginal"), rtol=0.01)


def test_population_means_need_no_labels(fit, data):
    unlabelled = data[["x1", "x2", "t"]]
    assert_series_equal(fit.predict(unlabelled, "marginal"), fit.predict(kind="marginal"))


def test_exposure(fit, data):
    without = data.drop(columns="t")
    assert_allclose(fit.predict(without, exposure=2 * data.t), 2 * fit.fittedvalues)
    assert (fit.predict(data.assign(t=0)) == 0).all()
    with pytest.raises(cm.DataError, match="exposure"):
        fit.predict(without)
    with pytest.raises(ValueError, match="pass data"):
        fit.predict(exposure=data.t)


def test_rows_line_up_with_the_input(salmonella):
    data = salmonella.astype(float).set_axis(list("abc") * 6)
    data.iloc[4, data.columns.get_loc("dose")] = np.nan
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ dose", data, "poisson")
    expected = np.exp(fit.params["Intercept"] + fit.params["dose"] * data.dose).rename(None)
    assert_series_equal(fit.fittedvalues, expected)
    assert_series_equal(fit.predict(data[::-1]), expected[::-1])


def test_an_empty_cell_cannot_be_predicted():
    cells = pd.DataFrame({"a": list("ppqq"), "b": list("uvuv"), "y": [2, 5, 7, 1]})
    with pytest.warns(cm.FitWarning, match="dropped"):
        fit = cm.fit("y ~ a * b", pd.concat([cells[:3]] * 3), "poisson")
    assert_allclose(fit.predict(cells), [2, 5, 7, np.nan], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_rows_off_a_collinearity_cannot_be_predicted(salmonella, unit):
    data = salmonella.assign(copy=unit * (salmonella.dose + 3), other=2 * salmonella.plate)
    with pytest.warns(cm.FitWarning, match="copy, other"):
        fit = cm.fit("y ~ dose + plate + copy + other", data)
    assert_allclose(fit.predict(data), cm.fit("y ~ dose + plate", data).fittedvalues, rtol=1e-6)
    assert fit.predict(data.assign(copy=data["copy"] + unit)).isna().all()
    assert fit.predict(data.assign(other=0)).isna().all()
