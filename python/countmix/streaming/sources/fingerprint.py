"""Tells whether two passes over a query gave the same rows, but for rounding error.

A parallel sum of floats differs in its last bits from run to run, so floats cannot be hashed. Each
row becomes a vector: a hash of its other columns, its floats, and a hash of its position. The sums
of these vectors' products change if a value does, and those with the last entry if a row moves.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from countmix.streaming.sources.partitions import Keys
from countmix.tables.arrays import HASH_MULTIPLIER, Flags, Floats

# Two thirds of the digits must agree, which leaves the rest for rounding error to build up in.
_AGREEING_DIGITS = 2 / 3
# For a missing or infinite float. Any number will do that data are unlikely to hold.
_STAND_IN = -np.euler_gamma
_BLOCK_ROWS = 2**13  # so that a block's vectors stay in the cache


class Fingerprint:
    def __init__(self, schema: pl.Schema) -> None:
        self._floats = [name for name, kind in schema.items() if kind.is_float()]
        narrow = any(schema[name] != pl.Float64 for name in self._floats)
        self._tolerance = float(np.finfo("f4" if narrow else "f8").eps) ** _AGREEING_DIGITS
        self._rows = 0
        self._checksum = 0
        self._products = np.zeros((len(self._floats) + 2,) * 2)

    def add(self, frame: pl.DataFrame) -> None:
        """The next rows."""
        exact = frame.drop(pl.selectors.float())
        hashes = exact.hash_rows().to_numpy() if exact.width else np.zeros(len(frame), np.uint64)
        floats = [frame[name].to_numpy() for name in self._floats]
        for start in range(0, len(frame), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            self._add_block(hashes[block], [column[block] for column in floats])

    def _add_block(self, hashes: Keys, floats: list[Floats]) -> None:
        positions = np.arange(self._rows, self._rows + len(hashes), dtype=np.uint64)
        vectors = np.vstack([_centred(hashes), *floats, _centred(positions * HASH_MULTIPLIER)])
        np.copyto(vectors, _STAND_IN, where=~np.isfinite(vectors))
        with np.errstate(over="ignore", invalid="ignore"):  # such values are refused when read
            self._products += vectors @ vectors.T
        self._checksum = (self._checksum + int(hashes.sum())) % 2**64
        self._rows += len(hashes)

    def has_rows_of(self, other: Fingerprint) -> bool:
        """In any order."""
        return self._checksum == other._checksum and not self._differences(other)[:-1, :-1].any()

    def has_order_of(self, other: Fingerprint) -> bool:
        return not self._differences(other)[-1].any()

    def _differences(self, other: Fingerprint) -> Flags:
        norms = np.sqrt(np.diag(self._products))
        with np.errstate(over="ignore", invalid="ignore"):
            allowed = self._tolerance * np.outer(norms, norms)
            differs: Flags = abs(self._products - other._products) > allowed
        return differs


def _centred(hashes: Keys) -> Floats:
    """Spread evenly from -1 to 1."""
    return np.multiply(hashes.view(np.int64), 2.0**-63, dtype=np.float64)
