"""Whether independent scores of mean zero follow a predictor, or resemble each other in groups."""

import math

import numpy as np
from scipy.special import chdtrc, ndtr

from countmix.diagnostics.checks.outcome import UNTESTED, Outcome
from countmix.tables.arrays import Codes, Floats

SAMPLED = 4096
TRIMMED = 0.02


def standardised(values: Floats, weights: Floats | None) -> Floats | None:
    """Centred and scaled, with the extremes pulled in so that a few rows cannot carry a test.

    None if little but one value is left.
    """
    if weights is None:
        some = values[:: len(values) // SAMPLED + 1]
    else:
        ends = np.cumsum(weights)
        some = values[np.searchsorted(ends, np.arange(0.5, ends[-1], ends[-1] // SAMPLED + 1))]
    some = np.sort(some)
    cut = int(TRIMMED * len(some))
    low, high = some[cut], some[-1 - cut]
    if not high - low > 1e-12 * abs(high):
        return None
    some = some.clip(low, high)
    scaled: Floats = (values.clip(low, high) - some.mean()) / some.std()
    return scaled


def trend(scores: Floats, along: Floats | None, weights: Floats, slack: float = 0) -> Outcome:
    """Of centred scores, along a `standardised` predictor. `slack` adds to the variance of z."""
    if along is None:
        return UNTESTED
    lever, squares = weights * along * along, scores * scores
    # The first holds if the scores' variance differs by row; the second steadies it.
    variance = max(lever @ squares, lever.sum() * (weights @ squares) / weights.sum())
    if not variance > 0:
        return UNTESTED
    z = float((weights * along) @ scores / math.sqrt(variance * (1 + slack)))
    return Outcome(z, float(2 * ndtr(-abs(z))))


def resemblance(scores: Floats, codes: Codes, weights: Floats) -> Outcome:
    """The sum of products over pairs in a group, against a gamma law with its three cumulants."""
    powers, sums = weights, []
    for _ in range(6):
        powers = powers * scores
        sums.append(np.bincount(codes, powers))
    s1, s2, s3, s4, _, s6 = sums
    variance = 2 * np.sum(s2 * s2 - s4)
    if not variance > 1e-9 * s4.sum():
        return UNTESTED
    z = float(np.sum(s1 * s1 - s2) / math.sqrt(variance))
    third = 8 * np.sum(s2 * (s2 * s2 - 3 * s4) + 2 * s6) + 4 * max(np.sum(s3 * s3 - s6), 0)
    df = 8 / max(third / variance**1.5, 1e-3) ** 2
    return Outcome(z, float(chdtrc(df, max(df + z * math.sqrt(2 * df), 0))))
