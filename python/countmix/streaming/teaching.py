"""Teaches the formula's transforms from all the rows.

Each batch is boiled down to a few weighted values, from which a transform learns exactly what it
would from the rows. The transforms themselves are those that run in memory.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import eigh_tridiagonal

from countmix import limits
from countmix.errors import FormulaError
from countmix.formula.evaluate import Scope
from countmix.formula.expression import Expression, reads_a_column
from countmix.formula.pooling import pooled_terms
from countmix.formula.transforms import TRANSFORMS
from countmix.streaming.reader import Reader
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.partitions import Partitions
from countmix.tables import checks
from countmix.tables.arrays import Floats
from countmix.tables.columns import Column

Weighted = tuple[Floats, Floats]
"""Distinct values and their weights."""

_BY_MOMENTS = ("scale", "center", "standardize", "poly")


def learn_transforms(reader: Reader, batches: Partitions[Batch]) -> Reader:
    """One pass, and one more for each depth of transforms within transforms."""
    while calls := _ready_calls(reader):
        for call in calls:
            _check_options(call, reader)
        summaries = batches.map(partial(_summarise, reader, calls)).reduce(partial(_merge, calls))
        if summaries is None:
            break
        state = dict(reader.state)
        for call, (values, weights) in zip(calls, summaries, strict=True):
            name = ast.unparse(call.args[0])  # as a column's name it keeps the call's text
            columns, context = {name: Column(values, None)}, reader.specification.context
            own = ast.Call(call.func, [ast.Name(name), *call.args[1:]], call.keywords)
            Scope(columns, None, len(values), context, state, weights).value(Expression.of(own))
        reader = replace(reader, state=state)
    return reader


def check_own_functions(reader: Reader, pilot: Batch) -> None:
    """A function from the context sees one batch at a time, so it must work row by row."""
    if not reader.specification.context:
        return
    if pooled := pooled_terms(reader.expressions, reader.select(reader.inputs(pilot)).scope):
        raise FormulaError(
            f"{pooled[0]} gives a row a value that depends on the other rows, so it cannot be "
            "computed in batches. Compute it as a column."
        )


def _check_options(call: ast.Call, reader: Reader) -> None:
    """An option such as knots=quartiles(x) would see only the summary of x, and not its rows."""
    options = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    if any(reads_a_column(option, reader.specification.columns) for option in options):
        raise FormulaError(
            f"{ast.unparse(call)} computes an option from all the rows, which cannot be done in "
            "batches. Compute it first, and give its value."
        )


def _ready_calls(reader: Reader) -> list[ast.Call]:
    """The transforms that have not learnt yet, and contain none that has not."""

    def waiting(tree: ast.AST) -> Iterator[ast.Call]:
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and node.args and ast.unparse(node) not in reader.state:
                name = ast.unparse(node.func)
                if name in TRANSFORMS and name not in reader.specification.context:
                    yield node

    calls = (call for expression in reader.expressions for call in waiting(expression.tree))
    return list({ast.unparse(c): c for c in calls if len(list(waiting(c))) == 1}.values())


def _option(call: ast.Call, position: int, name: str) -> ast.expr | None:
    named = (keyword.value for keyword in call.keywords if keyword.arg == name)
    node = call.args[position] if position < len(call.args) else next(named, None)
    return None if isinstance(node, ast.Constant) and node.value is None else node


def _summarise(reader: Reader, calls: list[ast.Call], batch: Batch) -> list[Weighted] | None:
    with batch.naming_rows():
        scope = reader.select(reader.inputs(batch)).scope
        return [_summary(call, scope) for call in calls] if scope.count else None


def _summary(call: ast.Call, scope: Scope) -> Weighted:
    argument, name = Expression.of(call.args[0]), ast.unparse(call.func)
    x = np.asarray(checks.numbers(scope.column(argument), argument.text), dtype=np.float64)
    checks.check_finite(x, argument.text, scope.kept)
    weights = np.ones(len(x)) if scope.weights is None else scope.weights
    if name in _BY_MOMENTS:
        match _option(call, 1, "degree") if name == "poly" else None:
            case None:
                return _gauss_rule(x, weights, 2)
            case ast.Constant(int(degree)) if 1 <= degree <= limits.MAX_DEGREE:
                return _gauss_rule(x, weights, degree + 1)
        return _gauss_rule(x, weights, limits.MAX_DEGREE + 1)
    if name == "s" or _option(call, 1, "df") or (name != "bs" and _option(call, 5, "constraints")):
        return _tally(x, weights)
    return _tally(np.array([x.min(), x.max()]), np.ones(2))  # given knots need only the range


def _tally(x: Floats, weights: Floats) -> Weighted:
    values, codes = np.unique(x, return_inverse=True)
    return values, np.bincount(codes, weights).astype(np.float64)


def _gauss_rule(x: Floats, weights: Floats, size: int) -> Weighted:
    """`size` values with the first 2 size - 1 moments of x, by Lanczos and Golub-Welsch."""
    if len(np.unique(x[:1000])) <= size and len((tally := _tally(x, weights))[0]) <= size:
        return tally
    total = weights.sum()
    mean = x @ weights / total
    centred, before, current = x - mean, np.zeros(len(x)), np.sqrt(weights / total)
    diagonal, beside = [], [0.0]
    for _ in range(size):
        following = centred * current - beside[-1] * before
        diagonal.append(following @ current)
        following -= diagonal[-1] * current
        beside.append(float(np.linalg.norm(following)))
        before, current = current, following / (beside[-1] or 1)
    nodes, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside[1:-1]))
    return mean + nodes, total * vectors[0] ** 2


def _merge(calls: list[ast.Call], left: list[Weighted], right: list[Weighted]) -> list[Weighted]:
    merged = []
    for call, (x, u), (y, v) in zip(calls, left, right, strict=True):
        merged.append(_tally(np.concatenate([x, y]), np.concatenate([u, v])))
        too_many = len(merged[-1][0]) > limits.MAX_STREAMED_SPLINE_VALUES
        if too_many and ast.unparse(call.func) not in _BY_MOMENTS:
            raise FormulaError(
                f"{ast.unparse(call)} learns from every distinct value, and in batches the limit "
                f"is {limits.MAX_STREAMED_SPLINE_VALUES:,} of them. Round its column, or for a "
                "spline without a penalty give knots=[...] in place of df and constraints."
            )
    return merged
