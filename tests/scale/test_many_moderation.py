"""Variances that are shrunk to a trend, against direct calculation and simulated truth."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import countmix as cm
from countmix.inference.multiplicity import benjamini_hochberg
from support.genes import bulk, cells, discoveries

pytestmark = pytest.mark.filterwarnings("ignore:Some coefficients have no|Every count is zero")
PLAIN, MIXED = "~ treated", "~ treated + (1 | donor)"


def fit(experiment, formula=PLAIN, family="nb2", moderate=True, **options):
    data, counts = experiment.data, experiment.counts
    return cm.fit_many(
        formula, data, counts, family, exposure="depth", moderate=moderate, **options
    )


def held_maximum(design, depth, y, dispersion):
    """NB2's coefficients, log-likelihood and observed information, at a given dispersion."""

    def means(beta):
        return depth * np.exp(design @ beta)

    def score(beta):
        return design.T @ ((y - means(beta)) / (1 + dispersion * means(beta)))

    start = np.linalg.lstsq(design, np.log((y + 0.5) / depth))[0]
    beta = optimize.root(score, start, tol=1e-12).x
    mu = means(beta)
    loglik = stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * mu)).sum()
    weights = mu * (1 + dispersion * y) / (1 + dispersion * mu) ** 2
    return beta, loglik, design.T @ (weights[:, None] * design)


@pytest.fixture(scope="module")
def small():
    experiment = bulk(1, genes=300)
    design = np.column_stack([np.ones(6), experiment.data["treated"]])
    return experiment, fit(experiment), design, experiment.data["depth"].to_numpy()


def test_estimates_are_the_maximum_at_the_moderated_dispersion(small):
    experiment, fits, design, depth = small
    ratios = fits.test("treated")["statistic"]
    for j in np.flatnonzero(fits.converged)[:40]:
        given = depth, experiment.counts[:, j], fits.dispersion[j]
        beta, loglik, information = held_maximum(design, *given)
        assert_allclose(fits.params.loc[j], beta, atol=1e-6)
        assert_allclose(fits.llf[j], loglik, atol=1e-7)
        skew = fits.dispersion[j] ** 2 / (fits.dispersion[j] + 1 / given[1].mean()) / 3
        variances = np.diag(np.linalg.inv(information)) * (1 + skew / 6)
        assert_allclose(fits.bse.loc[j], np.sqrt(variances), rtol=1e-3)
        assert_allclose(ratios[j], 2 * (loglik - held_maximum(design[:, :1], *given)[1]), atol=1e-6)


def test_the_posterior_is_that_of_direct_integration(small):
    """The likelihood is Cox and Reid's, and the summary is the mean of 1 / (dispersion + noise)."""
    experiment, fits, design, depth = small
    prior, logs = fits._moderation.priors[0], np.arange(-9, 3, 0.2)
    for j in np.flatnonzero(experiment.counts.min(axis=0) > 0)[:8]:
        y, restricted = experiment.counts[:, j], []
        for dispersion in np.exp(logs):
            _, loglik, information = held_maximum(design, depth, y, dispersion)
            restricted.append(loglik - np.linalg.slogdet(information)[1] / 2)
        centre, log_excess, _ = prior.design(np.log([y.mean()]))[0] @ prior.parameters
        spread, share = 0.15 + np.exp(log_excess), prior.outlier_share
        density = (1 - share) * stats.norm.pdf(logs, centre, spread)
        density += share * stats.norm.pdf(logs, centre + 1, np.hypot(spread, 2))
        own = fits._moderation.profiles[0].estimates()[j] + 1 / y.mean()
        assert_allclose(own, np.exp(logs[np.argmax(restricted)]) + 1 / y.mean(), rtol=0.12)
        precision = np.average(1 / (np.exp(logs) + 1 / y.mean()), 0, density * np.exp(restricted))
        assert_allclose(fits.dispersion[j] + 1 / y.mean(), 1 / precision, rtol=0.02)


@pytest.mark.parametrize("outliers", [0, 0.05])
def test_the_trend_and_scatter_are_found_despite_outliers(outliers):
    experiment = bulk(2, genes=4000, each=4, outliers=outliers)
    fits = fit(experiment)
    prior, levels = fits._moderation.priors[0], np.array([10, 100, 1000])
    assert_allclose(prior.trend(np.log(levels)), 0.04 + 1 / levels, rtol=0.15)
    assert prior.spread == pytest.approx(0.6, abs=0.12)
    if outliers:  # they are not pulled to the trend, which is over ten times lower
        wild = (experiment.dispersions > 0.5) & (experiment.counts.mean(axis=0) > 100)
        assert np.median(fits.dispersion[wild] / experiment.dispersions[wild]) > 0.4


