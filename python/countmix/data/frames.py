"""Tables of any supported kind, from which only the needed columns are read."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from countmix.data.checks import check_design_size
from countmix.data.columns import Column, is_single, read_column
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
        elif nw.dependencies.is_pyarrow_table(data):  # narwhals refuses even unused repeated names
            keys, self.length = data.column_names, len(data)
        elif isinstance(table := nw.from_native(data, pass_through=True), nw.DataFrame):
            keys, self.length = table.columns, len(table)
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
            raise DataError(f"The data have no column {name!r}.{suggestion(name, self._keys)}")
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
    return Frame(dict(zip(names, array.T, strict=True)))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if there is one."""
    folded = {other.casefold().strip(): other for other in known}
    nearest = difflib.get_close_matches(name.casefold()[:100], folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
