"""Columns of a matrix that is stored by rows or on disk, where any of them costs a whole scan."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse, vstack

from countmix.errors import DataError
from countmix.tables.arrays import Floats

# A panel has about this share of the stored entries, but no fewer or more of them than these.
PANEL_SHARE, LEAST_ENTRIES, MOST_ENTRIES = 1 / 16, 2**22, 2**25


def stored_entries(array: Any) -> int:
    if hasattr(array, "nnz"):
        return int(array.nnz)
    if hasattr(array, "group"):  # AnnData's sparse matrices on disk
        return int(array.group["data"].shape[0])
    return math.prod(array.shape)


class Panels:
    """Reads a wide panel of columns at a time, and hands out narrower blocks from it."""

    def __init__(self, array: Any) -> None:
        self._array, self._columns = array, array.shape[1]
        self._entries = max(stored_entries(array), 1)
        wanted = min(max(self._entries * PANEL_SHARE, LEAST_ENTRIES), MOST_ENTRIES)
        self._width = math.ceil(self._columns * wanted / self._entries)
        self._panel: tuple[range, Any] = range(0), None

    def __call__(self, span: slice) -> Floats | csc_array:
        wanted, (held, panel) = range(self._columns)[span], self._panel
        if len(wanted) == 1 and wanted.start not in held:
            return self._read(span).astype(np.float64)  # type: ignore[no-any-return]
        if wanted.start < held.start or wanted.stop > held.stop:
            self._panel = held, panel = range(0), None  # so that two are never in memory
            width = math.ceil(self._width / len(wanted)) * len(wanted)
            held = range(self._columns)[wanted.start : wanted.start + width]
            panel = self._read(slice(held.start, held.stop))
        self._panel = (held, panel) if wanted.stop < held.stop else (range(0), None)
        block = panel[:, wanted.start - held.start : wanted.stop - held.start]
        return block.astype(np.float64)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        """An open file cannot be pickled."""
        array = self._array if issparse(self._array) else None
        return {**vars(self), "_array": array, "_panel": (range(0), None)}

    def _read(self, columns: slice) -> Any:
        array = self._array
        if array is None:
            raise DataError(
                "The counts were in a file, which a pickle cannot keep. Fit them again."
            )
        if issparse(array) or getattr(array, "format", None) != "csr":
            piece: Any = array[:, columns]
            piece = piece.compute() if hasattr(piece, "compute") else piece
            return csc_array(piece) if bool(issparse(piece)) else np.asarray(piece)
        length = array.shape[0]
        step = math.ceil(length * LEAST_ENTRIES / self._entries)
        starts = range(0, length, step)
        return csc_array(vstack([csr_array(array[i : i + step])[:, columns] for i in starts]))
