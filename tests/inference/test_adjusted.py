"""Adjusted errors and tests.

At a mean of a million, Poisson noise is nothing beside the row effects, and the model is a normal
one for the log counts. The classical exact tests of that model are then the right answers.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import countmix as cm
from support.simulate import simulate

HUGE = np.log(1e6)


def with_counts(columns, log_rate):
    data = pd.DataFrame(columns).assign(y=np.round(np.exp(HUGE + log_rate)))
    return data.assign(log_y=np.log(data.y))


def sites(count, size=5, site_sd=0.6, seed=0):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    noise = rng.normal(0, site_sd, count)[site] + rng.normal(0, 0.3, len(site))
    return with_counts({"site": site, "x": site % 2}, noise + 0.4 * (site % 2))


def two_sample(values, arm, **options):
    return stats.ttest_ind(values[arm == 1], values[arm == 0], **options)


def assert_t_test(fit, expected, name="x", rtol=0.01):
    assert fit.tvalues[name] == pytest.approx(expected.statistic, rel=rtol)
    assert fit.df[name] == pytest.approx(expected.df, rel=2 * rtol)
    assert fit.pvalues[name] == pytest.approx(expected.pvalue, rel=5 * rtol)


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_few_rows_give_students_test(method):
    data = sites(6, size=1)
    assert_t_test(cm.fit("y ~ x", data, method=method), two_sample(data.log_y, data.x))


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_a_treatment_by_site_is_tested_on_the_sites_means(method):
    data = sites(6)
    means = data.groupby("site").mean()
    fit = cm.fit("y ~ x + (1 | site)", data, method=method)
    assert_t_test(fit, two_sample(means.log_y, means.x))


def test_the_estimates_stay_maximum_likelihood():
    adjusted, asymptotic = (
        cm.fit("y ~ x + (1 | site)", sites(6), "nb2", inference=kind)
        for kind in ("adjusted", "asymptotic")
    )
    assert (adjusted.inference, asymptotic.inference) == ("adjusted", "asymptotic")
    assert adjusted.params.equals(asymptotic.params)
    assert adjusted.sd.equals(asymptotic.sd)
    assert (adjusted.dispersion, adjusted.llf) == (asymptotic.dispersion, asymptotic.llf)
    assert np.isinf(asymptotic.df).all()
    assert_allclose(asymptotic.pvalues, 2 * stats.norm.sf(asymptotic.tvalues.abs()))


def test_plain_poisson_is_unchanged():
    data = simulate(12)
    fits = [
        cm.fit("y ~ x1", data, "poisson", inference=kind) for kind in ("adjusted", "asymptotic")
    ]
    assert str(fits[0].summary()) == str(fits[1].summary())


def test_intervals_ratio_tests_and_profiles_follow():
    data = sites(6)
    means = data.groupby("site").mean()
    exact, fit = two_sample(means.log_y, means.x), cm.fit("y ~ x + (1 | site)", data)
    for method in ("wald", "profile"):
        assert_allclose(
            fit.conf_int(method=method).loc["x"], exact.confidence_interval(), atol=0.01
        )
    assert_allclose(fit.contrast("x")[["lower", "upper"]].iloc[0], fit.conf_int().loc["x"])
    ratio = cm.lr_test(cm.fit("y ~ 1 + (1 | site)", data), fit)
    assert ratio.pvalue == pytest.approx(exact.pvalue, rel=0.02)
    assert "F(1, 4)" in str(ratio)
    assert fit.anova().pvalue["x"] == pytest.approx(ratio.pvalue, rel=1e-4)
    limits = np.log(fit.predict_interval({"x": [0]}, "typical")).iloc[0]
    assert_allclose(limits[["lower", "upper"]], fit.conf_int().loc["Intercept"], rtol=1e-9)


def test_a_ratio_test_does_not_depend_on_how_the_models_are_written():
    data = sites(9).assign(arm=lambda d: d.site % 3, merged=lambda d: 1.0 * (d.site % 3 == 2))
    smaller = cm.fit("y ~ merged + (1 | site)", data)
    written = ["y ~ merged + I(arm == 1) + (1 | site)", "y ~ 0 + C(arm) + (1 | site)"]
    by_name, by_span = (cm.lr_test(smaller, cm.fit(formula, data)) for formula in written)
    assert by_name.df_denom == pytest.approx(6, rel=0.02)
    assert by_span.pvalue == pytest.approx(by_name.pvalue, rel=1e-3)


def test_the_interval_of_an_sd_is_that_of_the_residual_mean_square():
    rng = np.random.default_rng(1)
    data = with_counts({"pair": np.arange(60) // 2}, rng.normal(0, 0.4, 60))
    squares = ((data.log_y - data.groupby("pair").log_y.transform("mean")) ** 2).sum()
    fit = cm.fit("y ~ C(pair)", data)
    limits = fit.sd_conf_int().loc["olre"]
    assert_allclose(limits, np.sqrt(squares / stats.chi2.isf([0.025, 0.975], 30)), rtol=0.005)
    assert fit.sd["olre"] < limits.lower  # maximum likelihood has half the variance


@pytest.mark.parametrize("pairs", [5, 80])
def test_fixed_pairs_give_the_paired_test(pairs):
    """With 80, the pairs are a wide factor."""
    rng, (pair, x) = np.random.default_rng(2), np.divmod(np.arange(2 * pairs), 2)
    data = with_counts({"pair": pair, "x": x}, rng.normal(0, 0.4, 2 * pairs) + 0.1 * x)
    exact = stats.ttest_rel(data.log_y[x == 1], data.log_y[x == 0])
    fit = cm.fit("y ~ x + C(pair)", data)
    assert_t_test(fit, exact)
    assert_allclose(fit.df, pairs - 1, rtol=0.01)
    assert_allclose(fit.bse.filter(like="pair"), fit.bse["x"] * np.sqrt(pairs / 2), rtol=0.01)
    limits = np.log(fit.predict_interval({"x": [0], "pair": [3]}, "typical")).iloc[0]
    wanted = fit.contrast("Intercept + C(pair)[T.3]").iloc[0]
    assert_allclose(limits[["lower", "upper"]], wanted[["lower", "upper"]].astype(float), rtol=1e-9)


def test_a_dispersion_formula_gives_welchs_test():
    rng, x = np.random.default_rng(3), np.repeat([0, 1], [20, 4])
    data = with_counts({"x": x}, rng.normal(0, 0.2 + 0.4 * x))
    exact = two_sample(data.log_y, data.x, equal_var=False)
    assert_t_test(cm.fit("y ~ x", data, dispersion="x"), exact, rtol=0.02)


def test_a_variance_for_each_arm_gives_welchs_test_of_the_sites_means():
    rng, site = np.random.default_rng(3), np.arange(64) // 4
    x = 1 * (site >= 12)
    noise = rng.normal(0, 1, 16)[site] * (0.3 + 0.5 * x) + rng.normal(0, 0.1, 64)
    data = with_counts({"site": site, "x": x}, noise)
    means = data.groupby("site").mean()
    exact = two_sample(means.log_y, means.x, equal_var=False)
    assert_t_test(cm.fit("y ~ x + (0 + C(x) || site)", data), exact, rtol=0.02)


def test_nested_factors_each_give_their_own_degrees_of_freedom():
    rng, plot = np.random.default_rng(4), np.arange(72) // 3
    site = plot // 4
    noise = rng.normal(0, 0.8, 6)[site] + rng.normal(0, 0.5, 24)[plot] + rng.normal(0, 0.3, 72)
    columns = {"site": site, "plot": plot, "x": site % 2, "z": plot % 2, "w": np.arange(72) % 3}
    data = with_counts(columns, noise)
    fit = cm.fit("y ~ x + z + w + (1 | site/plot)", data)
    assert_allclose(fit.df[["x", "z", "w"]], [4, 17, 47], rtol=0.02)
    means = data.groupby("site").mean()
    assert_t_test(fit, two_sample(means.log_y, means.x))


def test_crossed_factors_each_give_their_own_degrees_of_freedom():
    rng, (site, year) = np.random.default_rng(5), np.divmod(np.arange(96), 12)
    noise = rng.normal(0, 0.6, 8)[site] + rng.normal(0, 0.5, 12)[year] + rng.normal(0, 0.2, 96)
    data = with_counts({"site": site, "year": year, "x": site % 2, "z": year % 2}, noise)
    fit = cm.fit("y ~ x + z + (1 | site) + (1 | year)", data)
    for name, factor in (("x", "site"), ("z", "year")):
        means = data.groupby(factor).mean()
        # Maximum likelihood does not quite separate the two strata, as they share the intercept.
        assert_t_test(fit, two_sample(means.log_y, means[name]), name, rtol=0.04)


@pytest.mark.parametrize(("count", "size"), [(8, 6), (16, 320)])
def test_random_slopes_are_tested_on_the_sites_own_slopes(count, size):
    rng, (site, step) = np.random.default_rng(6), np.divmod(np.arange(count * size), size)
    x, shared = np.linspace(-2.5, 2.5, size)[step], rng.normal(0, 1, count)
    effects = 0.6 * shared[site] + (0.2 * shared + rng.normal(0.1, 0.2, count))[site] * x
    data = with_counts({"site": site, "x": x}, effects + rng.normal(0, 0.2, len(x)))
    slopes = data.log_y.to_numpy().reshape(count, size) @ x[:size] / (x[:size] @ x[:size])
    assert_t_test(cm.fit("y ~ x + (1 + x | site)", data), stats.ttest_1samp(slopes, 0))


def test_a_factor_with_random_slopes_gets_hotellings_test():
    rng, cell = np.random.default_rng(7), np.arange(9 * 3 * 2) // 2
    site, arm = np.divmod(cell, 3)
    noise = rng.normal(0, 0.6, 27)[cell] + rng.normal(0, 0.1, len(cell)) + 0.2 * arm
    data = with_counts({"site": site, "arm": arm}, noise)
    changes = np.diff(data.groupby(["site", "arm"]).log_y.mean().unstack(), axis=1)
    mean = changes.mean(axis=0)
    hotelling = 9 * mean @ np.linalg.solve(np.cov(changes.T), mean)
    found = cm.fit("y ~ C(arm) + (C(arm) | site)", data).wald_test_terms().loc["C(arm)"]
    assert_allclose(found[["statistic", "df_denom"]], [hotelling * 7 / (2 * 8), 7], rtol=0.03)


def test_a_variance_at_zero_keeps_the_designs_degrees_of_freedom():
    data = sites(6, site_sd=0)
    data["log_y"] -= 0.9 * data.groupby("site").log_y.transform("mean") - 0.9 * HUGE
    fit = cm.fit("y ~ x + (1 | site)", data.assign(y=np.exp(data.log_y).round()))
    assert fit.sd["site"] == 0
    assert fit.df["x"] == pytest.approx(4, rel=0.1)


def test_at_low_counts_the_error_is_that_of_the_restricted_likelihood():
    """The reference maximises Cox and Reid's likelihood, with the means refitted at each alpha."""
    y, x = np.array([0, 7, 1, 3, 12, 2, 9, 1, 22, 4, 0, 6]), np.repeat([0, 1], 6)
    means = np.array([y[:6].mean(), y[6:].mean()])

    def information(alpha):
        return 6 * means / (1 + alpha * means)

    def restricted(alpha):
        loglik = stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * means[x])).sum()
        return loglik - np.log(information(alpha)).sum() / 2

    alpha = optimize.minimize_scalar(lambda a: -restricted(a), bounds=(0.1, 5)).x
    fit = cm.fit("y ~ x", {"y": y, "x": x}, "nb2")
    assert alpha > 1.2 * fit.dispersion
    assert fit.bse["x"] == pytest.approx(np.sqrt((1 / information(alpha)).sum()), rel=0.02)


