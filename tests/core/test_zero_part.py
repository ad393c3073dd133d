"""What the data cannot say about the zero part."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")

NO_ZEROS, SOME_ZEROS, ALL_ZEROS = [3, 5, 4, 6] * 3, [0, 0, 4, 5] * 3, [0] * 12


def with_loaded(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    return fit, cm.load(tmp_path / "fit.json")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_row_in_an_empty_cell_of_the_zero_part_is_not_estimable(streamed, tmp_path):
    data = pd.DataFrame(
        {"y": SOME_ZEROS * 3, "a": np.repeat(list("ppq"), 12), "b": np.repeat(list("uvu"), 12)}
    )
    data.to_parquet(tmp_path / "rows.parquet")
    source = tmp_path / "rows.parquet" if streamed else data
    new = pd.DataFrame({"a": list("ppqq"), "b": list("uvuv")})
    for fit in with_loaded(cm.fit("y ~ 1", source, "poisson", zero_inflation="a * b"), tmp_path):
        assert_allclose(fit.predict(new), [2.25, 2.25, 2.25, np.nan], rtol=1e-5)
        assert list(fit.predict(new, "zero").isna()) == [False, False, False, True]
        for of in ("mean", "count"):
            assert list(fit.predict_interval(new, of=of).count(axis=1)) == [3, 3, 3, 0]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        # Both of the first two logits go to -inf, so their difference may be anything.
        ([NO_ZEROS, NO_ZEROS, SOME_ZEROS], [-np.inf, np.nan, np.inf]),
        ([ALL_ZEROS, ALL_ZEROS, SOME_ZEROS], [np.inf, np.nan, -np.inf]),
        ([NO_ZEROS, ALL_ZEROS, SOME_ZEROS], [-np.inf, np.inf, np.inf]),
        ([NO_ZEROS, NO_ZEROS, ALL_ZEROS], [-np.inf, np.nan, np.inf]),
    ],
)
def test_a_runaway_coefficient_is_infinite_only_if_it_has_a_sign(levels, expected, tmp_path):
    data = pd.DataFrame({"y": np.concatenate(levels), "f": np.repeat(list("abc"), 12)})
    for fit in with_loaded(cm.fit("y ~ 1", data, "poisson", zero_inflation="f"), tmp_path):
        assert_allclose(fit.zero_params, expected)
    many = cm.fit_many("~ 1", data, data[["y"]], "poisson", zero_inflation="f")
    assert_allclose(many.zero_params.iloc[0], expected)


@pytest.mark.parametrize(("shift", "intercept"), [(0, np.nan), (2000, -np.inf)])
def test_a_threshold_gives_the_slope_a_sign_and_the_intercept_one_if_far_from_zero(
    shift, intercept
):
    x = np.r_[-np.arange(1.0, 13), np.arange(1.0, 13)]
    data = {"y": NO_ZEROS + ALL_ZEROS, "x": x + shift}
    assert_allclose(
        cm.fit("y ~ 1", data, "poisson", zero_inflation="x").zero_params, [intercept, np.inf]
    )


def test_collinear_columns_are_not_taken_for_separation():
    rng = np.random.default_rng(3)
    year = rng.integers(2001, 2021, 400).astype(float)
    y = rng.poisson(5, 400) * (rng.random(400) > 0.3)
    raw, centred = (
        cm.fit("y ~ 1", {"y": y, "t": t}, "poisson", zero_inflation="t + I(t**2) + I(t**3)")
        for t in (year, year - 2010)
    )
    assert raw.status == centred.status == "converged"
    assert raw.llf == pytest.approx(centred.llf, abs=1e-6)
    assert raw.zero_params.iloc[-1] == pytest.approx(centred.zero_params.iloc[-1], rel=1e-4)
