"""The rows of a batch that a pilot needs, for an encoding learnt from it to be that of all rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import combinations, permutations

import numpy as np

from countmix import limits
from countmix.errors import FormulaError
from countmix.formula.design.inputs import Inputs
from countmix.formula.design.specification import Specification
from countmix.formula.design.variables import learn_variable
from countmix.formula.evaluate import Scope
from countmix.formula.values import Basis, Factor
from countmix.streaming.reader import variables
from countmix.tables import checks
from countmix.tables.arrays import Flags
from countmix.tables.labels import Labels

Witness = tuple[tuple[str, Hashable], int]
"""A variable's name and a fact about it, and a row that shows the fact."""


def level_witnesses(
    specification: Specification, scope: Scope, positive: Flags
) -> Iterator[Witness]:
    """Rows with and without a positive count, for each level of each factor."""
    first = int(np.argmax(positive))
    yield ("", bool(positive[first])), first
    for expression in variables(specification):
        if not isinstance(scope.value(expression), Labels | Factor):
            continue
        labels = scope.labels(expression)
        if len(labels.levels) > limits.MAX_COLUMNS:
            learn_variable(expression, scope)  # if it is really numbers, that is the thing to say
        check_levels(expression.text, len(labels.levels))
        rows = np.full(2 * len(labels.levels), -1)
        for count in (min(1000, scope.count), scope.count):  # the first rows often have them all
            rows[2 * labels.codes[:count].astype(np.intp) + positive[:count]] = np.arange(count)
            if rows.min() >= 0:
                break
        for cell, row in enumerate(rows.tolist()):
            if row >= 0:
                yield (expression.text, (labels.levels[cell // 2], cell % 2)), row


def grouping_witnesses(groupings: Mapping[str, Labels], count: int) -> Iterator[Witness]:
    """Two rows that one grouping puts together and another, or the rows themselves, tell apart."""
    if not groupings:
        return
    rows = np.arange(count)
    codes = [*(labels.codes for labels in groupings.values()), rows]
    for a, b in permutations(range(len(codes)), 2):
        member = np.empty(int(codes[a].max()) + 1, dtype=np.intp)
        member[codes[a]] = rows
        partners = member[codes[a]]
        row = int(np.argmax(codes[b] != codes[b][partners]))
        if codes[b][row] != codes[b][partners[row]]:
            yield ("", (a, b, 0)), row
            yield ("", (a, b, 1)), int(partners[row])


def extreme_rows(specification: Specification, inputs: Inputs, scope: Scope) -> Iterator[int]:
    """Those at the ends of each numeric variable, and those that tell whether an offset was logged
    and whether it repeats another."""
    for expression in variables(specification):
        value = scope.value(expression)
        if not isinstance(value, Labels | Factor):
            for column in value.columns if isinstance(value, Basis) else [value]:
                ends = [int(column.argmin()), int(column.argmax())]
                if not np.isfinite(column[ends]).all():
                    checks.check_finite(column, expression.text, scope.kept)
                yield from ends
    offsets = [scope.column(expression) for expression in specification.formula.offsets]
    if "offset" in inputs.arguments:
        offsets.append(inputs.arguments["offset"].at(scope.kept))
    parts = [np.asarray(offset, dtype=np.float64) for offset in offsets]
    for part in parts:
        yield from map(int, (part.argmin(), part.argmax(), np.argmax(part % 1)))
    if parts and "exposure" in inputs.arguments:
        parts.append(checks.log_exposure(inputs.arguments["exposure"].at(scope.kept), scope.kept))
    for first, second in combinations(parts, 2):
        yield int(np.argmax(abs(first - second)))


def check_levels(name: str, levels: int) -> None:
    if levels > limits.MAX_COLUMNS + 1:
        raise FormulaError(
            f"{name} has over {limits.MAX_COLUMNS:,} levels, the limit on a design's columns. A "
            "factor with so many can be the grouping of a random term, as in (1 | g)."
        )
