"""Carries a series on to rows that lie beyond its last time, or before its first.

After h steps the effect is rho^h times the one at that end, plus an independent innovation with
the variance sd^2 (1 - rho^2h). So such a row is in the end's cluster, with rho^h as its value.
"""

from dataclasses import replace

import numpy as np

from countmix import _core
from countmix.formula.design import Grouping, Predictors
from countmix.formula.parts import Role
from countmix.model.theta_layout import FactorLayout, ThetaLayout
from countmix.tables.arrays import Floats


def carried_on(rows: Predictors, layout: ThetaLayout, theta: Floats) -> Predictors:
    if all(grouping.lags is None for grouping in rows.groupings):
        return rows
    pairs = zip(rows.groupings, layout.factors, strict=True)
    return replace(rows, groupings=tuple(_carried(*pair, theta) for pair in pairs))


def _carried(grouping: Grouping, part: FactorLayout, theta: Floats) -> Grouping:
    if grouping.lags is None:
        return grouping
    kept = np.nan_to_num(part.rho(theta)) ** grouping.lags
    innovations = part.sd(theta)[0] ** 2 * (1 - kept**2)
    return replace(grouping, effects=((kept, 0),), innovations=innovations)


def innovation_variance(rows: Predictors, role: Role) -> Floats | float:
    own = (grouping.innovations for grouping in rows.groupings if grouping.role is role)
    return sum(variances for variances in own if variances is not None)


def turned(rows: Predictors, layout: ThetaLayout, theta: Floats, direction: Floats) -> Predictors:
    """With the change of each rho^h along a direction of theta, and 0 for all other values."""
    groupings = []
    for grouping, part in zip(rows.groupings, layout.factors, strict=True):
        change = np.zeros(len(grouping.codes))
        if grouping.lags is not None and part.angle is not None:
            rho, lags = np.nan_to_num(part.rho(theta)), grouping.lags
            turn = _core.LARGEST_CORRELATION * np.cos(theta[part.angle]) * direction[part.angle]
            change = lags * rho ** np.maximum(lags - 1, 0) * turn
        groupings.append(replace(grouping, effects=tuple((change, t) for _, t in grouping.effects)))
    return replace(rows, groupings=tuple(groupings))
