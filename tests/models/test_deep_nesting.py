"""Fits with three or more nested intercepts, and what is asked of them afterwards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import poisson

import countmix as cm
from support.nested import grid_loglik, nested_codes, nested_effects
from support.simulate import draw_counts

FACTORS = ["region", "district", "site"]
FORMULA = "y ~ x + (1 | site) + (1 | region) + (1 | district)"


def survey(branches=(25, 5, 5, 4), sds=(0.7, 0.6, 0.8), intercept=0, family="poisson", seed=1):
    """Shuffled rows, in clusters of uneven sizes."""
    rng = np.random.default_rng(seed)
    codes = nested_codes(branches, rng)
    x = rng.normal(size=len(codes[0]))
    means = np.exp(intercept + 0.3 * x + nested_effects(rng, codes, sds))
    columns = {"y": draw_counts(rng, family, means, 0.5), "x": x}
    frame = pd.DataFrame(columns | dict(zip(FACTORS, codes, strict=True)))
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def by_grid(data, theta):
    """The Poisson log-likelihood at the intercept, the slope and the sds of `FACTORS`."""
    grid = np.arange(-16, 16, 0.1)
    eta = theta[0] + theta[1] * data["x"].to_numpy()[:, None] + grid
    rows = poisson.logpmf(data["y"].to_numpy()[:, None], np.exp(eta))
    return grid_loglik(rows, list(data[FACTORS].to_numpy().T), theta[2:], grid)


def estimates(fit):
    return np.hstack([fit.params, [fit.sd[factor] for factor in FACTORS]])


@pytest.fixture(scope="module")
def data():
    return survey()


@pytest.fixture(scope="module")
def fit(data):
    return cm.fit(FORMULA, data, "poisson")


def test_sparse_counts_reach_the_exact_maximum():
    data = survey((40, 6, 8, 2), (1, 1, 1.5), intercept=-4)
    fit = cm.fit(FORMULA, data, "poisson")
    assert (fit.status, fit.method) == ("converged", "quadrature")
    theta = estimates(fit)
    assert fit.llf == pytest.approx(by_grid(data, theta), abs=1e-6)
    moves = 1e-4 * np.eye(len(theta))
    slopes = [(by_grid(data, theta + move) - by_grid(data, theta - move)) / 2e-4 for move in moves]
    assert_allclose(slopes, 0, atol=1e-3)


def test_slashes_and_the_named_method_give_the_same_fit(data, fit):
    other = cm.fit("y ~ x + (1 | region/district/site)", data, "poisson", method="quadrature")
    assert other.llf == pytest.approx(fit.llf, abs=1e-7)


def test_more_nodes_change_nothing(data, fit):
    finer = cm.fit(FORMULA, data, "poisson", method="quadrature", nodes=120)
    assert_allclose(estimates(finer), estimates(fit), atol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "nb2"])
@pytest.mark.parametrize("idle", FACTORS)
def test_a_variance_of_zero_gives_the_fit_without_it(family, idle):
    """Each cluster of the idle factor has a twin with the same rows, so that none stands out."""
    once = survey((15, 4, 4, 4), family=family).assign(twin=0)
    parents, within = FACTORS[: FACTORS.index(idle)], FACTORS[FACTORS.index(idle) :]
    once[idle] = once[parents[-1]] if parents else 0
    twice = pd.concat([once, once.assign(twin=1)], ignore_index=True)
    twice[within] = 2 * twice[within].to_numpy() + twice[["twin"]].to_numpy()
    full = cm.fit(FORMULA, twice, family, inference="asymptotic")
    smaller = cm.fit(FORMULA.replace(f" + (1 | {idle})", ""), twice, family, inference="asymptotic")
    assert (full.status, full.sd[idle]) == ("boundary", 0)
    assert full.llf == pytest.approx(smaller.llf, abs=1e-7)
    assert_allclose(full.bse, smaller.bse, rtol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_threads_give_the_same_bits(family):
    data = survey((400, 4, 4, 8), family=family)
    one, three = (cm.fit(FORMULA, data, family, threads=threads) for threads in (1, 3))
    assert one.llf == three.llf
    assert_array_equal(one.cov_params(), three.cov_params())


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_robust_errors_are_the_sandwich_of_the_regions_scores(family):
    """Each region's score is differenced from the likelihood of all the others."""
    data = survey((8, 4, 4, 5), (1, 0.8, 0.8), intercept=1, family=family, seed=2)
    with pytest.warns(cm.FitWarning, match="only 8 clusters"):
        fit = cm.fit(FORMULA, data, family, cov="robust", inference="asymptotic")
    assert fit.status == "converged"
    theta = np.hstack([estimates(fit), [fit.dispersion] if family == "nb2" else []])
    moves = 1e-3 * np.eye(len(theta))

    def score(model, at):
        def loglike(point):
            return model.loglike(point[:2], dict(zip(FACTORS, point[2:5], strict=True)), *point[5:])

        return np.array([loglike(at + move) - loglike(at - move) for move in moves]) / 2e-3

    whole = cm.Model(FORMULA, data, family)
    hessian = np.array([score(whole, theta + m) - score(whole, theta - m) for m in moves]) / 2e-3
    others = [cm.Model(FORMULA, data[data["region"] != region], family) for region in range(8)]
    steps = np.linalg.solve(hessian, np.transpose([score(model, theta) for model in others]))
    assert_allclose(fit.bse, np.sqrt(8 / 7 * np.sum(steps**2, axis=1))[:2], rtol=1e-3)


