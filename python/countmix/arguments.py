"""Checks of the plain arguments that public functions share."""

import functools
import os
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from countmix.errors import FormulaError, correction
from countmix.limits import MAX_REPEATS

LARGEST_ALPHA = 0.5  # anything above is far more often a confidence level, such as 0.95
_MISPLACED = " Is an argument in the wrong position?"
# The arguments of R's fitting functions, and what to write here.
_R_OPTIONS = {
    "ziformula": 'zero_inflation="x", or hurdle="x" for a truncated family',
    "dispformula": 'dispersion="x"',
    "nAGQ": 'method="laplace", or method="quadrature" with nodes=',
}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def explaining_r_options(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function that takes a model's options, whose own error would not name ours."""

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for name in options.keys() & _R_OPTIONS.keys():
            raise TypeError(f"{name}= is R's name for this option. Write {_R_OPTIONS[name]}.")
        return function(*arguments, **options)

    return checked


def shown(value: object) -> str:
    """An argument, for a message. A table would fill the screen, so it is named by its type."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return repr(value)[:100]
    return f"a {type(value).__name__}"


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    hint = correction(value, choices) if isinstance(value, str) else _MISPLACED
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{option} must be one of {listed}, not {shown(value)}.{hint}")


def check_alpha(alpha: object) -> None:
    if isinstance(alpha, Real) and 0 < float(alpha) <= LARGEST_ALPHA:
        return
    hint = "" if isinstance(alpha, Real) else _MISPLACED
    if isinstance(alpha, Real) and LARGEST_ALPHA < float(alpha) < 1:
        hint = f" For {100 * float(alpha):g}%, pass alpha={1 - float(alpha):.10g}."
    raise ValueError(
        f"alpha must be between 0 and {LARGEST_ALPHA} (0.05 for 95%), not {shown(alpha)}.{hint}"
    )


def read_seed(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError:
        raise TypeError(
            f"seed must be a whole number or a NumPy generator, not {shown(seed)}.{_MISPLACED}"
        ) from None


def check_repeats(n: object, name: str = "n") -> None:
    if whole_number(name, n, MAX_REPEATS) is None:
        raise ValueError(f"{name} must be a whole number, not None.")


def whole_number(option: str, value: object, largest: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= largest:
        raise ValueError(
            f"{option} must be a whole number from 1 to {largest}, not {shown(value)}."
        )
    return int(value)


def check_formula_first(formula: object, data: object) -> None:
    """Text in the place of the data would otherwise be taken for a path, which may start "~/"."""
    if not isinstance(data, str) or "~" not in data:
        return
    if not isinstance(formula, str) or not ("~" in formula or data.startswith(("~/", "~\\"))):
        raise FormulaError(
            f"The arguments are swapped: the formula comes first, as in ({data[:100]!r}, data)."
        )
    if not any(mark in data for mark in ("/", "\\", ".parquet")) and not os.path.lexists(data):
        raise FormulaError(
            f"The second argument is the data, but {data[:100]!r} is another formula. Fit each "
            "formula by itself, as in cm.compare(cm.fit(first, data), cm.fit(second, data))."
        )
