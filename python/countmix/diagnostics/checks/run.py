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
from countmix.diagnostics.predictors import (
    FactorPredictor,
    NumericPredictor,
    Predictor,
    part_predictors,
    predictors,
)
from countmix.formula.parts import Role
from countmix.inference.multiplicity import holm
from countmix.model.coefficients import variance_errors
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import ROW_SD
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
    role: Role = Role.COUNT
    """The part whose linear predictor was checked for a bend."""
    term: str | None = None
    """The predictor as a formula would have it, for the checks whose advice is to add it to one."""
    adjusted: float = np.nan
    flagged: bool = False

    @property
    def name(self) -> str:
        part = None if self.role is Role.COUNT else self.role.label
        return ": ".join(word for word in (self.kind, part, self.subject) if word is not None)


@dataclass(frozen=True, eq=False)
class RowScores:
    """What the tests of patterns ask of each row. The last two are centred."""

    level: Floats
    spread: Floats
    zero: Floats | None
    """None if the family has no likelihood."""


def run_checks(fitted: Fitted, groups: Mapping[str, Codes], rng: Generator) -> list[Check]:
    """`groups` has codes by training row, which are -1 where a label is missing."""
    fitted = model_based(fitted)
    rows, weights = _posterior_rows(fitted, rng), fitted.training.frequencies
    checks, scores = _distribution(rows, weights, rng)
    checks += _structure(fitted, scores.spread)
    for role in fitted.layout.places:
        if role not in fitted.estimates.vanished:
            checks += _bends(fitted, role)
    checks += _along_predictors(fitted, scores)
    checks += [
        Check("dependence", dependence(rows, scores.level, codes, weights), name)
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
) -> tuple[list[Check], RowScores]:
    def centred(scores: Floats) -> Floats:
        return scores - float(np.average(scores, weights=weights))

    fitted, y = rows.fitted, rows.fitted.training.counts
    kinds = ("dispersion", "zeros", "uniformity", "total")
    if fitted.family.has_likelihood:
        tests = ShapeTests(rows, rng)
        outcomes = tests.test("spread"), tests.zeros(), tests.test("shape"), tests.test("total")
        checks, seen = list(map(Check, kinds, outcomes)), tests.observed
        checks.append(_outliers(fitted, seen.tail, weights))
        return checks, RowScores(seen.level, centred(seen.spread), centred(seen.zero))
    # Quasi-Poisson claims two moments only, and fits the total and the dispersion exactly.
    checks = [Check(kind, UNTESTED) for kind in (*kinds, "outliers")]
    if has_whole_counts(fitted):
        checks[-1] = _outliers(fitted, rows.split(y).tail, weights)
    pearson = rows.pearson()
    return checks, RowScores(pearson, centred(pearson * pearson), None)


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


def _structure(fitted: Fitted, spread: Floats) -> Iterator[Check]:
    """Along the prediction of the count part's fixed effects."""
    sample = fitted.training
    beta = fitted.estimates.theta[fitted.layout.count]
    link = sample.design.core().times(beta, fitted.options.workers)
    bend = Bend(standardised(link, sample.weights))
    yield Check("mean_structure", next(curvatures(fitted, [bend])))

    fixed = fitted.linear(sample, clusters=False).eta
    finite = np.isfinite(fixed)  # separated rows have no mean
    fixed[~finite] = fixed[finite].min() if finite.any() else 0
    slack = sparse_level_slack(fitted)  # their errors are in both the spread and the prediction
    along = standardised(fixed, sample.weights)
    yield Check("variance_structure", trend(spread, along, sample.frequencies, slack))


def _bends(fitted: Fitted, role: Role) -> Iterator[Check]:
    """Of one part's linear predictor, along each of its numeric variables and its offset."""
    variables = _varying([*part_predictors(fitted, role), *_offset(fitted, role)])
    numeric = [p for p in variables if isinstance(p, NumericPredictor)]
    weights = fitted.training.weights
    bends = (Bend(standardised(p.values, weights), linear=p.term is None) for p in numeric)
    for predictor, outcome in zip(numeric, curvatures(fitted, bends, role), strict=True):
        if outcome is UNTESTED:
            continue
        if predictor.term is None:
            yield Check("offset", outcome, role=role)
        else:
            yield Check("curve", outcome, predictor.name, role=role)


def _along_predictors(fitted: Fitted, scores: RowScores) -> Iterator[Check]:
    """The spread along every part's variables; and the zeros along those that a zero part lacks."""
    variables = _varying([*predictors(fitted), *_offset(fitted, Role.COUNT)])
    variables.sort(key=lambda predictor: isinstance(predictor, FactorPredictor))
    for predictor in variables:
        yield _along("spread", fitted, scores.spread, predictor)
    if scores.zero is None or Role.ZERO not in fitted.layout.places:
        return
    fitted_terms = {predictor.term for predictor in part_predictors(fitted, Role.ZERO)}
    for predictor in variables:
        if predictor.term not in fitted_terms:
            yield _along("zeros", fitted, scores.zero, predictor)


def _along(kind: str, fitted: Fitted, scores: Floats, predictor: Predictor) -> Check:
    sample = fitted.training
    if isinstance(predictor, FactorPredictor):
        outcome = resemblance(scores, predictor.codes, sample.frequencies)
    else:
        outcome = trend(scores, standardised(predictor.values, sample.weights), sample.frequencies)
    return Check(kind, outcome, predictor.name, term=predictor.term)


def _offset(fitted: Fitted, role: Role) -> list[Predictor]:
    offset = fitted.training.parts[role].offset
    return [] if offset is None else [NumericPredictor("the offset", None, offset)]


def _varying(variables: list[Predictor]) -> list[Predictor]:
    """Without those that are an intercept by another name."""
    return [p for p in variables if isinstance(p, FactorPredictor) or np.ptp(p.values) > 0]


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

    family, place = fitted.family, fitted.layout.family
    if family.is_poisson_at_zero:  # or else its parameter is no variance
        if Role.DISPERSION in fitted.estimates.vanished and place is None:
            yield check(family.symbol or ROW_SD, 0.0, 0.0)
        elif family.symbol and place is not None:
            error = fitted.estimates.standard_errors[place]
            yield check(family.symbol, float(fitted.shared_parameter), error)
    yield from map(check, fitted.layout.sd_names, fitted.sd**2, variance_errors(fitted))
