"""One finite-difference check of the gradient and Hessian, for every family and likelihood."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from support.derivatives import assert_derivatives_match
from support.problem import FAMILIES, LAPLACE, QUADRATURE, WRAPPERS, ZERO_QUADRATURE, make_problem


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
