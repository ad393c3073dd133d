"""One index for rows that lie in several files, each of which stores that of its own rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from countmix.tables.stored import index_columns, index_names, stored_index


@dataclass(frozen=True)
class IndexLayout:
    """How some files store their indexes."""

    columns: tuple[str, ...] = ()
    """Those that hold a level of the index, in any file."""
    names: tuple[str, ...] = ()
    """Of the levels that have one, in every file."""
    ranges: tuple[str, ...] = ()
    """The named levels that some file notes as a range of numbers, with no column."""

    @classmethod
    def of(cls, schemas: Collection[pa.Schema]) -> IndexLayout:
        stored = [index_columns(schema) for schema in schemas]
        named = [index_names(schema) for schema in schemas]
        columns = dict.fromkeys(name for own in stored for name in own)
        names = [name for name in next(iter(named), []) if all(name in own for own in named)]
        ranges = [name for name in names if not all(name in own for own in stored)]
        return cls(tuple(columns), tuple(names), tuple(ranges))


def index_of_files(tables: Iterable[pa.Table]) -> pd.Index[Any] | None:
    """Each table has one file's rows and metadata. None if the rows are known only by position."""
    indexes = []
    for table in tables:
        if (index := stored_index(table)) is None:
            return None
        indexes.append(index)
    if sum(map(_is_default, indexes)) > 1:  # the files number their own rows, each from 0
        return None
    return appended(indexes)


def appended(indexes: Sequence[pd.Index[Any]]) -> pd.Index[Any] | None:
    filled = [index for index in indexes if len(index)] or indexes[:1]
    return filled[0].append(list(filled[1:])) if filled else None


def _is_default(index: pd.Index[Any]) -> bool:
    return isinstance(index, pd.RangeIndex) and index.start == 0 and index.name is None
