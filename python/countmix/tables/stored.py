"""What pandas and polars note in an Arrow schema about the frame that a table was made from."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def is_unnamed_index(column: str) -> bool:
    """Whether pandas or Dask gives this name to the column that stores an index with no name."""
    return bool(_UNNAMED_INDEX.fullmatch(column))


def index_columns(schema: Any) -> list[str]:
    """The columns that store the index. A range of numbers has none: only its ends are noted."""
    return [level for level in _noted(schema, "index_columns") if isinstance(level, str)]


def index_names(schema: Any) -> list[str]:
    """Of the levels of the index that have a name."""
    levels = _noted(schema, "index_columns")
    names = [level if isinstance(level, str) else level["name"] for level in levels]
    return [name for name in names if isinstance(name, str) and not is_unnamed_index(name)]


def stored_index(table: Any) -> pd.Index[Any] | None:
    """None if the table has none, or if rows have been added or removed since a range was noted."""
    match _noted(table.schema, "index_columns"):
        case [{"start": start, "stop": stop, "step": step, "name": name}]:
            numbers = pd.RangeIndex(start, stop, step, name=name)
            return numbers if len(numbers) == len(table) else None
    columns = [name for name in index_columns(table.schema) if name in table.schema.names]
    if not columns:
        return None
    index: pd.Index[Any] = table.select(columns).to_pandas().index
    return index.set_names([None if is_unnamed_index(str(name)) else name for name in index.names])


def categorical_columns(schema: Any) -> set[str]:
    """Those that were categorical in pandas. Parquet's own types say so only of text."""
    return set(_categoricals(schema))


def ordered_columns(schema: Any) -> frozenset[str]:
    """Those that are ordered factors, in R's sense. As in polars, an `Enum` is not one."""
    marked = {f.name for f in schema if getattr(f.type, "ordered", False) and not _is_enum(f)}
    return frozenset(marked | {name for name, ordered in _categoricals(schema).items() if ordered})


def columns_in_declared_order(schema: Any) -> list[str]:
    """The dictionaries that are in an order that somebody chose, and not in an accidental one."""
    import pyarrow as pa

    declared = categorical_columns(schema)
    dictionaries = [field for field in schema if pa.types.is_dictionary(field.type)]
    return [f.name for f in dictionaries if f.type.ordered or _is_enum(f) or f.name in declared]


def with_declared_order(table: Any) -> Any:
    """With every dictionary that is in a declared order marked as ordered. Nothing is copied."""
    import pyarrow as pa

    declared = columns_in_declared_order(table.schema)
    for j, field in enumerate(table.schema):
        if field.name in declared and pa.types.is_dictionary(field.type):
            ordered = pa.dictionary(field.type.index_type, field.type.value_type, ordered=True)
            table = table.set_column(j, field.name, table.column(j).cast(ordered))
    return table


def _categoricals(schema: Any) -> dict[str, bool]:
    """Whether each categorical column of pandas was ordered."""
    return {
        column.get("field_name", column["name"]): bool((column["metadata"] or {}).get("ordered"))
        for column in _noted(schema, "columns")
        if column["pandas_type"] == "categorical"
    }


def _is_enum(field: Any) -> bool:
    """Before version 1.40, polars does not mark the dictionary of an `Enum` as ordered."""
    return any(key.startswith(b"_PL_ENUM_VALUES") for key in field.metadata or ())


def _noted(schema: Any, subject: str) -> list[Any]:
    return list((schema.pandas_metadata or {}).get(subject, ()))
