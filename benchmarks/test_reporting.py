"""Means and effects in units of one fit, and power runs against `fit_many` on their counts."""

import pytest

import countmix as cm
import workloads as w
from calls import Case, seconds

MODELS = {
    "OLRE": w.OLRE,
    "OLRE with `f:x1`": w.Model("olre", "f:x1"),
    "NB2": w.NB2,
    "NB2 with `f:x1`": w.Model("nb2", "f:x1"),
    'NB2, `zero_inflation="f + x1"`': w.Model("nb2", parts={"zero_inflation": "f + x1"}),
    'NB2, `hurdle="f + x1"`': w.Model("nb2", parts={"hurdle": "f + x1"}),
}
MIXED = {"Poisson + `(1|g)`": w.POISSON_G, "NB2 + `(1|g)`": w.NB2_G, "OLRE + `(1|g)`": w.OLRE_G}
CALLS = {
    '`means("f").pairs()`': lambda c: c.new.means("f").pairs(),
    '`effects("f", "difference")`': lambda c: c.new.effects("f", "difference"),
    '`effects("x1", "difference")`': lambda c: c.new.effects("x1", "difference"),
}
RUNS = 1000


@pytest.mark.parametrize("name", MODELS | MIXED)
def test_means_and_effects(report, name):
    model = (MODELS | MIXED)[name]
    case = Case(model, w.Workload(name, model, w.MILLION).data())
    unit = seconds(Case.fit, case)
    costs = {label: f"{seconds(call, case) / unit:.1f}" for label, call in CALLS.items()}
    cells = {"model": name, "one fit (s)": f"{unit:.2f}", **costs}
    report.add_row("Cost in fits on a million rows (limit 3).", cells)


@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
@pytest.mark.parametrize("name", MIXED)
def test_power(report, name):
    model = MIXED[name]
    case = Case(model, w.Workload(name, model, 500).data())
    fit, formula = case.fitted, case.formula.removeprefix("y ")
    counts = fit.simulate(RUNS, seed=1)
    calls = {
        "`fit_many` (s)": lambda c: cm.fit_many(formula, c.data, counts, model.family),
        "a coefficient (s)": lambda _: cm.power(fit, "x1", n=RUNS, seed=1),
        "with `test` (s)": lambda c: cm.fit_many(formula, c.data, counts, model.family).test("f"),
        "a whole factor (s)": lambda _: cm.power(fit, "f", n=RUNS, seed=1),
    }
    cells = {label: f"{seconds(call, case):.2f}" for label, call in calls.items()}
    report.add_row(f"{RUNS:,} power runs on 500 rows.", {"model": name, **cells})
