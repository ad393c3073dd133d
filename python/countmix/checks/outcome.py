"""What every check returns."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    statistic: float
    """A z-score, or a chi-squared if several sums are tested together."""
    pvalue: float


UNTESTED = Outcome(math.nan, math.nan)
