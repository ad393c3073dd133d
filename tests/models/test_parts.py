"""Hurdles, truncation, dispersion formulas and underdispersion, through every entry point."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit

import countmix as cm
from support.sources import fit_both, use_small_batches, write_files


def traps(rows=480):
    """Counts whose level, spread and share of zeros each have predictors."""
    rng = np.random.default_rng(3)
    x, pond = rng.normal(size=rows), np.arange(rows) % 24
    f, days = rng.choice(["a", "b", "c"], rows), rng.uniform(0.5, 2, rows)
    shape = np.where(f == "b", 1.0, 3.0)
    mean = np.exp(1.4 + 0.3 * x + rng.normal(0, 0.3, 24)[pond])
    seen = rng.random(rows) > expit(-1 + 0.5 * x + rng.normal(0, 1, 24)[pond])
    y = seen * rng.poisson(mean * rng.gamma(shape, 1 / shape))
    return pd.DataFrame({"y": y, "x": x, "f": f, "days": days, "pond": pond, "id": range(rows)})


DATA = traps()
POSITIVE = DATA[DATA.y > 0].reset_index(drop=True)
MODELS = [
    ("x", {"family": "nb2", "dispersion": "f"}),
    ("x", {"family": "nb1", "dispersion": "x + offset(log(days))", "zero_inflation": "1"}),
    ("x", {"family": "olre", "dispersion": "f"}),
    ("x + (1 | id)", {"family": "poisson", "dispersion": "f"}),
    ("x", {"family": "olre", "dispersion": "1"}),
    ("x + f", {"family": "nb2", "hurdle": "x + offset(log(days))"}),
    ("x + (1 | pond)", {"family": "poisson", "hurdle": "1"}),
    ("x", {"family": "nb2", "truncated": True, "dispersion": "f"}),
    ("x", {"family": "olre", "truncated": True}),
    ("x", {"family": "compois", "truncated": True}),
    ("x", {"family": "compois", "dispersion": "f", "zero_inflation": "1"}),
]


def data_for(options):
    return POSITIVE if options.get("truncated") else DATA


@pytest.mark.parametrize(("terms", "options"), MODELS, ids=str)
def test_every_entry_point_gives_the_same_fit(terms, options, tmp_path):
    data, formula = data_for(options), f"y ~ {terms}"
    fit = cm.fit(formula, data, **options)
    assert fit.status == "converged"

    others = {"zero_params": fit.zero_params, "dispersion_params": fit.dispersion_params}
    model = cm.Model(formula, data, **options)
    assert_allclose(model.loglike(fit.params, fit.sd, fit.dispersion, **others), fit.llf)

    many = cm.fit_many(f"~ {terms}", data, data[["y"]], **options)
    for name in ("params", "sd", "zero_params", "dispersion_params"):
        expected = getattr(fit, name)
        expected = {} if expected is None else expected.to_dict()
        assert getattr(many, name).loc["y"].to_dict() == pytest.approx(expected, abs=1e-6)
    tested = fit.tidy().dropna(subset="pvalue")
    assert many.tidy().component.tolist() == tested.component.tolist()

    fit.save(tmp_path / "fit.json")
    loaded = cm.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.predict(data).equals(fit.predict(data))


@pytest.mark.parametrize(("terms", "options"), MODELS, ids=str)
def test_batches_give_the_fit_in_memory(terms, options, tmp_path, monkeypatch):
    use_small_batches(monkeypatch)
    data = data_for(options)
    fit_both(f"y ~ {terms}", write_files(data, tmp_path), data, **options)


def test_the_likelihood_of_three_parts_is_the_written_one():
    model = cm.Model("y ~ x", DATA, "nb2", hurdle="x + offset(days)", dispersion="x")
    found = model.loglike([1.2, 0.3], zero_params=[-2, 0.4], dispersion_params=[-1, 0.2])
    mean, alpha = np.exp(1.2 + 0.3 * DATA.x), np.exp(-1 + 0.2 * DATA.x)
    zero = expit(-2 + 0.4 * DATA.x + DATA.days)
    counts = stats.nbinom(1 / alpha, 1 / (1 + alpha * mean))
    chances = np.where(DATA.y == 0, zero, (1 - zero) * counts.pmf(DATA.y) / counts.sf(0))
    assert_allclose(found, np.log(chances).sum())


def test_a_hurdle_is_a_logit_beside_a_truncated_fit():
    hurdle = cm.fit("y ~ x", DATA, "nb2", hurdle="0 + f")
    assert_allclose(hurdle.params, cm.fit("y ~ x", POSITIVE, "nb2", truncated=True).params, 1e-5)
    assert_allclose(expit(hurdle.zero_params), (DATA.y == 0).groupby(DATA.f).mean(), 1e-5)
    assert "with a hurdle" in str(hurdle.summary())


def test_a_model_from_arrays_takes_the_same_parts():
    options = {"family": "nb2", "hurdle": "x", "dispersion": "x"}
    found = cm.Model.from_arrays(DATA.y, DATA[["x"]].assign(one=1.0), **options).fit()
    assert_allclose(found.llf, cm.fit("y ~ x", DATA, **options).llf)


@pytest.mark.parametrize("family", ["olre", "nb2", "compois"])
def test_a_dispersion_for_each_level_is_that_of_separate_fits(family):
    fit = cm.fit("y ~ 0 + f", POSITIVE, family, dispersion="0 + f")
    assert fit.dispersion is None
    assert fit.sd.empty
    for level, rows in POSITIVE.groupby("f"):
        own = cm.fit("y ~ 1", rows, family, dispersion="1")
        shared = own.sd["olre"] if family == "olre" else own.dispersion
        assert own.dispersion_params.to_dict() == {"Intercept": pytest.approx(np.log(shared))}
        assert_allclose(np.exp(fit.dispersion_params[f"f[{level}]"]), shared, 1e-4)


def test_a_constant_dispersion_formula_changes_nothing_else():
    plain, constant = (cm.fit("y ~ x", DATA, "nb2", dispersion=d) for d in (None, "~ 1"))
    assert plain.dispersion_params is None
    assert plain.tidy().equals(constant.tidy())
    model = cm.Model("y ~ x", DATA, "nb2", dispersion="1")
    given = {"dispersion_params": constant.dispersion_params}
    assert_allclose(model.loglike(plain.params, **given), plain.llf)
    with pytest.raises(ValueError, match="disagree"):
        model.loglike(plain.params, dispersion=9, **given)


def test_compois_reports_underdispersion_as_phi_below_one():
    y = np.random.default_rng(0).binomial(40, 0.6, 2000)
    fit = cm.fit("y ~ 1", {"y": y}, "compois")
    assert fit.dispersion == pytest.approx(y.var() / y.mean(), rel=0.05)
    lower, upper = fit.dispersion_conf_int()
    assert_allclose(fit.tidy().std_error.iloc[-1], (upper - lower) / (2 * 1.96), 0.01)
    assert cm.lr_test(cm.fit("y ~ 1", {"y": y}, "poisson"), fit).mixture == {1: 1.0}


def test_compois_names_its_geometric_boundary():
    fit = cm.fit("y ~ 1", {"y": [0] * 30 + [1, 2, 40, 90]}, "compois")
    assert (fit.status, fit.dispersion) == ("boundary", np.inf)
    assert "geometric" in fit.notes[0]


@pytest.mark.parametrize("part", ["zero_inflation", "hurdle"])
def test_effects_of_the_zero_part_have_their_own_names(part, tmp_path):
    fit = cm.fit("y ~ x + (1 | pond)", DATA, "poisson", **{part: "x + (1 | pond)"})
    assert list(fit.sd.index) == list(fit.random_effects) == ["pond", "zero: pond"]
    assert fit.sd["zero: pond"] > 0.5
    zeros = (DATA.y == 0).groupby(DATA.pond).mean()
    assert fit.random_effects["zero: pond"].Intercept.corr(zeros) > 0.9
    fit.save(tmp_path / "fit.json")
    assert str(cm.load(tmp_path / "fit.json").summary()) == str(fit.summary())


def test_compare_gives_the_dispersion_to_the_families_that_have_one():
    table = cm.compare("y ~ x", DATA, families=["poisson", "nb2"], hurdle="1", dispersion="f")
    assert list(table.index) == ["nb2, hurdle ~ 1, dispersion ~ f", "poisson, hurdle ~ 1"]
    assert_allclose(table.aic.iloc[1], cm.fit("y ~ x", DATA, "poisson", hurdle="1").aic)
    with pytest.raises(ValueError, match="dispersion would be ignored"):
        cm.compare("y ~ x", DATA, families=["poisson"], dispersion="f")


def test_nesting_looks_at_every_part():
    def nb2(**options):
        return cm.fit("y ~ x", DATA, "nb2", **options)

    assert cm.lr_test(nb2(), nb2(dispersion="f")).mixture == {2: 1.0}
    for smaller, larger in [
        ({"dispersion": "x"}, {"dispersion": "f"}),
        ({}, {"dispersion": "0 + x + days"}),
        ({}, {"hurdle": "1"}),
        ({"hurdle": "offset(x)"}, {"hurdle": "f"}),
    ]:
        with pytest.raises(ValueError, match="not nested"):
            cm.lr_test(nb2(**smaller), nb2(**larger))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truncated": True}, "y is zero in .* zeros cannot be observed"),
        ({"truncated": "yes"}, "True or False"),
        ({"hurdle": True}, "hurdle is a right-hand side"),
        ({"dispersion": 0.5}, "dispersion is a right-hand side"),
        ({"hurdle": "1", "zero_inflation": "1"}, "zero_inflation and hurdle cannot"),
        ({"hurdle": "1", "truncated": True}, "hurdle and truncated cannot"),
        ({"zero_inflation": "1", "truncated": True}, "zero_inflation and truncated cannot"),
        ({"hurdle": "1", "family": "quasipoisson"}, "no likelihood"),
        ({"dispersion": "1", "family": "quasipoisson"}, "no likelihood"),
        ({"dispersion": "f", "family": "poisson"}, "no dispersion parameter"),
        ({"dispersion": "(1 | pond)"}, "no random terms"),
        ({"hurdle": "(x | pond)"}, "no random slopes"),
        ({"zero_inflation": "(0 + x | pond)"}, "no random slopes"),
        ({"hurdle": "(1 | id)"}, "one level per row"),
        ({"hurdle": "0"}, "needs an intercept or a predictor"),
        ({"dispersion": "y ~ x"}, "no response"),
        ({"dispersion": "x - dayz"}, "dayz"),
        ({"hurdle": "offset(log(pond))"}, "infinite or undefined"),
    ],
    ids=str,
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        cm.fit("y ~ x", DATA, **options)


def test_zeros_are_refused_under_truncation_wherever_counts_arrive(tmp_path):
    for refused in (
        lambda: cm.Model("~ x", DATA, truncated=True).fit(DATA.y),
        lambda: cm.fit("y ~ x", write_files(DATA, tmp_path), truncated=True),
        lambda: cm.fit_many("~ x", DATA, DATA[["y"]], truncated=True),
        lambda: cm.fit_many("~ x", DATA, sparse.csc_matrix(DATA[["y"]]), truncated=True),
    ):
        with pytest.raises(cm.DataError, match="zeros cannot be observed"):
            refused()
    with pytest.warns(cm.FitWarning, match="missing values"):
        many = cm.fit_many("~ x", DATA, DATA[["y"]].replace(0, np.nan), truncated=True)
    assert_allclose(many.llf, cm.fit("y ~ x", POSITIVE, truncated=True).llf)


def fit_with_warning(message, formula, data, **options):
    """Also checks that `fit_many` reads the core's flags in the same way."""
    with pytest.warns(cm.FitWarning) as caught:
        fit = cm.fit(formula, data, **options)
    assert message in " ".join(str(warning.message) for warning in caught)
    with pytest.warns(cm.FitWarning):
        many = cm.fit_many(formula[2:], data, data[["y"]], **options)
    assert_allclose(many.params.loc["y"], fit.params, atol=1e-6)
    return fit


