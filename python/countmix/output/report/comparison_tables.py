"""Models side by side, and the printed likelihood-ratio test."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from countmix.formula.parts import Role
from countmix.inference.comparison.likelihood_ratio import LikelihoodRatio
from countmix.model.coefficients import count_coefficients
from countmix.model.fitted import Fitted
from countmix.output.report.document import (
    Document,
    Heading,
    Paragraph,
    Table,
    degrees,
    number,
    pvalue,
)
from countmix.output.report.term_labels import coefficient_labels
from countmix.tables.arrays import Flags, Floats

DROPS_RANDOM_TERMS = "drops the random terms, so it is ranked apart"


def comparison(
    given: Sequence[Fitted],
    used: Sequence[Fitted],
    *,
    of_one_formula: bool,
    names: Sequence[str] | None = None,
) -> pd.DataFrame:
    """`used` are the `given` fits on one scale. A column of notes appears if there are any.

    Random terms in a formula describe the design. With few clusters AIC often prefers to drop
    them, which makes the tests wrong, so such models come last and do not count as the best.
    """
    is_grouped = [bool(_random_terms(fitted)) for fitted in used]
    apart = [of_one_formula and any(is_grouped) and not own for own in is_grouped]
    best = min(fitted.aic for fitted, is_apart in zip(used, apart, strict=True) if not is_apart)
    weights = _akaike_weights(np.array([fitted.aic for fitted in used]) - best, np.array(apart))
    rows = [
        {
            "delta_aic": fitted.aic - best,  # first, since pandas hides a wide frame's middle
            "aic": fitted.aic,
            "weight": weight,
            "aicc": _aicc(fitted),
            "llf": fitted.llf,
            "bic": fitted.bic,
            "parameters": fitted.effective_parameters,
            "pearson_ratio": fitted.pearson_ratio,
            "family": fitted.family.name,
            "method": fitted.integration.name,
            **(_effects(fitted) if of_one_formula else {}),
        }
        for fitted, weight in zip(used, weights, strict=True)
    ]
    frame = pd.DataFrame(rows, index=pd.Index(names or _labels(used), name="model"))
    if of_one_formula:  # for the plot
        frame.attrs["labels"] = coefficient_labels(used[0].encoding.fixed)
    admit_zeros = any(fitted.encoding.wrapper.allows_zeros for fitted in used)
    if any(apart):
        frame.insert(1, "keeps_design", np.logical_not(apart))
    if any(notes := [_note(*own, admit_zeros) for own in zip(given, used, apart, strict=True)]):
        frame["note"] = notes
    return frame.iloc[np.lexsort((frame["aic"].to_numpy(), np.array(apart)))]


def _akaike_weights(gaps: Floats, apart: Flags) -> Floats:
    """exp(-gap / 2), as shares of the total. A model that is ranked apart has none."""
    support = np.exp(-np.where(apart, np.nan, gaps) / 2)
    return np.asarray(support / np.nansum(support))


def _aicc(fitted: Fitted) -> float:
    """AIC + 2 k (k + 1) / (n - k - 1), for k parameters and n rows."""
    k = fitted.effective_parameters
    spare = fitted.nobs - k - 1
    return fitted.aic + 2 * k * (k + 1) / spare if spare > 0 else math.inf


def _effects(fitted: Fitted) -> dict[str, float]:
    found, in_curves = count_coefficients(fitted), fitted.encoding.fixed.in_curves
    with np.errstate(over="ignore"):
        columns = {"rate_ratio": np.exp(found.values), "se": found.errors, "pvalue": found.pvalues}
    if fitted.options.is_adjusted:
        columns["df"] = found.reported_df
    return {
        f"{kind}[{name}]": values[j]
        for j, name in enumerate(found.names)
        for kind, values in columns.items()
        if name != "Intercept" and not in_curves[j]
    }


def _note(given: Fitted, used: Fitted, is_apart: bool, others_admit_zeros: bool) -> str:
    notes = [DROPS_RANDOM_TERMS] if is_apart else []
    if used.estimates.status == "separation":
        notes.append("separation: some estimates are infinite")
    if used is not given:
        notes.append(f"refitted (was {given.integration.name})")
    if used.estimates.status == "not_converged":
        notes.append("did not converge")
    if others_admit_zeros and not used.encoding.wrapper.allows_zeros:
        notes.append("takes the lack of zeros as given, which can only raise its likelihood")
    return "; ".join(notes)


def _labels(fits: Sequence[Fitted]) -> list[str]:
    """Such as "nb2 + (1 | site)"; whole formulas if the fixed effects differ."""
    alike = len({fitted.encoding.fixed.names for fitted in fits}) == 1
    labels, seen = [], Counter[str]()
    for fitted in fits:
        label = f"{fitted.family.name}: {fitted.encoding.formula}"
        if alike:
            label = " + ".join([fitted.family.name, *_random_terms(fitted)])
        label = ", ".join([label, *_other_parts(fitted)])
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} [{seen[label]}]")
    return labels


def _other_parts(fitted: Fitted) -> list[str]:
    """Such as "zeros ~ x" and "dispersion ~ f"."""
    wrapper = fitted.encoding.wrapper
    names = {Role.ZERO: "zeros" if wrapper.is_mixture else "hurdle", Role.DISPERSION: "dispersion"}
    parts = [f"{names[role]} ~ {text}" for role, text in fitted.encoding.other_formulas.items()]
    return parts if wrapper.allows_zeros else ["truncated", *parts]


def _random_terms(fitted: Fitted) -> list[str]:
    groupings = (own for own in fitted.encoding.groupings if own.role is Role.COUNT)
    return [term for grouping in groupings for term in grouping.written]


def describe_likelihood_ratio(found: LikelihoodRatio) -> Document:
    law = f"chi2({found.df})"
    if len(found.mixture) > 1:
        parts = (f"{weight:.3g} chi2({df})" for df, weight in found.mixture.items())
        law = " + ".join(parts) + ", as the smaller model lies on a boundary"
    elif math.isfinite(found.df_denom):
        law = f"F({found.df}, {degrees(found.df_denom)}), after conversion for a small sample"
    rows = [
        ("Statistic", number(found.statistic)),
        ("Added parameters", str(found.df)),
        ("Reference", law),
        ("p-value", pvalue(found.pvalue)),
    ]
    return Document([Heading("Likelihood-ratio test"), Table(rows), *map(Paragraph, found.notes)])
