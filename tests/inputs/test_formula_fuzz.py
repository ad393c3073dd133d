"""Whatever is typed as a formula, it fits or is refused with one of our errors."""

import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import countmix as cm
from support.simulate import simulate

DATA = simulate(60, g_sd=0.5, h_size=15, mean=3)
PIECES = [
    *("x1", "x2", "f", "g", "h", "row", "y", "0", "1", "2", "-1", "1e999", "."),
    *"+-*/:^|~(),`'{}[]% ",
    *("||", "**", "(1 | g)", "(x1 | h)", "(0 + f || g)", "(1 | h/g)", "| g)", "(1 |", "%in%"),
    *("C(", "log(", "I(", "offset(", "poly(", "bs(", "scale(", "np.", "df=", "lambda", "__class__"),
]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8), st.sampled_from(["", " ", " + "]))
def test_any_formula_fits_or_is_refused(pieces, joint):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        try:
            fit = cm.fit("y ~ " + joint.join(pieces), DATA, "poisson", method="laplace")
        except (cm.FormulaError, cm.DataError):
            return
    assert np.isfinite(fit.llf)
    assert fit.status in str(fit.summary())
