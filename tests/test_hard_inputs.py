"""Data on which count models go wrong, across families, methods and random structures."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support.simulate import simulate

MODELS = {
    **{family: ("", {"family": family}) for family in ("poisson", "olre", "nb1", "genpoisson")},
    "quasipoisson": ("", {"family": "quasipoisson"}),
    "nb2 inflated": ("", {"family": "nb2", "zero_inflation": "1"}),
    "olre laplace": ("", {"method": "laplace"}),
    "poisson intercept": ("+ (1 | g)", {"family": "poisson"}),
    "olre intercept": ("+ (1 | g)", {}),
    "olre intercept laplace": ("+ (1 | g)", {"method": "laplace"}),
    "poisson slope": ("+ (1 + x1 | g)", {"family": "poisson"}),
    "nb2 nested": ("+ (1 | outer/g)", {"family": "nb2"}),
    "nb2 crossed": ("+ (1 | g) + (1 | h)", {"family": "nb2"}),
}


@pytest.fixture(params=MODELS)
def fit(request):
    random, options = MODELS[request.param]
    return lambda fixed, data, **more: cm.fit(f"{fixed} {random}", data, **options, **more)


@pytest.fixture
def data():
    data = simulate(300, row_sd=0.5, g_sd=0.6, slope_sd=0.4, h_sd=0.5, h_size=30, mean=4, seed=3)
    return data.assign(outer=data.g % 6, year=2001 + data.row % 20, t=1 + data.row % 3)


def assert_same(a, b, terms=slice(None)):
    assert_allclose(a.llf, b.llf, atol=2e-6)
    assert_allclose(a.params[terms], b.params[terms], atol=1e-5)
    assert_allclose(a.bse[terms], b.bse[terms], rtol=1e-3)
    assert_allclose(a.sd, b.sd, atol=1e-4)


@pytest.mark.parametrize("others", ["x1", "0 + x1 + f"])
def test_a_cubic_in_the_calendar_year(fit, data, others):
    raw = fit(f"y ~ year + I(year**2) + I(year**3) + {others}", data)
    tame = fit(f"y ~ z + I(z**2) + I(z**3) + {others}", data.assign(z=(data.year - 2010) / 10))
    assert raw.converged
    assert_same(raw, tame, ["x1"])
    assert_allclose(1e3 * raw.params["I(year ** 3)"], tame.params["I(z ** 3)"], atol=1e-5)
    assert_allclose(1e3 * raw.bse["I(year ** 3)"], tame.bse["I(z ** 3)"], rtol=1e-3)
    assert_allclose(raw.predict(data), tame.fittedvalues, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e9, 1e-9])
def test_units_do_not_matter(fit, data, unit):
    plain, scaled = fit("y ~ x1 + x2", data), fit("y ~ x1 + x2", data.assign(x1=data.x1 * unit))
    assert_allclose(scaled.llf, plain.llf, atol=2e-6)
    assert_allclose(scaled.params * [1, unit, 1], plain.params, atol=1e-5)
    assert_allclose(scaled.bse * [1, unit, 1], plain.bse, rtol=1e-3)


def test_doubled_exposure_moves_only_the_intercept(fit, data):
    once = fit("y ~ x1", data, exposure="t")
    twice = fit("y ~ x1 + offset(log(2 * t))", data)
    assert_same(once, twice, ["x1"])
    assert_allclose(once.params["Intercept"] - twice.params["Intercept"], np.log(2), atol=1e-5)
    assert_allclose(once.residuals("pearson"), twice.residuals("pearson"), atol=1e-4)


def test_weights_repeat_rows(fit, data):
    weights = data.row.to_numpy() % 4
    repeated = fit("y ~ x1 + f", data.loc[data.index.repeat(weights)])
    assert_same(fit("y ~ x1 + f", data, freq_weights=weights), repeated)


def test_row_order_and_missing_values(fit, data):
    holes = data.assign(x1=data.x1.mask(data.row % 17 == 0)).sort_values("y").set_index("f")
    with pytest.warns(cm.FitWarning, match="18"):
        shuffled = fit("y ~ x1", holes)
    complete = fit("y ~ x1", data[data.row % 17 != 0])
    assert_same(shuffled, complete)
    assert_allclose(shuffled.fittedvalues, complete.fittedvalues.reindex(holes.row), rtol=1e-4)


def test_the_later_of_collinear_columns_is_dropped(fit, data):
    data = data.assign(both=data.x1 - 3 * data.x2, is_b=(data.f == "b") * 1.0)
    with pytest.warns(cm.FitWarning, match="both"):
        full = fit("y ~ x1 + x2 + both + is_b + f", data)
    assert list(full.params.index[full.params.isna()]) == ["both", "f[T.b]"]
    assert_same(full, fit("y ~ x1 + x2 + f", data), ["Intercept", "x1", "x2", "f[T.c]"])


@pytest.mark.parametrize("kind", ["level", "combination"])
def test_separation_leaves_the_other_estimates_right(fit, data, kind):
    gone = data.f == "e"
    data = data.assign(y=data.y * ~gone, near=data.x2 + gone * np.abs(data.x3))
    formula, rest, named = {
        "level": ("y ~ x1 + f", "y ~ x1 + f", ["f[T.e]"]),
        "combination": ("y ~ x1 + x2 + near", "y ~ x1 + x2", ["x2", "near"]),
    }[kind]
    with pytest.warns(cm.FitWarning, match="(?i)separat|infinit"):
        separated = fit(formula, data)
    assert separated.status == "separation"
    assert list(separated.pvalues.index[separated.pvalues.isna()]) == named
    others = fit(rest, data[~gone])
    assert_allclose(separated.llf, others.llf, atol=2e-6)
    assert_allclose(separated.params["x1"], others.params["x1"], atol=1e-5)
    assert (separated.fittedvalues[gone] == 0).all()


@pytest.mark.parametrize("kind", ["up to 1e10", "one of 1e7", "mean 0.02"])
def test_extreme_counts(fit, data, kind):
    rng = np.random.default_rng(5)
    if kind == "up to 1e10":
        rate = np.exp(8 + 4.5 * data.x2 + rng.normal(0, 0.5, 30)[data.g] + 0.3 * data.x3)
        data["y"] = rng.poisson(rate * 1e10 / rate.max())
    elif kind == "one of 1e7":
        data.loc[7, "y"] = 10**7
    else:
        data = simulate(2000, row_sd=2, g_sd=0.5, mean=0.02, seed=2).eval("outer = g % 20")
    found = fit("y ~ x2", data)
    assert found.converged
    assert np.isfinite([*found.params, *found.bse, *found.sd, found.pearson_chi2]).all()
    if kind == "one of 1e7":
        assert any("dominate" in note for note in found.notes)


def test_underdispersed_counts_end_on_the_boundary(fit):
    rows = np.arange(240)
    data = pd.DataFrame({"y": 4 + rows // 24 % 2, "x1": rows // 48 - 2.0})
    data = data.assign(g=rows % 24, outer=rows % 6, h=rows // 48)
    found, poisson = fit("y ~ x1", data), cm.fit("y ~ x1", data, family="poisson")
    assert (found.sd == 0).all()
    assert_allclose(found.params, poisson.params, atol=1e-9)
    if found.family != "quasipoisson":
        assert found.dispersion in (None, 0)
        assert_allclose(found.llf, poisson.llf, atol=1e-9)
        assert_allclose(found.bse, poisson.bse, rtol=1e-4)
        assert found.status == ("converged" if found.aic == poisson.aic else "boundary")


@pytest.mark.parametrize("cov", ["model", "robust"])
def test_a_wide_factor_equals_its_indicator_columns(cov):
    data = simulate(3000, row_sd=0.5, h_sd=0.5, h_size=50, mean=3)
    indicators = pd.get_dummies(data.h, prefix="h", drop_first=True, dtype=float)
    fit = partial(cm.fit, data=data.join(indicators), cov=cov)
    coded, dense = fit("y ~ x1 + f + C(h)"), fit("y ~ x1 + f + " + " + ".join(indicators))
    assert_allclose(coded.llf, dense.llf, atol=1e-8)
    assert_allclose(coded.params, dense.params, atol=1e-7)
    assert_allclose(coded.cov_params(), dense.cov_params(), atol=1e-6)
