"""Whether rows that share a label, which the model ignores, resemble each other."""

from typing import Any

import numpy as np
import pandas as pd

from countmix.diagnostics.checks.outcome import UNTESTED, Outcome
from countmix.diagnostics.checks.patterns import resemblance
from countmix.diagnostics.conditional import Conditional
from countmix.errors import DataError
from countmix.formula.design import Placement
from countmix.tables.ambiguity import checked_labels
from countmix.tables.arrays import Codes, Floats
from countmix.tables.columns import read_column
from countmix.tables.frames import Frame


def read_groups(groups: Any, placement: Placement) -> dict[str, Codes]:
    """Each column's codes for the training rows; -1 where its label is missing."""
    if groups is None:
        return {}
    if isinstance(groups, str | list | tuple | np.ndarray):
        raise DataError(
            'groups must be a table of labels, as in groups=data[["site"]] or {"site": labels}: '
            "a fit does not keep the data."
        )
    frame = Frame(groups.to_frame() if isinstance(groups, pd.Series) else groups)
    if frame.length != placement.length:
        raise DataError(f"groups has {frame.length:,} rows, but the data had {placement.length:,}.")
    kept = np.arange(placement.length) if placement.kept is None else placement.kept
    found = {}
    for name in frame.names:
        column = read_column(frame.source(name), f"Column {name!r}", frame.length, placement.index)
        known = np.ones(len(kept), bool) if column.missing is None else ~column.missing[kept]
        found[name] = np.full(len(kept), -1, dtype=np.int32)
        found[name][known] = checked_labels(column.values, name, kept[known]).codes
    return found


def dependence(rows: Conditional, level: Floats, codes: Codes, weights: Floats) -> Outcome:
    """Tests the rows' residuals, and the effects of any clusters that lie within the labels.

    Such clusters take up most of what the labels share, and leave little of it in the rows.
    """
    known = codes >= 0
    outcomes = [resemblance(level[known], codes[known], weights[known])]
    for grouping, effects in zip(rows.fitted.training.groupings, rows.effects, strict=True):
        labels = np.full(grouping.levels, -1, dtype=np.int32)
        labels[grouping.codes[known]] = codes[known]
        if np.array_equal(labels[grouping.codes[known]], codes[known]):
            seen = labels >= 0
            outcomes.append(resemblance(effects[seen, 0], labels[seen], np.ones(seen.sum())))
    tested = [outcome for outcome in outcomes if outcome is not UNTESTED]
    if not tested:
        return UNTESTED
    best = min(tested, key=lambda outcome: outcome.pvalue)
    return Outcome(best.statistic, min(len(tested) * best.pvalue, 1.0))
