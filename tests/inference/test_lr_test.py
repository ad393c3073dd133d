"""Nesting, and the chi-squared mixtures of the likelihood-ratio test."""

import numpy as np
import pytest
from scipy.stats import chi2

import countmix as cm
from countmix.inference.mixtures import mixture_weights
from support.simulate import simulate

DATA = simulate(300, row_sd=0.4, g_sd=0.5, slope_sd=0.3, h_sd=0.4, h_size=30, zero_share=0.1)
DATA = DATA.assign(t=np.exp(DATA.x4 / 4), site=DATA.g.astype(str), year=2001 + DATA.row % 20)
HALVES = {0: 0.5, 1: 0.5}


def model(terms, family="poisson", **options):
    return cm.fit("y ~ " + terms, DATA, family, **options)


@pytest.mark.parametrize(
    ("smaller", "larger", "mixture"),
    [
        (("x1",), ("x1 + f",), {4: 1}),
        (("x1",), ("poly(x1, 3)",), {2: 1}),
        (("I(x1 + x2)",), ("x1 + x2",), {1: 1}),
        (("year + I(year**2)",), ("year + I(year**2) + I(year**3)",), {1: 1}),
        (("offset(log(t))",), ("log(t)",), {1: 1}),
        (("x1",), ("x1", "nb2"), HALVES),
        (("x1",), ("x1", "genpoisson"), HALVES),
        (("x1",), ("x1 + x2", "olre"), {1: 0.5, 2: 0.5}),
        (("x1", "nb1"), ("x1 + (1 | g)", "nb1"), HALVES),
        (("x1 + (1 | site)",), ("x1 + (1 + x1 | g)",), {1: 0.5, 2: 0.5}),
        (("x1 + (1 | g)",), ("x1 + (1 + x1 || g)",), HALVES),
        (("x1 + (1 + x1 || g)",), ("x1 + (1 + x1 | g)",), {1: 1}),
        (("x1 + (1 + x1 | g)",), ("x1 + (1 + x1 + x2 | g)",), {2: 0.5, 3: 0.5}),
        (("x1 + (1 | g)",), ("x1 + (1 | h) + (1 | g)",), HALVES),
    ],
)
def test_mixture(smaller, larger, mixture):
    found = cm.lr_test(model(*smaller), model(*larger))
    assert found.mixture == mixture
    assert found.df == max(mixture)
    tail = sum(weight * chi2.sf(found.statistic, df) for df, weight in mixture.items() if df)
    assert found.pvalue == pytest.approx(tail if found.statistic else 1, abs=0)


def test_zero_inflation():
    plain, inflated = model("x1"), model("x1", zero_inflation="1")
    found = cm.lr_test(plain, inflated)
    assert found.statistic == pytest.approx(2 * (inflated.llf - plain.llf))
    assert (found.mixture, found.notes) == (HALVES, ())
    varying = model("x1", zero_inflation="x2")
    assert cm.lr_test(inflated, varying).mixture == {1: 1}
    assert "approximate" in str(cm.lr_test(plain, varying))


def test_rivals_for_the_same_variation_shift_weight_to_zero():
    found = cm.lr_test(model("x1"), model("x1", "nb2", zero_inflation="1"))
    assert found.mixture[0] > 0.3 > 0.2 > found.mixture[2]


def test_weights_of_two_correlated_boundaries_by_simulation():
    """Both unconstrained estimates are positive just when the statistic has two degrees."""
    draws = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], 100_000)
    expected = (draws > 0).all(axis=1).mean()
    assert mixture_weights(0, [1, 1], -0.6)[2] == pytest.approx(expected, abs=0.004)


def test_weights_of_a_covariance_matrix_by_simulation():
    """The statistic is the squared length of a Gaussian matrix's positive part."""
    noise = np.random.default_rng(0).standard_normal((100_000, 2, 2))
    values = np.linalg.eigvalsh((noise + noise.transpose(0, 2, 1)) / 2)
    statistics = (np.maximum(values, 0) ** 2).sum(axis=1)
    weights = cm.lr_test(model("x1"), model("x1 + (1 + x1 | g)")).mixture
    for point in (0.01, 1, 5):
        tail = sum(weight * chi2.sf(point, df) for df, weight in weights.items() if df)
        assert tail == pytest.approx((statistics > point).mean(), abs=0.005)


def test_a_fit_on_the_boundary_gives_no_evidence():
    data = {"y": [3, 4, 3, 4, 3, 4]}
    found = cm.lr_test(cm.fit("y ~ 1", data, "poisson"), cm.fit("y ~ 1", data))
    assert (found.statistic, found.pvalue) == (0, 1)


def test_methods_are_matched_and_that_is_said():
    smaller, formula = model("x1 + (1 | g)"), "x1 + x2 + (1 | g)"
    found = cm.lr_test(smaller, model(formula, method="laplace"))
    assert found.statistic == cm.lr_test(smaller, model(formula)).statistic
    assert "larger model was refitted by quadrature" in str(found)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (("x1 + x2",), ("x1",), "fixed effects"),
        (("x1",), ("x2 + x3",), "fixed effects"),
        (("I(year**3)",), ("year + I(year**2)",), "fixed effects"),
        (("offset(log(t))",), ("x1",), "offsets differ"),
        (("x1", "olre"), ("x1 + x2", "nb2"), "no special case"),
        (("x1", "nb2"), ("x1 + f",), "no special case"),
        (("(1 | g)",), ("x1 + (1 | h)",), "random effects"),
        (("(1 + x1 | g)",), ("f + (1 + x1 || g)",), "correlations"),
        (("(0 + x1 | g)",), ("(1 + x2 | g)",), "random effects"),
        (("x1",), ("scale(x1)",), "same model"),
    ],
)
def test_refusals(first, second, reason):
    with pytest.raises(ValueError, match=reason):
        cm.lr_test(model(*first), model(*second))


def test_lost_zero_inflation_is_refused():
    with pytest.raises(ValueError, match="zero inflation"):
        cm.lr_test(model("x1", zero_inflation="x2"), model("x1 + f", zero_inflation="x3"))
