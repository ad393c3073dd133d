"""The overall mean of some rows, if every one of them had each value of a predictor."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from countmix import limits
from countmix.errors import DataError, warn
from countmix.formula.design.inputs import dropped_note
from countmix.formula.parts import Role
from countmix.formula.values import floats
from countmix.inference.marginal.column_summaries import as_column, declared_factors, summaries
from countmix.inference.marginal.level_smearing import smearing_within
from countmix.inference.marginal.linkage import mean_links
from countmix.inference.marginal.reference_grid import (
    encode_per_unit,
    grid_means,
    model_of_means,
    read_grid,
)
from countmix.model.fitted import Fitted
from countmix.model.margins import Covariate
from countmix.model.training import training_rows
from countmix.predict.linearised import Linearised, RowLinks, Smeared, fit_smearing
from countmix.streaming.portable import portable
from countmix.tables.arrays import Floats
from countmix.tables.columns import Values
from countmix.tables.frames import Frame, matrix_frame
from countmix.tables.labels import Levels

BLOCK_ROWS = 2**16  # which keeps a block's arrays in the cache


@dataclass(frozen=True, eq=False)
class Population:
    """The rows over which an effect is averaged."""

    count: int
    columns: Mapping[str, Values]
    offset: Floats | None
    weights: Floats | None

    @classmethod
    def of_training(cls, fitted: Fitted) -> Population:
        sample = fitted.training
        columns = {name: sample.column(name) for name in fitted.encoding.variable_columns}
        return cls(sample.placement.count, columns, sample.offset, sample.likelihood_weights)

    @classmethod
    def of(cls, fitted: Fitted, data: Any, exposure: Any, offset: Any) -> Population:
        encoding, arrays = fitted.encoding, fitted.encoding.specification.arrays
        rows = encoding.encode(data, exposure=exposure, offset=offset, groups=False)
        frame = Frame(data) if arrays is None else matrix_frame(data, arrays[0])
        if not frame.length:
            raise DataError("The data have no rows.")
        read = {name: frame.column(name) for name in encoding.variable_columns}
        gaps = [name for name, column in read.items() if column.missing is not None]
        count, kept = rows.placement.count, rows.placement.kept
        for note in dropped_note(gaps or ["the exposure"], frame.length - count, frame.length):
            warn(note)
        return cls(count, {name: own.at(kept) for name, own in read.items()}, rows.offset, None)

    def take(self, rows: slice) -> Population:
        columns = {name: values[rows] for name, values in self.columns.items()}
        offset, weights = (None if v is None else v[rows] for v in (self.offset, self.weights))
        return Population(len(range(self.count)[rows]), columns, offset, weights)


@dataclass(frozen=True)
class Change:
    """What is done to a predictor: it is set to each of `values`, or raised by each of them."""

    name: str
    values: Levels
    """The others are compared with the first."""
    is_shift: bool

    @classmethod
    def of(cls, fitted: Fitted, name: str, step: float | None) -> Change:
        if step is not None and name in declared_factors(fitted.encoding):
            raise ValueError(f"step would be ignored: {name!r} is a factor.")
        summary = summaries(fitted).get(name)
        if step is not None or summary is None or isinstance(summary, Covariate):
            step = 1.0 if step is None else float(step)
            is_long = isinstance(summary, Covariate) and 2 * abs(step) > summary.high - summary.low
            if is_long and not _is_straight(fitted, name):
                warn(
                    f"A step of {step:g} is over half the range of {name!r}, so the effect rests "
                    "on its curve beyond the data. Pass a smaller step=."
                )
            return cls(name, (0.0, step), True)
        if not 1 < len(summary) <= limits.MAX_MEANS:
            raise DataError(
                f"An effect needs from 2 to {limits.MAX_MEANS:,} levels, and {name} has "
                f"{len(summary):,}."
            )
        factor = declared_factors(fitted.encoding).get(name)
        first = 0 if factor is None else factor.reference
        return cls(name, (summary[first], *summary[:first], *summary[first + 1 :]), False)

    def applied(self, value: Hashable, rows: Population) -> Values:
        if self.is_shift:
            return floats(rows.columns[self.name]) + floats(value)
        return as_column((value,), np.zeros(rows.count, np.int32))


def log_averages(
    fitted: Fitted, change: Change, scale: str, population: Population | None
) -> tuple[Fitted, Linearised]:
    """The model that was used, and the log of the average mean at each value.

    For ratios alone, those may all be shifted by any amount. Without a `population`, the training
    rows serve.
    """
    model = model_of_means(fitted, [change.name])
    ratios = _constant_ratios(model, change)
    if ratios is None:
        logs = _over_rows(fitted, model, change, change.values, population)
    elif scale == "ratio":
        logs = ratios
    else:
        first = _over_rows(fitted, model, change, change.values[:1], population)
        logs = Linearised(*(a + b for a, b in zip(first, ratios, strict=True)))
    return model, logs


def _is_straight(model: Fitted, name: str) -> bool:
    """Whether the formulas use a column only as it is."""
    return all(e.is_column for e in model.encoding.specification.predictors if name in e.names)


def _constant_ratios(model: Fitted, change: Change) -> Linearised | None:
    """The log ratio of each value's mean to the first's, if it is the same in every row."""
    encoding, name = model.encoding, change.name
    readers = [e for e in encoding.specification.predictors if name in e.names]
    own_terms = encoding.fixed.expressions.values()
    is_alone = all(link == {name} for link in mean_links(encoding) if name in link)
    is_straight = not change.is_shift or _is_straight(model, name)
    is_only_fixed = all(expression in own_terms for expression in readers) and not any(
        name in e.names for layout in encoding.layouts[1:] for e in layout.expressions.values()
    )
    if encoding.wrapper.truncates or not (is_alone and is_straight and is_only_fixed):
        return None
    try:
        means = grid_means(model, read_grid(model, [name], {name: change.values}), "marginal")
    except DataError:  # the grid is too large, or an old file lacks a mean: the rows will do
        return None
    return means.minus(means.take([0])) if np.isfinite(means.values).all() else None


class _Sums(NamedTuple):
    weight: float
    totals: Linearised
    """Of the means, for each value."""


def _over_rows(
    fitted: Fitted, model: Fitted, change: Change, values: Levels, population: Population | None
) -> Linearised:
    corrections = None
    if model.has_row_variance and not change.is_shift:
        levels = summaries(model)[change.name]
        assert not isinstance(levels, Covariate)
        places = np.array([levels.index(value) for value in values], np.int32)
        corrections = smearing_within(model, {change.name: places})
    if model.source is not None:
        model = replace(portable(model), gathered=model.gather())
    each = partial(_sums, model, replace(change, values=values), corrections)
    if population is not None:
        parts = each(population)
    elif fitted.sample is None and fitted.source is None:
        raise ValueError("A saved fit does not hold the training rows. Pass rows as data=.")
    else:
        found = training_rows(fitted).collect(fitted, partial(_over_training, each))
        parts = [block for part in found for block in part]
    totals = Linearised(*map(sum, zip(*(part.totals for part in parts), strict=True)))  # type: ignore[arg-type]
    with np.errstate(divide="ignore"):
        logs = np.log(totals.values / sum(part.weight for part in parts))
        return totals.mapped(logs, 1 / totals.values)


def _over_training(each: Callable[[Population], Sequence[_Sums]], part: Fitted) -> Sequence[_Sums]:
    return each(Population.of_training(part))


def _sums(
    model: Fitted, change: Change, corrections: Linearised | None, population: Population
) -> list[_Sums]:
    """For each block of the rows."""
    found = []
    for start in range(0, population.count, BLOCK_ROWS):
        rows = population.take(slice(start, start + BLOCK_ROWS))
        totals = [
            _total(model, rows, {change.name: change.applied(value, rows)}, corrections, place)
            for place, value in enumerate(change.values)
        ]
        weight = rows.count if rows.weights is None else rows.weights.sum()
        found.append(_Sums(weight, Linearised.stacked(totals)))
    return found


def _total(
    model: Fitted,
    population: Population,
    changed: Mapping[str, Values],
    corrections: Linearised | None,
    place: int,
) -> Linearised:
    """The sum of the rows' means, with the correction at this place among `corrections`."""
    rows = encode_per_unit(model.encoding, {**population.columns, **changed}, population.count)
    count_part = replace(rows.parts[Role.COUNT], offset=population.offset)
    rows = replace(rows, parts={**rows.parts, Role.COUNT: count_part})
    smeared = None
    if model.has_row_variance:
        smeared = fit_smearing(model, rows) if corrections is None else Smeared(corrections, place)
    links = RowLinks(model, rows, "marginal", smeared)
    means = np.exp(links.values)
    if population.weights is not None:
        means *= population.weights
    return Linearised(means.sum(keepdims=True), *links.summed(means[None]))
