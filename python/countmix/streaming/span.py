"""Grows a pilot until it has the rank and the separation of all the rows.

That holds once every row is either a combination of the pilot's unseparated rows, or a zero that
the pilot's separating direction sends to a mean of 0. Rows that are neither join the pilot. A
pilot of full rank with no separation, which is the usual one, needs no pass at all.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from countmix import _core
from countmix.errors import DataError
from countmix.formula.design import Sample
from countmix.formula.parts import Role
from countmix.model.estimates import Separation
from countmix.model.probes import (
    SEPARATION_TOLERANCE,
    alias_probe,
    find_null_space,
    informative_part,
    informative_rows,
    separated_rows,
)
from countmix.streaming.sources.batch import Batch
from countmix.streaming.stream import Encoder, Stream
from countmix.tables.arrays import Flags, Floats

Model = Callable[[Sample], Sample]
"""Turns the rows of the stream's model into those of another."""
_MAX_ROUNDS = 50


@dataclass(frozen=True, eq=False)
class _Span:
    aliases: dict[Role, Floats]
    """The alias probe of each part that lacks full rank."""
    separation: Separation | None
    nullity: tuple[int, ...]

    @classmethod
    def of(cls, pilot: Sample, threads: int) -> _Span:
        wrapper = pilot.encoding.wrapper.name
        count_space, apart = _core.find_span(pilot.core_rows(threads), wrapper, threads)
        separation = None if apart is None else Separation.of(apart, pilot.design)
        direction = None if separation is None else separation.direction
        aliases, nullity = {}, [apart.null_space.shape[1] if apart else 0]
        for role in pilot.parts:
            design = informative_part(pilot, role, direction).design
            null_space = count_space if role is Role.COUNT else find_null_space(design, threads)
            nullity.append(null_space.shape[1])
            if (probe := alias_probe(null_space, design)) is not None:
                aliases[role] = probe
        return cls(aliases, separation, tuple(nullity))


def spanning_pilot(
    stream: Stream, threads: int, model: Model | None = None
) -> tuple[Sample, Separation | None]:
    """The pilot, and the separation of all the rows."""
    rows, nullity = stream.pilot, None
    for _ in range(_MAX_ROUNDS):
        learnt = stream.reader.learn(rows)
        pilot = learnt if model is None else model(learnt)
        span = _Span.of(pilot, threads)
        if not any(span.nullity):
            return pilot, None
        # Rows that seemed to lie outside the span but added nothing to it were rounding error.
        settled = span.nullity == nullity
        search = partial(_outsiders, stream.encoder(learnt.encoding), model, span, settled)
        found = stream.batches.map(search).collect()
        if not (outsiders := [batch for batch, _ in found if len(batch)]):
            apart = sum(count for _, count in found)
            return pilot, span.separation and replace(span.separation, rows=apart)
        rows, nullity = Batch.join([rows, *outsiders]), span.nullity
    raise DataError(
        "Some zeros are so nearly singled out by the predictors that their separation could not be "
        "settled in batches. Merge the rare levels, or load the data into memory."
    )


def separated(separation: Separation | None, sample: Sample) -> Flags:
    return separated_rows(sample.design, None if separation is None else separation.direction)


def _outsiders(
    encode: Encoder, model: Model | None, span: _Span, settled: bool, batch: Batch
) -> tuple[Batch, int] | None:
    """A few rows that the pilot does not account for, and the number that are separated."""
    if (sample := encode(batch)) is None:
        return None
    sample = sample if model is None else model(sample)
    assert sample.placement.kept is not None
    apart = separated(span.separation, sample) & (sample.counts == 0)
    outside = []
    if span.separation is not None:
        outside.append(np.where(apart, 0, sample.design.core().times(span.separation.probe, 1)))
    for role, probe in ({} if settled else span.aliases).items():
        products = sample.parts[role].design.core().times(probe, 1)
        if role is not Role.COUNT:
            products[apart] = 0
        if (informative := informative_rows(sample, role, None)) is not None:
            products[~informative] = 0
        outside.append(products)
    chosen = [np.empty(0, dtype=np.intp)]
    for products in outside:
        # Rows with different products are unlike, so a spread of them adds most to the span.
        rows = np.flatnonzero(np.abs(products) > SEPARATION_TOLERANCE)
        rows = rows[np.unique(products[rows], return_index=True)[1]]
        most = min(len(rows), 16 + 4 * sum(span.nullity))
        chosen.append(rows[np.linspace(0, len(rows) - 1, most).astype(np.intp)])
    positions = sample.placement.kept[np.concatenate(chosen)]
    return batch.take(batch.positions().searchsorted(positions)), int(apart.sum())
