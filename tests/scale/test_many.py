"""`fit_many` against single fits, and its handling of input."""

import _thread
import pickle
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats

import countmix as cm
from countmix.inference.multiplicity import benjamini_hochberg
from countmix.model.many import responses
from countmix.model.many.refits import fit_columns, plan_refits

ROWS = 90


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    labels = {name: rng.integers(0, levels, ROWS) for name, levels in (("g", 12), ("h", 5))}
    return pd.DataFrame(
        {"x": rng.normal(size=ROWS), "f": rng.choice(list("abc"), ROWS), **labels}
    ).assign(t=rng.uniform(0.5, 2, ROWS), w=rng.integers(0, 3, ROWS))


@pytest.fixture
def counts(data):
    rng = np.random.default_rng(2)
    eta = 1 + 0.3 * data[["x"]].to_numpy() + rng.normal(0, 0.5, (12, 5))[data["g"]]
    return rng.poisson(np.exp(eta + rng.normal(0, 0.4, eta.shape)))


def assert_same_as_single(many, j, single):
    for name in ("params", "bse", "pvalues", "sd"):
        row, expected = getattr(many, name).iloc[j], getattr(single, name)
        assert list(row.index) == list(expected.index)
        assert_allclose(row.to_numpy(float), expected, rtol=1e-6, atol=1e-9)
    if single.zero_params is not None:
        assert_allclose(many.zero_params.iloc[j].to_numpy(float), single.zero_params, rtol=1e-6)
    dispersion = np.nan if single.dispersion is None else single.dispersion
    assert_allclose(many.dispersion.iloc[j], dispersion, rtol=1e-6)
    assert_allclose([many.llf.iloc[j], many.aic.iloc[j]], [single.llf, single.aic], rtol=1e-10)
    assert (many.status.iloc[j], many.nobs.iloc[j]) == (single.status, single.nobs)


@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
@pytest.mark.parametrize(
    ("terms", "family", "options"),
    [
        ("", "poisson", {"exposure": "t"}),
        ("", "quasipoisson", {}),
        ("", "quasipoisson", {"cluster": "g"}),
        ("+ I(2 * x)", "nb1", {"freq_weights": "w"}),
        ("", "genpoisson", {"cov": "robust"}),
        ("", "nb2", {"zero_inflation": "1"}),
        ("+ (1 | g)", "poisson", {"zero_inflation": "1"}),
        ("+ (1 | g)", "nb2", {"cov": "robust"}),
        ("+ (1 | g)", "olre", {"method": "laplace"}),
        ("+ (1 + x | g)", "poisson", {}),
        ("+ (1 | h/g)", "poisson", {}),
        ("+ (1 | g) + (1 | h)", "olre", {}),
    ],
)
def test_each_response_gets_its_single_fit(data, counts, terms, family, options):
    counts = counts[:, :4].astype(float)
    counts[data["f"] == "b", 1] = 0
    counts[:7, 2] = np.nan
    counts[::3, 3] = 0
    formula = f"~ x + f {terms}"
    many = cm.fit_many(formula, data, counts, family, **options)
    model = cm.Model(formula, data, family, **options)
    plan = plan_refits(model._sample, model._options)
    kept = plan.sample.placement.kept
    sums = fit_columns(plan, counts if kept is None else counts[kept], statistics=True)
    assert many.params.loc[1, "f[T.b]"] == -np.inf
    for j, y in enumerate(counts.T):
        single = model.fit(y=y)
        assert_same_as_single(many, j, single)
        if family != "quasipoisson":
            found = sums.pearson_chi2[j], sums.deviance[j]
            assert_allclose(found, [single.pearson_chi2, single.deviance], rtol=1e-6)


