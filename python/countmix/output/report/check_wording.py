"""The findings of the checks, each a sentence with a next step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from countmix.diagnostics.checks.run import BETWEEN_ROWS, LEVEL, Check
from countmix.diagnostics.checks.shape import MANY_COEFFICIENTS
from countmix.diagnostics.conditional import Conditional
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.statistics import row_name
from countmix.output.report import check_advice as advice
from countmix.output.report.check_order import is_at_poisson_limit, urgency
from countmix.output.report.check_remedies import Advice
from countmix.output.report.dependence_advice import for_dependence, for_serial_correlation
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
    "serial": "Residuals do not resemble their neighbours along {}.",
    "influence": "No single row dominates the coefficients.",
    "variance": "The estimate for {} is over one standard error from zero.",
}


@dataclass(frozen=True)
class Finding:
    check: Check
    verdict: str
    statement: str
    advice: Advice = field(default_factory=Advice)
    caveat: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.statement, str(self.advice), self.caveat)))


def _verdict(fitted: Fitted, check: Check) -> str:
    if check.flagged:
        return "flagged"
    if check.kind == "total" and fitted.family.has_likelihood:
        gap = fitted.model_total / fitted.statistics.observed_total - 1
        if abs(gap) > MATERIAL_GAP:  # under a long tail, a gap that matters can be within chance
            return "note"
    if check.kind in BETWEEN_ROWS and check.outcome.pvalue < LEVEL:
        return "note"  # dependence that is too weak to prove can still make a test mislead
    if math.isnan(check.outcome.statistic):
        return "not tested"
    return "note" if check.kind == "variance" and check.outcome.statistic < NEAR_ZERO else "ok"


def finding(fitted: Fitted, check: Check) -> Finding:
    match verdict := _verdict(fitted, check):
        case "ok":
            return Finding(check, verdict, _passed(check))
        case "note" if check.kind == "total":
            statement = (
                f"{_totals(fitted)}. Chance could explain that, but treat predicted means with "
                "care, and rank the families by cm.compare."
            )
            return Finding(check, verdict, statement)
        case "note" if check.kind in BETWEEN_ROWS:
            statement, step = _of_pattern(fitted, check)
            doubt = "Among so many checks this could be chance, but allowing for it costs little."
            return Finding(check, verdict, f"{statement} {doubt}", step)
        case "note":
            return Finding(check, verdict, _small_variance(fitted, check))
        case "flagged":
            statement, step = _of_distribution(fitted, check) or _of_pattern(fitted, check)
            return Finding(check, verdict, statement, step, _caveat(fitted, check))
    return Finding(check, verdict, _not_tested(fitted, check))


def worth_reporting(fitted: Fitted, findings: Sequence[Finding]) -> list[Finding]:
    """Those that are flagged, in the order in which to mend them, and then the notes."""
    reported = [own for own in findings if own.verdict in ("flagged", "note")]
    checks = [own.check for own in reported]
    return sorted(
        reported, key=lambda own: (own.verdict == "note", -urgency(fitted, own.check, checks))
    )


def describe_checks(fitted: Fitted, findings: Sequence[Finding]) -> Document:
    flagged = sum(own.check.flagged for own in findings)
    opening = f"{flagged} of {len(findings)} checks flagged." if flagged else "No check is flagged."
    if fitted.estimates.status == "not_converged":
        opening += " The fit did not converge, so none of them is reliable."
    elif flagged > 1:
        opening += " One fault often sets off several, so mend the first and check again."
    blocks: list[Block] = [
        Heading(f"Checks of {fitted.encoding.formula} ({fitted.family.name})"),
        Paragraph(opening),
        *(Paragraph(f"[{own.check.name}] {own}") for own in worth_reporting(fitted, findings)),
    ]
    closing = f"Tests are flagged at {LEVEL:.0%} over all of them together, by Holm's adjustment."
    header = ("check", "statistic", "unit", "p-value", "adjusted", "verdict")
    return Document([*blocks, Table(list(map(_table_row, findings)), header), Paragraph(closing)])


def _table_row(own: Finding) -> tuple[str, ...]:
    check, outcome = own.check, own.check.outcome
    unit = f"chi2({outcome.df:.0f})" if outcome.unit == "chi2" else outcome.unit
    pvalues = pvalue(outcome.pvalue), pvalue(check.adjusted)
    return check.name, number(outcome.statistic, 3), unit, *pvalues, own.verdict


def _caveat(fitted: Fitted, check: Check) -> str:
    coefficients = fitted.rank
    crowded = coefficients > MANY_COEFFICIENTS and fitted.nobs < FEW_ROWS_EACH * coefficients
    if not crowded or check.kind not in _BIASED:
        return ""
    return (
        f"But so many coefficients ({coefficients:,} for {fitted.nobs:,} rows) bias the "
        "estimates, and can cause this finding in a true model. Check again with the factor as a "
        "random term, as in (1 | g)."
    )


def _of_dispersion(fitted: Fitted, check: Check) -> tuple[str, Advice]:
    is_wider = check.outcome.statistic > 0
    step = (advice.for_wrong_shape if is_wider else advice.for_underdispersion)(fitted, check)
    if not is_at_poisson_limit(
        fitted
    ):  # the dispersion fits the variance, so the shape is at fault
        has_poisson_rows = fitted.estimates.runaway[fitted.layout.place(Role.DISPERSION)].any()
        return (
            "The residuals' spread does not match the fitted dispersion, so the family's tails "
            "have the wrong shape.",
            step if has_poisson_rows else advice.for_wrong_shape(fitted, check),
        )
    if is_wider:
        return (
            "The counts are overdispersed: they vary more than the model allows, so its "
            "standard errors are too small.",
            step,
        )
    return (
        "The counts are underdispersed: they vary less than the model says, so its "
        "standard errors are too large.",
        step,
    )


def _of_zeros(fitted: Fitted, check: Check) -> tuple[str, Advice]:
    if check.subject is not None:
        return (
            f"The share of zeros changes with {check.subject} in a way that the model misses.",
            advice.for_unequal_zeros(fitted, check),
        )
    seen = fitted.training.frequencies @ (fitted.training.counts == 0)
    if check.outcome.statistic < 0:
        way, step = "fewer", advice.for_lack_of_zeros(fitted)
    else:
        way, step = "more", advice.for_excess_zeros(fitted)
    if check.rival is not None and check.rival.gain > check.outcome.statistic**2:
        step = advice.for_wrong_shape(fitted, check)  # which promises more than a zero part does
    return f"There are {way} zeros ({seen:,.0f}) than the model expects.", step


def _of_distribution(fitted: Fitted, check: Check) -> tuple[str, Advice] | None:
    statistic = check.outcome.statistic
    match check.kind:
        case "dispersion":
            return _of_dispersion(fitted, check)
        case "zeros":
            return _of_zeros(fitted, check)
        case "uniformity":
            return (
                "The quantile residuals do not have the distribution that they should, so "
                "intervals for new counts will be off; fit.plot() shows how.",
                advice.for_wrong_shape(fitted, check),
            )
        case "total":
            return (
                f"{_totals(fitted)}: the family misfits the largest counts, which biases "
                "predicted means.",
                advice.for_wrong_shape(fitted, check),
            )
        case "outliers":
            others = f", and so are {statistic - 1:,.0f} more" if statistic > 1 else ""
            return (
                f"{_row(fitted, check)} is too extreme for the model{others}.",
                advice.for_outliers(fitted, check),
            )
        case "influence":
            return (
                f"{_row(fitted, check)} dominates the fit: its Cook's distance is "
                f"{number(statistic, 3)}.",
                advice.for_suspect_row(fitted, check),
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


def _of_pattern(fitted: Fitted, check: Check) -> tuple[str, Advice]:
    name, predictor = check.subject, _LINEAR_PREDICTORS[check.role]
    match check.kind:
        case "mean_structure":
            return "The counts bend away from the fitted values.", advice.for_bent_mean(fitted)
        case "variance_structure":
            way = "grows" if check.outcome.statistic > 0 else "shrinks"
            return (
                f"The residuals' spread {way} with the fitted values, so the variance follows the "
                "mean in another way than this family's.",
                advice.for_fan(fitted, check),
            )
        case "curve":
            return (
                f"The {predictor} bends along {name} in a way that the model misses.",
                advice.for_curve(fitted, check),
            )
        case "offset":
            statement = f"The {predictor} does not follow its offset."
            if check.role is Role.COUNT:
                statement = "The counts do not rise in proportion to the exposure."
            return statement, advice.for_offset(fitted, check.role)
        case "spread":
            return (
                f"The residuals' spread changes with {name}.",
                advice.for_unequal_spread(fitted, check),
            )
        case "serial":
            within = "" if check.series is None else f" within each {check.series.name}"
            return (
                f"Residuals resemble their neighbours along {name}{within}, with a correlation of "
                f"{number(check.outcome.statistic, 2)}, so standard errors may be too small.",
                for_serial_correlation(fitted, check),
            )
    return (
        f"Rows that share a value of {name} are more alike than the model allows, so standard "
        "errors may be too small.",
        for_dependence(fitted, check),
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
