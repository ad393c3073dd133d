"""What the core found, as plain arrays that can be pickled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_matrix

from countmix import _core
from countmix.data.arrays import Flags, Floats
from countmix.design import Design

CONVERGED = ("converged", "boundary")
STATUSES = (*CONVERGED, "separation", "not_converged")


@dataclass(frozen=True, eq=False)
class Separation:
    rows: int
    unbounded: Flags
    """The count coefficients that have no finite estimate."""
    direction: Floats
    """x @ direction is negative for a row whose mean went to 0."""
    probe: Floats
    """x @ probe is 0 for a row whose mean has a finite estimate."""

    @classmethod
    def of(cls, apart: _core.Separation, design: Design) -> Separation:
        return cls(
            apart.rows,
            np.asarray(abs(apart.null_space).sum(axis=1)).ravel() > 0,
            unit_direction(apart.direction, design),
            _probe(apart.null_space, column_sizes(design)),
        )


@dataclass(frozen=True, eq=False)
class Estimates:
    """Fields that `_core.Estimate` also has keep their meaning."""

    status: str
    loglik: float
    theta: Floats
    root: csc_matrix[np.float64]
    standard_errors: Floats
    aliased: Flags
    alias_probe: Floats | None
    """x @ alias_probe is 0 for an estimable row; None if no count column was dropped."""
    separation: Separation | None
    no_extra_zeros: bool
    runaway: Flags
    iterations: int
    decrement: float
    scale: float = 1.0
    """Quasi-Poisson's Pearson ratio."""

    @classmethod
    def of(cls, found: _core.Estimate, design: Design) -> Estimates:
        apart = found.separation
        return cls(
            found.status,
            found.loglik,
            np.array(found.theta),
            found.root,
            np.array(found.standard_errors),
            np.array(found.aliased),
            alias_probe(found.null_space, design),
            None if apart is None else Separation.of(apart, design),
            found.no_extra_zeros,
            np.array(found.runaway),
            found.iterations,
            found.decrement,
        )


def unit_direction(direction: Floats, design: Design) -> Floats:
    """Along the last axis, scaled to move rows by about one, and without rounding error."""
    reach = np.abs(direction) * column_sizes(design)
    furthest = reach.max(axis=-1, keepdims=True)
    return np.where(reach > 1e-13 * furthest, direction / furthest, 0.0)


def column_sizes(design: Design) -> Floats:
    """The largest absolute value in each coefficient's column, or 1 if it is all zeros."""
    sizes = np.ones(design.width)
    places = np.array(design.positions[len(design.positions) - len(design.dense) :], dtype=np.intp)
    largest = np.maximum(design.dense.max(axis=1), -design.dense.min(axis=1))
    sizes[places] = np.where(largest > 0, largest, 1.0)
    return sizes


def alias_probe(null_space: csc_matrix[np.float64], design: Design) -> Floats | None:
    return _probe(null_space, column_sizes(design)) if null_space.shape[1] else None


def _probe(null_space: csc_matrix[np.float64], sizes: Floats) -> Floats:
    """One vector that stands for a whole null space, so that testing rows takes a single product.

    A row that is orthogonal to a generic combination of the columns is orthogonal to each. They
    are scaled to give products of order one, whatever the predictors' units.
    """
    reach = csc_matrix(abs(null_space).multiply(sizes[:, None])).max(axis=0).toarray().ravel()
    generic = np.random.default_rng(0).uniform(1, 2, len(reach))
    return np.asarray(null_space @ (generic / reach))
