"""The record of a fit to rows that were read in batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from countmix import _core
from countmix.formula.design import Sample
from countmix.model.fitted import Fitted
from countmix.model.options import Options

if TYPE_CHECKING:  # these import pyarrow
    from countmix.streaming.reader import Reader
    from countmix.streaming.sources.partitions import Source


@dataclass(frozen=True, eq=False)
class StreamedFitted(Fitted):
    """It has no sample. What reports need of the rows was gathered while they were open."""

    source: Source
    reader: Reader
    checksum: int
    """`counts_checksum` of all the rows, by position if the source keeps their order."""
    allows_quadrature: bool
    refit: Callable[[Options, bool], Fitted]
    """Reads the source again. The flag asks for the floored Laplace approximation."""

    @property
    def training(self) -> Sample:
        raise ValueError(
            "This needs the training rows in memory, and this model read them in batches. Fit a "
            "sample of the rows (of whole clusters, if there are any) as an ordinary frame."
        )


def counts_checksum(sample: Sample, *, by_position: bool = True) -> int:
    """Of the counts, their weights and their positions. Parts add up, modulo 2**64."""
    positions = sample.placement.kept if by_position else np.zeros(len(sample.counts), np.intp)
    return _core.counts_checksum(sample.counts, sample.weights, positions)


def portable(fitted: Fitted) -> Fitted:
    """For one thread, and without the training rows or their source."""
    options = replace(fitted.options, threads=1)
    return replace(Fitted(**record_of(fitted)), options=options, sample=None)


def on_part(fitted: Fitted, part: Sample) -> Fitted:
    """The fit, as if this partition were its sample."""
    return replace(portable(fitted), encoding=part.encoding, sample=part, gathered=None)


def record_of(fitted: Fitted) -> dict[str, Any]:
    """The fields of a plain `Fitted`."""
    return {field.name: getattr(fitted, field.name) for field in fields(Fitted)}
