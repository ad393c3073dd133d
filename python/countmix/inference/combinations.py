"""Reads linear combinations of coefficients, such as "(f[T.b] + f[T.c]) / 2 - x". No code runs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from countmix import limits
from countmix.errors import FormulaError, suggestion
from countmix.tables.arrays import Floats
from countmix.tables.checks import listing

NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
NEXT_NAME = re.compile(r".(?:\([^()]*\)|\[[^][]*\]|[^\s+\-*/)=])*")
NAME_END = re.compile(r"$|[\s+\-*/)=]")


def read_combinations(
    given: Sequence[Any], names: Sequence[str]
) -> tuple[list[str], Floats, Floats]:
    """Labels, weights (combinations by coefficients) and constants."""
    labelled = [pair for item in given for pair in _labelled(item)]
    if not labelled:
        raise ValueError(f"Give at least one combination of the coefficients {list(names)}.")
    with np.errstate(all="ignore"):
        rows = np.array([_row(combination, names) for _, combination in labelled])
    labels = [label or f"contrast {i + 1}" for i, (label, _) in enumerate(labelled)]
    for label, row in zip(labels, rows, strict=True):
        if not np.isfinite(row).all():
            raise FormulaError(f"The contrast {label!r} has a weight that is not finite.")
        if not row[:-1].any():
            raise FormulaError(f"The contrast {label!r} gives no coefficient any weight.")
    return labels, rows[:, :-1], rows[:, -1]


def _labelled(item: Any) -> list[tuple[str, Any]]:
    if isinstance(item, str):
        return [(item, item)]
    if isinstance(item, pd.DataFrame):
        return [(str(label), row) for label, row in item.iterrows()]
    keyed = isinstance(item, Mapping | pd.Series)
    if not (keyed or isinstance(item, Sequence | np.ndarray)):
        raise TypeError(
            f"A contrast is text, a dict or a list of weights, not {item!r}. Give other options "
            "by name, as in alpha=0.1."
        )
    parts = list(dict(item).values() if keyed else item)
    if parts and all(isinstance(part, int | float | np.number) for part in parts):
        return [("", item)]
    if keyed:
        return [(str(label), part) for label, part in item.items()]
    return [pair for part in parts for pair in _labelled(part)]


def _row(combination: Any, names: Sequence[str]) -> Floats:
    """The weights, followed by the constant."""
    if isinstance(combination, str):
        return _Parser(combination, names).equation()
    if isinstance(combination, Mapping | pd.Series):
        weights = dict(combination)
        for name in weights.keys() - set(names):
            raise _unknown(str(name), names)
        combination = [weights.get(name, 0) for name in names]
    row = np.asarray(combination, dtype=np.float64)
    if row.shape != (len(names),):
        raise FormulaError(f"A list of weights needs one for each of {list(names)}.")
    return np.append(row, 0.0)


def _unknown(name: str, names: Sequence[str]) -> FormulaError:
    hint = suggestion(name, names) or _other_levels(name, names)
    return FormulaError(f"There is no coefficient {name!r}.{hint}")


def _other_levels(name: str, names: Sequence[str]) -> str:
    """The usual cause is a reference level, written as f[T.a] or, as in R, fa."""
    factors = {other.partition("[T.")[0] for other in names if "[T." in other}
    factor = max((factor for factor in factors if name.startswith(factor)), key=len, default=None)
    if factor is None:
        return f" The names are {listing(list(names))}."
    own = [other for other in names if other.startswith(f"{factor}[T.")]
    return (
        f" {factor} has {listing(own)}. Its reference level has no coefficient, since the others "
        "are measured from it: leave that level out, or write 0 for it."
    )


class _Parser:
    """Recursive descent. A coefficient's name may hold any character, so the longest match wins."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        if len(text) > limits.MAX_FORMULA_LENGTH:
            raise FormulaError(f"A contrast may have {limits.MAX_FORMULA_LENGTH:,} characters.")
        self._text, self._names, self._rest = text, names, text.strip()

    def equation(self) -> Floats:
        row = self._sum(0)
        if self._take("==", "="):
            row = row - self._sum(0)
        if self._rest:
            raise self._error(f"{self._rest!r} is unexpected")
        return row

    def _sum(self, depth: int) -> Floats:
        row = self._product(depth)
        while sign := self._take("+", "-"):
            row = row + (1 if sign == "+" else -1) * self._product(depth)
        return row

    def _product(self, depth: int) -> Floats:
        row = self._factor(depth)
        while operator := self._take("*", "/"):
            other = self._factor(depth)
            if other[:-1].any() and (operator == "/" or row[:-1].any()):
                raise self._error("it must be linear in the coefficients")
            if other[:-1].any():
                row, other = other, row
            row = row * other[-1] if operator == "*" else row / other[-1]
        return row

    def _factor(self, depth: int) -> Floats:
        if depth > limits.MAX_NESTING:
            raise self._error("it is nested too deeply")
        rest, size = self._rest, len(self._names)
        matches = [
            (len(spelling), place)
            for place, name in enumerate(self._names)
            for spelling in (name, f"`{name}`")
            if rest.startswith(spelling) and NAME_END.match(rest, len(spelling))
        ]
        if matches:
            length, place = max(matches)
            self._rest = rest[length:].lstrip()
            return np.eye(1, size + 1, place).ravel()
        if number := NUMBER.match(rest):
            self._rest = rest[number.end() :].lstrip()
            return np.append(np.zeros(size), float(number[0]))
        if sign := self._take("+", "-"):
            return (1 if sign == "+" else -1) * self._factor(depth + 1)
        if self._take("("):
            row = self._sum(depth + 1)
            if not self._take(")"):
                raise self._error("a bracket is not closed")
            return row
        if not rest:
            raise self._error("it ends too soon")
        raise _unknown(NEXT_NAME.findall(rest)[0], self._names)

    def _take(self, *symbols: str) -> str | None:
        symbol = next((s for s in symbols if self._rest.startswith(s)), None)
        if symbol:
            self._rest = self._rest[len(symbol) :].lstrip()
        return symbol

    def _error(self, problem: str) -> FormulaError:
        return FormulaError(f"Cannot read the contrast {self._text!r}: {problem}.")
