"""Separation, against a linear programme and against the limit of the likelihood."""

import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize_scalar

import countmix as cm
from support.densities import log_pmf


def separated_rows(X, y):
    """Maximises slacks s in [0, 1], where X c + s <= 0 at zeros and X c = 0 elsewhere."""
    zero, columns = y == 0, X.shape[1]
    count = zero.sum()
    solution = linprog(
        np.append(np.zeros(columns), -np.ones(count)),
        A_ub=np.hstack([X[zero], np.eye(count)]),
        b_ub=np.zeros(count),
        A_eq=np.hstack([X[~zero], np.zeros((len(y) - count, count))]),
        b_eq=np.zeros(len(y) - count),
        bounds=[(None, None)] * columns + [(0, 1)] * count,
    )
    return np.flatnonzero(zero)[solution.x[columns:] > 0.5]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(2, 7), st.booleans())
def test_exactly_the_separated_rows_are_fitted_as_zero(seed, columns, continuous):
    rng = np.random.default_rng(seed)
    rows = columns + rng.integers(2, 25)
    X = rng.choice([-1.0, 0, 0, 0, 1, 1, 2], (rows, columns))
    X *= rng.lognormal(size=X.shape) if continuous else 1
    X[:, 0] = 1
    y = rng.poisson(3, rows) * (rng.random(rows) < columns / rows)
    assume(y.any() and not y.all())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        fit = cm.Model.from_arrays(
            y, X * 10.0 ** rng.integers(-4, 5, columns), family="poisson"
        ).fit()
    expected = separated_rows(X, y)
    assert fit.status == ("separation" if len(expected) else "converged")
    assert np.flatnonzero(fit.predict(scale="link") == -np.inf).tolist() == expected.tolist()


def test_generalized_poisson_means_that_run_to_infinity():
    """At the limit zeros have mean 0, the next row its own count, and the rest no finite mean."""
    y = np.array([0, 0, 0, 0, 0, 40, 900, 1, 300, 2, 1, 1])
    data = {"y": y, "x": np.arange(12.0)}
    with pytest.warns(cm.FitWarning, match="as good as infinite.*Intercept, x"):
        fit = cm.fit("y ~ x", data, "genpoisson")
    eta = np.append(np.log(40), np.full(6, 100))
    limit = minimize_scalar(
        lambda phi: -log_pmf("genpoisson", phi, y[5:], eta).sum(), bounds=(0.01, 10)
    )
    assert fit.status == "separation"
    assert (fit.llf, fit.dispersion) == pytest.approx((-limit.fun, limit.x), abs=1e-4)
    assert fit.params.isna().all()
    assert fit.pvalues.isna().all()
    with pytest.raises(ValueError, match="NaN for columns that are not collinear"):
        cm.Model("y ~ x", data, "genpoisson").loglike(fit.params, dispersion=fit.dispersion)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        many = cm.fit_many("~ x", data, y[:, None], family="genpoisson")
    assert many.status.tolist() == ["separation"]
    assert many.params.isna().all(axis=None)
