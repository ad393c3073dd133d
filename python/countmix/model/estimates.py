"""What the core found, as plain arrays that can be pickled."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_matrix

from countmix import _core
from countmix.formula.design import Design, Sample
from countmix.model.identification import all_zero_cells, confounded_columns
from countmix.model.probes import (
    alias_probe,
    column_sizes,
    find_null_space,
    probe,
    separated_rows,
    unit_direction,
)
from countmix.model.runaway import unsigned_coefficients
from countmix.tables.arrays import Flags, Floats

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
            probe(apart.null_space, column_sizes(design)),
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
    zero_alias_probe: Floats | None = None
    """As `alias_probe`, for the zero part."""
    unsigned: Flags | None = None
    """Over the zero part: the runaway coefficients whose sign the data do not give."""
    confounded: Flags | None = None
    """Over theta: the coefficients whose usual meaning the dropped columns take away, and the
    variances and covariances that the design cannot identify."""
    zero_cells: tuple[str, ...] = ()
    """The levels and cells whose rows are all separated, such as "f = a"."""
    scale: float = 1.0
    """Quasi-Poisson's Pearson ratio."""
    model_root: csc_matrix[np.float64] | None = None
    """Where `root` is a sandwich's, that of the inverse information. It is not saved."""

    def model_based(self) -> Estimates:
        """With the model's own covariance, in place of a robust one."""
        if self.model_root is None:
            return self
        root = self.model_root * math.sqrt(self.scale)
        errors = np.sqrt(np.bincount(root.indices, root.data**2, root.shape[0]))
        return replace(self, root=root, standard_errors=errors, model_root=None)

    @classmethod
    def of(cls, found: _core.Estimate, sample: Sample, threads: int) -> Estimates:
        apart, design, fixed = found.separation, sample.design, sample.encoding.fixed
        theta = np.array(found.theta)
        aliased, runaway = np.array(found.aliased), np.array(found.runaway)
        separation = None if apart is None else Separation.of(apart, design)
        direction = None if separation is None else separation.direction
        confounded = np.zeros(len(theta), dtype=bool)
        cells: tuple[str, ...] = ()
        if design.width == len(fixed.names):  # checks refit with columns that the formula lacks
            count = slice(design.width)
            confounded[count] = confounded_columns(fixed, found.null_space, aliased[count])
            if direction is not None:
                cells = all_zero_cells(fixed, design, separated_rows(design, direction, threads))
        zero_probe, unsigned = None, None
        if sample.zero_design is not None and not found.vanished[1]:
            zero = slice(design.width, design.width + sample.zero_design.width)
            if aliased[zero].any() or runaway[zero].any():
                zero_probe, unsigned, confounded[zero] = examine_zero_part(
                    sample, direction, theta[zero], aliased[zero], runaway[zero], threads
                )
        return cls(
            found.status,
            found.loglik,
            theta,
            found.root,
            np.array(found.standard_errors),
            aliased,
            alias_probe(found.null_space, design),
            separation,
            found.vanished[1],
            runaway,
            found.iterations,
            found.decrement,
            zero_probe,
            unsigned,
            confounded if confounded.any() else None,
            cells,
            model_root=found.model_root if found.model_root.shape[0] else None,
        )

    @property
    def unestimable(self) -> Flags:
        """Over theta: the columns that were dropped, and those that are confounded with them."""
        return self.aliased if self.confounded is None else self.aliased | self.confounded


def informative_zero_design(sample: Sample, direction: Floats | None) -> Design:
    """Without the rows that `direction` separates, which are zero whatever the zero part says."""
    assert sample.zero_design is not None
    return sample.zero_design.take(np.flatnonzero(~separated_rows(sample.design, direction)))


def examine_zero_part(
    sample: Sample,
    direction: Floats | None,
    gamma: Floats,
    aliased: Flags,
    runaway: Flags,
    threads: int,
) -> tuple[Floats | None, Flags, Flags]:
    """Its alias probe, its unsigned coefficients and its confounded ones."""
    assert sample.encoding.zero is not None
    design = informative_zero_design(sample, direction)
    unsigned = unsigned_coefficients(design.dense, gamma, aliased, runaway)
    if not aliased.any():
        return None, unsigned, aliased
    null_space = find_null_space(design, threads)
    confounded = confounded_columns(sample.encoding.zero, null_space, aliased)
    return alias_probe(null_space, design), unsigned, confounded
