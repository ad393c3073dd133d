"""The pass that counts the rows and draws the pilot.

The pilot is a sample spread over the data, with the rows of `witnesses` added.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from countmix.formula.design.grouping import cluster_labels
from countmix.formula.design.inputs import Inputs
from countmix.formula.evaluate import Scope
from countmix.formula.parse import term_name
from countmix.streaming.reader import Reader
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.partitions import Partitions
from countmix.streaming.witnesses import (
    check_levels,
    extreme_rows,
    grouping_witnesses,
    level_witnesses,
)
from countmix.tables.arrays import Positions
from countmix.tables.labels import Labels, Levels, used_labels

LEAST_PILOT_ROWS, MOST_PILOT_ROWS = 2**15, 2**20
_MOST_PILOT_CELLS = 2**23
_LEAST_PILOT_CLUSTERS = 500


@dataclass(eq=False)
class Survey:
    incomplete: int
    gaps: list[str]
    """The columns in which values are missing."""
    unexposed: int
    rows: int = 0
    nobs: int = 0
    positives: int = 0
    """The positive counts among those."""
    clusters: int = 0
    """Of the `cluster` argument."""
    sampling_total: float = 0.0
    """The sum of the `weights` argument."""
    levels: list[dict[str, Levels]] = field(default_factory=list)
    """For each partition that keeps a row, each grouping's labels."""
    text: dict[str, set[Any]] = field(default_factory=dict)
    """The labels in each column of plain text."""
    drawn: list[Batch] = field(default_factory=list)
    witnesses: dict[str, dict[Hashable, tuple[Batch, int]]] = field(default_factory=dict)

    def __add__(self, other: Survey) -> Survey:
        witnesses = {
            name: other.witnesses.get(name, {}) | self.witnesses.get(name, {})
            for name in self.witnesses | other.witnesses
        }
        for name, facts in witnesses.items():
            check_levels(name, len(facts) // 2)
        for name, labels in other.text.items():  # in place, or the job would not be linear
            self.text.setdefault(name, set()).update(labels)
        return Survey(
            self.incomplete + other.incomplete,
            list(dict.fromkeys(self.gaps + other.gaps)),
            self.unexposed + other.unexposed,
            self.rows + other.rows,
            self.nobs + other.nobs,
            self.positives + other.positives,
            self.clusters + other.clusters,
            self.sampling_total + other.sampling_total,
            self.levels + other.levels,
            self.text,
            self.drawn + other.drawn,
            witnesses,
        )

    def pilot(self) -> Batch:
        chosen: dict[Batch, list[int]] = defaultdict(list)
        for facts in self.witnesses.values():
            for batch, row in facts.values():
                chosen[batch].append(row)
        return Batch.join([*self.drawn, *(b.take(np.array(rows)) for b, rows in chosen.items())])


def survey_all(reader: Reader, batches: Partitions[Batch], length: int) -> Survey:
    def among(rows: int) -> Survey:
        most = min(rows / 16, MOST_PILOT_ROWS, _MOST_PILOT_CELLS / len(reader.expressions))
        each = partial(_survey, reader, rows, max(most, LEAST_PILOT_ROWS))
        found = batches.map(each).reduce(Survey.__add__)
        assert found is not None
        return found

    found = among(length)
    # If most rows were left out, the pilot fell short.
    return among(found.rows) if 0 < 2 * found.rows < length else found


def _survey(reader: Reader, length: int, size: float, batch: Batch) -> Survey:
    """Of one batch among `length` rows, from which a pilot of about `size` is drawn."""
    with batch.naming_rows():
        inputs = reader.inputs(batch)
        selection = reader.select(inputs)
        scope = selection.scope
        found = Survey(selection.incomplete, selection.gaps, len(selection.unexposed))
        if selection.y is None:
            return found
        groupings = _groupings(reader, inputs, scope)
        witnesses = dict(level_witnesses(reader.specification, scope, selection.y > 0))
        extremes = list(extreme_rows(reader.specification, inputs, scope))
    witnesses |= dict(grouping_witnesses(groupings, scope.count))
    extremes += [int(f(g.codes)) for g in groupings.values() for f in (np.argmin, np.argmax)]

    def take(rows: Positions) -> Batch:
        return batch.take(rows if scope.kept is None else scope.kept[rows])

    coarsest = min(groupings.values(), key=lambda labels: len(labels.levels), default=None)
    sample = _draw(batch, scope.count, length, size, coarsest)
    found.drawn = [take(np.append(sample, np.array(extremes, dtype=np.intp)))]
    shown = take(np.array(list(witnesses.values()), dtype=np.intp))
    for row, (name, fact) in enumerate(witnesses):
        found.witnesses.setdefault(name, {})[fact] = shown, row
    found.text = _text_labels(reader, inputs, scope)
    found.rows = scope.count
    found.nobs = scope.count if scope.weights is None else int(scope.weights.sum())
    found.positives = int(
        np.sum((selection.y > 0) * (1 if scope.weights is None else scope.weights))
    )
    if selection.sampling_weights is not None:
        found.sampling_total = float(selection.sampling_weights.sum())
    found.clusters = len(groupings.pop("").levels) if "" in groupings else 0
    found.levels = [{name: labels.levels for name, labels in groupings.items()}]
    return found


def _text_labels(reader: Reader, inputs: Inputs, scope: Scope) -> dict[str, set[Any]]:
    columns = {name: inputs.columns[name] for name in reader.specification.predictor_columns}
    if cluster := inputs.arguments.get("cluster"):
        columns[reader.arguments["cluster"]] = cluster
    return {
        name: set(used_labels(column.at(scope.kept)).levels)
        for name, column in columns.items()
        if isinstance(column.values, Labels) and not column.values.declared
    }


def _groupings(reader: Reader, inputs: Inputs, scope: Scope) -> dict[str, Labels]:
    """By name; that of the `cluster` argument is empty."""
    groupings = {term_name(group): cluster_labels(group, scope) for group in reader.groups}
    clusters = reader.clusters(inputs, scope)
    return groupings if clusters is None else {**groupings, "": clusters}


def _draw(batch: Batch, count: int, length: int, size: float, clusters: Labels | None) -> Positions:
    """One row from each stretch. Clusters are taken whole, unless that would leave too few."""
    share = size / length
    random = np.random.default_rng(int(batch.positions(np.zeros(1, dtype=np.intp))[0]))
    rows = None
    if clusters is not None:
        in_all = len(clusters.levels) * length / count
        of_clusters = min(1.0, max(share, _LEAST_PILOT_CLUSTERS / in_all))
        rows = np.flatnonzero((random.random(len(clusters.levels)) < of_clusters)[clusters.codes])
        share, count = share / of_clusters, len(rows)
    if share >= 1:
        return np.arange(count) if rows is None else rows
    stretches = int(share * count) + 1
    chosen = ((np.arange(stretches) + random.random(stretches)) / share).astype(np.intp)
    return chosen[chosen < count] if rows is None else rows[chosen[chosen < count]]
