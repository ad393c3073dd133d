"""A polars LazyFrame, whose query runs once for each pass."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from countmix.errors import DataError
from countmix.sources.local import LocalSource, Piece
from countmix.sources.schemas import Types


@contextmanager
def _querying() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"Cannot read the LazyFrame: {error}") from error


class LazyFrame(LocalSource):
    def __init__(self, frame: Any) -> None:
        self._frame: pl.LazyFrame = frame
        self._checksums: dict[tuple[str, ...], int] = {}

    @property
    def names(self) -> tuple[str, ...]:
        with _querying():
            return tuple(self._frame.collect_schema().names())

    def count(self) -> int:
        with _querying():
            return int(self._frame.select(pl.len()).collect(engine="streaming").item())

    def types(self, columns: Sequence[str]) -> Types:
        with _querying():
            empty = pl.DataFrame(schema=self._frame.collect_schema())[list(columns)]
        return {field.name: field.type for field in empty.to_arrow().schema}

    def read(self, columns: Sequence[str], rows: int) -> Generator[Piece]:
        checksum = 0
        query = self._frame.select(pl.selectors.by_name(columns))
        with _querying():
            for frame in query.collect_batches(chunk_size=rows, lazy=True):
                checksum = (checksum + int(frame.hash_rows().to_numpy().sum())) % 2**64
                yield frame.to_arrow(), None
        if self._checksums.setdefault(tuple(columns), checksum) != checksum:
            raise DataError(
                "The LazyFrame gave different rows on two passes: its files have changed, or its "
                "query is random. Write it to Parquet first."
            )
