"""Type II tests of terms, and the p-values of separated coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import countmix as cm

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")


def two_factors(log_mean, rows=45, seed=0):
    """Unbalanced, so that the types of test differ."""
    rng = np.random.default_rng(seed)
    a, b = rng.choice(list("pq"), rows, p=[0.35, 0.65]), rng.choice(list("uvw"), rows)
    data = pd.DataFrame({"a": a, "b": b, "x": rng.normal(size=rows), "site": np.arange(rows) % 9})
    log_rate = log_mean + 0.3 * (a == "q") * (b == "w") + rng.normal(0, 0.5, rows)
    return data.assign(y=rng.poisson(np.exp(log_rate)))


def residual_squares(data, *cells):
    """Of the log counts, by least squares on indicators."""
    columns = [pd.get_dummies(data[list(names)].sum(axis=1)) for names in cells]
    design, log_y = np.column_stack(columns).astype(float), np.log(data.y)
    left = log_y - design @ np.linalg.lstsq(design, log_y)[0]
    return left @ left


def test_at_huge_counts_wald_tests_are_the_analysis_of_variance():
    data = two_factors(14)
    full, additive = residual_squares(data, "ab"), residual_squares(data, "a", "b")
    squares = [residual_squares(data, "b") - additive, residual_squares(data, "a") - additive]
    df = np.array([1, 2, 2])
    expected = np.array([*squares, additive - full]) / df / (full / 39)
    fit = cm.fit("y ~ a * b", data)
    found = fit.wald_test_terms().drop("Intercept")
    assert_allclose(found.statistic, expected, rtol=1e-3)
    assert_allclose(found.pvalue, stats.f.sf(expected, df, 39), rtol=5e-3)
    assert fit.anova().pvalue["a:b"] == pytest.approx(found.pvalue["a:b"], rel=5e-3)


@pytest.mark.parametrize(
    ("random", "options"),
    [("", {}), ("", {"cluster": "site"}), (" + (1 | site)", {}), ("", {"inference": "asymptotic"})],
)
def test_no_coding_changes_them(random, options):
    data = two_factors(2)
    fits = [
        cm.fit(f"y ~ {a} * {b} + {x} * {a}{random}", data, "nb2", **options)
        for a, b, x in [("a", "b", "x"), ("C(a, Sum)", "relevel(b, ref='w')", "I(3 * x + 5)")]
    ]
    assert_allclose(*(fit.wald_test_terms().iloc[1:] for fit in fits), rtol=1e-4)
    if "cluster" not in options:
        assert_allclose(*(fit.anova() for fit in fits), rtol=1e-4)


def test_anova_compares_the_models_that_respect_the_margins():
    data = two_factors(1, rows=300)
    options = {"family": "nb2", "inference": "asymptotic"}
    found = cm.fit("y ~ a * b", data, hurdle="a * x", dispersion="b", **options).anova()

    def llf(count="a * b", zero="a * x", spread="b"):
        return cm.fit(f"y ~ {count}", data, hurdle=zero, dispersion=spread, **options).llf

    gains = {
        "a": llf("a + b") - llf("b"),
        "b": llf("a + b") - llf("a"),
        "a:b": llf() - llf("a + b"),
        "zero: a": llf(zero="a + x") - llf(zero="x"),
        "zero: x": llf(zero="a + x") - llf(zero="a"),
        "zero: a:x": llf() - llf(zero="a + x"),
        "dispersion: b": llf() - llf(spread="1"),
    }
    assert list(found.index) == list(gains)
    assert list(found.df) == [1, 2, 2, 1, 1, 1, 2]
    assert_allclose(found.statistic, 2 * np.array(list(gains.values())), atol=1e-5)
    assert_allclose(found.pvalue, stats.chi2.sf(found.statistic, found.df))


def test_quasi_poisson_has_the_f_test_of_the_deviance():
    data = two_factors(2)
    fit, smaller = (cm.fit(f, data, "quasipoisson") for f in ("y ~ a + b", "y ~ a"))
    ratio = (smaller.deviance - fit.deviance) / 2 / fit.dispersion
    assert fit.anova().pvalue["b"] == pytest.approx(stats.f.sf(ratio, 2, 41), rel=1e-6)


def test_an_empty_cell_leaves_every_term_a_test():
    data = two_factors(14).query("a != 'p' or b != 'u'")
    fit = cm.fit("y ~ a * b", data)
    found, additive = fit.wald_test_terms(), residual_squares(data, "a", "b")
    expected = (residual_squares(data, "b") - additive) / (
        residual_squares(data, "ab") / (len(data) - 5)
    )
    assert found.statistic["a"] == pytest.approx(expected, rel=1e-3)
    assert list(fit.anova().df) == list(found.df[1:]) == [1, 2, 1]


def test_anova_refuses_robust_errors():
    with pytest.raises(ValueError, match="robust errors"):
        cm.fit("y ~ a", two_factors(2), cov="robust").anova()


ON_OR_OFF = pd.DataFrame({"y": [0, 0, 0, 14, 31, 9, 22, 40, 17], "arm": list("aaabbbccc")})
FROM_B = "y ~ I(arm == 'a') + I(arm == 'c')"


@pytest.mark.parametrize("family", ["poisson", "nb2", "olre"])
def test_a_separated_coefficient_is_tested_by_the_likelihood_ratio(family):
    fit, without = (
        cm.fit(formula, ON_OR_OFF, family, inference="asymptotic")
        for formula in (FROM_B, "y ~ I(arm == 'c')")
    )
    assert np.isneginf(fit.params.iloc[1])
    assert fit.pvalues.iloc[1] == pytest.approx(stats.chi2.sf(2 * (fit.llf - without.llf), 1))
    assert fit.tidy().pvalue[1] == fit.rate_ratios().pvalue.iloc[1] == fit.pvalues.iloc[1]


@pytest.mark.parametrize("family", ["nb2", "quasipoisson"])
def test_that_test_is_the_same_everywhere(family, tmp_path):
    fit = cm.fit(FROM_B, ON_OR_OFF, family)
    assert fit.pvalues.iloc[1] < 0.02
    assert fit.anova().pvalue.iloc[0] == pytest.approx(fit.pvalues.iloc[1])
    counts = np.column_stack([ON_OR_OFF.y + 1, ON_OR_OFF.y])
    for given in (counts, sparse.csc_array(counts)):
        assert_allclose(
            cm.fit_many(FROM_B[1:], ON_OR_OFF, given, family).pvalues.loc[1], fit.pvalues
        )
    fit.save(tmp_path / "fit.json")
    assert cm.load(tmp_path / "fit.json").pvalues.equals(fit.pvalues)


def test_a_separated_zero_part_has_that_test_too():
    data = two_factors(0.5, rows=90)
    data.loc[data.a == "p", "y"] += 1
    fit, without = (cm.fit("y ~ 1", data, "poisson", hurdle=h) for h in ("I(a == 'p')", "1"))
    expected = stats.chi2.sf(2 * (fit.llf - without.llf), 1)
    assert fit.tidy().pvalue.iloc[2] == pytest.approx(expected, rel=1e-4)


def test_robust_errors_leave_a_separated_coefficient_untested():
    assert np.isnan(cm.fit(FROM_B, ON_OR_OFF, cov="robust").pvalues.iloc[1])