def test_a_level_of_ones_is_separated_under_truncation():
    data = POSITIVE.assign(y=POSITIVE.y.where(POSITIVE.f != "c", 1))
    options = {"family": "poisson", "truncated": True}
    fit = fit_with_warning("every positive count is 1", "y ~ x + f", data, **options)
    assert (fit.status, fit.params["f[T.c]"]) == ("separation", -np.inf)
    assert_allclose(
        fit.params[:3], cm.fit("y ~ x + f", data[data.f != "c"], **options).params, 1e-4
    )


def test_a_level_of_zeros_informs_only_the_hurdle():
    data = DATA.assign(y=DATA.y.where(DATA.f != "c", 0))
    fit = fit_with_warning("among the positive counts", "y ~ f", data, family="nb2", hurdle="f")
    assert np.isnan(fit.params["f[T.c]"])
    assert fit.zero_params["f[T.c]"] == np.inf


def test_the_logarithmic_series_is_a_limit_of_truncated_nb2():
    data = pd.DataFrame({"y": [1] * 60 + [2] * 6 + [3, 5, 40, 150]})
    fit = fit_with_warning("to infinity", "y ~ 1", data, family="nb2", truncated=True)
    assert (fit.params["Intercept"], fit.dispersion) == (-np.inf, np.inf)
    assert "inf" in str(fit.summary())


