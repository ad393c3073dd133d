"""Partitions on this machine: read in order, and sorted into clusters through temporary files."""

from __future__ import annotations

import math
from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from countmix.errors import DataError
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.batch_text import Examples, best_examples, examples_of
from countmix.streaming.sources.categories import declared_ranks
from countmix.streaming.sources.partitions import Keys, Partitions, Scan, Source, T, Tick, U
from countmix.streaming.sources.schemas import Types, text_columns
from countmix.streaming.sources.spill import Spill
from countmix.streaming.sources.threads import map_in_order
from countmix.tables.checks import RowError
from countmix.tables.frames import no_column

BATCH_ROWS = 250_000
"""Enough to dwarf Python's cost per batch; from 2**18 on, the core maps fresh pages for each."""
_BATCH_CELLS = 2_000_000
MOST_SPLITS = 128

Piece = tuple[pa.Table, str | None]
"""Some rows, and the name of their file."""


class LocalSource(Source):
    index_ranges: tuple[str, ...] = ()
    """The named levels of the index that `read` cannot give, since no column stores them."""
    ordered: frozenset[str] = frozenset()
    """The columns that are ordered factors."""

    @abstractmethod
    def count(self) -> int:
        """The number of rows."""

    @abstractmethod
    def types(self, columns: Sequence[str]) -> Types:
        """As stored. Plain text may yet be read as a dictionary."""

    @abstractmethod
    def read(self, columns: Sequence[str], rows: int) -> Generator[Piece]:
        """Every row, in order, at most `rows` at a time. Raises if they have changed."""

    @abstractmethod
    def dictionaries(self, name: str) -> Iterator[pa.Array]:
        """Each list of a column's categories that is in a declared order."""

    @abstractmethod
    def index(self, columns: Sequence[str]) -> pd.Index[Any] | None:
        """The labels of the rows that `read` last gave; None if they have only positions."""

    @contextmanager
    def open(self, columns: Sequence[str], threads: int, tick: Tick) -> Iterator[Scan]:
        with ExitStack() as cleanup:
            scan = _LocalScan(self, columns, _Machine(threads, tick, cleanup))
            try:
                yield scan
            except RowError as error:
                raise DataError(f"{error}{scan.locate(int(error.args[1][0]))}") from None


@dataclass(frozen=True)
class _Machine:
    threads: int
    tick: Tick
    cleanup: ExitStack

    def spill(self) -> Spill:
        return self.cleanup.enter_context(closing(Spill()))


@dataclass(frozen=True)
class _LocalPartitions(Partitions[T]):
    machine: _Machine
    read: Callable[[], Generator[Any]]
    function: Callable[[Any], T | None]
    spilled: bool
    """They are in temporary files already, so they may as well be kept there when prepared."""

    def map(self, function: Callable[[T], U | None]) -> _LocalPartitions[U]:
        def composed(item: Any) -> U | None:
            part = self.function(item)
            return None if part is None else function(part)

        return _LocalPartitions(self.machine, self.read, composed, self.spilled)

    def reduce(self, combine: Callable[[T, T], T]) -> T | None:
        with closing(self.results()) as results:
            first = next(results, None)
            return None if first is None else reduce(combine, results, first)

    def persist(self) -> Partitions[T]:
        return self.spill() if self.spilled else self

    def spill(self) -> _LocalPartitions[T]:
        """Computes the partitions once, into a temporary file."""
        spill = self.machine.spill()
        with closing(self.results()) as results:
            offsets = [spill.append(part) for part in results]
        return _LocalPartitions(self.machine, partial(spill.load, offsets), _same, spilled=True)

    def results(self) -> Generator[T]:
        with closing(map_in_order(self.function, self.read(), self.machine.threads)) as results:
            for result in results:
                self.machine.tick(1)
                if result is not None:
                    yield result


