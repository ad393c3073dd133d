"""The notes that are also warnings: what could not be estimated, and why."""

from collections.abc import Iterator, Sequence

import numpy as np

from countmix.errors import warn
from countmix.formula.parts import Role
from countmix.model.coefficients import count_coefficients
from countmix.model.estimates import Separation
from countmix.model.fitted import Fitted
from countmix.model.integration import TRUSTED_SHARE_OF_SD
from countmix.model.theta_layout import ThetaLayout
from countmix.tables.arrays import Flags

FEW_CLUSTERS = 30
NAMES_SHOWN = 10
LEVELS_OFF = "this family's likelihood levels off as a mean grows"
ROUGH_INTEGRAL = (
    f"An sd may be wrong by over {TRUSTED_SHARE_OF_SD:.0%}, since the counts are too sparse for "
    "this fit's approximation"
)
FEWER_SPARSE_TERMS = "Merge the levels of a sparse factor, or leave out a random term."
TOO_FEW_CLUSTERS = f"With fewer than about {FEW_CLUSTERS} they tend to be too small."


def warn_about(*fits: Fitted) -> None:
    for message in dict.fromkeys(message for fitted in fits for message in fit_warnings(fitted)):
        warn(message)


def fit_warnings(fitted: Fitted) -> Iterator[str]:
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
                f"their estimates are NaN: {listed(names, estimates.aliased[place])}."
                + confounded_note(names, (estimates.unestimable & ~estimates.aliased)[place])
            )
    if unidentified := unidentified_note(layout, estimates.unestimable):
        yield unidentified
    if estimates.separation is not None:
        yield _separation(fitted, estimates.separation)
    elif estimates.status == "separation" and not _has_runaway_terms(fitted):
        yield _separation_of_rows(fitted)
    yield from _runaways(fitted)
    if _has_runaway_sds(fitted) and not _sds_follow_means(fitted):
        yield _sd_runaway(fitted)
    if fitted.options.method == "auto":
        yield from approximation_note(fitted)
    is_adjusted = fitted.options.is_adjusted
    if not is_adjusted and fitted.clusters is not None and fitted.clusters < FEW_CLUSTERS:
        yield f"The robust errors rest on only {fitted.clusters} clusters. {TOO_FEW_CLUSTERS}"


def approximation_note(fitted: Fitted) -> Iterator[str]:
    """Says so if the fit's own estimate of its integration error is too large to trust."""
    error = fitted.integration.error
    if error.share_of_sd > TRUSTED_SHARE_OF_SD:
        cure = FEWER_SPARSE_TERMS if fitted.options.method == "auto" else 'Use method="auto".'
        yield (
            f"{ROUGH_INTEGRAL}. The estimates are up to {error.standard_errors:.1f} standard "
            f"errors from those of the exact likelihood. {cure}"
        )


def _has_runaway_terms(fitted: Fitted) -> bool:
    runaway, places = fitted.estimates.runaway, fitted.layout.places.values()
    return any(runaway[place].any() for place in places) or _has_runaway_sds(fitted)


def _has_runaway_sds(fitted: Fitted) -> bool:
    return any(fitted.estimates.runaway[part.place].any() for part in fitted.layout.factors)


def _sds_follow_means(fitted: Fitted) -> bool:
    """Whether the sentence on means that ran off speaks for the sds too."""
    has_runaway_means = bool(fitted.estimates.runaway[fitted.layout.count].any())
    return has_runaway_means and fitted.family.levels_off and not fitted.encoding.wrapper.truncates


def _sd_runaway(fitted: Fitted) -> str:
    layout = fitted.layout
    names = listed(layout.sd_names, layout.by_sd(fitted.estimates.runaway))
    return (
        "Separation: the likelihood is still rising where these sds are too large to integrate: "
        f"{names}. That happens when the zeros, or the ones under truncation, fill whole clusters. "
        "The sds are shown where the search stopped, and have no interval. Try without the term."
    )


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
        names = listed(fitted.encoding.names(role), estimates.runaway[place])
        terms = f"These terms have no finite estimate and no standard error: {names}."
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
    with_sds = _has_runaway_sds(fitted)
    if with_sds and not _sds_follow_means(fitted):
        return f"Separation: some coefficients grow with the cluster sds. {terms}"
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
        f"{listed(names, confounded)}. That happens when a predictor is constant within the "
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
    names += [f"rho {p.grouping.name}" for p in layout.factors if p.angle and unestimable[p.angle]]
    if not names:
        return ""
    if any(part.grouping.kind and unestimable[part.place].any() for part in layout.factors):
        cause = (
            "These terms can stand in for each other, as when each series has only two times. "
            'Remove one, or use family="poisson" if the row effect is among them.'
        )
    elif "sd olre" in names:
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
        f"standard error: {listed(fitted.encoding.fixed.names, separation.unbounded)}. The other "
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


def listed(names: Sequence[str], chosen: Flags) -> str:
    return _first_few([names[place] for place in np.flatnonzero(chosen).tolist()], ", ")


def _first_few(names: Sequence[str], separator: str) -> str:
    rest = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return separator.join(names[:NAMES_SHOWN]) + rest