@pytest.mark.parametrize(
    ("experiment", "formula", "family"),
    [
        (lambda: bulk(3, genes=6000), PLAIN, "nb2"),
        (lambda: bulk(4, genes=4000, noise="lognormal"), PLAIN, "olre"),
        (lambda: bulk(5, genes=4000, each=4, paired=True), "~ donor + treated", "nb2"),
        (lambda: cells(6, genes=800, each=100), MIXED, "nb2"),
    ],
)
def test_moderation_holds_the_level_and_finds_more(experiment, formula, family):
    experiment = experiment()
    moderated, own = (fit(experiment, formula, family, flag) for flag in (True, False))
    null = moderated.pvalues["treated"][experiment.effects == 0].dropna()
    assert abs((null < 0.05).mean() - 0.05) < 3.3 * np.sqrt(0.05 * 0.95 / len(null))
    pvalues = np.column_stack([moderated.pvalues["treated"], own.pvalues["treated"]])
    (true, false), (before, _) = (
        discoveries(adjusted, experiment.effects) for adjusted in benjamini_hochberg(pvalues).T
    )
    assert true > 1.2 * before
    assert stats.binom.sf(false - 1, true + false, 0.05) > 0.005


def test_the_far_tail_holds_with_dispersions_near_one():
    """Tests that ignored the skew of gamma noise would reject two to five times too often."""
    experiment = bulk(1, genes=20_000, floor=1.0)
    fits = fit(experiment)
    for pvalues in fits.pvalues["treated"], fits.test("treated")["pvalue"]:
        assert 0.0003 < (pvalues[experiment.effects == 0] < 0.001).mean() < 0.0016


@pytest.mark.parametrize("family", ["olre", "nb2"])
def test_genes_with_next_to_no_counts_do_not_raise_the_trend(family):
    experiment = bulk(1, genes=1500, each=4, paired=True)
    thinned = replace(experiment, counts=np.random.default_rng(0).binomial(experiment.counts, 0.02))
    fits = fit(thinned, "~ donor + treated", family)
    variances = fits.sd["olre"] ** 2 if family == "olre" else fits.dispersion
    assert 0.02 < variances[thinned.counts.mean(axis=0) < 1].median() < 0.2  # the truth is 0.08


def test_a_donors_variance_comes_nearer_to_the_truth():
    experiment = cells(7, genes=200, each=100, mean=2)
    moderated, own = (
        np.mean(
            (fit(experiment, MIXED, moderate=flag).sd["donor"] - experiment.donor_variances**0.5)
            ** 2
        )
        for flag in (True, False)
    )
    assert moderated < 0.5 * own


def test_the_order_of_responses_and_the_threads_do_not_matter(small):
    experiment, fits, *_ = small
    options = {"exposure": "depth", "moderate": True, "threads": 1}
    turned = cm.fit_many(PLAIN, experiment.data, experiment.counts[:, ::-1], "nb2", **options)
    assert_allclose(turned.dispersion[::-1], fits.dispersion, rtol=1e-9)
    assert fit(experiment, threads=3).tidy().equals(fits.tidy())


def test_awkward_responses_are_moderated_or_named():
    experiment = bulk(8, genes=100)
    counts = experiment.counts.astype(float)
    counts[:, 0], counts[:3, 1], counts[0, 2], counts[1:, 3] = 0, 0, np.nan, np.nan
    counts[:, 4], counts[:, 5] = [1, 0, 0, 0, 0, 0], [3, 1e9, 2, 4, 1, 5]
    counts[:, 1] *= 50
    with pytest.warns(cm.FitWarning):
        fits = cm.fit_many(PLAIN, experiment.data, counts, "nb2", exposure="depth", moderate=True)
    expected = ["all_zero", "separation", "converged", "too_few_rows", "separation", "converged"]
    assert list(fits.status[:6]) == expected
    pvalues = fits.pvalues["treated"]
    assert pvalues[1] < 0.01 < min(pvalues[4], 1)
    assert fits.dispersion[5] > 5
    assert "scatter about the trend" in str(fits)
    assert "not moderated" in str(fits[10].summary())


def test_too_few_responses_keep_their_own_fits():
    experiment = bulk(9, genes=12)
    with pytest.warns(cm.FitWarning, match="too few responses to learn from"):
        fits = fit(experiment)
    assert not fits.moderated
    assert fits.tidy().equals(fit(experiment, moderate=False).tidy())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (PLAIN, {"family": "nb1"}, 'family="nb1"'),
        (PLAIN, {"family": "poisson"}, "plain Poisson"),
        (PLAIN, {"zero_inflation": "1"}, "zero inflation"),
        (PLAIN, {"dispersion": "treated"}, "dispersion formula"),
        (PLAIN, {"cov": "robust"}, "robust errors"),
        (PLAIN, {"inference": "asymptotic"}, "asymptotic"),
        (PLAIN, {"moderate": "yes"}, "True or False"),
        ("~ treated + (depth | donor)", {}, "correlated effects of donor"),
        ("~ s(depth, k=4)", {}, r"s\(depth\): only independent"),
        ("~ ar1(treated | donor)", {}, r"ar1\(.*only independent"),
        ("~ donor * treated", {}, "needs replicates"),
    ],
)
def test_what_cannot_be_moderated_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(bulk(1, genes=40, each=4, paired=True), formula, **options)
