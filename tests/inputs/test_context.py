"""Functions of the context work row by row or cannot predict, and its constants survive saving."""

import numpy as np
import pandas as pd
import pytest

import countmix as cm

rng = np.random.default_rng(3)
N = 180
DATA = pd.DataFrame(
    {
        "y": rng.poisson(3, N),
        "x": rng.normal(size=N),
        "week": np.arange(N) % 6 + 1,  # every stretch of rows has the same summaries
        "kind": ["rare" if i == 77 else "ab"[i % 2] for i in range(N)],
    }
)


def lump(labels):
    sizes = pd.Series(labels).map(pd.Series(labels).value_counts())
    return np.where(sizes < 2, "a", labels)


def needs_variation(values):
    assert np.ptp(values) > 0
    return values / np.ptp(values)


@pytest.mark.parametrize(
    ("term", "function"),
    [
        ("f(week)", lambda v: v - v.min()),
        ("f(week)", lambda v: v / v.max()),
        ("f(week)", lambda v: pd.Series(v).rank(method="dense")),
        ("f(week)", lambda v: np.roll(v, 1)),
        ("f(week)", lambda v: pd.get_dummies(v, drop_first=True)),
        ("f(week)", needs_variation),
        ("f(x)", lambda v: np.minimum(v, np.sort(v)[-2])),
        ("f(kind)", lump),
        ("I(week - f(week))", np.mean),
        ("I(week > f(week))", np.median),
        ("scale(x - f(x))", np.mean),
        ("offset(log(f(week)))", lambda v: v / v.mean()),
        ("(1 | f(week))", lambda v: v - v.min()),
    ],
)
def test_a_function_that_looks_at_other_rows_neither_predicts_nor_streams(term, function, tmp_path):
    fit = cm.fit(f"y ~ {term}", DATA, "poisson", context={"f": function})
    with pytest.raises(cm.FormulaError, match="depends on the other rows"):
        fit.predict(DATA[3:4])
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=60)
    with pytest.raises(cm.FormulaError, match="depends on the other rows"):
        cm.fit(f"y ~ {term}", tmp_path / "rows.parquet", "poisson", context={"f": function})


@pytest.mark.parametrize("term", ["scale(x, center=f(x))", "ns(x, knots=f(x))"])
def test_an_option_from_all_the_rows_is_learnt_in_memory_and_refused_in_batches(term, tmp_path):
    fit = cm.fit(f"y ~ {term}", DATA, "poisson", context={"f": np.median})
    np.testing.assert_allclose(fit.predict(DATA[:9]), fit.predict()[:9])
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=60)
    with pytest.raises(cm.FormulaError, match="an option from all the rows"):
        cm.fit(f"y ~ {term}", tmp_path / "rows.parquet", "poisson", context={"f": np.median})


def test_new_rows_can_show_what_the_training_rows_did_not():
    context = {"capped": lambda v: np.minimum(v, np.median(v) + 10)}
    fit = cm.fit("y ~ capped(x)", DATA, "poisson", context=context)
    np.testing.assert_allclose(fit.predict(DATA), fit.predict())
    with pytest.raises(cm.FormulaError, match="depends on the other rows"):
        fit.predict({"x": [0, 1, 50]})


@pytest.mark.parametrize(
    ("term", "function"),
    [
        ("scale(x - f(x))", np.cos),
        ("f(x)", lambda v: np.squeeze(np.vander(v, 3) @ [0.3, -1, 0.1])),
        ("f(x)", lambda v: np.c_[v, v**2]),
        ("f(week)", lambda v: np.where(v > 3, "late", "early")),
        ("f(kind)", lambda v: v == "a"),
    ],
)
def test_a_function_of_one_row_predicts(term, function):
    fit = cm.fit(f"y ~ {term}", DATA, "poisson", context={"f": function})
    np.testing.assert_allclose(fit.predict(DATA[70:80]), fit.predict()[70:80])


def saved_and_seen(value, path, **given):
    """What a function of the loaded fit receives for the constant."""
    seen = []
    context = {"f": lambda x, constant: seen.append(constant) or x}
    cm.fit("y ~ f(x, v)", DATA, "poisson", context={**context, "v": value}).save(path)
    loaded = cm.load(path, context={**context, **given})
    seen.clear()
    loaded.predict({"x": [0.0]})
    return seen[0]


@pytest.mark.parametrize(
    "value",
    [
        np.array([0.25, 2.0, np.inf]),
        np.array([[1, 2], [3, 4]], dtype=np.int16),
        np.array(["a", "bc"]),
        np.array(["a", 1], dtype=object),
        np.array(3.0),
        np.float32(0.1),
        np.int64(7),
        np.True_,
        2.0,
        [1, "a", [2.0], -np.inf],
        (1, 2),
        range(1, 9, 2),
        pd.Series([0.5, 2.0], index=["a", "b"]),
        pd.Index(["a", "b"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_constant_is_loaded_as_it_was_saved(value, tmp_path):
    restored = saved_and_seen(value, tmp_path / "fit.json")
    assert type(restored) is type(value)
    assert repr(restored) == repr(value)


@pytest.mark.parametrize("table", [{"a": 1}, [np.sin], range(10**30)])
def test_any_other_constant_must_be_given_again(table, tmp_path):
    with pytest.raises(cm.FormulaError, match="Pass it again"):
        saved_and_seen(table, tmp_path / "fit.json")
    assert saved_and_seen(table, tmp_path / "fit.json", v=table) == table


@pytest.mark.parametrize(
    "term",
    [
        "cc(week, df=3, lower_bound=low, upper_bound=high, constraints='center')",
        "bs(week, knots=inner, degree=two, upper_bound=high)",
        "ns(week, df=two) + scale(x, center=yes, scale=two)",
        "poly(week, two)",
    ],
)
def test_numpy_values_as_options_are_saved(term, tmp_path):
    context = {"low": np.float32(0.5), "high": np.int64(7), "two": np.int8(2), "yes": np.True_}
    context["inner"] = np.array([3, 4])
    fit = cm.fit(f"y ~ {term}", DATA, "poisson", context=context)
    fit.save(tmp_path / "fit.json")
    assert cm.load(tmp_path / "fit.json").predict(DATA).equals(fit.predict(DATA))
    plain = {name: value.tolist() for name, value in context.items()}
    assert cm.fit(f"y ~ {term}", DATA, "poisson", context=plain).params.equals(fit.params)
