"""Measures and tests of how far counts vary beyond a fitted Poisson model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from countmix.design import Sample
from countmix.estimation.fitted import Fitted


@dataclass(frozen=True)
class Measures:
    """Given the clusters' modes, if there are clusters."""

    formula: str
    pearson_chi2: float
    df_resid: int
    pearson_ratio: float
    deviance_ratio: float
    relative_variance: float
    """Variance over mean, averaged over sets of like rows; NaN if no rows are alike."""
    score: float
    """sum((y - mu)^2 - y) / sqrt(2 sum(mu^2)), which is near standard normal for Poisson counts."""
    score_chi2: float
    score_pvalue: float
    """One-sided, against overdispersion."""


def measure(poisson: Fitted) -> Measures:
    sums, df = poisson.statistics, poisson.df_resid
    score = sums.score_numerator / math.sqrt(sums.score_variance)
    return Measures(
        formula=poisson.encoding.formula,
        pearson_chi2=sums.pearson_chi2,
        df_resid=df,
        pearson_ratio=poisson.pearson_ratio,
        deviance_ratio=sums.deviance / df if df > 0 else math.nan,
        relative_variance=relative_variance(poisson.training),
        score=score,
        score_chi2=score**2,
        score_pvalue=float(ndtr(-score)),
    )


def relative_variance(sample: Sample) -> float:
    """Rows are alike if they share predictors, exposure and clusters. All-zero sets are skipped."""
    assert sample.y is not None
    y, sets = sample.y, np.zeros(len(sample.y), dtype=np.intp)
    weights = np.ones(len(y)) if sample.weights is None else sample.weights
    for column in _columns(sample):
        codes, values = pd.factorize(column)
        sets, distinct = pd.factorize(sets * len(values) + codes)
        if len(distinct) == len(y):
            break
    size = np.bincount(sets, weights)
    mean = np.bincount(sets, weights * y) / size
    squares = np.bincount(sets, weights * (y - mean[sets]) ** 2)
    used = (size > 1) & (mean > 0)
    return float(np.mean(squares[used] / (size[used] - 1) / mean[used])) if used.any() else math.nan


def _columns(sample: Sample) -> Iterator[NDArray[Any]]:
    yield from sample.design.dense
    yield from (codes for codes, _ in sample.design.coded)
    if sample.offset is not None:
        yield sample.offset
    for grouping in sample.groupings:
        yield grouping.codes
        yield from (z for z, _ in grouping.effects if z is not None)
