"""Marginal means: predictions on a balanced grid, averaged on the log scale."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from countmix import limits
from countmix.arguments import check_choice
from countmix.errors import DataError
from countmix.formula.design import Encoding, Predictors
from countmix.formula.values import is_number
from countmix.inference.marginal.column_summaries import (
    as_column,
    column_named,
    declared_factors,
    summaries,
)
from countmix.inference.marginal.level_smearing import factor_levels, smeared_runs
from countmix.inference.marginal.linkage import linked_sets, mean_links
from countmix.inference.mean_ratios import mean_model
from countmix.model.fitted import Fitted
from countmix.model.margins import Covariate
from countmix.predict.linearised import Linearised, RowLinks, fit_smearing
from countmix.predict.means import read_target
from countmix.tables.arrays import Codes, Floats
from countmix.tables.checks import listing
from countmix.tables.columns import Values
from countmix.tables.labels import Levels, make_labels
from countmix.tables.matching import LevelIndex

KINDS = ("marginal", "typical", "zero", "dispersion")


@dataclass(frozen=True, eq=False)
class Grid:
    """Each column's values. There is a mean for each combination of those of `named`."""

    values: Mapping[str, Levels]
    named: tuple[str, ...]
    """The first varies fastest."""

    @property
    def cells(self) -> dict[str, Codes]:
        """For each of `named`, the place among its values of every mean."""
        return _crossing({name: len(self.values[name]) for name in self.named})

    @property
    def count(self) -> int:
        return prod(len(self.values[name]) for name in self.named)

    @property
    def averaged(self) -> list[str]:
        return [n for n, own in self.values.items() if n not in self.named and len(own) > 1]


def read_names(encoding: Encoding, names: Any) -> list[str]:
    """One predictor, several or none."""
    listed = [] if names is None else list(names) if is_list_like(names) else [names]
    return [column_named(encoding, name) for name in listed]


def read_grid(fitted: Fitted, named: Sequence[str], at: Mapping[str, Any] | None) -> Grid:
    """Factors have all their levels and covariates their means, unless `at` gives their values."""
    encoding, known = fitted.encoding, summaries(fitted)
    if len(set(named)) < len(named):
        raise ValueError(f"A predictor is named twice among {listing(named)}.")
    if at is not None and not isinstance(at, Mapping):
        raise TypeError('at must be a dict of values by predictor, such as {"x": [0, 1]}.')
    given = {column_named(encoding, name): value for name, value in (at or {}).items()}
    values: dict[str, Levels] = {}
    for name in encoding.variable_columns:
        summary = known.get(name)
        if name in given:
            values[name] = _read_values(fitted, name, given[name])
        elif summary is None:
            raise DataError(
                f"This file is from an earlier release, and lacks the mean of {name!r}. Give it a "
                f"value, as in at={{{name!r}: 0}}."
            )
        else:
            values[name] = (summary.mean,) if isinstance(summary, Covariate) else summary
    grid = Grid(values, tuple(named))
    if grid.count > limits.MAX_MEANS:
        raise DataError(f"This asks for {grid.count:,} means; the limit is {limits.MAX_MEANS:,}.")
    return grid


def read_levels(levels: Levels, name: str, given: Sequence[Any]) -> Codes:
    """The places of the user's labels among some levels."""
    labels = make_labels(np.arange(len(given)), list(given), declared=True, sort=False)
    places = np.append(LevelIndex(levels, name).places(labels.levels), -1)[labels.codes]
    if (places < 0).any():
        absent = given[int(places.argmin())]
        raise DataError(f"{name} has no level {absent!r}, only {listing(levels)}.")
    return np.asarray(places, dtype=np.int32)


def is_numeric(fitted: Fitted, name: str) -> bool:
    """Whether the formulas use a column as a number, which it may be with only two values."""
    summary = summaries(fitted).get(name)
    if summary is None or isinstance(summary, Covariate):
        return True
    return name not in declared_factors(fitted.encoding) and all(map(is_number, summary))


def _read_values(fitted: Fitted, name: str, given: Any) -> Levels:
    listed = list(given) if is_list_like(given) else [given]
    summary = summaries(fitted).get(name)
    values: list[Hashable]
    if isinstance(summary, tuple) and not is_numeric(fitted, name):
        values = [summary[place] for place in read_levels(summary, name, listed)]
    elif all(is_number(value) and np.isfinite(value) for value in listed):
        values = [np.asarray(value).item() for value in listed]
    else:
        raise DataError(f"at must give {name!r} finite numbers, not {listing(listed)}.")
    if not values or len(set(values)) < len(values):
        raise DataError(f"at must give {name!r} at least one value, and each value once.")
    return tuple(values)


