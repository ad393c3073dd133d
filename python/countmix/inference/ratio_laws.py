"""The laws of likelihood ratios for coefficients. Each is chi-squared for an asymptotic fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from countmix.model.coefficients import reported_values
from countmix.model.degrees import JointLaw, scarcest
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Flags


def finite_entries(fitted: Fitted) -> Flags:
    """Over theta: those with a finite estimate, even if dropped columns changed its meaning."""
    unconfounded = replace(fitted, estimates=replace(fitted.estimates, confounded=None))
    return np.isfinite(reported_values(unconfounded))


def ratio_law(fitted: Fitted, weights: Any) -> JointLaw:
    """For the hypothesis that `weights @ theta` is 0. They may be dense or sparse."""
    size, involved = weights.shape[0], np.asarray(abs(weights).sum(axis=0)).ravel() > 0
    if not involved[: fitted.layout.first_of_spread].any():
        return dispersion_law(fitted, size)
    if finite_entries(fitted)[involved].all():
        law = JointLaw.of(fitted.estimates, weights)
        if not math.isnan(law.df):
            return law
    return scarcest_law(fitted, size)


def scarcest_law(fitted: Fitted, size: int) -> JointLaw:
    """For coefficients without a finite estimate."""
    df, inflation = scarcest(fitted.estimates.strata)
    return JointLaw.on(size, float(df), float(inflation))


def dispersion_law(fitted: Fitted, size: int) -> JointLaw:
    """The likelihood counts every row towards a dispersion, where only the residual degrees of
    freedom inform it. The ratio is scaled down by as much, as in Bartlett's test."""
    return JointLaw(size, inflation=float(scarcest(fitted.estimates.strata[:1])[1]))
