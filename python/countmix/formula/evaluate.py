"""Interprets expressions on the kept rows. Python's `eval` is never involved."""

from __future__ import annotations

import ast
import datetime
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from countmix.errors import DataError, FormulaError
from countmix.formula.expression import Expression
from countmix.formula.functions import CONSTANTS, FUNCTIONS
from countmix.formula.learning import Input
from countmix.formula.transforms import TRANSFORMS
from countmix.formula.values import Basis, Factor, floats
from countmix.tables import checks
from countmix.tables.arrays import Floats, Positions
from countmix.tables.columns import Column, Values, read_column
from countmix.tables.labels import Labels, used_labels
from countmix.tables.matching import equal_rows

Value = Values | Basis | Factor

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: operator.pow,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass
class Scope:
    """The kept rows of the columns. A transform with no entry in `state` learns one from them."""

    columns: Mapping[str, Column]
    kept: Positions | None
    count: int
    context: Mapping[str, Any]
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    weights: Floats | None = None
    _values: dict[str, Value] = field(default_factory=dict)

    def is_numeric_column(self, expression: Expression) -> bool:
        column = self.columns.get(expression.names[0]) if expression.is_column else None
        return column is not None and not isinstance(column.values, Labels)

    def value(self, expression: Expression) -> Value:
        """One value per row. Labels come with only the levels that occur."""
        if self.is_numeric_column(expression):  # not kept: that would hold every column twice
            return self.columns[expression.names[0]].at(self.kept)
        if expression.text not in self._values:
            try:
                with np.errstate(all="ignore"):
                    value = self._per_row(self._evaluate(expression.tree), expression.text)
            except (DataError, FormulaError):
                raise
            except (TypeError, ValueError, LookupError, ArithmeticError) as error:
                reason = re.sub(r"^(_\w+|<lambda>)\(\)", "it", str(error))  # a private name
                raise FormulaError(f"Cannot evaluate {expression.text}: {reason}") from error
            self._values[expression.text] = value
        return self._values[expression.text]

    def column(self, expression: Expression) -> Values:
        """A column of the data comes as it was read, unused levels and all."""
        if expression.is_column:
            return self.columns[expression.names[0]].at(self.kept)
        return self._single(expression)

    def _single(self, expression: Expression) -> Values:
        value = self.value(expression)
        if isinstance(value, Basis):
            raise FormulaError(f"{expression.text} has several columns, where one is needed.")
        return value.values if isinstance(value, Factor) else value

    def labels(self, expression: Expression) -> Labels:
        values = self._single(expression)
        return values if isinstance(values, Labels) else self._used(values, expression.text)

    def _used(self, values: Values, name: str) -> Labels:
        if not isinstance(values, Labels):
            checks.check_exact_labels(values, name, self.kept)
        return used_labels(values)

    def _per_row(self, value: Any, name: str) -> Value:
        if isinstance(value, Factor):
            labels = self._used(self._sized(value.values), name)
            return Factor(labels, value.contrasts, value.levels, value.first)
        if isinstance(value, Labels):
            return self._used(value, name)
        return value if isinstance(value, Basis) else self._sized(value)

    def _sized(self, value: Any) -> Values:
        if isinstance(value, Labels):
            return value
        if not isinstance(value, np.ndarray) or value.ndim == 0:
            return np.full(self.count, floats(value))
        if value.shape != (self.count,):
            raise ValueError("it does not give one value per row")
        return value

    def _evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.columns:
                return self.columns[name].at(self.kept)
            case ast.Name(name):
                return self.context[name] if name in self.context else CONSTANTS[name]
            case ast.List(items):
                return [self._evaluate(item) for item in items]
            case ast.Tuple(items):
                return tuple(self._evaluate(item) for item in items)
            case ast.Dict(keys, items):
                return dict(zip(map(self._evaluate, keys), map(self._evaluate, items), strict=True))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return np.logical_not(self._truth(operand))
            case ast.UnaryOp(op, operand):
                return self._arithmetic(op, operand)
            case ast.BinOp(left, op, right):
                return self._arithmetic(op, left, right)
            case ast.BoolOp(op, operands):
                return reduce(_OPERATORS[type(op)], map(self._truth, operands))
            case ast.Compare(left, ops, others):
                sides = [self._defined(side) for side in (left, *others)]
                return reduce(np.logical_and, map(_compare, ops, sides, sides[1:]))
            case ast.Call(ast.Name(name)):
                return self._call(name, node)
        raise TypeError("it is not allowed in a formula")

    def _number(self, node: ast.expr) -> Any:
        value = self._evaluate(node)
        return checks.numbers(value, ast.unparse(node)) if isinstance(value, Labels) else value

    def _defined(self, node: ast.expr) -> Any:
        """A comparison would hide a NaN."""
        value = self._evaluate(node)
        if (
            isinstance(value, np.ndarray)
            and value.shape == (self.count,)
            and value.dtype.kind == "f"
        ):
            checks.refuse(np.isnan(value), self.kept, f"{ast.unparse(node)} is undefined")
        return value.values if isinstance(value, Factor) else value

    def _truth(self, node: ast.expr) -> Floats:
        """An operand of a logical operator, which is true where it is not zero."""
        value = self._defined(node)
        if isinstance(value, Labels):
            value = checks.numbers(value, ast.unparse(node))
        return floats(value)

    def _arithmetic(self, op: ast.AST, *nodes: ast.expr) -> Any:
        operands = [self._number(node) for node in nodes]
        result = _OPERATORS[type(op)](*map(floats, operands))
        stays_whole = isinstance(op, ast.Add | ast.Sub | ast.USub | ast.Mod | ast.FloorDiv)
        whole = stays_whole and all(np.asarray(x).dtype.kind in "iu" for x in operands)
        if whole and (np.abs(result) < 2**53).all():  # so that C(year % 4) has levels 0, 1, ...
            result = result.astype(np.int64)
        return result.item() if result.ndim == 0 else result

    def _call(self, name: str, node: ast.Call) -> Any:
        takes_labels = name in self.context or name in _TAKE_LABELS
        arguments = [(self._evaluate if takes_labels else self._number)(x) for x in node.args]
        options = {option.arg or "": self._evaluate(option.value) for option in node.keywords}
        if name in self.context:
            return self._call_theirs(name, arguments, options)
        if name in FUNCTIONS:
            return FUNCTIONS[name](*arguments, **options)
        if not arguments:
            raise TypeError("its first argument must be a column, without a keyword")
        x, text = floats(self._sized(arguments[0])), ast.unparse(node)
        checks.check_finite(x, ast.unparse(node.args[0]), self.kept)
        given = Input(text, x, self.weights, self.state.setdefault(text, {}))
        return TRANSFORMS[name](given, *arguments[1:], **options)

    def _call_theirs(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """A function from the context, which gets copies."""
        options = {key: _exported(value) for key, value in options.items()}
        result = self.context[name](*map(_exported, arguments), **options)
        if np.ndim(result) == 2 and len(result) == self.count:
            columns = np.asarray(result, dtype=np.float64).T
            return Basis(columns, tuple(map(str, getattr(result, "columns", range(len(columns))))))
        if np.ndim(result) != 1 or len(result) != self.count:
            return result
        column = read_column(result, f"The result of {name}")
        if column.missing is not None:
            checks.refuse(column.missing, self.kept, f"The result of {name} is undefined")
        return column.values


_TAKE_LABELS = {"C", "I", "factor", "as.factor", "as.character", "relevel", "ifelse", "np.where"}


def _exported(value: Any) -> Any:
    value = value.values if isinstance(value, Factor) else value
    if isinstance(value, Labels):
        return value.to_objects()
    if isinstance(value, Basis):
        return value.columns.T
    return value.copy() if isinstance(value, np.ndarray) else value


def _compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.In | ast.NotIn):
        options = right if is_list_like(right) else [right]
        found = reduce(np.logical_or, (_compare(ast.Eq(), left, option) for option in options))
        return found if isinstance(op, ast.In) else ~found
    has_column = isinstance(left, Labels | np.ndarray) or isinstance(right, Labels | np.ndarray)
    if isinstance(op, ast.Eq | ast.NotEq) and has_column:
        equal = equal_rows(left, right)
        return equal if isinstance(op, ast.Eq) else ~equal
    compare = _OPERATORS[type(op)]
    if not isinstance(left, Labels) and not isinstance(right, Labels):
        return compare(floats(left), floats(right))
    if isinstance(left, Labels | np.ndarray) and isinstance(right, Labels | np.ndarray):
        return compare(_exported(left), _exported(right))
    if isinstance(right, Labels):
        return _compare_labels(lambda level, other: compare(other, level), right, left)
    return _compare_labels(compare, left, right)


def _compare_labels(compare: Callable[..., Any], labels: Labels, other: Any) -> Any:
    """Compares each level once."""
    levels: list[Any] = list(labels.levels)
    if all(isinstance(level, datetime.date) for level in levels):
        levels, other = [pd.Timestamp(level) for level in levels], pd.Timestamp(other)
    elif isinstance(other, str):  # alphabetical order is rarely what was meant
        raise TypeError("text has no order; use ==, != or in [...]")
    return np.array([compare(level, other) for level in levels], dtype=bool)[labels.codes]
