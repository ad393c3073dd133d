"""A pass over the partitions for all that a fit must keep of rows that it does not hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from countmix.formula.design import GroupingEncoding, Sample
from countmix.model.findings import ClusterMeans, Findings, Modes, NamedRows
from countmix.model.fitted import Fitted
from countmix.model.smearing import Smearing, SmearingError, Totals
from countmix.model.statistics import Statistics
from countmix.model.strata import Strata
from countmix.model.training import counts_checksum
from countmix.streaming.portable import on_part, portable
from countmix.streaming.prepared import Prepared
from countmix.tables.arrays import Floats, Positions


@dataclass(frozen=True, eq=False)
class Pieces:
    """What some partitions say. The first two lists have an entry for each of them."""

    modes: list[list[Modes]]
    cluster_means: list[list[ClusterMeans]]
    statistics: Statistics
    totals: list[Totals]
    """By stratum."""
    totals_gradients: Floats
    checksum: int

    def __add__(self, other: Pieces) -> Pieces:
        return Pieces(
            self.modes + other.modes,
            self.cluster_means + other.cluster_means,
            self.statistics + other.statistics,
            [a + b for a, b in zip(self.totals, other.totals, strict=True)],
            self.totals_gradients + other.totals_gradients,
            (self.checksum + other.checksum) % 2**64,
        )


def gather(fitted: Fitted, prepared: Prepared) -> tuple[Fitted, int]:
    """The fit with its findings and with all the clusters in order of label; and the checksum."""
    bare = portable(fitted)
    strata = on_part(bare, prepared.pilot).posterior.strata
    each = partial(_pieces, bare, strata, prepared.source.keeps_order())
    pieces = prepared.parts.map(each).reduce(Pieces.__add__)
    assert pieces is not None
    groupings, modes, cluster_means = [], [], []
    for place, pilot_grouping in enumerate(fitted.encoding.groupings):
        grouping, order = _with_all_levels(pilot_grouping, prepared)
        groupings.append(grouping)
        modes.append(Modes(*_joined((part[place] for part in pieces.modes), order)))
        means = (part[place] for part in pieces.cluster_means)
        cluster_means.append(ClusterMeans(*_joined(means, order)))

    smearing = Smearing.of(strata, pieces.totals)
    by_cluster = fitted.clusters is not None or bool(groupings)
    error = SmearingError.of(
        pieces.totals, pieces.totals_gradients, fitted.estimates, fitted.layout, by_cluster
    )
    row_grouping, named_rows = None, None
    if fitted.row_grouping is not None:  # in a pass of its own, since it needs the smearing factor
        row_grouping, order = _with_all_levels(fitted.row_grouping, prepared)
        parts = prepared.parts.map(partial(_named_rows, bare, smearing)).collect()
        named_rows = NamedRows(*_joined(parts, order))

    findings = Findings(modes, cluster_means, named_rows, pieces.statistics, smearing, error)
    encoding = replace(fitted.encoding, groupings=tuple(groupings), row_grouping=row_grouping)
    return replace(fitted, encoding=encoding, gathered=findings), pieces.checksum


def _pieces(fitted: Fitted, strata: Strata, by_position: bool, part: Sample) -> Pieces:
    own = on_part(fitted, part).posterior
    return Pieces(
        [own.modes],
        [own.cluster_means],
        own.statistics,
        own.find_totals(strata),
        own.totals_gradients(strata),
        counts_checksum(part, by_position=by_position),
    )


def _named_rows(fitted: Fitted, smearing: Smearing, part: Sample) -> NamedRows:
    return on_part(fitted, part).posterior.find_named_rows(smearing)


def _with_all_levels(
    grouping: GroupingEncoding, prepared: Prepared
) -> tuple[GroupingEncoding, Positions]:
    """The grouping, and the order that takes the partitions' clusters to its levels."""
    labels = prepared.stream.cluster_labels(grouping)
    return replace(grouping, levels=labels.levels), np.argsort(labels.codes)


def _joined(parts: Iterable[Sequence[Floats]], order: Positions) -> list[Floats]:
    return [np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)]
