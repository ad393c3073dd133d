"""A formula that R accepts means what it means in R, or is refused."""

import json

import numpy as np
import pandas as pd
import pytest

import countmix as cm
from countmix.formula.design import prepare
from support.designs import as_matrix
from support.r_formulas import RECORD, as_frame, verdict

HEAD, *CASES = map(json.loads, RECORD.read_text().splitlines())
DATA = as_frame(HEAD["data"], HEAD["levels"])


def design(right, data=DATA, **options):
    sample = prepare(f"y ~ {right}", data, **options)
    return pd.DataFrame(as_matrix(sample.design), columns=sample.encoding.fixed.names)


def test_generated_formulas_are_read_as_r_reads_them():
    """The first line of the record gives its origin."""
    changed = {}
    for case in CASES:
        outcome, detail = verdict(case["formula"], DATA, case["readings"])
        if outcome == "disagreed" or outcome != case["outcome"]:
            changed[case["formula"]] = outcome, detail
    assert not changed
    assert sum(case["outcome"] == "agreed" for case in CASES) > 500


@pytest.mark.parametrize("other", ["f", "f + x + z", "0 + f + x", "C(h) + x", "f + I(x + z)"])
def test_the_comparison_with_r_can_fail(other):
    readings = next(case["readings"] for case in CASES if case["formula"] == "y ~ scale(x)")
    assert verdict("y ~ scale(x)", DATA, readings)[0] == "agreed"
    assert verdict("y ~ x", DATA, readings)[0] == "disagreed"  # the span, but not the columns
    assert verdict(f"y ~ {other}", DATA, readings)[0] == "disagreed"


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("z + (0 + x)", ["z", "x"]),
        ("0 + z - (x - 1)", ["Intercept", "z"]),
        ("z %in% h", ["Intercept", "z:h[wet]", "z:h[dry]"]),
        ("x * z %in% m", ["Intercept", "x", "z:m", "x:z:m"]),
        ("x + log(`z`) - log(z)", ["Intercept", "x"]),
        ("b * x", ["Intercept", "b", "x", "b:x"]),
        ("b / x", ["Intercept", "b", "b[False]:x", "b[True]:x"]),
        ("0 + I(x > 0)", ["I(x > 0)[False]", "I(x > 0)[True]"]),
        ("0 + as.numeric(b)", ["as.numeric(b)"]),
        ("I(x > 0 & f %in% c('a'))", ["Intercept", "I(x > 0 & f in c('a'))"]),
        ("0 + I(z * k %in% c(2))", ["I(z * (k in c(2)))"]),
    ],
)
def test_names_of_coefficients(right, names):
    assert list(design(right)) == names


def test_a_dot_for_no_columns_keeps_the_intercept():
    assert list(design(".", DATA[["y"]])) == ["Intercept"]


def test_a_logical_column_of_a_design_matrix_stays_one_column():
    fit = cm.Model.from_arrays(DATA.y, DATA[["b", "x"]], family="poisson").fit()
    assert list(fit.params.index) == ["b", "x"]


def test_a_logical_is_saved_and_takes_numbers_in_new_data(tmp_path):
    cm.fit("y ~ 0 + b", DATA, "poisson").save(tmp_path / "fit.json")
    means = DATA.groupby("b").y.mean().tolist()
    predicted = cm.load(tmp_path / "fit.json").predict({"b": [0, 1, 0.5]})
    np.testing.assert_allclose(predicted, [*means, np.sqrt(np.prod(means))])


@pytest.mark.parametrize("right", ["b / x", "0 + I(x > 0)", "ifelse(b, f, ifelse(x > 0, 'p', g))"])
def test_batches_are_read_in_the_same_way(right, tmp_path):
    rows = DATA.sort_values(["b", "x"])
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=25)
    fits = [cm.fit(f"y ~ {right}", each, "poisson") for each in (rows, tmp_path / "rows.parquet")]
    pd.testing.assert_series_equal(fits[0].params, fits[1].params, atol=1e-6)


@pytest.mark.parametrize("function", ["ifelse", "np.where"])
def test_nested_choices_keep_every_category(function):
    term = f"{function}(z < 2, 'low', {function}(z < 4, 'mid', 'top'))"
    fit = cm.fit(f"y ~ {term}", DATA, "poisson")
    means = DATA.y.groupby(np.digitize(DATA.z, [2, 4])).mean()
    np.testing.assert_allclose(fit.predict({"z": [4.5, 1, 3]}), means[[2, 0, 1]])


@pytest.mark.parametrize(
    ("term", "kept"),
    [
        ("C(k, contr.treatment(3))", "23"),
        ("C(f, contr.treatment(3, 2))", "ac"),
        ("C(f, contr.treatment('b'))", "ac"),
        ("C(m, contr.treatment(3))", "0124"),  # R refuses this, and formulaic takes the level 3
        ("C(k, contr.treatment(base=3))", "12"),
        ("relevel(f, ref=3)", "ab"),
        ("relevel(factor(m), ref='2')", "0134"),
    ],
)
def test_reference_levels(term, kept):
    assert "".join(name[-2] for name in design(term).columns[1:]) == kept


@pytest.mark.parametrize(
    ("right", "message"),
    [
        *[
            (f"x + {name}(m + 0 | k)", "covariance structure")
            for name in ("cs", "diag", "exp", "gau", "homcs", "mat", "ou", "toep", "us")
        ],
        ("rr(x + z | k, d = 2)", "covariance structure"),
        ("z:exp(1 || k)", "covariance structure"),
        ("x:z + x:f", "Add the term x "),
        ("b:x + b:f", "Add the term b "),
        ("1 * x", "has no variable"),
        ("(1 + x):z", "intercept inside an interaction"),
        ("x + z + -x", "removes nothing"),
        ("stats::offset(z)", "for a predictor"),
        ("I(k %in% m)", "among the other rows"),
        ("I(f == c('a', 'b'))", "%in%"),
        ("I(k == c(1, 2))", "%in%"),
        ("I(x @ z)", "not allowed"),
        ("ifelse(TRUE, x, z)", "first row"),
        ("ifelse(x > 0, h, 'none')", r"as\.character\(h\)"),
        ("ifelse(log(x), 1, 0)", "undefined"),
        ("I(!log(x))", "undefined"),
        ("ifelse(b, I(h), 'none')", "codes of the factor"),
        ("I(as.character(m) > 10)", "alphabetical"),
        ("C(f, contr.helmert(3, FALSE))", "options by name"),
        ("C(h, c(1, -1))", "a row for each level"),
        ("I(o < h)", "order of a factor"),
        ("(o || g)", "polynomial contrasts"),
        ("relevel(factor(m), ref = 2)", "position"),
        ("C(f, contr.sum(4))", "for 4 levels"),
        ("C(f, contr.treatment(3, base = 4))", "position from 1 to 3"),
        ("I((k & m) > 0) + I(k & m > 0)", "both be named"),
    ],
)
def test_what_r_would_read_otherwise_is_refused(right, message):
    with pytest.raises((cm.FormulaError, cm.DataError), match=message):
        design(right)
