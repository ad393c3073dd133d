"""How far the standard errors themselves can be trusted. See cpp/statistics/degrees.hpp."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from countmix.tables.arrays import Floats


class Form(NamedTuple):
    """A quadratic form in whitened coordinates. An empty array stands for zeros."""

    levels: Floats
    corner: Floats
    is_root: bool


ZERO_FORM = Form(np.empty(0), np.empty((0, 0)), False)


class Reliability(NamedTuple):
    """The core's `Reliability`. By default, errors are as good as known and tests are normal."""

    is_sandwich: bool = False
    levels: int = 0
    corner: int = 0
    ways: tuple[tuple[Form, ...], ...] = ()
    total: Form | None = None
    bias: Form = ZERO_FORM
    most_df: float = math.inf

    @classmethod
    def of(cls, plain: tuple[Any, ...]) -> Reliability:
        is_sandwich, levels, corner, ways, total, bias, most_df = plain
        pieces = tuple(tuple(map(Form._make, way)) for way in ways)
        total = None if total is None else Form(*total)
        return cls(is_sandwich, levels, corner, pieces, total, Form(*bias), most_df)

    @property
    def is_normal(self) -> bool:
        return not self.ways and math.isinf(self.most_df)
