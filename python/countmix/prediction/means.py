"""Expected counts. A normal effect of variance v, averaged over, multiplies the mean by e^(v/2)."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from countmix.data.arrays import Floats
from countmix.design import Predictors
from countmix.estimation.fitted import Fitted
from countmix.estimation.linear import cluster_variance

KINDS = ("conditional", "marginal", "typical", "zero")
SCALES = ("response", "link")


def encode_for(fitted: Fitted, kind: str, data: Any, exposure: Any, offset: Any) -> Predictors:
    """New rows, of which only what this kind of prediction needs is required."""
    encoding = fitted.encoding
    if kind == "zero":  # which depends on neither
        encoding = replace(encoding, exposure=exposure is not None, offset=offset is not None)
    return encoding.encode(data, exposure=exposure, offset=offset, groups=kind == "conditional")


def predict(fitted: Fitted, rows: Predictors, kind: str, scale: str) -> Floats:
    zeta = fitted.zeta(rows)
    if kind == "zero":
        logit = np.full(rows.placement.count, -np.inf) if zeta is None else zeta
        return logit if scale == "link" else expit(logit)

    log_mean = fitted.eta(rows, clusters=kind == "conditional")
    if kind != "typical":
        log_mean += averaged_variance(fitted, rows, kind) / 2
    if zeta is not None:  # a mean of 0 stays 0, even if the zero part cannot be estimated
        np.add(log_mean, log_expit(-zeta), out=log_mean, where=log_mean > -np.inf)
    if scale == "response":
        with np.errstate(over="ignore"):
            np.exp(log_mean, out=log_mean)
    return log_mean


def averaged_variance(fitted: Fitted, rows: Predictors, kind: str) -> Floats | float:
    """Each row's variance from the effects that a "marginal" or "conditional" mean averages."""
    total: Floats | float = fitted.row_variance
    for grouping, part in zip(rows.groupings, fitted.layout.factors, strict=True):
        averaged = np.True_ if kind == "marginal" else grouping.codes < 0
        if averaged.any():
            total += averaged * cluster_variance(grouping, part.factor(fitted.estimates.theta))
    return total
