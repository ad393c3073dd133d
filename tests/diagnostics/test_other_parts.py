"""Simulation, residuals, influence, checks and plots of models with more parts than the count's."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import countmix as cm
from countmix.diagnostics.conditional import Conditional
from countmix.diagnostics.frequencies import frequencies
from countmix.diagnostics.predictors import predictors
from support.densities import log_pmf
from support.hard_cases import CASES
from support.parts import Truth, probabilities
from support.problem import LINK_POWERS
from support.simulate import simulate

COUNTS = np.arange(250.0)
SMALL = "0.6 * x1 - 0.7"  # so many zeros that truncated draws need inversion too
WIDER_AT_A = "0.15 + 0.35 * (f == 'a')"
MODELS = {
    "olre by level": (Truth("olre", SMALL, WIDER_AT_A), {"dispersion": "a"}),
    "olre truncated": (Truth("olre", SMALL, "0.3", truncates=True), {"truncated": True}),
    "nb2 hurdle by level": (
        Truth("nb2", parameter=WIDER_AT_A, zeta="x2", truncates=True),
        {"hurdle": "x2", "dispersion": "a"},
    ),
    "nb1 truncated by level": (
        Truth("nb1", parameter="1 + 2 * (f == 'a')", truncates=True),
        {"truncated": True, "dispersion": "a"},
    ),
    "genpoisson inflated by level": (
        Truth("genpoisson", parameter="0.06 + 0.1 * (f == 'a')", zeta="x2 - 1"),
        {"zero_inflation": "offset(x2)", "dispersion": "a"},
    ),
    "compois hurdle by level": (
        Truth("compois", parameter="2.5 - 1.5 * (f == 'a')", zeta="-1", truncates=True),
        {"hurdle": "1", "dispersion": "a"},
    ),
    "poisson hurdle": (Truth("poisson", SMALL, zeta="x2", truncates=True), {"hurdle": "x2"}),
}


def drawn(truth, rows=600):
    data = simulate(rows).assign(a=lambda d: d.f == "a")
    return data.assign(**truth(data, np.random.default_rng(4)))


@cache
def fitted_with_table(name):
    """The fit, its data, each row's parameter, and textbook probabilities as counts by rows."""
    truth, options = MODELS[name]
    data = drawn(truth, 1000)
    fit = cm.fit("y ~ x1", data, truth.family, threads=1, **options)
    eta, zeta, omega = fit._fitted.linear(fit._fitted.training)
    power = LINK_POWERS.get(truth.family, 1)
    parameter = np.full(len(data), fit._fitted.phi) if omega is None else np.exp(power * omega)
    table = probabilities(truth.family, parameter, COUNTS, eta)
    if truth.truncates:
        table /= 1 - table[0]
        table[0] = 0
    if zeta is not None:
        table *= expit(-zeta)
        table[0] += expit(zeta)
    return fit, data, parameter, table


