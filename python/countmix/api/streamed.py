"""The entry points' work for data that are read in batches. Importing this imports pyarrow."""

from typing import Any

import pandas as pd

from countmix.errors import warn
from countmix.estimation.batched_prediction import predict_source, predict_training
from countmix.estimation.fitted import Fitted
from countmix.estimation.options import Options
from countmix.estimation.streamed import StreamedFitted, fit_prepared, prepare_source
from countmix.report import notes
from countmix.sources.partitions import Source
from countmix.sources.reader import Reader


def fit_source(formula: str, source: Source, options: Options, **arguments: Any) -> Fitted:
    """`arguments` are those of `Reader.of`."""
    reader = Reader.of(formula, source.names, family=options.family.name, **arguments)
    with prepare_source(source, reader, options) as prepared:
        fitted = fit_prepared(prepared, options)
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