def test_bad_responses_do_not_stop_the_rest(data, counts):
    wild = counts.astype(float)
    wild[:, 0], wild[2:, 1], wild[3, 2] = 0, np.nan, 2.0**53
    with pytest.warns(cm.FitWarning) as caught:
        many = cm.fit_many("~ x + f + (1 | g)", data, wild, "nb2")
    assert list(many.status[:2]) == ["all_zero", "too_few_rows"]
    assert many.params.iloc[:2].isna().all(axis=None)
    assert not many.converged[:2].any()
    assert tuple(str(warning.message) for warning in caught) == many.notes
    assert "1 of 5 responses: 0." in repr(many)
    clean = cm.fit_many("~ x + f + (1 | g)", data, counts, "nb2")
    assert_frame_equal(many.params.iloc[3:], clean.params.iloc[3:], check_exact=True)


def named(counts):
    return {f"gene {j}": column for j, column in enumerate(counts.T)}


@pytest.mark.parametrize(
    "convert",
    [
        *(sparse.csr_array, sparse.csc_matrix, sparse.coo_array, np.ma.array, np.ndarray.tolist),
        lambda y: np.asfortranarray(y, dtype=np.uint16),
        lambda y: pd.DataFrame(y, columns=list("aabcd")),
        lambda y: pd.DataFrame(y).astype("Int64"),
        lambda y: pd.DataFrame(y).astype(pd.SparseDtype(int, 0)),
        lambda y: pl.DataFrame(named(y)),
        lambda y: pa.table(named(y)),
        named,
    ],
)
def test_every_kind_of_matrix_batch_and_thread_count_agrees(data, counts, convert, monkeypatch):
    data.loc[4, "x"] = np.nan
    with pytest.warns(cm.FitWarning, match="Dropped 1 row"):
        expected = cm.fit_many("~ x + (1 | g)", data, counts, "nb2", threads=1)
    monkeypatch.setattr(responses, "BATCH_CELLS", 1)
    monkeypatch.setattr(responses, "RESPONSES_PER_THREAD", 1)
    with pytest.warns(cm.FitWarning, match="Dropped 1 row"):
        found = cm.fit_many("~ x + (1 | g)", data, convert(counts), "nb2", threads=3)
    assert np.array_equal(found.params, expected.params)
    assert np.array_equal(found.bse, expected.bse)


@pytest.mark.parametrize("convert", [np.array, sparse.csc_array, pd.DataFrame])
def test_the_callers_counts_are_left_alone(data, counts, convert):
    values = counts + 1e-12
    values[0, 0] = np.nan
    matrix = convert(values.copy())
    with pytest.warns(cm.FitWarning, match="left out of 1 of 5 responses"):
        assert list(cm.fit_many("~ x", data, matrix).nobs) == [ROWS - 1] + [ROWS] * 4
    assert np.array_equal(sparse.csc_array(matrix).toarray(), values, equal_nan=True)


def test_exposure_and_offset_by_response(data, counts):
    rng = np.random.default_rng(3)
    exposure, offset = rng.uniform(0.5, 2, counts.shape), rng.normal(0, 0.2, counts.shape)
    exposure[5, 1], counts[5, 1], offset[6, 2] = 0, 0, np.nan
    formula = "~ x + offset(log(t)) + (1 | g)"
    with pytest.warns(cm.FitWarning, match=r"(left out of|set aside for) 1 of 5"):
        many = cm.fit_many(
            formula, data, sparse.csr_array(counts), exposure=exposure, offset=offset
        )
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        for j, y in enumerate(counts.T):
            own = {"exposure": exposure[:, j], "offset": offset[:, j]}
            assert_same_as_single(many, j, cm.fit("y " + formula, data.assign(y=y), **own))
    with pytest.warns(cm.FitWarning, match="has not been logged"):
        cm.fit_many("~ x", data, counts, "poisson", offset=40 + exposure)


