"""What Parquet files and Arrow datasets share: every error names its file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
from pyarrow.fs import FileSystem

from countmix.errors import DataError

# The first conversion teaches Arrow the types of pandas. Until then a period is read as a number.
pa.array(pd.PeriodIndex([], freq="D"))


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path}: {error}") from error


class Stamps:
    """The sizes and modification times that files had when first seen."""

    def __init__(self, paths: Sequence[str], filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        self._stamps = {path: self._stamp(path) for path in paths}

    def check_unchanged(self, *paths: str) -> None:
        for path in paths:
            if self._stamp(path) != self._stamps[path]:
                raise DataError(f"{path} has changed since it was first read. Fit the model again.")

    def _stamp(self, path: str) -> tuple[int | None, int | None]:
        with reading(path):
            info = self._filesystem.get_file_info(path)
        return info.size, info.mtime_ns
