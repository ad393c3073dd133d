"""Predictions for a source, a batch at a time. Only the answers are kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from countmix.model.fitted import ByRow, Fitted
from countmix.predict.means import encode_for
from countmix.progress import progress_bar
from countmix.streaming.portable import portable
from countmix.streaming.reader import Reader, check_arguments, stored_names
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.partitions import Source
from countmix.tables.arrays import Floats


def for_new_rows(
    fitted: Fitted, source: Source, each: ByRow, kind: str, arguments: Mapping[str, Any]
) -> pd.Series[float]:
    """`arguments` are the exposure and the offset."""
    header, encoding = source.header(), fitted.encoding
    check_arguments(arguments, header)
    named = [encoding.exposure, encoding.offset, *arguments.values()]
    wanted = [*encoding.specification.predictor_columns, *(n for n in named if isinstance(n, str))]
    columns = list(dict.fromkeys(stored_names(header, wanted).values())) or list(source.names[:1])
    return _pass(
        fitted, source, columns, partial(_for_batch, _without_rows(fitted), each, kind, arguments)
    )


def for_training_rows(
    fitted: Fitted, source: Source, reader: Reader, each: ByRow, kind: str
) -> pd.Series[float]:
    arguments = {name: reader.arguments.get(name) for name in ("exposure", "offset")}
    by_batch = partial(_for_batch, _without_rows(fitted), each, kind, arguments)
    return _pass(fitted, source, reader.columns, partial(_at_kept_rows, reader, by_batch))


def _pass(
    fitted: Fitted, source: Source, columns: list[str], each: Callable[[Batch], Floats]
) -> pd.Series[float]:
    source.check_rows_are_known()
    with (
        progress_bar(fitted.options.progress, "Predicting", "batches") as bar,
        source.open(columns, fitted.options.workers, bar.advance) as scan,
    ):
        values = np.concatenate([np.empty(0), *scan.batches.map(each).collect()])
        return pd.Series(values, scan.index(), copy=False)


def _without_rows(fitted: Fitted) -> Fitted:
    return replace(portable(fitted), gathered=fitted.gather())


def _for_batch(
    fitted: Fitted, each: ByRow, kind: str, arguments: Mapping[str, Any], batch: Batch
) -> Floats:
    with batch.naming_rows():
        rows = encode_for(fitted, kind, batch.arrays(), **arguments)
        return rows.placement.spread(each(fitted, rows))


def _at_kept_rows(reader: Reader, each: Callable[[Batch], Floats], batch: Batch) -> Floats:
    with batch.naming_rows():
        scope = reader.select(reader.inputs(batch)).scope
    if scope.kept is None:
        return each(batch)
    values = np.full(len(batch), np.nan)
    if scope.count:
        values[scope.kept] = each(batch.take(scope.kept))
    return values
