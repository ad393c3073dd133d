"""An AnnData, which is known by its attributes so that the package need not be installed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd

from countmix.errors import DataError, suggestion
from countmix.tables.checks import listing
from countmix.tables.matrices import Matrix, read_matrix


def is_anndata(source: Any) -> bool:
    return all(hasattr(type(source), name) for name in ("obs", "var_names", "layers"))


def read_counts(source: Any, layer: str | None) -> Matrix:
    """Of an AnnData, or of anything that `read_matrix` takes."""
    if not is_anndata(source):
        if layer is not None:
            raise ValueError(f"layer={layer!r} would be ignored: only an AnnData has layers.")
        return read_matrix(source, "counts")
    layers = [name for name in source.layers if name is not None]
    choices = f"Its layers are {listing(layers)}." if layers else "It has no layers."
    if layer is not None and layer not in layers:
        raise DataError(f"The AnnData has no layer {layer!r}.{suggestion(layer, layers)} {choices}")
    array = source.X if layer is None else source.layers[layer]
    if array is None:
        raise DataError(f"The AnnData has no X, so name its counts with layer=. {choices}")
    where = f"Name the raw counts with layer=. {choices}" if layers else ""
    if not layers and getattr(source, "raw", None) is not None:
        where = "If adata.raw has the raw counts, pass adata.raw.to_adata()."
    matrix = read_matrix(array, "adata.X" if layer is None else f"the layer {layer!r}")
    labels, index = pd.Index(source.var_names), pd.Index(source.obs_names)
    return replace(matrix, labels=labels, index=index, where_raw=where)


def observations(adata: Any, wanted: Collection[str]) -> Any:
    """Its table of rows. `wanted` are the names that the formula uses."""
    in_var = [name for name in wanted if name in adata.var.columns]
    if in_var and not any(name in adata.obs.columns for name in wanted):
        raise DataError(
            f"{listing(sorted(in_var))} is in adata.var, and not in adata.obs. The AnnData must be "
            "samples or cells by genes: transpose it, with adata.T."
        )
    return adata.obs
