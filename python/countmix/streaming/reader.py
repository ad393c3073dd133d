"""How a model reads a batch: the steps of preparing a sample, none of which learns from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from countmix.data.columns import is_single
from countmix.data.frames import Frame, no_column, refuse_expression
from countmix.data.labels import Labels, used_labels
from countmix.design import Encoding, Placement, Sample
from countmix.design.inputs import Inputs
from countmix.design.preparation import read_data_options, resolve
from countmix.design.random import cluster_labels
from countmix.design.sample import DataOptions, learn_sample
from countmix.design.selection import Selection, select_rows
from countmix.design.specification import Specification
from countmix.errors import DataError, FormulaError
from countmix.formula.evaluate import Scope
from countmix.formula.expression import Expression
from countmix.formula.parse import Term
from countmix.sources.batch import Batch


@dataclass(frozen=True, eq=False)
class Reader:
    specification: Specification
    arguments: Mapping[str, Any]
    options: DataOptions
    state: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """What the transforms have learnt from all the rows."""

    @classmethod
    def of(
        cls,
        formula: str,
        names: tuple[str, ...],
        *,
        family: str,
        zero_inflation: str | None = None,
        missing: str = "drop",
        context: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> Reader:
        """`arguments` are those among exposure, offset, freq_weights and cluster."""
        check_arguments(arguments, names)
        specification = resolve(formula, zero_inflation, names, arguments, context)
        if specification.formula.response is None:
            raise FormulaError('There are no counts to fit: write "y ~ ...".')
        return cls(specification, arguments, read_data_options(family, missing, arguments))

    @property
    def columns(self) -> list[str]:
        named = [value for value in self.arguments.values() if isinstance(value, str)]
        return list(dict.fromkeys([*self.specification.columns, *named]))

    @property
    def groups(self) -> list[Term]:
        """The formula's grouping factors."""
        by_text = {
            tuple(e.text for e in t.group): t.group for t in self.specification.formula.random
        }
        return list(by_text.values())

    @property
    def expressions(self) -> list[Expression]:
        response = self.specification.formula.response
        return [*self.specification.predictors, *([response] if response else [])]

    def inputs(self, batch: Batch) -> Inputs:
        return Inputs.read(Frame(batch.arrays()), self.specification.columns, self.arguments)

    def select(self, inputs: Inputs) -> Selection:
        family, missing = self.options.family, self.options.missing
        return select_rows(self.specification, inputs, family, missing, self.state, partial=True)

    @staticmethod
    def clusters(inputs: Inputs, scope: Scope) -> Labels | None:
        """The `cluster` argument."""
        column = inputs.arguments.get("cluster")
        return used_labels(column.at(scope.kept)) if column else None

    def learn(self, pilot: Batch) -> Sample:
        with pilot.naming_rows():
            return learn_sample(self.specification, self.inputs(pilot), self.options, self.state)

    def encode(self, encoding: Encoding, length: int, batch: Batch) -> Sample | None:
        """A part of `length` rows, with its own codes for clusters. None if it keeps no row."""
        with batch.naming_rows():
            inputs = self.inputs(batch)
            selection = self.select(inputs)
            scope = selection.scope
            if not scope.count:
                return None
            groupings = []
            for grouping in encoding.groupings:
                labels = cluster_labels(grouping.group, scope)
                own = replace(grouping, levels=labels.levels)
                groupings.append(own.build(encoding.random, scope, labels.narrow_codes()))
            clusters = self.clusters(inputs, scope)
            return Sample(
                # The pilot has each variable's extremes.
                design=encoding.fixed.build(scope, coded=True, vetted=True),
                zero_design=encoding.zero.build(scope, coded=False) if encoding.zero else None,
                offset=selection.offset,
                groupings=tuple(groupings),
                placement=Placement(length, batch.positions(scope.kept), None),
                y=selection.y,
                weights=scope.weights,
                clusters=None if clusters is None else clusters.narrow_codes(),
                row_effect=False,
                notes=(),
                encoding=encoding,
                unexposed=np.empty(0, dtype=np.intp),
                options=self.options,
                spare=None,
            )


def check_arguments(arguments: Mapping[str, Any], names: tuple[str, ...]) -> None:
    for argument, value in arguments.items():
        if not is_single(value):
            raise DataError(f"With data that are read in batches, {argument} must name a column.")
        if isinstance(value, str) and value not in names:
            refuse_expression(argument, value, names)
            raise DataError(no_column(value, names))
