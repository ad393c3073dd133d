"""Where a profile's signed root, sqrt(2 * the log-likelihood lost), marks a limit.

In large samples that is the normal's critical value. For an adjusted fit it is the value that
would give the exact interval in a balanced normal model with the same degrees of freedom.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import chdtri

from countmix.formula.parts import Role
from countmix.inference.components import Component
from countmix.inference.ratio_laws import dispersion_law
from countmix.model.degrees import Degrees, critical_value, ratio_from_wald, scarcest
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Floats


def coefficient_roots(fitted: Fitted, component: Component, alpha: float) -> Floats:
    """For each coefficient. Quasi-Poisson's deviance is scaled by its dispersion."""
    estimates, found = fitted.estimates, component.coefficients
    if not fitted.family.has_likelihood:
        return np.asarray(critical_value(alpha, found.df) * math.sqrt(estimates.scale))
    if component.role is Role.DISPERSION:
        inflation = dispersion_law(fitted, 1).inflation
        return np.full(len(found.names), critical_value(alpha) * math.sqrt(inflation))
    own = Degrees.of_whitened(estimates, component.root)
    df, inflation = np.where(
        np.isfinite(found.errors), own, np.c_[list(scarcest(estimates.strata))]
    )
    return np.sqrt(ratio_from_wald(critical_value(alpha, df) ** 2, df, inflation))


def variance_roots(fitted: Fitted, stratum: int, alpha: float) -> tuple[float, float]:
    """The signed roots of the lower and the upper limit of a variance in this stratum.

    With n units, the estimate of the stratum's total variance is the truth times x, where n x is
    chi-squared on the stratum's degrees of freedom. The loss is then n (x - 1 - log x) / 2. If the
    coefficients take many of the units, both limits can lie above the estimate.
    """
    units, df = fitted.estimates.strata[stratum]
    normal = float(critical_value(alpha))
    if math.isinf(units):
        return -normal, normal
    shares = chdtri(max(df, 1.0), [alpha / 2, 1 - alpha / 2]) / units
    lower, upper = np.sign(1 - shares) * np.sqrt(units * (shares - 1 - np.log(shares)))
    return float(lower), float(upper)
