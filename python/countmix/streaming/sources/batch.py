"""Some rows of a source, which know where they stand in it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from countmix.streaming.sources.batch_text import Examples
from countmix.streaming.sources.categories import Ranks, in_rank_order, ranks_of
from countmix.streaming.sources.schemas import TEXT_TYPES, Column, decoded
from countmix.tables.arrays import Codes, Positions
from countmix.tables.checks import RowError
from countmix.tables.columns import read_column
from countmix.tables.labels import Labels, Levels, make_labels


@dataclass(frozen=True, eq=False)
class Batch:
    table: pa.Table
    place: int | Positions
    """The first row's position in the source, or each row's."""
    text: Mapping[str, Examples] = field(default_factory=dict)
    """The columns of plain text, even if held as dictionaries, each with examples from it all."""
    coded: Mapping[str, Levels] = field(default_factory=dict)
    """Columns that hold codes into these levels, which Arrow may have no type for."""
    ranks: Mapping[str, Ranks] = field(default_factory=dict)
    """The order of the categories, for the columns in which that is not the sorted order."""
    ordered: frozenset[str] = frozenset()
    """The columns that are ordered factors."""

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def positions(self, rows: Positions | None = None) -> Positions:
        """In the source, of some rows or of all."""
        if isinstance(self.place, int):
            return (
                np.arange(self.place, self.place + len(self)) if rows is None else self.place + rows
            )
        return self.place if rows is None else self.place[rows]

    def arrays(self) -> dict[str, Any]:
        """The columns, as a table that the design can read."""
        arrays = {name: self._array(name) for name in self.table.column_names}
        for name in self.ordered.intersection(arrays):
            arrays[name] = replace(read_column(arrays[name], f"Column {name!r}"), ordered=True)
        return arrays

    def ranks_of(self, name: str) -> Ranks:
        """Empty unless the column has categories in a declared order."""
        if name in self.coded:
            return ranks_of(self._categories(name, np.empty(0, dtype=np.int32)).levels)
        return self.ranks.get(name, {})

    def with_factors(self, names: Collection[str]) -> Batch:
        """With those columns of numbers as categories."""
        table = self.table
        for j, name in enumerate(table.column_names):
            if name in names:
                table = table.set_column(j, name, table[j].dictionary_encode())
        return replace(self, table=table)

    def _array(self, name: str) -> Any:
        column = self.table[name]
        if name in self.coded:
            return self._categories(name, column.to_numpy())
        if name in self.ranks:
            return in_rank_order(_labels(column, name), self.ranks[name])
        if name in self.text:
            labels = _labels(column, name)
            lent = (example for example in self.text[name] if example not in labels.levels)
            return Labels(labels.codes, (*labels.levels, *lent), declared=False)
        if pa.types.is_temporal(column.type) or isinstance(column.type, pa.ExtensionType):
            return pd.Series(column.to_pandas())  # with its time zone, or as periods
        return _sorted_categories(column, name) or column

    def _categories(self, name: str, codes: Codes) -> Labels:
        return make_labels(codes, [*self.coded[name]], declared=True, sort=False)

    def take(self, rows: Positions) -> Batch:
        """A copy, with no dictionary that is longer than its rows."""
        table = self.table.take(rows)
        for j, column in enumerate(table.schema):
            if not pa.types.is_dictionary(column.type):
                continue
            if sum(len(chunk.dictionary) for chunk in table[j].chunks) > len(rows):
                table = table.set_column(j, column.name, decoded(table[j]).dictionary_encode())
        return replace(self, table=table, place=self.positions(rows))

    @staticmethod
    def chain(batches: Sequence[Batch]) -> Batch:
        """Neighbours in the source, as one."""
        if len(batches) == 1:
            return batches[0]
        return replace(batches[0], table=_concatenated(batches).combine_chunks())

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        """Batches from `take` as one, in the source's order and with no row twice."""
        positions, rows = np.unique(
            np.concatenate([batch.positions() for batch in batches]), return_index=True
        )
        return replace(batches[0], table=_concatenated(batches).take(rows), place=positions)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Makes errors name rows by their positions in the source."""
        try:
            yield
        except RowError as error:
            problem, rows, advice = error.args
            raise RowError(problem, self.positions(rows), advice) from None


def _sorted_categories(column: pa.ChunkedArray, name: str) -> Labels | None:
    """A few categories that are in order already, as pandas makes them, need no new codes."""
    if not pa.types.is_dictionary(column.type) or column.num_chunks != 1 or column.null_count:
        return None
    whole = column.chunk(0)
    if whole.type.index_type != pa.int8() or whole.type.value_type not in TEXT_TYPES:
        return None
    own = _labels(whole.dictionary, name)
    in_order = np.array_equal(own.codes, np.arange(len(own)))
    return Labels(whole.indices.to_numpy(), own.levels) if in_order else None


def _labels(column: Column, name: str) -> Labels:
    labels = read_column(column, f"Column {name!r}").values
    assert isinstance(labels, Labels)
    return labels


def _concatenated(batches: Sequence[Batch]) -> pa.Table:
    return pa.concat_tables([batch.table for batch in batches], promote_options="permissive")
