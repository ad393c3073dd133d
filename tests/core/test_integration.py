"""Each likelihood of the core against a slow, obvious version of it."""

from dataclasses import replace

import numpy as np
import pytest

from support import integrals
from support.densities import row_loglik
from support.problem import FAMILIES, LAPLACE, QUADRATURE, ROWS, make_problem

every_family = pytest.mark.parametrize("family", FAMILIES)
with_and_without_zeros = pytest.mark.parametrize("inflated", [False, True], ids=["plain", "zi"])


def close_to(expected, tolerance=1e-6):
    return pytest.approx(expected, abs=tolerance)


def independent_loglik(problem):
    return row_loglik(problem, np.arange(ROWS), 0) @ problem.weights


def with_roots(problem, change):
    factors = [replace(f, roots=[change(np.array(r)) for r in f.roots]) for f in problem.factors]
    return replace(problem, factors=factors)


@every_family
@with_and_without_zeros
def test_independent_rows(family, inflated):
    problem = make_problem(family, "independent", inflated)
    assert problem.loglik() == close_to(independent_loglik(problem), 1e-7)


@every_family
@with_and_without_zeros
@pytest.mark.parametrize(
    ("structure", "nodes"),
    [(s, 0) for s in ["independent", *QUADRATURE]] + [(s, 1) for s in ["independent", *LAPLACE]],
)
def test_zero_dispersion_and_variance_give_poisson(family, inflated, structure, nodes):
    problem = with_roots(make_problem(family, structure, inflated), np.zeros_like)
    problem = replace(problem, phi={"poisson": None, "compois": 1.0}.get(family, 0.0))
    expected = independent_loglik(replace(problem, family="poisson"))
    assert problem.loglik(nodes, nodes) == close_to(expected, 1e-9)


@every_family
@with_and_without_zeros
@pytest.mark.parametrize("structure", QUADRATURE)
def test_quadrature_is_exact(family, inflated, structure):
    problem = make_problem(family, structure, inflated)
    assert problem.loglik() == close_to(integrals.brute_force(problem, step=0.25))


def sparse_problem(family, structure, inflated=False):
    """Nearly every cluster is all zeros, so its posterior is a normal cut off on one side."""
    problem = make_problem(family, structure, inflated)
    problem = with_roots(problem, lambda root: root * 3 / root[0, 0])
    y = np.zeros(ROWS)
    y[:2] = 1, 2
    return replace(problem, y=y, weights=np.ones(ROWS), beta=np.array([-2, 0.3, 0.2, -0.3]))


@every_family
@with_and_without_zeros
def test_all_zero_clusters_with_a_large_sd(family, inflated):
    problem = sparse_problem(family, "intercept", inflated)
    assert problem.loglik() == close_to(integrals.brute_force(problem, step=0.02))


@pytest.mark.parametrize("family", ["poisson", "olre", "nb2"])
@pytest.mark.parametrize("structure", ["nested", "slopes"])
def test_all_zero_clusters_with_two_large_sds(family, structure):
    problem = sparse_problem(family, structure)
    assert problem.loglik() == close_to(integrals.brute_force(problem, step=0.1))


@every_family
@with_and_without_zeros
@pytest.mark.parametrize("nodes", [2, 3, 8])
def test_given_nodes_for_clusters(family, inflated, nodes):
    problem = make_problem(family, "intercept", inflated)
    assert problem.loglik(group_nodes=nodes) == close_to(integrals.gauss_hermite(problem, nodes))


@pytest.mark.parametrize("nodes", [1, 2, 3, 8, 25])
def test_given_nodes_for_rows(nodes):
    problem = replace(make_problem("olre", "independent"), phi=2.0)
    assert problem.loglik(row_nodes=nodes) == close_to(integrals.row_gauss_hermite(problem, nodes))


@every_family
@with_and_without_zeros
@pytest.mark.parametrize("structure", LAPLACE)
def test_laplace(family, inflated, structure):
    problem = make_problem(family, structure, inflated)
    assert problem.loglik(group_nodes=1) == close_to(integrals.dense_laplace(problem))


@with_and_without_zeros
@pytest.mark.parametrize("structure", ["independent", *LAPLACE])
def test_joint_laplace_with_the_row_effect(inflated, structure):
    problem = make_problem("olre", structure, inflated)
    expected = integrals.dense_laplace(problem, joint=True)
    assert problem.loglik(row_nodes=1, group_nodes=1) == close_to(expected)


@pytest.mark.parametrize(("family", "inflated"), [("genpoisson", False), ("poisson", True)])
@pytest.mark.parametrize(("intercept", "sd"), [(6, 1.5), (12, 3), (20, 12)])
def test_clusters_with_a_second_mode(family, inflated, intercept, sd):
    """At its prior mean an effect leaves the likelihood level, and the counts are far below."""
    problem = with_roots(make_problem(family, "intercept", inflated), lambda root: root * 0 + sd)
    y = problem.y * (problem.factors[0].codes % 2 if inflated else 1)
    problem = replace(problem, y=y, beta=np.array([intercept, 0.3, 0.2, -0.3]))
    assert problem.loglik() == close_to(integrals.brute_force(problem, step=0.002, reach=12))


@pytest.mark.parametrize("structure", ["nested", "slopes"])
def test_all_zero_clusters_with_huge_sds(structure):
    problem = with_roots(sparse_problem("poisson", structure), lambda root: 2.5 * root)
    assert problem.loglik() == close_to(integrals.brute_force(problem, step=0.03))
