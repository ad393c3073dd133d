"""Values are matched to rows by position. Their labels can show that this would be wrong."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from countmix.errors import DataError

_BY_POSITION = (
    "They are matched by position: reorder one with .loc, or pass .to_numpy() if the positions "
    "are right."
)


def check_same_order(what: str, own: pd.Index[Any] | None, other: pd.Index[Any] | None) -> None:
    if own is None or other is None or len(own) != len(other) or own.equals(other):
        return
    own, other = own.to_flat_index(), other.to_flat_index()
    shared = own.isin(other)
    if shared.all() and other.isin(own).all():
        raise DataError(f"{what} have the same labels in a different order. {_BY_POSITION}")
    numbering = pd.RangeIndex(len(own))
    if own.equals(numbering) or other.equals(numbering):  # which says nothing about the rows
        return
    moved = own[shared & (own.to_numpy(object) != other.to_numpy(object))]
    if len(moved):
        raise DataError(
            f"{what} have some labels, such as {moved[:1].tolist()[0]!r}, in different places. "
            + _BY_POSITION
        )


def is_named(index: pd.Index[Any] | None) -> bool:
    """Whether its labels are text. Numbers are too often shared with a column by chance."""
    return index is not None and index.inferred_type == "string"


def check_identifiers(name: str, own: pd.Index[Any], columns: Mapping[str, pd.Index[Any]]) -> None:
    """One of the data's columns in the same order settles it: others may name a row's partner."""
    if not any(own.equals(labels) for labels in columns.values()):
        for column, labels in columns.items():
            check_same_order(f"The rows of {name} and the data's column {column!r}", own, labels)
