"""Cook's distances against deleting rows or clusters and fitting again."""

import numpy as np
import pandas as pd
import pytest

import countmix as cm
from support.simulate import FIXED, simulate

G, CROSSED = " + (1 | g)", " + (1 | g) + (1 | h)"
CASES = {
    "poisson": ("poisson", "", {}),
    "quasi": ("quasipoisson", "", {"row_sd": 0.5}),
    "olre": ("olre", "", {"row_sd": 0.8}),
    "large counts": ("olre", "", {"row_sd": 1.2, "mean": 500}),
    "nb1": ("nb1", "", {"family": "nb1", "dispersion": 2}),
    "genpoisson": ("genpoisson", "", {"family": "genpoisson", "dispersion": 0.2}),
    "zeros": ("nb2", "", {"family": "nb2", "zero_share": 0.3, "mean": 8}),
    "clusters": ("poisson", G, {"g_sd": 0.6}),
    "pairs": ("poisson", G, {"g_sd": 1, "g_size": 2}),
    "olre clusters": ("olre", G, {"g_sd": 0.6, "row_sd": 0.8}),
    "slopes": ("poisson", " + (1 + x1 | g)", {"g_sd": 0.6, "slope_sd": 0.4, "mean": 5}),
    "nested": ("poisson", CROSSED, {"g_sd": 0.6, "h_sd": 0.6, "h_size": 30, "nested": True}),
    "crossed": ("olre", CROSSED, {"g_sd": 0.6, "h_sd": 0.5, "h_size": 20, "row_sd": 0.5}),
}


def compare_with_deletion(case, by):
    family, terms, truth = CASES[case]
    data = simulate(300, **truth)
    options = {"family": family, "zero_inflation": "1" if case == "zeros" else None, "threads": 1}
    fit = cm.fit(FIXED + terms, data, **options)
    found = fit.influence(by if by is None or terms else data[by]).cooks_distance
    found = found.sort_values(ascending=False)
    found = found.iloc[np.unique(np.geomspace(1, len(found), 30).astype(int)) - 1]
    changes = np.array(
        [
            cm.fit(FIXED + terms, data[data[by or "row"] != unit], **options).params - fit.params
            for unit in found.index
        ]
    )
    exact = np.sum(changes * np.linalg.solve(fit.cov_params(), changes.T).T, axis=1) / 9
    return np.corrcoef(found, exact)[0, 1], found.sum() / exact.sum()


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("case", CASES)
def test_cooks_distance_is_that_of_deletion(case, by):
    correlation, scale = compare_with_deletion(case, by)
    assert correlation > 0.95
    assert 0.75 < scale < 1.33


def test_poisson_matches_the_hat_matrix():
    data = simulate(400, g_size=20)
    fit = cm.fit("y ~ x1 + C(g) + f", data, "poisson")
    x = np.column_stack([data.x1, pd.get_dummies(data.g), pd.get_dummies(data.f).iloc[:, 1:]])
    q, _ = np.linalg.qr(x.astype(float) * np.sqrt(fit.fittedvalues.to_numpy())[:, None])
    hat, found = np.sum(q**2, axis=1), fit.influence()
    np.testing.assert_allclose(found.leverage, hat, rtol=1e-4)
    cook = fit.residuals("pearson") ** 2 * hat / (1 - hat) ** 2 / x.shape[1]
    np.testing.assert_allclose(found.cooks_distance, cook, rtol=1e-4)


@pytest.mark.parametrize("by", [None, "g"])
def test_weights_are_repeated_rows(by):
    data = simulate(200, row_sd=0.5, g_sd=0.6).assign(w=[1, 3] * 100)
    weighted = cm.fit(FIXED + G, data, freq_weights="w").influence(by)
    repeated = cm.fit(FIXED + G, data.loc[data.index.repeat(data.w)]).influence(by)
    np.testing.assert_allclose(weighted, repeated[~repeated.index.duplicated()], rtol=1e-3)


def test_units_dropped_columns_and_robust_errors_change_nothing():
    data = simulate(300, row_sd=0.6, g_sd=0.5).assign(year=lambda d: 2001 + d.row % 20)
    plain = cm.fit("y ~ poly(year, 3) + f" + G, data).influence()
    with pytest.warns(cm.FitWarning, match="collinear"):
        raw = cm.fit("y ~ year + I(2*year) + I(year**2) + I(year**3) + f" + G, data, cov="robust")
    np.testing.assert_allclose(raw.influence(), plain, rtol=1e-3)


@pytest.mark.parametrize("level", ["a", "c"])
def test_separated_rows_leave_the_others_alone(level):
    data = simulate(400, row_sd=0.5, g_sd=0.6)
    data.loc[data.f == level, "y"] = 0
    with pytest.warns(cm.FitWarning, match="Separation"):
        fit = cm.fit(FIXED + G, data)
    rest = cm.fit(FIXED + G, data[data.f != level])
    np.testing.assert_allclose(fit.influence()[data.f != level], rest.influence(), rtol=1e-3)
    np.testing.assert_allclose(fit.fittedvalues[data.f != level], rest.fittedvalues, rtol=1e-4)
    assert fit.influence()[data.f == level].max(axis=None) < 1e-12
    assert np.isfinite(fit.residuals(seed=1)).all()


@pytest.mark.parametrize("family", ["poisson", "olre", "nb2"])
def test_a_row_with_a_coefficient_of_its_own_has_no_distance(family):
    data = simulate(50, mean=9, row_sd=0.5).assign(own=lambda d: d.row == 7)
    found = cm.fit("y ~ x1 + own", data, family).influence()
    assert found.leverage[7] == pytest.approx(1, abs=1e-5)
    assert np.flatnonzero(found.cooks_distance.isna()).tolist() == [7]


def test_an_unknown_grouping_is_named():
    with pytest.raises(cm.DataError, match="no grouping factor 'G'"):
        cm.fit(FIXED + G, simulate(100, g_sd=1)).influence("G")
