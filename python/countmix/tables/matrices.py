"""Tables of rows by responses, which are read a few columns at a time and never copied whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import getitem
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
from countmix.tables.panels import Panels, stored_entries

Block = Floats | csc_array

# Even the base-2 log of a count is seldom above this.
LARGEST_LOG = 25


@dataclass(frozen=True, eq=False)
class Matrix:
    """A view of the caller's memory or file. One of memory can be pickled."""

    name: str
    length: int
    labels: pd.Index[Any]
    index: pd.Index[Any] | None
    block: Callable[[slice], Block]
    """Some columns as floats, with NaN for what is missing; sparse if the matrix is."""
    stored: int | None = None
    """The number of its entries that are stored, if that may not be all."""
    where_raw: str = ""
    """A sentence on where else the raw counts may be."""

    @property
    def stored_per_column(self) -> int:
        mean = self.length if self.stored is None else self.stored // max(len(self.labels), 1)
        return max(mean, 1)

    def spans(self, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(0, len(self.labels), size))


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
        block = _by_column(
            partial(getitem, [frame.source(label) for label in labels]), name, labels, frame.length
        )
        return Matrix(name, frame.length, labels, _shared_index(source, name), block)
    sparse, masked = bool(issparse(source)), bool(np.ma.isMaskedArray(source))
    on_disk = _is_on_disk(source)
    array: Any = source if sparse or masked or on_disk else np.asarray(source)
    if len(array.shape) not in (1, 2):
        raise DataError(f"{name} must be rows by responses, but has shape {array.shape}.")
    array = array.reshape((-1, 1)) if len(array.shape) == 1 else array
    length, labels = array.shape[0], pd.RangeIndex(array.shape[1])
    if not (sparse or on_disk):
        if array.dtype.kind in "fiub" and not masked:
            return Matrix(name, length, labels, None, partial(_array_block, array))
        block = _by_column(partial(getitem, array.T), name, labels, length)
        return Matrix(name, length, labels, None, block)
    if array.dtype.kind not in "fiub":
        raise DataError(f"{name} must be real numbers, but holds {array.dtype}.")
    stored = stored_entries(array)
    if on_disk or array.format == "csr":
        return Matrix(name, length, labels, None, Panels(array), stored)
    return Matrix(name, length, labels, None, partial(_array_block, csc_array(array)), stored)


def check_length(matrix: Matrix, length: int) -> None:
    if matrix.length != length:
        hint = " It must be rows by responses: transpose it." * (len(matrix.labels) == length)
        raise DataError(
            f"{matrix.name} has {matrix.length:,} rows but the data have {length:,}.{hint}"
        )


def check_raw(matrix: Matrix, values: Floats) -> None:
    """Refuses some of its `values` if most of the distinct ones are fractions. Their frequencies
    would mislead: the base-2 log takes the commonest counts, 0 and 1, to whole numbers."""
    values = np.unique(values[np.isfinite(values) & (values != 0)])
    fractions = values[~np.isclose(values, np.rint(values), rtol=1e-15, atol=1e-9)]
    if 2 * len(fractions) <= len(values):
        return
    if values.min() < 0:
        cause = "logged or centred, since some are negative"
    elif values.max() <= LARGEST_LOG:
        cause = f"logged or normalised, since the largest seen is {values.max():.3g}"
    else:
        cause = "normalised, as counts per million are; round them if they are estimated counts"
    raise DataError(
        f"The values in {matrix.name} are not whole numbers, such as {fractions[0]:.6g}. They "
        f"look {cause}. The model needs raw counts, with each row's depth given as "
        f"exposure=cm.size_factors(counts). {matrix.where_raw}".rstrip()
    )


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
    plain = all(isinstance(t, np.dtype) and t.kind in "fiub" for t in set(frame.dtypes))
    in_turn = _by_column(partial(_frame_column, frame), name, frame.columns, len(frame))
    return Matrix(
        name,
        len(frame),
        frame.columns,
        frame.index,
        partial(_frame_block, frame) if plain else in_turn,
    )


def _is_on_disk(source: Any) -> bool:
    """An array of HDF5, Zarr or Dask, or one of AnnData's sparse matrices in a file."""
    is_sparse_file = hasattr(source, "group") and hasattr(source, "to_memory")
    return (is_sparse_file or hasattr(source, "chunks")) and len(getattr(source, "shape", ())) == 2


def _array_block(array: Any, span: slice) -> Block:
    return array[:, span].astype(np.float64)  # type: ignore[no-any-return]


def _frame_block(frame: pd.DataFrame, span: slice) -> Floats:
    return frame.iloc[:, span].to_numpy(np.float64, copy=True)


def _frame_column(frame: pd.DataFrame, place: int) -> Any:
    return frame.iloc[:, place]


def _by_column(
    source: Callable[[int], Any], name: str, labels: pd.Index[Any], length: int
) -> Callable[[slice], Floats]:
    return partial(_read_columns, source, name, labels, length)


def _read_columns(
    source: Callable[[int], Any], name: str, labels: pd.Index[Any], length: int, span: slice
) -> Floats:
    places = range(len(labels))[span]
    values = np.empty((len(places), length))
    for row, j, label in zip(values, places, labels[span].tolist(), strict=True):
        title = f"Column {label!r} of {name}"
        column = read_column(source(j), title, length)
        row[:] = checks.numbers(column.values, title)
        if column.missing is not None:
            row[column.missing] = np.nan
    return values.T
