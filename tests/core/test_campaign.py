"""Random problems: a quick slice of validation/campaign.py, and the seeds that have failed it."""

import warnings

import pytest

import countmix as cm
from support.random_problems import draw_problem, examine

ONCE_FAILED = {
    "a pole or a jump of the Laplace approximation": """
        412 709 912 1183 1284 1700 1787 1918 2379 2572 2594 4078 4401 4428 5473 6278 7177 8244
        9580 11997 12286 13387 14396 15710 15849 16026 17200 18006 18151 18233 18238 18792 19016
        19449 19996
    """,
    "a second maximum": """
        223 825 881 1167 1266 3035 4146 10377 11788 12272 14446 15121 16540 16575 19634
        19836 19901
    """,
    "a start with no finite likelihood": "3935 5075",
    "cluster effects too large for Gauss-Hermite rules": """
        300 1532 4034 4594 5776 7334 8238 10645 12209 12598 13936 14769 15020 15138 16327 17927
        18820
    """,
    "generalized Poisson means that ran off, or nearly": """
        350 467 966 1519 1569 2101 2109 2163 2469 2980 3083 3257 3373 3629 3855 3891 4302 4956
        5143 5186 5508 6227 6373 7095 7214 7347 7700 8101 8454 8606 8852 9121 9257 9815 9920
        10916 11066 11176 12586 12673 13668 14005 14439 14783 15144 15232 15461 16603 16877
        17251 17495 17517 17728 17882 18796 19782 19932
    """,
    "modes that a search from zero did not find": "1511 10688 12083 15880",
}
ONCE_FAILED_AND_SLOW = """
    994 1225 2036 3267 4001 4551 4725 5058 5525 5748 7919 8059 8103 8701 8825 9024 9225 9267
    9404 10825 10852 11163 12837 12917 13944 14445 14966 15175 15962 16063 16191 17077 17221
    17398 17618 18802 19302
"""
NO_MAXIMUM_FOUND = "8300 10464 14666 15386 17602 18040"
NO_MAXIMUM_FOUND_AND_SLOW = "2233 5079 5446 7452 10332 12344 13843 15574 17082 18169 18937"


def seeds(quick, slow=""):
    marked = [pytest.param(int(seed), marks=pytest.mark.slow) for seed in slow.split()]
    return [*map(int, quick.split()), *marked]


@pytest.mark.parametrize(
    "seed", [*range(100), *seeds(" ".join(ONCE_FAILED.values()), ONCE_FAILED_AND_SLOW)]
)
def test_the_fit_ends_at_the_best_maximum_known(seed):
    status, faults = examine(draw_problem(seed))
    assert status != "not_converged"
    assert not faults


@pytest.mark.parametrize("seed", seeds(NO_MAXIMUM_FOUND, NO_MAXIMUM_FOUND_AND_SLOW))
def test_a_fit_that_finds_no_maximum_warns_and_names_a_cause(seed):
    """Whether such an ascent ends well turns on rounding, so either ending may be right."""
    problem = draw_problem(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cm.FitWarning)
        fit = problem.model().fit()
    if fit.status == "not_converged":
        (message,) = (str(w.message) for w in caught if "did not converge" in str(w.message))
        assert ("Laplace" if "laplace" in fit.method else "too large to integrate") in message
    else:
        assert not examine(problem)[1]


@pytest.mark.parametrize(
    ("seed", "gap"), [(8812, 0.6), (11730, 0.9), (9661, 0.01), (12782, 0.01), (4130, 0.02)]
)
def test_the_known_shortfalls_do_not_grow(seed, gap):
    """Generalized Poisson fits to a handful of rows.

    In the last three the cluster sds run off, and rounding decides where an ascent stops.
    """
    assert not examine(draw_problem(seed), gap)[1]
