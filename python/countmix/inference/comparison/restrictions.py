"""The combinations of a larger model's coefficients that a model nested in it sets to 0."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_matrix, identity, vstack

from countmix.formula.design import Design
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.probes import column_sizes, find_null_space
from countmix.tables.arrays import Floats


def restrictions(smaller: Fitted, larger: Fitted) -> csr_matrix[np.float64]:
    """A row over the larger model's theta for each. The two must differ in coefficients alone."""
    picking, rows = csr_matrix(identity(larger.layout.size)), []
    for role, place in larger.layout.places.items():
        kept = ~larger.estimates.aliased[place]
        names, small_names = larger.encoding.names(role), set(smaller.encoding.names(role))
        own = picking[place][np.flatnonzero(kept)]
        if role in smaller.layout.places and small_names <= set(names):
            is_added = np.array([name not in small_names for name in names], dtype=bool)
            rows.append(own[np.flatnonzero(is_added[kept])])
        else:
            large = larger.training.parts[role].design.without(~kept)
            found = _beyond(_kept_design(smaller, role), large, larger.options.workers)
            rows.append(csr_matrix(found) @ own)
    return csr_matrix(vstack(rows))


def _kept_design(fitted: Fitted, role: Role) -> Design:
    """A dispersion that all rows share is an intercept."""
    if role not in fitted.layout.places:
        return Design.constant(fitted.training.placement.count)
    dropped = fitted.estimates.aliased[fitted.layout.places[role]]
    return fitted.training.parts[role].design.without(dropped)


def _beyond(small: Design, large: Design, threads: int) -> Floats:
    """Rows w such that w b = 0 for all the coefficients b with which `large` reproduces `small`."""
    columns = [small.core().times(unit, threads) for unit in np.eye(small.width)]
    both = large.unpenalised().with_columns(columns)
    reproducing = find_null_space(both, threads)[: large.width].toarray()
    sizes = column_sizes(large)
    scaled = reproducing * sizes[:, None]
    complement = np.linalg.qr(scaled, mode="complete").Q[:, scaled.shape[1] :]
    return np.asarray(complement.T * sizes)
