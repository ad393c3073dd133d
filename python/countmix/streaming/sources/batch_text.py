"""Makes each batch read a text column as the whole column would be read.

A marker such as "NA" is missing among numbers, and refused among words. So every batch is lent a
few examples from the whole column, as levels that it need not use.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

import pyarrow.compute as pc

from countmix.streaming.sources.schemas import Column, decoded
from countmix.tables.text import is_number, is_word

Examples = tuple[str, ...]


def examples_of(column: Column) -> Examples:
    labels = pc.utf8_trim_whitespace(pc.unique(decoded(column)).drop_null())
    plain = pc.match_substring_regex(labels, r"^-?\d+(\.\d*)?$")  # there may be millions
    others = (label.as_py() for label in labels.filter(pc.invert(plain)))
    return best_examples([others, labels.filter(plain)[:1].to_pylist()])


def best_examples(parts: Iterable[Iterable[str]]) -> Examples:
    """The first word, and then no more is read. Or else a number, and a marker for messages."""
    numbers_and_markers: dict[bool, str] = {}
    for label in filter(None, chain.from_iterable(parts)):
        if is_word(label):
            return (label,)
        numbers_and_markers.setdefault(is_number(label), label)
    return tuple(numbers_and_markers.values())
