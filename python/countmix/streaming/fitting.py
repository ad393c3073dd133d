"""Fits rows that are not in memory: the core's search, with each sum taken over the partitions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from countmix import _core
from countmix.data.arrays import Codes, Floats
from countmix.data.labels import make_labels
from countmix.design import Sample
from countmix.errors import DataError
from countmix.estimation.estimates import Estimates, Separation
from countmix.estimation.fitted import Fitted
from countmix.estimation.fitting import (
    as_quasi_poisson,
    refusing_large_models,
    score_clusters,
    settle_family,
)
from countmix.estimation.integration import Integration, choose_integration
from countmix.estimation.options import Options
from countmix.estimation.statistics import Statistics
from countmix.progress import progress_bar
from countmix.sources.partitions import Partitions, Source
from countmix.streaming.fitted import Modes, StreamedFitted, counts_checksum
from countmix.streaming.reader import Reader
from countmix.streaming.span import separated, spanning_pilot
from countmix.streaming.stream import CROSSED, Stream, open_stream


@dataclass(frozen=True, eq=False)
class Prepared:
    """An open source, to which any number of families can be fitted."""

    source: Source
    stream: Stream
    pilot: Sample
    separation: Separation | None
    parts: Partitions[Sample]

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.stream.notes, *self.pilot.notes)

    def without_row_effect(self) -> Prepared:
        """A term for each row is then left out, and does not make the family "olre"."""
        return replace(self, pilot=replace(self.pilot, row_effect=False))

    def ungrouped(self) -> Prepared:
        return replace(self, pilot=self.pilot.ungrouped(), parts=self.parts.map(Sample.ungrouped))


@contextmanager
def prepare_source(source: Source, reader: Reader, options: Options) -> Iterator[Prepared]:
    threads = options.workers
    with (
        refusing_large_models(),
        progress_bar(options.progress, "Fitting", "batches") as bar,
        open_stream(source, reader, threads, bar.advance) as stream,
    ):
        pilot, separation = spanning_pilot(stream, threads)
        if pilot.groupings and pilot.core_rows(threads).outermost() < 0:
            raise DataError(CROSSED)
        parts = stream.batches.map(stream.encoder(pilot.encoding)).persist()
        yield Prepared(source, stream, pilot, separation, parts)


def fit_prepared(prepared: Prepared, options: Options) -> StreamedFitted:
    """Raises no warnings."""
    stream, pilot, threads = prepared.stream, prepared.pilot, options.workers
    options = settle_family(options, pilot)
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

    settings = integration.core()
    found = _core.fit_whole(
        rows, settings, threads, options.robust, stream.rows, sums, score_products
    )
    estimates = replace(Estimates.of(found, pilot, threads), separation=prepared.separation)
    core = Fitted(
        options, pilot.encoding, integration, estimates, stream.nobs, clusters, prepared.notes, None
    )
    fitted = _with_rows_gathered(core, prepared, rows.allows_quadrature())
    return fitted if options.family.has_likelihood else as_quasi_poisson(fitted)


def _refit(source: Source, reader: Reader, options: Options) -> Fitted:
    with prepare_source(source, reader, options) as prepared:
        return fit_prepared(prepared, options)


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


def portable(fitted: Fitted) -> Fitted:
    """For one thread, and without the training rows or their source."""
    options = replace(fitted.options, threads=1)
    return replace(Fitted(**_fields(fitted)), options=options, sample=None)


def on_part(fitted: Fitted, part: Sample) -> Fitted:
    """The fit, as if this partition were its sample."""
    return replace(portable(fitted), encoding=part.encoding, sample=part)


def _fields(fitted: Fitted) -> dict[str, Any]:
    return {field.name: getattr(fitted, field.name) for field in fields(Fitted)}


def _gather(fitted: Fitted, part: Sample) -> tuple[list[Modes], Statistics, int]:
    own = on_part(fitted, part)
    return [own.modes], own.statistics, counts_checksum(part)


def _with_rows_gathered(fitted: Fitted, prepared: Prepared, quadrature: bool) -> StreamedFitted:
    """Finds the statistics and the modes, and numbers all the clusters in order of label."""
    gathered = prepared.parts.map(partial(_gather, fitted)).reduce(
        lambda a, b: (a[0] + b[0], a[1] + b[1], (a[2] + b[2]) % 2**64)
    )
    assert gathered is not None
    groupings, modes = [], []
    for grouping, *pieces in zip(fitted.encoding.groupings, *gathered[0], strict=True):
        levels = list(prepared.stream.levels[grouping.name])
        labels = make_labels(np.arange(len(levels)), levels, declared=True, sort=True)
        order = np.argsort(labels.codes)
        means, covariances = (np.concatenate(arrays)[order] for arrays in zip(*pieces, strict=True))
        groupings.append(replace(grouping, levels=labels.levels))
        modes.append((means, covariances))
    own = _fields(replace(fitted, encoding=replace(fitted.encoding, groupings=tuple(groupings))))
    reader = prepared.stream.reader
    return StreamedFitted(
        **own,
        source=prepared.source,
        reader=reader,
        gathered=(modes, gathered[1]),
        checksum=gathered[2],
        allows_quadrature=quadrature,
        refit=partial(_refit, prepared.source, reader),
    )
