"""With smooths, series, maps and relatives, each of many responses gets its single fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support.structures import lattice, tree_covariance

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")
CONTEXT = {"W": lattice(4, 4), "K": tree_covariance(np.random.default_rng(0), 16)}


def experiment(rows):
    """The second response has no counts at one place, and the third only zeros in one group."""
    rng, row = np.random.default_rng(1), np.arange(rows)
    data = pd.DataFrame({"place": row % 16, "f": np.array(list("abc"))[row // 16 % 3]})
    data = data.assign(x=rng.random(rows), t=rng.uniform(0.5, 2, rows))
    data["species"] = CONTEXT["K"].index[data["place"]]
    drift = 0.3 * rng.normal(size=(16, 3)).cumsum(axis=0)[data["place"]]
    log_means = 1 + np.sin(data[["x"]].to_numpy() * [6, 2, 4]) + drift
    counts = rng.poisson(np.exp(log_means) * rng.gamma(5, 0.2, (rows, 3))).astype(float)
    counts[data["place"] == 5, 1], counts[data["f"] == "b", 2] = np.nan, 0
    return data, counts


@pytest.mark.parametrize(
    ("terms", "family", "options", "rows"),
    [
        ("s(x)", "nb2", {}, 144),
        ("s(x) + s(t, k=5) + (1 | place)", "poisson", {}, 144),
        ("s(x, k=5)", "nb2", {"dispersion": "s(t, k=4)"}, 144),
        ("x + ar1(place)", "nb2", {}, 144),
        ("x + bym(place, W)", "poisson", {}, 144),
        ("s(x) + known(species, K)", "olre", {}, 144),
        # With so many rows that are alike, they are merged.
        ("s(place, k=6)", "nb2", {"exposure": "t"}, 960),
        ("ar1(place)", "nb2", {"exposure": "t", "method": "laplace"}, 960),
    ],
)
def test_each_response_gets_its_single_fit(terms, family, options, rows):
    data, counts = experiment(rows)
    options = {"family": family, "context": CONTEXT, **options}
    many = cm.fit_many(f"~ f + {terms}", data, counts, **options)
    tests, model = many.test("f"), cm.Model(f"~ f + {terms}", data, **options)
    for j, y in enumerate(counts.T):
        single = model.fit(y=y)
        assert many.status[j] == single.status
        for name in ("params", "bse", "pvalues", "sd", "rho", "edf"):
            found, expected = getattr(many, name).loc[j], getattr(single, name)
            assert list(found.index) == list(expected.index)
            assert_allclose(found.to_numpy(float), expected, rtol=1e-4, atol=1e-7, err_msg=name)
        assert_allclose([many.llf[j], many.aic[j]], [single.llf, single.aic], rtol=1e-7)
        expected = single.anova().loc["f"]
        assert_allclose(tests.loc[j, expected.index], expected, rtol=1e-4)


def test_a_smooth_has_no_likelihood_ratio_test():
    fits = cm.fit_many("~ s(x)", *experiment(96), "poisson")
    with pytest.raises(cm.FormulaError, match=r"s\(x\) is a smooth.*wald_test_terms"):
        fits.test("s(x)")
