"""A Parquet file, a folder or a glob."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from itertools import islice, starmap
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from countmix.errors import DataError
from countmix.streaming.sources.categories import with_categoricals
from countmix.streaming.sources.files import Stamps, reading
from countmix.streaming.sources.folders import find_files, folder_columns
from countmix.streaming.sources.indexes import IndexLayout, index_of_files
from countmix.streaming.sources.local import LocalSource, Piece
from countmix.streaming.sources.schemas import Types, agreed_types, conformed, text_columns
from countmix.tables.formats import refuse_other_formats
from countmix.tables.stored import columns_in_declared_order, index_columns, ordered_columns

_ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


class ParquetFiles(LocalSource):
    def __init__(self, pattern: str) -> None:
        paths, root = find_files(pattern)
        self._stamps = Stamps(paths, LocalFileSystem())
        self._rows: dict[str, int] = {}
        self._schemas: dict[str, pa.Schema] = {}
        for path in paths:
            refuse_other_formats(path)
            with reading(path), pq.ParquetFile(path) as file:
                rows, schema = file.metadata.num_rows, file.schema_arrow
            if rows:  # the columns of an empty file are often arbitrary
                self._rows[path], self._schemas[path] = rows, schema
        self._keys = folder_columns(list(self._rows), root)
        names = [name for own in self._schemas.values() for name in own.names] or schema.names
        layout = IndexLayout.of(self._schemas.values() or [schema])
        self._names = tuple(
            n for n in dict.fromkeys([*names, *self._keys]) if n not in layout.columns
        )
        self.index_names, self.index_ranges = layout.names, layout.ranges
        self.ordered = ordered_columns(next(iter(self._schemas.values()), schema))
        self.folder_numbers = tuple(
            name
            for name, values in self._keys.items()
            if name not in names and values.type in (pa.int64(), pa.float64())
        )
        self._agreed: dict[tuple[str, ...], Types] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    def count(self) -> int:
        return sum(self._rows.values())

    def types(self, columns: Sequence[str]) -> Types:
        keys = {name: values.type for name, values in self._keys.items() if name in columns}
        return keys | self._stored_types(tuple(columns))

    def read(self, columns: Sequence[str], rows: int) -> Generator[Piece]:
        stored = self._stored_types(tuple(columns))
        text = text_columns(stored)
        types = stored | dict.fromkeys(text, _ENCODED_TEXT)
        for i, path in enumerate(self._rows):
            keys = {name: self._keys[name][i] for name in columns if name not in stored}
            self._stamps.check_unchanged(path)
            with reading(path), _opened(path, text) as file:
                for batch in file.iter_batches(rows, columns=[*stored], use_threads=False):
                    repeated = {name: pa.repeat(key, len(batch)) for name, key in keys.items()}
                    yield pa.table(conformed(batch, types) | repeated), path
            self._stamps.check_unchanged(path)

    def dictionaries(self, name: str) -> Iterator[pa.Array]:
        """A row group lists its categories ahead of its first row."""
        for path, schema in self._schemas.items():
            if name not in columns_in_declared_order(schema):
                continue
            with reading(path), _opened(path, []) as file:
                for group in range(file.num_row_groups):
                    rows = file.iter_batches(1, [group], [name], use_threads=False)
                    yield from (first[name].dictionary for first in islice(rows, 1))

    def index(self, columns: Sequence[str]) -> pd.Index[Any] | None:
        return index_of_files(starmap(self._index_table, enumerate(self._rows)))

    def _index_table(self, number: int, path: str) -> pa.Table:
        schema = self._schemas[path]
        levels = index_columns(schema)
        with reading(path), _opened(path, []) as file:
            table = file.read([name for name in levels if name in schema.names])
        self._stamps.check_unchanged(path)
        for name in levels:
            if name in self._keys and name not in schema.names:
                table = table.append_column(name, pa.repeat(self._keys[name][number], len(table)))
        return table

    def _stored_types(self, columns: tuple[str, ...]) -> Types:
        """Of those that are in the files, and not in the names of folders."""
        if columns not in self._agreed:
            schemas = {path: with_categoricals(own) for path, own in self._schemas.items()}
            try:
                self._agreed[columns] = agreed_types(schemas, columns)
            except DataError:
                telling = {path: self._telling_schema(path, columns) for path in self._schemas}
                self._agreed[columns] = agreed_types(telling, columns)
        return self._agreed[columns]

    def _telling_schema(self, path: str, columns: Sequence[str]) -> pa.Schema:
        """With the null type for a column that has no value, since its writer had to guess."""
        with reading(path):
            metadata = pq.read_metadata(path)
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        void = {
            column.path
            for j, column in enumerate(metadata.schema)
            if column.path in columns
            and all(getattr(g.column(j).statistics, "null_count", 0) == g.num_rows for g in groups)
        }
        schema = with_categoricals(self._schemas[path])
        return pa.schema(f.with_type(pa.null()) if f.name in void else f for f in schema)


def _opened(path: str, text: list[str]) -> pq.ParquetFile:
    """Unbuffered, a whole row group would be held at once."""
    return pq.ParquetFile(
        path,
        read_dictionary=text,
        buffer_size=2**20,
        pre_buffer=False,
        page_checksum_verification=True,
    )
