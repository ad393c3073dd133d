"""Whole fits with one coefficient held, by moving its column into its part's offset."""

from dataclasses import replace

import numpy as np

from countmix import _core
from countmix.formula.design import Design, Part
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Floats

HORIZON_LOG_RATE = 45
# Distances in steps, and a change in log-likelihood between them that shows a profile to be level.
LEVEL_STEPS, LEVEL_LOGLIK = (8, 16), 1e-3
JUMP_LOGLIK = 1e-3  # a neighbour that is higher by more than this may be on another maximum


class HeldCoefficient:
    def __init__(self, fitted: Fitted, role: Role, place: int) -> None:
        """`place` counts within the part. The log of a dispersion that all rows share is held as
        the intercept of the dispersion's part."""
        self._fitted, self._role, sample = fitted, role, fitted.training
        part = sample.parts.get(role, Part(Design.constant(sample.placement.count), None))
        held = np.arange(part.design.width) == place
        self._column = part.design.core().times(held.astype(np.float64), fitted.options.workers)
        self._offset = 0.0 if part.offset is None else part.offset
        # A column that was dropped as collinear must not stand in for the one that is held.
        if role in sample.parts:
            held |= fitted.estimates.aliased[fitted.layout.places[role]]
        self._others = part.design.without(held)
        self._known: dict[float, _core.Estimate] = {}
        self._climbed: set[tuple[float, float]] = set()  # from a neighbour's value to another
        theta = fitted.estimates.theta
        if role in sample.parts:
            dropped = fitted.layout.places[role].start + np.flatnonzero(held)
        else:
            dropped = np.flatnonzero(np.arange(len(theta)) == fitted.layout.family)
        self._estimate = np.delete(theta, dropped)

    @property
    def step(self) -> float:
        """The change in the coefficient that moves no row's predictor by more than 1."""
        return float(1 / np.abs(self._column).max())

    @property
    def horizon(self) -> float:
        """A change past which a profile may fall only because the core caps dispersions at e^60."""
        return HORIZON_LOG_RATE * self.step

    def levels_off(self, start: float, side: float, least_loglik: float) -> bool:
        """Whether the profile settles above `least_loglik` on this side of `start`.

        A refit that fails further out has then only left the range that the core can evaluate.
        """
        near, far = (self.refit(start + side * steps * self.step) for steps in LEVEL_STEPS)
        if "not_converged" in (near.status, far.status):
            return False
        return far.loglik > least_loglik and abs(near.loglik - far.loglik) < LEVEL_LOGLIK

    def refit(self, value: float) -> _core.Estimate:
        """As a user's own fit would, it floors the Laplace approximation only where it must.

        It also climbs from the estimate, and from the higher refits on either side. So a value
        that is asked for again can rise, once a maximum has been followed closer to it.
        """
        known = self._known.get(value)
        hints = self._new_hints(value, -np.inf if known is None else known.loglik)
        if known is None:
            hints.append(self._estimate)
        elif not hints:
            return known
        sample, threads = self._fitted.training, self._fitted.options.workers
        offset = value * self._column + self._offset
        rows = sample.with_part(self._role, self._others, offset).core_rows(threads)
        settings = replace(self._fitted.integration, floored=False).core()
        found = _core.fit(rows, settings, threads, hints=hints)
        if known is None or (found.status != "not_converged" and found.loglik > known.loglik):
            self._known[value] = found
        return self._known[value]

    def _new_hints(self, value: float, least_loglik: float) -> list[Floats]:
        below = max((other for other in self._known if other < value), default=None)
        above = min((other for other in self._known if other > value), default=None)
        hints = []
        for other in (below, above):
            if other is None or (other, value) in self._climbed:
                continue
            if self._known[other].loglik > least_loglik + JUMP_LOGLIK:
                self._climbed.add((other, value))
                hints.append(self._known[other].theta)
        return hints
