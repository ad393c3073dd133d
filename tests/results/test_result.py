"""The result's estimates, in the user's units and under their names."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

import countmix as cm
from support.modes import means_at_modes
from support.simulate import simulate

DOSE = "y ~ log(dose + 10)"


@pytest.fixture
def sloped():
    return simulate(600, row_sd=0.3, g_sd=0.6, slope_sd=0.4, g_size=15, mean=4)


def test_wald_statistics(salmonella):
    fit = cm.fit(DOSE, salmonella)
    assert_allclose(np.sqrt(np.diag(fit.cov_params())), fit.bse)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(fit.params / fit.bse), fit.df))
    assert_allclose(fit.conf_int(0.1).T, stats.t.interval(0.9, fit.df, fit.params, fit.bse))
    ratios = fit.rate_ratios(0.1)
    assert list(ratios) == [
        "rate_ratio",
        "lower",
        "upper",
        "pvalue",
        "mean_ratio",
        "mean_lower",
        "mean_upper",
    ]
    assert_allclose(np.log(ratios[["lower", "upper"]]), fit.conf_int(0.1))
    assert_allclose(np.log(ratios["rate_ratio"]), fit.params)
    assert (fit.nobs, fit.df_resid) == (18, 16)
    assert_allclose([fit.aic, fit.bic], -2 * fit.llf + 3 * np.array([2, np.log(18)]))


@pytest.mark.parametrize(
    ("family", "variance"),
    [
        ("poisson", lambda m, fit: m),
        ("olre", lambda m, fit: m + m**2 * np.expm1(fit.sd["olre"] ** 2)),
        ("nb2", lambda m, fit: m + fit.dispersion * m**2),
        ("nb1", lambda m, fit: m * (1 + fit.dispersion)),
        ("genpoisson", lambda m, fit: m * (1 + fit.dispersion * m) ** 2),
    ],
)
def test_pearson_uses_the_family_variance(epil, family, variance):
    fit = cm.fit("y ~ lbase + (1 | subject)", epil, family)
    m = means_at_modes(fit, epil)
    assert_allclose(fit.pearson_chi2, ((epil.y - m) ** 2 / variance(m, fit)).sum())
    assert (fit.dispersion is None) == (family in ("poisson", "olre"))


def test_quasi_poisson_scales_the_poisson_fit(salmonella):
    poisson, quasi = (cm.fit(DOSE, salmonella, name) for name in ("poisson", "quasipoisson"))
    assert quasi.dispersion == pytest.approx(4.0989, abs=1e-4)
    assert_series_equal(quasi.params, poisson.params)
    assert_allclose(quasi.cov_params(), poisson.cov_params() * quasi.dispersion)
    assert_allclose(quasi.pvalues, 2 * stats.t.sf(abs(quasi.params / quasi.bse), 16))
    assert np.isnan([quasi.llf, quasi.aic, quasi.bic]).all()


def test_weights_count_as_rows(salmonella):
    weights = 1 + np.arange(18) % 3
    weighted = cm.fit(DOSE, salmonella, freq_weights=weights)
    repeated = cm.fit(DOSE, salmonella.loc[salmonella.index.repeat(weights)])
    for name in ("nobs", "df_resid", "bic", "pearson_chi2", "deviance", "bse", "sd"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-5)


def test_a_fit_cannot_be_changed(epil):
    fit = cm.fit("y ~ lbase + (1 | subject)", epil, zero_inflation="1")
    before = str(fit.summary()), fit.fittedvalues.to_list()
    series = [fit.params, fit.bse, fit.sd, fit.zero_params, fit.fittedvalues]
    for values in (*series, fit.random_effects["subject"], fit.corr["subject"]):
        values.iloc[:] = 7.0
    with pytest.raises(AttributeError):
        fit.params = None
    assert (str(fit.summary()), fit.fittedvalues.to_list()) == before


def test_pickle(sloped):
    model = cm.Model("y ~ scale(x1) + f + (1 + x1 | g)", sloped, "nb2", method="laplace")
    fit = model.fit()
    expected = fit.predict(sloped[:5])
    for copy in (pickle.loads(pickle.dumps(fit)), pickle.loads(pickle.dumps(model)).fit()):
        assert_series_equal(copy.predict(sloped[:5]), expected)
        assert str(copy.summary()) == str(fit.summary())


def test_random_effects_are_in_the_users_units(sloped):
    formula = "y ~ x1 + (1 + x1 | g)"
    fit = cm.fit(formula, sloped, "poisson")
    moved = cm.fit(formula, sloped.assign(x1=10 * sloped.x1 + 30), "poisson")
    change = np.array([[1, -3], [0, 0.1]])

    def covariance(fit):
        return np.outer(fit.sd, fit.sd) * fit.corr["g"].to_numpy()

    assert list(fit.sd.index) == ["g", "g: x1"]
    assert_allclose(covariance(moved), change @ covariance(fit) @ change.T, rtol=1e-4)
    modes, moved_modes = (f.random_effects["g"][["Intercept", "x1"]] for f in (fit, moved))
    assert_allclose(moved_modes, modes @ change.T, atol=1e-4)


def test_modes_and_their_errors_solve_the_penalised_equations(sloped):
    fit = cm.fit("y ~ x1 + (1 + x1 | g)", sloped, "poisson")
    precision = np.linalg.inv(np.outer(fit.sd, fit.sd) * fit.corr["g"])
    for label in (0, 7):
        rows = sloped[sloped.g == label]
        z, m = np.column_stack([np.ones(len(rows)), rows.x1]), means_at_modes(fit, rows).values
        mode, errors = np.split(fit.random_effects["g"].loc[label].to_numpy(), 2)
        assert_allclose(z.T @ (rows.y - m), precision @ mode, atol=1e-5)
        assert_allclose(errors**2, np.linalg.inv(z.T * m @ z + precision).diagonal(), rtol=1e-5)


@pytest.mark.parametrize("family", ["olre", "nb2"])
@pytest.mark.parametrize("random", ["", "+ (1 + x1 | g)", "+ (x1 || g)", "+ (1 | g) + (1 | k)"])
def test_loglike_takes_what_the_result_gives(sloped, family, random):
    data = sloped.assign(x1=sloped.x1 * 3 + 2)
    model = cm.Model(f"y ~ x1 {random}", data, family, zero_inflation="1", method="laplace")
    fit = model.fit()
    rest = {"dispersion": fit.dispersion, "corr": fit.corr, "zero_params": fit.zero_params}
    assert model.loglike(fit.params[::-1], fit.sd[::-1], **rest) == pytest.approx(fit.llf, abs=1e-6)
    assert model.loglike(fit.params + 0.1, fit.sd.to_numpy(), **rest) < fit.llf


def test_tidy_errors_invert_the_curvature_of_loglike(epil):
    model = cm.Model("y ~ 1 + (1 | subject)", epil, inference="asymptotic")
    tidy = model.fit().tidy()
    assert list(tidy.component) == ["count", "sd", "sd"]
    assert list(tidy.term) == ["Intercept", "olre", "subject"]

    def at(step):
        point = tidy.estimate.to_numpy() + step
        return model.loglike(point[:1], point[1:])

    h = 0.004
    steps = h * np.eye(3)
    second = [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]
    covariance = np.linalg.inv(-np.array(second) / (4 * h**2))
    assert_allclose(tidy.std_error, np.sqrt(covariance.diagonal()), rtol=5e-3)


def test_another_response_and_arrays(epil):
    expected = cm.fit("base ~ V4 + (1 | period)", epil, "nb2")
    refit = cm.Model("y ~ V4 + (1 | period)", epil, "nb2").fit(y=epil.base)
    assert_frame_equal(refit.tidy(), expected.tidy())
    X = pd.DataFrame({"Intercept": 1.0, "V4": epil.V4})
    from_arrays = cm.Model.from_arrays(epil.base, X, {"period": epil.period}, family="nb2").fit()
    assert_frame_equal(from_arrays.tidy(), expected.tidy(), atol=1e-6)


def test_an_intercept_per_row_is_the_row_effect(salmonella):
    fit = cm.fit(DOSE + " + (1 | id)", salmonella.assign(id=range(18)), "poisson")
    assert fit.family == "olre"
    assert_series_equal(fit.sd, cm.fit(DOSE, salmonella).sd)


def test_import_stays_light():
    code = "import countmix, sys; print(*sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"scipy.stats", "matplotlib", "tqdm", "dask"} & set(found.stdout.split())
