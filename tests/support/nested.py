"""Nested random intercepts: data, and their likelihood by sums over one fine grid."""

import numpy as np

from support.densities import normal_log_pdf


def nested_codes(branches, rng=None):
    """Each level's codes for the rows, from the outermost. `branches` ends with rows a cluster.

    With `rng`, each number of branches but the first is a limit, and clusters have from 1 to it.
    """
    codes = [np.arange(branches[0])]
    for most in branches[1:]:
        children = most if rng is None else rng.integers(1, most + 1, len(codes[-1]))
        codes = [np.repeat(level, children) for level in codes]
        codes.append(np.arange(len(codes[0])))
    return codes[:-1]


def nested_effects(rng, codes, sds):
    """The sum of each row's effects."""
    pairs = zip(codes, sds, strict=True)
    return sum(rng.normal(0, sd, level.max() + 1)[level] for level, sd in pairs)


def grid_loglik(log_likelihoods, codes, sds, grid):
    """`log_likelihoods` has a row for each row, and a column for each total effect in `grid`.

    The grid must be evenly spaced, finer than each sd and each likelihood's peak, and hold every
    cluster's posterior. The levels run from the outermost.
    """
    step = grid[1] - grid[0]
    rows = np.arange(len(codes[0]))  # one of each cluster on the level below
    for depth in reversed(range(len(codes))):
        _, firsts, clusters = np.unique(codes[depth][rows], return_index=True, return_inverse=True)
        sums = np.zeros((len(firsts), len(grid)))
        np.add.at(sums, clusters, log_likelihoods)
        rows, sd = rows[firsts], sds[depth]
        parents = grid if depth else np.zeros(1)
        kernel = np.exp(normal_log_pdf((grid[:, None] - parents) / sd)) * step / sd
        tops = sums.max(axis=1, keepdims=True)
        log_likelihoods = tops + np.log(np.exp(sums - tops) @ kernel + 1e-300)
    return log_likelihoods.sum()
