"""A source that has been surveyed for a model, and is open for passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from countmix.errors import DataError
from countmix.formula.design import Encoding, Sample
from countmix.formula.design.grouping import GroupingEncoding
from countmix.formula.design.inputs import dropped_note
from countmix.formula.design.selection import NO_ROWS_LEFT, unexposed_note
from countmix.formula.expression import Expression
from countmix.model.units import split_by_cluster
from countmix.streaming.clusters import by_cluster
from countmix.streaming.reader import Reader
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.categories import Ranks, in_rank_order, ranks_of
from countmix.streaming.sources.partitions import Partitions, Source, Tick
from countmix.streaming.survey import Survey, survey_all
from countmix.streaming.teaching import check_own_functions, learn_transforms
from countmix.tables.ambiguity import check_compared, check_no_twins
from countmix.tables.labels import Labels, Levels, crossed, make_labels, used_labels

Encoder = Callable[[Batch], Sample | None]

CROSSED = (
    "Crossed grouping factors cannot be fitted in batches, since they leave no independent "
    "clusters to read one by one. Nest them, make one a fixed factor, or load the data into memory."
)


@dataclass(frozen=True, eq=False)
class Stream:
    reader: Reader
    batches: Partitions[Batch]
    """Each holds whole clusters."""
    pilot: Batch
    length: int
    rows: int
    """Those that are kept."""
    nobs: int
    positives: int
    clusters: int
    """The number of labels of the `cluster` argument."""
    levels: dict[str, Levels]
    """Each grouping's labels, partition after partition."""
    notes: tuple[str, ...]
    index: Callable[[], pd.Index[Any] | None]
    """Reads the labels of the source's rows."""

    def encoder(self, encoding: Encoding) -> Encoder:
        """Its samples are stored and sent, so they carry no labels and none of the user's code."""
        bare = replace(
            encoding,
            specification=replace(encoding.specification, context={}),
            groupings=tuple(replace(grouping, levels=()) for grouping in encoding.groupings),
            row_grouping=encoding.row_grouping and replace(encoding.row_grouping, levels=()),
        )
        return partial(self.reader.encode, bare, self.length)

    def cluster_labels(self, grouping: GroupingEncoding) -> Labels:
        """A grouping's `levels`, as codes into the order that they have in memory."""
        levels: list[Any] = list(self.levels[grouping.factor])
        orders = [self._ranks(expression) for expression in grouping.group]
        if not any(orders):
            return make_labels(np.arange(len(levels)), levels, declared=True, sort=True)
        parts = []
        for j, ranks in enumerate(orders):
            part = _sorted_labels([level[j] for level in levels] if len(orders) > 1 else levels)
            parts.append(used_labels(in_rank_order(part, ranks)))
        return crossed(parts)

    def _ranks(self, expression: Expression) -> Ranks:
        """Those of the one column that it reads, as in `site` or `C(site)`."""
        columns = self.reader.specification.columns_of([expression])
        return (
            self.pilot.ranks_of(self.reader.stored_names[columns[0]]) if len(columns) == 1 else {}
        )


@contextmanager
def open_stream(source: Source, reader: Reader, threads: int, tick: Tick) -> Iterator[Stream]:
    with source.open(reader.columns, threads, tick) as scan:
        if not scan.length:
            raise DataError("The data have no rows.")
        _check_context(reader, scan.length)
        reader = learn_transforms(reader, scan.batches)
        batches = by_cluster(reader, scan)
        found = survey_all(reader, batches, scan.length)
        order = [*reader.specification.columns, *reader.arguments]
        notes = dropped_note(sorted(found.gaps, key=order.index), found.incomplete, scan.length)
        if not found.rows:
            raise DataError(NO_ROWS_LEFT)
        _check_text(found, reader)
        if found.sampling_total:
            reader = reader.with_mean_weight(found.sampling_total / found.rows)
        pilot, levels = found.pilot(), _levels(found, reader)
        check_own_functions(reader, pilot)
        notes += unexposed_note(found.unexposed)
        counts = scan.length, found.rows, found.nobs, found.positives, found.clusters
        del found
        yield Stream(reader, batches, pilot, *counts, levels, tuple(notes), scan.index)


def _sorted_labels(values: list[Any]) -> Labels:
    """A row for each value."""
    places = ranks_of(tuple(dict.fromkeys(values)))
    codes = np.fromiter(map(places.get, values), np.int32, len(values))
    return make_labels(codes, list(places), declared=True, sort=True)


def _check_context(reader: Reader, length: int) -> None:
    """In memory such an array is a column, but a batch would not know its own part of it."""
    for name, value in reader.specification.context.items():
        if getattr(value, "shape", None) == (length,):
            raise DataError(
                f"With data that are read in batches, {name!r} must be a column of the data, and "
                "not an array in context."
            )


def _check_text(found: Survey, reader: Reader) -> None:
    """The checks of spelling that need all of a column's labels, which no batch or pilot has."""
    specification = reader.specification
    for name, labels in found.text.items():
        levels = tuple(sorted(labels))
        check_no_twins(levels, name, specification.named_labels(name))
        check_compared(levels, name, specification.compared_labels(name))


def _levels(found: Survey, reader: Reader) -> dict[str, Levels]:
    levels = {n: tuple(chain(*(part[n] for part in found.levels))) for n in found.levels[0]}
    for name, labels in levels.items():
        if len(set(labels)) == len(labels):
            continue
        if reader.arguments.get("cluster") is None:
            raise DataError(CROSSED)
        raise split_by_cluster(name)
    return levels
