"""Makes each batch read a text column as the whole column would be read.

A marker such as "NA" is missing among numbers, and refused among words. So every batch is lent an
example of the whole column, as a level that it need not use.
"""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow.compute as pc

from countmix.data.text import is_number, is_word
from countmix.sources.schemas import Column, decoded


def example_of(column: Column) -> str:
    """A word if it has one, or else a number, or else a blank."""
    labels = pc.utf8_trim_whitespace(pc.unique(decoded(column)).drop_null())
    plain = pc.match_substring_regex(labels, r"^-?\d+(\.\d*)?$")  # there may be millions
    others = (label.as_py() for label in labels.filter(pc.invert(plain)))
    return best_example([best_example(others), *labels.filter(plain)[:1].to_pylist()])


def best_example(labels: Iterable[str]) -> str:
    """As `example_of`. It stops at the first word."""
    number = ""
    for label in labels:
        if is_word(label):
            return label
        number = number or (label if is_number(label) else "")
    return number