def model_of_means(fitted: Fitted, compared: Sequence[str]) -> Fitted:
    """The model that gives ratios of means between values of these predictors.

    A number has no levels within which to smear a row effect, so NB2 stands in. With a zero part
    or truncation the mean is not log-linear as NB2 would have it, and the fit itself serves.
    """
    if not (numbers := _unsmeared(fitted, compared)):
        return fitted
    if (nb2 := mean_model_for_numbers(fitted)) is None:
        raise DataError(
            f"Means along {numbers[0]!r} come from the same terms fitted as NB2, and that fit "
            'failed or was not saved. Fit the model again, or fit family="nb2".'
        )
    # A number that is only in the dispersion formula moves the fit's own means alone.
    return nb2 if set(numbers) <= set(nb2.encoding.variable_columns) else fitted


def mean_model_for_numbers(fitted: Fitted) -> Fitted | None:
    """The NB2 fit of `model_of_means`; None if no predictor needs it, or it cannot be had."""
    if fitted.sample is None and fitted.source is None:
        return fitted.saved_margins.mean_model if fitted.saved_margins else None
    if not _unsmeared(fitted, fitted.encoding.variable_columns):
        return None
    return (mean_model(fitted) or (None,))[0]


def _unsmeared(fitted: Fitted, names: Sequence[str]) -> list[str]:
    stands_in = fitted.has_row_variance and fitted.encoding.wrapper.is_plain
    return [name for name in names if stands_in and is_numeric(fitted, name)]


def encode_per_unit(encoding: Encoding, columns: Mapping[str, Values], count: int) -> Predictors:
    """Rows of the population, in no known cluster, with an exposure of 1."""
    table = dict(columns) or {"": np.zeros(count)}  # a table needs a column to have a length
    return encoding.per_unit_exposure().encode(table, groups=False)


def grid_means(fitted: Fitted, grid: Grid, kind: str) -> Linearised:
    """On the log scale, or for the probability of a zero on the logit scale."""
    check_choice("kind", kind, KINDS)
    read_target(fitted, kind, "link", "estimated")
    if kind == "zero" and not fitted.encoding.wrapper.has_zero_part:
        raise ValueError('kind="zero" needs a model with zero_inflation or a hurdle.')
    others, weights = _averaging(fitted.encoding, grid)
    cells, length, count = grid.cells, len(weights), grid.count
    codes = {name: own.repeat(length) for name, own in cells.items()}
    codes |= {name: np.tile(own, count) for name, own in others.items()}
    first = np.zeros(count * length, np.int32)
    columns = {name: as_column(own, codes.get(name, first)) for name, own in grid.values.items()}
    rows = encode_per_unit(fitted.encoding, columns, count * length)

    smeared = None
    if kind == "marginal" and fitted.has_row_variance:
        within = _smeared_factors(fitted, grid)
        smeared = smeared_runs(fitted, within, length) if within else fit_smearing(fitted, rows)
    links = RowLinks(fitted, rows, kind, smeared)
    values = links.values.reshape(count, length)
    with np.errstate(invalid="ignore"):
        # One cell of 0 makes the average 0, whatever the sign of its weight.
        averages = np.where(np.isfinite(values), values * weights, values).sum(axis=1)
        return Linearised(averages, *links.summed(np.tile(weights, (count, 1))))


def _smeared_factors(fitted: Fitted, grid: Grid) -> dict[str, Codes]:
    """Each mean's level of the factors that it is not averaged over."""
    cells, first = grid.cells, np.zeros(grid.count, np.int32)
    within = {}
    for name, levels in factor_levels(fitted).items():
        own = grid.values[name]
        if name not in grid.averaged and set(own) <= set(levels):
            places = {level: place for place, level in enumerate(levels)}
            within[name] = np.array([places[v] for v in own], np.int32)[cells.get(name, first)]
    return within


def _averaging(encoding: Encoding, grid: Grid) -> tuple[dict[str, Codes], Floats]:
    """Rows and weights that give the average over every combination of the other columns.

    The log mean is a sum of one function for each of k linked sets of columns. So its average is
    the sum of those over each set alone, with the other sets at their first values, less k - 1
    times its value with all of them there. That takes a sum of sizes, and not a product.
    """
    sets = linked_sets(grid.averaged, mean_links(encoding))
    sizes = [{name: len(grid.values[name]) for name in own} for own in sets]
    lengths = [prod(own.values()) for own in sizes]
    if (total := grid.count * (1 + sum(lengths))) > limits.MAX_GRID_ROWS:
        raise DataError(
            f"The grid for these means has {total:,} rows; the limit is {limits.MAX_GRID_ROWS:,}. "
            f"Hold some of {listing(grid.averaged)} at one level with at=, or use effects()."
        )
    weights = np.concatenate([[1.0 - len(sets)], *(np.full(n, 1 / n) for n in lengths)])
    codes, start = {name: np.zeros(len(weights), np.int32) for name in grid.averaged}, 1
    for own, length in zip(sizes, lengths, strict=True):
        for name, crossed in _crossing(own).items():
            codes[name][start : start + length] = crossed
        start += length
    return codes, weights


def _crossing(sizes: Mapping[str, int]) -> dict[str, Codes]:
    """The codes of every combination, with the first column's varying fastest."""
    codes = np.indices(list(sizes.values())[::-1], dtype=np.int32)[::-1]
    return {name: own.ravel() for name, own in zip(sizes, codes, strict=True)}
