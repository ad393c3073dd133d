"""Finds the terms in which a function of the user's, such as a mean, mixes the rows.

Such a term is evaluated again on parts of the rows. Rows that stand alone show the most, since a
minimum, a rank or a count is then their own, while large parts often share theirs with the whole.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from countmix.formula.evaluate import Scope
from countmix.formula.expression import Expression
from countmix.formula.values import Basis
from countmix.tables.arrays import Positions
from countmix.tables.labels import Labels

_STRETCHES = 3
_SPREAD_ROWS = 8
_ROUNDING = 1e-12  # relative to the largest value; a matrix product may round by its shape


def pooled_terms(expressions: Iterable[Expression], scope: Scope) -> list[str]:
    """Those in which a row's value changes with the rows that are evaluated beside it."""
    theirs = {e.text: e for e in expressions if any(name in scope.context for name in e.functions)}
    return [text for text, expression in theirs.items() if _is_pooled(expression, scope)]


def _is_pooled(expression: Expression, scope: Scope) -> bool:
    if scope.count < 2:
        return False
    whole = _rows_of(scope, expression)
    tolerance = 0.0
    if whole.dtype.kind == "f":
        tolerance = _ROUNDING * np.abs(whole).max(initial=0, where=np.isfinite(whole))
    for rows in _parts(expression, scope, whole):
        kept = rows if scope.kept is None else scope.kept[rows]
        part = Scope(scope.columns, kept, len(rows), scope.context, scope.state)
        try:
            values = _rows_of(part, expression)
        except Exception:  # whatever the function raises, it needs the rows that were left out
            return True
        if not _agree(whole[rows], values, tolerance):
            return True
    return False


def _parts(expression: Expression, scope: Scope, whole: NDArray[Any]) -> Iterator[Positions]:
    """Single rows, spread out and at the extremes, and then long stretches."""
    rows = set(np.linspace(0, scope.count - 1, _SPREAD_ROWS).astype(int).tolist())
    if whole.dtype.kind != "O":
        rows.update(_extremes(whole))
    for name in expression.names:
        if name in scope.columns:
            rows.update(_extremes(scope.columns[name].at(scope.kept)))
    for row in sorted(rows):
        yield np.array([row, row])  # twice, since a function may squeeze one row to a number
    if scope.count >= 2 * _STRETCHES:
        yield from np.array_split(np.arange(scope.count), _STRETCHES)


def _extremes(values: NDArray[Any] | Labels) -> list[int]:
    """The rows with each column's least and greatest value, or the rarest and commonest label."""
    sizes = np.bincount(values.codes)[values.codes] if isinstance(values, Labels) else values
    return list(np.append(sizes.argmin(axis=0), sizes.argmax(axis=0)).tolist())


def _rows_of(scope: Scope, expression: Expression) -> NDArray[Any]:
    if isinstance(value := scope.value(expression), Basis):
        return value.columns.T
    values = scope.column(expression)
    return values.to_objects() if isinstance(values, Labels) else values


def _agree(a: NDArray[Any], b: NDArray[Any], tolerance: float) -> bool:
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        return np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True)
    return np.array_equal(a, b)
