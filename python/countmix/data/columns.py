"""One column of any supported kind, read as numbers or labels. Nothing is copied needlessly."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from countmix.data.arrays import Flags, Positions
from countmix.data.labels import Labels, make_labels
from countmix.errors import DataError

Values = NDArray[Any] | Labels

_PANDAS = (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True, eq=False)
class Column:
    values: Values
    """Floats, integers, booleans or labels. They may be the caller's memory: never write."""
    missing: Flags | None
    """None if nothing is missing."""

    def at(self, rows: Positions | None) -> Values:
        return self.values if rows is None else self.values[rows]

    def copy(self) -> Column:
        return Column(self.values.copy(), self.missing)


def read_column(source: Any, name: str, length: int | None = None) -> Column:
    """Read by position; any index is ignored. A single value is repeated to `length`."""
    if isinstance(source, _PANDAS):
        column = _from_pandas(source, name)
    elif isinstance(source, Labels):
        column = _with_gaps(source)
    elif isinstance(source, np.ndarray) and source.ndim:
        column = _from_numpy(_as_array(source, name), name)
    elif isinstance(
        series := nw.from_native(source, series_only=True, pass_through=True), nw.Series
    ):
        column = _from_narwhals(series, name)
    elif is_single(source):
        column = _from_numpy(
            _as_array([source], name).repeat(1 if length is None else length), name
        )
    else:
        column = _from_numpy(_as_array(source, name), name)
    if length is not None and len(column.values) != length:
        raise DataError(f"{name} has {len(column.values):,} rows but the data have {length:,}.")
    return column


def is_single(source: Any) -> bool:
    return isinstance(source, str | bytes) or not hasattr(source, "__len__")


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
    return Column(labels, labels.codes < 0 if labels.codes.min(initial=0) < 0 else None)


def _from_numpy(array: NDArray[Any], name: str) -> Column:
    if isinstance(array, np.ma.MaskedArray):
        return _from_objects(np.where(np.ma.getmaskarray(array), None, array.data), name)  # type: ignore[call-overload]
    if array.dtype.kind in "fiub":
        native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        return _numbers(native)
    if array.dtype.kind in "cV":
        raise DataError(f"{name} holds values of type {array.dtype}: neither counts nor labels.")
    return _from_objects(array.astype(str) if array.dtype.kind == "S" else array, name)


def _from_objects(source: Any, name: str) -> Column:
    try:
        codes, distinct = pd.factorize(source)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name} holds values that are neither numbers nor labels.") from error
    levels = list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist()
    kind = infer_dtype(levels)
    if kind not in _NUMERIC_OBJECTS:
        return _labels(codes, levels, declared=False, sort=True)
    numbers = np.array([*levels, levels[0] if levels else 0.0])  # the last stands in for missing
    return _numbers(
        (numbers.astype(float) if numbers.dtype == object else numbers)[codes], codes < 0
    )


def _from_pandas(source: Any, name: str) -> Column:
    dtype = source.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = getattr(source, "array", source).codes
        return _labels(codes, list(dtype.categories.to_numpy(object)), declared=True, sort=False)
    if dtype.kind not in "fiubc":
        return _from_objects(source, name)
    if isinstance(dtype, np.dtype | pd.SparseDtype):
        return _from_numpy(np.asarray(source.values), name)
    values = source.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
    return _numbers(values, np.array(source.isna()))


def _from_narwhals(series: nw.Series[Any], name: str) -> Column:
    dtype = series.dtype
    if dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean:
        if not series.null_count():
            return _numbers(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return _numbers(filled.to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Date or dtype == nw.Datetime:
        return _from_objects(series.to_numpy(), name)
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        # Unless a dictionary is ordered, its order is an accident.
        encoded = series.to_native().to_pandas().array
        levels = encoded.categories.tolist()
        return _labels(encoded.codes, levels, declared=True, sort=not encoded.ordered)
    if dtype not in (nw.String, nw.Categorical, nw.Enum) or series.null_count() == len(series):
        return _from_objects(_as_array(series.to_list(), name), name)
    text = series.cast(nw.String)
    if isinstance(dtype, nw.Enum):
        levels = list(dtype.categories)
    else:
        levels = sorted(text.drop_nulls().unique().to_list())
    codes = text.replace_strict(levels, range(len(levels)), default=-1, return_dtype=nw.Int32)
    return _labels(codes.fill_null(-1).to_numpy(), levels, declared=dtype != nw.String, sort=False)
