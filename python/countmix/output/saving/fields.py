"""Typed access to JSON that may hold anything. A wrong field is a `DataError` that names it."""

from __future__ import annotations

import base64
import math
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from countmix.errors import DataError
from countmix.tables.arrays import Flags, Floats, Positions

T = TypeVar("T")
NOT_FINITE = ("nan", "inf", "-inf")  # strict JSON has no such numbers, so they are text


def write_number(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def write_numbers(values: ArrayLike) -> list[float | str]:
    """Flat, with the last axis varying fastest."""
    return list(map(write_number, np.ravel(values).tolist()))


def write_packed(values: ArrayLike) -> str:
    """For arrays that grow with the clusters or levels, on which decimals would waste the time."""
    return base64.b64encode(np.asarray(values, dtype="<f8").tobytes()).decode("ascii")


def write_flags(flags: Flags) -> list[int]:
    return list(np.flatnonzero(flags).tolist())


class Fields:
    def __init__(self, record: Any, path: str) -> None:
        if not isinstance(record, dict):
            raise DataError(f"{path} must be an object")
        self._record, self._path = record, path

    def has(self, key: str) -> bool:
        return self._record.get(key) is not None

    def require(self, key: str, holds: object, expected: str) -> None:
        if not holds:
            raise self._wrong(key, expected)

    def value(self, key: str, kind: type[T]) -> T:
        value = self._record.get(key)
        if not isinstance(value, kind):
            raise self._wrong(key, f"of type {kind.__name__}")
        return value

    def part(self, key: str) -> Fields:
        return Fields(self._record.get(key), f"{self._path}.{key}")

    def parts(self, key: str, count: int) -> list[Fields]:
        items = self.value(key, list)
        self.require(key, len(items) == count, f"a list of {count}")
        return [Fields(item, f"{self._path}.{key}[{i}]") for i, item in enumerate(items)]

    def choice(self, key: str, choices: Collection[str]) -> str:
        text = self.value(key, str)
        self.require(key, text in choices, f"one of {list(choices)}")
        return text

    def texts(self, key: str) -> tuple[str, ...]:
        items = self.value(key, list)
        self.require(key, all(isinstance(item, str) for item in items), "a list of texts")
        return tuple(items)

    def whole(self, key: str, least: int = 0, most: float = 1e300) -> int:
        value = self.number(key)
        self.require(key, least <= value <= most and value % 1 == 0, "a whole number in its range")
        return int(self._record[key])

    def number(self, key: str) -> float:
        return float(self._floats(key, [self._record.get(key)])[0])

    def numbers(self, key: str, *shape: int, finite: bool = True) -> Floats:
        values = self._floats(key, self.value(key, list))
        self.require(key, values.size == math.prod(shape), f"{math.prod(shape):,} numbers")
        self.require(key, not finite or np.isfinite(values).all(), "finite")
        return values.reshape(shape)

    def packed(self, key: str, *shape: int) -> Floats:
        text = self.value(key, str)
        try:
            return np.frombuffer(base64.b64decode(text), "<f8").reshape(shape).astype(np.float64)
        except ValueError:
            raise self._wrong(key, f"{math.prod(shape):,} numbers in base64") from None

    def places(self, key: str, size: int) -> Positions:
        values = self._floats(key, self.value(key, list))
        inside = (values >= 0) & (values < size) & (values == np.floor(values))
        self.require(key, inside.all(), f"whole numbers below {size:,}")
        return values.astype(np.intp)

    def flags(self, key: str, size: int) -> Flags:
        return np.isin(np.arange(size), self.places(key, size))

    def _wrong(self, key: str, expected: str) -> DataError:
        return DataError(f"{self._path}.{key} must be {expected}")

    def _floats(self, key: str, items: list[Any]) -> Floats:
        numeric = (
            type(x) is float or (type(x) is int and abs(x) < 2**1023) or x in NOT_FINITE
            for x in items
        )
        self.require(key, all(numeric), "numeric")
        return np.array(list(map(float, items)))
