"""Each figure of a large fit, drawn and saved."""

import io

import matplotlib.pyplot as plt
import pytest

import countmix as cm
from workloads import MILLION, POISSON_G, Workload

PLOTS = ["plot", "plot_residuals", "plot_influence", "plot_rate_ratios", "plot_clusters"]


@pytest.fixture(scope="module")
def fit():
    data = Workload("Poisson + (1|g)", POISSON_G, MILLION).data()
    return cm.fit(POISSON_G.formula(POISSON_G.random), data, POISSON_G.family)


@pytest.mark.parametrize("plot", PLOTS)
def test_plot(benchmark, fit, plot):
    def draw():
        figure = getattr(fit, plot)()
        figure.savefig(io.BytesIO(), format="png")
        plt.close(figure)

    benchmark.group = "plots: a million rows in clusters"
    benchmark.pedantic(draw, rounds=3)
