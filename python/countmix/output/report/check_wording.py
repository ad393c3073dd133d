"""The findings of the checks, each a sentence with a next step."""

import math
from collections.abc import Sequence

from countmix.diagnostics.checks.run import LEVEL, Check
from countmix.diagnostics.checks.shape import MANY_COEFFICIENTS
from countmix.diagnostics.conditional import Conditional
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.statistics import row_name
from countmix.output.report import check_advice as advice
from countmix.output.report.document import (
    Block,
    Document,
    Heading,
    Paragraph,
    Table,
    number,
    pvalue,
)
from countmix.output.report.notes import MATERIAL_GAP

NEAR_ZERO = 1.0
"""A variance within this many standard errors of zero gets a note."""

LARGE_DISPERSION = 1.0
"""Past this, a standard error as large as the estimate shows a likelihood that is flat towards the
upper limit which truncation allows, and says nothing of zero."""

FEW_ROWS_EACH = 30
"""With fewer rows than this for each of many coefficients, a flag may be a false alarm."""

_BIASED = ("dispersion", "zeros", "uniformity", "total", "variance_structure", "spread")

_LINEAR_PREDICTORS = {
    Role.COUNT: "log mean",
    Role.ZERO: "logit of a zero",
    Role.DISPERSION: "log of the dispersion",
}

_PASSED = {
    "dispersion": "The counts vary about as much as the model says.",
    "zeros": "The number of zeros is about what the model expects.",
    "uniformity": "The quantile residuals have about the right distribution.",
    "total": "The fitted total agrees with the observed one, within chance.",
    "outliers": "No count is too extreme for the model.",
    "mean_structure": "The counts follow the fitted values without a bend.",
    "variance_structure": "The residuals' spread does not change with the fitted values.",
    "curve": "The effect of {} shows no further bend.",
    "offset": "The counts rise in proportion to the exposure.",
    "spread": "The residuals' spread does not change with {}.",
    "dependence": "Rows that share a value of {} are no more alike than others.",
    "influence": "No single row dominates the coefficients.",
    "variance": "The estimate for {} is over one standard error from zero.",
}


def verdict(fitted: Fitted, check: Check) -> str:
    if check.flagged:
        return "flagged"
    if check.kind == "total" and fitted.family.has_likelihood:
        gap = fitted.model_total / fitted.statistics.observed_total - 1
        if abs(gap) > MATERIAL_GAP:  # under a long tail, a gap that matters can be within chance
            return "note"
    if math.isnan(check.outcome.statistic):
        return "not tested"
    return "note" if check.kind == "variance" and check.outcome.statistic < NEAR_ZERO else "ok"


def finding(fitted: Fitted, check: Check) -> str:
    match verdict(fitted, check):
        case "ok":
            return _passed(check)
        case "note" if check.kind == "total":
            return (
                f"{_totals(fitted)}. Chance could explain that, but treat predicted means with "
                f"care. {advice.rivals(fitted)}"
            )
        case "note":
            return _small_variance(fitted, check)
        case "flagged":
            text = _of_distribution(fitted, check) or _of_pattern(fitted, check)
            return text + _caveat(fitted, check)
    return _not_tested(fitted, check)


def describe_checks(fitted: Fitted, checks: Sequence[Check], findings: Sequence[str]) -> Document:
    flagged = sum(check.flagged for check in checks)
    opening = f"{flagged} of {len(checks)} checks flagged." if flagged else "No check is flagged."
    if fitted.estimates.status == "not_converged":
        opening += " The fit did not converge, so none of them is reliable."
    blocks: list[Block] = [
        Heading(f"Checks of {fitted.encoding.formula} ({fitted.family.name})"),
        Paragraph(opening),
    ]
    for wanted in ("flagged", "note"):
        chosen = (
            pair
            for pair in zip(checks, findings, strict=True)
            if verdict(fitted, pair[0]) == wanted
        )
        blocks += [Paragraph(f"[{check.name}] {text}") for check, text in chosen]
    rows = [
        (
            c.name,
            number(c.outcome.statistic, 3),
            c.outcome.unit,
            pvalue(c.outcome.pvalue),
            pvalue(c.adjusted),
            verdict(fitted, c),
        )
        for c in checks
    ]
    closing = f"Tests are flagged at {LEVEL:.0%} over all of them together, by Holm's adjustment."
    header = ("check", "statistic", "unit", "p-value", "adjusted", "verdict")
    return Document([*blocks, Table(rows, header), Paragraph(closing)])


def _caveat(fitted: Fitted, check: Check) -> str:
    coefficients = fitted.rank
    crowded = coefficients > MANY_COEFFICIENTS and fitted.nobs < FEW_ROWS_EACH * coefficients
    if not crowded or check.kind not in _BIASED:
        return ""
    return (
        f" But so many coefficients ({coefficients:,} for {fitted.nobs:,} rows) bias the "
        "estimates, and can cause this finding in a true model. Check again with the factor as a "
        "random term, as in (1 | g)."
    )


def _of_dispersion(fitted: Fitted, statistic: float) -> str:
    is_at_limit = Role.DISPERSION in fitted.estimates.vanished or fitted.distribution.phi == 0
    step = advice.rivals(fitted) if statistic > 0 else advice.for_underdispersion(fitted)
    if not is_at_limit:  # the dispersion fits the variance, so the shape is at fault
        has_poisson_rows = fitted.estimates.runaway[fitted.layout.place(Role.DISPERSION)].any()
        return (
            "The residuals' spread does not match the fitted dispersion, so the family's tails "
            f"have the wrong shape. {step if has_poisson_rows else advice.rivals(fitted)}"
        )
    if statistic > 0:
        return (
            "The counts are overdispersed: they vary more than the model allows, so its "
            f"standard errors are too small. {step}"
        )
    return (
        "The counts are underdispersed: they vary less than the model says, so its "
        f"standard errors are too large. {step}"
    )


