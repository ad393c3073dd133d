"""The printed form of the overdispersion measures, and the advice that follows from them."""

import math

from countmix.inference.overdispersion.measures import Measures
from countmix.output.report.document import Document, Heading, Paragraph, Table, number, pvalue

TEST_LABELS = ("Score (z)", "Likelihood ratio", "Wald (z)")
BAND_SAYS = {
    "poisson": "the Poisson model is adequate",
    "negative-binomial": "a negative binomial model is needed",
    "negative-binomial-mixed": "a negative binomial mixed model is needed",
    "caution": "even a negative binomial mixed model may not be enough",
    "unreliable": "none of the usual models is reliable",
}
REFIT = 'Fit family="nb2" or the row effect (family="olre")'
COMPARE = "; cm.compare(formula, data) sets the candidates side by side."


def describe_overdispersion(found: Measures) -> Document:
    chi2 = f"chi-squared {number(found.pearson_chi2)} on {found.df_resid:,} degrees of freedom"
    rows = [
        ("Pearson ratio", f"{number(found.pearson_ratio)} ({chi2})"),
        ("Expected if Poisson", number(found.expected_ratio, 2)),
        ("Deviance ratio", number(found.deviance_ratio)),
    ]
    if not math.isnan(found.relative_variance):
        rows.append(("Relative variance", f"{number(found.relative_variance)} among like rows"))
    basis = (
        f"calibrated on {found.replicates:,} simulations" if found.replicates else "large-sample"
    )
    rows += [("Overdispersion p-value", f"{pvalue(found.pvalue)} ({basis})"), ("Band", found.band)]
    tests = [
        (label, number(statistic), pvalue(p))
        for label, (statistic, p) in zip(TEST_LABELS, found.tests.to_numpy(), strict=True)
    ]
    return Document(
        [
            Heading(f"Overdispersion of the Poisson model {found.formula}"),
            Table(rows),
            Table(tests, ("Classical test against NB2", "statistic", "one-sided p")),
            Paragraph(advise(found)),
        ]
    )


def advise(found: Measures) -> str:
    ratios = (
        f"the Pearson ratio is {number(found.pearson_ratio, 3)}, where Poisson counts would give "
        f"about {number(found.expected_ratio, 2)}"
    )
    rule = (
        f"By a rule of thumb from one simulation study of 100 rows, {BAND_SAYS[found.band]} at "
        "this ratio."
    )
    if found.underdispersed:
        return (
            f"The counts are underdispersed (p-value {pvalue(found.under_pvalue)}): {ratios}. The "
            "published rule of thumb does not cover this, and neither a negative binomial nor a "
            "row effect can describe it. Poisson standard errors are likely too large. Fit "
            'family="compois", and look for a cause, such as an upper limit on the counts.'
        )
    verdict = "The counts are overdispersed"
    if not found.overdispersed:
        verdict = "The test finds no clear evidence of overdispersion"
    return f"{verdict} (p-value {pvalue(found.pvalue)}): {ratios}. {rule} {_next_step(found)}"


def _next_step(found: Measures) -> str:
    if found.band == "poisson":
        return _despite_a_low_ratio(found) if found.overdispersed else "Keep the Poisson model."
    if not found.overdispersed:
        return (
            "The rule and the test disagree: with few rows or low counts, chance alone can give "
            f"such a ratio. That does not prove the Poisson model, and allowing for more variance "
            f"costs little. {REFIT}{COMPARE}"
        )
    step = REFIT
    if found.grouped:
        step += ", keeping the random terms"
    elif found.band != "negative-binomial":
        step += ', with a term such as (1 | site) if rows are grouped, or else with cov="robust"'
    if found.band in ("caution", "unreliable"):
        return (
            "First look for a missing predictor or exposure, outliers and extra zeros; a fit's "
            f"check() helps. {step}{COMPARE}"
        )
    return step + COMPARE


def _despite_a_low_ratio(found: Measures) -> str:
    excess = found.pearson_ratio / found.expected_ratio
    if excess > 1.2:
        why = "the fitted effects absorb part of the variation, so the ratio understates it"
    elif excess > 1:
        why = (
            f"the excess is real but small, and makes Poisson standard errors about "
            f"{1 - excess**-0.5:.0%} too narrow on average"
        )
    else:
        why = "the excess lies in the rows with the largest means, which the ratio hardly weighs"
    return f"The rule and the test disagree: {why}. {REFIT}{COMPARE}"
