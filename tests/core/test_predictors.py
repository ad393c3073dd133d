"""Wrappers, dispersion predictors and effects in the zero part, against direct integration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp

from countmix import _core
from support.densities import normal_log_pdf, row_loglik
from support.integrals import brute_force
from support.problem import FAMILIES, ROWS, WRAPPERS, ZERO_QUADRATURE, make_problem

MODELS = [
    (family, wrapper, varies)
    for family, wrapper, varies in product(FAMILIES, WRAPPERS, [False, True])
    if FAMILIES[family] is not None or not varies
]
every_model = pytest.mark.parametrize(("family", "wrapper", "varies"), MODELS)
with_a_zero_part = pytest.mark.parametrize(
    ("family", "wrapper", "varies"),
    [model for model in MODELS if model[1] in ("inflated", "hurdle") and model[0] != "olre"],
)
ALL = np.arange(ROWS)


@every_model
def test_the_likelihood_is_the_textbooks(family, wrapper, varies):
    alone = make_problem(family, "independent", wrapper=wrapper, varies=varies)
    assert alone.loglik() == pytest.approx(row_loglik(alone, ALL, 0) @ alone.weights, abs=1e-6)
    grouped = make_problem(family, "intercept", wrapper=wrapper, varies=varies)
    assert grouped.loglik() == pytest.approx(brute_force(grouped, 0.1), abs=1e-6)


@with_a_zero_part
@pytest.mark.parametrize("structure", ZERO_QUADRATURE)
def test_effects_in_the_zero_part_are_integrated_exactly(family, wrapper, varies, structure):
    """Each cluster of the zero part lies within one of the count part, if that has any."""
    problem = make_problem(family, structure, wrapper=wrapper, varies=varies)
    *counting, zero = problem.factors
    z = np.arange(-7, 7.1, 0.1)
    log_weights = normal_log_pdf(z) + np.log(0.1)
    outer_codes = counting[0].codes if counting else np.zeros(ROWS, dtype=int)
    shifts = z[:, None, None] * (counting[0].loadings[0, 0] if counting else 0)
    given_outer = np.zeros((outer_codes.max() + 1, len(z)))
    for level in range(zero.levels):
        rows = np.flatnonzero(zero.codes == level)
        on_grid = row_loglik(problem, rows, shifts, z[:, None] * zero.loadings[0, 0])
        given_outer[outer_codes[rows[0]]] += logsumexp(
            on_grid @ problem.weights[rows] + log_weights, 1
        )
    expected = logsumexp(given_outer + log_weights, axis=1).sum()
    assert problem.loglik() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("wrapper", ["inflated", "hurdle"])
@pytest.mark.parametrize("structure", ["both_parts", "zero_crossed"])
def test_laplace_over_both_parts_is_the_dense_one(wrapper, structure):
    problem = make_problem("nb2", structure, wrapper=wrapper)
    blocks = [
        (factor.role, np.eye(factor.levels)[factor.codes] * loading[:, None])
        for factor in problem.factors
        for loading in factor.loadings.T
    ]
    by_role = [np.hstack([z * (role == own) for role, z in blocks]) for own in (0, 1)]

    def loss(u):
        return u @ u / 2 - row_loglik(problem, ALL, *(z @ u for z in by_role)) @ problem.weights

    size = by_role[0].shape[1]
    mode = minimize(loss, np.zeros(size), jac="3-point", options={"gtol": 1e-8}).x
    steps = 1e-3 * np.eye(size)
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    curvature = [
        [sum(sign * loss(mode + i * a + j * b) for i, j, sign in corners) / 4e-6 for a in steps]
        for b in steps
    ]
    expected = -loss(mode) - np.linalg.slogdet(curvature).logabsdet / 2
    assert problem.loglik(0, 1) == pytest.approx(expected, abs=1e-5)


@every_model
@pytest.mark.parametrize("shift", [-12, 0, 2.5])
def test_moments_and_tails_are_sums_of_the_probabilities(family, wrapper, varies, shift):
    problem = make_problem(family, "independent", wrapper=wrapper, varies=varies)
    phi = None if varies else (problem.phi or 0.0) / 3
    distribution = _core.Distribution(family, phi, wrapper)
    y = np.arange(1.0 if wrapper == "truncated" else 0.0, 4000)
    predictors = [np.full(len(y), value) for value in (shift + 0.5, -0.7, -1.4)]
    chances = np.exp(distribution.log_probabilities(y, predictors, 1))
    assert chances.sum() == pytest.approx(1, abs=1e-8)
    mean = chances @ y
    moments = distribution.moments(predictors, 1)[0]
    assert_allclose(moments, [mean, chances @ (y - mean) ** 2], rtol=1e-4)
    below, above = np.cumsum(chances) - chances, np.cumsum(chances[::-1])[::-1] - chances
    found, expected = distribution.split(y, predictors, 1), np.column_stack([below, chances, above])
    assert_allclose(found[:60], expected[:60], rtol=1e-4, atol=1e-200)
