"""Three and four effects on one factor, by a product rule."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from countmix import _core
from support import integrals
from support.derivatives import assert_derivatives_match
from support.problem import FAMILIES, WRAPPERS, make_problem
from support.sparse_referees import maximum_near, pairs_with_slopes, product_rule

FORMULA = "y ~ (1 + x + w || g)"


def with_fourth_effect(problem):
    (factor,) = problem.factors
    effects = np.column_stack([factor.effects, np.sin(np.arange(len(problem.y)))])
    return replace(
        problem, factors=[replace(factor, effects=effects, roots=[*factor.roots, [[0.3]]])]
    )


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_the_value_is_that_of_a_large_rule_in_numpy(family, wrapper):
    problem = make_problem(family, "three_effects", wrapper=wrapper)
    assert problem.loglik() == pytest.approx(integrals.gauss_hermite(problem, 22), abs=2e-5)


def test_four_effects():
    problem = with_fourth_effect(make_problem("nb1", "three_effects"))
    assert problem.loglik() == pytest.approx(integrals.gauss_hermite(problem, 10), abs=2e-5)
    assert_derivatives_match(problem, problem.settings(), tolerance=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("wrapper", "varies"), [("none", False), ("hurdle", True)])
def test_derivatives(family, wrapper, varies):
    varies = varies and FAMILIES[family] is not None
    problem = make_problem(family, "three_effects", wrapper=wrapper, varies=varies)
    assert_derivatives_match(problem, problem.settings(), tolerance=1e-4)


def test_huge_counts_give_the_normal_limit():
    """Laplace's approximation is then exact, and has no variance of a score to lose to rounding."""
    problem = make_problem("poisson", "three_effects")
    rates = np.exp(problem.eta + 18 + problem.factors[0].loadings @ [0.5, -1, 0.7])
    problem = replace(problem, y=np.round(rates), offset=problem.offset + 18)
    found, expected = (
        _core.derivatives(problem.rows(), problem.settings(0, nodes), problem.theta, 1)
        for nodes in (0, 1)
    )
    assert found[0] == pytest.approx(expected[0], abs=1e-5)
    assert_allclose(found[2][-6:, -6:], expected[2][-6:, -6:], rtol=1e-2, atol=1e-2)


def test_sparse_pairs_get_the_exact_sds():
    data = pairs_with_slopes(np.random.default_rng(0), 1500, (1, 0.7, 0.5), 0.3)
    fit, rough = (cm.fit(FORMULA, data, "poisson", method=how) for how in ("auto", "laplace"))
    exact, errors = maximum_near(product_rule(data), np.hstack([fit.params, fit.sd]))
    assert fit.method == "quadrature"
    assert np.abs((fit.sd - exact[1:]) / errors[1:]).max() < 0.02
    assert np.abs((rough.sd - exact[1:]) / errors[1:]).max() > 0.5


def test_the_same_bits_on_any_number_of_threads():
    data = pairs_with_slopes(np.random.default_rng(1), 800, (0.5, 0.4, 0.3), 2)
    one, three = (cm.fit(FORMULA, data, "poisson", threads=threads) for threads in (1, 3))
    assert (one.llf, *one.bse) == (three.llf, *three.bse)
