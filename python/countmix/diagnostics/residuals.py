"""Residuals of the training rows. A weighted row gets the residual of one of its copies."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from countmix.arguments import check_choice
from countmix.diagnostics.conditional import SMALLEST, Conditional, has_whole_counts
from countmix.errors import DataError
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.predict.means import Target, predict
from countmix.tables.arrays import Floats, Positions

KINDS = ("quantile", "pearson", "deviance", "response")


def residuals(fitted: Fitted, kind: str, rng: Generator) -> Floats:
    check_choice("kind", kind, KINDS)
    if kind == "quantile":
        return quantile_residuals(Conditional.drawn(fitted, rng), rng)
    y = fitted.training.counts
    if kind == "response":  # a row's own effect is integrated out, even if a label names it
        unnamed = replace(fitted.training, row_codes=None)
        return y - predict(fitted, unnamed, Target("conditional", "response", "estimated"))
    rows = Conditional.at_modes(fitted)
    if kind == "pearson":  # quasi-Poisson's scale stays out, as it does of `pearson_chi2`
        return rows.pearson() * math.sqrt(fitted.estimates.scale)
    return _deviance_residuals(rows)


def _deviance_residuals(rows: Conditional) -> Floats:
    fitted, y = rows.fitted, rows.fitted.training.counts
    distribution, given = fitted.distribution.core(), (y, rows.linear, fitted.options.workers)
    if fitted.distribution.wrapper.is_hurdle:  # both parts add to a row's deviance
        signs = y - rows.means()
    else:  # the way to the row's best mean, which a skewed family moves from y
        signs = distribution.slopes(*given)[:, Role.COUNT]
    return np.copysign(np.sqrt(distribution.deviances(*given)), signs)


def quantile_residuals(
    rows: Conditional, rng: Generator, copies: Positions | slice = slice(None)
) -> Floats:
    """The normal score of a uniform draw between P(Y < y) and P(Y <= y), for each of `copies`."""
    if not has_whole_counts(rows.fitted):
        raise DataError(
            'Quantile residuals need whole counts, and these have fractions. Use kind="pearson".'
        )
    split = rows.split(rows.fitted.training.counts)
    at = split.at[copies]
    share = rng.random(len(at)) * at
    return normal_score(split.below[copies] + share, split.above[copies] + (at - share))


def normal_score(lower: Floats, upper: Floats) -> Floats:
    """The z with these probabilities on either side, from the smaller one."""
    tail = np.minimum(lower, upper)
    return np.copysign(ndtri(np.maximum(tail, SMALLEST, out=tail), out=tail), lower - upper)
