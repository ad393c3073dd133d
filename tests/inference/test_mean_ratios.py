"""Ratios of means beside the model's own rate ratios."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support.simulate import simulate

OWN, OF_MEANS = ["rate_ratio", "lower", "upper"], ["mean_ratio", "mean_lower", "mean_upper"]


@pytest.fixture(scope="module")
def unequal():
    """Equal means, with row effects four times as wide in the second group."""
    rng = np.random.default_rng(0)
    treated = np.arange(2000) % 2
    sd = 0.3 + 0.9 * treated
    return pd.DataFrame({"y": rng.poisson(5 * rng.lognormal(-(sd**2) / 2, sd)), "treated": treated})


@pytest.mark.parametrize(
    ("family", "zero_inflation"),
    [("olre", None), ("nb1", None), ("genpoisson", None), ("poisson", "treated"), ("nb2", "1")],
)
def test_two_groups_get_the_ratio_of_their_averages(unequal, family, zero_inflation):
    found = cm.fit("y ~ treated", unequal, family, zero_inflation=zero_inflation).rate_ratios()
    groups = unequal.groupby("treated").y
    ratio, error = groups.mean()[1] / groups.mean()[0], np.hypot(*groups.sem() / groups.mean())
    expected = ratio * np.exp([0, -1.96 * error, 1.96 * error])
    assert_allclose(found.loc["treated", OF_MEANS], expected, rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "nb2"])
def test_families_that_estimate_means_repeat_their_own(unequal, family):
    found = cm.fit("y ~ treated", unequal, family).rate_ratios(alpha=0.2)
    assert_allclose(found[OF_MEANS], found[OWN])


@pytest.mark.parametrize(
    ("random", "given", "errors"),
    [
        ("(1 | g)", {}, {"cov": "robust"}),
        ("(1 | row)", {"cluster": "g"}, {"cluster": "g"}),
        ("(1 | g) + (1 | h)", {}, {}),
    ],
)
def test_they_are_those_of_nb2_with_the_errors_that_the_design_allows(random, given, errors):
    data = simulate(1000, row_sd=0.6, g_sd=0.5, h_sd=0.4, h_size=50)
    formula = f"y ~ x1 + f + {random}"
    expected = cm.fit(formula.removesuffix(" + (1 | row)"), data, "nb2", **errors).rate_ratios()
    assert_allclose(cm.fit(formula, data, **given).rate_ratios()[OF_MEANS], expected[OWN], 1e-6)


@pytest.mark.parametrize("term", ["level", "C(level, levels=['rare', 'a', 'b'])", "is_rare"])
def test_a_level_of_one_row_does_not_get_the_sandwichs_error_of_nothing(term):
    data = simulate(300, row_sd=0.8, mean=8).assign(level=["rare", *"ab" * 149, "a"])
    data = data.assign(is_rare=1.0 * (data.level == "rare"), y=data.y.mask(data.index == 0, 8))
    found = cm.fit(f"y ~ {term}", data).rate_ratios().iloc[-1]
    assert found.mean_upper / found.mean_lower > 10


def test_the_summary_says_what_its_ratios_compare(unequal):
    text = str(cm.fit("y ~ treated", unequal).summary())
    assert "Rate ratios (of typical rates)" in text
    assert "ratio of means" in text
    inflated = cm.fit("y ~ treated", unequal, "poisson", zero_inflation="treated")
    assert "Rate ratios (of the count part)" in str(inflated.summary())
    assert "ratio of means" not in str(cm.fit("y ~ x1", simulate(500, row_sd=0.5)).summary())


def test_the_summary_of_nb2_gives_theta(unequal):
    fit = cm.fit("y ~ treated", unequal, "nb2")
    (line,) = (line for line in str(fit.summary()).splitlines() if line.strip().startswith("theta"))
    assert float(line.split()[-2]) == pytest.approx(1 / fit.dispersion, rel=1e-3)


@pytest.mark.parametrize("zero_part", ["z", "offset(z)"])
def test_a_variable_of_the_zero_part_alone_is_held_fixed(zero_part):
    rng, arm = np.random.default_rng(0), np.arange(4000) % 2
    z = rng.normal(arm, 0.7)
    y = rng.poisson(3, 4000) * (rng.random(4000) > 1 / (1 + np.exp(-z)))
    ratio = cm.fit("y ~ arm", {"y": y, "arm": arm, "z": z}, "poisson", hurdle=zero_part)
    assert ratio.rate_ratios().mean_lower["arm"] < 1 < ratio.rate_ratios().mean_upper["arm"]


def test_clusters_of_the_zero_part_alone_widen_the_limits():
    rng, g, covered = np.random.default_rng(0), np.arange(800) % 40, []
    for _ in range(40):
        y = rng.poisson(3, 800) * (rng.logistic(size=800) > rng.normal(0, 1.5, 40)[g])
        fit = cm.fit("y ~ arm", {"y": y, "arm": g % 2, "g": g}, "poisson", hurdle="arm + (1 | g)")
        ratio = fit.rate_ratios().loc["arm"]
        covered.append(ratio.mean_lower < 1 < ratio.mean_upper)
    assert np.mean(covered) > 0.85


def test_a_truncated_mean_has_no_ratio_that_holds_for_every_exposure():
    data = {"y": [1, 2, 1, 4, 3, 6], "arm": [0, 0, 0, 1, 1, 1], "t": [1, 1, 2, 3, 4, 5]}
    fit = cm.fit("y ~ arm", data, "poisson", truncated=True, exposure="t")
    assert fit.rate_ratios().mean_ratio.isna().all()
