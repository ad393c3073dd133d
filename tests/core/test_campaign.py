"""Random problems: a quick slice of validation/campaign.py, and the seeds that once failed it."""

import warnings

import pytest

import countmix as cm
from support.random_problems import draw_problem, examine

ONCE_FAILED = {
    "a pole of the Laplace approximation": [412, 1284, 1700, 1787, 1918, 2379],
    "a second maximum": [223, 825, 881, 1167, 1266],
    "a start with no finite likelihood": [3935, 5075],
    "quadrature that chased a runaway variance": [5776],
}


@pytest.mark.parametrize("seed", [*range(100), *(s for all in ONCE_FAILED.values() for s in all)])
def test_the_fit_ends_at_the_best_maximum_known(seed):
    status, faults = examine(draw_problem(seed))
    assert status != "not_converged"
    assert not faults


@pytest.mark.parametrize(("seed", "advice"), [(709, "nb2"), (2572, "auto")])
def test_a_likelihood_without_a_maximum_is_named(seed, advice):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        fit = draw_problem(seed).model().fit()
    assert fit.status == "not_converged"
    assert any(advice in note for note in fit.notes)
