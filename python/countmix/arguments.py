"""Checks of the plain arguments that public functions share."""

from collections.abc import Collection
from numbers import Integral, Real

from countmix.errors import FormulaError, suggestion
from countmix.limits import MAX_REPEATS


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    hint = suggestion(str(value), choices)
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{option} must be one of {listed}, not {value!r}.{hint}")


def check_alpha(alpha: object) -> None:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.05 for 95%), not {alpha!r}.")


def check_repeats(n: object, name: str = "n") -> None:
    if whole_number(name, n, MAX_REPEATS) is None:
        raise ValueError(f"{name} must be a whole number, not None.")


def whole_number(option: str, value: object, largest: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= largest:
        raise ValueError(f"{option} must be a whole number from 1 to {largest}, not {value!r}.")
    return int(value)


def check_formula_first(formula: object, data: object) -> None:
    """Text in the place of the data would otherwise be taken for a path, which may start "~/"."""
    if not isinstance(data, str) or "~" not in data:
        return
    if not isinstance(formula, str) or not ("~" in formula or data.startswith(("~/", "~\\"))):
        raise FormulaError(
            f"The arguments are swapped: the formula comes first, as in ({data[:100]!r}, data)."
        )
