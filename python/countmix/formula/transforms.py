"""Transforms that learn from the training rows.

Each fills an empty `state` with plain numbers and lists, and from then on only reads it. Saved fits
hold that state, so its keys are part of their format.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from countmix import limits
from countmix.formula import splines
from countmix.formula.learning import Input, need_distinct, whole_number
from countmix.formula.smooths import smooth
from countmix.formula.values import Basis
from countmix.tables.arrays import Floats


def _is_true(option: Any) -> bool:
    """As against the number 1, which is a centre or a scale."""
    return option is True or option is np.True_


def scale(given: Input, center: Any = True, scale: Any = True, ddof: float = 1) -> Floats:
    x, state = given.x, given.state
    if not state:
        state["center"] = given.total(x) / given.count if _is_true(center) else float(center)
        if _is_true(scale):
            need_distinct(given, 2)
            scale = np.sqrt(given.total((x - state["center"]) ** 2) / (given.count - ddof))
        state["scale"] = float(scale or 1)
    return (x - float(state["center"])) / float(state["scale"])


def center(given: Input) -> Floats:
    return scale(given, scale=False)


def standardize(given: Input, center: Any = True, rescale: Any = True, ddof: float = 0) -> Floats:
    return scale(given, center, rescale, ddof)


def poly(given: Input, degree: int = 1, raw: bool = False) -> Basis:
    """Orthonormal polynomials, by the three-term recurrence.

    p[k + 1] = (x - centres[k]) p[k] - squared_norms[k] / squared_norms[k - 1] p[k - 1]
    """
    x, state = given.x, given.state
    degree = whole_number(degree, "degree", 1, limits.MAX_DEGREE)
    if raw:
        state["raw"] = True
        powers = np.array([np.power(x, k + 1) for k in range(degree)])
        return Basis(powers, tuple(map(str, range(degree))))
    learning = not state
    if learning:
        need_distinct(given, degree + 1)
        state.update(centres=[], squared_norms=[given.count])
    centres, norms = state["centres"], state["squared_norms"]
    columns = np.empty((degree, len(x)))
    before, current = np.zeros_like(x), np.ones_like(x)
    for k in range(degree):
        if learning:
            centres.append(given.total(x * current**2) / norms[k])
        before, current = current, (x - centres[k]) * current - norms[k] / norms[k - 1] * before
        if learning:
            norms.append(given.total(current**2))
        columns[k] = current / np.sqrt(norms[k + 1])
    return Basis(columns, tuple(map(str, range(1, degree + 1))))


TRANSFORMS: dict[str, Callable[..., Any]] = {
    "scale": scale,
    "center": center,
    "standardize": standardize,
    "poly": poly,
    "s": smooth,
    "bs": splines.bs,
    "ns": splines.ns,
    "cr": partial(splines.cubic, False),
    "cs": partial(splines.cubic, False),
    "cc": partial(splines.cubic, True),
}
