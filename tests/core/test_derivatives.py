"""One finite-difference check of the gradient and Hessian, for every family and likelihood."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from countmix import _core
from support.problem import FAMILIES, LAPLACE, QUADRATURE, WRAPPERS, ZERO_QUADRATURE, make_problem

STEP = 2e-4
# Fourth order and one-sided, so that it also works on the boundary.
STENCIL = np.array([-25, 48, -36, 16, -3]) / (12 * STEP)


def likelihoods(family):
    """Structures with their nodes for the row effect and for grouped effects."""
    yield "independent", 0, 0
    yield from ((structure, 0, 0) for structure in QUADRATURE)
    yield from ((structure, 0, 1) for structure in LAPLACE)
    if family == "olre":
        yield "independent", 5, 0
        yield from ((structure, 1, 1) for structure in ["independent", *LAPLACE])


CASES = [
    (family, phi, *likelihood)
    for family, usual in FAMILIES.items()
    for phi in ([None] if usual is None else [usual, 1e-9, 0.0])
    for likelihood in likelihoods(family)
    if phi == usual or likelihood[0] in ("independent", "intercept", "crossed")
]


@pytest.mark.parametrize("inflated", [False, True], ids=["plain", "zi"])
@pytest.mark.parametrize(("family", "phi", "structure", "row_nodes", "group_nodes"), CASES)
def test_derivatives(family, phi, structure, row_nodes, group_nodes, inflated):
    problem = replace(make_problem(family, structure, inflated), phi=phi)
    assert_derivatives_match(problem, problem.settings(row_nodes, group_nodes))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("structure", ["intercept", "crossed_slopes", "zero_crossed"])
def test_derivatives_of_the_floored_approximation(family, structure):
    problem = make_problem(family, structure, inflated=True)
    problem = replace(problem, beta=problem.beta + np.array([1, 0, 0, 0]))
    assert_derivatives_match(problem, problem.settings(1, 1, floored=True))


def wrapped_cases():
    """Each family with each wrapper, with a shared parameter and with a predictor for it."""
    for family, wrapper, varies in product(FAMILIES, WRAPPERS, [False, True]):
        if varies and FAMILIES[family] is None:
            continue
        is_new = varies or wrapper in ("truncated", "hurdle")
        exact, laplace = (["independent", "nested"], ["crossed_slopes"]) if is_new else ([], [])
        if wrapper in ("inflated", "hurdle"):
            exact, laplace = [*exact, *ZERO_QUADRATURE], [*laplace, "both_parts", "zero_crossed"]
        yield from ((family, wrapper, varies, structure, 0, 0) for structure in exact)
        yield from ((family, wrapper, varies, structure, 0, 1) for structure in laplace)
        if family == "olre":
            joint = ["independent"] * is_new + laplace
            yield from ((family, wrapper, varies, structure, 1, 1) for structure in joint)


@pytest.mark.parametrize(
    ("family", "wrapper", "varies", "structure", "row_nodes", "group_nodes"), list(wrapped_cases())
)
def test_derivatives_in_every_predictor(family, wrapper, varies, structure, row_nodes, group_nodes):
    problem = make_problem(family, structure, wrapper=wrapper, varies=varies)
    assert_derivatives_match(problem, problem.settings(row_nodes, group_nodes))


def assert_derivatives_match(problem, settings):
    rows, theta = problem.rows(), problem.theta
    value, gradient, hessian = _core.derivatives(rows, settings, theta, 1)

    def value_and_gradient(at):
        return np.hstack(_core.derivatives(rows, settings, at, 1)[:2])

    differences = np.array(
        [
            STENCIL @ [value_and_gradient(theta + k * STEP * unit) for k in range(len(STENCIL))]
            for unit in np.eye(len(theta))
        ]
    )
    # Errors are in units of each parameter's own curvature: about a standard error.
    scale = np.sqrt(1 + np.abs(np.diag(differences[:, 1:])))
    assert value == pytest.approx(_core.loglik(rows, settings, theta, 1), abs=1e-8)
    assert_allclose((gradient - differences[:, 0]) / scale, 0, atol=1e-5)
    assert_allclose((hessian - differences[:, 1:]) / np.outer(scale, scale), 0, atol=1e-4)