class _LocalScan(Scan):
    batches: _LocalPartitions[Batch]

    def __init__(self, source: LocalSource, columns: Sequence[str], machine: _Machine) -> None:
        self._source, self._machine = source, machine
        self._ranges = {n: _index_level(source, n) for n in columns if n in source.index_ranges}
        self._columns = [name for name in columns if name not in self._ranges] or source.names[:1]
        self._first_rows: dict[str, int] = {}
        self._rows = min(BATCH_ROWS, max(_BATCH_CELLS // len(columns), BATCH_ROWS // 8))
        self.length = source.count()
        types = source.types(self._columns)
        self._text = {name: self._examples(name) for name in text_columns(types)}
        self._ranks = {
            name: ranks
            for name, kind in types.items()
            if pa.types.is_dictionary(kind)
            and (ranks := declared_ranks(partial(source.dictionaries, name), name))
        }
        batches = _LocalPartitions(machine, self._read, Batch.chain, spilled=False)
        if not source.keeps_order():  # passes know rows by position, so all must see the same order
            batches = batches.spill()
        self.batches = batches.map(self._ranked)

    def index(self) -> pd.Index[Any] | None:
        return self._source.index(self._columns)

    def locate(self, position: int) -> str:
        """A sentence that names a row's file, if it has one."""
        if not self._first_rows:
            return ""
        before = bisect_right(list(self._first_rows.values()), position)
        return f" Row {position} is in {list(self._first_rows)[before - 1]}."

    def shuffled(self, keys: Callable[[Batch], Keys]) -> Partitions[Batch]:
        """Each round splits every bucket into a few, so that no piece is ever tiny."""
        wanted, count = math.ceil(self.length / self._rows), 1
        batches, earlier = self.batches, None
        while True:
            count *= min(math.ceil(wanted / count), MOST_SPLITS)
            spill = self._machine.spill()
            buckets = _into_buckets(batches.map(partial(_split, keys, count)), spill)
            if earlier is not None:
                earlier.close()
            is_last = count >= wanted
            read = partial(_pieces, spill, buckets, math.inf if is_last else self._rows)
            joined = _LocalPartitions(self._machine, read, Batch.join, spilled=True)
            batches, earlier = joined.map(self._ranked), spill
            if is_last:
                return batches

    def _ranked(self, batch: Batch) -> Batch:
        """Batches are spilled without the ranks, which may be longer than they are."""
        return replace(batch, ranks=self._ranks, ordered=self._source.ordered)

    def _examples(self, name: str) -> Examples:
        """Usually from the first batch alone."""
        with closing(self._source.read([name], self._rows)) as pieces:
            return best_examples(examples_of(table[name]) for table, _ in pieces)

    def _read(self) -> Generator[list[Batch]]:
        """Small files and row groups go together, since each batch has a fixed cost."""
        with closing(self._placed()) as batches:
            yield from _runs(batches, self._rows / 8)

    def _placed(self) -> Generator[Batch]:
        position = 0
        with closing(self._source.read(self._columns, self._rows)) as pieces:
            for table, origin in pieces:
                if len(table):
                    if origin is not None:
                        self._first_rows.setdefault(origin, position)
                    yield Batch(self._with_ranges(table, position), position, self._text)
                    position += len(table)
        if position != self.length:
            raise DataError(
                f"The data changed between passes, from {self.length:,} rows to {position:,}."
            )

    def _with_ranges(self, table: pa.Table, position: int) -> pa.Table:
        for name, level in self._ranges.items():
            table = table.append_column(name, pa.array(level[position : position + len(table)]))
        return table


def _index_level(source: LocalSource, name: str) -> pd.Index[Any]:
    index = source.index(())
    if index is None:
        raise DataError(no_column(name, source.names))
    return index.get_level_values(name)


def _same(part: T) -> T:
    return part


def _split(keys: Callable[[Batch], Keys], count: int, batch: Batch) -> list[tuple[int, Batch]]:
    buckets = (keys(batch) % np.uint64(count)).astype(np.min_scalar_type(count))
    order = np.argsort(buckets, kind="stable")
    used, starts = np.unique(buckets[order], return_index=True)
    pieces = map(replace(batch, ranks={}).take, np.split(order, starts[1:]))
    return list(zip(used.tolist(), pieces, strict=True))


def _runs(batches: Iterable[Batch], rows: float) -> Iterator[list[Batch]]:
    """Neighbours that have so many rows together, and then the rest."""
    run: list[Batch] = []
    size = 0
    for batch in batches:
        run.append(batch)
        if (size := size + len(batch)) >= rows:
            yield run
            run, size = [], 0
    if run:
        yield run


def _into_buckets(
    splits: _LocalPartitions[list[tuple[int, Batch]]], spill: Spill
) -> list[list[int]]:
    """Spills the pieces, and returns the offsets of each bucket's."""
    offsets = defaultdict(list)
    with closing(splits.results()) as results:
        for pieces in results:
            for bucket, piece in pieces:
                offsets[bucket].append(spill.append(piece))
    return [offsets[bucket] for bucket in sorted(offsets)]


def _pieces(spill: Spill, buckets: Sequence[Sequence[int]], rows: float) -> Generator[list[Batch]]:
    for offsets in buckets:
        yield from _runs(spill.load(offsets), rows)
