"""Runs every check of a fit, and decides which to flag.

The residual checks condition on one posterior draw of the coefficients and the cluster effects.
Under a true model the rows are then independent draws from known distributions, whereas about the
estimates they would lie too close.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from countmix.diagnostics.checks.curvature import Bend, curvatures
from countmix.diagnostics.checks.dependence import dependence
from countmix.diagnostics.checks.outcome import UNTESTED, Outcome
from countmix.diagnostics.checks.patterns import resemblance, standardised, trend
from countmix.diagnostics.checks.shape import ShapeTests, sparse_level_slack
from countmix.diagnostics.conditional import Conditional, has_whole_counts
from countmix.diagnostics.covariance import model_based, split_root
from countmix.diagnostics.influence import influence
from countmix.diagnostics.predictors import FactorPredictor, NumericPredictor, predictors
from countmix.inference.multiplicity import holm
from countmix.model.coefficients import variance_errors
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Codes, Floats

LEVEL = 0.05
"""The chance that any test is flagged when the model is true."""
DOMINANT = 1.0
"""Cook's distance past which a row is flagged."""
WILD_MOVE = 30.0
"""A draw that moves a log rate this far comes from a flat likelihood, of which the normal
approximation says nothing. The checks then condition on the estimates."""


@dataclass(frozen=True)
class Check:
    kind: str
    outcome: Outcome
    subject: str | None = None
    """The predictor, column or variance that was checked."""
    row: int = -1
    """The training row that stands out, for the checks that name one."""
    adjusted: float = np.nan
    flagged: bool = False

    @property
    def name(self) -> str:
        return self.kind if self.subject is None else f"{self.kind}: {self.subject}"


def run_checks(fitted: Fitted, groups: Mapping[str, Codes], rng: Generator) -> list[Check]:
    """`groups` has codes by training row, which are -1 where a label is missing."""
    fitted = model_based(fitted)
    rows, weights = _posterior_rows(fitted, rng), fitted.training.frequencies
    checks, level, spread = _distribution(rows, weights, rng)
    checks += _patterns(fitted, spread - np.average(spread, weights=weights), weights)
    checks += [
        Check("dependence", dependence(rows, level, codes, weights), name)
        for name, codes in groups.items()
    ]
    return [*_adjusted(checks), _dominance(fitted), *_variances(fitted)]


def _posterior_rows(fitted: Fitted, rng: Generator) -> Conditional:
    own, _ = split_root(fitted)
    move = np.asarray(own @ rng.standard_normal(own.shape[1]))
    design, threads = fitted.training.design.core(), fitted.options.workers
    if not np.abs(design.times(move[fitted.layout.count], threads)).max() < WILD_MOVE:
        return Conditional.drawn(fitted, rng)
    return Conditional.drawn(fitted, rng, fitted.estimates.theta + move)


def _distribution(
    rows: Conditional, weights: Floats, rng: Generator
) -> tuple[list[Check], Floats, Floats]:
    """The checks, and each row's score for its level and for its spread."""
    fitted, y = rows.fitted, rows.fitted.training.counts
    kinds = ("dispersion", "zeros", "uniformity", "total")
    if fitted.family.has_likelihood:
        tests = ShapeTests(rows, rng)
        outcomes = tests.test("spread"), tests.zeros(), tests.test("shape"), tests.test("total")
        checks, seen = list(map(Check, kinds, outcomes)), tests.observed
        return [*checks, _outliers(fitted, seen.tail, weights)], seen.level, seen.spread
    # Quasi-Poisson claims two moments only, and fits the total and the dispersion exactly.
    checks = [Check(kind, UNTESTED) for kind in (*kinds, "outliers")]
    if has_whole_counts(fitted):
        checks[-1] = _outliers(fitted, rows.split(y).tail, weights)
    pearson = rows.pearson()
    return checks, pearson, pearson * pearson


def _outliers(fitted: Fitted, tail: Floats, weights: Floats) -> Check:
    """The least likely row, with Bonferroni's allowance for two sides of every row."""
    worst, allowance = int(np.argmin(tail)), 2 * fitted.nobs
    beyond = float(weights @ (tail < LEVEL / allowance))
    outcome = Outcome(beyond, min(allowance * float(tail[worst]), 1.0), "rows")
    return Check("outliers", outcome, row=worst)


def _dominance(fitted: Fitted) -> Check:
    distances = np.nan_to_num(influence(fitted).cooks_distance)
    worst = int(np.argmax(distances))
    largest = float(distances[worst])
    return Check(
        "influence", Outcome(largest, np.nan, "Cook's D"), row=worst, flagged=largest > DOMINANT
    )


def _patterns(fitted: Fitted, spread: Floats, weights: Floats) -> Iterator[Check]:
    sample = fitted.training

    def scaled(values: Floats) -> Floats | None:
        return standardised(values, sample.weights)

    fixed = fitted.linear(sample, clusters=False).eta
    finite = np.isfinite(fixed)  # separated rows have no mean
    fixed[~finite] = fixed[finite].min()
    beta = fitted.estimates.theta[fitted.layout.count]
    link = sample.design.core().times(beta, fitted.options.workers)
    yield Check("mean_structure", next(curvatures(fitted, [Bend(scaled(link))])))
    slack = sparse_level_slack(fitted)  # their errors are in both the spread and the prediction
    yield Check("variance_structure", trend(spread, scaled(fixed), weights, slack))

    found = list(predictors(fitted))
    numeric = [p for p in found if isinstance(p, NumericPredictor)]
    if sample.offset is not None:
        numeric.append(NumericPredictor("the offset", sample.offset))
    numeric = [p for p in numeric if np.ptp(p.values) > 0]  # not an intercept by another name
    bends = (Bend(scaled(p.values), linear=p.values is sample.offset) for p in numeric)
    for predictor, outcome in zip(numeric, curvatures(fitted, bends), strict=True):
        if outcome is not UNTESTED:
            kind = "offset" if predictor.values is sample.offset else "curve"
            yield Check(kind, outcome, None if kind == "offset" else predictor.name)
    for predictor in numeric:
        yield Check("spread", trend(spread, scaled(predictor.values), weights), predictor.name)
    for factor in (p for p in found if isinstance(p, FactorPredictor)):
        yield Check("spread", resemblance(spread, factor.codes, weights), factor.name)


def _adjusted(checks: list[Check]) -> list[Check]:
    adjusted = holm(np.array([check.outcome.pvalue for check in checks]))
    return [
        replace(check, adjusted=p, flagged=p < LEVEL)
        for check, p in zip(checks, adjusted.tolist(), strict=True)
    ]


def _variances(fitted: Fitted) -> Iterator[Check]:
    """Each variance over its standard error. A zero is an estimate and no misfit: never flagged."""

    def check(name: str, variance: float, error: float) -> Check:
        ratio = variance / error if error else 0 * variance  # NaN if it is not identified
        return Check("variance", Outcome(float(ratio), np.nan), name)

    if fitted.family.symbol and (place := fitted.layout.family) is not None:
        yield check(fitted.family.symbol, fitted.phi, fitted.estimates.standard_errors[place])
    yield from map(check, fitted.layout.sd_names, fitted.sd**2, variance_errors(fitted))
