"""Expected counts: a typical rate, times a factor for each random effect.

effect                       factor
of a known cluster or row    the mean of exp(effect), given the counts
of another cluster           exp(v/2), for its variance v
of another row               the smearing factor, which tends to exp(v/2) if the effect is normal
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from countmix.arguments import check_choice
from countmix.formula.design import Predictors
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.linear import cluster_variance
from countmix.tables.arrays import Flags, Floats

KINDS = ("conditional", "marginal", "typical", "zero")
SCALES = ("response", "link")
ROW_EFFECTS = ("estimated", "normal")


@dataclass(frozen=True)
class Target:
    """What is to be predicted, as the arguments of `Fit.predict` give it."""

    kind: str
    scale: str
    row_effect: str


def read_target(fitted: Fitted, kind: str, scale: str, row_effect: str) -> Target:
    check_choice("kind", kind, KINDS)
    check_choice("scale", scale, SCALES)
    check_choice("row_effect", row_effect, ROW_EFFECTS)
    if row_effect == "normal" and not fitted.family.has_row_effect:
        raise ValueError(
            f'row_effect="normal" would be ignored: "{fitted.family.name}" has no row effect.'
        )
    return Target(kind, scale, row_effect)


def encode_for(fitted: Fitted, kind: str, data: Any, exposure: Any, offset: Any) -> Predictors:
    """New rows, of which only what this kind of prediction needs is required."""
    encoding = fitted.encoding
    if kind == "zero":  # which depends on neither
        encoding = replace(encoding, exposure=exposure is not None, offset=offset is not None)
    return encoding.encode(data, exposure=exposure, offset=offset, groups=kind == "conditional")


def predict(fitted: Fitted, rows: Predictors, target: Target) -> Floats:
    log_mean, zeta, _ = fitted.linear(rows, clusters=False)
    if target.kind == "zero":
        logit = np.full(rows.placement.count, -np.inf) if zeta is None else zeta
        return logit if target.scale == "link" else expit(logit)

    if target.kind == "conditional":
        log_mean += fitted.log_cluster_means(rows)
    if target.kind != "typical":
        log_mean += unknown_variance(fitted, rows, target.kind) / 2
        log_mean += log_row_factors(fitted, rows, target)
    if zeta is not None:  # a mean of 0 stays 0, even if the zero part cannot be estimated
        np.add(log_mean, log_expit(-zeta), out=log_mean, where=log_mean > -np.inf)
    if target.scale == "response":
        with np.errstate(over="ignore"):
            np.exp(log_mean, out=log_mean)
    return log_mean


def unknown_variance(fitted: Fitted, rows: Predictors, kind: str) -> Floats | float:
    """Each row's variance from the clusters that a "marginal" or "conditional" mean averages."""
    total: Floats | float = 0.0
    for grouping, part in zip(rows.groupings, fitted.layout.factors, strict=True):
        averaged = np.True_ if kind == "marginal" else grouping.codes < 0
        if grouping.role is Role.COUNT and averaged.any():
            total += averaged * cluster_variance(grouping, part.factor(fitted.estimates.theta))
    return total


def has_own_effect(fitted: Fitted, rows: Predictors, kind: str) -> Flags | None:
    """The rows whose label names a training row, and so its row effect. None if none does."""
    if kind != "conditional" or rows.row_codes is None or fitted.row_variance == 0:
        return None
    named = rows.row_codes >= 0
    return named if named.any() else None


def log_row_factors(fitted: Fitted, rows: Predictors, target: Target) -> Floats | float:
    averaged = (
        fitted.row_variance / 2 if target.row_effect == "normal" else fitted.findings.log_smearing
    )
    if (named := has_own_effect(fitted, rows, target.kind)) is None:
        return averaged
    own = fitted.findings.named_rows
    assert own is not None
    return np.where(named, own.log_factors[rows.row_codes], averaged)