@pytest.mark.parametrize("name", MODELS)
def test_simulated_counts_have_the_textbook_frequencies(name):
    fit, data, _, table = fitted_with_table(name)
    counts = fit.simulate(50, seed=1).astype(int)
    for rows in (data.a, ~data.a & (data.x1 < 0), ~data.a & (data.x1 >= 0)):
        expected = 50 * table[:, rows].sum(axis=1)
        seen = np.bincount(counts[rows].ravel(), minlength=len(COUNTS))[: len(COUNTS)]
        assert not seen[expected == 0].any()
        common = expected > 20
        chi2 = np.sum((seen - expected)[common] ** 2 / expected[common])
        assert stats.chi2.sf(chi2, common.sum()) > 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_residuals_and_the_rootogram_are_those_of_the_textbook_distribution(name):
    fit, data, _, table = fitted_with_table(name)
    mean = COUNTS @ table
    pearson = (data.y - mean) / np.sqrt(COUNTS**2 @ table - mean**2)
    assert_allclose(fit.residuals("pearson"), pearson, atol=1e-4)
    assert fit.pearson_chi2 == pytest.approx(pearson @ pearson, rel=1e-4)
    assert_allclose(fit.residuals("response"), data.y - fit.predict(), atol=1e-9)

    uniform, own = stats.norm.cdf(fit.residuals(seed=1)), (data.y, data.index)
    through = table.cumsum(axis=0)[own]
    assert np.all((through - table[own] - 1e-5 < uniform) & (uniform < through + 1e-5))
    assert stats.kstest(uniform, "uniform").pvalue > 0.01

    lowest = int(data.y.min())
    found = frequencies(Conditional.at_modes(fit._fitted), COUNTS[lowest:9])
    assert_allclose(found.expected[:-1], table[lowest:8].sum(axis=1), rtol=2e-3)


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][0].truncates])
def test_the_deviance_is_measured_from_each_counts_best_rate(name):
    fit, data, parameter, table = fitted_with_table(name)
    family, rates = MODELS[name][0].family, np.r_[-16:-3:0.1, -3:4.5:0.005]

    @cache
    def best(y, phi):
        positive = -np.expm1(log_pmf(family, phi, 0, rates))
        return np.max(log_pmf(family, phi, y, rates) - np.log(positive)) if y else 0.0

    deviances = 2 * (np.vectorize(best)(data.y, parameter) - np.log(table[data.y, data.index]))
    residuals = fit.residuals("deviance")
    assert_allclose(residuals**2, deviances, atol=1e-3)
    assert fit.deviance == pytest.approx(residuals @ residuals)
    distance = fit.residuals("pearson")  # near the mean, a skewed family's best rate may differ
    assert (residuals * distance)[(distance.abs() > 0.5) | (data.y == 0)].min() > 0


def test_the_rootogram_follows_a_dispersion_that_differs_in_every_row():
    data = drawn(Truth("nb2", parameter="exp(x2 - 1)"), 20_000)
    fitted = cm.fit("y ~ x1", data, "nb2", dispersion="x2")._fitted
    eta, _, omega = fitted.linear(fitted.training)
    exact = np.exp(log_pmf("nb2", np.exp(omega), COUNTS[:12, None], eta)).sum(axis=1)
    found = frequencies(Conditional.at_modes(fitted), COUNTS[:13])
    assert_allclose(found.expected[:-1], exact, rtol=5e-3)


def test_effects_of_the_zero_part_are_simulated_and_drawn():
    data = drawn(Truth("poisson", "1.5 + 0.5 * u", zeta="1.5 * v", truncates=True), 1000)
    fit = cm.fit("y ~ 1 + (1 | g)", data, "poisson", hurdle="(1 | g)")
    assert stats.kstest(fit.residuals(seed=1), "norm").pvalue > 0.01
    modes = fit.random_effects["zero: g"].Intercept[data.g]
    kept = (fit.simulate(300, seed=1, keep_clusters=True) == 0).mean(axis=1)
    assert_allclose(kept, expit(fit.zero_params.iloc[0] + modes), atol=0.12)
    pair = data.index[data.g == 0][:2]
    zeros = fit.simulate(1000, seed=1)[pair] == 0
    assert np.corrcoef(zeros)[0, 1] > 0.15
    labels = [axes.get_xlabel() for axes in fit.plot_clusters().axes]
    assert [label.startswith("Odds ratio of a zero") for label in labels] == [False, True]
    plt.close("all")


def test_effects_that_ran_off_cannot_be_kept():
    with pytest.raises(cm.DataError, match="none to keep"):
        CASES["7347"].problem().fit().simulate(keep_clusters=True)


CLUSTERED = "1.5 + 0.3 * x1 + 0.5 * u"
DELETIONS = {
    **{name: ("", *MODELS[name]) for name in MODELS},
    # At the small rates above one cluster dominates, and one step gives only its order.
    "poisson hurdle": ("", Truth("poisson", zeta="x2", truncates=True), {"hurdle": "x2"}),
    "hurdle with effects in both parts": (
        " + (1 | g)",
        Truth("nb2", CLUSTERED, zeta="1.5 * v - 1", truncates=True),
        {"hurdle": "(1 | g)", "method": "laplace"},
    ),
    "inflated with effects": (
        "",
        Truth("poisson", zeta="1.5 * v - 1"),
        {"zero_inflation": "(1 | g)"},
    ),
    "dispersion with clusters": (
        " + (1 | g)",
        Truth("nb2", CLUSTERED, "exp(0.5 * x2 - 1)"),
        {"dispersion": "x2"},
    ),
}


