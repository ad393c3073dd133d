"""Tables of rows by responses, which are read a few columns at a time and never copied whole."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, issparse

from countmix.errors import DataError
from countmix.tables import checks
from countmix.tables.alignment import check_same_order, is_named
from countmix.tables.arrays import Floats
from countmix.tables.columns import read_column
from countmix.tables.frames import Frame

Block = Floats | csc_array


@dataclass(frozen=True, eq=False)
class Matrix:
    """A view of the caller's memory."""

    name: str
    length: int
    labels: pd.Index[Any]
    index: pd.Index[Any] | None
    block: Callable[[slice], Block]
    """Some columns as floats, with NaN for what is missing; sparse if the matrix is."""


def is_matrix(source: Any) -> bool:
    """Whether an argument holds several columns."""
    if isinstance(source, list | tuple):
        return len(source) > 0 and np.ndim(source[0]) == 1 and len(source[0]) > 1
    shape: tuple[int, ...] = getattr(source, "shape", ())
    return isinstance(source, Mapping) or (len(shape) == 2 and shape[1] > 1)


def read_matrix(source: Any, name: str) -> Matrix:
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, pd.DataFrame):
        return _from_pandas(source, name)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        frame = Frame(source)
        labels = pd.Index(getattr(source, "column_names", frame.names))
        block = _by_column(lambda j: frame.source(labels[j]), name, labels, frame.length)
        return Matrix(name, frame.length, labels, _shared_index(source, name), block)
    sparse, masked = bool(issparse(source)), bool(np.ma.isMaskedArray(source))
    array: Any = source if sparse or masked else np.asarray(source)
    if array.ndim not in (1, 2):
        raise DataError(f"{name} must be rows by responses, but has shape {array.shape}.")
    array = array.reshape((-1, 1)) if array.ndim == 1 else array
    length, labels = array.shape[0], pd.RangeIndex(array.shape[1])
    if sparse:
        if array.dtype.kind not in "fiub":
            raise DataError(f"{name} must be real numbers, but holds {array.dtype}.")
        array = csc_array(array)
    elif array.dtype.kind not in "fiub" or masked:
        block = _by_column(lambda j: array[:, j], name, labels, length)
        return Matrix(name, length, labels, None, block)
    return Matrix(name, length, labels, None, lambda span: array[:, span].astype(np.float64))


def check_against(matrix: Matrix, data: Frame) -> None:
    """What the names of its rows and columns show: another order, or a square table on its side."""
    if matrix.index is None:
        return
    data.check_named_rows(matrix.name, matrix.index)
    if len(matrix.labels) == data.length and is_named(matrix.labels) and is_named(matrix.index):
        for names in (data.index, *data.columns_naming(matrix.labels).values()):
            rows = [] if names is None else names.tolist()
            if matrix.labels.isin(rows).all() and not matrix.index.isin(rows).any():
                raise DataError(
                    f"The columns of {matrix.name} are named like the data's rows. It must be "
                    "rows by responses: transpose it."
                )


def _shared_index(source: Any, name: str) -> pd.Index[Any] | None:
    """Of the series in a dict. A mere numbering says nothing, so any other index is preferred."""
    shared = None
    for label, column in source.items() if isinstance(source, Mapping) else ():
        if isinstance(column, pd.Series):
            check_same_order(f"Column {label!r} and earlier ones of {name}", column.index, shared)
            if shared is None or shared.equals(pd.RangeIndex(len(shared))):
                shared = column.index
    return shared


def dense(block: Block) -> Floats:
    return block if isinstance(block, np.ndarray) else block.toarray()


def _from_pandas(frame: pd.DataFrame, name: str) -> Matrix:
    def at_once(span: slice) -> Floats:
        return frame.iloc[:, span].to_numpy(np.float64, copy=True)

    plain = all(isinstance(t, np.dtype) and t.kind in "fiub" for t in set(frame.dtypes))
    in_turn = _by_column(lambda j: frame.iloc[:, j], name, frame.columns, len(frame))
    return Matrix(name, len(frame), frame.columns, frame.index, at_once if plain else in_turn)


def _by_column(
    source: Callable[[int], Any], name: str, labels: pd.Index[Any], length: int
) -> Callable[[slice], Floats]:
    def block(span: slice) -> Floats:
        places = range(len(labels))[span]
        values = np.empty((len(places), length))
        for row, j, label in zip(values, places, labels[span].tolist(), strict=True):
            title = f"Column {label!r} of {name}"
            column = read_column(source(j), title, length)
            row[:] = checks.numbers(column.values, title)
            if column.missing is not None:
                row[column.missing] = np.nan
        return values.T

    return block
