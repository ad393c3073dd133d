"""Smearing factors within the levels that are compared.

One factor for all rows makes a ratio of means equal to the ratio of typical rates, which is wrong
if the levels differ in spread. So each level gets its own c = T / D, as in model/smearing.py.
Factors that interact get one for each cell. Factors that do not keep their ratios apart:

    log c(a, b) = log c(a) + log c(b) - log c(all rows).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from scipy.sparse import csr_matrix

from countmix.errors import DataError
from countmix.formula.design import Predictors, Sample
from countmix.inference.marginal.column_summaries import level_codes, summaries
from countmix.inference.marginal.linkage import linked_sets, term_columns
from countmix.model.fitted import Fitted
from countmix.model.margins import Covariate, LevelFactors, Margin
from countmix.model.smearing import Totals
from countmix.model.training import training_rows
from countmix.predict.linearised import Linearised, Smeared
from countmix.predict.means import Target, row_means
from countmix.tables.arrays import Codes, Floats
from countmix.tables.labels import Levels

MOST_LEVELS = 1000  # of which each costs a pass over the rows
MOST_SAVED_LEVELS = 200
# Chosen by simulation, so that intervals cover from 4 rows a level, and at row sds up to 1.5.
STRETCH, MAKE_UP = 3.0, 1.5
RANK_TOLERANCE = 1e-12


def factor_levels(fitted: Fitted) -> dict[str, Levels]:
    found, order = summaries(fitted), fitted.encoding.variable_columns
    own = ((name, found[name]) for name in order if name in found)
    return {name: levels for name, levels in own if not isinstance(levels, Covariate)}


def smearing_within(fitted: Fitted, cells: Mapping[str, Codes]) -> Linearised:
    """log c for some cells, which are given as each factor's codes."""
    levels = factor_levels(fitted)
    margins = _interacting(fitted, [name for name in levels if name in cells])
    signs = dict.fromkeys(margins, 1) | ({(): 1 - len(margins)} if len(margins) > 1 else {})
    factors = _level_factors(fitted, list(signs))
    count = len(next(iter(cells.values())))
    weights = np.zeros((count, len(factors.log_corrections)))
    for margin, sign in signs.items():
        own = _Cells({name: levels[name] for name in margin}).combined(cells, count)
        weights[np.arange(count), factors.margins[margin].start + own] = sign
    # The errors are settled for whole margins, so that they do not depend on the cells asked for.
    used = np.concatenate([factors.margins[margin] for margin in signs])
    covariance = factors.covariance[np.ix_(used, used)]
    gradients, noise = _split_error(fitted, factors.gradients[used], covariance)
    doubt = np.zeros((len(used), 0))
    if fitted.encoding.groupings:  # the fit's own degrees of freedom may then count the rows
        sizes, axes = np.linalg.eigh(np.nan_to_num(covariance))
        df = np.maximum(factors.units[used] - 1, 1)
        doubt = axes * np.sqrt(sizes.clip(0)) / df[:, None] ** 0.25
    logs = factors.log_corrections[used], gradients, noise, doubt
    return Linearised(*(weights[:, used] @ array for array in logs))


def smeared_runs(fitted: Fitted, cells: Mapping[str, Codes], length: int) -> Smeared:
    """For rows that come in runs of this length, one run for each cell."""
    logs = smearing_within(fitted, cells)
    return Smeared(logs, np.arange(len(logs.values), dtype=np.int32).repeat(length))


def factors_to_save(fitted: Fitted) -> LevelFactors | None:
    """Those of each factor and each interaction, smallest first, up to a limit on their levels."""
    levels = factor_levels(fitted)
    if not (fitted.has_row_variance and levels):
        return None
    if fitted.sample is None and fitted.source is None:
        return fitted.saved_margins.level_factors if fitted.saved_margins else None
    terms = term_columns(fitted.encoding.parts.values())
    wanted = [(), *((name,) for name in levels)]
    wanted += [tuple(name for name in levels if name in term) for term in terms]
    wanted += _interacting(fitted, list(levels))
    sizes = {margin: prod(len(levels[name]) for name in margin) for margin in wanted}
    margins = sorted(sizes, key=lambda margin: (len(margin), sizes[margin]))
    kept, room = [], MOST_SAVED_LEVELS
    for margin in margins:
        if sizes[margin] <= room:
            kept.append(margin)
            room -= sizes[margin]
    return _level_factors(fitted, kept)


