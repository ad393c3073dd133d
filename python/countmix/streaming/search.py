"""Fits rows that are not in memory: the core's search, with each sum taken over the partitions."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from countmix import _core
from countmix.formula.design import Sample
from countmix.model.estimates import Separation
from countmix.model.fitted import Fitted
from countmix.model.fitting import (
    read_estimates,
    score_clusters,
)
from countmix.model.integration import Integration, choose_integration
from countmix.model.options import Options
from countmix.streaming.prepared import Prepared
from countmix.streaming.span import separated
from countmix.tables.arrays import Codes, Floats


def fit_in_passes(prepared: Prepared, options: Options, floored: bool) -> Fitted:
    stream, pilot, threads = prepared.stream, prepared.pilot, options.workers
    rows = pilot.core_rows(threads)
    integration = choose_integration(options, pilot, rows)
    clusters = None
    if options.robust and score_clusters(pilot, rows)[0] is not None:
        groupings = pilot.encoding.groupings
        clusters = stream.clusters or min(len(stream.levels[g.factor]) for g in groupings)
    parts = prepared.parts
    if prepared.separation is not None:
        parts = parts.map(partial(_unseparated, prepared.separation))

    def sums(query: Any) -> Any:
        return parts.map(partial(_sums, integration, query)).reduce(_add_sums)

    def score_products(query: Any) -> Floats:
        outermost, units = rows.outermost(), clusters or stream.nobs
        total = parts.map(partial(_products, integration, outermost, query)).reduce(np.add)
        assert total is not None
        return total * (units / (units - 1))

    settings = replace(integration, floored=floored).core()
    found = _core.fit_whole(
        rows, settings, threads, options.robust, stream.rows, sums, score_products
    )
    integration = replace(integration, floored=found.floored)
    estimates = replace(read_estimates(found, pilot, options), separation=prepared.separation)
    return Fitted(
        options, pilot.encoding, integration, estimates, stream.nobs, clusters, prepared.notes, None
    )


def _unseparated(separation: Separation, part: Sample) -> Sample | None:
    rows = np.flatnonzero(~separated(separation, part))
    return part.take(rows) if len(rows) else None


def _sums(integration: Integration, query: Any, part: Sample) -> tuple[Any, ...]:
    return _core.part_sums(part.core_rows(1), integration.core(), query, 1)


def _add_sums(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    for sums in (left, right):
        if not math.isfinite(sums[0]):
            return sums
    return tuple(a + b for a, b in zip(left, right, strict=True))


def _products(integration: Integration, outermost: int, query: Any, part: Sample) -> Floats:
    units: Codes | None = part.clusters
    if units is None and part.groupings:
        units = part.groupings[outermost].codes
    return _core.part_score_products(part.core_rows(1), integration.core(), query, units, 1)
