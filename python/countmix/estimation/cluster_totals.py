"""Poisson rows tell of a random intercept only through each cluster's totals."""

import numpy as np

from countmix import _core
from countmix.data.arrays import Floats
from countmix.design import Design, Sample


def has_one_intercept(sample: Sample) -> bool:
    return [z is None for grouping in sample.groupings for z, _ in grouping.effects] == [True]


def cluster_totals(sample: Sample, eta: Floats, threads: int) -> _core.Rows:
    """A row for each cluster and no coefficients, with the same modes as the rows have at `eta`."""
    (grouping,), weights = sample.groupings, sample.weights
    counts, rates = (
        np.bincount(grouping.codes, row if weights is None else weights * row, grouping.levels)
        for row in (sample.counts, np.exp(eta))
    )
    return _core.Rows(
        counts.astype(np.float64),
        Design(np.empty((0, grouping.levels)), (), ()).core(),
        np.log(np.maximum(rates, np.finfo(float).tiny)),
        None,
        None,
        [_core.Grouping(np.arange(grouping.levels, dtype=np.int32), grouping.levels, [(None, 0)])],
        threads,
    )
