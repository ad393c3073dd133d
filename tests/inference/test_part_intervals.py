"""Errors, tests and intervals for the zero and dispersion parts, against likelihoods by hand."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import countmix as cm
from support.densities import log_pmf
from support.sources import fit_both, use_small_batches, write_files

WOODS = 30
HALF_CRITICAL = stats.chi2.ppf(0.95, 1) / 2
COMPONENTS = {"count": "params", "zero": "zero_params", "dispersion": "dispersion_params"}


def nests(rows=300):
    rng = np.random.default_rng(8)
    x, wood = rng.normal(size=rows), np.arange(rows) % WOODS
    wet, days = rng.integers(2, size=rows), rng.uniform(0.7, 1.5, rows)
    shape = np.where(wet, 6.0, 2.5)
    y = rng.poisson(days * np.exp(1.2 + 0.3 * x) * rng.gamma(shape, 1 / shape))
    y *= rng.random(rows) > expit(-0.8 + 0.6 * x + rng.normal(0, 1.5, WOODS)[wood])
    columns = {"y": y, "x": x, "wet": wet, "days": days, "wood": wood}
    return pd.DataFrame(
        {**columns, "w": rng.integers(1, 4, rows), "f": np.array(["a", "b", "c"])[wood % 3]}
    )


DATA = nests()
POSITIVE = DATA[DATA.y > 0]


def row_logliks(theta, family, wrapper, zero_shift=0.0):
    """Theta is for y ~ x with exposure, dispersion ~ wet, and zeros ~ x + offset(log(days))."""
    data = POSITIVE if wrapper == "truncated" else DATA
    y, x, wet, days = (data[name].to_numpy() for name in ("y", "x", "wet", "days"))
    eta = theta[0] + theta[1] * x + np.log(days)
    spreads = np.exp([theta[2], theta[2] + theta[3]]) ** {"olre": 2, "compois": -1}.get(family, 1)

    def counts(k):
        return np.where(
            wet, log_pmf(family, spreads[1], k, eta), log_pmf(family, spreads[0], k, eta)
        )

    own = counts(y)
    if wrapper != "zero_inflation":
        own = np.where(y == 0, -np.inf, own - np.log(-np.expm1(counts(0 * y))))
    if wrapper == "truncated":
        return own
    zero = expit(theta[4] + theta[5] * x + np.log(days) + zero_shift)
    return np.log((1 - zero) * np.exp(own) + zero * (y == 0))


def fit_model(family, wrapper, zeros="x + offset(log(days))", **options):
    data, value = (POSITIVE, True) if wrapper == "truncated" else (DATA, zeros)
    options |= {wrapper: value, "dispersion": "wet", "exposure": "days"}
    return cm.fit("y ~ x", data, family, **options)


def stacked(fit, each):
    """`each` of the fit's components, in the order of `row_logliks`."""
    names = ["count", "dispersion"] + ([] if fit.zero_params is None else ["zero"])
    return np.concatenate([each(name) for name in names])


def estimates(fit):
    return stacked(fit, lambda name: getattr(fit, COMPONENTS[name]))


def held_maximum(loglik, theta, place, value):
    def loss(others):
        return -loglik(np.insert(others, place, value)) / len(DATA)  # so that steps start small

    return -len(DATA) * minimize(loss, np.delete(theta, place), method="SLSQP", tol=1e-10).fun


def slopes(function, theta, step):
    moves = step * np.eye(len(theta))
    return np.array([function(theta + h) - function(theta - h) for h in moves]) / (2 * step)


