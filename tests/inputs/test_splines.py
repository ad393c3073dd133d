"""Splines on tied values, and beside an intercept."""

import numpy as np
import pandas as pd
import pytest

import countmix as cm

rng = np.random.default_rng(4)
N = 300
DATA = pd.DataFrame({"y": rng.poisson(4, N), "month": rng.uniform(0, 12, N)})


def with_zeros(share):
    return DATA.assign(dose=np.where(np.arange(N) % 20 < 20 * share, 0, DATA.month.round(1) + 1))


@pytest.mark.parametrize(
    ("term", "share", "width"),
    [
        ("ns(dose, df=3)", 0.5, 3),
        ("ns(-dose, df=3)", 0.5, 3),
        ("bs(dose, df=5)", 0.5, 5),
        ("bs(-dose, df=5)", 0.5, 5),
        ("ns(dose, df=3)", 0.8, 3),
        ("cr(dose, df=4, constraints='center')", 0.8, 4),
    ],
)
def test_a_dose_that_is_often_zero_keeps_every_column(term, share, width, tmp_path):
    data = with_zeros(share)
    fit = cm.fit(f"y ~ {term}", data, "poisson")
    assert fit.params.notna().sum() == 1 + width
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=70)
    streamed = cm.fit(f"y ~ {term}", tmp_path / "rows.parquet", "poisson")
    np.testing.assert_allclose(streamed.params, fit.params, atol=1e-6)


def test_a_dose_of_two_values_has_no_curve():
    with pytest.raises(cm.DataError, match="distinct values"):
        cm.fit("y ~ ns(dose > 0, df=3)", with_zeros(0.8))


@pytest.mark.parametrize("term", ["cc(month, df=5)", "cr(month, df=5)", "cs(month, knots=[4, 8])"])
def test_a_basis_that_holds_the_constant_can_stand_beside_an_intercept(term):
    beside, alone = (cm.fit(f"y ~ {start} + {term}", DATA, "poisson") for start in "10")
    assert beside.params.notna().all()
    assert len(beside.params) == len(alone.params)
    np.testing.assert_allclose(beside.predict(DATA), alone.predict(DATA), rtol=1e-7)


def test_a_basis_that_is_zero_out_of_bounds_does_not_hold_the_constant():
    fit = cm.fit("y ~ cr(month, df=3, upper_bound=9, extrapolation='zero')", DATA, "poisson")
    assert fit.params.notna().sum() == 4