def _of_zeros(fitted: Fitted, check: Check) -> str:
    if check.subject is not None:
        return (
            f"The share of zeros changes with {check.subject} in a way that the model misses. "
            f"{advice.for_unequal_zeros(fitted, check)}"
        )
    seen = fitted.training.frequencies @ (fitted.training.counts == 0)
    if check.outcome.statistic < 0:
        way, step = "fewer", advice.for_lack_of_zeros(fitted)
    else:
        way, step = "more", advice.for_excess_zeros(fitted)
    return f"There are {way} zeros ({seen:,.0f}) than the model expects. {step}"


def _of_distribution(fitted: Fitted, check: Check) -> str | None:
    statistic = check.outcome.statistic
    match check.kind:
        case "dispersion":
            return _of_dispersion(fitted, statistic)
        case "zeros":
            return _of_zeros(fitted, check)
        case "uniformity":
            return (
                "The quantile residuals do not have the distribution that they should, so "
                f"intervals for new counts will be off. Look at fit.plot(). {advice.rivals(fitted)}"
            )
        case "total":
            return (
                f"{_totals(fitted)}: the family misfits the largest counts, which biases "
                f"predicted means. {advice.rivals(fitted)}"
            )
        case "outliers":
            others = f", and so are {statistic - 1:,.0f} more" if statistic > 1 else ""
            return (
                f"{_row(fitted, check)} is too extreme for the model{others}. Look for recording "
                "errors, and see whether the conclusions hold without such rows."
            )
        case "influence":
            return (
                f"{_row(fitted, check)} dominates the fit: its Cook's distance is "
                f"{number(statistic, 3)}. Check its values, and refit without it."
            )
    return None


def _totals(fitted: Fitted) -> str:
    expected, seen = number(fitted.model_total), f"{fitted.statistics.observed_total:,.0f}"
    return (
        f"The total that the model's distribution implies is {expected} against an observed {seen}"
    )


def _row(fitted: Fitted, check: Check) -> str:
    place, name = check.row, row_name(fitted.training.placement, check.row)
    count, mean = fitted.training.counts[place], Conditional.at_modes(fitted).means()[place]
    return f"Row {name} (count {count:,.15g}, fitted {number(mean, 3)})"


def _of_pattern(fitted: Fitted, check: Check) -> str:
    name, predictor = check.subject, _LINEAR_PREDICTORS[check.role]
    match check.kind:
        case "mean_structure":
            return (
                "The counts bend away from the fitted values. Look for a missing interaction, or "
                "a predictor that needs a curve or a logarithm."
            )
        case "variance_structure":
            way = "grows" if check.outcome.statistic > 0 else "shrinks"
            return (
                f"The residuals' spread {way} with the fitted values, so the variance follows the "
                "mean in another way than this family's. Compare other families by "
                f"cm.compare{advice.or_robust(fitted)}."
            )
        case "curve":
            return (
                f"The {predictor} bends along {name} in a way that the model misses. Give it a "
                "more flexible term, such as a spline with bs() or a polynomial with poly()."
            )
        case "offset" if check.role is Role.COUNT:
            return (
                "The counts do not rise in proportion to the exposure. Add its logarithm as a "
                "predictor too."
            )
        case "offset":
            return f"The {predictor} does not follow its offset. Add that as a predictor too."
        case "spread":
            step = advice.for_unequal_spread(fitted, check)
            return f"The residuals' spread changes with {name}. {step}"
    return (
        f"Rows that share a value of {name} are more alike than the model allows, so standard "
        f"errors may be too small. {advice.for_dependence(fitted, str(name))}"
    )


def _passed(check: Check) -> str:
    if check.kind == "zeros" and check.subject is not None:
        return f"The share of zeros changes with {check.subject} no more than the model says."
    if check.role is Role.COUNT:
        return _PASSED[check.kind].format(check.subject)
    predictor = _LINEAR_PREDICTORS[check.role]
    if check.kind == "offset":
        return f"The {predictor} follows its offset."
    return f"The {predictor} shows no further bend along {check.subject}."


def _not_tested(fitted: Fitted, check: Check) -> str:
    if not fitted.family.has_likelihood and check.kind in ("dispersion", "zeros", "uniformity"):
        return 'Quasi-Poisson has no distribution to test; family="nb1" has the same variance.'
    wrapper = fitted.encoding.wrapper
    if check.name == "zeros" and wrapper.is_hurdle:
        return "A hurdle fits the number of zeros, whatever the data."
    if check.name == "zeros" and wrapper.truncates:
        return "Zeros cannot occur under truncation."
    return "These data and this model leave nothing to test."


def _small_variance(fitted: Fitted, check: Check) -> str:
    where = "is zero" if check.outcome.statistic == 0 else "is within one standard error of zero"
    if check.subject in fitted.layout.sd_names[fitted.layout.row_variance is not None :]:
        return (
            f"The variance of {check.subject} {where}. The fit is valid: keep the term if the "
            "design calls for it, or else drop it."
        )
    what = "row effect's variance" if fitted.family.has_row_effect else "dispersion"
    if fitted.encoding.wrapper.truncates and fitted.phi > LARGE_DISPERSION:
        return (
            f"The {what} is large, and smaller than its standard error: positive counts alone say "
            "little of it, or of the intercept. Use profile intervals."
        )
    simpler = advice.for_no_overdispersion(fitted)
    return f"The {what} {where}. The fit is valid, and {simpler} would do about as well."
