"""The findings of the checks, each a sentence with a next step."""

import math
from collections.abc import Sequence

from countmix.diagnostics.checks.run import LEVEL, Check
from countmix.diagnostics.checks.shape import MANY_COEFFICIENTS
from countmix.diagnostics.conditional import Conditional
from countmix.model.fitted import Fitted
from countmix.model.statistics import row_name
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

FEW_ROWS_EACH = 30
"""With fewer rows than this for each of many coefficients, a flag may be a false alarm."""

_BIASED = ("dispersion", "zeros", "uniformity", "total", "variance_structure", "spread")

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
    if math.isnan(check.outcome.statistic):
        return "not tested"
    if check.kind == "total":  # under a long tail, a gap that matters can be within chance
        gap = fitted.model_total / fitted.statistics.observed_total - 1
        return "note" if abs(gap) > MATERIAL_GAP else "ok"
    return "note" if check.kind == "variance" and check.outcome.statistic < NEAR_ZERO else "ok"


def finding(fitted: Fitted, check: Check) -> str:
    match verdict(fitted, check):
        case "ok":
            return _PASSED[check.kind].format(check.subject)
        case "note" if check.kind == "total":
            return (
                f"{_totals(fitted)}. Chance could explain that, but treat predicted means with "
                f"care. {_rivals(fitted)}"
            )
        case "note":
            return _small_variance(fitted, check)
        case "flagged":
            text = _of_distribution(fitted, check) or _of_pattern(check)
            return text + _caveat(fitted, check)
    if not fitted.family.has_likelihood and check.kind in ("dispersion", "zeros", "uniformity"):
        return 'Quasi-Poisson has no distribution to test; family="nb1" has the same variance.'
    return "These data and this model leave nothing to test."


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


def _rivals(fitted: Fitted) -> str:
    names = [f'"{name}"' for name in ("olre", "nb2", "nb1") if name != fitted.family.name]
    return f"Compare family={' or '.join(names)} by cm.compare."


def _of_distribution(fitted: Fitted, check: Check) -> str | None:
    statistic, sample = check.outcome.statistic, fitted.training
    match check.kind:
        case "dispersion" if fitted.phi > 0:  # which fits the variance, so the shape is at fault
            return (
                "The residuals' spread does not match the fitted dispersion, so the family's "
                f"tails have the wrong shape. {_rivals(fitted)}"
            )
        case "dispersion" if statistic > 0:
            return (
                "The counts are overdispersed: they vary more than the model allows, so its "
                f"standard errors are too small. {_rivals(fitted)}"
            )
        case "dispersion":
            return (
                "The counts are underdispersed: they vary less than the model says, so its "
                'standard errors are too large. Use cov="robust" or family="quasipoisson".'
            )
        case "zeros":
            seen = sample.frequencies @ (sample.counts == 0)
            if statistic < 0:
                return (
                    f"There are fewer zeros ({seen:,.0f}) than the model expects. See whether "
                    f"zeros went unrecorded. {_rivals(fitted)}"
                )
            step = (
                "Add predictors to zero_inflation"
                if sample.encoding.wrapper.has_zero_part
                else 'Try zero_inflation="1"'
            )
            return (
                f"There are more zeros ({seen:,.0f}) than the model expects. {step}. "
                f"{_rivals(fitted)}"
            )
        case "uniformity":
            return (
                "The quantile residuals do not have the distribution that they should, so "
                f"intervals for new counts will be off. Look at fit.plot(). {_rivals(fitted)}"
            )
        case "total":
            return (
                f"{_totals(fitted)}: the family misfits the largest counts, which biases "
                f"predicted means. {_rivals(fitted)}"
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


def _of_pattern(check: Check) -> str:
    name, way = check.subject, "grows" if check.outcome.statistic > 0 else "shrinks"
    return {
        "mean_structure": "The counts bend away from the fitted values. Look for a missing "
        "interaction, or a predictor that needs a curve or a logarithm.",
        "variance_structure": f"The residuals' spread {way} with the fitted values, so the "
        "variance follows the mean in another way than this family's. Compare other families by "
        'cm.compare, or use cov="robust".',
        "curve": f"The log mean bends along {name} in a way that the model misses. Give it a more "
        "flexible term, such as a spline with bs() or a polynomial with poly().",
        "offset": "The counts do not rise in proportion to the exposure. Add its logarithm as a "
        "predictor too.",
        "spread": f"The residuals' spread changes with {name}. Look for a missing interaction or "
        'random slope with it, or use cov="robust".',
        "dependence": f"Rows that share a value of {name} are more alike than the model allows, so "
        f"standard errors may be too small. Add (1 | {name}) to the formula.",
    }[check.kind]


def _small_variance(fitted: Fitted, check: Check) -> str:
    where = "is zero" if check.outcome.statistic == 0 else "is within one standard error of zero"
    if check.subject in fitted.layout.sd_names[fitted.layout.row_variance is not None :]:
        return (
            f"The variance of {check.subject} {where}. The fit is valid: keep the term if the "
            "design calls for it, or else drop it."
        )
    what = "row effect's variance" if fitted.family.has_row_effect else "dispersion"
    return f'The {what} {where}. The fit is valid, and family="poisson" would do about as well.'
