"""What is asked of many fits afterwards: contrasts, tests of terms, single fits and pictures."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from support.genes import bulk

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")
ROWS = 72
B_OVER_C = "f[T.b] - f[T.c]"


@pytest.fixture(scope="module")
def data():
    row, rng = np.arange(ROWS), np.random.default_rng(1)
    columns = {"f": np.array(list("abc"))[row % 3], "g": row // 6, "x": rng.normal(size=ROWS)}
    return pd.DataFrame(columns).assign(t=rng.uniform(0.5, 2, ROWS))


@pytest.fixture(scope="module")
def counts(data):
    rng = np.random.default_rng(2)
    eta = 1 + 0.3 * data[["x"]].to_numpy() + rng.normal(0, 0.5, (12, 4))[data["g"]]
    table = pd.DataFrame(rng.poisson(np.exp(eta + rng.normal(0, 0.4, eta.shape))).astype(float))
    table.loc[:6, 1] = np.nan
    table.loc[data["f"] == "b", 3] = 0
    return table.set_axis(["first", "gaps", "third", "silenced"], axis=1)


MODELS = [
    ("~ f + x", "nb2", {"exposure": "t"}),
    ("~ f * x", "olre", {}),
    ("~ f + x", "quasipoisson", {}),
    ("~ f + x", "poisson", {}),
    ("~ f + x + (1 | g)", "nb2", {}),
    ("~ f + x + (1 | g)", "poisson", {"inference": "asymptotic"}),
]


@pytest.mark.parametrize(
    ("formula", "family", "options"), [*MODELS, ("~ f + x", "poisson", {"cluster": "g"})]
)
def test_contrasts_are_those_of_single_fits(data, counts, formula, family, options):
    fits = cm.fit_many(formula, data, counts.iloc[:, :3], family, **options)
    found = fits.contrast(B_OVER_C, "2 * x", alpha=0.1)
    for name in fits:
        expected = cm.fit(name + formula, data.join(counts), family, **options).contrast(
            B_OVER_C, "2 * x", alpha=0.1
        )
        own = found.xs(name, level=1).drop(columns="adjusted_pvalue")
        pd.testing.assert_frame_equal(own, expected, rtol=1e-5)
    for _, own in found.groupby(level=0):
        assert_allclose(own["adjusted_pvalue"], stats.false_discovery_control(own["pvalue"]))


@pytest.mark.parametrize(("formula", "family", "options"), MODELS)
def test_a_term_is_tested_as_by_anova(data, counts, formula, family, options):
    found = cm.fit_many(formula, data, counts, family, **options).test("f")
    for name in counts:
        expected = cm.fit(name + formula, data.join(counts), family, **options).anova().loc["f"]
        assert_allclose(found.loc[name, expected.index], expected, rtol=1e-4)
    assert_allclose(found["adjusted_pvalue"], stats.false_discovery_control(found["pvalue"]))


def test_other_parts_are_tested_too(data, counts):
    fits = cm.fit_many("~ x", data, counts[["first"]], "nb2", dispersion="x")
    single = cm.fit("first ~ x", data.join(counts), "nb2", dispersion="x")
    found = fits.test("dispersion: x")["pvalue"], fits.contrast("x", component="dispersion")
    assert_allclose(found[0], single.anova().loc["dispersion: x", "pvalue"], rtol=1e-5)
    assert_allclose(found[1]["pvalue"], single.contrast("x", component="dispersion")["pvalue"])


@pytest.mark.parametrize("moderate", [False, True])
def test_a_contrast_is_the_coefficient_under_another_reference(moderate):
    """That holds also where a group has only zeros, and the p-value is a likelihood ratio's."""
    found = bulk(1, genes=60, each=6)
    data, counts = found.data.assign(f=list("abc") * 4), found.counts
    counts[1::3, 0] = counts[0::3, 1] = 0
    options = {"exposure": "depth", "moderate": moderate}
    contrast = cm.fit_many("~ f", data, counts, "nb2", **options).contrast(B_OVER_C)
    direct = cm.fit_many("~ f", data.replace({"f": {"c": "_"}}), counts, "nb2", **options)
    assert contrast.loc[0, "estimate"] == -np.inf
    assert np.isfinite(contrast.loc[1, "estimate"])
    assert_allclose(contrast["estimate"], direct.params["f[T.b]"], atol=1e-3)
    assert_allclose(contrast["pvalue"], direct.pvalues["f[T.b]"], rtol=0.02)