def test_plentiful_rows_need_no_adjustment_and_a_rare_event_keeps_its_test():
    data = simulate(3000, row_sd=0.5)
    fit, asymptotic = cm.fit("y ~ x1", data), cm.fit("y ~ x1", data, inference="asymptotic")
    assert fit.bse.equals(asymptotic.bse)
    assert (fit.df == 2998).all()
    for seed in range(8):
        rare = cm.fit("y ~ x1 + x2 + x3", simulate(300, mean=0.08, row_sd=0.3, seed=seed))
        assert (rare.df.drop("Intercept") > 30).all()


def test_a_zero_parts_clusters_count_too():
    data = simulate(400, g_sd=0.5, g_size=50, zero_share=0.3, row_sd=0.4)
    fit = cm.fit("y ~ x1", data.assign(x=data.g % 2), "nb2", hurdle="x + (1 | g)")
    found = fit.contrast("x", component="zero")
    assert 5 < found.df.iloc[0] < 8
    assert fit.df["x1"] > 100


@pytest.mark.parametrize("options", [{}, {"family": "nb1"}, {"cluster": "site"}])
def test_many_responses_get_what_each_would_alone(options):
    rng, site = np.random.default_rng(8), np.arange(40) // 5
    counts = rng.poisson(np.exp(1 + rng.normal(0, 0.4, (8, 6))[site] + rng.normal(0, 0.3, (40, 6))))
    data = {"site": site, "x": site % 2}
    fits = cm.fit_many("~ x + (1 | site)", data, counts, **options)
    for j, y in enumerate(counts.T):
        alone = cm.Model("~ x + (1 | site)", data, **options).fit(y)
        for name in ("bse", "df", "pvalues"):
            assert_allclose(getattr(fits, name).loc[j], getattr(alone, name), rtol=1e-9)


