"""A fit to rows that were read in batches, and how it reads them again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from countmix import _core
from countmix.errors import DataError, warn
from countmix.formula.design import Sample
from countmix.model.estimates import Maximum
from countmix.model.fitted import Answer, ByRow, Fitted
from countmix.model.fitting import as_quasi_poisson, fit_sample, maximum_of, settle_family
from countmix.model.options import Options
from countmix.model.training import counts_checksum
from countmix.streaming.gathering import gather
from countmix.streaming.portable import on_part, portable
from countmix.streaming.prediction import for_training_rows
from countmix.streaming.prepared import Prepared, Variant, prepare_source
from countmix.streaming.reader import Reader
from countmix.streaming.search import fit_in_passes, search_in_passes
from countmix.streaming.sources.partitions import Source
from countmix.tables.arrays import Floats, Positions


def fit_prepared(prepared: Prepared, options: Options, *, floored: bool = False) -> Fitted:
    """It has no sample: what reports need of the rows is gathered now. Raises no warnings."""
    options = settle_family(options, prepared.pilot)
    if prepared.is_in_memory:  # where the search also tries other starts on few rows
        fitted = fit_sample(prepared.pilot, replace(options, progress=False), floored=floored)
        fitted = replace(fitted, options=options, data_notes=prepared.notes, sample=None)
        return _with_rows_gathered(fitted, prepared)
    streamed = _with_rows_gathered(fit_in_passes(prepared, options, floored), prepared)
    return streamed if options.family.has_likelihood else as_quasi_poisson(streamed)


def _with_rows_gathered(fitted: Fitted, prepared: Prepared) -> Fitted:
    complete, checksum = gather(fitted, prepared)
    rows = InBatches(prepared.source, prepared.stream.reader, checksum, prepared.variant)
    return replace(complete, source=rows)


@dataclass(frozen=True, eq=False)
class InBatches:
    """The `TrainingRows` of such a fit."""

    source: Source
    reader: Reader
    fitted_checksum: int
    """`counts_checksum` of all the rows, by position if the source keeps their order."""
    variant: Variant | None

    def checksum(self, fitted: Fitted) -> int:
        return self.fitted_checksum

    def refit(self, fitted: Fitted, options: Options, *, floored: bool) -> Fitted:
        with self._reopened(options) as prepared:
            return fit_prepared(prepared.varied(self.variant), options, floored=floored)

    def fit_means(
        self, fitted: Fitted, options_for: Callable[[Sample], Options]
    ) -> tuple[Fitted, Sample] | None:
        try:
            with self._reopened(fitted.options) as given:
                prepared = given.for_means()
                refitted = fit_prepared(prepared, options_for(prepared.pilot))
            assert refitted.source is not None
            self._check_unchanged(refitted.source.checksum(refitted))
        except (OSError, DataError) as error:
            warn(f"The ratios of means are NaN, since the data could not be read again: {error}")
            return None
        return refitted, prepared.pilot

    def maxima(self, fitted: Fitted, models: Sequence[Callable[[Sample], Sample]]) -> list[Maximum]:
        integration, threads = fitted.integration, fitted.options.workers

        def maximum(own: Prepared) -> Maximum:
            if own.is_in_memory:
                return maximum_of(own.pilot, integration, threads)
            return Maximum.of(search_in_passes(own, integration, _core.ErrorOptions(), threads))

        with self._reopened(fitted.options) as prepared:
            each = partial(counts_checksum, by_position=self.source.keeps_order())
            self._check_unchanged(sum(prepared.parts.map(each).collect()) % 2**64)
            return [maximum(prepared.with_fewer_columns(model, threads)) for model in models]

    def by_row(self, fitted: Fitted, each: ByRow, kind: str) -> pd.Series[float]:
        return for_training_rows(fitted, self.source, self.reader, each, kind)

    def collect(self, fitted: Fitted, each: Callable[[Fitted], Answer]) -> list[Answer]:
        bare = replace(portable(fitted), gathered=None)
        with self._reopened(fitted.options) as prepared:
            on_each = partial(_part_answer, bare, each, self.source.keeps_order())
            found = list(prepared.varied(self.variant).parts.map(on_each).collect())
        self._check_unchanged(sum(checksum for _, checksum in found) % 2**64)
        return [answer for answer, _ in found]

    def row_effects(self, fitted: Fitted) -> tuple[Floats, pd.Index[Any] | None]:
        self.source.check_rows_are_known()
        with self._reopened(fitted.options) as prepared:
            found, checksum = np.full((prepared.stream.length, 2), np.nan), 0
            bare = replace(portable(fitted), gathered=None)
            each = partial(_part_row_effects, bare, self.source.keeps_order())
            for places, effects, own_checksum in prepared.parts.map(each).collect():
                found[places] = np.transpose(effects)
                checksum += own_checksum
            index = prepared.stream.index()
        self._check_unchanged(checksum % 2**64)
        return found, index

    def _reopened(self, options: Options) -> AbstractContextManager[Prepared]:
        return prepare_source(self.source, self.reader, options)

    def _check_unchanged(self, checksum: int) -> None:
        if checksum != self.fitted_checksum:
            raise DataError("The source's counts have changed since the model was fitted.")


def _part_answer(
    fitted: Fitted, each: Callable[[Fitted], Answer], by_position: bool, part: Sample
) -> tuple[Answer, int]:
    return each(on_part(fitted, part)), counts_checksum(part, by_position=by_position)


def _part_row_effects(
    fitted: Fitted, by_position: bool, part: Sample
) -> tuple[Positions | None, tuple[Floats, Floats], int]:
    return (
        part.placement.kept,
        on_part(fitted, part).posterior.row_effects(part),
        counts_checksum(part, by_position=by_position),
    )
