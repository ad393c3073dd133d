"""An Arrow dataset, read by its own scanner, so that its format, file system and filter hold."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from itertools import groupby
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from countmix.errors import DataError
from countmix.streaming.sources.categories import with_categoricals
from countmix.streaming.sources.files import Stamps, reading
from countmix.streaming.sources.indexes import IndexLayout, index_of_files
from countmix.streaming.sources.local import BATCH_ROWS, LocalSource, Piece
from countmix.streaming.sources.schemas import Types, agreed_types, conformed
from countmix.tables.stored import columns_in_declared_order, ordered_columns


class ArrowDataset(LocalSource):
    def __init__(self, dataset: ds.Dataset) -> None:
        self._dataset = dataset
        self._paths: list[str] = getattr(dataset, "files", [])
        self._stamps = Stamps(self._paths, getattr(dataset, "filesystem", None))
        self._schemas = {path: self._schema(path) for path in self._paths}
        self._layout = IndexLayout.of(self._schemas.values() or [dataset.schema])
        self.index_names, self.index_ranges = self._layout.names, self._layout.ranges
        self.ordered = ordered_columns(dataset.schema)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(n for n in self._dataset.schema.names if n not in self._layout.columns)

    def count(self) -> int:
        with reading("the dataset"):
            return int(self._dataset.count_rows())

    def types(self, columns: Sequence[str]) -> Types:
        # The scanner would fill in a column that a file lacks with missing values.
        agreed_types(self._schemas, columns)
        return agreed_types({"The dataset": with_categoricals(self._dataset.schema)}, columns)

    def read(self, columns: Sequence[str], rows: int) -> Generator[Piece]:
        types = self.types(columns)
        for batch, path in self._scan(self._dataset, columns, rows):
            yield pa.table(conformed(batch, types)), path

    def dictionaries(self, name: str) -> Iterator[pa.Array]:
        if name in columns_in_declared_order(self._dataset.schema):
            for batch, _ in self._scan(self._dataset, [name], BATCH_ROWS):
                yield batch[name].dictionary

    def index(self, columns: Sequence[str]) -> pd.Index[Any] | None:
        return index_of_files(self._index_tables())

    def _index_tables(self) -> Iterator[pa.Table]:
        """The dataset has its first file's schema, but another may store its index differently."""
        schema = self._dataset.schema
        for own in self._schemas.values():
            for field in own:
                if field.name in self._layout.columns and field.name not in schema.names:
                    schema = schema.append(field.with_nullable(True))
        columns = [name for name in self._layout.columns if name in schema.names]
        pieces = self._scan(self._dataset.replace_schema(schema), columns, BATCH_ROWS)
        for path, run in groupby(pieces, key=lambda piece: piece[1]):
            metadata = self._schemas[path].metadata if path else schema.metadata
            yield pa.Table.from_batches(
                [batch.replace_schema_metadata(metadata) for batch, _ in run]
            )

    def _scan(
        self, dataset: ds.Dataset, columns: Sequence[str], rows: int
    ) -> Generator[tuple[pa.RecordBatch, str | None]]:
        """The batches that have rows, each with the name of its file."""
        self._stamps.check_unchanged(*self._paths)
        scanner = dataset.scanner(
            columns=list(columns),
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
        )
        try:
            for batch, fragment in scanner.scan_batches():
                if len(batch):
                    yield batch, getattr(fragment, "path", None)
        except (pa.ArrowException, OSError) as error:
            self._stamps.check_unchanged(*self._paths)
            self._blame_a_file()
            raise DataError(f"Cannot read the dataset: {error}") from error
        self._stamps.check_unchanged(*self._paths)

    def _schema(self, path: str) -> pa.Schema:
        with reading(path):
            return self._dataset.format.inspect(path, self._dataset.filesystem)

    def _blame_a_file(self) -> None:
        """The scanner reads ahead, and does not say where it failed."""
        dataset = self._dataset
        for path in self._paths:
            with reading(path):
                for _ in dataset.format.make_fragment(path, dataset.filesystem).to_batches():
                    pass
