"""The likelihood-ratio test of nested models."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from countmix.formula.parts import Role
from countmix.formula.structures import AR1
from countmix.inference.comparison.common_scale import on_common_scale
from countmix.inference.comparison.nesting import Boundary, boundaries
from countmix.inference.comparison.restrictions import restrictions
from countmix.inference.curves import curves_of, gain_over
from countmix.inference.mixtures import mixture_tail, mixture_weights
from countmix.inference.ratio_laws import ratio_law
from countmix.model.degrees import JointLaw
from countmix.model.fitted import Fitted
from countmix.model.training import training_rows


@dataclass(frozen=True, eq=False)
class LikelihoodRatio:
    statistic: float
    """Twice the gain in log-likelihood."""
    pvalue: float
    df: int
    """The number of parameters that the larger model adds."""
    mixture: dict[int, float]
    """The statistic's law under the smaller model: chi-squared weights by degrees of freedom."""
    notes: tuple[str, ...]
    df_denom: float = math.inf
    """Where a test of coefficients is adjusted, the denominator's degrees of freedom of the F law
    that it is referred to in place of `mixture`."""


def likelihood_ratio_test(smaller: Fitted, larger: Fitted) -> LikelihoodRatio:
    if any(fitted.training.sampling_weights is not None for fitted in (smaller, larger)):
        raise ValueError(
            "Under sampling weights a likelihood ratio has no chi-squared law. Use "
            "wald_test_terms() or contrast()."
        )
    small, large = on_common_scale([smaller, larger])
    _check_same_smooths(small, large)
    edges = boundaries(small, large)
    df = large.parameter_count - small.parameter_count
    if df < 1:
        raise ValueError("The two fits are of the same model, so there is nothing to test.")
    statistic = 2 * gain_over(small, large)
    # Rounding must not decide between the point mass at 0 and the rest of the mixture.
    noise = 1e-6 + 1e-11 * abs(large.estimates.loglik)
    free = df - sum(edge.size * (edge.size + 1) // 2 for edge in edges)
    corr = _correlation(large, edges)
    mixture = mixture_weights(free, [edge.size for edge in edges], corr or 0.0)
    notes = [
        *_fit_notes("smaller", smaller, small),
        *_fit_notes("larger", larger, large),
        *_mixture_notes(small, large, edges, corr),
    ]
    if statistic < -1e3 * noise:
        notes.append("The larger model has the lower likelihood, so its fit missed the maximum.")
    statistic = statistic if statistic > noise else 0.0
    found = LikelihoodRatio(statistic, mixture_tail(statistic, mixture), df, mixture, tuple(notes))
    if edges or small.family != large.family or not large.options.is_adjusted:
        return found
    law = _law_of_coefficients(small, large, df)
    return replace(found, pvalue=law.ratio_pvalue(statistic), df_denom=law.denominator)


def _check_same_smooths(smaller: Fitted, larger: Fitted) -> None:
    small, large = (
        [(role, curve.name, curve.roughness) for role, curve in curves_of(fitted)]
        for fitted in (smaller, larger)
    )
    if small != large:
        raise ValueError(
            "The two models have different smooths. Each smoothness was chosen from the data, so "
            "the likelihood ratio has no known law. Test a smooth by wald_test_terms(), or rank "
            "the models by cm.compare."
        )


def _law_of_coefficients(smaller: Fitted, larger: Fitted, size: int) -> JointLaw:
    if larger.options.robust:
        options = replace(larger.options, robust=False)
        larger = training_rows(larger).refit(larger, options, floored=larger.integration.floored)
    weights = restrictions(smaller, larger)
    # The models may also differ in correlations, which are referred to the same law.
    if weights.shape[0] == 0:
        return JointLaw(size)
    return ratio_law(larger, weights)._replace(size=size)


def _correlation(larger: Fitted, edges: list[Boundary]) -> float | None:
    """Between the estimates of just two boundary parameters, if both are off their boundary."""
    if [edge.size for edge in edges] != [1, 1] or larger.options.robust:
        return None
    rows = larger.estimates.root.tocsr()[[edge.place for edge in edges]].toarray()
    sizes = np.linalg.norm(rows, axis=1)
    if not np.all(sizes > 0):
        return None
    return float(np.clip(rows[0] @ rows[1] / sizes.prod(), -1, 1))


def _fit_notes(which: str, given: Fitted, used: Fitted) -> Iterator[str]:
    if used is not given:
        yield (
            f"The {which} model was refitted by {used.integration.name}, in place of "
            f"{given.integration.name}, to put both likelihoods on one scale."
        )
    if used.estimates.status == "not_converged":
        yield f"The {which} model did not converge, so the test is not reliable."


def _mixture_notes(
    smaller: Fitted, larger: Fitted, edges: list[Boundary], corr: float | None
) -> Iterator[str]:
    added = larger.encoding.parts.keys() - smaller.encoding.parts.keys()
    if Role.ZERO in added and len(larger.encoding.names(Role.ZERO)) > 1:
        yield (
            "Without extra zeros their predictors have no meaning, so the p-value is approximate. "
            'Testing zero_inflation="1" first avoids that.'
        )
    series = [sum(own.kind == AR1 for own in each.encoding.groupings) for each in (smaller, larger)]
    if edges and series[0] < series[1]:
        yield "Without a series its correlation has no meaning, so the p-value is approximate."
    if any(edge.size > 2 for edge in edges):
        yield "With three or more new correlated effects, the p-value is an upper bound."
    if len(edges) > 1 and corr is None:
        yield (
            "The parameters on a boundary are taken as independent. Where they explain the same "
            "variation, the p-value is somewhat too large."
        )
    if larger.options.robust or smaller.options.robust:
        yield "The test rests on the likelihood, and makes no use of robust errors."
