"""Data that are read a partition at a time. A new kind is a `Source`, listed in `as_source`.

Only the modules within import pyarrow or Dask.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from countmix.tables.columns import is_from
from countmix.tables.formats import refuse_other_formats

if TYPE_CHECKING:
    from countmix.streaming.sources.partitions import Source


def as_source(data: Any) -> Source | None:
    """None for data that are in memory."""
    if isinstance(data, str | os.PathLike):
        refuse_other_formats(os.fspath(data))
        from countmix.streaming.sources.parquet import ParquetFiles

        return ParquetFiles(os.fspath(data))
    if is_from(data, "pyarrow.dataset", "Dataset"):
        from countmix.streaming.sources.dataset import ArrowDataset

        return ArrowDataset(data)
    if is_from(data, "polars", "LazyFrame"):
        from countmix.streaming.sources.lazy import LazyFrame

        return LazyFrame(data)
    if is_from(data, "dask.dataframe", "DataFrame"):
        from countmix.streaming.sources.distributed import DaskFrame

        return DaskFrame(data)
    return None
