"""What must hold of everything that is computed from a fit, for every family and structure."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support.simulate import simulate

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")

DATA = simulate(
    200, row_sd=0.5, g_sd=0.6, slope_sd=0.4, h_sd=0.5, zero_share=0.15, mean=6, h_size=25, seed=2
)
DATA = DATA.assign(t=1 + DATA.row % 4 / 2, w=(DATA.row * 7 % 11) // 3, block=DATA.g % 5)
MODELS = {
    "poisson": ("", {"family": "poisson"}),
    "quasipoisson": ("", {"family": "quasipoisson"}),
    "olre": ("", {}),
    "nb2, zeros": ("", {"family": "nb2", "zero_inflation": "x2"}),
    "nb1, robust": ("", {"family": "nb1", "cov": "robust"}),
    "poisson, clusters": (" + (1 | g)", {"family": "poisson"}),
    "genpoisson, clusters": (" + (1 | g)", {"family": "genpoisson"}),
    "olre, zeros, clusters": (" + (1 | g)", {"zero_inflation": "1"}),
    "slopes": (" + (1 + x1 | g)", {"family": "poisson", "method": "laplace"}),
    "nested": (" + (1 | block/g)", {"family": "poisson"}),
    "crossed": (" + (1 | g) + (1 | h)", {"family": "nb2"}),
}
every_model = pytest.mark.parametrize("model", MODELS)


def fit_of(model, data=DATA, fixed="y ~ x1 + f", **more):
    random, options = MODELS[model]
    return cm.fit(fixed + random, data, exposure="t", threads=1, **options, **more)


def by_row(fit):
    """All that has a value for each input row, and that no seed affects."""
    columns = {kind: fit.residuals(kind) for kind in ("pearson", "deviance", "response")}
    columns |= {kind: fit.predict(kind=kind) for kind in ("conditional", "marginal", "zero")}
    columns |= fit.influence().items()
    columns |= fit.predict_interval().items()
    columns |= fit.predict_interval(of="count").add_prefix("count_").items()
    return pd.DataFrame({name: column.to_numpy() for name, column in columns.items()})


def drawn(fit):
    return np.column_stack([fit.residuals(seed=1), fit.simulate(2, seed=1)])


def overall(fit):
    """All that is not by row, and that does not depend on the intercept."""
    parts = [
        [fit.pearson_chi2, fit.deviance],
        fit.wald_test_terms().loc["x1"],
        fit.contrast("x1 - f[T.b]"),
        fit.sd_conf_int(),
        *fit.random_effects.values(),
    ]
    if "robust" not in str(fit.summary()):
        parts.append(fit.conf_int(method="profile").loc[["x1", "f[T.b]"]])
    return np.concatenate([np.ravel(part) for part in parts])


def assert_close(found, expected):
    assert_allclose(found, expected, rtol=2e-3, atol=2e-4)


def assert_same_rows(found, expected):
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), expected.reset_index(drop=True), rtol=2e-3, atol=2e-4
    )


@cache
def plain(model):
    fit = fit_of(model)
    return fit, by_row(fit), overall(fit)


@every_model
def test_doubled_exposure_moves_only_the_intercept(model):
    (fit, rows, rest), doubled = plain(model), fit_of(model, DATA.assign(t=2 * DATA.t))
    assert_same_rows(by_row(doubled), rows)
    assert_close(overall(doubled), rest)
    assert_close(drawn(doubled), drawn(fit))
    assert_close(doubled.influence(DATA.h), fit.influence(DATA.h))
    assert_close(doubled.bootstrap(2, seed=1).params.x1, fit.bootstrap(2, seed=1).params.x1)
    assert_close(doubled.check(seed=1).table.pvalue, fit.check(seed=1).table.pvalue)


@every_model
def test_weights_are_repeats(model):
    weighted = fit_of(model, freq_weights="w")
    repeats = DATA.loc[DATA.index.repeat(DATA.w)]
    repeated = fit_of(model, repeats)
    assert by_row(weighted)[DATA.w == 0].isna().all(axis=None)
    assert_same_rows(by_row(weighted).loc[repeats.index], by_row(repeated))
    assert_close(overall(weighted), overall(repeated))
    assert_close(weighted.influence(DATA.h), repeated.influence(repeats.h))
    assert_close(weighted.bootstrap(2, seed=1).params, repeated.bootstrap(2, seed=1).params)
    # The posterior draw of the clusters' effects uses one random number for each row.
    if not MODELS[model][0]:
        assert_close(weighted.check(seed=1).table.pvalue, repeated.check(seed=1).table.pvalue)


@every_model
def test_rows_line_up_past_gaps_and_a_repeated_index(model):
    gaps = DATA[:4].assign(y=[np.nan, 1, 0, 2], x1=[0, np.nan, 0, 0], t=[1, 1, 0, np.nan])
    data = pd.concat([gaps[:2], DATA[:90], gaps[2:], DATA[90:]]).set_axis(np.arange(204)[::-1] // 3)
    kept = ~np.isin(np.arange(204), [0, 1, 92, 93])
    (fit, rows, _), gappy = plain(model), fit_of(model, data)
    assert_same_rows(by_row(gappy)[kept], rows)
    assert_close(drawn(gappy)[kept], drawn(fit))
    assert np.isnan(np.column_stack([by_row(gappy), drawn(gappy)])[~kept]).all()
    for output in (gappy.residuals(), gappy.influence(), gappy.predict_interval(data)):
        assert output.index.equals(data.index)
    assert_close(gappy.influence(data.h), fit.influence(DATA.h))
    assert_close(
        gappy.check(1, groups=data[["k"]]).table.pvalue,
        fit.check(1, groups=DATA[["k"]]).table.pvalue,
    )


@every_model
def test_the_order_of_rows_does_not_matter(model):
    order = np.random.default_rng(1).permutation(len(DATA))
    (_, rows, rest), shuffled = plain(model), fit_of(model, DATA.iloc[order])
    assert_same_rows(by_row(shuffled), rows.iloc[order])
    assert_close(overall(shuffled), rest)


@every_model
@pytest.mark.parametrize("of", ["mean", "count"])
def test_a_new_row_does_not_depend_on_the_others(model, of):
    fit = fit_of(model, fixed="y ~ scale(x1) + bs(x3, df=4) + f")
    reordered = DATA.assign(f=DATA.f.cat.reorder_categories(list("edcba")))
    for kind in ("conditional", "marginal"):
        training = fit.predict_interval(kind=kind, of=of)
        for rows in (slice(7, 8), slice(None, None, -9)):
            assert_same_rows(fit.predict_interval(reordered[rows], kind, of), training[rows])


@every_model
def test_a_dropped_column_changes_nothing(model):
    (fit, rows, rest), wider = plain(model), fit_of(model, fixed="y ~ x1 + I(2 * x1) + f")
    assert_same_rows(by_row(wider), rows)
    assert_close(drawn(wider), drawn(fit))
    assert_close(wider.influence(DATA.h), fit.influence(DATA.h))
    assert_close(wider.sd_conf_int(), fit.sd_conf_int())
    assert_close(wider.contrast("x1 + 2 * I(2 * x1)"), fit.contrast("x1"))
    assert wider.contrast("x1").isna().all(axis=None)
    assert wider.bootstrap(2, seed=1).params["I(2 * x1)"].isna().all()
    tested = ["dispersion", "zeros", "mean_structure", "curve: x1", "spread: f"]
    assert_close(wider.check(seed=1).table.pvalue[tested], fit.check(seed=1).table.pvalue[tested])
    assert_close([wider.pearson_chi2, wider.deviance], rest[:2])


@every_model
@pytest.mark.parametrize("x1", [0.5, 1e4], ids=["ordinary", "outlying"])
def test_separated_rows_leave_the_others_as_they_are(model, x1):
    """Even if the other coefficients alone would give those rows an enormous mean."""
    data = pd.concat([DATA, DATA[:3].assign(y=0, f="z", x1=x1)], ignore_index=True)
    (fit, rows, _), apart = plain(model), fit_of(model, data)
    found = by_row(apart)
    assert apart.status == "separation"
    assert_close([apart.pearson_chi2, apart.deviance], [fit.pearson_chi2, fit.deviance])
    # The rows count towards the degrees of freedom, which quasi-Poisson's scale divides by.
    same = rows.columns[: 7 if model == "quasipoisson" else None]
    if model != "nb1, robust":  # likewise for the sandwich's n / (n - 1)
        assert_same_rows(found[same][:-3], rows[same])
    zeros = ["pearson", "deviance", "response", "conditional", "marginal", "leverage", "lower"]
    assert_allclose(found[zeros][-3:], 0, atol=1e-9)
    assert np.isfinite(drawn(apart)).all()
    assert not apart.simulate(3, seed=1)[-3:].any()
    assert apart.check(seed=1).table.pvalue[["outliers", "variance_structure"]].notna().all()
    assert (apart.bootstrap(2, seed=1).params["f[T.z]"] == -np.inf).all()
    assert np.isfinite(apart.influence(data.h)).all(axis=None)


def test_tables_by_cluster_share_their_index():
    fit = plain("nested")[0]
    for name, effects in fit.random_effects.items():
        pd.testing.assert_index_equal(fit.influence(name).index, effects.index)


@pytest.mark.parametrize("random", ["", " + (1 | g)"])
def test_tests_of_whole_models_take_exposure_and_weights_alike(random):
    def results(data, **options):
        options |= {"exposure": "t", "threads": 1}
        formula = "y ~ x1 + f" + random
        found = cm.overdispersion(formula, data, **options)
        test = cm.lr_test(*(cm.fit(formula, data, f, **options) for f in ("poisson", "olre")))
        table = cm.compare(formula, data, families=["poisson", "nb2"], **options)
        many = cm.fit_many(formula[2:], data, data[["y"]], "nb2", **options)
        measures = [found.pvalue, found.pearson_ratio, found.expected_ratio, found.score]
        parts = [measures, found.tests, test.statistic, table.select_dtypes("number"), many.bse]
        return np.concatenate([np.ravel(part) for part in parts])

    expected = results(DATA.loc[DATA.index.repeat(DATA.w)].reset_index())
    assert_close(results(DATA.assign(t=2 * DATA.t), freq_weights="w"), expected)
