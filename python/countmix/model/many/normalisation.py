"""Each row's depth, relative to the others', from the counts of many responses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from countmix.errors import DataError
from countmix.model.many.responses import BATCH_CELLS
from countmix.tables.arrays import Floats, Positions
from countmix.tables.matrices import Block, Matrix, check_raw, dense

# So many responses without a zero, or half of all that have counts, give a steady median.
ENOUGH_WITHOUT_ZEROS = 100
# Otherwise responses are pooled, until a row of median depth has about this count in each pool.
POOLED_COUNT = 20
# For the sake of memory, rows times pools stay under this, unless that leaves very few pools.
MOST_POOLED_CELLS, FEW_POOLS = 2**22, 50


def median_of_ratios(counts: Matrix) -> Floats:
    """The median over responses of a row's count, relative to that response's geometric mean."""
    totals, row_totals, without_zeros = [], np.zeros(counts.length), []
    for _, block in _blocks(counts):
        totals.append(block.sum(axis=0))
        row_totals += block.sum(axis=1)
        without_zeros.append(dense(block[:, (block > 0).sum(axis=0) == counts.length]))
    if not row_totals.any():
        raise DataError(f"{counts.name} is zero everywhere, so its rows have no sizes.")
    by_response, logs = np.concatenate(totals, dtype=float), np.log(np.hstack(without_zeros))
    if logs.shape[1] >= min(ENOUGH_WITHOUT_ZEROS, np.count_nonzero(by_response) / 2):
        return np.exp(np.median(logs - logs.mean(axis=0), axis=1))  # type: ignore[no-any-return]
    return _from_pools(counts, by_response, row_totals)


def _from_pools(counts: Matrix, totals: Floats, row_totals: Floats) -> Floats:
    """Leaving the zeros out would make shallow rows look deeper than they are. Sums over responses
    of similar abundance seldom are zero, and a few changed responses move only their own pools."""
    has_counts = row_totals > 0
    most = max(MOST_POOLED_CELLS // counts.length, FEW_POOLS)
    wanted = np.clip(np.median(row_totals[has_counts]) // POOLED_COUNT, 1, most)
    pools = _pools(totals, int(wanted))
    members = csc_array((np.ones(len(pools)), (np.arange(len(pools)), pools)))
    pooled = np.zeros((counts.length, members.shape[1]))
    for span, block in _blocks(counts):
        sums: Any = block @ members[span]
        pooled += dense(sums)
    shares = pooled.sum(axis=0) / totals.sum()
    factors = np.median(pooled[:, shares > 0] / shares[shares > 0], axis=1)
    # A row with next to no counts has only its total to go by.
    is_shallow = np.median(pooled[:, shares > 0], axis=1) < POOLED_COUNT / 4
    if not is_shallow.all():
        row_totals = row_totals * np.median(factors[~is_shallow] / row_totals[~is_shallow])
    factors = np.where(is_shallow, row_totals, factors)
    return factors / np.exp(np.log(factors[has_counts]).mean())  # type: ignore[no-any-return]


def _pools(totals: Floats, wanted: int) -> Positions:
    """Each response's pool. One with more than a pool's share of the counts is alone in its own."""
    order = np.argsort(totals, kind="stable")
    pools = np.empty(len(totals), dtype=np.intp)
    midpoints = np.cumsum(totals[order]) - totals[order] / 2
    pools[order] = wanted * midpoints // totals.sum()
    return np.unique(pools, return_inverse=True)[1]


def _blocks(counts: Matrix) -> Iterator[tuple[slice, Block]]:
    """A response with a missing count is left out, as zeros."""
    for span in counts.spans(max(BATCH_CELLS // counts.stored_per_column, 1)):
        block = counts.block(span)
        values = block if isinstance(block, np.ndarray) else block.data
        if (values != np.rint(values)).any():
            check_raw(counts, values)
        if (values < 0).any() or np.isinf(values).any():
            raise DataError(
                f"{counts.name} has negative or infinite values, so it does not hold raw counts. "
                "Size factors need counts that were not logged or centred."
            )
        if (absent := np.isnan(values)).any():
            is_complete = ~np.isnan(block.sum(axis=0))
            values[absent] = 0
            block = block * is_complete if block is values else csc_array(block * is_complete)
        yield span, block