def _interacting(fitted: Fitted, names: Sequence[str]) -> list[Margin]:
    return linked_sets(names, term_columns(fitted.encoding.parts.values()))


def _split_error(fitted: Fitted, gradients: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The gradients and the noise of log c, as `SmearingError.of` finds them for one level.

    With A the gradients of log D, the estimates explain M = A V A' of the residuals' covariance S.
    In a basis that makes both diagonal, the rest is noise; or, where S is the smaller, A is scaled
    down to it.
    """
    whitened = np.asarray(gradients @ fitted.estimates.root)
    explained = whitened @ whitened.T
    if not np.isfinite(explained + covariance).all():
        return np.full_like(gradients, np.nan), np.zeros((len(gradients), 0))
    sizes, axes = np.linalg.eigh(explained + covariance)
    kept = sizes > RANK_TOLERANCE * sizes.max()
    root, inverse = axes[:, kept] * np.sqrt(sizes[kept]), (axes[:, kept] / np.sqrt(sizes[kept])).T
    of_model, basis = np.linalg.eigh(inverse @ explained @ inverse.T)
    of_model = of_model.clip(RANK_TOLERANCE, 1)
    seen = 1 - of_model
    shrinkage = np.minimum(np.sqrt(seen / of_model), 1) - 1
    change = (root @ basis * shrinkage) @ (basis.T @ inverse @ gradients)
    return change, root @ basis * np.sqrt(np.maximum(seen - of_model, 0))


@dataclass(frozen=True, eq=False)
class _Cells:
    """The levels of one margin."""

    levels: Mapping[str, Levels]

    @property
    def count(self) -> int:
        return prod(map(len, self.levels.values()))

    def codes(self, rows: Sample) -> Codes:
        own = {n: level_codes(rows.column(n), levels, n) for n, levels in self.levels.items()}
        return self.combined(own, rows.placement.count)

    def combined(self, codes: Mapping[str, Codes], length: int) -> Codes:
        cells, stride = np.zeros(length, np.int32), 1
        for name, levels in self.levels.items():
            cells += stride * codes[name]
            stride *= len(levels)
        return cells


@dataclass(frozen=True, eq=False)
class _Known:
    """A `Stratification` whose codes have been found."""

    count: int
    by_row: Codes

    def codes(self, rows: Predictors) -> Codes:
        return self.by_row


@dataclass(frozen=True, eq=False)
class _Sums:
    """Over some whole clusters, for the levels of each margin in turn."""

    totals: list[Totals]
    gradients: Floats
    products: Floats | None
    """Over the independent units: the products of their totals T in each level, and then D. None
    if no unit is in two levels."""

    def __add__(self, other: _Sums) -> _Sums:
        totals = [a + b for a, b in zip(self.totals, other.totals, strict=True)]
        products = None
        if self.products is not None and other.products is not None:
            products = self.products + other.products
        return _Sums(totals, self.gradients + other.gradients, products)


def _level_factors(fitted: Fitted, margins: Sequence[Margin]) -> LevelFactors:
    if fitted.sample is None and fitted.source is None:
        saved = fitted.saved_margins.level_factors if fitted.saved_margins else None
        if saved is None or not set(margins) <= set(saved.margins):
            raise ValueError(
                "This file has no smearing factors for these levels: they are too many, or it is "
                'from an earlier release. Fit the model again, or use kind="typical".'
            )
        return saved
    if (key := ("level factors", *margins)) not in fitted.memo:
        fitted.memo[key] = _estimate(fitted, margins)
    found: LevelFactors = fitted.memo[key]
    return found


def _estimate(fitted: Fitted, margins: Sequence[Margin]) -> LevelFactors:
    levels = factor_levels(fitted)
    cells = [_Cells({name: levels[name] for name in margin}) for margin in margins]
    ends = [0, *accumulate(own.count for own in cells)]
    if ends[-1] > MOST_LEVELS:
        raise DataError(
            f"This would estimate smearing factors in {ends[-1]:,} levels; the limit is "
            f'{MOST_LEVELS:,}. Fit family="nb2", whose coefficients describe means.'
        )
    sums = reduce(_Sums.__add__, training_rows(fitted).collect(fitted, partial(_sums, cells)))
    by_cluster = fitted.clusters is not None or bool(fitted.encoding.groupings)
    corrections, variances = np.ones(ends[-1]), np.zeros(ends[-1])
    gradients = np.zeros_like(sums.gradients)
    for place, own in enumerate(sums.totals):
        if own.is_informative:
            spent = 1 if by_cluster else max(fitted.rank * own.rows / fitted.nobs, 1)
            corrections[place] = own.counts / own.means
            gradients[place] = sums.gradients[place] / own.means
            explained = np.sum(np.square(gradients[place] @ fitted.estimates.root))
            variances[place] = _cautious(*own.variance_and_error(spent), float(explained))
    covariance = np.sqrt(np.outer(variances, variances)) * _correlation(sums, corrections)
    units = np.array([own.moments[0, 0] for own in sums.totals])
    places = {margin: range(*span) for margin, span in zip(margins, pairwise(ends), strict=True)}
    return LevelFactors(places, np.log(corrections), gradients, covariance, units)


def _cautious(seen: float, error: float, explained: float) -> float:
    """The variance to use, from the one `seen` in a level's residuals with this standard `error`.

    A sample of skewed counts usually lacks its share of large ones, and understates its variance.
    That matters as far as the level departs from the model, which has `explained` a variance of its
    own. So an excess over that is stretched, and a shortfall is partly made up. Both allowances
    vanish as the units grow many.
    """
    share = error / seen if seen > 0 else 1.0
    if seen > explained:
        return seen + STRETCH * share * (seen - explained)
    return seen + min(MAKE_UP * share**2, 1) * (explained - seen)


def _correlation(sums: _Sums, corrections: Floats) -> Floats:
    """Of the levels' residual totals T - c D."""
    identity = np.eye(len(corrections))
    if sums.products is None:
        return identity
    to_residuals = np.hstack([identity, -np.diag(corrections)])
    squares = to_residuals @ sums.products @ to_residuals.T
    sds = np.sqrt(np.where(squares.diagonal() > 0, squares.diagonal(), np.inf))
    return np.where(identity == 1, 1.0, squares / np.outer(sds, sds))


def _sums(margins: Sequence[_Cells], fitted: Fitted) -> _Sums:
    sample, posterior = fitted.training, fitted.posterior
    strata = [_Known(own.count, own.codes(sample)) for own in margins]
    totals = [level for own in strata for level in posterior.find_totals(own)]
    gradients = np.vstack([posterior.totals_gradients(own) for own in strata])
    shares_units = len(margins) > 1 or sample.groupings or sample.clusters is not None
    return _Sums(totals, gradients, _products(fitted, strata) if shares_units else None)


def _products(fitted: Fitted, strata: Sequence[_Known]) -> Floats:
    sample = fitted.training
    rows = Predictors(sample.parts, sample.groupings, sample.placement)  # which names no row
    means = row_means(fitted, rows, Target("conditional", "link", "normal"))
    floors = np.exp(means.log_share) if fitted.distribution.wrapper.truncates else 0.0
    units, weights = _units(sample), sample.powers
    if units is None:  # a frequency weight makes copies, whose squares add up
        units = np.arange(sample.placement.count, dtype=np.int32)
        weights = weights if sample.weights is None else np.sqrt(weights)
    by_row = np.nan_to_num([sample.counts - floors, np.exp(means.log_excess)]) * weights
    *starts, levels = accumulate((own.count for own in strata), initial=0)
    columns = [
        half * levels + start + own.by_row
        for half in range(2)
        for start, own in zip(starts, strata, strict=True)
    ]
    places = np.tile(units, len(columns)), np.concatenate(columns)
    shape = int(units.max()) + 1, 2 * levels
    by_unit = csr_matrix((by_row.repeat(len(strata), axis=0).ravel(), places), shape)
    return np.asarray((by_unit.T @ by_unit).toarray())


def _units(sample: Sample) -> Codes | None:
    """Those of `FittedModel.totals` in the core; None for the rows themselves."""
    if sample.clusters is not None or not sample.groupings:
        return sample.clusters
    outermost = sample.core_rows(1).outermost() if len(sample.groupings) > 1 else 0
    largest = max(sample.groupings, key=lambda grouping: grouping.levels)
    return (largest if outermost < 0 else sample.groupings[outermost]).codes
