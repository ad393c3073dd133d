"""The chi-squared mixtures that a likelihood ratio follows when parameters are on a boundary."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtrc


def mixture_tail(statistic: float, weights: Mapping[int, float]) -> float:
    """P(T >= statistic), for weights by degrees of freedom; 0 of them is a point mass at 0."""
    if statistic <= 0:
        return 1.0
    return float(sum(weight * chdtrc(df, statistic) for df, weight in weights.items() if df))


def mixture_weights(free: int, cones: Sequence[int], corr: float = 0.0) -> dict[int, float]:
    """For `free` ordinary parameters, and covariance matrices of the sizes `cones` that are 0.

    A variance, a dispersion and a share of zeros are each of size 1. `corr` is the correlation of
    their estimates if there are just two; more are taken as independent.
    """
    weights = np.ones(1)
    if list(cones) == [1, 1]:
        shift = math.asin(corr) / (2 * math.pi)
        weights = np.array([0.25 - shift, 0.5, 0.25 + shift])
    else:
        for size in cones:
            weights = np.convolve(weights, _cone_weights(size))
    return {free + df: float(weight) for df, weight in enumerate(weights) if weight > 0}


def _cone_weights(size: int) -> list[float]:
    if size == 2:  # these matrices form a circular cone of half-angle 45 degrees
        side = math.sqrt(2) / 4
        return [0.5 - side, side, side, 0.5 - side]
    # Exact for size 1, and otherwise the bound from the half-space that holds the cone.
    return [0.0] * (size * (size + 1) // 2 - 1) + [0.5, 0.5]
