"""The linear predictors of encoded rows."""

from collections.abc import Sequence

import numpy as np

from countmix import _core
from countmix.formula.design import Grouping, Predictors, Sample
from countmix.model.estimates import Estimates
from countmix.model.findings import ClusterMeans
from countmix.model.probes import ALIAS_TOLERANCE, SEPARATION_TOLERANCE, separated_rows
from countmix.model.theta_layout import ThetaLayout
from countmix.tables.arrays import Floats


def fixed_part(estimates: Estimates, layout: ThetaLayout, rows: Predictors, threads: int) -> Floats:
    """x beta + offset: -inf for a separated row, and NaN for a new one that cannot be estimated."""
    design, new = rows.design.core(), not isinstance(rows, Sample)
    eta = design.times(estimates.theta[layout.count], threads)
    if rows.offset is not None:
        eta += rows.offset
    if (separation := estimates.separation) is not None:
        if new:
            eta[np.abs(design.times(separation.probe, threads)) > SEPARATION_TOLERANCE] = np.nan
        eta[separated_rows(rows.design, separation.direction, threads)] = -np.inf
    if new and estimates.alias_probe is not None:
        eta[np.abs(design.times(estimates.alias_probe, threads)) > ALIAS_TOLERANCE] = np.nan
    return eta


def zero_part(
    estimates: Estimates, layout: ThetaLayout, rows: Predictors, threads: int
) -> Floats | None:
    """The logit of a structural zero, or None; NaN for a new row that cannot be estimated."""
    if rows.zero_design is None or estimates.no_extra_zeros:
        return None
    design = rows.zero_design.core()
    zeta = design.times(estimates.theta[layout.zero], threads)
    if estimates.zero_alias_probe is not None and not isinstance(rows, Sample):
        zeta[np.abs(design.times(estimates.zero_alias_probe, threads)) > ALIAS_TOLERANCE] = np.nan
    return zeta


def cluster_part(grouping: Grouping, modes: Floats) -> Floats:
    """z b, with b the modes of each row's cluster, or 0 if it was not seen."""
    total = np.zeros(len(grouping.codes))
    for (z, _), by_level in zip(grouping.effects, modes.T, strict=True):
        b = np.append(by_level, 0.0)[grouping.codes]  # the code -1 picks the 0
        total += b if z is None else z * b
    return total


def cluster_sum(rows: Predictors, effects: Sequence[Floats]) -> Floats | float:
    """The sum of `cluster_part` over the groupings."""
    return sum(cluster_part(*pair) for pair in zip(rows.groupings, effects, strict=True))


def log_cluster_means(
    rows: Predictors, means: Sequence[ClusterMeans], threads: int
) -> Floats | float:
    """The log of the factor by which each row's known clusters multiply its mean."""
    if not rows.groupings:
        return 0.0
    return _core.log_cluster_means([g.by_row() for g in rows.groupings], means, threads)


def cluster_variance(grouping: Grouping, factor: Floats) -> Floats | float:
    """The variance of z b over clusters, |z L|^2, which differs by row if there are slopes."""
    values = [1.0 if z is None else z for z, _ in grouping.effects]
    total: Floats | float = 0.0
    for column in factor.T:
        total += sum(z * entry for z, entry in zip(values, column, strict=True) if entry) ** 2
    return total
