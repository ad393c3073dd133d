"""Leverage, two-way clustering, sampling weights and wide factors, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from support.simulate import simulate

pytestmark = pytest.mark.filterwarnings("ignore:The robust errors rest on")


@pytest.fixture(scope="module")
def data():
    frame = simulate(150, row_sd=0.4, g_sd=0.5, g_size=10, mean=4)
    rng = np.random.default_rng(0)
    uneven = np.minimum(rng.geometric(0.25, 150), 8)
    return frame.assign(uneven=uneven, year=frame.row % 10, w=rng.lognormal(0, 0.6, 150))


def poisson_sandwich(fit, design, y, labels, weights=1.0, *, corrected=True):
    """Bell and McCaffrey's form, with a block of the hat matrix for each cluster."""
    mean, y = fit.fittedvalues.to_numpy(), np.asarray(y)
    scaled = design * np.sqrt(weights * mean)[:, None]
    residuals = np.sqrt(weights) * (y - mean) / np.sqrt(mean)
    bread, scores = np.linalg.inv(scaled.T @ scaled), []
    for rows in pd.Series(y).groupby(np.asarray(labels)).indices.values():
        left, vectors = np.linalg.eigh(np.eye(len(rows)) - scaled[rows] @ bread @ scaled[rows].T)
        factors = np.where(left > 1e-6, left, np.inf) ** -0.5 if corrected else 1
        scores.append(scaled[rows].T @ (vectors * factors) @ vectors.T @ residuals[rows])
    scale = 1 if corrected else len(scores) / (len(scores) - 1)
    return scale * bread @ np.transpose(scores) @ scores @ bread


def design_of(data, *names, factor=None):
    levels = [] if factor is None else [pd.get_dummies(data[factor], drop_first=True)]
    return np.column_stack([np.ones(len(data)), *(data[name] for name in names), *levels]).astype(
        float
    )


@pytest.mark.parametrize("cluster", [None, "uneven"])
def test_errors_are_corrected_for_leverage(data, cluster):
    fit = cm.fit("y ~ x1 + f", data, "poisson", cov="robust", cluster=cluster)
    expected = poisson_sandwich(
        fit, design_of(data, "x1", factor="f"), data.y, data[cluster or "row"]
    )
    assert_allclose(fit.cov_params(), expected, rtol=1e-5, atol=1e-9)


def test_slight_leverages_are_corrected_nearly_as_well():
    data = simulate(3000, row_sd=0.4, g_size=5).assign(rare=lambda d: 1.0 * (d.g < 4))
    fit = cm.fit("y ~ x1 + rare", data, "poisson", cluster="g")
    expected = poisson_sandwich(fit, design_of(data, "x1", "rare"), data.y, data.g)
    assert_allclose(fit.bse, np.sqrt(expected.diagonal()), rtol=2e-3)
    assert fit.df["rare"] < 3.2  # of four clusters, among 600
    assert fit.df["x1"] > 200


@pytest.mark.parametrize("random", ["", " + (1 | site)"])
@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_at_huge_counts_equal_clusters_give_the_t_test_of_their_means(random, method):
    rng, site = np.random.default_rng(1), np.arange(32) // 4
    y = np.exp(14 + rng.normal(0, 0.5, 8)[site] + rng.normal(0, 0.3, 32)).round()
    data, means = {"y": y, "site": site, "x": site % 2}, np.log(y).reshape(8, 4).mean(axis=1)
    fit = cm.fit("y ~ x" + random, data, cluster="site", method=method)
    exact = stats.ttest_ind(means[1::2], means[::2])
    assert_allclose([fit.tvalues["x"], fit.df["x"]], [exact.statistic, 6], rtol=5e-3)


def test_a_hurdles_zero_part_is_corrected_as_a_logistic_regression_is(data):
    low = data.assign(y=data.y * (data.x2 < 0.3), arm=data.row < 12)
    fit = cm.fit("y ~ x1", low, "poisson", hurdle="arm", cov="robust")
    zeros = (low.y == 0).groupby(low.arm)
    variances = 1 / (zeros.mean() * (1 - zeros.mean()) * (zeros.size() - 1))
    assert fit.cov_params(component="zero").iloc[1, 1] == pytest.approx(variances.sum(), rel=1e-5)


