"""Every public call on a fit, through each kind of input, in units of that fit's own time."""

import io
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import countmix as cm
from workloads import MILLION, OLRE, POISSON_G, Workload

MODELS = {"olre": OLRE, "poisson_g": POISSON_G}


def draw(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


# Each call, and the most fits that it should cost.
CALLS = {
    "summary": (lambda fit, data: str(fit.summary()), None),
    "predict": (lambda fit, data: fit.predict(data), 3),
    "residuals": (lambda fit, data: fit.residuals(seed=1), 3),
    "influence": (lambda fit, data: fit.influence(), 3),
    "simulate": (lambda fit, data: fit.simulate(1, seed=1), 3),
    "check": (lambda fit, data: fit.check(seed=1), 30),
}
# These do not depend on the kind of input.
OTHER_CALLS = {
    "sd_conf_int": lambda fit, path: fit.sd_conf_int(),
    "predict_interval": lambda fit, path: fit.predict_interval(),
    "wald_test_terms": lambda fit, path: fit.wald_test_terms(),
    "bootstrap(10)": lambda fit, path: fit.bootstrap(10, seed=1),
    "save, load": lambda fit, path: (fit.save(path), cm.load(path)),
    "plot": lambda fit, path: draw(fit.plot()),
}


def prepare(kind, model, frame):
    """A function that fits, and rows to predict."""
    if kind != "arrays":
        data = pl.from_pandas(frame) if kind == "polars" else frame
        return lambda: cm.fit(model.formula(model.random), data, model.family), data
    columns = [np.ones(len(frame)), frame.filter(like="x"), pd.get_dummies(frame.f).iloc[:, 1:]]
    X, groups = np.column_stack(columns), {"g": frame.g.to_numpy()} if model.random else {}
    y = frame.y.to_numpy()
    return lambda: cm.Model.from_arrays(y, X, groups, model.family).fit(), None if groups else X


def seconds(fit, call, rounds):
    """The best time of `call` on a new fit, which has cached nothing."""
    times = []
    for _ in range(rounds):
        subject, start = fit(), time.perf_counter()
        call(subject)
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrays"])
@pytest.mark.parametrize("rows", [100, 10_000, MILLION])
@pytest.mark.parametrize("name", MODELS)
def test_calls(report, tmp_path, name, rows, kind):
    model, rounds = MODELS[name], 2 if rows == MILLION else 7
    fit, data = prepare(kind, model, Workload(name, model, rows).data())
    unit = seconds(lambda: None, lambda _: fit(), rounds)
    case = {"model": name, "rows": f"{rows:,}"}
    cells = {**case, "input": kind, "fit (ms)": f"{1e3 * unit:.3g}"}
    for label, (call, limit) in CALLS.items():
        cost = seconds(fit, lambda fitted, call=call: call(fitted, data), rounds) / unit
        cells[label] = f"{cost:.1f}" + " (missed)" * (limit is not None and cost > limit)
    report.add_row("calls", cells)
    if kind == "pandas":
        for label, call in OTHER_CALLS.items():
            cost = seconds(fit, lambda f, call=call: call(f, tmp_path / "fit.json"), rounds // 2)
            case[f"{label} (ms)"] = f"{1e3 * cost:,.1f}"
        report.add_row("other calls", case)
