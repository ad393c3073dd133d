"""Tables of any supported kind, from which only the needed columns are read."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from countmix.data.checks import check_design_size, is_finite, listing
from countmix.data.columns import Column, is_from, is_single, read_column
from countmix.data.formats import refuse_other_formats
from countmix.errors import DataError


class Frame:
    """A view of the caller's table, which must not outlive the call that received it."""

    def __init__(self, data: Any) -> None:
        self.index: pd.Index[Any] | None = None
        if isinstance(data, np.ndarray) and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
        if isinstance(data, pd.DataFrame):
            keys, self.length, self.index = data.columns.tolist(), len(data), data.index
        elif isinstance(data, Mapping):
            keys = list(data)
            self.length = next(
                (len(v) for v in data.values() if not is_single(v)), min(len(keys), 1)
            )
        elif is_from(data, "pyarrow", "Table") or is_from(data, "pyarrow", "RecordBatch"):
            keys, self.length = data.schema.names, len(data)
        elif is_from(data, "polars", "DataFrame"):
            keys, self.length = data.columns, len(data)
        else:
            if isinstance(data, str | os.PathLike):
                refuse_other_formats(os.fspath(data))
            raise DataError(
                "data must be a pandas or polars frame, an Arrow table or a dict of arrays, "
                f"not {type(data).__name__}. Parquet files, lazy frames and Dask frames are for "
                "cm.fit, cm.overdispersion, cm.compare and predict."
            )
        self._data = data
        self._keys = {str(key): key for key in keys}
        self._all_names = [str(key) for key in keys]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def source(self, name: str) -> Any:
        """The column as the caller holds it."""
        if name not in self._keys:
            raise DataError(no_column(name, self._keys))
        if len(self._keys) < len(self._all_names) and self._all_names.count(name) > 1:
            raise DataError(f"The data have more than one column named {name!r}. Rename them.")
        return self._data[self._keys[name]]

    def column(self, name: str) -> Column:
        return read_column(self.source(name), f"Column {name!r}", self.length)

    def argument(self, value: Any, name: str) -> Column:
        """An argument that is a column's name or an array."""
        return (
            self.column(value) if isinstance(value, str) else read_column(value, name, self.length)
        )


def matrix_frame(matrix: Any, names: tuple[str, ...] | None = None) -> Frame:
    """A design given as a table, or as an array whose columns are `names`, or x0, x1 and so on."""
    if isinstance(matrix, Mapping) or hasattr(matrix, "columns"):
        return Frame(matrix)
    if hasattr(matrix, "toarray"):  # scipy.sparse
        check_design_size(matrix.shape[1], matrix.shape[0])
        matrix = matrix.toarray(order="F")
    array = matrix if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        columns = "columns" if names is None else f"{len(names)} columns"
        raise DataError(f"X must be rows by {columns}, but has shape {array.shape}.")
    check_design_size(array.shape[1], len(array))
    names = names or tuple(f"x{j}" for j in range(array.shape[1]))
    # One pass settles it for all the columns, which in an array of rows are slow to read apart.
    complete = type(array) is np.ndarray and array.dtype == np.float64 and is_finite(array)
    held = (Column(values, None) if complete else values for values in array.T)
    frame = Frame(dict(zip(names, held, strict=True)))
    frame.length = len(array)
    return frame


def no_column(name: str, known: Collection[str]) -> str:
    """The sentences on a column that is not there. Its neighbours often show a misread file."""
    start, names = f"The data have no column {name!r}.", list(known)
    if len(names) == 1 and (separator := re.search(r"[;,|\t]| +", names[0].strip())):
        return (
            f"{start} Their only column is {names[0][:200]!r}: read the file with the separator "
            f"{separator[0]!r}, and skip any lines above its header."
        )
    if near := [other for other in names if other.strip(' "\ufeff\t\xa0') == name]:
        return f"{start} The column {near[0]!r} has stray characters in its name. Rename it."
    return start + (suggestion(name, names) or f" They have {listing(names) or 'none'}.")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if there is one."""
    folded = {other.casefold().strip(): other for other in known}
    nearest = difflib.get_close_matches(name.casefold()[:100], folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
