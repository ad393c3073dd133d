"""What a formula's functions return, besides numbers and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from countmix.tables.arrays import Floats
from countmix.tables.labels import Labels


@dataclass(frozen=True, eq=False)
class Basis:
    """Several numeric columns."""

    columns: Floats
    """Columns by rows."""
    fields: tuple[str, ...]
    spans_intercept: bool = False


@dataclass(frozen=True, eq=False)
class Factor:
    """Values that the formula calls categorical."""

    values: NDArray[Any] | Labels
    contrasts: Any = None
    levels: tuple[Any, ...] | None = None
    first: Any = None
    """A level to move to the front."""


def floats(value: Any) -> Floats:
    """An operand of arithmetic: never integers, which overflow silently or grow without end."""
    if not isinstance(value, int | float | np.number | np.bool_ | np.ndarray):
        raise TypeError("it needs one column of numbers, or a number")
    return np.asarray(value, dtype=np.float64)


def is_logical(value: Any) -> bool:
    return isinstance(value, bool | np.bool_ | np.ndarray) and np.asarray(value).dtype == bool


def is_number(value: Any) -> bool:
    """One number, and not a logical."""
    return isinstance(value, int | float | np.number) and not is_logical(value)
