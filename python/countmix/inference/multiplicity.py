"""P-values adjusted for the number of tests."""

import numpy as np

from countmix.tables.arrays import Floats


def benjamini_hochberg(pvalues: Floats) -> Floats:
    """Down each column: the least m p / rank from that rank on. NaN is not counted as a test."""
    order = np.argsort(pvalues, axis=0)  # NaN goes last
    tests = np.count_nonzero(~np.isnan(pvalues), axis=0)
    scaled = np.take_along_axis(pvalues, order, 0) * tests / np.arange(1, len(order) + 1)[:, None]
    adjusted = np.empty_like(pvalues)
    np.put_along_axis(adjusted, order, np.fmin.accumulate(scaled[::-1], axis=0)[::-1], 0)
    return adjusted


def holm(pvalues: Floats) -> Floats:
    """The greatest (m + 1 - rank) p up to that rank. NaN is not counted as a test."""
    order = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    adjusted = np.full(len(pvalues), np.nan)
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(0, 1)
