"""Simulation, intervals and saving, each beside the fit that it follows."""

import pytest

import countmix as cm
from support.simulate import FIXED, simulate

MODELS = {
    "olre": (FIXED, {"row_sd": 0.8}),
    "olre + (1|g)": (FIXED + " + (1 | g)", {"row_sd": 0.8, "g_sd": 0.6}),
}
CALLS = {
    "fit": lambda fit, data, path: cm.fit(fit.formula, data),
    "simulate": lambda fit, data, path: fit.simulate(1, seed=1),
    "sd_conf_int": lambda fit, data, path: fit.sd_conf_int(),
    "mean interval": lambda fit, data, path: fit.predict_interval(),
    "count interval, 1,000 rows": lambda fit, data, path: fit.predict_interval(
        data[:1000], of="count"
    ),
    "bootstrap(10)": lambda fit, data, path: fit.bootstrap(10, seed=1),
    "save and load": lambda fit, data, path: (fit.save(path), cm.load(path)),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("model", MODELS)
def test_after_the_fit(benchmark, tmp_path, model, call):
    formula, truth = MODELS[model]
    data = simulate(100_000, **truth)
    benchmark.group = f"inference, {model}, 100,000 rows"
    benchmark.pedantic(CALLS[call], (cm.fit(formula, data), data, tmp_path / "fit.json"), rounds=3)
