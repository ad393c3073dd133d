"""The levels, or the mean and the range, of each column on which a model's mean depends."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from countmix.errors import DataError, suggestion
from countmix.formula.design import Encoding
from countmix.formula.design.variables import Categorical, Logical
from countmix.formula.expression import Expression
from countmix.model.fitted import Fitted
from countmix.model.margins import Covariate, Summary
from countmix.model.training import training_rows
from countmix.tables.arrays import Codes, Floats
from countmix.tables.checks import listing
from countmix.tables.columns import Values
from countmix.tables.labels import Labels, Levels, used_labels
from countmix.tables.matching import LevelIndex

KEEP_LEVELS = ("C", "I", "factor", "as.factor", "relevel")
ROUNDING = 1e-13
FIRST_ROWS = 1000  # which nearly always show that a column has over two values


def factor_column(expression: Expression) -> str | None:
    """f, for f itself and for a call that only says how to code it, such as C(f, Sum)."""
    node = expression.tree
    while isinstance(node, ast.Call) and ast.unparse(node.func) in KEEP_LEVELS and node.args:
        node = node.args[0]
    return node.id if isinstance(node, ast.Name) else None


def declared_factors(encoding: Encoding) -> dict[str, Categorical]:
    """The columns that the formulas use as factors, with their levels in the model's order."""
    found: dict[str, Categorical] = {}
    for layout in encoding.layouts:
        for text, variable in layout.variables.items():
            name = factor_column(layout.expressions[text])
            if name is not None and isinstance(variable, Categorical):
                found.setdefault(name, variable)
            elif name is not None and isinstance(variable, Logical):
                found.setdefault(name, Categorical((False, True)))
    return found


def column_named(encoding: Encoding, name: object) -> str:
    """The user's name for a predictor: its column's, or a term such as C(year)."""
    columns = encoding.variable_columns
    if not isinstance(name, str):
        raise TypeError(f"A predictor is named by text, not by a {type(name).__name__}.")
    if name in columns:
        return name
    for layout in encoding.layouts:
        if name in layout.expressions and (column := factor_column(layout.expressions[name])):
            return column
    problem = f"The model has no predictor {name!r}."
    if name in encoding.specification.predictor_columns:
        problem = f"{name!r} is in the model only as a grouping or an offset, not as a predictor."
    known = f" Its predictors are {listing(columns)}." if columns else ""
    raise DataError(problem + (suggestion(name, columns) or known))


def summaries(fitted: Fitted) -> Mapping[str, Summary]:
    """By column. A fit that was saved without them knows only its factors."""
    encoding = fitted.encoding
    factors = {name: factor.levels for name, factor in declared_factors(encoding).items()}
    if fitted.sample is None and fitted.source is None:
        return {**(fitted.saved_margins.summaries if fitted.saved_margins else {}), **factors}
    if "summaries" not in fitted.memo:
        names = [name for name in encoding.variable_columns if name not in factors]
        parts = training_rows(fitted).collect(fitted, partial(_tallies, names)) if names else []
        fitted.memo["summaries"] = {n: _summary([part[n] for part in parts]) for n in names}
    return {**fitted.memo["summaries"], **factors}


def as_column(levels: Sequence[Hashable], codes: Codes) -> Values:
    """The column that has these levels, as a table would hold it."""
    if all(isinstance(level, int | float) for level in levels):
        return np.array(levels)[codes]
    return Labels(codes, tuple(levels))


def level_codes(values: Values, levels: Levels, name: str) -> Codes:
    """The inverse of `as_column`."""
    return LevelIndex(levels, name).codes(used_labels(values))


class _Tally(NamedTuple):
    """Of one column in one part of the rows."""

    levels: Levels | None
    """None for more than two numbers."""
    is_numeric: bool = False
    weight: float = 0.0
    total: float = 0.0
    low: float = 0.0
    high: float = 0.0


def _tallies(names: list[str], fitted: Fitted) -> dict[str, _Tally]:
    sample = fitted.training
    return {name: _tally(sample.column(name), sample.likelihood_weights) for name in names}


def _tally(values: Values, weights: Floats | None) -> _Tally:
    if isinstance(values, Labels):
        return _Tally(used_labels(values).levels)
    low, high = values.min().item(), values.max().item()
    has_two = all(np.all((own == low) | (own == high)) for own in (values[:FIRST_ROWS], values))
    weight = len(values) if weights is None else weights.sum()
    total = values.sum(dtype=np.float64) if weights is None else values @ weights
    return _Tally((low, high) if has_two else None, True, weight, float(total), low, high)


def _summary(parts: Sequence[_Tally]) -> Summary:
    """A number with two values is a factor, as it is in emmeans: no row lies at its mean."""
    levels = tuple(dict.fromkeys(level for part in parts for level in part.levels or ()))
    if not parts[0].is_numeric:
        return levels
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    if len(levels) == 2 and all(part.levels for part in parts):
        return tuple(int(v) if type(v) is float and v.is_integer() else v for v in (low, high))
    mean = sum(part.total for part in parts) / sum(part.weight for part in parts)
    if abs(mean) < ROUNDING * (high - low):  # as that of a centred column is
        mean = 0.0
    return Covariate(float(np.clip(mean, low, high)), float(low), float(high))