def test_tidy_adjusts_each_term_over_the_responses(data, counts):
    frame = pd.DataFrame(named(counts)).assign(empty=0)
    with pytest.warns(cm.FitWarning, match="'empty'"):
        many = pickle.loads(pickle.dumps(cm.fit_many("~ x + f", data, frame, "nb2")))
    tidy = many.tidy(alpha=0.1).set_index(["term", "response"])
    for term, pvalues in many.pvalues.items():
        expected = [*stats.false_discovery_control(pvalues[:-1]), np.nan]
        assert_allclose(tidy.loc[term, "adjusted_pvalue"], expected)
    single = cm.fit("y ~ x + f", data.assign(y=frame["gene 2"]), "nb2")
    assert_allclose(tidy.loc[("x", "gene 2"), "lower"], single.conf_int(0.1).loc["x"].iloc[0])
    with pytest.warns(cm.FitWarning):
        assert "<b>" not in cm.fit_many("~ x", data, {"<b>": [0] * ROWS})._repr_html_()


@given(st.lists(st.floats(0, 1) | st.just(np.nan), min_size=1, max_size=30))
def test_benjamini_hochberg_matches_scipy(values):
    pvalues = np.array(values)
    adjusted, known = benjamini_hochberg(pvalues[:, None])[:, 0], ~np.isnan(pvalues)
    assert np.isnan(adjusted[~known]).all()
    assert_allclose(adjusted[known], stats.false_discovery_control(pvalues[known]), atol=1e-300)


def changed(matrix, value):
    matrix = matrix.astype(float)
    matrix[7, 3] = value
    return matrix


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda y: {"counts": y.T}, "transpose it"),
        (lambda y: {"counts": y[:, :0]}, "no columns"),
        (lambda y: {"counts": y[:, :, None]}, "rows by responses"),
        (lambda y: {"counts": changed(y, -1)}, "Column 3 of counts is negative in row 7"),
        (lambda y: {"counts": changed(y, np.inf)}, "Column 3 of counts is infinite"),
        (lambda y: {"counts": sparse.csr_array(changed(y, 0.5))}, "Column 3 .* whole .* row 7"),
        (lambda y: {"counts": changed(y, np.nan), "missing": "raise"}, "3 .* missing .* row 7"),
        (lambda y: {"counts": pd.DataFrame(y).assign(id="s")}, "'id' of counts must be numbers"),
        (lambda y: {"counts": pd.DataFrame(y).iloc[::-1]}, "different order"),
        (lambda y: {"counts": y, "offset": y[:, :2]}, "offset has 2 columns but counts has 5"),
        (lambda y: {"counts": y, "offset": changed(y, np.inf)}, "3 of offset is infinite in row 7"),
        (lambda y: {"counts": y, "exposure": changed(y + 1, -1)}, "3 of exposure is negative"),
        (lambda y: {"counts": y + 1, "exposure": changed(y + 1, 0)}, "column 3 .* in row 7"),
        (lambda y: {"counts": y + 1, "exposure": changed(y + 1, 0)[:, 3]}, "column 0 .* in row 7"),
    ],
)
@pytest.mark.filterwarnings("ignore:Set aside")
def test_bad_input_is_named(data, counts, arguments, message):
    with pytest.raises(cm.DataError, match=message):
        cm.fit_many("~ x", data, **arguments(counts))


def test_a_response_in_the_formula_is_refused(data, counts):
    with pytest.raises(cm.FormulaError, match="columns of counts"):
        cm.fit_many("w ~ x", data, counts)


def test_sparse_counts_are_never_dense_whole():
    counts = sparse.eye_array(4000, 4000, format="csr", dtype=np.int32)
    tracemalloc.start()
    many = cm.fit_many("~ 1", {"x": np.zeros(4000)}, counts, "poisson")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(many.params, -np.log(4000), rtol=1e-6)
    assert peak < 4000 * 4000 / 4


def test_progress_counts_responses(data, counts, capsys):
    cm.fit_many("~ x", data, counts, progress=True)
    assert "/5" in capsys.readouterr().err


def test_ctrl_c_stops_the_core(data, counts):
    model = cm.Model("~ x + (1 + x | g)", data, threads=2)
    plan, seen = plan_refits(model._sample, model._options), []

    def interrupt(done):
        seen.append(done)
        if len(seen) == 1:
            threading.Timer(0.02, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        fit_columns(plan, np.tile(counts, 4000), progress=interrupt)
    assert seen[-1] < 10_000