def test_null_responses_in_six_sites_are_rejected_at_the_nominal_rate():
    rng, site = np.random.default_rng(9), np.arange(36) // 6
    counts = rng.poisson(np.exp(2 + rng.normal(0, 0.6, (6, 1500))[site]))
    adjusted, asymptotic = (
        cm.fit_many(
            "~ x + (1 | site)", {"site": site, "x": site % 2}, counts, "poisson", inference=kind
        )
        for kind in ("adjusted", "asymptotic")
    )
    assert 0.03 < (adjusted.pvalues.x < 0.05).mean() < 0.07
    assert (asymptotic.pvalues.x < 0.05).mean() > 0.13


def test_the_summary_shows_the_degrees_of_freedom_and_says_when_clusters_are_too_few():
    few, enough = (str(cm.fit("y ~ x + (1 | site)", sites(n)).summary()) for n in (4, 8))
    assert " df " in enough
    assert "too few clusters" not in enough
    assert "4 clusters leave it about 2 degrees of freedom" in " ".join(few.split())


def test_a_wide_factor_takes_one_line_of_the_summary():
    fit = cm.fit("y ~ x1 + C(g)", simulate(1200, mean=6), "poisson")
    lines = [line for line in str(fit.summary()).splitlines()[2:] if "C(g)" in line]
    assert len(lines) == 1
    assert "119 coefficients" in lines[0]
    assert len(fit.tidy()) == 121


def test_an_unknown_kind_of_inference_is_refused():
    with pytest.raises(ValueError, match="inference must be one of"):
        cm.fit("y ~ x", sites(6), inference="reml")
