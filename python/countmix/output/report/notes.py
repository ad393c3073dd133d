"""Plain sentences on whatever a careful user must know about a fit."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.special import chdtr, ndtr

from countmix import _core
from countmix.formula.parts import Role
from countmix.formula.structures import AR1, BYM
from countmix.inference.curves import curves_of, effective_df
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import FactorLayout
from countmix.output.report.document import number
from countmix.output.report.fit_warnings import LEVELS_OFF, approximation_note, fit_warnings, listed

MATERIAL_GAP = 0.1
# With fewer rows or events than this, one row often holds half of a sum by chance.
ENOUGH_TO_DOMINATE = 15
# A total rests on few rows if it has the precision of fewer than this, and of a tenth of them all.
FEW_ROWS = 10
# Below this many degrees of freedom, a 95% interval for an sd spans a factor of more than 6.
FEW_DF = 3.5
# A curve this near its most degrees of freedom may need more. With a smaller k, that was the aim.
TIGHT_MARGIN, FEWEST_FOR_TIGHT = 0.5, 8
FLOORED = (
    "The usual approximation has no maximum here, since some effects are far from normal given "
    "the counts. This fit is by Laplace's approximation with negative curvature left out, so it "
    "can differ from glmmTMB's, and is rougher than usual."
)


def notes(fitted: Fitted) -> tuple[str, ...]:
    found = (
        fit_warnings(fitted),
        _approximation(fitted),
        _boundaries(fitted),
        _few_clusters(fitted),
        _tight_smooths(fitted),
        _misfit(fitted),
        _totals(fitted),
    )
    return (*fitted.data_notes, *chain(*found))


def _approximation(fitted: Fitted) -> Iterator[str]:
    """A method that the user chose gets a note where the default would get a warning."""
    if fitted.options.method != "auto":
        yield from approximation_note(fitted)
    if fitted.integration.floored:
        yield FLOORED


def _dispersion_boundaries(fitted: Fitted) -> Iterator[str]:
    family, estimates, layout = fitted.family, fitted.estimates, fitted.layout
    what, runaway = family.parameter_name, estimates.runaway[layout.place(Role.DISPERSION)]
    is_known = layout.family is not None and not estimates.unestimable[layout.family]
    is_zero = is_known and fitted.phi == 0
    if is_zero and not family.is_poisson_at_zero:
        yield (
            f"The {what} is infinite, on its boundary, so this is the geometric fit. The counts "
            'vary at least as much as this family allows: compare family="nb2".'
        )
    elif is_zero or Role.DISPERSION in estimates.vanished:
        reason = "The counts vary no more than Poisson counts would."
        if any(own.kind for own in fitted.encoding.groupings):
            reason = "The correlated effects account for all the variation beyond Poisson."
        elif _is_underdispersed(fitted):
            reason = (
                f"The counts are underdispersed (Pearson ratio {number(fitted.pearson_ratio, 3)}), "
                "which this family cannot describe, so its standard errors are likely too large; "
                'cov="robust" allows for that, and family="compois" models it.'
            )
        yield f"The {what} is 0, on its boundary, so this is the Poisson fit. {reason}"
    elif is_known and fitted.shared_parameter == 0:
        yield (
            f"The {what} is 0, on its boundary: the counts vary as little as whole numbers with "
            "these means can. Standard errors are of no use if a fitted mean is a whole number."
        )
    elif runaway.any() and estimates.status == "boundary":
        meaning = (
            "is 0, on its boundary, for some rows: they vary no more than Poisson counts would"
        )
        if not family.is_poisson_at_zero:
            meaning = (
                "is 0 or infinite, on its boundary, for some rows: they vary as little as whole "
                "numbers can, or at least as much as geometric counts"
            )
        yield (
            f"The {what} {meaning}. The fit is valid, but these terms of the dispersion have no "
            f"finite estimate: {listed(fitted.encoding.names(Role.DISPERSION), runaway)}."
        )
    has_effects = any(part.sd(estimates.theta).any() for part in layout.factors)
    has_limit_at_zero = runaway.any() or (is_known and fitted.shared_parameter == 0)
    if has_effects and has_limit_at_zero and not family.is_poisson_at_zero:
        yield (
            f"Cluster effects cannot be integrated at a {what} of 0, so the search stops just "
            "short of that for any row, and the likelihood can be a little below its limit."
        )


def _boundaries(fitted: Fitted) -> Iterator[str]:
    yield from _dispersion_boundaries(fitted)
    theta = fitted.estimates.theta
    for part in fitted.layout.factors:
        grouping, sd = part.grouping, part.sd(theta)
        unknown = part.pairs(fitted.estimates.unestimable)
        for name, value, hidden in zip(grouping.sd_names, sd, unknown.diagonal(), strict=True):
            if value == 0 and not hidden:
                yield (
                    f"The sd of {name!r} is 0, on its boundary: the clusters differ in this effect "
                    "no more than chance and the other terms explain, and the fit is that of the "
                    "model without it."
                )
        if grouping.kind is not None:
            yield from _limits_of_rho(part, fitted.rho(part))
            continue
        singular = np.count_nonzero(part.factor(theta).diagonal()) < np.count_nonzero(sd)
        if singular and not unknown.any():
            yield (
                f"The covariance of the effects of {grouping.name!r} is singular, on its boundary: "
                "one effect is perfectly correlated with the others. The fit is valid, but the "
                "data would support fewer random effects."
            )
    if Role.ZERO in fitted.estimates.vanished:
        yield (
            "There are no extra zeros: the probability of a structural zero is 0, on its boundary, "
            "so this is the fit without zero inflation."
        )


def _limits_of_rho(part: FactorLayout, rho: float) -> Iterator[str]:
    kind = part.grouping.kind
    boundary = f"The rho of {part.grouping.name!r} is {rho:.0f}, on its boundary"
    if kind == AR1 and abs(rho) > _core.ON_LIMIT:
        meaning = "keeps one level throughout" if rho > 0 else "alternates about its mean"
        yield f"{boundary}: each series {meaning}."
    elif kind == BYM and rho in (0, 1):
        meaning = "all" if rho else "none"
        yield f"{boundary}: {meaning} of its variance is spatial."


def _few_clusters(fitted: Fitted) -> Iterator[str]:
    """Adjusted tests still hold their level, but can show little."""
    if not fitted.options.is_adjusted:
        return
    for grouping, (_, df) in zip(
        fitted.encoding.groupings, fitted.estimates.strata[1:], strict=True
    ):
        if df < FEW_DF and grouping.kind is None:
            yield (
                f"There are too few clusters of {grouping.name!r} to learn their variance from: "
                f"{len(grouping.levels)} clusters leave it {_degrees_of_freedom(df)}. Its sd is "
                "little more than a guess, and only a very large effect between these clusters can "
                "be significant. More clusters would help, and more rows in them would not."
            )
    if fitted.clusters is not None and fitted.clusters - 1 < FEW_DF:
        yield (
            f"There are too few clusters to learn robust errors from: {fitted.clusters} clusters "
            f"leave them at most {_degrees_of_freedom(fitted.clusters - 1)}, so only a very large "
            "effect can be significant."
        )


def _tight_smooths(fitted: Fitted) -> Iterator[str]:
    for (_, curve), (name, edf) in zip(
        curves_of(fitted), effective_df(fitted).items(), strict=True
    ):
        if len(curve.places) >= FEWEST_FOR_TIGHT and edf > len(curve.places) - TIGHT_MARGIN:
            yield (
                f"{name} uses {edf:.1f} of its {len(curve.places)} degrees of freedom, so its "
                "knots may be what limits its shape. See whether a larger k changes the curve."
            )


def _degrees_of_freedom(df: float) -> str:
    return "1 degree of freedom or none" if df < 1.5 else f"about {df:.0f} degrees of freedom"


def _is_underdispersed(fitted: Fitted) -> bool:
    """Whether residuals are smaller than chance and the fitting of effects can explain.

    Pearson's statistic is erratic at low means, and so the score test must agree. Under zero
    inflation or truncation that test does not apply.
    """
    sums, separation = fitted.statistics, fitted.estimates.separation
    df = fitted.df_resid - fitted.cluster_df - (separation.rows if separation else 0)
    has_only_ones = fitted.encoding.wrapper.truncates and sums.largest_count == 1
    if df < 1 or has_only_ones or chdtr(df, sums.pearson_chi2) > 0.05:
        return False
    if not fitted.distribution.wrapper.is_plain:
        return True
    absorbed = sums.fitted_total * (1 - df / fitted.nobs)
    return bool(ndtr((sums.score_numerator + absorbed) / math.sqrt(sums.score_variance)) < 0.05)


def _misfit(fitted: Fitted) -> Iterator[str]:
    sums = fitted.statistics
    advice = "Check it, and see whether the conclusions hold without it."
    if min(fitted.nobs, sums.observed_total) >= ENOUGH_TO_DOMINATE:
        if sums.largest_count > sums.observed_total / 2:
            yield (
                f"Row {sums.largest_row} dominates the fit: its count of {sums.largest_count:,.0f} "
                f"is {sums.largest_count / sums.observed_total:.0%} of the total. {advice}"
            )
        elif sums.worst_chi2 > max(sums.pearson_chi2, ENOUGH_TO_DOMINATE) / 2:
            yield (
                f"Row {sums.worst_row} dominates the residuals: it makes up "
                f"{sums.worst_chi2 / sums.pearson_chi2:.0%} of Pearson's statistic. {advice}"
            )


def _totals(fitted: Fitted) -> Iterator[str]:
    smearing, observed = fitted.findings.smearing, fitted.statistics.observed_total
    predicted, by_model = smearing.predicted_total, smearing.normal_total
    if abs(predicted / observed - 1) > MATERIAL_GAP:
        cause = "The mean model or the family may not suit the largest counts"
        if fitted.row_variance > 0 and predicted == by_model:  # a saved fit with no smearing factor
            cause = 'A lognormal mean is sensitive to a misfitted tail (compare family="nb2")'
        elif fitted.family.levels_off and predicted > 10 * observed:
            cause = f'The means are far too high, because {LEVELS_OFF} (compare family="nb2")'
        yield (
            f"The fitted total is {number(predicted)}, against an observed total of "
            f"{observed:,.0f}. {cause}, so treat predicted counts with care."
        )
    elif abs(by_model / predicted - 1) > MATERIAL_GAP:
        cause = 'That can be chance, or a tail that is not normal: compare family="nb2".'
        if smearing.effective_rows < min(FEW_ROWS, fitted.nobs / FEW_ROWS):
            cause = (
                "A few rows with high rates make up most of that total, so the scaling of every "
                'mean rests on them. For other rows, predict(row_effect="normal") may be nearer.'
            )
        yield (
            f"Normal row effects would give a total of {number(by_model)}, against an observed "
            f"total of {observed:,.0f}. Predicted means are scaled to the counts, and simulations "
            f"and intervals for counts follow the normal. {cause}"
        )
