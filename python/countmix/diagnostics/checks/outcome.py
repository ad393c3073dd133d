"""What every check returns."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    statistic: float
    pvalue: float
    unit: Literal["z", "chi2", "rows", "Cook's D", ""] = "z"
    """Of the statistic."""


UNTESTED = Outcome(math.nan, math.nan, "")
