"""Finds the terms in which a function of the user's, such as a mean, mixes the rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from countmix.data.labels import Labels
from countmix.errors import DataError, FormulaError
from countmix.formula.evaluate import Scope
from countmix.formula.expression import Expression
from countmix.formula.values import Basis


def pooled_terms(expressions: Iterable[Expression], scope: Scope) -> list[str]:
    """Those whose values change when the rows are evaluated a third at a time."""
    theirs = {e.text: e for e in expressions if any(name in scope.context for name in e.functions)}
    return [text for text, expression in theirs.items() if _is_pooled(expression, scope)]


def _is_pooled(expression: Expression, scope: Scope) -> bool:
    whole = _rows_of(scope, expression)
    for rows in np.array_split(np.arange(scope.count), min(3, scope.count)):
        kept = rows if scope.kept is None else scope.kept[rows]
        part = Scope(scope.columns, kept, len(rows), scope.context, scope.state)
        try:
            if not _agree(whole[rows], _rows_of(part, expression)):
                return True
        except (DataError, FormulaError):  # it needs the rows that were left out
            return True
    return False


def _rows_of(scope: Scope, expression: Expression) -> NDArray[Any]:
    if isinstance(value := scope.value(expression), Basis):
        return value.columns.T
    values = scope.column(expression)
    return values.to_objects() if isinstance(values, Labels) else values


def _agree(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        size = np.abs(a).max(initial=0, where=np.isfinite(a))
        return np.allclose(a, b, rtol=0, atol=1e-12 * size, equal_nan=True)
    return np.array_equal(a, b)
