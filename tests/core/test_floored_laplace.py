"""The approximation that is used where the plain Laplace approximation has no maximum."""

from dataclasses import replace

import numpy as np
import pytest

import countmix as cm
from support import integrals
from support.hard_cases import CASES
from support.problem import FAMILIES, make_problem


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("structure", ["intercept", "slopes", "three_crossed"])
def test_against_dense_matrices(family, structure):
    problem = make_problem(family, structure, inflated=True)
    problem = replace(problem, beta=problem.beta + np.array([1, 0, 0, 0]))
    expected = integrals.dense_laplace(problem, joint=family == "olre", floored=True)
    assert problem.loglik(1, 1, floored=True) == pytest.approx(expected, abs=1e-6)
    assert expected < problem.loglik(1, 1) - 0.01


@pytest.mark.parametrize("family", ["poisson", "olre", "nb2"])
def test_log_concave_families_are_unchanged(family):
    problem = make_problem(family, "crossed")
    assert problem.loglik(1, 1, floored=True) == pytest.approx(problem.loglik(1, 1), abs=1e-10)


def test_a_fit_says_so_and_is_near_the_exact_one(tmp_path):
    problem = CASES["2572"].problem()
    fit, exact = problem.model().fit(), replace(problem, method="auto").model().fit()
    assert (fit.status, fit.method) == ("converged", "laplace")
    assert (abs(fit.params - exact.params) < exact.bse).all()
    fit.save(tmp_path / "fit.json")
    for each in (fit, cm.load(tmp_path / "fit.json")):
        assert any("negative curvature left out" in note for note in each.notes)
    assert (fit.sd_conf_int().lower < fit.sd).all()


def test_a_comparison_floors_every_fit():
    problem = CASES["2572"].problem()
    larger, smaller = problem.model().fit(), replace(problem, terms=(), family="nb2").model().fit()
    rival = replace(problem, family="nb2").model().fit()
    table = cm.compare(larger, smaller, rival)
    assert table.note.str.contains("refitted").sum() == 1
    assert table.llf[table.note.str.contains("refitted")].item() < rival.llf
