"""Data on which count models go wrong, across families, methods, structures and tables."""

import warnings
import zlib
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support.models import MODELS, TABLES, Fitter, assert_same, integrated_directly
from support.simulate import simulate


@pytest.fixture(params=MODELS)
def fit(request):
    """Every test meets every kind of table, and in another order than its neighbours do."""
    turn = zlib.crc32(request.node.originalname.encode()) + list(MODELS).index(request.param)
    return Fitter(*MODELS[request.param], list(TABLES.values())[turn % len(TABLES)])


@pytest.fixture
def data():
    data = simulate(300, row_sd=0.5, g_sd=0.6, slope_sd=0.4, h_sd=0.5, h_size=30, mean=4, seed=3)
    return data.assign(outer=data.g % 6, year=2001 + data.row % 20, t=1 + data.row % 3)


@pytest.mark.parametrize("others", ["x1", "0 + x1 + f"])
def test_a_cubic_in_the_calendar_year(fit, data, others):
    raw = fit(f"y ~ year + I(year**2) + I(year**3) + {others}", data)
    tame = fit(f"y ~ z + I(z**2) + I(z**3) + {others}", data.assign(z=(data.year - 2010) / 10))
    assert raw.converged
    assert_same(raw, tame, ["x1"])
    assert_allclose(1e3 * raw.params["I(year ** 3)"], tame.params["I(z ** 3)"], atol=1e-5)
    assert_allclose(1e3 * raw.bse["I(year ** 3)"], tame.bse["I(z ** 3)"], rtol=1e-3)
    assert_allclose(fit.predict(raw, data), tame.fittedvalues, rtol=1e-4)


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
    assert_allclose(once.residuals(seed=1), twice.residuals(seed=1), atol=1e-4)
    if once.family != "quasipoisson":
        assert (once.simulate(seed=1) == twice.simulate(seed=1)).mean() > 0.99


@pytest.mark.parametrize(("formula", "table"), [("y ~ x1", "polars"), ("y ~ (1 | g)", "arrow")])
def test_doubled_exposure_moves_no_test(data, formula, table):
    once, twice = (
        cm.overdispersion(formula, TABLES[table](data.assign(t=k * data.t)), exposure="t")
        for k in (1, 2)
    )
    pd.testing.assert_frame_equal(once.tests, twice.tests, rtol=1e-4)
    assert_allclose(once.expected_ratio, twice.expected_ratio, rtol=1e-4)


def test_three_ways_to_give_an_exposure(fit, data):
    data["y"] *= data.t > 1
    data = data.assign(t=data.t - 1.0, log_t=np.array([-np.inf, 0, np.log(2)])[data.t - 1])
    new = data[:6].assign(t=[0, 0.5, 1, 2, 3, 4], log_t=[-np.inf, *np.log([0.5, 1, 2, 3, 4])])
    exposed = fit("y ~ x1", data[data.t > 0], exposure="t")
    expected = new.t * exposed.predict(new, exposure=1)
    ways = [("", {"exposure": "t"}), ("", {"offset": "log_t"}), ("+ offset(log(t))", {})]
    for term, options in ways:
        with pytest.warns(cm.FitWarning, match="100 rows with zero exposure"):
            found = fit(f"y ~ x1 {term}", data, **options)
        assert_same(found, exposed)
        assert_allclose(fit.predict(found, new), expected, rtol=1e-5)


def test_weights_repeat_rows(fit, data):
    weights = data.row.to_numpy() % 4
    repeated = fit("y ~ x1 + f", data.loc[data.index.repeat(weights)])
    assert_same(fit("y ~ x1 + f", data, freq_weights=weights), repeated)


def test_row_order_and_missing_values(fit, data):
    data = data.assign(w=1 + data.row % 2)
    holes = {n: data[n].mask(data.row % 30 == i) for i, n in enumerate(["y", "x1", "f", "t", "w"])}
    holes |= {"g": data.g.mask(data.row % 30 == 0)}
    shuffled = data.assign(**holes).sort_values("y")
    shuffled.index = shuffled.h.to_numpy()
    with pytest.warns(cm.FitWarning, match="Dropped 50 rows"):
        found = fit("y ~ x1 + f", shuffled, exposure="t", freq_weights="w")
    complete = data[data.row % 30 > 4]
    expected = fit("y ~ x1 + f", complete, exposure="t", freq_weights="w")
    assert_same(found, expected)
    for per_row in (lambda f: f.fittedvalues, lambda f: f.residuals("pearson")):
        by_row = per_row(expected).set_axis(complete.row).reindex(shuffled.row)
        assert_allclose(per_row(found), by_row, rtol=1e-4, atol=1e-5)


