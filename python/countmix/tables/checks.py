"""What counts, weights, exposures and predictors must be. `kept` maps rows back to the input."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from countmix import limits
from countmix.errors import DataError
from countmix.tables.arrays import Flags, Floats, Positions
from countmix.tables.columns import Values
from countmix.tables.labels import Labels
from countmix.tables.text import how_to_convert, least_numeric

_SHOWN = 5


def listing(items: Sequence[Any]) -> str:
    """The first few items."""
    more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return ", ".join(repr(item) for item in items[:_SHOWN]) + more


class RowError(DataError):
    """Its arguments are the problem, the rows' positions and the advice."""

    def __str__(self) -> str:
        problem, rows, advice = self.args
        named = f"row{'s' * (len(rows) > 1)} {listing(rows.tolist())} (counting from 0)"
        return f"{problem} in {named}. {advice}".rstrip()


def count_rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def refuse(bad: Flags, kept: Positions | None, problem: str, advice: str = "") -> None:
    if bad.any():
        raise RowError(problem, np.flatnonzero(bad) if kept is None else kept[bad], advice)


def numbers(values: Values, name: str) -> NDArray[Any]:
    if not isinstance(values, Labels):
        return values
    if not len(values):
        return np.empty(0)
    raise DataError(
        f"{name} must be numbers, but holds text, dates or categories such as "
        f"{listing(least_numeric(values.levels))}. {how_to_convert(values.levels)}."
    )


def is_moderate(values: NDArray[Any]) -> bool:
    """Finite, and small enough to square and add up. Takes no temporary of their size."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    return -limits.MAX_MAGNITUDE <= low <= high <= limits.MAX_MAGNITUDE


def check_finite(values: NDArray[Any], name: str, kept: Positions | None) -> None:
    if not is_moderate(values):
        advice = "Correct or remove those rows, or change the term: log(0) is infinite, for one."
        refuse(~np.isfinite(values), kept, f"{name} is infinite or undefined", advice)
        problem = f"{name} is beyond the limit of {limits.MAX_MAGNITUDE:g}"
        advice = "If that marks a missing value, use NaN; if not, change its units."
        refuse(np.abs(values) > limits.MAX_MAGNITUDE, kept, problem, advice)


def check_exact_labels(values: NDArray[Any], name: str, kept: Positions | None) -> None:
    """Long identifiers merge when they become floats, as one missing value makes them in pandas."""
    if values.dtype.kind != "f":
        return
    check_finite(values, name, kept)
    problem = f"{name} is stored as floats, which are too coarse to tell labels apart,"
    coarse = np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    refuse(coarse, kept, problem, "Read the column as text or as integers.")


def non_negative(values: Values, name: str, kept: Positions | None, advice: str = "") -> Floats:
    """A copy, as floats."""
    copy = np.array(numbers(values, name), dtype=np.float64)
    if not (copy.min(initial=0) >= 0 and copy.max(initial=0) < np.inf):
        refuse(~np.isfinite(copy), kept, f"{name} is infinite or undefined")
        advice = f"If that marks a missing value, use NaN. {advice}"
        refuse(copy < 0, kept, f"{name} is negative", advice)
    return copy


def whole_numbers(values: Values, name: str, kept: Positions | None, advice: str) -> Floats:
    """A copy, as floats. Rounding error, as in 0.07 * 100, is forgiven."""
    given = non_negative(values, name, kept)
    if given.max(initial=0) > limits.MAX_COUNT:
        refuse(given > limits.MAX_COUNT, kept, f"{name} is above the limit of 2**53")
    if numbers(values, name).dtype.kind != "f":
        return given
    whole = np.rint(given)
    if not np.array_equal(whole, given):
        fractional = np.abs(given - whole) > 1e-9 + 1e-15 * whole
        refuse(fractional, kept, f"{name} is not a whole number", advice)
    return whole


@dataclass(frozen=True)
class Support:
    """What a model allows among its counts, besides positive whole numbers."""

    fractions: bool = False
    zeros: bool = True


def count_values(values: Values, name: str, kept: Positions | None, support: Support) -> Floats:
    if support.fractions:
        return non_negative(values, name, kept)
    advice = (
        "To model a rate, give the count as the response and its denominator as exposure=; "
        'family="quasipoisson" accepts fractions.'
    )
    y = whole_numbers(values, name, kept, advice)
    if not support.zeros:
        advice = (
            "truncated=True says that zeros cannot be observed. Leave those rows out, or model "
            'them with hurdle="1" instead.'
        )
        refuse(y == 0, kept, f"{name} is zero", advice)
    return y


def counts(values: Values, name: str, kept: Positions | None, support: Support) -> Floats:
    y = count_values(values, name, kept, support)
    if not y.max(initial=0):
        raise DataError(f"{name} is zero in every row, so no rate can be estimated.")
    return y


def sampling_weights(values: Values, kept: Positions | None) -> Floats:
    return non_negative(values, "weights", kept)


def frequencies(values: Values, kept: Positions | None) -> Floats:
    advice = "A frequency weight says how often a row occurs; for time at risk use exposure=."
    return whole_numbers(values, "freq_weights", kept, advice)


def log_exposure(values: Values, kept: Positions | None) -> Floats:
    exposure = non_negative(values, "The exposure", kept, "A logarithm goes in offset=.")
    with np.errstate(divide="ignore"):
        return np.log(exposure, out=exposure)


def check_unexposed(y: Values, name: str, rows: Positions) -> None:
    """`y` holds the counts of the rows that have zero exposure."""
    problem = f"The exposure is zero (or the offset is -inf) but {name} is not"
    refuse(numbers(y, name) != 0, rows, problem, "No rate can explain that: correct the exposure.")


def looks_unlogged(offset: Floats) -> bool:
    """Hardly any logarithms pass 30, are all whole, or run up to 1 as fractions of a year do."""
    low, high = offset.min(), offset.max()
    if 0 < low < high and abs(high - 1) < 0.01:
        return True
    if low < 0 or high < 5:
        return False
    return bool(high > 30 or (low < high and np.array_equal(offset, np.rint(offset))))


def check_counted_once(parts: Sequence[tuple[str, Floats]]) -> None:
    """The parts of an offset add up, so one that is given twice would square the exposure."""
    for (first, a), (second, b) in combinations(parts, 2):
        if a.min() < a.max() and np.allclose(a, b, rtol=1e-6, atol=1e-9):
            raise DataError(
                f"{first} and {second.replace('The ', 'the ', 1)} say the same, so the exposure "
                "would count twice. Give it once; for its square, write offset(2 * log(t))."
            )


def unlogged_note(name: str) -> str:
    return (
        f"{name} looks like an exposure that has not been logged. An offset is on the log scale: "
        "take its logarithm, or pass it as exposure=."
    )


def check_design_size(columns: int, rows: int) -> None:
    if columns > limits.MAX_COLUMNS:
        raise DataError(f"The design has {columns:,} columns; the limit is {limits.MAX_COLUMNS:,}.")
    if 8 * columns * rows > limits.MAX_DESIGN_BYTES:
        raise DataError(
            f"{columns:,} numeric columns of {rows:,} rows would take "
            f"{8 * columns * rows / 2**30:,.0f} GiB; the limit is "
            f"{limits.MAX_DESIGN_BYTES // 2**30} GiB."
        )
