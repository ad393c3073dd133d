"""The model's own covariance, split into the count coefficients' part and the rest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import csc_matrix

from countmix.model.fitted import Fitted
from countmix.tables.arrays import Floats


def model_based(fitted: Fitted) -> Fitted:
    """The same fit with the inverse information as its covariance, which robust errors replace."""
    if not fitted.options.robust:
        return fitted
    options = replace(fitted.options, robust=False)
    return replace(fitted, options=options, estimates=fitted.estimates.model_based(), clusters=None)


def split_root(fitted: Fitted) -> tuple[csc_matrix[np.float64], Floats]:
    """The columns [A; 0] and [B; C] of the triangular root [[A, B], [0, C]].

    A A' is the count coefficients' covariance with the other parameters held.
    """
    root = fitted.estimates.root
    columns = np.repeat(np.arange(root.shape[1]), np.diff(root.indptr))
    used = root.data != 0
    mixed = np.unique(columns[used & (root.indices >= fitted.layout.count.stop)])
    return root[:, np.setdiff1d(columns[used], mixed)], root[:, mixed].toarray()
