"""The cost of adjusted errors beside large-sample ones, and clustered errors beside pyfixest's."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import countmix as cm
from measure import best_times
from support.simulate import FIXED, simulate

# Rows; the rest of the formula; the family; arguments of `simulate`; arguments of `fit`.
MODELS = {
    "olre_100": (100, "", "olre", {"row_sd": 0.8}, {}),
    "olre_10k": (10_000, "", "olre", {"row_sd": 0.8}, {}),
    "olre_1m": (1_000_000, "", "olre", {"row_sd": 0.8}, {}),
    "dispersion_10k": (10_000, "", "nb2", {"row_sd": 0.8}, {"dispersion": "x1 + f"}),
    "clusters_500": (500, "(1|g)", "nb2", {"row_sd": 0.8, "g_sd": 0.6}, {}),
    "clusters_10k": (10_000, "(1|g)", "nb2", {"row_sd": 0.8, "g_sd": 0.6}, {}),
    "ten_clusters_100k": (
        100_000,
        "(1|g)",
        "nb2",
        {"row_sd": 0.8, "g_sd": 0.6, "g_size": 10_000},
        {},
    ),
    "slopes_200": (200, "(1+x1|g)", "poisson", {"g_sd": 0.6, "slope_sd": 0.3}, {}),
    "slopes_10k": (
        10_000,
        "(1+x1|g)",
        "poisson",
        {"g_sd": 0.6, "slope_sd": 0.3, "g_size": 200},
        {},
    ),
    "nested_100k": (
        100_000,
        "(1|g) + (1|h)",
        "poisson",
        {"g_sd": 0.6, "h_sd": 0.4, "nested": True},
        {},
    ),
    "crossed_600": (600, "(1|g) + (1|h)", "poisson", {"g_sd": 0.6, "h_sd": 0.4, "h_size": 60}, {}),
    "crossed_100k": (100_000, "(1|g) + (1|h)", "poisson", {"g_sd": 0.6, "h_sd": 0.4}, {}),
    "robust_100": (100, "", "nb2", {"row_sd": 0.8}, {"cov": "robust"}),
    "robust_100k": (100_000, "", "nb2", {"row_sd": 0.8}, {"cov": "robust"}),
    "clustered_100k": (100_000, "", "nb2", {"row_sd": 0.8, "g_sd": 0.6}, {"cluster": "g"}),
    "fifty_clustered_100k": (100_000, "", "nb2", {"g_sd": 0.6, "g_size": 2000}, {"cluster": "g"}),
}


@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
@pytest.mark.parametrize("name", MODELS)
def test_cost_of_adjustment(name, capsys):
    rows, random, family, truth, options = MODELS[name]
    formula, data = " + ".join(filter(None, [FIXED, random])), simulate(rows, **truth)

    def errors(inference):
        return cm.fit(formula, data, family, inference=inference, **options).bse

    asymptotic, adjusted = best_times(partial(errors, "asymptotic"), partial(errors, "adjusted"))
    most = 1.2 if rows >= 10_000 else 2
    with capsys.disabled():
        print(
            f"\n{name}: {adjusted:.4f} s, {adjusted / asymptotic:.2f} times; the target is {most}"
        )


@pytest.mark.filterwarnings("ignore")
def test_clustered_errors_with_5000_fixed_levels(capsys):
    pyfixest = pytest.importorskip("pyfixest")
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(100_000), 20)
    x = rng.normal(size=len(firm))
    log_rate = 0.5 + 0.3 * x + rng.normal(0, 0.5, 5000)[firm] + rng.normal(0, 0.2, 20)[year]
    data = pd.DataFrame({"firm": firm, "year": year, "x": x, "y": rng.poisson(np.exp(log_rate))})

    def ours():
        return cm.fit("y ~ x + C(firm) + C(year)", data, "poisson", cluster="firm").bse["x"]

    def theirs():
        fit = pyfixest.fepois("y ~ x | firm + year", data, vcov={"CRV1": "firm"}, copy_data=False)
        return fit.se()["x"]

    assert ours() == pytest.approx(theirs(), rel=0.01)
    own, peer = best_times(ours, theirs)
    with capsys.disabled():
        print(f"\ncountmix {own:.4f} s, pyfixest {peer:.4f} s: {peer / own:.1f} times; target 3")
