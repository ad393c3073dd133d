"""Some rows of a source, which know where they stand in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from countmix.data.arrays import Positions
from countmix.data.checks import RowError
from countmix.data.columns import Column
from countmix.data.frames import Frame
from countmix.data.labels import Labels
from countmix.design.inputs import Inputs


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
            return self.place + (np.arange(len(self)) if rows is None else rows)
        return self.place if rows is None else self.place[rows]

    def inputs(self, names: Iterable[str], arguments: Mapping[str, Any]) -> Inputs:
        inputs = Inputs.read(Frame(self.table), names, arguments)
        columns = {n: _undeclared(c) if n in self.text else c for n, c in inputs.columns.items()}
        return replace(inputs, columns=columns)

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


def _undeclared(column: Column) -> Column:
    if not isinstance(column.values, Labels):
        return column
    return replace(column, values=replace(column.values, declared=False))
