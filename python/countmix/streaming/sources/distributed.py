"""Partitions on Dask's workers. Its scheduler places them, and recomputes any that are lost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from operator import attrgetter
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.utils import get_default_shuffle_method

from countmix.errors import DataError
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.dask_frames import KEY, Description, Format, for_shuffling
from countmix.streaming.sources.indexes import appended
from countmix.streaming.sources.partitions import Keys, Partitions, Scan, Source, T, Tick, U

_FAN_IN = 16
_dask: Any = dask  # its functions have no annotations
_dd: Any = dd


class DaskFrame(Source):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._keys = {str(key): key for key in frame.columns}
        levels = frame._meta.index.names
        self.index_names = tuple(n for n in levels if isinstance(n, str) and n not in self._keys)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def keeps_order(self) -> bool:
        return not _has_unordered_shuffle(self._frame)

    @contextmanager
    def open(self, columns: Sequence[str], threads: int, tick: Tick) -> Iterator[Scan]:
        every = [str(key) for key in self._frame.columns]
        if repeated := [name for name in columns if every.count(name) > 1]:
            raise DataError(f"The Dask frame has more than one column named {repeated[0]!r}.")
        chosen = self._frame[[self._keys[name] for name in columns if name in self._keys]]
        if levels := [name for name in columns if name not in self._keys]:
            chosen = chosen.map_partitions(_with_index_levels, levels)
        yield _DaskScan(chosen.rename(columns=str), tick)


def _with_index_levels(part: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return part.assign(**{name: part.index.get_level_values(name) for name in names})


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
        self._parts = parts = _dask.persist(*frame.to_delayed())
        # Unless a frame knows its categories, each partition has its own.
        known = [name for name in frame.select_dtypes("category") if frame[name].cat.known]
        describe = _dask.delayed(partial(Description.of, known), name="describe")
        descriptions = _dask.compute(*map(describe, parts))
        *starts, self.length = accumulate((own.rows for own in descriptions), initial=0)
        self._format = Format.agreed(descriptions, list(frame.columns))
        as_batch = partial(_dask.delayed(Format.batch), _dask.delayed(self._format, traverse=False))
        self._batches = list(map(as_batch, parts, starts))
        self.batches = _DaskPartitions(self._batches, tick)

    def index(self) -> pd.Index[Any] | None:
        index_of = _dask.delayed(attrgetter("index"), name="index")
        index = appended(_dask.compute(*map(index_of, self._parts)))
        if _has_unordered_shuffle(self._frame) and index is not None and not index.is_unique:
            raise DataError(
                "The Dask frame has been shuffled, as by a merge, so its rows are in no fixed "
                "order, and its index does not tell them apart. Call frame = frame.persist() first."
            )
        return index

    def shuffled(self, keys: Callable[[Batch], Keys]) -> Partitions[Batch]:
        shipped, meta = _once(keys), self._format.no_rows()
        frame = _dd.from_delayed(
            [_dask.delayed(_keyed)(shipped, batch, meta) for batch in self._batches],
            meta=meta,
            verify_meta=False,
        )
        # Without a cluster Dask would shuffle through files, which a killed process leaves behind.
        method = "p2p" if get_default_shuffle_method() == "p2p" else "tasks"
        parts = frame.shuffle(KEY, ignore_index=True, shuffle_method=method).to_delayed()
        partitions: Partitions[pd.DataFrame] = _DaskPartitions(parts, self._tick)
        return partitions.map(self._format.arrived).persist()


def _has_unordered_shuffle(frame: Any) -> bool:
    """Shuffles through the disk or from peer to peer keep rows in the order of their arrival."""
    steps = [type(step).__name__ for step in frame.optimize(fuse=False).expr.walk()]
    return any(step == "DiskShuffle" or "P2P" in step for step in steps)


def _once(function: Callable[..., Any]) -> Any:
    """A task of its own, so that what the function holds is sent once and not per partition."""
    return _dask.delayed(partial(function), traverse=False)


def _apply(function: Callable[[T], U], part: T | None) -> U | None:
    return None if part is None else function(part)


def _combined(combine: Callable[[T, T], T], *parts: T | None) -> T | None:
    present = [part for part in parts if part is not None]
    return reduce(combine, present) if present else None


def _keyed(keys: Callable[[Batch], Keys], batch: Batch | None, meta: pd.DataFrame) -> pd.DataFrame:
    return meta if batch is None else for_shuffling(batch, keys(batch))
