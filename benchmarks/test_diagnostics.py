"""Residuals, influence and checks, each beside the fit that it describes."""

import pytest

import countmix as cm
from workloads import CROSSED, MILLION, OLRE, OLRE_G, POISSON, POISSON_G, Workload

WORKLOADS = [
    Workload("OLRE", OLRE, MILLION),
    Workload("OLRE, 100 rows", OLRE, 100),
    Workload("OLRE, mean 5,000", OLRE.given(mean=5000), MILLION),
    Workload("Poisson", POISSON, MILLION),
    Workload("Poisson + (1|g)", POISSON_G, MILLION),
    Workload("OLRE + (1|g)", OLRE_G, 100_000),
    Workload("Poisson, crossed", CROSSED, 100_000),
]


@pytest.mark.parametrize("step", ["fit", "residuals", "influence", "check"])
@pytest.mark.parametrize("workload", WORKLOADS, ids=[w.name for w in WORKLOADS])
def test_diagnostics(benchmark, workload, step):
    model, data = workload.model, workload.data()

    def fit():
        return cm.fit(model.formula(model.random), data, model.family)

    benchmark.group = f"diagnostics: {workload.name}"
    benchmark.pedantic(fit if step == "fit" else getattr(fit(), step), rounds=3)
