"""One column of any supported kind, read as numbers or labels. Nothing is copied needlessly."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from countmix import _core
from countmix.errors import DataError
from countmix.tables.alignment import check_same_order
from countmix.tables.arrays import Flags, Positions
from countmix.tables.labels import Labels, make_labels
from countmix.tables.text import markers_among_numbers

Values = NDArray[Any] | Labels

_PANDAS = (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True, eq=False)
class Column:
    values: Values
    """Floats, integers, booleans or labels. They may be the caller's memory: never write."""
    missing: Flags | None
    """None if nothing is missing."""
    ordered: bool = False
    """An ordered categorical, which R would give polynomial contrasts."""
    has_declared_order: bool = False
    """Its levels are in an order that the user gave, as in a polars `Enum`."""

    def at(self, rows: Positions | None) -> Values:
        return self.values if rows is None else self.values[rows]

    def copy(self) -> Column:
        return replace(self, values=self.values.copy())


def read_column(
    source: Any, name: str, length: int | None = None, index: pd.Index[Any] | None = None
) -> Column:
    """Read by position, for data with this `length` and `index`. A single value is repeated."""
    if isinstance(source, pd.Series | pd.DataFrame):
        check_same_order(f"{name} and the data", source.index, index)
    try:
        column = _read(source, name, 1 if length is None else length)
    except UnicodeError as error:
        raise DataError(f"{name} is not valid text: check the file's encoding.") from error
    if length is not None and len(column.values) != length:
        raise DataError(f"{name} has {len(column.values):,} rows but the data have {length:,}.")
    return column


def is_single(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return not source.ndim
    return isinstance(source, str | bytes) or not hasattr(source, "__len__")


def is_from(source: Any, module: str, kind: str) -> bool:
    """`isinstance`, without importing the module."""
    return isinstance(source, getattr(sys.modules.get(module), kind, ()))


def _read(source: Any, name: str, repeats: int) -> Column:
    if isinstance(source, Column):
        return source
    if isinstance(source, _PANDAS):
        return _from_pandas(source, name)
    if isinstance(source, Labels):
        return _with_gaps(source)
    if isinstance(source, np.ndarray):
        return _from_numpy(_as_array(source if source.ndim else source.repeat(repeats), name), name)
    if is_from(source, "polars", "Series"):
        return _from_polars(source, name)
    if is_from(source, "pyarrow", "ChunkedArray") or is_from(source, "pyarrow", "Array"):
        return _from_arrow(source, name)
    if isinstance(source, Set | Mapping | Iterator) or callable(source):
        raise DataError(f"{name} must have a value for each row, but is a {type(source).__name__}.")
    if is_single(source):
        single = _from_numpy(_as_array([source], name), name)
        rows = np.zeros(repeats, dtype=np.intp)
        return Column(single.at(rows), None if single.missing is None else single.missing[rows])
    return _from_numpy(_as_array(source, name), name)


def _as_array(source: Any, name: str) -> NDArray[Any]:
    if isinstance(source, list | tuple):  # NumPy would turn [1, "a"] into text, and split tuples
        return np.fromiter(source, dtype=object, count=len(source))
    array: NDArray[Any] = source if np.ma.isMaskedArray(source) else np.asarray(source)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{name} must be one column of values, but has shape {array.shape}.")
    return array


def _numbers(values: NDArray[Any], missing: Flags | None = None) -> Column:
    if values.dtype.kind == "f" and len(values) and math.isnan(values.min()):
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    return Column(values, missing if missing is not None and missing.any() else None)


def _labels(codes: NDArray[Any], levels: list[Any], *, declared: bool, sort: bool) -> Column:
    return _with_gaps(make_labels(codes, levels, declared=declared, sort=sort))


def _with_gaps(labels: Labels) -> Column:
    """A marker among numbers is missing, but keeps its level so that a message can name it."""
    missing = labels.codes < 0 if labels.codes.min(initial=0) < 0 else None
    if not labels.declared and (markers := markers_among_numbers(labels.levels)):
        missing = np.array([*(level in markers for level in labels.levels), True])[labels.codes]
    return Column(labels, missing)


def _from_numpy(array: NDArray[Any], name: str) -> Column:
    kind = array.dtype.kind
    if isinstance(array, np.ma.MaskedArray):
        return _from_numpy(np.where(np.ma.getmaskarray(array), None, array.data), name)  # type: ignore[call-overload]
    if kind in "cV":
        raise DataError(f"{name} holds values of type {array.dtype}: neither counts nor labels.")
    if kind in "ST":
        return _from_numpy(np.strings.decode(array) if kind == "S" else array.astype(object), name)
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    if kind in "fiub":
        return _numbers(array)
    held = infer_dtype(array) if kind == "O" else None
    if kind == "U" or held == "string":
        return _labels(*_core.code_numpy_text(array), declared=False, sort=True)
    if held == "floating":
        with suppress(TypeError):  # of pd.NA
            return _numbers(array.astype(np.float64))
    if held == "integer":
        with suppress(TypeError, ValueError, OverflowError):  # of gaps, or past 64 bits
            return _numbers(array.astype(np.int64))
    return _from_objects(array, name)


def _factorize(source: Any, name: str) -> tuple[NDArray[Any], list[Any]]:
    """Codes, with -1 for what is missing, into the distinct values."""
    try:
        codes, distinct = pd.factorize(source)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name} holds values that are neither numbers nor labels.") from error
    return codes, list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist()


