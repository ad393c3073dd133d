"""The order of a column's categories, of which each file or partition may list only some."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from countmix.tables.columns import read_column
from countmix.tables.labels import Labels, Levels
from countmix.tables.stored import categorical_columns

Ranks = Mapping[Hashable, int]
"""Each category's place in the declared order. Its keys are in that order."""


def with_categoricals(schema: pa.Schema) -> pa.Schema:
    """With a dictionary type for the categories that Parquet holds as plain numbers or dates."""
    declared = categorical_columns(schema)
    for j, field in enumerate(schema):
        if field.name in declared and pa.types.is_primitive(field.type) and field.type != pa.null():
            schema = schema.set(j, field.with_type(pa.dictionary(pa.int32(), field.type)))
    return schema


def declared_ranks(dictionaries: Callable[[], Iterable[pa.Array]], name: str) -> Ranks:
    """Empty if every dictionary is sorted, since labels are sorted anyway."""
    if all(map(_is_sorted, dictionaries())):
        return {}
    return ranks_of(merged_order(_levels(own, name) for own in _changes(dictionaries())))


def ranks_of(levels: Levels) -> Ranks:
    return {level: rank for rank, level in enumerate(levels)}


def in_rank_order(labels: Labels, ranks: Ranks) -> Labels:
    """With all the ranked levels, and then any others."""
    places = np.fromiter(map(ranks.get, labels.levels, repeat(-1)), np.int32, len(labels.levels))
    others = np.flatnonzero(places < 0)
    places[others] = len(ranks) + np.arange(len(others))
    codes = np.where(labels.codes < 0, -1, places[labels.codes]) if len(places) else labels.codes
    return Labels(codes, (*ranks, *(labels.levels[place] for place in others)))


def merged_order(orders: Iterable[Sequence[Hashable]]) -> Levels:
    """An order that agrees with all of them. If there is none, the longest list comes first."""
    distinct = sorted(dict.fromkeys(map(tuple, orders)), key=len, reverse=True)
    if len(distinct) == 1:
        return distinct[0]
    try:
        return tuple(_smallest_first(distinct))
    except (CycleError, TypeError):  # the lists disagree, or their labels cannot be compared
        return tuple(dict.fromkeys(chain(*distinct)))


def _smallest_first(orders: Sequence[Levels]) -> Iterator[Hashable]:
    """A topological sort that takes the smallest free label, so that sorted lists stay sorted."""
    graph: TopologicalSorter[Any] = TopologicalSorter(dict.fromkeys(chain(*orders), ()))
    for order in orders:
        for earlier, later in pairwise(order):
            graph.add(later, earlier)
    graph.prepare()
    free: list[Any] = []
    while graph.is_active():
        for label in graph.get_ready():
            heapq.heappush(free, label)
        smallest = heapq.heappop(free)
        graph.done(smallest)
        yield smallest


def _is_sorted(dictionary: pa.Array) -> bool:
    if isinstance(dictionary.type, pa.ExtensionType):  # which Arrow cannot compare
        return False
    return not pc.any(pc.greater(dictionary[:-1], dictionary[1:])).as_py()


def _changes(dictionaries: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Without immediate repeats. Usually every file has the same dictionary."""
    previous = None
    for dictionary in dictionaries:
        if previous is None or not dictionary.equals(previous):
            yield dictionary
        previous = dictionary


def _levels(dictionary: pa.Array, name: str) -> Levels:
    """As a batch's labels will have them, without stray spaces or blanks."""
    places = pa.array(np.arange(len(dictionary), dtype=np.int32))
    column = pa.DictionaryArray.from_arrays(places, dictionary, ordered=True)
    labels = read_column(column, f"Column {name!r}").values
    assert isinstance(labels, Labels)
    return labels.levels