def test_a_level_without_excess_variance_is_a_boundary():
    steady = POSITIVE.assign(y=POSITIVE.y.where(POSITIVE.f != "c", 3 + POSITIVE.id % 2))
    fit = cm.fit("y ~ f", steady, "nb2", dispersion="f")
    assert (fit.status, fit.dispersion_params["f[T.c]"]) == ("boundary", -np.inf)
    assert "for some rows" in fit.notes[0]
    data = steady.assign(y=3 + steady.id % 2)
    fit = cm.fit("y ~ f", data, "nb2", dispersion="f")
    assert_allclose(fit.dispersion_params, [-np.inf, np.nan, np.nan])
    assert "this is the Poisson fit" in fit.notes[0]
    model = cm.Model("y ~ f", data, "nb2", dispersion="f")
    assert_allclose(model.loglike(fit.params, dispersion_params=fit.dispersion_params), fit.llf)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dispersion": "y"}, "also among the predictors of dispersion"),
        ({"hurdle": "x + y"}, "also among the predictors of hurdle"),
        ({"dispersion": 0.5}, "cannot be fixed"),
        ({"family": "truncated_nbinom2"}, "Add truncated=True"),
    ],
)
def test_habits_from_elsewhere_get_a_pointer(options, message):
    with pytest.raises(ValueError, match=message):
        cm.fit("y ~ x", DATA, **options)
