"""Fits at the edge of what can be estimated end soon, and with the right word."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from support import precise
from support import rows as core_rows


@pytest.mark.parametrize("sd", [9.9, 10.1, 40])
def test_the_row_effect_is_exact_where_its_nodes_spread_out(sd):
    y, eta = np.array([[0, 0, 0, 0, 1, 5, 300], [-25, -3, 0, 20, -30, 1, -4]], dtype=float)
    expected = [precise.poisson_lognormal_log_pmf(*row, sd) for row in zip(y, eta, strict=True)]
    assert_allclose(core_rows.log_pmf("olre", sd**2, y, eta), expected, atol=1e-8)


@pytest.mark.parametrize("sd", [1e3, 1e6, 1e12, 1e100])
def test_a_vast_row_effect_takes_few_nodes(sd):
    """A count is 0 if its log rate is below a Gumbel variable, of mean minus Euler's gamma."""
    eta = np.array([-25.0, 0.0, 20.0])
    expected = stats.norm.logcdf((-np.euler_gamma - eta) / sd)
    assert_allclose(core_rows.log_pmf("olre", sd**2, np.zeros(3), eta), expected, atol=1e-7)


@pytest.mark.parametrize("sd", [11, 100, 1e4])
def test_huge_counts_under_a_wide_row_effect_are_lognormal(sd):
    """These lie past the end of the row effect's table, where probabilities were 1e304."""
    y = np.array([1e12, 9e15, 4e17, 1e19])
    expected = stats.lognorm.logpdf(y, sd, scale=np.exp(2))
    assert_allclose(core_rows.log_pmf("olre", sd**2, y, np.full(4, 2.0)), expected, atol=1e-6)


@pytest.mark.parametrize("zero_part", ["1", "f"])
@pytest.mark.parametrize("share", [1e-5, 4e-5])
def test_a_tiny_share_of_extra_zeros_is_an_estimate(zero_part, share):
    """An exposure moves the other zero's expectation, until this share is the maximum.

    The slope of the log-likelihood in the share is zero where (1 - p) / (share + (1 - share) p),
    summed over the zeros with their Poisson probabilities p, equals positives / (1 - share).
    """
    positives = [1, 1, 2, 2, 3, 1, 2, 4]
    ratio = len(positives) / (1 - share)
    p = (1 - ratio * share) / (1 + ratio * (1 - share))
    data = {"y": [0, *positives], "rate": [-np.log(p), *[2.0] * 8], "f": ["a"] * 9}
    if zero_part == "f":
        data = {
            "y": data["y"] + [0, 0, 3, 1],
            "rate": data["rate"] + [2.0] * 4,
            "f": data["f"] + ["b"] * 4,
        }
    fit = cm.fit("y ~ 0", data, "poisson", exposure="rate", zero_inflation=zero_part)
    assert fit.status == "converged"
    found = fit.tidy().set_index("term").loc["Intercept"]
    assert found.std_error > 300
    assert abs(found.estimate - stats.logistic.ppf(share)) < 0.01 * found.std_error


@pytest.mark.parametrize("level", [1e8, 1e10])
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(x | g)", {"family": "poisson"}),
        ("(x | g)", {"family": "olre"}),
        ("(x | g)", {"family": "poisson", "zero_inflation": "1"}),
        ("(x || g)", {"family": "poisson", "method": "laplace"}),
        ("(1 | g) + (1 | outer)", {"family": "poisson"}),
        ("(1 | g) + (1 | outer)", {"family": "poisson", "method": "laplace"}),
    ],
)
def test_errors_at_huge_counts_are_those_of_effects_seen_without_noise(level, terms, options):
    """Counts of a million already show each cluster's effects all but exactly."""

    def fit_at(mean):
        rng = np.random.default_rng(3)
        g, x = np.arange(360) % 24, rng.normal(size=360)
        dose, own, outer, slope = rng.normal(0, [[1], [0.4], [0.6], [0.2]], (4, 24))
        effects = own[g] + (outer[g // 4] if "outer" in terms else slope[g] * x)
        kept = rng.random(360) > 0.1 * ("zero_inflation" in options)
        y = kept * rng.poisson(mean * np.exp(0.3 * dose[g] + effects))
        data = {"y": y, "x": x, "dose": dose[g], "g": g, "outer": g // 4}
        return cm.fit(f"y ~ dose + {terms}", data, **options)

    fit, known = fit_at(level), fit_at(1e6)
    assert fit.converged
    assert_allclose(fit.bse, known.bse, rtol=5e-3)
    assert_allclose(
        fit.sd.drop("olre", errors="ignore"), known.sd.drop("olre", errors="ignore"), rtol=5e-3
    )


def test_counts_beyond_the_precision_of_the_hessian_do_not_pass_for_converged():
    rng = np.random.default_rng(1)
    g = np.arange(400) % 20
    y = rng.poisson(1e14 * np.exp(rng.normal(0, 0.5, 20)[g] + rng.normal(0, 0.5, 5)[g // 4]))
    with pytest.warns(cm.FitWarning, match="did not converge"):
        cm.fit("y ~ (1 | g) + (1 | outer)", {"y": y, "g": g, "outer": g // 4}, "poisson")


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (3, {"family": "genpoisson"}, "levels off"),
        (0, {"family": "poisson", "zero_inflation": "1"}, "allows a zero any mean"),
    ],
)
def test_a_mean_that_is_as_good_as_infinite_is_separation(count, options, cause):
    """One row has a wild predictor, and the fit escapes it by giving it a mean of e^50."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = rng.negative_binomial(1, 1 / (1 + np.exp(1 + x))) * (rng.random(300) > 0.1)
    sound = cm.fit("y ~ x", {"y": y, "x": x}, **options)
    assert sound.status == "converged"
    with pytest.warns(cm.FitWarning, match=f"{cause}.* as good as infinite"):
        fit = cm.fit("y ~ x", {"y": [*y, count], "x": [*x, 50]}, **options)
    assert fit.status == "separation"
    assert_allclose(fit.params, sound.params, rtol=0.02)


@pytest.mark.parametrize(
    ("terms", "family", "spread"),
    [
        ("1", "olre", {"sd": 0.5}),
        ("1", "nb2", {"dispersion": 0.28}),
        ("1", "genpoisson", {"dispersion": 0.1}),
        ("(1 | g)", "poisson", {"sd": 0.5}),
    ],
)
def test_one_huge_exposure_does_not_hold_the_fit_at_poisson(terms, family, spread):
    """The Poisson fit passes through that row, which makes no variance a local maximum."""
    rng, years = np.random.default_rng(0), np.append(1e5, np.full(200, 3.0))
    g = (np.arange(201) + 1) // 2 if "|" in terms else np.arange(201)
    for _ in range(50):
        data = {"y": rng.poisson(years * rng.lognormal(0, 0.5, 201)[g]), "years": years, "g": g}
        model = cm.Model(f"y ~ {terms}", data, family, exposure="years")
        assert model.fit().llf >= model.loglike([0.0], **spread)
