"""How a model reads a batch: the steps of preparing a sample, none of which learns from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from countmix.errors import DataError, FormulaError
from countmix.formula.design import Encoding, Placement, Sample
from countmix.formula.design.grouping import cluster_labels
from countmix.formula.design.inputs import Inputs
from countmix.formula.design.preparation import read_data_options, resolve, split_ways
from countmix.formula.design.sample import DataOptions, copy_columns, learn_sample
from countmix.formula.design.selection import Selection, select_rows
from countmix.formula.design.specification import Specification
from countmix.formula.evaluate import Scope
from countmix.formula.expression import Expression
from countmix.formula.parse import Term
from countmix.formula.parts import TypedModel
from countmix.streaming.sources.batch import Batch
from countmix.streaming.sources.partitions import Source
from countmix.tables.columns import is_single
from countmix.tables.frames import Frame
from countmix.tables.labels import Labels, used_labels


@dataclass(frozen=True, eq=False)
class Reader:
    specification: Specification
    arguments: Mapping[str, Any]
    options: DataOptions
    stored_names: Mapping[str, str]
    """For each column that is read, the source's own spelling of its name."""
    folder_factors: tuple[str, ...]
    """The numbers in folders' names that the formula has as bare variables, which are factors."""
    state: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """What the transforms have learnt from all the rows."""

    @classmethod
    def of(
        cls,
        formula: str,
        source: Source,
        *,
        family: str,
        zero_inflation: str | None = None,
        hurdle: str | None = None,
        truncated: bool = False,
        dispersion: str | None = None,
        missing: str = "drop",
        context: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> Reader:
        """`arguments` are those among exposure, offset, freq_weights, weights and cluster."""
        header = source.header()
        arguments["cluster"], second = split_ways(arguments.get("cluster"), header)
        if second is not None:
            raise DataError(
                "Two-way clustering cannot be done in batches, since no batch holds whole clusters "
                "of both kinds. Cluster one way, or load the data into memory."
            )
        check_arguments(arguments, header)
        typed = TypedModel.read(formula, zero_inflation, hurdle, truncated, dispersion)
        specification = resolve(typed, header, arguments, context)
        if specification.formula.response is None:
            raise FormulaError('There are no counts to fit: write "y ~ ...".')
        if linked := [term.structure for term in specification.random if term.structure]:
            raise FormulaError(
                f"{linked[0].text} ties its levels together, so it cannot be fitted in batches. "
                "Load the data into memory."
            )
        named = [value for value in arguments.values() if isinstance(value, str)]
        stored = stored_names(header, [*specification.columns, *named])
        bare = [stored[e.names[0]] for e in variables(specification) if e.is_column]
        factors = tuple(name for name in bare if name in source.folder_numbers)
        options = read_data_options(specification, family, missing, arguments)
        return cls(specification, arguments, options, stored, factors)

    @property
    def columns(self) -> list[str]:
        """As the source spells them."""
        return list(dict.fromkeys(self.stored_names.values()))

    @property
    def groups(self) -> list[Term]:
        """The grouping factors of every part."""
        by_text = {tuple(e.text for e in t.group): t.group for t in self.specification.random}
        return list(by_text.values())

    @property
    def expressions(self) -> list[Expression]:
        response = self.specification.formula.response
        return [*self.specification.predictors, *([response] if response else [])]

    def with_mean_weight(self, mean: float) -> Reader:
        return replace(self, options=replace(self.options, mean_weight=mean))

    def inputs(self, batch: Batch) -> Inputs:
        frame = Frame(batch.with_factors(self.folder_factors).arrays())
        return Inputs.read(frame, self.specification.columns, self.arguments)

    def select(self, inputs: Inputs) -> Selection:
        support, missing = self.options.support, self.options.missing
        return select_rows(self.specification, inputs, support, missing, self.state, partial=True)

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
            by_row = encoding.row_grouping
            row_codes = cluster_labels(by_row.group, scope).narrow_codes() if by_row else None
            clusters = self.clusters(inputs, scope)
            return Sample(
                # The pilot has each variable's extremes.
                parts=encoding.build_parts(scope, selection.offset, vetted=True),
                groupings=tuple(groupings),
                placement=Placement(length, batch.positions(scope.kept), None),
                y=selection.y,
                weights=scope.weights,
                clusters=None if clusters is None else clusters.narrow_codes(),
                row_codes=row_codes,
                copies=copy_columns(encoding, scope),
                sampling_weights=self.options.scaled(selection.sampling_weights),
                notes=(),
                encoding=encoding,
                unexposed=np.empty(0, dtype=np.intp),
                options=self.options,
                spare=None,
            )


def variables(specification: Specification) -> list[Expression]:
    """What the columns of the designs are made from, without offsets and groupings."""
    terms = [term for formula in specification.formulas.values() for term in formula.fixed]
    terms += [term for random in specification.random for term in random.effects]
    return list({e.text: e for term in terms for e in term}.values())


def stored_names(header: Frame, wanted: Iterable[str]) -> dict[str, str]:
    """The source's own spelling of each of these columns that it has."""
    return {name: header.source(name).name for name in wanted if name in header}


def check_arguments(arguments: Mapping[str, Any], header: Frame) -> None:
    for argument, value in arguments.items():
        if not is_single(value):
            raise DataError(f"With data that are read in batches, {argument} must name a column.")
        if isinstance(value, str):
            header.argument(value, argument)  # which refuses a name that is not there
