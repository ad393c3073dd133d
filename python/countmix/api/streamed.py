"""The entry points' work for data that are read in batches. Importing this imports pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd

from countmix.errors import warn
from countmix.estimation.batched_prediction import predict_source, predict_training
from countmix.estimation.fitted import Fitted
from countmix.estimation.options import Options
from countmix.estimation.streamed import Prepared, StreamedFitted, fit_prepared, prepare_source
from countmix.inference.overdispersion import Measures
from countmix.inference.streamed import measure_prepared
from countmix.report import notes
from countmix.sources.partitions import Source
from countmix.sources.reader import Reader


@contextmanager
def opened(formula: str, source: Source, options: Options, **arguments: Any) -> Iterator[Prepared]:
    """`arguments` are those of `Reader.of`."""
    reader = Reader.of(formula, source.names, family=options.family.name, **arguments)
    with prepare_source(source, reader, options) as prepared:
        yield prepared


def fit_source(formula: str, source: Source, options: Options, **arguments: Any) -> Fitted:
    with opened(formula, source, options, **arguments) as prepared:
        return _warning(fit_prepared(prepared, options))


def measure_source(formula: str, source: Source, options: Options, **arguments: Any) -> Measures:
    with opened(formula, source, options, **arguments) as given:
        # As in memory, a term for each row is left out and does not become the row effect.
        prepared = replace(given, pilot=replace(given.pilot, row_effect=False))
        return measure_prepared(prepared, _warning(fit_prepared(prepared, options)))


def _warning(fitted: Fitted) -> Fitted:
    for message in notes.warnings(fitted):
        warn(message)
    return fitted


def predict(
    fitted: Fitted, source: Source | None, kind: str, scale: str, **arguments: Any
) -> "pd.Series[float]":
    """Without a source, for the one that the model was fitted to."""
    if source is not None:
        return pd.Series(predict_source(fitted, source, kind, scale, arguments), copy=False)
    assert isinstance(fitted, StreamedFitted)
    return pd.Series(predict_training(fitted, kind, scale), copy=False)