def test_how_values_are_stored_does_not_matter(fit, data):
    stored = data.assign(
        y=data.y.astype("float32"),
        f=data.f.cat.add_categories("unused"),
        g=pd.Timestamp("2020") + pd.to_timedelta(data.g, unit="D"),
        h="plot " + data.h.astype(str),
        outer=data.outer / 4,
    )
    before = stored.copy(deep=True)
    assert_same(fit("y ~ x1 + f", stored), fit("y ~ x1 + f", data))
    pd.testing.assert_frame_equal(stored, before)


def test_arrays_and_many_responses_give_the_same_fit(fit, data):
    data["y"] = data.y.mask(data.row == 5)
    with pytest.warns(cm.FitWarning, match="missing"):
        alone = fit("y ~ x1", data, exposure="t")
    with pytest.warns(cm.FitWarning, match="missing"):
        many = fit.many("~ x1", data, data[["t", "y"]], exposure="t")
    assert_allclose(many.llf["y"], alone.llf, atol=2e-6)
    assert_allclose(many.params.loc["y"], alone.params, atol=1e-5)
    if "x1" not in fit.random:
        names = [name for name in ("outer", "g", "h") if name in fit.random]
        groups = {name: [(name, level) for level in data[name]] for name in names}
        X = np.c_[np.ones(300), data.x1]
        with pytest.warns(cm.FitWarning, match="missing"):
            model = cm.Model.from_arrays(data.y, X, groups, exposure=data.t, **fit.options)
        assert_same(model.fit(), alone)


def test_an_all_zero_cluster_and_clusters_of_one_row(fit, data):
    alone = data.row < 20
    data = data.assign(y=data.y * (data.g != 3), g=data.g.mask(alone, 100 + data.row))
    found = fit("y ~ x1", data)
    assert found.converged
    assert np.isfinite([*found.bse, *found.fittedvalues, *found.residuals(seed=1)]).all()
    assert_same(found, fit("y ~ x1", data[::-1]))


