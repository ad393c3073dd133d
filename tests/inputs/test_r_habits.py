"""Formulas that come from R mean what they meant there, or say why not."""

import numpy as np
import pandas as pd
import pytest

import countmix as cm
from countmix.formula.design import prepare
from support.designs import as_matrix

X = np.array([1, 2, 2, 3, 5, 8, 13, 21, 34])
DATA = pd.DataFrame({"y": [1, 0, 2, 4, 3, 6, 5, 9, 7], "x": X, "f": list("abcabcabc")})


def columns(right):
    return as_matrix(prepare(f"y ~ 0 + {right}", DATA).design)


def test_ns_is_the_basis_of_r_inside_and_beyond_its_range(tmp_path):
    # R 4.5.3: predict(splines::ns(x, df = 3), c(-4, 1, 6.5, 34, 50))
    basis = [
        [0.5101445616, 0, -0.0996575423, -0.1631711609, -1.0568792505],
        [-1.1670430383, 0, 0.6634059709, 0.3732819708, 0.4451895182],
        [0.6568984766, 0, -0.3688006459, 0.7898891901, 1.6116897322],
    ]
    fit = cm.fit("y ~ 0 + splines::ns(x, df = 3)", DATA, "poisson")
    fit.save(tmp_path / "fit.json")
    for each in (fit, cm.load(tmp_path / "fit.json")):
        link = each.predict({"x": [-4, 1, 6.5, 34, 50]}, scale="link")
        np.testing.assert_allclose(link, fit.params.to_numpy() @ basis, atol=1e-8)
    # splines::ns(x, 1)[c(1, 5, 9)]
    np.testing.assert_allclose(columns("ns(x, 1)")[::4, 0], [0, 0.0971859061, 0.8017837257])


def test_ns_is_the_same_in_batches(tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=4)
    fits = [cm.fit("y ~ ns(x, 3)", rows, "poisson") for rows in (DATA, tmp_path / "rows.parquet")]
    np.testing.assert_allclose(fits[0].params, fits[1].params, rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(2 * x %% 3)", 2 * (X % 3)),
        ("I((2 * x) %% 3)", (2 * X) % 3),
        ("I((1 + 1) * x %% 5 %/% 2 / 4)", 2 * (X % 5 // 2) / 4),
        ("I(60 / x %% 100 * 2)", 120 / X),
        ("I(2 * x %% 3 > 2 & !x == 2)", (X % 3 == 2) & (X != 2)),
        ("I(2 * x % 3)", (2 * X) % 3),
        ("as.numeric(x > 4)", X > 4),
    ],
)
def test_arithmetic_follows_the_language_of_its_spelling(term, expected):
    np.testing.assert_allclose(columns(term)[:, -1], expected)


def test_as_character_makes_a_factor():
    np.testing.assert_array_equal(columns("as.character(x)"), columns("factor(x)"))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x - mean(x))", r"center\(x\)"),
        ("te(x)", "s\\(x"),
        ("diag(x | f)", r"\(x \|\| g\)"),
        ("(1 | interaction(f, x))", "a:b"),
        ("factor(x, ordered = TRUE)", "not ordered="),
        ("as.numeric(f)", "must be numbers"),
        ("ns(x, knots = c(1, 5))", "strictly between 1 and 34"),
    ],
)
def test_what_is_lacking_is_named(term, message):
    with pytest.raises(ValueError, match=message):
        columns(term)


@pytest.mark.parametrize(
    ("arguments", "levels", "sizes"),
    [  # R 4.5.3: table(cut(x, ...))
        ("c(0, 2, 8, Inf)", ["(0,2]", "(2,8]", "(8,Inf]"], [3, 3, 3]),
        ("c(1, 2.5, 13, 50), right = FALSE", ["[1,2.5)", "[2.5,13)", "[13,50)"], [3, 3, 3]),
        ("breaks = c(1, 5, 34), include.lowest = TRUE", ["[1,5]", "(5,34]"], [5, 4]),
        ("c(1, 5, 34), right = F, include.lowest = T", ["[1,5)", "[5,34]"], [4, 5]),
        ("c(-Inf, 2, Inf), labels = c('young', 'old')", ["young", "old"], [3, 6]),
    ],
)
def test_cut_makes_the_bands_of_r(arguments, levels, sizes, tmp_path):
    fit = cm.fit(f"y ~ 0 + cut(x, {arguments})", DATA, "poisson")
    assert [name.partition(")[")[2][:-1] for name in fit.params.index] == levels
    means = DATA.y.groupby(np.repeat(levels, sizes)).transform("mean")
    fit.save(tmp_path / "fit.json")
    np.testing.assert_allclose(cm.load(tmp_path / "fit.json").predict(DATA[::-1]), means[::-1])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("cut(x, 3)", "rising breaks"),
        ("cut(x, c(1, 5, 50))", "the value 1 is in none of its intervals"),
        ("cut(x, c(0, 5, 50), labels=c('a', 'a'))", "2 different labels"),
        ("C(f, ref='b')", ": it got an unexpected keyword argument 'ref'"),
    ],
)
def test_calls_that_cannot_be_honoured(term, message):
    with pytest.raises(cm.FormulaError, match=message):
        columns(term)


def test_as_integer_rounds_towards_zero():
    assert columns("as.integer(x / 2 - 2)").ravel().tolist() == [-1, -1, -1, 0, 0, 2, 4, 8, 15]


@pytest.mark.parametrize("call", [cm.fit, cm.Model, cm.compare, cm.fit_many])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("ziformula", "zero_inflation="), ("dispformula", "dispersion="), ("nAGQ", "nodes=")],
)
def test_an_option_under_its_name_in_r_is_pointed_to_ours(call, theirs, ours):
    with pytest.raises(TypeError, match=f"{theirs}= is R's name.*{ours}"):
        call("y ~ x", DATA, **{theirs: "~ x"})
