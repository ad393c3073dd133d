"""Formulas give formulaic's columns, understand R's habits, and run no code."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from countmix import DataError, FitWarning, FormulaError
from countmix.formula.design import prepare
from support.designs import as_matrix

rng = np.random.default_rng(1)
N = 240
DATA = pd.DataFrame(
    {
        "y": rng.poisson(3, N),
        "x": rng.normal(size=N),
        "z": rng.uniform(1, 5, N),
        "k": rng.integers(2001, 2004, N),
        "b": rng.random(N) < 0.5,
        "f": pd.Series(rng.choice(["b", "a", "c"], N), dtype=object),
        "g": pd.Categorical(rng.choice(["lo", "hi"], N), categories=["lo", "hi"]),
        "my var": rng.uniform(1, 2, N),
    }
)


def matrix(formula, data=DATA, **options):
    sample = prepare(formula, data, **options)
    return pd.DataFrame(as_matrix(sample.design), columns=sample.encoding.fixed.names)


def assert_matches_formulaic(right):
    ours, theirs = matrix(f"y ~ {right}"), formulaic.model_matrix(right, DATA)
    assert list(ours.columns) == list(theirs.columns)
    np.testing.assert_allclose(ours, np.asarray(theirs, dtype=float), atol=1e-10)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "-1 + f + g",
        "f:g",
        "(x + f + g + z)**3 - f:g",
        "f/g/x",
        "log(z+10) + np.sqrt(z) + I(x**2) + {x*z} + I(x > 0) + I((x > 0) & (z < 3))",
        "`my var` + log(`my var`)",
        "Q('my var')",
        "C(k % 2) + C(b) + C(x > 0)",
        "C(f, Treatment('b')) + C(g, contr.SAS) + C(k, contr.treatment(base=2002))",
        "C(f, contr.sum) * C(k, contr.poly) + C(g, Helmert)",
        "C(f, Diff) + C(k, levels=[2003, 2001, 2002])",
        "C(f, {'one': [1, 0, -1], 'two': [1, -2, 1]})",
        "scale(x) + center(z) + standardize(k) + scale(log(z), center=False)",
        "poly(x, 3) + poly(z, 2, raw=True)",
        "bs(x, df=6) + bs(z, knots=[2, 3], degree=2)",
        "bs(x, df=5, include_intercept=True) * g",
        "0 + cr(x, df=4) + cr(z, df=4, constraints='center')",
        "0 + cc(z, df=3)",
        "cc(z, df=3, constraints='center')",
    ],
)
def test_columns_are_formulaics(right):
    assert_matches_formulaic(right)


VARIABLES = st.sampled_from(["x", "z", "f", "g", "C(b)", "C(k)", "C(k, Sum)", "poly(z, 2)"])
TERMS = st.recursive(
    VARIABLES,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+*:/"), inner),
    max_leaves=5,
)


@settings(max_examples=120)
@given(st.sampled_from(["", "0 + "]), TERMS, st.sampled_from(["", " - x", " - f:g", " + g"]))
def test_random_formulas_are_formulaics(start, terms, end):
    try:
        assert_matches_formulaic(start + terms + end)
    except FormulaError as error:
        assume("R would leave" not in str(error))
        raise


@pytest.mark.parametrize(
    ("r", "python"),
    [
        ("I(x^2 + 1)", "I(x**2 + 1)"),
        ("(x + z + g)^2", "x + z + g + x:z + x:g + z:g"),
        ("factor(k) + as.factor(b)", "C(k) + C(b)"),
        ("poly(x, 2, raw = TRUE)", "x + I(x**2)"),
        ("I(x > 0 & z < 3 | !b)", "I(((x > 0) and (z < 3)) or (b == 0))"),
        ("I(f %in% c('a', 'c'))", "I(f != 'b')"),
        ("relevel(f, ref = 'c')", "C(f, Treatment('c'))"),
        ("ifelse(x > 0, log(x), 0)", "log(np.where(x > 0, x, 1))"),
        ("log (z, 2)", "log2(z)"),
        ("scale(x, T, scale = F) + I(b == T)", "center(x) + b"),
        ("x − 1", "0 + x"),
    ],
)
def test_r_spellings(r, python):
    np.testing.assert_allclose(matrix(f"y ~ {r}"), matrix(f"y ~ {python}"))


@pytest.mark.parametrize("name", ["Sepal.Length", "x.1", "yield", "µg", "T", "scale", "a~b|(^'"])
def test_awkward_column_names(name):
    word = f"`{name}`" if "~" in name else name
    columns = matrix(f"y ~ 0 + {word} + log({word})", {"y": DATA.y, name: DATA.z})
    assert list(columns) == [name, f"log({word})"]
    np.testing.assert_allclose(columns, np.c_[DATA.z, np.log(DATA.z)])


def test_dot_is_the_columns_with_no_other_role():
    columns = matrix("y ~ . - b + (1 | f)", DATA[["y", "x", "b", "f", "z"]], exposure="z")
    assert list(columns) == ["Intercept", "x"]


def test_context_functions_cannot_change_the_data():
    def double(x):
        x *= 2
        return x

    context = {"double": double, "shift": 3, "w": DATA.z.to_numpy()}
    data = {"y": DATA.y, "x": DATA.x.to_numpy(copy=True)}
    columns = matrix("y ~ 0 + I(double(x) + shift) + w", data, context=context)
    np.testing.assert_allclose(columns, np.c_[2 * DATA.x + 3, DATA.z])
    np.testing.assert_array_equal(data["x"], DATA.x)


@pytest.mark.parametrize("term", ["(0 + Intercept | f)", "(1 | olre)"])
def test_names_that_a_result_would_confuse(term):
    with pytest.raises(FormulaError, match="Rename"):
        prepare(f"y ~ {term}", DATA.assign(Intercept=DATA.x, olre=DATA.k))


def test_integer_arithmetic_does_not_overflow():
    data = {"y": [1, 2, 3], "x": np.array([100, 120, 127], dtype=np.int8)}
    np.testing.assert_array_equal(
        matrix("y ~ 0 + I(x * x + x)", data).iloc[:, 0], [10100, 14520, 16256]
    )


@pytest.mark.parametrize(
    "term",
    [
        "I(open({path!r}, 'w'))",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "np.save({path!r}, x)",
        "x.tofile({path!r})",
        "I(x.__class__)",
        "I((x).real)",
        "I([v for v in x])",
        "I((lambda: x)())",
        "I(x[0])",
        "I(f'{{x}}')",
        "np.add(x, x, x)",
        "np.exp(x, out=x)",
        "scale(x, _state=1)",
        "I('a' * 10**9)",
        "I([1] * 10**9)",
        "I(x # + z)",
    ],
)
def test_no_code_is_run(term, tmp_path):
    with pytest.raises(FormulaError):
        prepare("y ~ " + term.format(path=str(tmp_path / "made")), DATA)
    assert not list(tmp_path.iterdir())


MANY = [f"v{i}" for i in range(40)]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx + `my vr`", "no column 'xx'. Did you mean 'x'"),
        ("y ~ lgo(z)", "Did you mean 'log'"),
        ("y ~ x + z - zz", "no column 'zz'"),
        ("y ~ x + x**2", r"just x.*I\(x\*\*2\)"),
        ("y ~ log(z)^2", r"I\(log\(z\)\^2\)"),
        ("y ~ I(x * T)", "no column 'T'"),
        ("y ~ C(f, Treatment(“b”))", "curly quote"),
        ("y ~ x +", "missing or misplaced"),
        ("y ~ x z", "missing or misplaced"),
        ("y ~ (x", "brackets"),
        ("y ~ `x", "never closed"),
        ("y ~", "no terms"),
        ("x + z", "needs a ~"),
        ("y ~ x ~ z", "out of place"),
        ("y ~ 2 * x", "not a term"),
        ("y ~ y + x", "also among the predictors"),
        ("y ~ x | f", "needs brackets"),
        ("y ~ x:(1 | f)", "only be added"),
        ("y ~ x - offset(z)", "only be added"),
        ("y ~ (0 | f)", "needs an effect"),
        ("y ~ C(f, Treatment('q'))", "no level 'q'"),
        (f"y ~ ({' + '.join(MANY)})**20", "too many terms"),
        (f"y ~ {' * '.join(MANY)}", "limit"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nested too deeply"),
        ("y ~ I(" + "x + " * 5000 + "x)", "not an expression|operations deep"),
        ("y ~ " + "x + " * 30_000 + "x", "characters"),
        ("y ~ poly(x, 10**9)", "degree must be"),
        ("y ~ bs(x, df=10**9)", "df must be"),
        ("y ~ C(x):C(z):C(`my var`)", "columns; the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_formulas_name_their_fault(formula, message):
    with pytest.raises(FormulaError, match=message):
        prepare(formula, DATA)


@pytest.mark.parametrize("term", ["log(x)", "scale(sqrt(x))", "I(log(x) > 0)", "I(9**9**9)"])
def test_undefined_values_name_their_rows(term):
    with pytest.raises(DataError, match=r"undefined in rows \d"):
        prepare(f"y ~ {term}", DATA)


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from([*"xf10+-*/:^|().,{}[]`'%~ ", "C(", "bs(", "offset(", "||"]), max_size=9
    )
)
def test_any_text_gives_a_design_or_one_of_our_errors(pieces):
    try:
        sample = prepare("y ~ " + " ".join(pieces), DATA)
    except (FormulaError, DataError, FitWarning):
        return
    assert np.isfinite(sample.design.dense).all()
