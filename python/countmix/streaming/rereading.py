"""Questions for which a streamed fit must read its source again."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from countmix.data.arrays import Floats, Positions
from countmix.design import Sample
from countmix.errors import DataError
from countmix.estimation.fitted import Fitted
from countmix.streaming.fitted import StreamedFitted, counts_checksum, on_part, portable
from countmix.streaming.prepared import Prepared, prepare_source


def reopened(fitted: StreamedFitted) -> AbstractContextManager[Prepared]:
    return prepare_source(fitted.source, fitted.reader, fitted.options)


def check_unchanged(fitted: StreamedFitted, checksum: int) -> None:
    if checksum != fitted.checksum:
        raise DataError("The source's counts have changed since the model was fitted.")


def row_effects(fitted: StreamedFitted) -> Floats:
    """The source's rows by their effects' mode and variance, with NaN for rows left out."""
    with reopened(fitted) as prepared:
        found, checksum = np.full((prepared.stream.length, 2), np.nan), 0
        each = partial(_part_row_effects, replace(portable(fitted), gathered=None))
        for places, effects, own_checksum in prepared.parts.map(each).collect():
            found[places] = np.transpose(effects)
            checksum += own_checksum
    check_unchanged(fitted, checksum % 2**64)
    return found


def _part_row_effects(
    fitted: Fitted, part: Sample
) -> tuple[Positions | None, tuple[Floats, Floats], int]:
    return (
        part.placement.kept,
        on_part(fitted, part).posterior.row_effects(part),
        counts_checksum(part),
    )
