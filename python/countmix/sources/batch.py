"""Some rows of a source, which know where they stand in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from countmix.data.arrays import Positions
from countmix.data.checks import RowError
from countmix.data.labels import make_labels

TEXT_TYPES = (pa.string(), pa.large_string())


@dataclass(frozen=True, eq=False)
class Batch:
    table: pa.Table
    place: int | Positions
    """The first row's position in the source, or each row's."""
    text: frozenset[str] = frozenset()
    """Columns of plain text that were read as dictionaries, for speed."""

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
        columns = zip(self.table.column_names, self.table.columns, strict=True)
        return {name: _unwrapped(column, name not in self.text) for name, column in columns}

    def take(self, rows: Positions) -> Batch:
        """A copy that carries no more of a dictionary than it needs."""
        table = self.table.take(rows)
        for j, field in enumerate(table.schema):
            if pa.types.is_dictionary(field.type) and not field.type.ordered:
                values = table[j].cast(field.type.value_type)
                own = values if field.name in self.text else values.dictionary_encode()
                table = table.set_column(j, field.name, own)
        return Batch(table, self.positions(rows))

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        """Batches from `take` as one, in the source's order and with no row twice."""
        table = pa.concat_tables([batch.table for batch in batches], promote_options="permissive")
        positions, rows = np.unique(
            np.concatenate([batch.positions() for batch in batches]), return_index=True
        )
        return Batch(table.take(rows), positions)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Makes errors name rows by their positions in the source."""
        try:
            yield
        except RowError as error:
            problem, rows, advice = error.args
            raise RowError(problem, self.positions(rows), advice) from None


def _unwrapped(column: pa.ChunkedArray, declared: bool) -> Any:
    """The commonest kinds skip the general reader, whose fixed cost adds up over batches."""
    kind = column.type
    if (pa.types.is_floating(kind) or pa.types.is_integer(kind)) and not column.null_count:
        return column.to_numpy()
    if not (pa.types.is_dictionary(kind) and kind.value_type in TEXT_TYPES):
        return column
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    codes = whole.indices
    if codes.null_count or pa.types.is_unsigned_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    levels = [level or "" for level in whole.dictionary.to_pylist()]  # a blank is missing
    return make_labels(codes.to_numpy(), levels, declared=declared, sort=not kind.ordered)
