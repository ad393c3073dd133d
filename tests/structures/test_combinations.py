"""Smooths and correlated effects beside each other, in every family and part."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import countmix as cm
from support import structures
from support.crossings import solver

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")

CONTEXT = {
    "W": structures.lattice(4, 4),
    "K": structures.tree_covariance(np.random.default_rng(0), 12),
}
MODELS = [
    ("y ~ s(x) + ar1(time | g) + (1 | g)", "olre", {}),
    ("y ~ x + bym(g, W) + ar1(time)", "nb2", {}),
    ("y ~ s(x, by=f) + known(species, K) + (1 | species)", "nb1", {}),
    ("y ~ x + ar1(time | g)", "genpoisson", {}),
    ("y ~ s(x) + bym(g, W)", "compois", {}),
    ("y ~ x + ar1(time | g)", "poisson", {"zero_inflation": "s(x)"}),
    ("y ~ s(x) + (1 | g)", "nb2", {"hurdle": "x + ar1(time)"}),
    ("y ~ x + known(species, K)", "nb2", {"dispersion": "s(x)"}),
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(5)
    rows = structures.series_frame(16, 15, sd=0.5, mean=6)
    tips = rng.integers(12, size=len(rows))
    shifts = rng.normal(0, 0.4, 12)[tips] + rows["g"] // 4 * 0.3 + 0.4 * np.sin(2 * rows["x"])
    shifts += 0.4 * np.sin(rows["time"] / 2)
    is_absent = rng.random(len(rows)) < 0.2 + 0.2 * np.sin(rows["time"] / 2)
    y = rng.poisson(4 * np.exp(rows["effect"] + shifts)) * ~is_absent
    return rows.assign(y=y, species=CONTEXT["K"].index[tips], f=np.where(tips % 2, "a", "b"))


@pytest.mark.parametrize(("formula", "family", "options"), MODELS, ids=[str(m) for m in MODELS])
def test_a_fit_reports_predicts_checks_and_survives_saving(
    frame, tmp_path, formula, family, options
):
    fit = cm.fit(formula, frame, family, context=CONTEXT, **options)
    assert fit.converged
    assert np.isfinite(fit.bse).all()
    assert fit.predict().sum() == pytest.approx(frame["y"].sum(), rel=0.1)
    assert np.mean(fit.simulate(50, seed=0)) == pytest.approx(frame["y"].mean(), rel=0.35)
    assert np.isfinite(fit.check().table["pvalue"]).any()
    later = frame.head(20).assign(time=frame["time"] + 8)
    limits = fit.predict_interval(later)
    assert (limits["lower"] < limits["mean"]).all()
    assert (limits["mean"] < limits["upper"]).all()
    fit.save(tmp_path / "fit.json")
    for copy in cm.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert str(copy.summary()) == str(fit.summary())
        assert copy.predict(later).to_numpy() == pytest.approx(limits["mean"].to_numpy())


@pytest.mark.parametrize("formula", [MODELS[0][0], MODELS[1][0]])
def test_the_bits_do_not_depend_on_the_threads(frame, formula):
    one, two = (cm.fit(formula, frame, "nb2", context=CONTEXT, threads=n) for n in (1, 2))
    assert (one.llf, one.bse.tolist()) == (two.llf, two.bse.tolist())


PIECES = ["s(", "ar1(", "bym(", "known(", ")", ")", "x", "time", "g", "W", "K", "species"]
PIECES += [",", "|", "+", ":", "0", "k=", "by=", "period=", "precision=", "levels=", "4", "f"]


@settings(max_examples=300)
@given(st.sampled_from(PIECES[:4]), st.lists(st.sampled_from(PIECES), max_size=6))
def test_any_term_is_understood_or_refused_in_our_words(frame, opening, pieces):
    try:
        model = cm.Model(f"y ~ {opening}{' '.join(pieces)})", frame, context=CONTEXT)
    except (cm.FormulaError, cm.DataError):
        return
    assert model.fit().nobs == len(frame)


@pytest.mark.parametrize("name", ["s", "ar1", "bym", "known"])
def test_a_function_of_the_user_s_keeps_its_name(frame, tmp_path, name):
    context = {name: lambda x, power: np.abs(x) ** power}
    fit = cm.fit(f"y ~ {name}(x, 2)", frame, context=context)
    assert fit.llf == pytest.approx(cm.fit("y ~ I(x**2)", frame).llf)
    fit.save(tmp_path / "fit.json")
    assert cm.load(tmp_path / "fit.json", context).predict(frame).equals(fit.predict(frame))


@pytest.mark.parametrize("method", ["auto", "laplace"])
@pytest.mark.parametrize("term", ["ar1(time)", "known(species, K)"])
def test_the_iterative_solver_agrees_with_the_direct_one(term, method):
    rng = np.random.default_rng(0)
    rows = structures.series_frame(1, 30).sample(3000, replace=True, random_state=0)
    a, b, tips = rng.integers([[200], [150], [12]], size=(3, len(rows)))
    shifts = sum(rng.normal(0, 0.4, 200)[codes] for codes in (a, b, tips))
    y = rng.poisson(np.exp(rows["effect"] + shifts))
    rows = rows.assign(y=y, a=a, b=b, species=CONTEXT["K"].index[tips])
    found = {}
    for name in ("direct", "iterative"):
        with solver(name):
            formula = f"y ~ x + (1 | a) + (1 | b) + {term}"
            found[name] = cm.fit(formula, rows, "poisson", method=method, context=CONTEXT).tidy()
    direct, iterative = found.values()
    assert (abs(iterative["estimate"] - direct["estimate"]) < 0.1 * direct["std_error"]).all()
    assert iterative["std_error"].to_numpy() == pytest.approx(direct["std_error"], rel=0.02)
