"""The record of a fit to rows that were read in batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from countmix.data.arrays import HASH_MULTIPLIER, Floats
from countmix.design import Sample
from countmix.estimation.fitted import Fitted
from countmix.estimation.options import Options
from countmix.estimation.statistics import Statistics

if TYPE_CHECKING:  # these import pyarrow
    from countmix.sources.partitions import Source
    from countmix.streaming.reader import Reader

Modes = list[tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class StreamedFitted(Fitted):
    """It has no sample. What reports need of the rows was gathered while they were open."""

    source: Source
    reader: Reader
    gathered: tuple[Modes, Statistics]
    checksum: int
    """`counts_checksum` of all the rows."""
    allows_quadrature: bool
    refit: Callable[[Options], Fitted]
    """Reads the source again."""

    @property
    def modes(self) -> Modes:
        return self.gathered[0]

    @property
    def statistics(self) -> Statistics:
        return self.gathered[1]

    @property
    def training(self) -> Sample:
        raise ValueError(
            "This needs the training rows in memory, and this model read them in batches. Fit a "
            "sample of the rows (of whole clusters, if there are any) as an ordinary frame."
        )


def counts_checksum(sample: Sample) -> int:
    """Of the counts, their weights and their positions. Parts add up, modulo 2**64."""
    kept = sample.placement.kept
    weights = np.ones(1) if sample.weights is None else sample.weights
    mixed = (np.arange(len(sample.counts)) if kept is None else kept).astype(np.uint64)
    for part in (weights, sample.counts + 0.0):
        mixed += part.view(np.uint64)
        mixed ^= mixed >> np.uint64(32)
        mixed *= HASH_MULTIPLIER
    return int(mixed.sum())
