"""The levels of ar1(): the times of each series, one series after another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from countmix import limits
from countmix.errors import DataError
from countmix.formula.design.clocks import LARGEST_STEP, Clock, Steps, learn_clock
from countmix.formula.design.priors import Autoregression
from countmix.formula.evaluate import Scope
from countmix.formula.parse import Term, term_name
from countmix.tables import checks
from countmix.tables.arrays import Codes, Floats
from countmix.tables.labels import Labels, Levels, crossed
from countmix.tables.matching import LevelIndex

SPARE_LEVELS, LEVELS_PER_TIME = 10_000, 3
"""The times without rows within a series are levels too, unless that would make the levels more
than these allow. The likelihood is the same either way."""


@dataclass(frozen=True, eq=False)
class Timeline:
    group: Term
    """The variables that name a series, if there are several, and then the time."""
    clock: Clock
    series: Levels
    members: Codes
    """Each level's series, ascending."""
    steps: Steps
    """Each level's time, ascending within a series."""

    @classmethod
    def learn(
        cls, group: Term, scope: Scope, fitted: Clock | None = None
    ) -> tuple[Timeline, Autoregression]:
        """Planned rows keep the `fitted` clock, by whose steps the correlation is counted."""
        clock, series = fitted or learn_clock(group[-1], scope), _series(group, scope)
        steps = _steps(clock, group, scope)
        members, steps = _split(np.unique(_keys(series.codes, steps)))
        gaps = _gaps(members, steps)
        typical_gap = _typical_gap(gaps, group) if gaps.any() or not fitted else 1.0
        runs = np.maximum(gaps, 1)
        if runs.sum() <= SPARE_LEVELS + LEVELS_PER_TIME * len(steps):
            steps_back = np.repeat(np.cumsum(runs), runs) - 1 - np.arange(runs.sum())
            members, steps = np.repeat(members, runs), np.repeat(steps, runs) - steps_back
        prior = Autoregression(_gaps(members, steps).astype(np.float64), typical_gap)
        return cls(group, clock, series.levels, members, steps), prior

    @property
    def levels(self) -> Levels:
        """Times; or for several series, tuples of a series' labels and a time."""
        distinct, codes = np.unique(self.steps, return_inverse=True)
        times = Labels(codes, tuple(self.clock.labels(distinct))).to_objects()
        if len(self.group) == 1:
            return tuple(times)
        series = Labels(self.members, self.series).to_objects()
        if len(self.group) == 2:
            return tuple(zip(series, times, strict=True))
        return tuple((*labels, time) for labels, time in zip(series, times, strict=True))

    def place(self, scope: Scope) -> tuple[Codes, Floats | None]:
        """Each row's level, or -1 in a new series. A row beyond the ends of its series gets the
        nearer end, and the second array has its distance from that."""
        labels, steps = _series(self.group, scope), _steps(self.clock, self.group, scope)
        members = self._index.codes(labels)
        self._index.check_new(labels[members < 0])
        first = np.searchsorted(self.members, members.clip(0), "left")
        end = np.searchsorted(self.members, members.clip(0), "right")
        inside = np.clip(steps, self.steps[first], self.steps[end - 1])
        codes = np.searchsorted(_keys(self.members, self.steps), _keys(members.clip(0), inside))
        checks.refuse(
            (self.steps[codes] != inside) & (members >= 0),
            scope.kept,
            f"{self.group[-1].text} falls in a gap of its series",
            "The gaps hold too many steps to be filled in. Fit with a coarser unit of time.",
        )
        lags = np.abs(steps - inside) * (members >= 0)
        known = np.where(members < 0, -1, codes).astype(np.int32)
        return known, lags.astype(np.float64) if lags.any() else None

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.series, term_name(self.group[:-1]))


def _series(group: Term, scope: Scope) -> Labels:
    if len(group) == 1:
        return Labels(np.zeros(scope.count, dtype=np.int32), ("all",))
    return crossed([scope.labels(expression) for expression in group[:-1]])


def _steps(clock: Clock, group: Term, scope: Scope) -> Steps:
    times = scope.labels(group[-1])
    return clock.steps(times.levels, group[-1].text).take(times.codes)


def _keys(members: Any, steps: Steps) -> Steps:
    """Numbers in the order of the series, and then of their times."""
    keys: Steps = members.astype(np.int64) * (2 * LARGEST_STEP) + steps + LARGEST_STEP
    return keys


def _split(keys: Steps) -> tuple[Codes, Steps]:
    members, shifted = np.divmod(keys, 2 * LARGEST_STEP)
    return members.astype(np.int32), shifted - LARGEST_STEP


def _gaps(members: Codes, steps: Steps) -> Steps:
    return np.append(0, np.diff(steps) * (np.diff(members) == 0))


def _typical_gap(gaps: Steps, group: Term) -> float:
    time = group[-1].text
    if not gaps.any():
        raise DataError(
            f"No series has more than one value of {time}, so there is no correlation to estimate. "
            "Remove the term, or name the series that the times belong to: ar1(time | g)."
        )
    typical = float(np.median(gaps[gaps > 0]))
    if typical > limits.MAX_TYPICAL_GAP:
        raise DataError(
            f"Successive values of {time} are typically {typical:,.0f} steps apart; the limit is "
            f"{limits.MAX_TYPICAL_GAP:,}. Round it to a coarser unit, such as days."
        )
    return typical
