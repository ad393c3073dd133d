"""Wald tests of linear combinations of one part's coefficients."""

from __future__ import annotations

import numpy as np
import pandas as pd

from countmix.formula.parts import Role
from countmix.inference.components import Component
from countmix.model.coefficients import Coefficients
from countmix.model.degrees import Degrees
from countmix.model.fitted import Fitted
from countmix.model.probes import ALIAS_TOLERANCE, SEPARATION_TOLERANCE
from countmix.tables.arrays import Flags, Floats

# The name of exp(estimate) in each part.
RATIOS = {Role.COUNT: "rate_ratio", Role.ZERO: "odds_ratio", Role.DISPERSION: "dispersion_ratio"}


def contrasts(
    fitted: Fitted,
    component: Component,
    labels: list[str],
    weights: Floats,
    constants: Floats,
    alpha: float,
) -> pd.DataFrame:
    """`weights @ coefficients + constants`, tested against 0."""
    place = component.place
    # Theta is finite even where a coefficient is not, so that infinite ones can cancel.
    coefficients = component.coefficients.values if place is None else fitted.estimates.theta[place]
    values = weights @ coefficients + constants
    errors = np.linalg.norm(np.asarray(weights @ component.root), axis=1)
    unknown = ~_estimable(fitted, component, weights)
    values[unknown] = errors[unknown] = np.nan
    found = Coefficients(tuple(labels), values, errors, _df(fitted, component, weights))
    return pd.DataFrame(contrast_columns(found, component.role, alpha), index=labels)


def contrast_columns(found: Coefficients, role: Role, alpha: float) -> dict[str, Floats]:
    lower, upper = found.interval(alpha)
    with np.errstate(over="ignore"):
        columns = {
            "estimate": found.values,
            "std_error": found.errors,
            "statistic": found.statistics,
            "pvalue": found.pvalues,
            "lower": lower,
            "upper": upper,
            RATIOS[role]: np.exp(found.values),
            "ratio_lower": np.exp(lower),
            "ratio_upper": np.exp(upper),
        }
    return columns if found.df is None else {**columns, "df": found.reported_df}


def _df(fitted: Fitted, component: Component, weights: Floats) -> Floats | None:
    own = component.coefficients.df
    if own is None or component.place is None:
        return None if own is None else np.repeat(own, len(weights))
    over_theta = np.zeros((len(weights), fitted.layout.size))
    over_theta[:, component.place] = weights
    return Degrees.of(fitted.estimates, over_theta).df


def _estimable(fitted: Fitted, component: Component, weights: Floats) -> Flags:
    estimates, role = fitted.estimates, component.role
    if component.place is None or role in estimates.vanished:
        return np.full(len(weights), np.isfinite(component.coefficients.values).all())
    probes = [(estimates.alias_probes.get(role), ALIAS_TOLERANCE)]
    if role is Role.COUNT and estimates.separation is not None:
        probes.append((estimates.separation.probe, SEPARATION_TOLERANCE))
    estimable: Flags = np.abs(weights) @ estimates.runaway[component.place] == 0
    for probe, tolerance in probes:
        if probe is not None:  # the weights have any scale, so judge by how far the terms cancel
            estimable &= np.abs(weights @ probe) <= tolerance * (np.abs(weights) @ np.abs(probe))
    return estimable
