"""Questions for which a streamed fit must read its source again."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from countmix.errors import DataError
from countmix.formula.design import Sample
from countmix.model.fitted import Fitted
from countmix.streaming.prepared import Prepared, prepare_source
from countmix.streaming.streamed_fit import StreamedFitted, counts_checksum, on_part, portable
from countmix.tables.arrays import Floats, Positions


def reopened(fitted: StreamedFitted) -> AbstractContextManager[Prepared]:
    return prepare_source(fitted.source, fitted.reader, fitted.options)


def check_unchanged(fitted: StreamedFitted, checksum: int) -> None:
    if checksum != fitted.checksum:
        raise DataError("The source's counts have changed since the model was fitted.")


def row_effects(fitted: StreamedFitted) -> tuple[Floats, pd.Index[Any] | None]:
    """The source's rows by their effects' mode and variance, with NaN for rows left out; and the
    labels of those rows."""
    fitted.source.check_rows_are_known()
    with reopened(fitted) as prepared:
        found, checksum = np.full((prepared.stream.length, 2), np.nan), 0
        bare = replace(portable(fitted), gathered=None)
        each = partial(_part_row_effects, bare, fitted.source.keeps_order())
        for places, effects, own_checksum in prepared.parts.map(each).collect():
            found[places] = np.transpose(effects)
            checksum += own_checksum
        index = prepared.stream.index()
    check_unchanged(fitted, checksum % 2**64)
    return found, index


def _part_row_effects(
    fitted: Fitted, by_position: bool, part: Sample
) -> tuple[Positions | None, tuple[Floats, Floats], int]:
    return (
        part.placement.kept,
        on_part(fitted, part).posterior.row_effects(part),
        counts_checksum(part, by_position=by_position),
    )
