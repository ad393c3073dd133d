"""Wald tests of whole terms and of linear combinations of one part's coefficients."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from scipy.special import chdtrc, fdtrc

from countmix.formula.parts import Role
from countmix.inference.components import Component
from countmix.model.coefficients import Coefficients
from countmix.model.fitted import Fitted
from countmix.model.probes import ALIAS_TOLERANCE, SEPARATION_TOLERANCE
from countmix.model.roots import split_lone_columns
from countmix.tables.arrays import Flags, Floats

RANK_TOLERANCE = 1e-10
WIDE = 50  # a term's coefficients, past which a dense solve is the slower way
# The name of exp(estimate) in each part.
RATIOS = {Role.COUNT: "rate_ratio", Role.ZERO: "odds_ratio", Role.DISPERSION: "dispersion_ratio"}


def term_tests(fitted: Fitted) -> pd.DataFrame:
    """For each term of each part, the test that all its coefficients are 0, with the rest kept."""
    rows = dict(row for role in fitted.encoding.parts for row in _part_tests(fitted, role))
    return pd.DataFrame(list(rows.values()), list(rows), ["statistic", "df", "pvalue"])


def _part_tests(fitted: Fitted, role: Role) -> Iterator[tuple[str, tuple[Any, ...]]]:
    component = Component.of(_for_term_tests(fitted, role), role)
    found, root = component.coefficients, component.root
    dropped = fitted.estimates.aliased[fitted.layout.places[role]]
    for term, span in fitted.encoding.parts[role].terms.items():
        places = [j for j in span if not dropped[j]]
        df, errors = len(places), found.errors[places]
        chi2 = np.nan
        if df and np.all(errors > 0):
            chi2 = _squared_distance(found.values[places] / errors, root[places], errors)
        if found.df is None:
            yield role.qualified(term), (chi2, df, chdtrc(df, chi2))
        else:
            ratio = chi2 / max(df, 1)
            yield role.qualified(term), (ratio, df, fdtrc(df, found.df, ratio))


def _for_term_tests(fitted: Fitted, role: Role) -> Fitted:
    """The last confounded term can still be tested: its kept columns span all that it adds."""
    if fitted.estimates.confounded is None:
        return fitted
    confounded = fitted.estimates.confounded.copy()
    in_part = confounded[fitted.layout.places[role]]  # a view
    for span in reversed(list(fitted.encoding.parts[role].terms.values())):
        if in_part[span].any():
            in_part[span] = False
            break
    return replace(fitted, estimates=replace(fitted.estimates, confounded=confounded))


def _squared_distance(z: Floats, root: csr_matrix[np.float64], errors: Floats) -> float:
    """z' C^-1 z for the correlations C; NaN if singular, as with fewer clusters than entries."""
    if len(z) > WIDE:  # if R R' = diag(d) + B B', it is what a ridge regression on B leaves
        diagonal, border = split_lone_columns(root.tocsc(), np.ones(len(z), dtype=bool))
        if np.all(diagonal > RANK_TOLERANCE * errors**2):
            scale, width = diagonal**-0.5, border.shape[1]
            ridge = np.vstack([border.toarray() * scale[:, None], np.eye(width)])
            target = np.append(z * errors * scale, np.zeros(width))
            return float(np.sum((target - ridge @ np.linalg.lstsq(ridge, target)[0]) ** 2))
    unit_root = root.toarray() / errors[:, None]
    solution, _, rank, _ = np.linalg.lstsq(unit_root, z, rcond=RANK_TOLERANCE)
    return float(solution @ solution) if rank == len(z) else np.nan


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
    found = Coefficients(tuple(labels), values, errors, fitted.wald_df)
    lower, upper = found.interval(alpha)
    with np.errstate(over="ignore"):
        columns = {
            "estimate": values,
            "std_error": errors,
            "statistic": found.statistics,
            "pvalue": found.pvalues,
            "lower": lower,
            "upper": upper,
            RATIOS[component.role]: np.exp(values),
            "ratio_lower": np.exp(lower),
            "ratio_upper": np.exp(upper),
        }
    return pd.DataFrame(columns, index=labels)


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