@pytest.mark.parametrize("by", ["row", "g"])
@pytest.mark.parametrize("name", DELETIONS)
def test_cooks_distance_is_that_of_deletion(name, by):
    terms, truth, options = DELETIONS[name]
    data = drawn(truth, 400)

    def refit(rows):
        return cm.fit("y ~ x1 + x3" + terms, rows, truth.family, threads=1, **options)

    fit = refit(data)
    found = fit.influence(None if by == "row" else data.g).cooks_distance
    found = found.sort_values(ascending=False).iloc[[0, 1, 2, 4, 8, 16, 32]]
    changes = np.array([refit(data[data[by] != unit]).params - fit.params for unit in found.index])
    exact = np.sum(changes * np.linalg.solve(fit.cov_params(), changes.T).T, axis=1) / 3
    assert np.corrcoef(found, exact)[0, 1] > 0.95
    assert 0.75 < found.sum() / exact.sum() < 1.33


def test_a_hurdles_zeros_have_no_influence_on_the_count_part():
    data = drawn(DELETIONS["hurdle with effects in both parts"][1], 300)
    hurdle = cm.fit("y ~ x1 + (1 | g)", data, "nb2", hurdle="(1 | g)").influence()
    positive = cm.fit("y ~ x1 + (1 | g)", data[data.y > 0], "nb2", truncated=True).influence()
    assert_allclose(hurdle[data.y > 0], positive, rtol=1e-2, atol=1e-7)
    assert hurdle[data.y == 0].max(axis=None) < 1e-8


@pytest.mark.parametrize("term", ["f", "0 + f", "C(f, Sum)", "C(f, Treatment('c'))"])
def test_variables_of_the_other_parts_are_read_back(term):
    data = drawn(MODELS["nb2 hurdle by level"][0], 300)
    fit = cm.fit("y ~ x1", data, "nb2", hurdle=term, dispersion="x1 + x2")
    x1, factor, x2 = predictors(fit._fitted)
    assert_allclose([x1.values, x2.values], [data.x1, data.x2])
    assert [factor.levels[code] for code in factor.codes] == list(data.f)


def test_checks_that_cannot_fail_are_not_tested():
    data = drawn(Truth("poisson", zeta="-1", truncates=True))

    def verdicts(rows, **options):
        return cm.fit("y ~ x1", rows, "poisson", **options).check(1).table.verdict

    assert verdicts(data, hurdle="0 + f")["zeros"] == "not tested"
    assert verdicts(data, hurdle="0 + x2")["zeros"] == "flagged"
    assert set(verdicts(data[data.y > 0], truncated=True)[["zeros", "total"]]) == {"not tested"}
    assert verdicts(data)["total"] == "not tested"


def test_a_zero_part_is_not_refitted_for_a_handful_of_zeros():
    for zeta, is_tested in (("-4", False), ("-1", True)):
        data = drawn(Truth("poisson", zeta=zeta, truncates=True), 300)
        table = cm.fit("y ~ 1", data, "poisson", hurdle="x1").check(1).table
        assert ("curve: zero: x1" in table.index) == is_tested


def test_the_geometric_limit_is_not_taken_for_poisson():
    fit = cm.fit("y ~ x1", drawn(Truth("nb2", parameter="4")), "compois")
    assert "overdispersed" in fit.check(1).findings[0]
    assert '"poisson"' not in str(fit.check(1))


@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
@pytest.mark.parametrize(("count", "options"), [(1, {"truncated": True}), (0, {"hurdle": "f"})])
def test_rows_whose_count_is_certain_stay_off_the_log_axes(count, options):
    data = drawn(Truth("nb2", truncates=True), 300)
    data.loc[data.a, "y"] = count
    fit = cm.fit("y ~ x1 + f", data, "nb2", dispersion="x2", **options)
    assert (fit.simulate(5, seed=1)[data.a] == count).all()
    assert fit.residuals("pearson")[data.a].abs().max() < 0.01
    _, _, rootogram, spread = fit.plot(seed=1).axes
    assert rootogram.get_xticklabels()[0].get_text() == str(count)
    assert min(spread.get_xlim()[0], spread.get_ylim()[0]) > 0.1
    plt.close("all")
