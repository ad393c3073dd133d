"""Fits rows that are not in memory: the core's search, with each sum taken over the partitions."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from countmix import _core
from countmix.formula.design import Sample
from countmix.model.covariance_identification import with_unidentified
from countmix.model.estimates import Estimates, Separation
from countmix.model.fitted import Fitted
from countmix.model.fitting import (
    as_quasi_poisson,
    fit_sample,
    score_clusters,
    settle_family,
)
from countmix.model.integration import Integration, choose_integration
from countmix.model.options import Options
from countmix.streaming.gathering import gather
from countmix.streaming.prepared import Prepared, prepare_source
from countmix.streaming.reader import Reader
from countmix.streaming.sources.partitions import Source
from countmix.streaming.span import separated
from countmix.streaming.streamed_fit import StreamedFitted, record_of
from countmix.tables.arrays import Codes, Floats


def fit_prepared(prepared: Prepared, options: Options, *, floored: bool = False) -> StreamedFitted:
    """Raises no warnings."""
    options = settle_family(options, prepared.pilot)
    if prepared.is_in_memory:  # where the search also tries other starts on few rows
        fitted = fit_sample(prepared.pilot, replace(options, progress=False), floored=floored)
        fitted = replace(fitted, options=options, data_notes=prepared.notes, sample=None)
        return _with_rows_gathered(fitted, prepared)
    streamed = _with_rows_gathered(_fit_in_passes(prepared, options, floored), prepared)
    return streamed if options.family.has_likelihood else as_quasi_poisson(streamed)


def _fit_in_passes(prepared: Prepared, options: Options, floored: bool) -> Fitted:
    stream, pilot, threads = prepared.stream, prepared.pilot, options.workers
    rows = pilot.core_rows(threads)
    integration = choose_integration(options, rows, grouped=bool(pilot.groupings))
    clusters = None
    if options.robust and score_clusters(pilot, rows)[0] is not None:
        groupings = pilot.encoding.groupings
        clusters = stream.clusters or min(len(stream.levels[g.name]) for g in groupings)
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
    estimates = replace(Estimates.of(found, pilot, threads), separation=prepared.separation)
    estimates = with_unidentified(estimates, pilot, options.family)
    return Fitted(
        options, pilot.encoding, integration, estimates, stream.nobs, clusters, prepared.notes, None
    )


def _refit(source: Source, reader: Reader, options: Options, floored: bool) -> Fitted:
    with prepare_source(source, reader, options) as prepared:
        return fit_prepared(prepared, options, floored=floored)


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


def _with_rows_gathered(fitted: Fitted, prepared: Prepared) -> StreamedFitted:
    complete, checksum = gather(fitted, prepared)
    reader = prepared.stream.reader
    grouped = bool(fitted.encoding.groupings)
    return StreamedFitted(
        **record_of(complete),
        source=prepared.source,
        reader=reader,
        checksum=checksum,
        allows_quadrature=grouped and prepared.pilot.core_rows(1).allows_quadrature(),
        refit=partial(_refit, prepared.source, reader),
    )
