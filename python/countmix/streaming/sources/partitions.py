"""Partitions that can be mapped over and added up in order, and the sources that have them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from countmix.streaming.sources.batch import Batch
from countmix.tables.frames import Frame

T = TypeVar("T")
U = TypeVar("U")

Keys = NDArray[np.uint64]
Tick = Callable[[int], None]
"""Told of partitions as they are finished."""


class Partitions(ABC, Generic[T]):
    """Functions run side by side, so each should use one thread. One that returns None leaves
    its partition out."""

    @abstractmethod
    def map(self, function: Callable[[T], U | None]) -> Partitions[U]:
        """Nothing runs until the result is reduced."""

    @abstractmethod
    def reduce(self, combine: Callable[[T, T], T]) -> T | None:
        """One pass, combining neighbours in a fixed order; None if no partition is left."""

    @abstractmethod
    def persist(self) -> Partitions[T]:
        """The same partitions, made ready for many passes."""

    def collect(self) -> list[T]:
        return self.map(lambda part: [part]).reduce(list.__add__) or []


class Scan(ABC):
    """Some columns of an open source."""

    length: int
    batches: Partitions[Batch]

    @abstractmethod
    def shuffled(self, keys: Callable[[Batch], Keys]) -> Partitions[Batch]:
        """Partitions in each of which the rows with one key are all together, in order."""

    @abstractmethod
    def index(self) -> pd.Index[Any] | None:
        """The labels of the rows that a pass has just read; None if they have only positions."""


class Source(ABC):
    index_names: tuple[str, ...] = ()
    """Of the levels of the index. A formula may name one, but "." leaves them out."""
    folder_numbers: tuple[str, ...] = ()
    """The columns of numbers that come from the names of folders, such as `year=2020`."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Of the columns, without those that store an index."""

    @abstractmethod
    def open(
        self, columns: Sequence[str], threads: int, tick: Tick
    ) -> AbstractContextManager[Scan]:
        """Whatever the scan stores is released on leaving."""

    def keeps_order(self) -> bool:
        """Whether the rows come in the same order each time that the source is opened."""
        return True

    def check_rows_are_known(self) -> None:  # noqa: B027
        """Refuses a source whose rows could be told apart by neither position nor label."""

    def header(self) -> Frame:
        """A frame with no rows, in which names are looked up by the rules of a frame in memory."""
        levels = [pd.Index([], name=name) for name in self.index_names]
        index = pd.MultiIndex.from_arrays(levels) if levels else None
        return Frame(pd.DataFrame(index=index, columns=list(self.names)))
