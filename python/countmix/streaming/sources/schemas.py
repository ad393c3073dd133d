"""One type for each column, whichever way each file or partition stores it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pyarrow as pa

from countmix.errors import DataError

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())

Types = dict[str, pa.DataType]
Column: TypeAlias = pa.Array | pa.ChunkedArray


def agreed_types(schemas: Mapping[str, pa.Schema], columns: Sequence[str]) -> Types:
    """Of the columns that any of the named schemas has. The null type agrees with all."""
    types: Types = {}
    for name in columns:
        holder = next((own for own, schema in schemas.items() if name in schema.names), None)
        if holder is None:
            continue
        first_with: dict[pa.DataType, str] = {}
        for origin, schema in schemas.items():
            if (copies := schema.names.count(name)) > 1:
                raise DataError(f"{origin} has more than one column named {name!r}.")
            if not copies:
                raise DataError(f"{origin} has no column named {name!r}, which {holder} has.")
            first_with.setdefault(schema.field(name).type, origin)
        first_with.pop(pa.null(), None)
        types[name] = _unordered(_agreed(name, first_with))
    return types


def _unordered(kind: pa.DataType) -> pa.DataType:
    """The order of categories is settled once for a source, since each file may list only some."""
    return pa.dictionary(kind.index_type, kind.value_type) if pa.types.is_dictionary(kind) else kind


def _agreed(name: str, first_with: Mapping[pa.DataType, str]) -> pa.DataType:
    common = first = next(iter(first_with), pa.null())
    for own, origin in first_with.items():
        try:
            common = _common(common, own)
        except pa.ArrowException:
            raise DataError(
                f"Column {name!r} is {own} in {origin}, but {first} in {first_with[first]}."
            ) from None
    return common


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a in TEXT_TYPES and b in TEXT_TYPES:
        return pa.large_string()
    if a == b:
        return a
    if pa.types.is_dictionary(a) and pa.types.is_dictionary(b):
        values = _common(a.value_type, b.value_type)
        return pa.dictionary(pa.int32(), values)
    if pa.types.is_dictionary(a) or pa.types.is_dictionary(b):
        return _common(value_type(a), value_type(b))
    widened = {pa.bool_(): pa.int8(), pa.date32(): pa.timestamp("s")}
    schemas = [pa.schema({"column": widened.get(kind, kind)}) for kind in (a, b)]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def text_columns(types: Types) -> list[str]:
    return [name for name, kind in types.items() if kind in TEXT_TYPES]


def conformed(table: pa.Table | pa.RecordBatch, types: Types) -> dict[str, Column]:
    """Those columns, as those types."""
    return {name: _cast(table[name], kind) for name, kind in types.items()}


def _cast(column: Column, kind: pa.DataType) -> Column:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(column.type):
        return column.cast(kind.value_type).dictionary_encode()
    return column.cast(kind)


def decoded(column: Column) -> Column:
    """Its values, if it is a dictionary."""
    return column.cast(value_type(column.type))


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind
