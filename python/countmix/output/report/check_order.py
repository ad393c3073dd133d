"""The order in which to mend flagged checks. One fault often sets off several."""

import math
from collections.abc import Sequence

from scipy.special import chdtri, fdtrc

from countmix.diagnostics.checks.outcome import SMALLEST_PVALUE
from countmix.diagnostics.checks.run import Check
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted

SHARE_OF_A_BEND = 0.8
"""A bend along one predictor also bends the whole mean, and has the simpler cure."""
CLEAR_BEND = 0.005
"""The p-value at which a bend stands out from the scatter between a predictor's values."""

_VAGUE = ("dispersion", "uniformity", "total", "variance")
"""Checks that point to no one cause, unless a rival family explains them."""


def is_at_poisson_limit(fitted: Fitted) -> bool:
    return Role.DISPERSION in fitted.estimates.vanished or fitted.distribution.phi == 0


def urgency(fitted: Fitted, check: Check, reported: Sequence[Check]) -> float:
    """About what its cure would add to twice the log-likelihood. A fault's own check usually
    promises more than the others that it sets off."""
    if check.kind == "dispersion" and is_at_poisson_limit(fitted):
        return math.inf  # a variance that the family cannot hold distorts every other check
    if check.kind == "influence":
        return check.outcome.statistic * fitted.rank
    if check.name == "zeros" and check.rival is not None:
        return max(check.rival.gain, check.outcome.statistic**2)
    if check.rival is not None:
        return check.rival.gain
    if check.kind in _VAGUE:
        return -_VAGUE.index(check.kind)
    if any(_may_be_scatter(check, own) or _may_be_a_run(check, own) for own in reported):
        return 0.0
    evidence = float(chdtri(1, max(check.outcome.pvalue, SMALLEST_PVALUE)))
    return SHARE_OF_A_BEND * evidence if check.kind == "mean_structure" else evidence


def _may_be_a_run(bend: Check, serial: Check) -> bool:
    """A run of good years looks like a curve in time. The test of a bend takes the years as
    independent, and can be believed only once their correlation is in the model."""
    time = serial.labels
    if serial.kind != "serial" or time is None or not time.is_predictor:
        return False
    return bend.kind == "mean_structure" or (bend.kind == "curve" and bend.subject == time.name)


def _may_be_scatter(bend: Check, dependence: Check) -> bool:
    """Good and bad years often look like a curve. This is the F test of a bend against what it
    leaves of the dependence among the values of a predictor."""
    is_bend = bend.kind in ("curve", "mean_structure") and bend.role is Role.COUNT
    labels = dependence.labels
    if not (is_bend and dependence.kind == "dependence" and labels and labels.is_predictor):
        return False
    df = dependence.outcome.df - bend.outcome.df
    if df < 1:
        return False
    scatter = max((dependence.outcome.statistic - bend.outcome.statistic) / df, 1)
    ratio = bend.outcome.statistic / bend.outcome.df / scatter
    return bool(fdtrc(bend.outcome.df, df, ratio) > CLEAR_BEND)
