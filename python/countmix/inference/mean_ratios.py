"""Ratios of mean counts.

Under a row effect, exp(coefficient) is a ratio of typical rates, and under zero inflation, a hurdle
or truncation it is the count part's. NB2's equations weigh y - mean, so they estimate a ratio of
means whatever the counts' distribution is, and sandwich errors hold for any distribution too.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from countmix.errors import warn
from countmix.families import NB2
from countmix.formula.design import Sample
from countmix.model.coefficients import Coefficients, count_coefficients
from countmix.model.fitted import Fitted
from countmix.model.options import Options
from countmix.model.training import training_rows
from countmix.model.units import Units
from countmix.tables.arrays import Codes, Flags, Floats

# A sandwich error is too small if it rests on few independent units, in all or in one level.
FEWEST_UNITS, FEWEST_IN_A_LEVEL = 30, 10
# The sandwich is a dense matrix, which with more coefficients than this costs many fits.
MOST_COEFFICIENTS = 300


def has_ratios_of_means(fitted: Fitted) -> bool:
    """Whether the fit's own rate ratios serve."""
    return fitted.family.estimates_means and fitted.encoding.wrapper.is_plain


def mean_coefficients(fitted: Fitted) -> Coefficients:
    """The logs of the ratios of means. They are NaN if they cannot be found."""
    own = count_coefficients(fitted)
    if has_ratios_of_means(fitted):
        return own
    if fitted.saved_mean_ratios is not None:
        return Coefficients(own.names, *fitted.saved_mean_ratios)
    unknown = Coefficients(own.names, *np.full((2, len(own.names)), np.nan))
    if _has_no_single_ratio(fitted):
        return unknown
    if (refitted := mean_model(fitted)) is None:
        return unknown
    nb2, sample = refitted
    found = count_coefficients(nb2)
    errors, shared = _safe_errors(nb2, sample, found.errors), slice(len(own.names))
    df = None if found.df is None else found.df[shared]
    return Coefficients(own.names, found.values[shared], errors[shared], df)


def mean_model(fitted: Fitted) -> tuple[Fitted, Sample] | None:
    """The NB2 fit, which is made once, and its rows or their pilot. None if it failed."""
    if "mean model" not in fitted.memo:
        refitted = training_rows(fitted).fit_means(fitted, partial(_options, fitted))
        if refitted is not None and refitted[0].estimates.status == "not_converged":
            warn("The ratios of means are NaN, since the NB2 fit that gives them did not converge.")
            refitted = None
        fitted.memo["mean model"] = refitted
    found: tuple[Fitted, Sample] | None = fitted.memo["mean model"]
    return found


def _has_no_single_ratio(fitted: Fitted) -> bool:
    """A mean given a positive count is not proportional to the exposure, so its ratios vary."""
    return fitted.encoding.has_offset and not fitted.encoding.wrapper.allows_zeros


def _options(fitted: Fitted, sample: Sample) -> Options:
    """Crossed factors leave no independent units for a sandwich."""
    options = fitted.options
    crossed = sample.is_crossed(options.workers)
    robust = options.robust or not (crossed or sample.design.width > MOST_COEFFICIENTS)
    nodes = options.nodes if sample.groupings else None
    return replace(options, family=NB2, robust=robust, nodes=nodes)


def _safe_errors(nb2: Fitted, sample: Sample, sandwich: Floats) -> Floats:
    """Where few units inform a coefficient, an unadjusted error is at least the model's own."""
    if nb2.options.is_adjusted or not nb2.options.robust:
        return sandwich
    model = nb2.estimates.model_based().standard_errors[nb2.layout.count]
    units = Units.of(sample, sample.core_rows(1)).codes if sample.groupings else sample.clusters
    enough = _well_informed(sample, units) & ((nb2.clusters or nb2.nobs) >= FEWEST_UNITS)
    return np.where(enough, sandwich, np.maximum(sandwich, model))


def _well_informed(sample: Sample, units: Codes | None) -> Flags:
    """The coefficients whose column, and the level that it is compared with, has enough units."""

    def units_by_level(codes: Codes | Flags, levels: int) -> Floats:
        if units is None:
            return np.bincount(codes, sample.weights, levels).astype(np.float64)
        pairs = pd.unique(units.astype(np.int64) * levels + codes)
        return np.bincount(pairs % levels, minlength=levels).astype(np.float64)

    design, places = sample.design, np.array(sample.design.positions, dtype=np.intp)
    support: list[float] = []  # for every level, and then every dense column
    for codes, levels in design.coded:
        counted = units_by_level(codes, levels)
        is_reference = places[len(support) :][:levels] < 0
        support += np.minimum(counted, counted[is_reference].min(initial=np.inf)).tolist()
    for column in design.dense:
        without, within = units_by_level(column != 0, 2)
        is_indicator = without > 0 and np.all((column == 0) | (column == column.max()))
        support.append(min(without, within) if is_indicator else within)
    enough = np.empty(design.width, dtype=bool)
    enough[places[places >= 0]] = np.array(support)[places >= 0] >= FEWEST_IN_A_LEVEL
    return enough
