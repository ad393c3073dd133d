"""Labels, held as codes into their levels."""

from __future__ import annotations

import datetime
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from countmix.data.arrays import Codes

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

    def codes_in(self, levels: Levels) -> Codes:
        """New codes into `levels`, with -1 for a label that is not among them."""
        if levels == self.levels:
            return self.codes.astype(np.int32)
        return self.codes_by(spellings(levels))

    def codes_by(self, known: Mapping[Hashable, int]) -> Codes:
        new: Codes = np.array([known.get(spelling(v), -1) for v in self.levels], dtype=np.int32)
        return new.take(self.codes)


def spellings(levels: Levels) -> dict[Hashable, int]:
    """The code of each."""
    return {spelling(level): code for code, level in enumerate(levels)}


def spelling(level: Any) -> Hashable:
    """What identifies a label across data sets: 1, 1.0, "1" and "1 " are the same one."""
    if isinstance(level, str):
        return level.strip() if level.isascii() else _visible(level).strip()
    if isinstance(level, tuple):
        return tuple(map(spelling, level))
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() else f"{level:.15g}"
    if isinstance(level, datetime.date):
        moment = pd.Timestamp(level)
        moment = moment.tz_convert(None) if moment.tz else moment
        return str(moment).removesuffix(" 00:00:00")
    return str(level)


def _visible(text: str) -> str:
    """Without what nobody can see: how accents are stored, and special kinds of space."""
    for hidden, plain in (("\xa0", " "), ("\u202f", " "), ("\u200b", ""), ("\ufeff", "")):
        text = text.replace(hidden, plain)
    return unicodedata.normalize("NFC", text)


def make_labels(codes: NDArray[Any], levels: list[Any], *, declared: bool, sort: bool) -> Labels:
    """Labels with plain Python levels. Those with one spelling are merged; blanks are missing."""
    if _is_tidy(levels) and (not sort or levels == sorted(levels)):
        return Labels(codes, tuple(levels), declared)
    plain = [_plain(level) for level in levels]
    kinds = set(map(type, plain))
    alike = len(kinds) == 1 and kinds.isdisjoint({tuple, float})
    keys = plain if alike else [spelling(level) for level in plain]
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


def _is_tidy(levels: list[Any]) -> bool:
    """The common cases, found without a step of Python for each level."""
    kinds = set(map(type, levels))
    if kinds != {str}:
        return kinds == {int}
    joined = " ".join(levels)
    return (
        len({"", *levels}) > len(levels)
        and list(map(str.strip, levels)) == levels
        and (joined.isascii() or _visible(joined) == joined)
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
        if distinct.dtype.kind == "f" and (np.diff(distinct) < 1e-14 * abs(distinct[1:])).any():
            # Rounding error, as between 0.3 and 3 * 0.1, makes no new level.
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
