"""Brings each outermost cluster's rows into one partition."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from countmix.formula.evaluate import Scope
from countmix.formula.parse import Term
from countmix.streaming.reader import Reader
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.partitions import Keys, Partitions, Scan
from countmix.tables.arrays import HASH_MULTIPLIER
from countmix.tables.identity import hashes
from countmix.tables.labels import Labels


def by_cluster(reader: Reader, scan: Scan) -> Partitions[Batch]:
    """By the `cluster` argument, which must contain any grouping, or else the coarsest grouping."""
    if reader.arguments.get("cluster") is not None:
        return scan.shuffled(partial(_keys, reader, None))
    if not reader.groups:
        return scan.batches
    return scan.shuffled(partial(_keys, reader, _coarsest(reader, scan.batches)))


def _coarsest(reader: Reader, batches: Partitions[Batch]) -> Term:
    groups = reader.groups
    texts = [{expression.text for expression in group} for group in groups]
    for group, own in zip(groups, texts, strict=True):
        if all(own <= other for other in texts):  # as in (1 | a/b)
            return group
    seen = batches.map(partial(_distinct, reader)).reduce(_union)
    return groups[int(np.argmin([len(_merged(keys)) for keys in seen])) if seen else 0]


def _distinct(reader: Reader, batch: Batch) -> list[list[Keys]] | None:
    with batch.naming_rows():
        scope = reader.select(reader.inputs(batch)).scope
        return [[pd.unique(_hashes(g, scope))] for g in reader.groups] if scope.count else None


def _union(left: list[list[Keys]], right: list[list[Keys]]) -> list[list[Keys]]:
    """Merges only when the newcomers outnumber the rest, which keeps the whole job linear."""
    joined = (a + b for a, b in zip(left, right, strict=True))
    return [[_merged(own)] if sum(map(len, own)) > 2 * len(own[0]) else own for own in joined]


def _merged(keys: list[Keys]) -> Keys:
    return pd.unique(np.concatenate(keys))


def _keys(reader: Reader, group: Term | None, batch: Batch) -> Keys:
    keys = batch.positions().astype(np.uint64)  # rows that are left out may go anywhere
    with batch.naming_rows():
        inputs = reader.inputs(batch)
        scope = reader.select(inputs).scope
        kept = slice(None) if scope.kept is None else scope.kept
        if scope.count and group is not None:
            keys[kept] = _hashes(group, scope)
        elif scope.count and (labels := reader.clusters(inputs, scope)):
            keys[kept] = _label_hashes(labels)
    return keys


def _hashes(group: Term, scope: Scope) -> Keys:
    keys = np.zeros(scope.count, dtype=np.uint64)
    for expression in group:
        keys = keys * HASH_MULTIPLIER + _label_hashes(scope.labels(expression))
    return keys


def _label_hashes(labels: Labels) -> Keys:
    """The same for a label in any batch and any process."""
    return hashes(labels.levels).take(labels.codes)
