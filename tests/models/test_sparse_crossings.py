"""Crossed factors on sparse counts, where Laplace's approximation fails."""

import numpy as np
import pytest

import countmix as cm
from countmix import _core
from support.crossings import band
from support.sparse_referees import (
    crossed_pairs,
    importance_sampled,
    maximum_near,
    pairs_with_slopes,
)

CROSSED = "y ~ (1 | g) + (1 | h)"


def fit(formula, data, family="poisson", **options):
    return cm.fit(formula, data, family, inference="asymptotic", **options)


def error_of(fitted):
    return fitted._fitted.integration.error


@pytest.mark.parametrize(("sd", "mean"), [(1, 0.03), (2, 0.3)])
def test_the_sd_of_pairs_is_that_with_the_small_factor_as_fixed(sd, mean):
    data = crossed_pairs(np.random.default_rng(0), 4000, 8, (sd, 0.5), mean)
    referee, both = fit("y ~ C(h) + (1 | g)", data), fit(CROSSED, data)
    error = referee._fitted.estimates.standard_errors[-1]
    assert abs(both.sd["g"] - referee.sd["g"]) < 0.15 * error
    assert (both.method, both.notes) == ("quadrature+propagation", ())


def test_so_are_the_sds_of_pairs_with_slopes():
    rng = np.random.default_rng(0)
    data = pairs_with_slopes(rng, 1500, (1, 0.7, 0), 1) | {"h": rng.permutation(1500) % 8}
    data["y"] = rng.binomial(data["y"], np.linspace(0.2, 1, 8)[data["h"]])
    referee, both = fit("y ~ C(h) + (1 + x || g)", data), fit("y ~ (1 + x || g) + (1 | h)", data)
    errors = referee._fitted.estimates.standard_errors[-2:]
    assert (np.abs(both.sd[:2] - referee.sd) < 0.15 * errors).all()


def test_two_sparse_factors_agree_with_importance_sampling():
    rng = np.random.default_rng(1)
    data = crossed_pairs(rng, 120, 60, (1, 1), 0.5)
    both = fit(CROSSED, data)
    theta = np.hstack([both.params, both.sd])
    loglik, effective = importance_sampled(data, theta, rng, draws=2000)
    exact, errors = maximum_near(loglik, theta)
    assert effective > 200
    assert np.abs((theta - exact) / errors).max() < 0.3


def test_a_variance_that_ends_at_zero_gives_exactly_the_fit_without_it():
    data = crossed_pairs(np.random.default_rng(2), 2000, 8, (1, 0), 0.1)
    data["h"] = np.argsort(np.argsort(data["y"], kind="stable")) % 8  # too even to be chance
    alone, both = fit("y ~ (1 | g)", data), fit(CROSSED, data)
    assert both.sd["h"] == 0
    assert both.llf == pytest.approx(alone.llf, abs=1e-9)
    assert both.sd["g"] == pytest.approx(alone.sd["g"], abs=1e-5)
    assert "Integration error" not in str(both.summary())


def test_the_factor_that_needs_it_most_becomes_the_exact_one():
    """`g` has more levels, but no variance. With `g` exact, the likelihood is several units low."""
    data = crossed_pairs(np.random.default_rng(3), 1500, 375, (0, 2), 0.3)
    alone, both = fit("y ~ (1 | h)", data), fit(CROSSED, data)
    assert -1e-6 < both.llf - alone.llf < 3
    assert both.sd["h"] == pytest.approx(alone.sd["h"], abs=0.03)
    assert cm.lr_test(alone, both).statistic == pytest.approx(2 * (both.llf - alone.llf), abs=1e-6)


def test_laplace_estimates_its_own_error_and_says_when_it_is_large(tmp_path):
    data = crossed_pairs(np.random.default_rng(4), 2000, 8, (1, 0.5), 0.03)
    rough = fit(CROSSED, data, method="laplace")
    rough.save(tmp_path / "fit.json")
    for each in (rough, cm.load(tmp_path / "fit.json")):
        assert any("may be wrong" in note and 'method="auto"' in note for note in each.notes)
        assert "Integration error" in str(each.summary())


@pytest.mark.parametrize("formula", ["y ~ (1 | g)", CROSSED])
def test_that_estimate_is_about_right_when_it_is_small(formula):
    data = crossed_pairs(np.random.default_rng(5), 2000, 8, (1, 0.5), 3)
    exact, rough = fit(formula, data), fit(formula, data, method="laplace")
    shifts = exact._fitted.estimates.theta - rough._fitted.estimates.theta
    largest = np.abs(shifts / exact._fitted.estimates.standard_errors).max()
    assert error_of(rough).standard_errors == pytest.approx(largest, rel=0.2)
    assert error_of(rough).loglik == pytest.approx(exact.llf - rough.llf, abs=0.3)
    assert rough.notes == ()


def test_the_default_warns_when_even_it_cannot_be_trusted():
    data = crossed_pairs(np.random.default_rng(6), 1600, 800, (3, 3), 10)
    with pytest.warns(cm.FitWarning, match="may be wrong by over 10%"):
        fit(CROSSED, data)


@pytest.mark.parametrize("sd", [0, 0.08])
def test_a_third_factor_is_judged_fairly_though_it_changes_the_solver(sd):
    """A band is solved directly, and the iterative solver puts it several units lower."""
    rng = np.random.default_rng(3)
    g, h = band(rng, 6000, 500)
    k = rng.integers(900, size=6000)
    effects = rng.normal(0, 0.5, (2, 500))
    y = rng.poisson(np.exp(1 + effects[0, g] + effects[1, h] + rng.normal(0, sd, 900)[k]))
    data, formula = {"y": y, "g": g, "h": h, "k": k}, CROSSED + " + (1 | k)"
    two, three = fit(CROSSED, data), fit(formula, data)
    larger = three._fitted
    rows, model = larger.sample.core_rows(1), larger.integration.core()
    thetas = np.append(two._fitted.estimates.theta, 0), larger.estimates.theta
    at_two, at_three = (_core.loglik(rows, model, theta, 1) for theta in thetas)
    assert at_two < two.llf - 1
    gain = at_three - at_two
    assert three.llf - two.llf == pytest.approx(gain, abs=1e-3)
    assert sd == 0 or gain > 1


@pytest.mark.filterwarnings("ignore:An sd may be wrong")
def test_large_sds_on_sparse_levels_converge_and_can_be_evaluated_afresh():
    """Undamped passes swing between two states here, and the mode is too far off to start from."""
    both = fit(CROSSED, crossed_pairs(np.random.default_rng(1), 1000, 450, (2.5, 2.5), 10))
    fitted = both._fitted
    rows, model = fitted.sample.core_rows(1), fitted.integration.core()
    assert (both.status, both.method) == ("converged", "quadrature+propagation")
    assert _core.loglik(rows, model, fitted.estimates.theta, 1) == pytest.approx(both.llf, abs=0.01)
