"""Partitions that can be mapped over and added up in order, and the sources that have them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from countmix.sources.batch import Batch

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


class Source(ABC):
    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Of the columns."""

    @abstractmethod
    def open(
        self, columns: Sequence[str], threads: int, tick: Tick
    ) -> AbstractContextManager[Scan]:
        """Whatever the scan stores is released on leaving."""