def test_an_empty_cell_of_an_interaction(fit, data):
    data["k"] = np.where((data.row % 2 == 0) | (data.f == "c"), "u", "v")
    with pytest.warns(cm.FitWarning, match=r"f\[T.c\]:k\[T.v\]"):
        found = fit("y ~ x1 + f * k", data)
    cells = fit("y ~ x1 + cell", data.assign(cell=data.f.astype(str) + data.k))
    assert_same(found, cells, ["x1"])
    assert found.df_resid == cells.df_resid
    assert_allclose(found.influence().leverage, cells.influence().leverage, atol=1e-4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        predicted = fit.predict(found, data[:2].assign(f="c", k=["u", "v"]))
    assert np.isnan(predicted).tolist() == [False, True]


def test_a_prediction_does_not_depend_on_the_other_rows(fit, data):
    found = fit("y ~ scale(x1) + f + bs(x2, df=4) + poly(year, 2)", data)
    new = data.assign(f=data.f.cat.reorder_categories(list("edcba")))
    for rows in ([17], [250, 3, 3, 40]):
        assert_allclose(fit.predict(found, new.iloc[rows]), found.fittedvalues[rows], rtol=1e-9)


# With zero inflation, the Laplace approximation of a row effect may have no smooth maximum.
@pytest.mark.filterwarnings("ignore:The fit did not converge.*Laplace|Separation in the zero")
def test_no_fit_is_below_a_model_nested_in_it(fit, data):
    data = data[:100].assign(y=data.y * (data.row % 2))
    if fit.options.get("family") == "quasipoisson":
        fit = Fitter("", {"family": "nb1", "zero_inflation": "x1"}, fit.table)
    method = fit.options.get("method", "laplace" if "h" in fit.random else "auto")
    inflated = fit("y ~ x1", data, zero_inflation=fit.options.get("zero_inflation", "1"))
    plain = fit("y ~ x1", data, zero_inflation=None)
    smallest = fit("y ~ x1", data, zero_inflation=None, family="poisson", method=method)
    assert inflated.llf + 2e-6 >= plain.llf + 1e-6 >= smallest.llf


def test_joblib_workers_give_the_same_bits(data):
    formulas = ["y ~ x1", "y ~ x1 + (1 | g)"]
    with joblib.Parallel(2, backend="multiprocessing") as parallel:
        fits = parallel(joblib.delayed(cm.fit)(formula, data) for formula in formulas)
    assert [found.llf for found in fits] == [cm.fit(formula, data).llf for formula in formulas]


def test_the_later_of_collinear_columns_is_dropped(fit, data):
    data = data.assign(both=data.x1 - 3 * data.x2, is_b=(data.f == "b") * 1.0)
    with pytest.warns(cm.FitWarning, match="both"):
        full = fit("y ~ x1 + x2 + both + is_b + f", data)
    assert list(full.params.index[full.params.isna()]) == ["both", "is_b", "f[T.b]"]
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
    assert list(separated.bse.index[separated.bse.isna()]) == named
    assert (separated.pvalues[named] < 0.05).all()
    others = fit(rest, data[~gone])
    assert_allclose(separated.llf, others.llf, atol=2e-6)
    assert_allclose(separated.params["x1"], others.params["x1"], atol=1e-5)
    assert (separated.fittedvalues[gone.to_numpy()] == 0).all()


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
    if kind == "one of 1e7" and (fit.random, fit.options) == MODELS["genpoisson"]:
        with pytest.warns(cm.FitWarning, match="as good as infinite"):  # they total 6e12
            assert fit("y ~ x2", data).status == "separation"
        return
    found = fit("y ~ x2", data)
    assert found.converged
    assert np.isfinite([*found.params, *found.bse, *found.sd, found.pearson_chi2]).all()
    if kind == "one of 1e7":
        assert any("dominate" in note for note in found.notes)
    if (fit.random, fit.options) == MODELS["olre"]:
        assert_allclose(found.llf, integrated_directly(found, data), atol=1e-4)


def test_underdispersed_counts_end_on_the_boundary(fit):
    rows = np.arange(240)
    data = pd.DataFrame({"y": 4 + rows // 24 % 2, "x1": rows // 48 - 2.0})
    data = data.assign(g=rows % 24, outer=rows % 6, h=rows // 48)
    found, plain = fit("y ~ x1", data), cm.fit("y ~ x1", data, family="poisson")
    assert (found.sd == 0).all()
    assert_allclose(found.params, plain.params, atol=1e-9)
    if found.family != "quasipoisson":
        assert found.dispersion in (None, 0)
        assert_allclose(found.llf, plain.llf, atol=1e-9)
        assert_allclose(found.bse, plain.bse, rtol=1e-4)
        assert found.status == ("converged" if found.aic == plain.aic else "boundary")


@pytest.mark.parametrize("cov", ["model", "robust"])
def test_a_wide_factor_equals_its_indicator_columns(cov):
    data = simulate(3000, row_sd=0.5, h_sd=0.5, h_size=50, mean=3)
    indicators = pd.get_dummies(data.h, prefix="h", drop_first=True, dtype=float)
    fit = partial(cm.fit, data=data.join(indicators), cov=cov, inference="asymptotic")
    coded, dense = fit("y ~ x1 + f + C(h)"), fit("y ~ x1 + f + " + " + ".join(indicators))
    assert_allclose(coded.llf, dense.llf, atol=1e-8)
    assert_allclose(coded.params, dense.params, atol=1e-7)
    assert_allclose(coded.cov_params(), dense.cov_params(), atol=1e-6)


REFUSALS = [
    ({"y": -1}, "y ~ x1", "y is negative in row 4"),
    ({"y": np.inf}, "y ~ x1", "y is infinite or undefined in row 4"),
    ({"x2": np.inf}, "y ~ x2", "x2 is infinite or undefined in row 4"),
    ({"x2": 9e307}, "y ~ x2", "x2 is beyond the limit.*row 4"),
    ({"year": 0}, "y ~ log(year)", r"log\(year\) is infinite or undefined in row 4"),
    ({"t": -1}, "y ~ x1", "exposure is negative in row 4"),
    ({"t": 0, "y": 1}, "y ~ x1", "exposure is zero.*row 4"),
    ({}, "I(0 * y) ~ x1", "zero in every row"),
    ({}, "y ~ C(row) + x2", "more parameters than rows"),
    ({}, "y ~ yeer", "Did you mean 'year'"),
    ({}, "y ~ (1 | I(t > 9))", "single level"),
    ({}, "y ~ (1 | f) + (1 | f)", "twice"),
]


def test_what_is_refused(fit, data):
    data = data.astype({"y": float})
    for change, formula, message in REFUSALS:
        changed = data.assign(**{n: data[n].mask(data.row == 4, v) for n, v in change.items()})
        with pytest.raises((cm.DataError, cm.FormulaError), match=message):
            fit(formula, changed, exposure="t")
    with pytest.raises(cm.DataError, match="no rows"):
        fit("y ~ x1", data[:0])
    with pytest.raises(cm.DataError, match="looks like numbers"):
        fit("y ~ x2", data.assign(x2=data.x2.round(1).astype(str).str.replace(".", ",")))
    if fit.options.get("family") != "quasipoisson":
        with pytest.raises(cm.DataError, match=r"not a whole number.*exposure="):
            fit("y ~ x1", data.assign(y=data.y / 2))


def test_what_a_prediction_refuses(fit, data):
    found = fit("y ~ x1 + f", data, exposure="t")
    with pytest.raises(cm.DataError, match=r"new level\(s\) 'z'"):
        fit.predict(found, data.assign(f="z"))
    with pytest.raises(cm.DataError, match="needs an exposure"):
        fit.predict(found, data.drop(columns="t"))
