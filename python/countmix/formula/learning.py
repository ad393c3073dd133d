"""What a transform learns from: the training rows, as if each were repeated by its weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from countmix.errors import DataError
from countmix.tables.arrays import Floats


@dataclass(frozen=True)
class Input:
    name: str
    """The call, as written."""
    x: Floats
    weights: Floats | None
    state: dict[str, Any]

    def total(self, values: Floats) -> float:
        return float(np.sum(values if self.weights is None else values * self.weights))

    @property
    def count(self) -> float:
        return len(self.x) if self.weights is None else float(self.weights.sum())

    def quantiles(self, probabilities: Floats, low: float, high: float) -> list[float]:
        """Of the values from low to high, interpolated linearly."""
        inside = (self.x >= low) & (self.x <= high)
        if self.weights is None:
            return list(map(float, np.quantile(self.x[inside], probabilities)))
        order = np.argsort(self.x[inside])
        ranked, ends = self.x[inside][order], np.cumsum(self.weights[inside][order])
        rank = probabilities * (ends[-1] - 1)
        below, above = (ranked[ends.searchsorted(f(rank), "right")] for f in (np.floor, np.ceil))
        return list(map(float, below + (above - below) * (rank % 1)))


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    if not (
        isinstance(value, int | float | np.integer) and low <= value <= high and value % 1 == 0
    ):
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return int(value)


def need_distinct(given: Input, needed: int) -> None:
    # The first rows nearly always settle it, and spare a sort.
    if all(len(np.unique(x)) < needed for x in (given.x[:1000], given.x)):
        raise DataError(f"{given.name} needs at least {needed} distinct values. Simplify the term.")
