"""Whole fits with one count coefficient held, by moving its column into the offset."""

from dataclasses import replace

import numpy as np

from countmix import _core
from countmix.formula.design import Design
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Flags

HORIZON_LOG_RATE = 60


class HeldCoefficient:
    def __init__(self, fitted: Fitted, place: int) -> None:
        self._fitted, sample = fitted, fitted.training
        held = np.arange(sample.design.width) == place
        self._column = sample.design.core().times(held.astype(np.float64), fitted.options.workers)
        # A column that was dropped as collinear must not stand in for the one that is held.
        aliased = fitted.estimates.aliased[fitted.layout.count]
        self._others = _without(sample.design, held | aliased)
        self._known: dict[float, _core.Estimate] = {}

    @property
    def step(self) -> float:
        """The change in the coefficient that moves no log rate by more than 1."""
        return float(1 / np.abs(self._column).max())

    @property
    def horizon(self) -> float:
        """A change past which a profile may fall only because the core caps means at e^150."""
        return HORIZON_LOG_RATE * self.step

    def refit(self, value: float) -> _core.Estimate:
        """As a user's own fit would, it floors the Laplace approximation only where it must."""
        if value not in self._known:
            sample, threads = self._fitted.training, self._fitted.options.workers
            offset = value * self._column + (0.0 if sample.offset is None else sample.offset)
            rows = sample.with_count_part(self._others, offset).core_rows(threads)
            settings = replace(self._fitted.integration, floored=False).core()
            self._known[value] = _core.fit(rows, settings, threads)
        return self._known[value]


def _without(design: Design, dropped: Flags) -> Design:
    """A dropped level joins the reference level, whose coefficient is 0."""
    places = np.append(np.where(dropped, -1, np.cumsum(~dropped) - 1), -1)[list(design.positions)]
    levels, dense = np.split(places, [design.coded_width])
    positions = (*levels.tolist(), *dense[dense >= 0].tolist())
    return Design(design.dense[dense >= 0], design.coded, positions)
