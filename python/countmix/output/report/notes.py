"""Plain sentences on whatever a careful user must know about a fit."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from scipy.special import chdtr, ndtr

from countmix.errors import warn
from countmix.formula.parts import Role
from countmix.model.coefficients import count_coefficients
from countmix.model.estimates import Separation
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import ThetaLayout
from countmix.output.report.document import number
from countmix.tables.arrays import Flags

FEW_CLUSTERS = 30
MATERIAL_GAP = 0.1
# With fewer rows or events than this, one row often holds half of a sum by chance.
ENOUGH_TO_DOMINATE = 15
# A total rests on few rows if it has the precision of fewer than this, and of a tenth of them all.
FEW_ROWS = 10
NAMES_SHOWN = 10
LEVELS_OFF = "this family's likelihood levels off as a mean grows"
TOO_FEW_CLUSTERS = f"With fewer than about {FEW_CLUSTERS} they tend to be too small."
FLOORED = (
    "The usual Laplace approximation has no maximum here, since some effects are far from "
    "normal given the counts. This fit leaves negative curvature out of it, so it can "
    "differ from glmmTMB's, and is rougher than usual."
)


def notes(fitted: Fitted) -> tuple[str, ...]:
    found = (
        _warnings(fitted),
        _floor(fitted),
        _boundaries(fitted),
        _misfit(fitted),
        _totals(fitted),
    )
    return (*fitted.data_notes, *chain(*found))


def warn_about(*fits: Fitted) -> None:
    for message in dict.fromkeys(message for fitted in fits for message in _warnings(fitted)):
        warn(message)


def _warnings(fitted: Fitted) -> Iterator[str]:
    """The notes that are also raised when the model is fitted. They need no pass over the rows."""
    estimates, layout, encoding = fitted.estimates, fitted.layout, fitted.encoding
    if estimates.status == "not_converged":
        yield (
            f"The fit did not converge to a clear maximum in {estimates.iterations} steps, so its "
            f"estimates and errors are not reliable. {_way_out(fitted)}"
        )
    for role, place in layout.places.items():
        if estimates.aliased[place].any():
            names = encoding.names(role)
            columns = "Columns" if role is Role.COUNT else f"Columns of the {role.label} part"
            by_positives = encoding.wrapper.truncates and role is not Role.ZERO
            among = " among the positive counts" if by_positives else ""
            yield (
                f"{columns} that are empty or collinear with earlier ones{among} were dropped, and "
                f"their estimates are NaN: {_listed(names, estimates.aliased[place])}."
                + confounded_note(names, (estimates.unestimable & ~estimates.aliased)[place])
            )
    if unidentified := unidentified_note(layout, estimates.unestimable):
        yield unidentified
    if estimates.separation is not None:
        yield _separation(fitted, estimates.separation)
    elif estimates.status == "separation" and not _has_runaway_coefficients(fitted):
        yield _separation_of_rows(fitted)
    yield from _runaways(fitted)
    if fitted.clusters is not None and fitted.clusters < FEW_CLUSTERS:
        yield f"The robust errors rest on only {fitted.clusters} clusters. {TOO_FEW_CLUSTERS}"


def _has_runaway_coefficients(fitted: Fitted) -> bool:
    runaway = fitted.estimates.runaway
    return any(runaway[place].any() for place in fitted.layout.places.values())


def _separation_of_rows(fitted: Fitted) -> str:
    """Where some rows are at a limit although no coefficient is."""
    family = fitted.family
    if family.has_parameter and not family.is_poisson_at_zero:
        cause = (
            f"the {family.parameter_name} is as good as 0 for some rows, which pins their means to "
            "their counts"
        )
        if fitted.encoding.wrapper.is_mixture:
            cause += ", or some zeros have means that are as good as infinite"
        return f"Separation: {cause}. Standard errors are of no use: try fewer terms."
    if fitted.estimates.runaway.any():
        return (
            f"Separation: the likelihood is highest where the {family.parameter_name} is infinite."
        )
    return (
        f"Separation: {_why_means_run_off(fitted)}, and for these counts it is highest where "
        "some means are as good as infinite, so that the estimates ignore those rows. Their "
        f"predictions are of no use: {_instead_of_huge_means(fitted)}."
    )


def _runaways(fitted: Fitted) -> Iterator[str]:
    """A sentence for each part whose coefficients ran off towards infinity in the search."""
    estimates, layout = fitted.estimates, fitted.layout
    for role, place in layout.places.items():
        if role in estimates.vanished or not estimates.runaway[place].any():
            continue
        names = _listed(fitted.encoding.names(role), estimates.runaway[place])
        terms = f"These terms have no finite estimate and no p-value: {names}."
        if role is Role.COUNT:
            yield _count_runaway(fitted, terms)
        elif role is Role.ZERO:
            which = "a structural zero" if fitted.encoding.wrapper.is_mixture else "a zero"
            yield (
                f"Separation in the zero part: the probability of {which} is 0 or 1 for some "
                f"rows. {terms}"
            )
        elif estimates.status != "boundary":  # that is no trouble, and `_boundaries` reports it
            yield (
                f"Separation in the dispersion part: the {fitted.family.parameter_name} is 0 or "
                f"infinite for some rows. {terms}"
            )


def _count_runaway(fitted: Fitted, terms: str) -> str:
    estimates = fitted.estimates
    values = count_coefficients(fitted).values
    has_infinite_parameter = np.isinf(fitted.shared_parameter) and fitted.phi > 0
    if fitted.encoding.wrapper.truncates and has_infinite_parameter:
        return (
            "Separation: the likelihood is highest where the mean before truncation goes to 0 and "
            f"the {fitted.family.parameter_name} to infinity, as it is when many counts are 1 and "
            f"a few are large. {terms} The other estimates, and predictions, are valid."
        )
    if fitted.encoding.wrapper.truncates and (
        np.isinf(values).any() or not fitted.family.levels_off
    ):
        return (
            "Separation: for some rows the mean before truncation goes to 0, as it does where "
            f"every positive count is 1, or where ones and large counts are both common. {terms} "
            "The other estimates, and predictions, are valid. To estimate these, merge the level "
            'with another, or try family="olre".'
        )
    with_sds = any(estimates.runaway[part.place].any() for part in fitted.layout.factors)
    sds = "The cluster sds grow with them, and are shown where the search stopped. "
    return (
        f"Separation: {_why_means_run_off(fitted)}, and for these counts it is highest where "
        f"some means are as good as infinite. {terms} {sds if with_sds else ''}"
        f"Predictions from this fit are of no use: {_instead_of_huge_means(fitted)}."
    )


def confounded_note(names: Sequence[str], confounded: Flags) -> str:
    """What follows the sentence on dropped columns."""
    if not confounded.any():
        return ""
    return (
        " The data cannot tell the effects of these columns from theirs, so they are NaN too: "
        f"{_listed(names, confounded)}. That happens when a predictor is constant within the "
        "levels of a factor, or a reference level or cell has no rows. Remove one of the terms, "
        "make the factor a random term as in (1 | g), or choose another reference level."
    )


def unidentified_note(layout: ThetaLayout, unestimable: Flags) -> str:
    """On the variances and covariances that the design cannot identify; empty if there are none."""
    names = [f"sd {layout.sd_names[j]}" for j in np.flatnonzero(layout.by_sd(unestimable))]
    for part in layout.factors:
        name, effects = part.grouping.name, part.grouping.effects
        pairs = np.argwhere(np.triu(part.pairs(unestimable), 1))
        names += [f"corr {name}: {effects[i]}, {effects[j]}" for i, j in pairs]
    if not names:
        return ""
    if "sd olre" in names:
        cause = (
            "Each cluster has at most one row for each of its effects, so these can stand in for "
            'the row effect: use family="poisson", or fewer random effects.'
        )
    else:
        cause = (
            "That happens when a predictor with a random effect is constant within clusters, or "
            "two of its levels never meet in one. For an sd at each level of such a factor f, "
            "write (0 + C(f) || g); otherwise use (1 | g)."
        )
    return (
        f"The data cannot identify these, so they are NaN: {_first_few(names, '; ')}. {cause} The "
        "fixed effects and the likelihood are valid."
    )


def _separation(fitted: Fitted, separation: Separation) -> str:
    cells = fitted.estimates.zero_cells
    which = f" Every count is zero where {_first_few(cells, '; ')}." if cells else ""
    advice = "To estimate these, merge the level with another."
    if cells and (separation.direction > 0).any():
        advice = (
            "A coefficient is +inf if it compares other rows with these zeros. The other levels "
            "can still be compared with each other: use contrast(), or make one of them the "
            "reference with relevel() and treatment coding."
        )
    return (
        f"Separation: the predictors single out rows that hold only zeros ({separation.rows:,} "
        f"of them), whose fitted mean is 0.{which} These terms have no finite estimate and no "
        f"p-value: {_listed(fitted.encoding.fixed.names, separation.unbounded)}. The other "
        f"estimates are valid. {advice}"
    )


def _why_means_run_off(fitted: Fitted) -> str:
    if fitted.family.levels_off:
        return LEVELS_OFF
    return "a zero-inflated likelihood allows a zero any mean"


def _instead_of_huge_means(fitted: Fitted) -> str:
    if fitted.family.levels_off:
        return 'try family="nb2" or "olre"'
    return "look for extreme predictors among the zeros, or try fewer terms or no zero inflation"


def _way_out(fitted: Fitted) -> str:
    ways = []
    if fitted.family.levels_off:
        ways.append(f'Since {LEVELS_OFF}, family="nb2" or "olre" may suit these counts better.')
    if fitted.encoding.groupings and not fitted.family.is_poisson_at_zero:
        ways.append(
            "Cluster effects cannot be integrated where the dispersion nears 0: try a simpler "
            'dispersion formula, or family="poisson".'
        )
    if "laplace" in fitted.integration.name:
        other = 'method="auto"' if fitted.options.method == "laplace" else "fewer random terms"
        if fitted.encoding.wrapper.is_mixture:
            other += ', or "nb2" or "olre" without zero inflation'
        ways.append(f"The Laplace approximation can lack a maximum for such a model: try {other}.")
    elif fitted.encoding.groupings:
        ways.append("The cluster effects may be too large to integrate: try fewer random terms.")
    return " ".join(ways) or "Try a simpler model."


def _listed(names: Sequence[str], chosen: Flags) -> str:
    return _first_few([names[place] for place in np.flatnonzero(chosen).tolist()], ", ")


def _first_few(names: Sequence[str], separator: str) -> str:
    rest = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return separator.join(names[:NAMES_SHOWN]) + rest


def _floor(fitted: Fitted) -> Iterator[str]:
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
        if _is_underdispersed(fitted):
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
            f"finite estimate: {_listed(fitted.encoding.names(Role.DISPERSION), runaway)}."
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