def _from_objects(source: Any, name: str) -> Column:
    """The slow way, which reads anything."""
    codes, levels = _factorize(source, name)
    kind = infer_dtype(levels)
    if kind == "datetime" and len({level.tzinfo is None for level in levels}) > 1:
        raise DataError(f"{name} has times with a zone and times without. Give them all a zone.")
    if kind not in _NUMERIC_OBJECTS:
        return _labels(codes, levels, declared=False, sort=True)
    numbers = np.array([*levels, levels[0] if levels else 0.0])  # the last stands in for missing
    if kind == "integer" and numbers.dtype.kind not in "iu":  # long identifiers
        return _labels(codes, levels, declared=False, sort=True)
    return _numbers(
        (numbers.astype(float) if numbers.dtype == object else numbers)[codes], codes < 0
    )


def _from_moments(moments: NDArray[Any], zone: str | None, name: str) -> Column:
    """With a zone, the moments are in UTC."""
    local = pd.DatetimeIndex(moments, tz="UTC").tz_convert(zone) if zone else moments
    return _from_objects(local, name)


def _from_pandas(source: Any, name: str) -> Column:
    dtype = source.dtype
    if isinstance(dtype, np.dtype) and dtype.kind not in "mM":
        return _from_numpy(np.asarray(source.values), name)
    array = getattr(source, "array", source)
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories.to_numpy(object).tolist()
        column = _labels(array.codes, levels, declared=True, sort=False)
        return replace(column, ordered=bool(dtype.ordered))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _from_arrow(array.__arrow_array__(), name)
    if dtype.kind in "mM":
        return _from_objects(source, name)
    if isinstance(dtype, pd.SparseDtype) or not hasattr(dtype, "numpy_dtype"):
        return _from_numpy(np.asarray(array), name)
    values = array.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
    return _numbers(values, array.isna())


def _from_polars(series: Any, name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype.is_integer() or dtype.is_float() or dtype == pl.Boolean:
        if dtype.is_integer() and "128" in str(dtype):  # which NumPy lacks
            return _from_numpy(_as_array(series.to_list(), name), name)
        if not series.null_count():
            return _numbers(series.to_numpy())
        return _numbers(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if isinstance(dtype, pl.Date | pl.Datetime):
        return _from_moments(series.to_numpy(), getattr(dtype, "time_zone", None), name)
    sort = not isinstance(dtype, pl.Enum)  # the order of other categories is an accident
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum) and (
        coded := _core.code_arrow_text(series, sort)
    ):
        column = _labels(*coded, declared=not isinstance(dtype, pl.String), sort=sort)
        return replace(column, has_declared_order=not sort)
    return _from_numpy(_as_array(series.to_list(), name), name)


def _from_arrow(column: Any, name: str) -> Column:
    import pyarrow as pa

    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        if not column.null_count:
            return _numbers(column.to_numpy())
        filled = column.fill_null(False if pa.types.is_boolean(kind) else 0)
        return _numbers(filled.to_numpy(), column.is_null().to_numpy())
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return _from_moments(column.to_numpy(), getattr(kind, "tz", None), name)
    declared = pa.types.is_dictionary(kind)
    sort = not (declared and kind.ordered)
    if hasattr(column, "__arrow_c_stream__") and (coded := _core.code_arrow_text(column, sort)):
        found = _labels(*coded, declared=declared, sort=sort)
        return replace(found, ordered=not sort, has_declared_order=not sort)
    if declared:
        return _labels(*_dictionary_codes(column, name), declared=True, sort=sort)
    return _from_numpy(_as_array(column.to_pylist(), name), name)


def _dictionary_codes(column: Any, name: str) -> tuple[NDArray[Any], list[Any]]:
    """Each chunk has its own dictionary, which may itself hold a null or repeat a value."""
    import pyarrow as pa

    entries = [entry for chunk in column.chunks for entry in chunk.dictionary.to_pylist()]
    entry_codes, levels = _factorize(_as_array(entries, name), name)
    codes, start = [entry_codes[:0]], 0
    for chunk in column.chunks:
        own = np.append(entry_codes[start : start + len(chunk.dictionary)], -1)
        codes.append(own[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
        start += len(chunk.dictionary)
    return np.concatenate(codes), levels
