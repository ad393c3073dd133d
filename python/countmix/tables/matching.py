"""Finds labels among known levels: in new data, in a formula's options and in its comparisons."""

from __future__ import annotations

import datetime
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from countmix.errors import DataError
from countmix.tables import text
from countmix.tables.ambiguity import twins_error
from countmix.tables.arrays import Codes, Flags
from countmix.tables.identity import (
    folded,
    is_exact_storage,
    same_numbers,
    same_value,
    spelling,
    storage_of,
    value_key,
    value_of,
)
from countmix.tables.labels import Labels, Levels, used_labels

# A number from here on may be a date: 20240131, a spreadsheet's day, or the seconds since 1970.
_LEAST_NUMBERED_DATE = 10_000
_NUMBERS = int | float | np.number | np.bool_ | np.ndarray


class LevelIndex:
    """Keep one for many look-ups: each of its tables is built once, when it is first needed."""

    def __init__(self, levels: Levels, name: str, holder: str = "the model") -> None:
        """`name` is the column's, and `holder` is what has these levels, for messages."""
        self._levels, self._name, self._holder = levels, name, holder

    def codes(self, labels: Labels) -> Codes:
        """Each row's code among the levels, or -1 if its label is not one of them."""
        if labels.levels == self._levels:
            return labels.codes.astype(np.int32)
        return self.places(labels.levels).take(labels.codes)

    def places(self, labels: Levels) -> Codes:
        """Each label's code among the levels, or -1."""
        known = self._by_spelling
        places: Codes = np.array([known.get(spelling(v), -1) for v in labels], dtype=np.int32)
        unknown = np.flatnonzero(places < 0).tolist()
        if unknown and not is_exact_storage(self._storage | storage_of(labels)):
            places[unknown] = [self._place_by_value(labels[i]) for i in unknown]
        return places

    def check_new(self, new: Labels) -> None:
        """Refuses labels that are not among the levels, but may have been meant as one of them."""
        if not len(new):
            return
        labels = used_labels(new).levels
        if new.declared and storage_of(labels) == self._storage:
            return
        for label in labels:
            if (known := self._by_folding.get(folded(label))) is not None:
                raise twins_error(f"{self._name} has {label!r} where {self._holder} has {known!r}")
        self.check_dates(labels[0])

    def check_dates(self, label: Hashable) -> None:
        """Nothing says whether 01/02/2024 is in January, so it cannot be found among dates."""
        for pair in zip(_parts(label), _parts(self._levels[0]), strict=False):
            forms = set(map(_date_form, pair))
            if len(forms) == 2 and None not in forms:
                raise DataError(
                    f"{self._name} has {pair[0]!r} where {self._holder} has labels such as "
                    f"{pair[1]!r}. Store the dates alike, for example with pandas.to_datetime."
                )

    def _place_by_value(self, label: Hashable) -> int:
        alike = self._by_value.get(value_key(label), ())
        places = [place for place in alike if same_value(label, self._levels[place])]
        if len(places) > 1:
            first, second = (self._levels[place] for place in places[:2])
            raise DataError(
                f"{self._name} has {label!r}, which could be either {first!r} or {second!r} in "
                f"{self._holder}. Store the labels alike in both."
            )
        return places[0] if places else -1

    @cached_property
    def _storage(self) -> set[tuple[int, type]]:
        return storage_of(self._levels)

    @cached_property
    def _by_spelling(self) -> dict[Hashable, int]:
        return {spelling(level): code for code, level in enumerate(self._levels)}

    @cached_property
    def _by_value(self) -> dict[Hashable, list[int]]:
        places = defaultdict(list)
        for code, level in enumerate(self._levels):
            places[value_key(level)].append(code)
        return places

    @cached_property
    def _by_folding(self) -> dict[Hashable, Hashable]:
        return {folded(level): level for level in self._levels}


def equal_rows(first: Any, second: Any) -> Flags:
    """`==` in a formula, where one side at least is a column of labels or of numbers."""
    if isinstance(second, Labels) or not isinstance(first, Labels | np.ndarray):
        first, second = second, first
    if isinstance(first, np.ndarray) and isinstance(second, _NUMBERS):
        return same_numbers(first, np.asarray(second))
    column = first if isinstance(first, Labels) else used_labels(first)
    if isinstance(second, list):
        raise TypeError("== takes one value; for several, use %in%")
    if isinstance(second, np.ndarray) and second.ndim:
        second = used_labels(second)
    elif not isinstance(second, Labels):
        value = second.item() if isinstance(second, np.generic | np.ndarray) else second
        second = Labels(np.zeros(1, dtype=np.int32), (value,))
    names = "A comparison", "its other side"
    check_zones(second.levels, column.levels, *names)
    index = LevelIndex(column.levels, *names)
    codes = index.codes(second)
    if len(column) and (codes < 0).any():
        index.check_dates(second.levels[second.codes[codes.argmin()]])
    equal: Flags = codes == column.codes
    return equal


def check_zones(given: Iterable[Any], known: Iterable[Any], name: str, holder: str) -> None:
    """A time without a zone may be local or UTC, so it cannot be matched with a local time."""
    sides = map(value_of, given), map(value_of, known)
    times: list[Any] = [next(side, None) for side in sides]
    if not all(isinstance(time, datetime.date) for time in times):
        return
    zoned = [pd.Timestamp(time).tz is not None for time in times]
    if sum(zoned) != 1:
        return
    local = chain(times, sides[zoned.index(True)])
    if any(isinstance(time, datetime.datetime) and time.utcoffset() for time in local):
        raise DataError(
            f"{name} has times such as '{times[0]}' where {holder} has '{times[1]}'. Without a "
            "zone, a time could be local or UTC: give both a zone, for example with tz_localize."
        )


def _parts(label: Hashable) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def _date_form(label: Any) -> str | None:
    """How a label that may be a date is written; None if it cannot be one."""
    value = value_of(label)
    if isinstance(value, datetime.date):
        return "date"
    if isinstance(value, int | float):
        return "number" if value >= _LEAST_NUMBERED_DATE else None
    if not (isinstance(value, pd.Period) or text.is_date(str(value))):
        return None
    return re.sub(r"\d\d?|[A-Za-z]+", "0", str(value))
