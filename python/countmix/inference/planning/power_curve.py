"""How often a test rejects, in studies that are simulated from a model and then refitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.random import Generator
from scipy.special import betaincinv, ndtri

from countmix.errors import DataError, warn
from countmix.inference.planning.planned_test import PlannedTest
from countmix.model.fitted import Fitted
from countmix.model.many.refits import plan_refits
from countmix.predict.simulation import Simulator, check_rows
from countmix.progress import Progress, progress_bar
from countmix.tables.arrays import Floats

BATCH_COUNTS = 2**18  # few enough for the progress bar to move
RUNS_PER_THREAD = 16  # in a batch at least, so that threads seldom wait for its last fit
MOST_FAILED = 0.05  # past this share of runs without a test, the user is warned
MISS = 0.05  # the share outside each interval for the power


@dataclass(frozen=True, eq=False)
class PowerCurve:
    """The arrays have an entry for each design, in the order of their sizes."""

    runs: int
    alpha: float
    sizes: Sequence[int]
    rows: Sequence[int]
    rejected: Floats
    failed: Floats
    """The runs that gave no p-value. They count as not rejecting."""

    @property
    def power(self) -> Floats:
        return self.rejected / self.runs

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """Clopper and Pearson's, for the error of simulation alone."""
        hits, misses = self.rejected, self.runs - self.rejected
        lower = np.where(hits > 0, betaincinv(hits, misses + 1, MISS / 2), 0.0)
        return lower, np.where(misses > 0, betaincinv(hits + 1, misses, 1 - MISS / 2), 1.0)

    def size_for(self, target: float) -> int | None:
        """None if no size reaches the target. The first size is returned if it does.

        A z test's normal quantile of power is a straight line in the square root of the size, so
        sizes are interpolated on those scales, once the powers have been made to rise.
        """
        from scipy.optimize import isotonic_regression  # here, to keep `import countmix` fast

        rising = isotonic_regression(self.power).x
        if rising[-1] < target:
            return None
        after = int(np.argmax(rising >= target))
        if not after:
            return self.sizes[0]
        around, least = slice(after - 1, after + 1), 0.5 / self.runs
        quantiles = ndtri(rising[around].clip(least, 1 - least))
        root = np.interp(ndtri(target), quantiles, np.sqrt(self.sizes[around]))
        return min(ceil(root**2), self.sizes[after])


def power_curve(
    studies: dict[int, Fitted], test: PlannedTest, runs: int, alpha: float, rng: Generator
) -> PowerCurve:
    """`studies` are by size. Each is the true model, with its design as its sample."""
    progress = next(iter(studies.values())).options.progress
    with progress_bar(progress, "Power", "runs", runs * len(studies)) as bar:
        pvalues = np.array([_pvalues(study, test, runs, rng, bar) for study in studies.values()])
    failed = np.isnan(pvalues).sum(axis=1)
    if failed.min() == runs:
        raise DataError(
            f"None of the simulated studies gave a test of {test.label!r}. The planned design must "
            "vary it apart from the other terms, and the assumed rates must give some counts."
        )
    if failed.max() > MOST_FAILED * runs:
        warn(
            f"Up to {failed.max():,} of {runs:,} simulated studies gave no test of {test.label!r}, "
            "and count as not rejecting. They had too few counts, or their fits did not converge."
        )
    rows = [study.nobs for study in studies.values()]
    return PowerCurve(runs, alpha, list(studies), rows, (pvalues < alpha).sum(axis=1), failed)


def _pvalues(study: Fitted, test: PlannedTest, runs: int, rng: Generator, bar: Progress) -> Floats:
    """One generator draws the responses in turn, so neither batches nor threads change them."""
    sample = study.training
    check_rows(study, sample)
    plan = plan_refits(sample, replace(study.options, progress=False))
    simulator, found = Simulator(study, sample), []
    batch = max(BATCH_COUNTS // sample.nobs, RUNS_PER_THREAD * plan.options.workers)
    for first in range(0, runs, batch):
        counts = np.array([simulator.draw(rng) for _ in range(min(batch, runs - first))])
        found.append(test.pvalues(plan, counts.T))
        bar.advance(len(counts))
    return np.concatenate(found)
