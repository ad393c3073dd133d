"""Sums over the training rows, which outlive the rows."""

from dataclasses import dataclass

import numpy as np

from countmix import _core
from countmix.formula.design import Placement, Sample


@dataclass(frozen=True)
class Statistics:
    """Fields that `_core.RowStatistics` also has keep their meaning."""

    pearson_chi2: float
    deviance: float
    score_numerator: float
    score_variance: float
    fitted_total: float
    observed_total: float
    worst_chi2: float
    worst_row: str
    largest_count: float
    largest_row: str

    @classmethod
    def of(cls, sums: _core.RowStatistics, sample: Sample) -> "Statistics":
        y = sample.counts
        largest = int(np.argmax(y))
        return cls(
            sums.pearson_chi2,
            sums.deviance,
            sums.score_numerator,
            sums.score_variance,
            sums.fitted_total,
            sample.total,
            sums.worst_chi2,
            row_name(sample.placement, sums.worst_row),
            float(y[largest]),
            row_name(sample.placement, largest),
        )

    def __add__(self, other: "Statistics") -> "Statistics":
        worst = max(self, other, key=lambda part: part.worst_chi2)
        largest = max(self, other, key=lambda part: part.largest_count)
        return Statistics(
            self.pearson_chi2 + other.pearson_chi2,
            self.deviance + other.deviance,
            self.score_numerator + other.score_numerator,
            self.score_variance + other.score_variance,
            self.fitted_total + other.fitted_total,
            self.observed_total + other.observed_total,
            worst.worst_chi2,
            worst.worst_row,
            largest.largest_count,
            largest.largest_row,
        )


def row_name(placement: Placement, row: int) -> str:
    """A kept row as the user knows it: by position, and by label too where that differs."""
    position = row if placement.kept is None else int(placement.kept[row])
    label = str(position if placement.index is None else placement.index[position])
    return label if label == str(position) else f"{label} (position {position})"
