"""Compares a formula's design with what validation/r_formulas.R recorded of R's."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import countmix as cm
from countmix.formula.design import prepare
from support.designs import as_matrix

RECORD = Path(__file__).parents[1] / "inputs" / "r_formulas.jsonl"
NEGLIGIBLE = 1e-9  # a column's length, or a singular value of columns of unit length


def as_frame(data, levels):
    frame = pd.DataFrame(data)
    frame["h"] = pd.Categorical(frame.h, levels["h"])
    frame["o"] = pd.Categorical(frame.o, levels["o"], ordered=True)
    return frame


def span(columns, probe):
    """The rank, and the squared length of the probe's projection."""
    lengths = np.linalg.norm(columns, axis=0)
    units = columns[:, lengths > NEGLIGIBLE] / lengths[lengths > NEGLIGIBLE]
    vectors, values, _ = np.linalg.svd(units, full_matrices=False)
    basis = vectors[:, values > NEGLIGIBLE]
    return [basis.shape[1], np.sum((probe @ basis) ** 2)]


def random_spans(sample, probe):
    """Of each set of correlated effects, over all its clusters."""
    for grouping in sample.groupings:
        clusters, blocks = np.eye(grouping.levels)[grouping.codes], {}
        for values, term in grouping.effects:
            block = clusters if values is None else clusters * values[:, None]
            blocks.setdefault(term, []).append(block)
        yield from (span(np.hstack(block), probe) for block in blocks.values())


def our_reading(formula, frame):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        sample = prepare(formula, frame, family="nb2")
    columns, probe = as_matrix(sample.design), frame.probe.to_numpy()
    products = probe @ columns
    return {
        "span": span(columns, probe),
        "columns": [products.sum(), products @ products],
        "offset": 0 if sample.offset is None else sample.offset @ probe,
        "random": list(random_spans(sample, probe)),
    }


def differences(ours, theirs):
    def same(key):
        a, b = (sorted(each[key]) if key == "random" else each[key] for each in (ours, theirs))
        return np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-6, atol=1e-7)

    return {key: (ours[key], theirs[key]) for key in theirs if not same(key)}


def verdict(formula, frame, readings):
    """The outcome and its reason. Where lme4 and glmmTMB differ, either one is R's meaning."""
    try:
        ours = our_reading(formula, frame)
    except (cm.FormulaError, cm.DataError) as error:
        return "refused", str(error)
    found = {reader: differences(ours, theirs) for reader, theirs in readings.items()}
    return ("disagreed" if all(found.values()) else "agreed"), found