@pytest.mark.parametrize("inference", ["adjusted", "asymptotic"])
def test_two_way_clustering(inference):
    rng, (site, year) = np.random.default_rng(2), np.divmod(np.arange(600) // 2, 15)
    x = rng.normal(size=20)[site] + rng.normal(size=15)[year]
    y = rng.poisson(np.exp(2 + rng.normal(0, 0.5, 20)[site] + rng.normal(0, 0.5, 15)[year]))
    data = pd.DataFrame({"y": y, "x": x, "site": site, "year": year})
    fit = cm.fit("y ~ x", data, "poisson", cluster=["site", "year"], inference=inference)
    a, b, cells = (
        poisson_sandwich(fit, design_of(data, "x"), y, labels, corrected=inference == "adjusted")
        for labels in (site, year, np.arange(600) // 2)
    )
    assert_allclose(fit.cov_params(), a + b - cells, rtol=2e-3)
    assert "over 15 clusters" in str(fit.summary())
    if inference == "adjusted":
        one_way = [cm.fit("y ~ x", data, "poisson", cluster=way).df for way in ("site", "year")]
        assert_allclose(fit.df, np.minimum(*one_way))
    for ways in ([year, site], data[["site", "year"]]):
        again = cm.fit_many("~ x", data, y[:, None], "poisson", cluster=ways, inference=inference)
        assert_allclose(again.bse.iloc[0], fit.bse)


@pytest.mark.parametrize("cluster", ["row", "g", "year"])
@pytest.mark.parametrize("levels", [60, 250])
def test_a_wide_factor(levels, cluster):
    """Its levels lie within clusters, or across them."""
    data = simulate(8 * levels, row_sd=0.3, g_size=8, mean=8).assign(year=lambda d: d.row % 8)
    design, formula = design_of(data, "x1", factor="g"), "y ~ x1 + C(g)"
    fit = cm.fit(formula, data, "poisson", cluster=cluster, inference="asymptotic")
    expected = poisson_sandwich(fit, design, data.y, data[cluster], corrected=False)
    assert_allclose(fit.bse, np.sqrt(expected.diagonal()), rtol=1e-4, atol=1e-6)
    assert_allclose(fit.cov_params()["x1"], expected[1], rtol=1e-4, atol=1e-9)
    fit = cm.fit(formula, data, "poisson", cluster=cluster)
    expected = poisson_sandwich(fit, design, data.y, data[cluster])
    assert fit.bse["x1"] == pytest.approx(np.sqrt(expected[1, 1]), rel=0.02)


def test_a_clusters_own_level_gets_the_models_error_and_next_to_no_degrees_of_freedom(data):
    fit, model = (cm.fit("y ~ x1 + C(g)", data, "poisson", cluster=c) for c in ("g", None))
    assert_allclose(fit.bse.filter(like="C(g)"), model.bse.filter(like="C(g)"), rtol=0.1)
    assert (fit.df.filter(like="C(g)") < 2).all()


def test_sampling_weights(data):
    fit = cm.fit("y ~ x1", data, "poisson", weights="w")
    design, weights = design_of(data, "x1"), data.w.to_numpy()
    assert_allclose((weights * (data.y - fit.fittedvalues)) @ design, 0, atol=1e-5)
    assert_allclose(
        fit.cov_params(), poisson_sandwich(fit, design, data.y, data.row, weights), atol=1e-6
    )
    assert fit.nobs == 150
    assert (fit.df < cm.fit("y ~ x1", data, "poisson", cov="robust").df).all()


@pytest.mark.parametrize("options", [{}, {"family": "nb2", "hurdle": "x2"}, {"cluster": "g"}])
def test_the_scale_of_weights_does_not_matter_and_equal_ones_change_nothing(data, options):
    def fitted(**more):
        return cm.fit("y ~ x1", data, **options, **more)

    for one, other in [
        (fitted(weights="w"), fitted(weights=1e-4 * data.w)),
        (fitted(weights=np.full(150, 7.5)), fitted(cov="robust")),
    ]:
        pd.testing.assert_frame_equal(one.tidy(), other.tidy(), rtol=1e-4)
        assert_allclose(one.predict(), other.predict(), rtol=1e-6)
        assert one.llf == pytest.approx(other.llf)


def test_whole_weights_give_the_estimates_and_means_of_repeated_rows(data):
    weights = data.row % 4  # a zero leaves its row out
    sampled, repeated = (
        cm.fit("y ~ x1", data, **{k: weights}) for k in ("weights", "freq_weights")
    )
    assert_allclose(sampled.params, repeated.params, rtol=1e-5)
    assert_allclose(sampled.predict(data), repeated.predict(data), rtol=1e-5)
    assert sampled.nobs == np.count_nonzero(weights)


def test_a_weighted_fit_has_its_methods(data, tmp_path):
    fit = cm.fit("y ~ x1", data, weights="w")
    assert "fitted total" not in str(fit.summary())
    assert not fit.check().table.flagged.any()
    assert fit.bootstrap(5, seed=0).params.notna().all(axis=None)
    assert fit.influence().leverage.sum() == pytest.approx(2, rel=1e-3)
    fit.save(tmp_path / "fit.json")
    assert (
        cm.load(tmp_path / "fit.json")
        .contrast("x1 + Intercept")
        .equals(fit.contrast("x1 + Intercept"))
    )
    counts = data.y.where(data.row > 20).to_frame()
    with pytest.warns(cm.FitWarning):
        many, alone = (
            cm.fit_many("~ x1", data, counts, weights="w"),
            cm.Model("~ x1", data, weights="w").fit(counts.y),
        )
    assert_allclose([*many.bse.iloc[0], *many.llf], [*alone.bse, alone.llf], rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x1 + (1 | g)", {"weights": "w"}, "pass cluster='g'"),
        ("y ~ x1", {"weights": "x1"}, "weights is negative"),
        ("y ~ x1", {"weights": "w", "freq_weights": "uneven"}, "cannot be used together"),
        ("y ~ x1", {"cluster": ["g", "year", "f"]}, "one or two ways"),
        ("y ~ x1", {"cluster": ["g", "yaer"]}, "year"),
        ("y ~ x1 + (1 | g)", {"cluster": ["g", "year"]}, "must contain the grouping factor"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        cm.fit(formula, data, **options)


def test_likelihoods_under_sampling_weights_are_not_compared(data):
    fits = [cm.fit(formula, data, weights="w") for formula in ("y ~ 1", "y ~ x1")]
    with pytest.raises(ValueError, match="sampling weights"):
        cm.lr_test(*fits)
