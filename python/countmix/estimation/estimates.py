"""What the core found, as plain arrays that can be pickled."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_matrix

from countmix import _core
from countmix.data.arrays import Flags, Floats
from countmix.design import Design, Sample
from countmix.estimation.probes import (
    alias_probe,
    column_sizes,
    find_null_space,
    probe,
    separated_rows,
    unit_direction,
)
from countmix.estimation.runaway import unsigned_coefficients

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
        apart, design = found.separation, sample.design
        estimates = cls(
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
            model_root=found.model_root if found.model_root.shape[0] else None,
        )
        return _with_zero_part(estimates, sample, threads)


def informative_zero_design(sample: Sample, separation: Separation | None) -> Design:
    """Without the separated rows, which are zero whatever the zero part says."""
    assert sample.zero_design is not None
    apart = separated_rows(sample.design, None if separation is None else separation.direction)
    return sample.zero_design.take(np.flatnonzero(~apart))


def _with_zero_part(estimates: Estimates, sample: Sample, threads: int) -> Estimates:
    if sample.zero_design is None or estimates.no_extra_zeros:
        return estimates
    place = slice(sample.design.width, sample.design.width + sample.zero_design.width)
    aliased, runaway = estimates.aliased[place], estimates.runaway[place]
    if not (aliased.any() or runaway.any()):
        return estimates
    zero = informative_zero_design(sample, estimates.separation)
    return replace(
        estimates,
        zero_alias_probe=alias_probe(find_null_space(zero, threads), zero),
        unsigned=unsigned_coefficients(zero.dense, estimates.theta[place], aliased, runaway),
    )
