"""The independent units whose scores robust errors sum, and the core's options for errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from countmix import _core
from countmix.errors import DataError
from countmix.formula.design import Sample
from countmix.model.options import Options
from countmix.tables.arrays import Codes

Census = tuple[float, float, list[int], float]
"""For data that are not in memory: the unseparated rows, the positive counts, each grouping's
levels, and the units."""


@dataclass(frozen=True, eq=False)
class Units:
    """By default each row is a unit."""

    codes: Codes | None = None
    """Each row's cluster; under two-way clustering, the cell in which its two clusters cross."""
    count: int | None = None
    """The number of clusters, in the way that has fewer."""
    ways: tuple[Codes, ...] = ()
    """Under two-way clustering, each cell's cluster in either way."""

    @classmethod
    def of(cls, sample: Sample, rows: _core.Rows) -> Units:
        """The `cluster` argument, or else the outermost grouping. `rows` are the sample's."""
        given = [codes for codes in (sample.clusters, sample.second_clusters) if codes is not None]
        sizes = [int(codes.max()) + 1 for codes in given]
        if sample.groupings:
            if linked := [own for own in sample.encoding.groupings if own.kind]:
                raise DataError(
                    f"Robust errors need independent clusters, and {linked[0].name} correlates "
                    'them. Use cov="model" without cluster, or leave that term out.'
                )
            outermost = rows.outermost()
            if outermost < 0:
                raise DataError(
                    "Robust errors need independent clusters, and crossed grouping factors leave "
                    'none. Use cov="model" without cluster.'
                )
            grouping = sample.groupings[outermost]
            if not given:
                return cls(grouping.codes, grouping.levels)
            for codes, size in zip(given, sizes, strict=True):
                if not _core.is_nested(grouping.core(), _core.Grouping(codes, size, [(None, 0)])):
                    raise split_by_cluster(sample.encoding.groupings[outermost].factor)
        if not given:
            return cls()
        if len(given) == 1:
            return cls(given[0], sizes[0])
        cells, pairs = pd.factorize(given[0].astype(np.int64) * sizes[1] + given[1])
        ways = tuple(way.astype(np.int32) for way in np.divmod(pairs, sizes[1]))
        return cls(cells.astype(np.int32), min(sizes), ways)


def split_by_cluster(name: str) -> DataError:
    return DataError(
        f"cluster must contain the grouping factor {name!r}, but it splits some of that "
        f"factor's levels. Cluster by {name!r} or by something coarser."
    )


def error_options(
    options: Options, sample: Sample, units: Units, census: Census | None = None
) -> _core.ErrorOptions:
    is_sampled = sample.sampling_weights is not None
    return _core.ErrorOptions(
        options.robust, options.is_adjusted, is_sampled, units.codes, units.ways, census
    )
