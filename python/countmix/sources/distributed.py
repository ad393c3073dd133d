"""Partitions on Dask's workers. Its scheduler places them, and recomputes any that are lost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from countmix.errors import DataError
from countmix.sources.batch import Batch
from countmix.sources.partitions import Keys, Partitions, Scan, Source, T, Tick, U

_FAN_IN = 16
_KEY, _POSITION = "_countmix_key_", "_countmix_position_"
_dask: Any = dask  # its functions have no annotations
_dd: Any = dd


class DaskFrame(Source):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.rename(columns=str)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._frame.columns)

    @contextmanager
    def open(self, columns: Sequence[str], threads: int, tick: Tick) -> Iterator[Scan]:
        yield _DaskScan(self._frame[list(columns)], tick)


@dataclass(frozen=True)
class _DaskPartitions(Partitions[T]):
    parts: Sequence[Any]
    tick: Tick

    def map(self, function: Callable[[T], U | None]) -> Partitions[U]:
        shipped = _once(function)
        return _DaskPartitions([_dask.delayed(_apply)(shipped, p) for p in self.parts], self.tick)

    def reduce(self, combine: Callable[[T, T], T]) -> T | None:
        parts, shipped = self.parts, _once(combine)
        while len(parts) > 1:
            groups = (parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN))
            parts = [_dask.delayed(_combined)(shipped, *group) for group in groups]
        total: T | None = parts[0].compute()
        self.tick(len(self.parts))
        return total

    def persist(self) -> Partitions[T]:
        return _DaskPartitions(_dask.persist(*self.parts), self.tick)


class _DaskScan(Scan):
    def __init__(self, frame: Any, tick: Tick) -> None:
        self._frame, self._tick = frame, tick
        # Unless a frame knows its categories, each partition has its own, in no telling order.
        categorical = frame.select_dtypes("category").columns
        self._ordered = [name for name in categorical if frame[name].cat.known]
        self._parts = _dask.persist(*frame.to_delayed())
        lengths = _dask.compute(*map(_dask.delayed(len), self._parts))
        *self._starts, self.length = accumulate(lengths, initial=0)
        as_batch = _dask.delayed(partial(_batch, self._ordered), name="batch")
        self.batches = _DaskPartitions(list(map(as_batch, self._parts, self._starts)), tick)

    def shuffled(self, keys: Callable[[Batch], Keys]) -> Partitions[Batch]:
        shipped, keyed = _once(keys), _dask.delayed(partial(_keyed, self._ordered), name="key")
        frame = _dd.from_delayed(
            [keyed(shipped, *own) for own in zip(self._parts, self._starts, strict=True)],
            meta=_keyed([], keys, self._frame._meta, 0),
            verify_meta=False,
        )
        parts = frame.shuffle(_KEY, ignore_index=True).to_delayed()
        partitions: Partitions[pd.DataFrame] = _DaskPartitions(parts, self._tick)
        return partitions.map(partial(_arrived, self._ordered)).persist()


def _once(function: Callable[..., Any]) -> Any:
    """A task of its own, so that what the function holds is sent once and not per partition."""
    return _dask.delayed(partial(function), traverse=False)


def _apply(function: Callable[[T], U], part: T | None) -> U | None:
    return None if part is None else function(part)


def _combined(combine: Callable[[T, T], T], *parts: T | None) -> T | None:
    present = [part for part in parts if part is not None]
    return reduce(combine, present) if present else None


def _batch(ordered: Sequence[str], frame: pd.DataFrame, place: Any) -> Batch | None:
    if not len(frame):
        return None
    frame = frame.assign(**{name: frame[name].cat.as_ordered() for name in ordered})
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    except pa.ArrowException as error:
        raise DataError(f"A column of the Dask frame mixes types: {error}") from error
    return Batch(table.replace_schema_metadata(), place)


def _keyed(
    ordered: Sequence[str], keys: Callable[[Batch], Keys], frame: pd.DataFrame, start: int
) -> pd.DataFrame:
    batch = _batch(ordered, frame, start)
    own = np.empty(0, dtype=np.uint64) if batch is None else keys(batch)
    return frame.reset_index(drop=True).assign(
        **{_KEY: own, _POSITION: start + np.arange(len(own))}
    )


def _arrived(ordered: Sequence[str], frame: pd.DataFrame) -> Batch | None:
    frame = frame.sort_values(_POSITION)  # the order of arrival varies from run to run
    return _batch(ordered, frame.drop(columns=[_KEY, _POSITION]), frame[_POSITION].to_numpy())
