"""A source whose model has been learnt, as encoded partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from countmix.errors import DataError
from countmix.formula.design import Sample
from countmix.formula.design.overall_mean import for_means
from countmix.model.estimates import Separation
from countmix.model.integration import refusing_large_models
from countmix.model.options import Options
from countmix.progress import progress_bar
from countmix.streaming.reader import Reader
from countmix.streaming.sources.partitions import Partitions, Source
from countmix.streaming.span import spanning_pilot
from countmix.streaming.stream import CROSSED, Stream, open_stream

Variant = Callable[[Sample], Sample]
"""Turns the formula's model into a related one. It must be picklable."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """An open source, to which any number of families can be fitted."""

    source: Source
    stream: Stream
    pilot: Sample
    separation: Separation | None
    parts: Partitions[Sample]
    variant: Variant | None = None
    """What `varied` has applied, and a refit must apply again."""

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.stream.notes, *self.pilot.notes)

    @property
    def is_in_memory(self) -> bool:
        """The rows are so few that the pilot has them all."""
        return self.pilot.placement.count == self.stream.rows

    def without_row_effect(self) -> Prepared:
        """A term for each row is then left out, and does not make the family "olre"."""
        return replace(self, pilot=self.pilot.without_row_grouping())

    def for_means(self) -> Prepared:
        """It has its own separation: truncation sets no rows aside, and a zero part adds terms."""
        pilot, separation = for_means(self.pilot), self.separation
        if not self.pilot.encoding.wrapper.is_plain:
            pilot, separation = spanning_pilot(self.stream, 1, for_means)
        parts = self.parts.map(for_means)
        return replace(self, pilot=pilot, separation=separation, parts=parts)

    def with_fewer_columns(self, model: Variant, threads: int) -> Prepared:
        """It has its own separation. Its encoding no longer describes its designs."""
        whole = model if self.variant is None else partial(_in_turn, self.variant, model)
        pilot, separation = spanning_pilot(self.stream, threads, whole)
        return replace(self, pilot=pilot, separation=separation, parts=self.parts.map(model))

    def varied(self, variant: Variant | None) -> Prepared:
        if variant is None:
            return self
        parts = self.parts.map(variant)
        return replace(self, pilot=variant(self.pilot), parts=parts, variant=variant)


def _in_turn(first: Variant, second: Variant, sample: Sample) -> Sample:
    return second(first(sample))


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
