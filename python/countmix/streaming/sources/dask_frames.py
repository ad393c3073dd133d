"""The pandas partitions of a Dask frame as batches, and batches as frames that it can shuffle."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from countmix.errors import DataError
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.batch_text import Examples, best_examples, examples_of
from countmix.streaming.sources.categories import merged_order
from countmix.streaming.sources.partitions import Keys
from countmix.streaming.sources.schemas import (
    Column,
    Types,
    agreed_types,
    conformed,
    decoded,
    text_columns,
    value_type,
)
from countmix.tables.arrays import Positions
from countmix.tables.labels import Levels

KEY, _POSITION = "_countmix_key_", "_countmix_position_"


@dataclass(frozen=True)
class Description:
    """Of one partition. Partitions often belie the types that their frame declares."""

    rows: int
    schema: pa.Schema
    """With the null type for a column that has no value."""
    orders: dict[str, Levels]
    """The categories of the columns in which their order means something."""
    examples: dict[str, Examples]
    """Of the columns of text, categorical or not."""
    ordered: frozenset[str]

    @staticmethod
    def of(known: Sequence[str], frame: pd.DataFrame) -> Description:
        orders = {
            str(name): tuple(kind.categories)
            for name, kind in frame.dtypes.items()
            if isinstance(kind, pd.CategoricalDtype)
            and (kind.ordered or name in known or not kind.categories.is_monotonic_increasing)
        }
        arrays = {name: _array(frame[name]) for name in frame.columns}
        types = {n: a.type if a.null_count < len(a) else pa.null() for n, a in arrays.items()}
        values = {name: value_type(kind) for name, kind in types.items()}
        examples = {name: examples_of(arrays[name]) for name in text_columns(values)}
        ordered = frozenset(name for name in orders if frame[name].cat.ordered)
        return Description(len(frame), pa.schema(types), orders, examples, ordered)


@dataclass(frozen=True)
class Format:
    """What all the partitions are brought to."""

    types: Types
    text: Mapping[str, Examples]
    coded: Mapping[str, Levels]
    ordered: frozenset[str]
    """These three are as in `Batch`."""

    @staticmethod
    def agreed(descriptions: Iterable[Description], columns: Sequence[str]) -> Format:
        filled = {f"partition {i}": own for i, own in enumerate(descriptions) if own.rows}
        coded = {}
        for name in columns:
            holders = [d for d in filled.values() if d.schema.field(name).type != pa.null()]
            if holders and all(name in own.orders for own in holders):
                coded[name] = merged_order(own.orders[name] for own in holders)
        schemas = {origin: own.schema for origin, own in filled.items()}
        types = agreed_types(schemas, [name for name in columns if name not in coded])
        text = {
            name: best_examples(own.examples.get(name, ()) for own in filled.values())
            for name in text_columns(types)
        }
        ordered = frozenset(name for own in filled.values() for name in own.ordered)
        return Format(types | dict.fromkeys(coded, pa.int32()), text, coded, ordered)

    def batch(self, frame: pd.DataFrame, start: int) -> Batch | None:
        if not len(frame):
            return None
        arrays = {name: _array(frame[name]) for name in self.types if name not in self.coded}
        for name, levels in self.coded.items():
            own = (
                frame[name]
                .astype("category")
                .cat.set_categories(pd.Index(levels, tupleize_cols=False))
            )
            arrays[name] = pa.array(own.cat.codes)
        return self._conformed(arrays, start)

    def no_rows(self) -> pd.DataFrame:
        """As from `for_shuffling`."""
        return for_shuffling(Batch(pa.schema(self.types).empty_table(), 0), np.empty(0, np.uint64))

    def arrived(self, frame: pd.DataFrame) -> Batch | None:
        """The batch that a shuffle has put together."""
        if not len(frame):
            return None
        frame = frame.sort_values(_POSITION)  # the order of arrival varies from run to run
        arrays = {name: _array(frame[name]) for name in self.types}
        return self._conformed(arrays, frame[_POSITION].to_numpy())

    def _conformed(self, arrays: Mapping[str, Column], place: int | Positions) -> Batch:
        table = pa.table(conformed(pa.table(arrays), self.types))
        return Batch(table, place, self.text, self.coded, ordered=self.ordered)


def for_shuffling(batch: Batch, keys: Keys) -> pd.DataFrame:
    columns = {name: _shuffleable(decoded(batch.table[name])) for name in batch.table.column_names}
    return pd.DataFrame({**columns, KEY: keys, _POSITION: batch.positions()}, copy=False)


def _shuffleable(values: Column) -> Any:
    """With an Arrow type, which Dask leaves as it is, unless its shuffle cannot carry that type."""
    if isinstance(values.type, pa.ExtensionType):  # periods and intervals
        return values.to_pandas().array
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.large_string())
    return pd.arrays.ArrowExtensionArray(values)


def _array(column: pd.Series) -> Column:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise DataError(
            f"Column {column.name!r} of the Dask frame must hold one kind of value: {error}"
        ) from error
