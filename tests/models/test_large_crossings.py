"""Whole fits with the iterative solver, beside the direct one."""

import signal
import time
from dataclasses import replace

import numpy as np
import pytest

import countmix as cm
from countmix import _core
from support import crossings
from support.crossings import crossed_counts, solver
from support.problem import Factor, intercept, make_problem

CROSSED = "y ~ x + (1 | a) + (1 | b)"
MODELS = {
    "random": (crossings.at_random, CROSSED, {}),
    "power_law": (crossings.power_law, CROSSED, {"family": "nb2"}),
    "communities": (crossings.communities, CROSSED, {"family": "olre"}),
    "negative_curvature": (crossings.at_random, CROSSED, {"family": "nb1"}),
    "zero_part": (crossings.at_random, CROSSED, {"zero_inflation": "(1 | b)"}),
    "slopes": (crossings.at_random, "y ~ x + (x | a) + (1 | b)", {}),
    "nested": (crossings.at_random, CROSSED + " + (1 | above_b)", {}),
    "small_factor": (crossings.at_random, CROSSED + " + (1 | year)", {}),
    "third_factor": (crossings.at_random, CROSSED + " + (1 | week)", {}),
}


def data_for(layout, formula, options):
    rng, rows = np.random.default_rng(2), 2500
    a, b = layout(rng, rows, 150)
    others = {"above_b": b // 2, "year": np.arange(rows) % 6, "week": rng.integers(70, size=rows)}
    factors = {"a": a, "b": b} | {name: codes for name, codes in others.items() if name in formula}
    frame = crossings.with_counts(
        rng, factors, slopes="a" * ("(x" in formula), size=3 * ("family" in options)
    )
    if "zero_inflation" in options:
        frame["y"] *= rng.logistic(size=rows) > rng.normal(-1, 1, 150)[b]
    return frame


def findings(kind, formula, data, options):
    """The effects and predictions are found on request, so they are asked for under the solver."""
    new_pairs = data.head(200).assign(b=data["b"].to_numpy()[-200:])
    with solver(kind):
        fit = cm.fit(formula, data, **{"family": "poisson", "method": "laplace"} | options)
        assert fit.converged
        effects = fit.random_effects["b"].to_numpy()
        return fit, effects, fit.predict_interval(new_pairs), fit.influence()["leverage"]


@pytest.mark.parametrize("name", MODELS)
def test_the_solvers_give_the_same_fit(name):
    layout, formula, options = MODELS[name]
    data = data_for(layout, formula, options)
    direct, iterative = (findings(kind, formula, data, options) for kind in ("direct", "iterative"))
    exact, found = direct[0]._fitted.estimates, iterative[0]._fitted.estimates
    assert found.loglik != exact.loglik
    assert found.loglik == pytest.approx(exact.loglik, abs=0.5)
    assert (np.abs(found.theta - exact.theta) < 0.1 * exact.standard_errors).all()
    np.testing.assert_allclose(found.standard_errors, exact.standard_errors, rtol=0.02)
    np.testing.assert_allclose(iterative[1], direct[1], atol=0.01)
    for approximate, reference in zip(iterative[2:], direct[2:], strict=True):
        # Leverages are about 0.1, but fall to 0 with a row's curvature.
        off = np.abs(approximate - reference) / np.maximum(reference, 0.01)
        # Three factors this small share many pairs of levels, which make the shortest loops.
        assert np.quantile(off, 0.9) < 0.03
        assert np.max(off) < (0.15 if name == "third_factor" else 0.05)


@pytest.mark.parametrize(
    ("family", "inflated"), [("poisson", False), ("nb1", False), ("nb2", True), ("olre", False)]
)
def test_the_gradient_is_that_of_the_approximate_likelihood(family, inflated):
    problem = make_problem(family, "independent", inflated)
    row = np.arange(len(problem.y))
    line = np.column_stack([np.ones(len(row)), problem.x])
    factors = [
        Factor(row % 5, line, [[[0.6, 0], [-0.2, 0.35]]]),
        intercept(row % 4, 0.5, role=int(inflated)),
        intercept(row % 3, 0.4),
    ]
    problem = replace(problem, factors=factors)
    rows, settings, step = problem.rows(), problem.settings(group_nodes=1), 1e-5

    def at(change):
        return _core.loglik(rows, settings, problem.theta + change, 1)

    with solver("iterative"):
        gradient = _core.derivatives(rows, settings, problem.theta, 1)[1]
        differences = [at(h) - at(-h) for h in step * np.eye(len(problem.theta))]
    np.testing.assert_allclose(gradient, np.array(differences) / (2 * step), atol=1e-6)


def test_twenty_thousand_levels_each_way_on_any_number_of_threads():
    data = crossed_counts(crossings.at_random, 120_000, 20_000, mean=5)
    alone, shared = (cm.fit(CROSSED, data, family="poisson", threads=count) for count in (1, 3))
    assert alone.converged
    np.testing.assert_allclose(alone.sd, 0.5, atol=0.015)
    assert abs(alone.params["x"] - 0.3) < 3 * alone.bse["x"]
    assert shared.llf == alone.llf
    np.testing.assert_array_equal(shared.bse, alone.bse)


def test_checks_pass_on_counts_from_the_model():
    data = crossed_counts(crossings.at_random, 1500, 150)
    with solver("iterative"):
        checks = cm.fit(CROSSED, data, family="poisson").check(seed=0)
    assert len(checks.table) > 3
    assert checks.findings == ()


def test_new_pairs_beside_a_sparse_factor_are_predicted_exactly():
    data = crossed_counts(crossings.band, 5000, 1000)
    new_pairs = data.assign(b=data["b"].to_numpy()[::-1])
    with solver("direct"):
        exact = cm.fit(CROSSED, data, family="poisson").predict_interval(new_pairs)
    found = cm.fit(CROSSED, data, family="poisson").predict_interval(new_pairs)
    np.testing.assert_allclose(found, exact, rtol=1e-9)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_long_fit_can_be_interrupted_at_any_time():
    model = cm.Model(CROSSED, crossed_counts(crossings.at_random, 600_000, 100_000), threads=1)
    times = [time.process_time()]

    def note_the_time(*_):
        times.append(time.process_time())
        if times[-1] - times[0] > 1.5:
            signal.setitimer(signal.ITIMER_PROF, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGPROF, note_the_time)
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert np.diff(times).max() < 0.7
