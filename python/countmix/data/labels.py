"""Labels, held as codes into their levels."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from countmix.data.arrays import Codes, Positions
from countmix.errors import DataError

Levels = tuple[Hashable, ...]

# Digits as people type them: "1,5", "1 200", "<5", "12%", "$3", "1e-3".
_NUMBER = re.compile(r"[<>~$€£]?\s?[-+\u2212]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s?[%$€£]?")
# How R, spreadsheets, databases and astype(str) write a missing value.
_MISSING_MARKERS = frozenset({"NA", "<NA>", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"})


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

    def reordered(self, order: Sequence[int]) -> Labels:
        """Only the levels at `order`; the other labels become missing."""
        new = np.full(len(self.levels) + 1, -1, dtype=np.int32)
        new[list(order)] = np.arange(len(order))
        return Labels(new[self.codes], tuple(self.levels[i] for i in order), self.declared)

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
        return unicodedata.normalize("NFC", level.strip())
    if isinstance(level, tuple):
        return tuple(map(spelling, level))
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    if isinstance(level, datetime.date):
        moment = pd.Timestamp(level)
        moment = moment.tz_convert(None) if moment.tz else moment
        return str(moment).removesuffix(" 00:00:00")
    return str(level)


def make_labels(codes: NDArray[Any], levels: list[Any], *, declared: bool, sort: bool) -> Labels:
    """Labels with plain Python levels, of which blank ones are missing."""
    if not set(map(type, levels)) <= {str, int, float, bool}:
        levels = [_plain(level) for level in levels]
    labels = Labels(codes, tuple(levels), declared)
    order = [i for i, level in enumerate(levels) if not isinstance(level, str) or level.strip()]
    if sort:
        try:
            order.sort(key=levels.__getitem__)
        except TypeError:  # mixed types have no order of their own
            order.sort(key=lambda i: str(levels[i]))
    return labels if order == list(range(len(levels))) else labels.reordered(order)


def _plain(level: Any) -> Any:
    if isinstance(level, tuple):
        return tuple(map(_plain, level))
    if isinstance(level, np.datetime64):
        return pd.Timestamp(level)
    return level.item() if isinstance(level, np.generic) else level


def used_labels(values: NDArray[Any] | Labels, name: str) -> Labels:
    """Complete values as labels that use all their levels, no two of which look alike."""
    if not isinstance(values, Labels):
        codes, distinct = _factorize(values)
        return Labels(codes, tuple(distinct.tolist()))
    for codes in (values.codes[:1000], values.codes):  # the first rows often have every level
        used = np.flatnonzero(np.bincount(codes, minlength=len(values.levels)))
        if len(used) == len(values.levels):
            break
    labels = values if len(used) == len(values.levels) else values.reordered(used.tolist())
    if not set(map(type, labels.levels)) <= {int, float}:
        seen: dict[Hashable, Hashable] = {}
        for level in labels.levels:
            if (first := seen.setdefault(spelling(level), level)) is not level:
                raise DataError(
                    f"{name} has the labels {first!r} and {level!r}, which differ only in spaces "
                    "or in how they are stored. Make them equal, or rename one."
                )
    return labels


def _factorize(values: NDArray[Any]) -> tuple[Codes, NDArray[Any]]:
    """Codes into the sorted distinct numbers: by counting, for integers in a compact range."""
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= 4 * len(values) and high < 2**63:
            shifted = np.subtract(values, low, dtype=np.int64, casting="unsafe")
            used = np.bincount(shifted) > 0
            return (np.cumsum(used, dtype=np.int32) - 1)[shifted], np.flatnonzero(used) + low
    codes, distinct = pd.factorize(values, sort=True)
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
    return Labels(codes, tuple(zip(*columns, strict=True)))


def missing_markers(labels: Labels, rows: Positions | None) -> list[str]:
    """The levels that usually mean a missing value, among those that `rows` use."""
    return [
        marker
        for marker in sorted(_MISSING_MARKERS.intersection(labels.levels))
        if labels.levels.index(marker) in (labels.codes if rows is None else labels.codes[rows])
    ]


def looks_numeric(labels: Labels) -> bool:
    """Whether most of the levels, or of the rows, read as numbers."""
    numeric = np.array([bool(_NUMBER.fullmatch(str(level).strip())) for level in labels.levels])
    return bool(numeric.any() and max(numeric.mean(), numeric[labels.codes].mean()) > 0.5)


def least_numeric(labels: Labels) -> Levels:
    """The levels that stop the labels from being read as numbers, or else all of them."""
    odd = (v for v in labels.levels if not re.fullmatch(r"-?\d+(\.\d*)?", str(v)))
    return tuple(odd) or labels.levels
