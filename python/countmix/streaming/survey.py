"""The pass that counts the rows and draws the pilot.

The pilot is a sample spread over the data, with witnesses added: a row for each level of each
factor, each variable's extremes, and two rows that show each way in which groupings differ. An
encoding learnt from it is then that of all the rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations

import numpy as np

from countmix import limits
from countmix.data.arrays import Flags, Positions
from countmix.data.labels import Labels, Levels
from countmix.design.inputs import Inputs
from countmix.design.random import cluster_labels
from countmix.errors import FormulaError
from countmix.formula.evaluate import Scope
from countmix.formula.parse import term_name
from countmix.formula.values import Basis, Factor
from countmix.sources.batch import Batch
from countmix.sources.partitions import Partitions
from countmix.streaming.reader import Reader

LEAST_PILOT_ROWS, MOST_PILOT_ROWS = 2**15, 2**20
_MOST_PILOT_CELLS = 2**23
_LEAST_PILOT_CLUSTERS = 500

Witnesses = dict[tuple[str, Hashable], int]
"""A row for each fact about a variable."""


@dataclass(eq=False)
class Survey:
    incomplete: int
    gaps: list[str]
    """The columns in which values are missing."""
    unexposed: int
    rows: int = 0
    nobs: int = 0
    clusters: int = 0
    """Of the `cluster` argument."""
    levels: list[dict[str, Levels]] = field(default_factory=list)
    """For each partition that keeps a row, each grouping's labels."""
    drawn: list[Batch] = field(default_factory=list)
    witnesses: dict[str, dict[Hashable, tuple[Batch, int]]] = field(default_factory=dict)

    def __add__(self, other: Survey) -> Survey:
        witnesses = {
            name: other.witnesses.get(name, {}) | self.witnesses.get(name, {})
            for name in self.witnesses | other.witnesses
        }
        for name, facts in witnesses.items():
            _check_levels(name, len(facts) // 2)
        return Survey(
            self.incomplete + other.incomplete,
            list(dict.fromkeys(self.gaps + other.gaps)),
            self.unexposed + other.unexposed,
            self.rows + other.rows,
            self.nobs + other.nobs,
            self.clusters + other.clusters,
            self.levels + other.levels,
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
    found = batches.map(partial(_survey, reader, length)).reduce(Survey.__add__)
    assert found is not None
    if 0 < 2 * found.rows < length:  # so many rows were left out that the pilot fell short
        found = batches.map(partial(_survey, reader, found.rows)).reduce(Survey.__add__)
        assert found is not None
    return found


def _survey(reader: Reader, length: int, batch: Batch) -> Survey:
    """Of one batch among `length` rows."""
    with batch.naming_rows():
        inputs = reader.inputs(batch)
        selection = reader.select(inputs)
        scope = selection.scope
        found = Survey(selection.incomplete, selection.gaps, len(selection.unexposed))
        if selection.y is None:
            return found
        groupings = _groupings(reader, inputs, scope)
        witnesses, extremes = _variables(reader, scope, selection.y > 0)
    witnesses |= dict(_differences(groupings, scope.count))
    extremes += [int(f(g.codes)) for g in groupings.values() for f in (np.argmin, np.argmax)]

    def take(rows: Positions) -> Batch:
        return batch.take(rows if scope.kept is None else scope.kept[rows])

    coarsest = min(groupings.values(), key=lambda labels: len(labels.levels), default=None)
    most = min(length / 16, MOST_PILOT_ROWS, _MOST_PILOT_CELLS / len(reader.expressions))
    sample = _draw(batch, scope.count, length, max(most, LEAST_PILOT_ROWS), coarsest)
    found.drawn = [take(np.append(sample, np.array(extremes, dtype=np.intp)))]
    shown = take(np.array(list(witnesses.values()), dtype=np.intp))
    for row, (name, fact) in enumerate(witnesses):
        found.witnesses.setdefault(name, {})[fact] = shown, row
    found.rows = scope.count
    found.nobs = scope.count if scope.weights is None else int(scope.weights.sum())
    found.clusters = len(groupings.pop("").levels) if "" in groupings else 0
    found.levels = [{name: labels.levels for name, labels in groupings.items()}]
    return found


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


def _variables(reader: Reader, scope: Scope, positive: Flags) -> tuple[Witnesses, list[int]]:
    """Rows with and without a positive count for each level, and the rows at the extremes."""
    specification = reader.specification
    terms = [*specification.formula.fixed, *specification.zero_terms]
    terms += [term for random in specification.formula.random for term in random.effects]
    first = int(np.argmax(positive))
    witnesses: Witnesses = {("", bool(positive[first])): first}
    extremes: list[int] = []
    for text, expression in {e.text: e for term in terms for e in term}.items():
        value = scope.value(expression)
        if isinstance(value, Labels | Factor):
            labels = scope.labels(expression)
            _check_levels(text, len(labels.levels))
            rows = np.full(2 * len(labels.levels), -1)
            rows[2 * labels.codes.astype(np.intp) + positive] = np.arange(scope.count)
            for cell, row in enumerate(rows.tolist()):
                if row >= 0:
                    witnesses[text, (labels.levels[cell // 2], cell % 2)] = row
        else:
            for column in value.columns if isinstance(value, Basis) else [value]:
                extremes += [int(column.argmin()), int(column.argmax())]
    return witnesses, extremes


def _differences(
    groupings: dict[str, Labels], count: int
) -> Iterator[tuple[tuple[str, Hashable], int]]:
    """Two rows that one grouping puts together and another, or the rows themselves, tell apart."""
    if not groupings:
        return
    rows = np.arange(count)
    codes = [*(labels.codes for labels in groupings.values()), rows]
    for a, b in permutations(range(len(codes)), 2):
        member = np.empty(int(codes[a].max()) + 1, dtype=np.intp)
        member[codes[a]] = rows
        partners = member[codes[a]]
        row = int(np.argmax(codes[b] != codes[b][partners]))
        if codes[b][row] != codes[b][partners[row]]:
            yield ("", (a, b, 0)), row
            yield ("", (a, b, 1)), int(partners[row])


def _check_levels(name: str, levels: int) -> None:
    if levels > limits.MAX_COLUMNS + 1:
        raise FormulaError(
            f"{name} has over {limits.MAX_COLUMNS:,} levels, the limit on a design's columns. A "
            "factor with so many can be the grouping of a random term, as in (1 | g)."
        )
