"""An Arrow dataset, read by its own scanner, so that its format, file system and filter hold."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import pyarrow as pa
import pyarrow.dataset as ds

from countmix.errors import DataError
from countmix.sources.files import Stamps, reading
from countmix.sources.local import LocalSource, Piece
from countmix.sources.schemas import Types, agreed_types, conformed


class ArrowDataset(LocalSource):
    def __init__(self, dataset: ds.Dataset) -> None:
        self._dataset = dataset
        self._paths: list[str] = getattr(dataset, "files", [])
        self._stamps = Stamps(self._paths, getattr(dataset, "filesystem", None))
        self._schemas = {path: self._schema(path) for path in self._paths}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._dataset.schema.names)

    def count(self) -> int:
        with reading("the dataset"):
            return int(self._dataset.count_rows())

    def types(self, columns: Sequence[str]) -> Types:
        # The scanner would fill in a column that a file lacks with missing values.
        agreed_types(self._schemas, columns)
        return agreed_types({"The dataset": self._dataset.schema}, columns)

    def read(self, columns: Sequence[str], rows: int) -> Generator[Piece]:
        self._stamps.check_unchanged(*self._paths)
        types = self.types(columns)
        scanner = self._dataset.scanner(
            columns=list(columns),
            batch_size=rows,
            batch_readahead=1,
            fragment_readahead=1,
        )
        try:
            for batch, fragment in scanner.scan_batches():
                yield pa.table(conformed(batch, types)), getattr(fragment, "path", None)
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
