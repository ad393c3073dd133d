"""Tables of any supported kind, from which only the needed columns are read."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from countmix.errors import DataError, suggestion
from countmix.tables.alignment import check_identifiers, is_named
from countmix.tables.checks import check_design_size, is_moderate, listing
from countmix.tables.columns import Column, is_from, is_single, read_column
from countmix.tables.formats import refuse_other_formats
from countmix.tables.identity import spelling
from countmix.tables.labels import Labels
from countmix.tables.stored import index_columns, ordered_columns, stored_index, with_declared_order


class Frame:
    """A view of the caller's table, which must not outlive the call that received it."""

    def __init__(self, data: Any) -> None:
        self.index: pd.Index[Any] | None = None
        self._ordered: Collection[str] | None = None  # None if the columns' own types say which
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
            self.length, self.index = len(data), stored_index(data)
            levels = index_columns(data.schema)
            keys = [name for name in data.schema.names if name not in levels]
            self._ordered = ordered_columns(data.schema)
            data = with_declared_order(data)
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
        self._order = self.index
        self._index_names = [] if self.index is None else list(self.index.names)
        self._keys = {str(key): key for key in keys}
        self._all_names = [str(key) for key in keys]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._keys)

    def names_for(self, wanted: Collection[str]) -> tuple[str, ...]:
        """The names, with those that are `wanted` in another spelling in that spelling."""
        if all(name in self._keys for name in wanted):
            return self.names
        spelt = {self._find(name): name for name in wanted}
        return tuple(spelt.get(name, name) for name in self._keys)

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None or self._in_index(name)

    def check_not_misspelt(self, name: str) -> None:
        """For an optional column that is absent, but may be there in other capitals."""
        if any(str(own).casefold() == name.casefold() for own in self._keys):
            raise DataError(no_column(name, self._keys))

    def source(self, name: str) -> Any:
        """The column as the caller holds it. A named level of a pandas index counts as one."""
        own = self._find(name)
        if own is None and self.index is not None and self._in_index(name):
            return self.index.get_level_values(name)
        if own is None:
            raise DataError(no_column(name, self._keys))
        if len(self._keys) < len(self._all_names) and self._all_names.count(own) > 1:
            raise DataError(f"The data have more than one column named {own!r}. Rename them.")
        return self._data[self._keys[own]]

    def column(self, name: str) -> Column:
        column = self.read(self.source(name), f"Column {name!r}")
        if self._ordered is None:
            return column
        return replace(column, ordered=self._find(name) in self._ordered)

    def argument(self, value: Any, name: str) -> Column:
        """An argument that is a column's name or an array."""
        if isinstance(value, bool):
            raise DataError(f"{name} is a column's name or an array, not {value}.")
        if isinstance(value, str) and value not in self:
            refuse_expression(name, value, self._keys)
        listed = isinstance(value, list | tuple) and 0 < len(value) != self.length
        if listed and all(isinstance(item, str) and item in self for item in value):
            raise DataError(f"{name} takes one column's name, not a list of names.")
        return self.column(value) if isinstance(value, str) else self.read(value, name)

    def read(self, source: Any, name: str) -> Column:
        """Values for these rows. Without an index of their own, the first series sets the order."""
        if isinstance(source, pd.Series) and len(source) == self.length:
            self.check_named_rows(name, source.index)
            self._order = source.index if self._order is None else self._order
        return read_column(source, name, self.length, self._order)

    def check_named_rows(self, name: str, index: pd.Index[Any]) -> None:
        """Sample sheets often have their identifiers in a column, and not in an index."""
        if not (self._order is not None and index.equals(self._order)) and is_named(index):
            check_identifiers(name, index, self.columns_naming(index))

    def columns_naming(self, labels: pd.Index[Any]) -> dict[str, pd.Index[Any]]:
        """The columns that have any of these labels in their first rows; others are not read."""
        found: dict[str, pd.Index[Any]] = {}
        for name, key in self._keys.items():
            source = self._data[key]
            if is_single(source) or getattr(source, "ndim", 1) != 1:
                continue
            if isinstance(source, pd.Series) and source.index.equals(labels):  # so it is in order
                continue
            if any(str(value) in labels for value in islice(source, 10)):
                values = read_column(source, f"Column {name!r}", self.length).values
                if isinstance(values, Labels) and values.levels:
                    found[name] = pd.Index(values.to_objects())
        return found

    def _find(self, name: str) -> str | None:
        """Stray spaces in a header do not count, unless they tell two columns apart."""
        if name in self._keys:
            return name
        found = self._by_spelling.get(spelling(name), [])
        return found[0] if len(found) == 1 else None

    @cached_property
    def _by_spelling(self) -> dict[Hashable, list[str]]:
        names = defaultdict(list)
        for name in self._keys:
            names[spelling(name)].append(name)
        return names

    def _in_index(self, name: str) -> bool:
        return self._index_names.count(name) == 1


def matrix_frame(matrix: Any, names: tuple[str, ...] | None = None) -> Frame:
    """A design given as a table, or as an array whose columns are `names`, or x0, x1 and so on."""
    if isinstance(matrix, Mapping) or hasattr(matrix, "columns"):
        return Frame(matrix)
    if hasattr(matrix, "toarray"):  # scipy.sparse
        check_design_size(matrix.shape[1], matrix.shape[0])
        matrix = matrix.toarray(order="F")
    array = matrix if np.ma.isMaskedArray(matrix) else np.asarray(matrix)
    if array.dtype.kind == "U" and isinstance(matrix, list):  # its numbers were made text
        array = np.array(matrix, dtype=object)
    if array.ndim == 1:  # one column, or else one new row
        array = array[None] if names and len(names) == len(array) else array[:, None]
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        columns = "columns" if names is None else f"{len(names)} columns"
        raise DataError(f"X must be rows by {columns}, but has shape {array.shape}.")
    check_design_size(array.shape[1], len(array))
    names = names or tuple(f"x{j}" for j in range(array.shape[1]))
    # One pass settles it for all the columns, which in an array of rows are slow to read apart.
    complete = type(array) is np.ndarray and array.dtype == np.float64 and is_moderate(array)
    held = (Column(values, None) if complete else values for values in array.T)
    frame = Frame(dict(zip(names, held, strict=True)))
    frame.length = len(array)
    return frame


def refuse_expression(option: str, value: str, known: Collection[str]) -> None:
    """To suggest the column t for offset="log(t)" would lead to a wrong model."""
    parts = [part.strip() for part in re.split(r"[()*/+]", value)]
    if len(parts) > 1 and any(part in known for part in parts):
        term = {"offset": f"offset({value})", "exposure": f"offset(log({value}))"}.get(option)
        raise DataError(
            f"{option} is a column's name or an array, not an expression such as {value!r}. "
            + (f"Add {term} to the formula, or compute it first." if term else "Compute it first.")
        )


def no_column(name: str, known: Collection[str]) -> str:
    """The sentences on a column that is not there. Its neighbours often show a misread file."""
    start, names = f"The data have no column {name!r}.", list(known)
    if len(names) == 1 and (separator := re.search(r"[;,|\t]| +", names[0].strip())):
        return (
            f"{start} Their only column is {names[0][:200]!r}: read the file with the separator "
            f"{separator[0]!r}, and skip any lines above its header."
        )
    if near := [other for other in names if spelling(other.strip(' "')) == name]:
        return f"{start} The column {near[0]!r} has stray characters in its name. Rename it."
    return start + (suggestion(name, names) or f" They have {listing(names) or 'none'}.")
