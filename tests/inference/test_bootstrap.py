import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from countmix.families import FAMILIES
from countmix.inference import bootstrap
from countmix.predict.simulation import Simulator, expanded
from countmix.predict.tallies import draw_tallies
from support.simulate import simulate

DATA = simulate(200, row_sd=0.6, g_sd=0.5, zero_share=0.2, mean=4)


@pytest.mark.parametrize("family", ["olre", "nb1"])
def test_replicates_are_fits_to_simulated_counts(family):
    model = cm.Model("y ~ x1 + (1 | g)", DATA, family, zero_inflation="1")
    fit = model.fit()
    found, last = fit.bootstrap(3, seed=1), model.fit(y=fit.simulate(3, seed=1)[:, 2])
    for name in ("params", "sd", "zero_params"):
        np.testing.assert_allclose(getattr(found, name).iloc[2], getattr(last, name), atol=1e-5)
    assert family == "olre" or found.dispersion[2] == pytest.approx(last.dispersion, abs=1e-5)


@pytest.mark.parametrize("family", ["olre", "quasipoisson"])
def test_spread_agrees_with_the_information_under_weights(family):
    fit = cm.fit("y ~ x1", DATA.assign(w=DATA.row % 5 + 1), family, freq_weights="w")
    found = fit.bootstrap(600, seed=1)
    np.testing.assert_allclose(found.bse, fit.bse, rtol=0.12)
    np.testing.assert_allclose(found.conf_int(), fit.conf_int(), atol=0.4 * fit.bse.max())
    np.testing.assert_allclose(found.sd_conf_int(), fit.sd_conf_int(), atol=0.03)


def test_threads_and_batches_change_nothing(monkeypatch, capsys):
    one = cm.fit("y ~ x1 + (1 | g)", DATA, threads=1).bootstrap(10, seed=5)
    monkeypatch.setattr(bootstrap, "BATCH_COUNTS", 600)
    three = cm.fit("y ~ x1 + (1 | g)", DATA, threads=3).bootstrap(10, seed=5, progress=True)
    pd.testing.assert_frame_equal(one.params, three.params, check_exact=True)
    assert "Bootstrap" in capsys.readouterr().err


def test_separated_replicates_count_and_failed_ones_warn():
    fit = cm.fit("y ~ f", {"y": [1, 0, 1, 0], "f": list("aabb")}, "poisson")
    with pytest.warns(cm.FitWarning, match="could not be fitted"):
        found = fit.bootstrap(200, seed=1)
    assert found.conf_int().loc["f[T.b]"].tolist() == [-np.inf, np.inf]
    assert found.params[found.status == "all_zero"].isna().all(axis=None)
    assert np.isinf(found.bse).all()


def heavy_fit(family, weight, counts, **options):
    rows = np.arange(len(counts))
    data = {"y": counts, "arm": rows % 2, "w": np.full(len(rows), weight)}
    return cm.fit("y ~ arm", data, family, freq_weights="w", **options)


@pytest.mark.parametrize(
    ("family", "counts", "options"),
    [
        *((name, [0, 1, 4, 9, 2, 30], {}) for name in FAMILIES),
        ("nb2", [900, 40, 3000, 700], {}),
        ("quasipoisson", [5, 9, 6, 10, 4, 12], {}),
        ("poisson", [0, 0, 7, 9, 5, 14], {"zero_inflation": "1"}),
    ],
)
def test_tallies_follow_the_law_of_single_draws(family, counts, options):
    fitted = heavy_fit(family, 20_000, counts, **options)._fitted
    rng = np.random.default_rng(0)
    tallies = draw_tallies(fitted, fitted.linear(fitted.training), rng)
    repeated = expanded(fitted.training)
    one_by_one = Simulator(fitted, repeated).draw(rng)
    assert tallies.nobs == repeated.nobs
    for arm in (0, 1):
        own = tallies.design.dense[1] == arm
        drawn = np.repeat(tallies.y[own], tallies.weights[own].astype(int))
        assert stats.ks_2samp(drawn, one_by_one[repeated.design.dense[1] == arm]).pvalue > 0.01


def test_large_weights_cost_only_their_distinct_counts():
    fit = heavy_fit("nb2", 10**7, [0, 1, 4, 9, 2, 30])
    tracemalloc.start()
    replicates = fit.bootstrap(200, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
    assert_allclose(replicates.bse, fit.bse, rtol=0.15)  # three times the error of an sd of 200
    assert (abs(replicates.params.mean() - fit.params) < 3 * fit.bse / np.sqrt(200)).all()