@pytest.mark.parametrize(
    ("family", "wrapper"),
    [("nb2", "hurdle"), ("nb1", "zero_inflation"), ("genpoisson", "truncated")],
)
def test_profile_limits_are_where_the_written_likelihood_has_fallen(family, wrapper):
    fit = fit_model(family, wrapper, freq_weights="w", inference="asymptotic")
    weights = (POSITIVE if wrapper == "truncated" else DATA).w.to_numpy()

    def loglik(theta):
        return weights @ row_logliks(theta, family, wrapper)

    limits = stacked(fit, lambda name: fit.conf_int(method="profile", component=name))
    theta = estimates(fit)
    assert np.all((limits[:, 0] < theta) & (theta < limits[:, 1]))
    for place, pair in enumerate(limits):
        losses = [fit.llf - held_maximum(loglik, theta, place, limit) for limit in pair]
        assert_allclose(losses, HALF_CRITICAL, atol=2e-3)


def cluster_logliks(theta, wrapper):
    """With the sd of (1 | wood) in the zero part last, by the trapezoidal rule."""
    nodes = np.linspace(-7, 7, 81)
    weights = np.exp(-(nodes**2) / 2)
    rows = row_logliks(theta, "nb2", wrapper, theta[6] * nodes[:, None])
    by_wood = rows @ np.eye(WOODS)[DATA.wood]
    return logsumexp(by_wood, b=weights[:, None] / weights.sum(), axis=0)


ZEROS_BY_WOOD = "x + offset(log(days)) + (1 | wood)"


@pytest.mark.parametrize("wrapper", ["hurdle", "zero_inflation"])
def test_profile_of_an_sd_in_the_zero_part(wrapper):
    fit = fit_model("nb2", wrapper, ZEROS_BY_WOOD, inference="asymptotic")
    theta = np.append(estimates(fit), fit.sd)
    for limit in fit.sd_conf_int().loc["zero: wood"]:
        best = held_maximum(lambda at: cluster_logliks(at, wrapper).sum(), theta, 6, limit)
        assert fit.llf - best == pytest.approx(HALF_CRITICAL, abs=2e-3)


def sandwich_errors(logliks, theta, weights, units):
    """`units` is the indicator matrix of the clusters, or None for independent rows."""
    scores = slopes(logliks, theta, 1e-4)
    hessian = slopes(lambda at: slopes(logliks, at, 1e-4) @ weights, theta, 1e-3)
    if units is None:
        meat, count = (scores * weights) @ scores.T, weights.sum()
    else:
        totals = (scores * weights) @ units
        meat, count = totals @ totals.T, units.shape[1]
    bread = np.linalg.inv(hessian)
    return np.sqrt(np.diag(bread @ meat @ bread) * count / (count - 1))


def errors(fit):
    return stacked(fit, lambda name: np.sqrt(np.diag(fit.cov_params(component=name))))


@pytest.mark.parametrize("cluster", [None, "wood"])
@pytest.mark.parametrize(
    ("family", "wrapper"),
    [("nb2", "hurdle"), ("olre", "truncated"), ("compois", "zero_inflation"), ("nb1", "truncated")],
)
def test_sandwich_against_differences(family, wrapper, cluster):
    fit = fit_model(
        family, wrapper, freq_weights="w", cov="robust", cluster=cluster, inference="asymptotic"
    )
    data = POSITIVE if wrapper == "truncated" else DATA
    units = np.eye(WOODS)[data.wood] if cluster else None
    expected = sandwich_errors(
        lambda at: row_logliks(at, family, wrapper), estimates(fit), data.w.to_numpy(), units
    )
    assert_allclose(errors(fit), expected, rtol=1e-3)


@pytest.mark.parametrize("wrapper", ["hurdle", "zero_inflation"])
def test_sandwich_with_effects_in_the_zero_part(wrapper):
    fit = fit_model("nb2", wrapper, ZEROS_BY_WOOD, cov="robust", inference="asymptotic")
    theta = np.append(estimates(fit), fit.sd)
    expected = sandwich_errors(lambda at: cluster_logliks(at, wrapper), theta, np.ones(WOODS), None)
    found = np.append(errors(fit), fit.tidy().set_index("term").std_error["zero: wood"])
    assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("options", [{"cov": "robust"}, {"cluster": "wood"}], ids=str)
