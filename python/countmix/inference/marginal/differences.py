"""Differences of two means whose logs are near normal.

Such a difference is skewed, so a symmetric interval covers too seldom. Its limits are instead its
extremes over the confidence ellipse of the two logs, as a profile likelihood's would be. They hold
0 just when the ratio's interval holds 1.
"""

import numpy as np

from countmix.model.degrees import critical_value
from countmix.model.fitted import Fitted
from countmix.predict.linearised import Linearised
from countmix.tables.arrays import Floats

ANGLES = np.linspace(0, 2 * np.pi, 1440, endpoint=False)
ROUNDS = 2  # each limit has the degrees of freedom of the combination that is extreme there


def differences(
    fitted: Fitted, before: Linearised, after: Linearised, alpha: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """exp(after) - exp(before): the estimates, their standard errors and their limits."""

    def linear_at(first: Floats, second: Floats) -> Linearised:
        return after.mapped(second, second).minus(before.mapped(first, first))

    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        at_estimates = linear_at(np.exp(before.values), np.exp(after.values))
        errors, df_at_estimates = at_estimates.errors(fitted)
        of_before, of_after, of_ratio = (
            own.errors(fitted)[0][:, None] for own in (before, after, after.minus(before))
        )
        # The first log moves with the log ratio, and also independently of it.
        along = np.where(of_ratio > 0, (of_after**2 - of_before**2 - of_ratio**2) / of_ratio / 2, 0)
        across = np.sqrt(np.maximum(of_before**2 - along**2, 0))
        first_moves = along * np.cos(ANGLES) + across * np.sin(ANGLES)
        second_moves = first_moves + of_ratio * np.cos(ANGLES)
        limits, each = [], np.arange(len(errors))
        for sign in (-1, 1):
            df = df_at_estimates
            for _ in range(ROUNDS):
                radius = critical_value(alpha, df)[:, None]
                first = np.exp(before.values[:, None] + radius * first_moves)
                second = np.exp(after.values[:, None] + radius * second_moves)
                extreme = each, np.argmax(sign * (second - first), axis=1)
                df = linear_at(first[extreme], second[extreme]).errors(fitted)[1]
            limits.append((second - first)[extreme])
    return at_estimates.values, errors, limits[0], limits[1]