def test_a_response_without_counts_is_not_a_test(data, counts):
    fits = cm.fit_many("~ f + x", data, counts.assign(empty=0), "nb2")
    for table in fits.test("f"), fits.contrast(B_OVER_C):
        assert table.loc["empty", ["statistic", "pvalue", "adjusted_pvalue"]].isna().all()
        rest = table.drop("empty")
        assert_allclose(rest["adjusted_pvalue"], stats.false_discovery_control(rest["pvalue"]))


def test_a_response_gives_its_own_fit(data, counts):
    exposure = np.random.default_rng(3).uniform(0.5, 2, counts.shape)
    fits = cm.fit_many("~ f + (1 | g)", data, counts, "nb2", exposure=exposure)
    fit = pickle.loads(pickle.dumps(fits))["gaps"]
    single = cm.fit("gaps ~ f + (1 | g)", data.join(counts), "nb2", exposure=exposure[:, 1])
    assert_allclose(fit.params, fits.params.loc["gaps"], rtol=1e-6)
    assert_allclose(fit.predict(), single.predict(), rtol=1e-6)
    assert (list(fits), len(fits)) == (list(counts), 4)


def test_bad_requests_are_named(data, counts):
    own = counts.copy()
    fits = cm.fit_many("~ f + x", data, own, "nb2")
    with pytest.raises(KeyError, match=r"no response 'frist'.*first"):
        fits["frist"]
    with pytest.raises(KeyError, match="Several responses are named 'a'"):
        cm.fit_many("~ x", data, counts, names=list("aabc"))["a"]
    with pytest.raises(cm.FormulaError, match=r"no term 'f\[T.b\]'.*use contrast"):
        fits.test("f[T.b]")
    with pytest.raises(ValueError, match="has the coefficients"):
        fits.plot_volcano("f")
    with pytest.raises(ValueError, match="robust errors"):
        cm.fit_many("~ f", data, counts, cov="robust").test("f")
    with pytest.raises(ValueError, match="no dispersion"):
        cm.fit_many("~ f", data, counts, "poisson").plot_dispersion()
    own.iloc[10, 0] += 1
    with pytest.raises(cm.DataError, match="changed since they were fitted"):
        fits.test("f")


def test_the_pictures_show_the_fits():
    found = bulk(2, genes=200)
    names = [f"$gene_{{{j}$" for j in range(200)]  # which is not valid as mathematics
    options = {"exposure": "depth", "moderate": True, "names": names}
    fits = cm.fit_many("~ treated", found.data, found.counts, "nb2", **options)
    dispersions, volcano = fits.plot_dispersion(), fits.plot_volcano("treated")
    drawn = {own.get_label(): own.get_offsets() for own in dispersions.axes[0].collections}
    assert_allclose(drawn["moderated"], np.c_[found.counts.mean(axis=0), fits.dispersion])
    up = fits.contrast("treated").query("adjusted_pvalue < 0.05 and estimate > 0")
    drawn = {own.get_label(): own.get_offsets() for own in volcano.axes[0].collections}
    expected = np.c_[np.log2(up["rate_ratio"]), -np.log10(up["pvalue"])]
    assert_allclose(drawn[f"{len(up)} up"], expected)
    assert volcano.axes[0].texts
    volcano.canvas.draw()
    plt.close("all")