def test_batches_and_saved_fits_give_the_same_tests(options, tmp_path, monkeypatch):
    use_small_batches(monkeypatch)
    options = {"family": "nb2", "hurdle": "x", "dispersion": "f", "freq_weights": "w", **options}
    streamed, fit = fit_both("y ~ x", write_files(DATA, tmp_path / "rows"), DATA, **options)
    fit.save(tmp_path / "fit.json")
    for other in (streamed, cm.load(tmp_path / "fit.json")):
        assert_allclose(errors(other), errors(fit), rtol=1e-4)
        assert_allclose(other.wald_test_terms(), fit.wald_test_terms(), rtol=1e-3, atol=1e-12)


@pytest.mark.parametrize(("name", "ratio"), [("zero", "odds"), ("dispersion", "dispersion")])
def test_terms_and_contrasts_of_each_part(name, ratio):
    def fit_with(terms):
        return cm.fit("y ~ x", DATA, "nb2", hurdle=terms, dispersion=terms, inference="asymptotic")

    fit, from_b = fit_with("f"), fit_with("C(f, levels=['b', 'a', 'c'])")
    values, covariance = getattr(fit, COMPONENTS[name])[1:], fit.cov_params(component=name)
    statistic = values @ np.linalg.solve(covariance.iloc[1:, 1:], values)
    assert_allclose(
        fit.wald_test_terms().loc[f"{name}: f"], [statistic, 2, stats.chi2.sf(statistic, 2)]
    )

    found = fit.contrast("f[T.c] - f[T.b]", component=name).iloc[0]
    direct = from_b.tidy().query("component == @name").iloc[-1]
    columns = ["estimate", "std_error", "pvalue", "lower", "upper"]
    assert_allclose(found[columns], direct[columns].astype(float), rtol=1e-4)
    assert found[f"{ratio}_ratio"] == pytest.approx(np.exp(direct.estimate), rel=1e-4)
    assert_allclose(from_b.conf_int(component=name).iloc[-1], found[["lower", "upper"]], rtol=1e-4)


@pytest.mark.parametrize("family", ["nb2", "olre", "compois"])
def test_a_constant_dispersion_has_the_intervals_of_an_intercept(family):
    """The core fits dispersion="1" on its own scale, and a column of ones on the log scale."""
    data = POSITIVE.assign(one=1.0)
    shared, column = (
        cm.fit("y ~ x", data, family, dispersion=d, inference="asymptotic")
        for d in ("1", "0 + one")
    )
    for ask in (
        lambda fit: fit.conf_int(component="dispersion"),
        lambda fit: fit.conf_int(method="profile", component="dispersion"),
        lambda fit: fit.cov_params(component="dispersion"),
        lambda fit: fit.contrast([2], component="dispersion"),
    ):
        assert_allclose(ask(shared), ask(column), rtol=1e-3, atol=1e-9)
    draws = shared.bootstrap(3, seed=1)
    own = draws.sd["olre"] if family == "olre" else draws.dispersion
    assert_allclose(draws.dispersion_params["Intercept"], np.log(own))


def test_a_level_without_zeros_has_one_limit_in_the_hurdle():
    data = DATA.assign(y=DATA.y + (DATA.f == "c"))
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ x", data, "nb2", hurdle="0 + f", inference="asymptotic")
    lower, upper = fit.conf_int(method="profile", component="zero").loc["f[c]"]
    assert lower == -np.inf
    assert -(data.f == "c").sum() * np.log(expit(-upper)) == pytest.approx(HALF_CRITICAL, abs=1e-3)
    assert fit.contrast("f[c]", "f[a] - f[b]", component="zero").pvalue.isna().tolist() == [
        True,
        False,
    ]