def test_streaming_gives_the_same_fit(data, fit, tmp_path):
    for part, rows in data.groupby(np.arange(len(data)) % 3):
        rows.to_parquet(tmp_path / f"{part}.parquet", index=False)
    streamed = cm.fit(FORMULA, tmp_path, "poisson")
    assert streamed.method == "quadrature"
    assert streamed.llf == pytest.approx(fit.llf, abs=1e-6)
    assert_allclose(streamed.bse, fit.bse, rtol=1e-4)


def test_many_responses_give_the_same_fits(data, fit):
    counts = data[["y"]].assign(halved=data["y"] // 2)
    many = cm.fit_many(FORMULA.removeprefix("y "), data, counts, "poisson")
    assert_allclose(many.params.loc["y"], fit.params, atol=1e-5)


def test_a_saved_fit_predicts_the_same(data, fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = cm.load(tmp_path / "fit.json")
    assert (loaded.method, loaded.llf) == ("quadrature", fit.llf)
    assert_allclose(loaded.predict(data), fit.fittedvalues)
    assert fit.fittedvalues.sum() == pytest.approx(data["y"].sum(), rel=0.02)


def test_comparisons_stay_exact(data, fit):
    smaller = cm.fit("y ~ x + (1 | site) + (1 | district)", data, "poisson")
    assert cm.lr_test(smaller, fit).statistic == pytest.approx(2 * (fit.llf - smaller.llf))
    assert sorted(cm.compare(smaller, fit)["aic"]) == pytest.approx(sorted([smaller.aic, fit.aic]))


def test_profile_limits_are_where_the_deviance_has_risen(data, fit):
    upper = fit.conf_int(method="profile").loc["x", "upper"]
    held = cm.fit(FORMULA.replace("x", "offset(o)"), data.assign(o=upper * data["x"]), "poisson")
    assert 2 * (fit.llf - held.llf) == pytest.approx(3.8415, abs=0.01)


def test_ten_levels_are_exact():
    rng = np.random.default_rng(5)
    codes, sds = nested_codes([3] + [2] * 10, rng), np.full(10, 0.4)
    y = rng.poisson(np.exp(nested_effects(rng, codes, sds)))
    levels = {f"g{depth}": level for depth, level in enumerate(codes)}
    formula = "y ~ " + " + ".join(f"(1 | {name})" for name in levels)
    model = cm.Model(formula, {"y": y, **levels}, "poisson")
    grid = np.arange(-9, 9, 0.05)
    expected = grid_loglik(poisson.logpmf(y[:, None], np.exp(grid)), codes, sds, grid)
    assert model.loglike([0], dict.fromkeys(levels, 0.4)) == pytest.approx(expected, abs=1e-7)
