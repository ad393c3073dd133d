"""Labels, held as codes into their levels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations, compress, starmap
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from countmix.errors import DataError
from countmix.tables.arrays import Codes
from countmix.tables.identity import (
    is_exact_storage,
    may_repeat,
    same_value,
    spelling,
    storage_of,
    value_key,
    visible,
)

Levels = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class Labels:
    codes: NDArray[np.signedinteger[Any]]
    """-1 where the label is missing. They may be the caller's memory."""
    levels: Levels
    declared: bool = True
    """False for text and dates that the user has not called categorical."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Labels:
        return Labels(self.codes[rows], self.levels, self.declared)

    def copy(self) -> Labels:
        return Labels(self.codes.copy(), self.levels, self.declared)

    def to_objects(self) -> NDArray[np.object_]:
        levels: NDArray[np.object_] = np.fromiter(self.levels, object, len(self.levels))
        return levels.take(self.codes)

    def narrow_codes(self) -> Codes:
        """A copy of the codes, of the type that the core takes."""
        return self.codes.astype(np.int32)


def make_labels(codes: NDArray[Any], levels: list[Any], *, declared: bool, sort: bool) -> Labels:
    """Labels with plain Python levels. Those that are the same are merged; blanks are missing."""
    if _is_tidy(levels) and (not sort or levels == sorted(levels)):
        return Labels(codes, tuple(levels), declared)
    plain = [_plain(level) for level in levels]
    keys = plain if is_exact_storage(storage_of(plain)) else _shared_keys(plain)
    merged = dict(zip(keys[::-1], plain[::-1], strict=True))
    order = [key for key in dict.fromkeys(keys) if key != ""]
    if sort:
        try:
            order.sort(key=merged.__getitem__)
        except TypeError:  # mixed types have no order of their own
            order.sort(key=str)
    places = {key: place for place, key in enumerate(order)}
    new = np.array([*(places.get(key, -1) for key in keys), -1], dtype=np.int32)
    return Labels(new[codes], tuple(merged[key] for key in order), declared)


def _shared_keys(levels: list[Any]) -> list[Hashable]:
    """A key for each level, equal for those that are the same label, as 7 and "007" are."""
    keys = [spelling(level) for level in levels]
    by_value = defaultdict(list)
    for place, level in enumerate(levels):
        by_value[value_key(level)].append(place)
    for places in by_value.values():
        alike = [levels[place] for place in places]
        if all(starmap(same_value, combinations(alike, 2))):
            for place in places:
                keys[place] = keys[places[0]]
        else:
            _check_one_reading(alike)
    return keys


def _check_one_reading(alike: list[Any]) -> None:
    """A number has lost its zeros, so beside "1.1" and "1.10" it could be either."""
    texts = [level for level in alike if isinstance(level, str)]
    for level in alike:
        readings = [text for text in texts if same_value(level, text)]
        if len(set(readings)) > 1:
            raise DataError(
                f"The label {level!r} could be either {readings[0]!r} or {readings[-1]!r}, which "
                "are in the same column. Read the whole column as text."
            )


def _is_tidy(levels: list[Any]) -> bool:
    """The common cases, found without a step of Python for each level."""
    kinds = set(map(type, levels))
    if kinds != {str}:
        return kinds == {int}
    joined = " ".join(levels)
    return (
        len({"", *levels}) > len(levels)
        and list(map(str.strip, levels)) == levels
        and visible(joined) == joined
    )


def _plain(level: Any) -> Any:
    if isinstance(level, tuple):
        return tuple(map(_plain, level))
    if isinstance(level, np.datetime64):
        return pd.Timestamp(level)
    if isinstance(level, str):
        return spelling(level)
    return level.item() if isinstance(level, np.generic) else level


def used_labels(values: NDArray[Any] | Labels) -> Labels:
    """Complete values as labels that use all their levels."""
    if not isinstance(values, Labels):
        codes, distinct = _factorize(values)
        if distinct.dtype.kind == "f" and may_repeat(distinct):
            return make_labels(codes, distinct.tolist(), declared=True, sort=True)
        return Labels(codes, tuple(distinct.tolist()))
    for codes in (values.codes[:1000], values.codes):  # the first rows often have every level
        used = np.bincount(codes, minlength=len(values.levels)) > 0
        if used.all():
            return values
    new = np.cumsum(used, dtype=np.int32) - 1
    return Labels(new[values.codes], tuple(compress(values.levels, used)), values.declared)


def _factorize(values: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    """Codes into the sorted distinct numbers: by counting, for integers in a compact range."""
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= 4 * len(values) and high < 2**63:
            shifted = np.subtract(values, low, dtype=np.int64, casting="unsafe")
            used = np.bincount(shifted) > 0
            return (np.cumsum(used, dtype=np.int32) - 1)[shifted], np.flatnonzero(used) + low
    wide = values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values
    codes, distinct = pd.factorize(wide, sort=True)
    return codes.astype(np.int32), distinct


def crossed(parts: Sequence[Labels]) -> Labels:
    """The combinations that occur, with tuples as levels."""
    if len(parts) == 1:
        return parts[0]
    codes, members = parts[0].codes, [np.arange(len(parts[0].levels))]
    for part in parts[1:]:
        size = max(len(part.levels), 1)
        codes, pairs = _factorize(codes.astype(np.int64) * size + part.codes)
        members = [*(member[pairs // size] for member in members), pairs % size]
    columns = (Labels(m, part.levels).to_objects() for m, part in zip(members, parts, strict=True))
    return Labels(codes, tuple(zip(*columns, strict=True)), all(part.declared for part in parts))