def test_a_level_of_ones_has_one_limit_under_truncation():
    data = POSITIVE.assign(y=POSITIVE.y.where(POSITIVE.f != "c", 1))
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ 0 + f", data, "poisson", truncated=True)
    lower, upper = np.exp(fit.conf_int(method="profile").loc["f[c]"])
    assert lower == 0
    loss = (data.f == "c").sum() * np.log(np.expm1(upper) / upper)
    assert loss == pytest.approx(HALF_CRITICAL, abs=1e-3)


def test_an_infinite_dispersion_has_a_lower_limit():
    y = np.array([1] * 50 + [2] * 5 + [4, 30, 120])
    with pytest.warns(cm.FitWarning, match="infinity"):
        fit = cm.fit("y ~ 1", {"y": y}, "nb2", truncated=True)
    lower, upper = fit.dispersion_conf_int()

    def loglik(theta):
        counts = stats.nbinom(1 / theta[1], 1 / (1 + theta[1] * np.exp(theta[0])))
        return np.sum(counts.logpmf(y) - counts.logsf(0))

    assert upper == np.inf
    loss = fit.llf - held_maximum(loglik, np.zeros(2), 1, lower)
    assert loss == pytest.approx(HALF_CRITICAL, abs=1e-3)


def test_a_profile_that_levels_off_before_refits_fail_has_no_limit():
    """Counts of 3 and 4 alone allow any underdispersion, however strong."""
    data = POSITIVE.assign(y=POSITIVE.y.where(POSITIVE.f != "c", 3 + POSITIVE.wet))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        fit = cm.fit("y ~ f", data, "compois", dispersion="f")
    lower, upper = fit.conf_int(method="profile", component="dispersion").loc["f[T.c]"]
    assert lower == -np.inf
    assert -6 < upper < -1


def test_a_part_that_may_vanish_bounds_only_its_intercept():
    data = DATA.assign(y=np.random.default_rng(0).poisson(2, len(DATA)))
    poisson = cm.fit("y ~ 1", data, "poisson")
    inflated = cm.fit("y ~ 1", data, "poisson", zero_inflation="x + (1 | wood)")
    spread = cm.fit("y ~ 1", data, "nb2", dispersion="x")
    for name, fit in (("zero", inflated), ("dispersion", spread)):
        assert 0 < fit.llf - poisson.llf < HALF_CRITICAL
        limits = fit.conf_int(method="profile", component=name)
        assert limits.loc["x"].tolist() == [-np.inf, np.inf]
        assert limits.lower["Intercept"] == -np.inf
        assert -5 < limits.upper["Intercept"] < 0
    assert inflated.sd_conf_int().loc["zero: wood"].tolist() == [0, np.inf]


@pytest.mark.parametrize("weight", [20, 1000])  # rows are repeated, or drawn as tallies
def test_the_bootstrap_agrees_with_the_information_in_every_part(weight):
    rows = DATA[:24]
    options = {"hurdle": "wet", "dispersion": "1", "freq_weights": np.full(len(rows), weight)}
    fit = cm.fit("y ~ wet", rows, "nb2", **options)
    draws = fit.bootstrap(100, seed=3)
    spread = stacked(fit, lambda name: getattr(draws, COMPONENTS[name]).std())
    assert_allclose(spread, errors(fit), rtol=0.25)  # 3.5 times the error of an sd of 100
    limits = stacked(fit, lambda name: draws.conf_int(component=name))
    assert np.all(np.abs(limits.mean(axis=1) - estimates(fit)) < errors(fit))


def test_a_part_that_the_model_lacks_is_named():
    fit = cm.fit("y ~ x", DATA, "nb2")
    for ask in (fit.conf_int, fit.cov_params, fit.bootstrap(2, seed=0).conf_int):
        with pytest.raises(ValueError, match="no zero part"):
            ask(component="zero")
        with pytest.raises(ValueError, match="without a dispersion formula"):
            ask(component="dispersion")
        with pytest.raises(ValueError, match="component must be one of"):
            ask(component="zi")
