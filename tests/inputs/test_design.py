"""Random terms, weights, new data, saved encodings and new responses."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from countmix import DataError, FitWarning, FormulaError
from countmix.formula.design import prepare, prepare_arrays
from countmix.output.saving.envelope import FORMAT
from countmix.output.saving.saved_encoding import read_encoding, write_encoding
from support.designs import as_matrix

rng = np.random.default_rng(2)
N = 120
DATA = pd.DataFrame(
    {
        "y": rng.poisson(3, N).astype(float),
        "x": rng.normal(size=N),
        "year": rng.integers(2005, 2016, N),
        "t": rng.uniform(1, 2, N),
        "w": rng.integers(0, 4, N),
        "f": rng.choice(["a", "b", "c"], N),
        "site": np.arange(N) // 20,
        "plot": np.arange(N) // 5,
        "day": [datetime.date(2020, 1, 1 + i % 4) for i in range(N)],
        "pair": [(i % 2, "ab"[i % 3 > 0]) for i in range(N)],
        "id": np.arange(N),
    }
)
RICH = (
    "y ~ scale(x) * C(f, Sum) + poly(year, 2) + bs(t, df=5) + cr(x, df=3, constraints='center')"
    " + f:C(site > 2) + offset(log(t + shift)) + (year | site) + (1 | site:day) + (1 | pair)"
)


def flat(rows):
    """Everything about each row, side by side."""
    parts = [*(as_matrix(part.design) for part in rows.parts.values()), rows.offset]
    for grouping in rows.groupings:
        parts += [grouping.codes, *(z for z, _ in grouping.effects if z is not None)]
    return np.column_stack(parts)


def reread(record):
    return read_encoding(json.loads(json.dumps(record, allow_nan=False)), {}, FORMAT)


def rich(data=DATA, **options):
    return prepare(RICH, data, exposure="t", zero_inflation="f", context={"shift": 1}, **options)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(1 | site)", [(("site",), (0,))]),
        ("(x | site)", [(("site", "site: x"), (0, 0))]),
        ("(0 + x | site)", [(("site: x",), (0,))]),
        ("(x || site)", [(("site", "site: x"), (0, 1))]),
        ("(1 | site) + (x - 1 | site)", [(("site", "site: x"), (0, 1))]),
        ("(1 | site/f)", [(("site",), (0,)), (("site:f",), (0,))]),
        ("(f | site)", [(("site", "site: f[T.b]", "site: f[T.c]"), (0, 0, 0))]),
        ("(1 | plot) + (0 + x | site:plot)", [(("plot", "site:plot: x"), (0, 1))]),
    ],
)
def test_random_terms(terms, expected):
    groupings = prepare(f"y ~ x + {terms}", DATA).encoding.groupings
    assert [(g.sd_names, g.terms) for g in groupings] == expected


def test_clusters_keep_their_labels():
    sample = prepare("y ~ (1 | site:f)", DATA)
    labels = [sample.encoding.groupings[0].levels[code] for code in sample.groupings[0].codes]
    assert labels == list(zip(DATA.site, DATA.f, strict=True))


def test_effects_are_whitened():
    sample = prepare("y ~ (year + x | site)", DATA)
    z = np.column_stack([np.ones(N) if z is None else z for z, _ in sample.groupings[0].effects])
    np.testing.assert_allclose(z.T @ z / N, np.eye(3), atol=1e-10)
    transform = sample.encoding.groupings[0].transform
    np.testing.assert_allclose(np.c_[np.ones(N), DATA.year, DATA.x] @ transform, z, atol=1e-10)


@pytest.mark.parametrize(("family", "left"), [("poisson", 1), ("olre", 1), ("nb2", 2)])
def test_row_effect(family, left):
    sample = prepare("y ~ (1 | id) + (1 | site)", DATA, family=family)
    assert (sample.row_codes is not None, len(sample.groupings)) == (left == 1, left)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(1 | site) + (1 | site)", "twice"),
        ("(1 | plot) + (1 | site:plot)", "in the same way"),
        ("(1 | I(x > 99))", "single level"),
        ("(C(id) | site)", "limit is 32"),
        ("(x + I(2 * x) | site)", "combination"),
        ("(x | id)", "row effect again"),
        ("C(id) + x", "more parameters than rows"),
    ],
)
def test_impossible_structures(terms, message):
    with pytest.raises((DataError, FormulaError), match=message):
        prepare(f"y ~ {terms}", DATA)


def test_factors_and_their_interactions_are_codes():
    design = prepare("y ~ f * C(plot) + x", DATA).design
    assert len(design.dense) == 2
    assert [levels for _, levels in design.coded] == [2 * 23 + 1, 24, 3]


def test_weights_equal_repeated_rows():
    weighted, repeated = rich(freq_weights="w"), rich(DATA.loc[DATA.index.repeat(DATA.w)])
    assert weighted.nobs == repeated.nobs
    expanded = np.repeat(flat(weighted), weighted.weights.astype(int), axis=0)
    np.testing.assert_allclose(expanded, flat(repeated), atol=1e-9)


@pytest.mark.parametrize(
    "restore",
    [
        lambda encoding: encoding,
        lambda encoding: pickle.loads(pickle.dumps(encoding)),
        lambda encoding: reread(write_encoding(encoding)),
    ],
)
@pytest.mark.parametrize("rows", [[7], [90, 3, 3, 41], []])
def test_new_rows_get_the_training_encoding(restore, rows):
    sample = rich()
    encoding = restore(sample.encoding)
    new = DATA.iloc[rows].drop(columns="y").astype({"site": float})
    new["f"] = pd.Categorical(new.f, categories=["z", "c", "b", "a"])
    np.testing.assert_allclose(flat(encoding.encode(new)), flat(sample)[rows], atol=1e-12)
    assert [g.levels for g in encoding.groupings] == [g.levels for g in sample.encoding.groupings]


def test_a_saved_formula_is_checked_again():
    record = write_encoding(rich().encoding)
    with pytest.raises(FormulaError, match="not allowed"):
        reread({**record, "formula": "y ~ print(x)"})
    with pytest.raises(DataError, match="damaged"):
        reread({**record, "state": {}})


def test_what_new_data_may_lack():
    encoding = prepare("y ~ x + f + (1 | site)", DATA, exposure="t").encoding
    new = {"x": [0, None, 1], "f": "a", "site": [99, 1, 2], "t": 2}
    rows = encoding.encode(new)
    np.testing.assert_array_equal(rows.placement.spread(rows.groupings[0].codes), [-1, np.nan, 2])
    assert encoding.encode({"x": 0, "f": "a"}, exposure=1, groups=False).groupings[0].codes == [-1]
    with pytest.raises(DataError, match=r"new level.*'q'"):
        encoding.encode({**new, "f": "q"})
    with pytest.raises(DataError, match="needs an exposure"):
        encoding.encode({"x": 0, "f": "a", "site": 1})
    with pytest.raises(DataError, match="fitted without offset"):
        encoding.encode(new, offset=1)
    with pytest.raises(DataError, match="must be numbers"):
        encoding.encode({**new, "x": "1"})


def test_a_spline_is_extended_with_a_warning():
    encoding = prepare("y ~ 0 + bs(t, df=3)", DATA).encoding
    with pytest.warns(FitWarning, match="beyond its range"):
        columns = as_matrix(encoding.encode({"t": [3.0]}).design)
    u = (3 - DATA.t.min()) / np.ptp(DATA.t)  # without knots the basis is Bernstein's
    np.testing.assert_allclose(columns[0], [3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3])


def test_new_counts_bring_back_rows_that_lacked_only_the_old_ones():
    with pytest.warns(FitWarning, match="Dropped 20 rows"):
        sample = rich(DATA.assign(y=DATA.y.where(DATA.site > 0)))
    np.testing.assert_array_equal(flat(sample.with_counts(DATA.y)), flat(rich()))
    assert sample.with_counts(sample.placement.spread(sample.y)).design is sample.design


def test_new_counts_may_be_missing():
    whole = prepare("~ x + (1 | site)", DATA)
    with pytest.warns(FitWarning, match="Dropped 20 rows"):
        sample = whole.with_counts(DATA.y.where(DATA.site != 1))
    np.testing.assert_array_equal(sample.design.dense[1], DATA.x[DATA.site != 1])
    assert sample.encoding.groupings[0].levels == (0, 2, 3, 4, 5)
    assert sample.groupings[0].codes.max() == 4
    with pytest.raises(DataError, match="y has 2 rows but the data have 120"):
        whole.with_counts([1, 2])


def test_arrays_equal_the_formula():
    x = np.c_[np.ones(N), DATA.x]
    ours, theirs = prepare_arrays(DATA.y, x, {"site": DATA.site}), prepare("y ~ x + (1|site)", DATA)
    np.testing.assert_array_equal(ours.design.dense, theirs.design.dense)
    np.testing.assert_array_equal(ours.groupings[0].codes, theirs.groupings[0].codes)
    encoding = reread(write_encoding(ours.encoding))
    assert encoding.fixed.names == ("x0", "x1")
    np.testing.assert_array_equal(as_matrix(encoding.encode(x[:3], groups=False).design), x[:3])
