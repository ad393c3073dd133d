"""The linear predictors of encoded rows."""

import numpy as np

from countmix.data.arrays import Floats
from countmix.design import Grouping, Predictors
from countmix.estimation.estimates import Estimates
from countmix.estimation.layout import ThetaLayout

# For products with a probe, which are of order one when they are not rounding error. A dropped
# column may have been only nearly a combination of the others, so its tolerance is wider.
ALIAS_TOLERANCE = 1e-6
SEPARATION_TOLERANCE = 1e-9


def fixed_part(
    estimates: Estimates, layout: ThetaLayout, rows: Predictors, threads: int, *, new: bool
) -> Floats:
    """x beta + offset: -inf for a separated row, and NaN for a new one that cannot be estimated."""
    design = rows.design.core()
    eta = design.times(estimates.theta[layout.count], threads)
    if rows.offset is not None:
        eta += rows.offset
    if (separation := estimates.separation) is not None:
        if new:
            eta[np.abs(design.times(separation.probe, threads)) > SEPARATION_TOLERANCE] = np.nan
        eta[design.times(separation.direction, threads) < -SEPARATION_TOLERANCE] = -np.inf
    if new and estimates.alias_probe is not None:
        eta[np.abs(design.times(estimates.alias_probe, threads)) > ALIAS_TOLERANCE] = np.nan
    return eta


def zero_part(
    estimates: Estimates, layout: ThetaLayout, rows: Predictors, threads: int
) -> Floats | None:
    """The logit of a structural zero; None if there are none."""
    if rows.zero_design is None or estimates.no_extra_zeros:
        return None
    return rows.zero_design.core().times(estimates.theta[layout.zero], threads)


def cluster_part(grouping: Grouping, modes: Floats) -> Floats:
    """z b, with b the modes of each row's cluster, or 0 if it was not seen."""
    total = np.zeros(len(grouping.codes))
    for (z, _), by_level in zip(grouping.effects, modes.T, strict=True):
        b = np.append(by_level, 0.0)[grouping.codes]  # the code -1 picks the 0
        total += b if z is None else z * b
    return total


def cluster_variance(grouping: Grouping, factor: Floats) -> Floats | float:
    """The variance of z b over clusters, |z L|^2, which differs by row if there are slopes."""
    values = [1.0 if z is None else z for z, _ in grouping.effects]
    total: Floats | float = 0.0
    for column in factor.T:
        total += sum(z * entry for z, entry in zip(values, column, strict=True) if entry) ** 2
    return total
