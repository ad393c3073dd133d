"""A model's formulas, with each name in them resolved to a column, a constant or a function."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from pandas.api.types import is_list_like

from countmix.errors import FormulaError, correction
from countmix.formula.expression import Expression
from countmix.formula.functions import ALTERNATIVES, CONSTANTS, FUNCTIONS
from countmix.formula.misreadings import check_as_written
from countmix.formula.parse import Formula, RandomTerm, Term, parse, term_name
from countmix.formula.parts import INFLATED, PLAIN, Role, TypedModel
from countmix.formula.transforms import TRANSFORMS
from countmix.tables.frames import no_column
from countmix.tables.identity import spelling

Arrays = tuple[tuple[str, ...], tuple[str, ...]]
"""For a model from arrays: the names of the columns of X, and of the groupings."""
Reading = Callable[[str, tuple[str, ...]], Formula]
"""Parses a formula, given the columns that "." stands for."""


@dataclass(frozen=True, eq=False)
class Specification:
    typed: TypedModel
    dot: tuple[str, ...]
    """The columns that "." stands for."""
    arrays: Arrays | None
    formulas: Mapping[Role, Formula]
    """The parts that have a linear predictor. A dispersion that all rows share has none."""
    columns: tuple[str, ...]
    """The names that are read from the data."""
    context: Mapping[str, Any]
    """The entries of the user's context that the formulas use."""
    first_release: bool = False
    """The formulas were saved in format 1, and keep the meaning that they had then."""
    structure_inputs: Mapping[str, Any] = field(default_factory=dict)
    """The graphs and matrices of the context. Only a fit needs them, so they are not saved."""

    @classmethod
    def resolve(
        cls,
        typed: TypedModel,
        available: Collection[str],
        context: Mapping[str, Any],
        dot: tuple[str, ...] = (),
        arrays: Arrays | None = None,
        read: Reading | None = None,
    ) -> Specification:
        """Only a formula from format 1 is given another way to `read` it."""
        first_release, read = read is not None, read or partial(parse, context=context)
        text = typed.texts[Role.COUNT]
        formula = read(text, dot) if arrays is None else _array_formula(*arrays)
        formulas = {Role.COUNT: formula}
        for role in typed.other_roles:
            other = read(typed.texts[role], dot)
            if role is Role.ZERO and typed.wrapper == INFLATED and _is_bare(other, ()):
                typed = typed.without(role)  # "0" is glmmTMB's way to ask for none
            elif not (role is Role.DISPERSION and _is_bare(other, ((),))):
                formulas[role] = _other_part(other, role, typed.argument(role))
        if not first_release:
            _check_response_is_apart(formulas, typed)
        expressions = _predictors(formulas)
        expressions += [formula.response] if formula.response else []
        known, used = set(available), {}
        columns: dict[str, None] = {}
        for expression in expressions:
            if not first_release:
                check_as_written(expression, known, context)
            for name in expression.functions:
                if name in context:
                    used[name] = context[name]
                elif name not in FUNCTIONS and name not in TRANSFORMS:
                    raise _unknown_function(name, [*context, *FUNCTIONS, *TRANSFORMS])
            for name in expression.names:
                if name in known:
                    columns[name] = None
                elif name in context and not expression.is_column:
                    value = context[name]
                    used[name] = value if callable(value) else copy.copy(value)
                elif not _is_constant(name, expression):
                    raise _unknown_name(name, expression, available, context)
        structures = (t.structure for own in formulas.values() for t in own.random if t.structure)
        names = (name for structure in structures for name in structure.inputs.values())
        inputs = {name: context[name] for name in names if name in context}
        return cls(typed, dot, arrays, formulas, tuple(columns), used, first_release, inputs)

    @property
    def formula(self) -> Formula:
        """The count part's."""
        return self.formulas[Role.COUNT]

    @property
    def random(self) -> list[RandomTerm]:
        """The random terms of every part, the count part's first."""
        return [term for formula in self.formulas.values() for term in formula.random]

    @property
    def offsets(self) -> list[Expression]:
        """The offset terms of every part."""
        return [offset for formula in self.formulas.values() for offset in formula.offsets]

    @property
    def predictors(self) -> list[Expression]:
        """Every expression of every part but the response."""
        return _predictors(self.formulas)

    def keeping(self, roles: Collection[Role]) -> Specification:
        """The model with only these parts. The same columns are read, so the same rows are kept."""
        typed = self.typed
        for role in set(typed.texts).difference(roles):
            typed = typed.without(role)
        formulas = {role: formula for role, formula in self.formulas.items() if role in roles}
        return replace(self, typed=typed, formulas=formulas)

    def unwrapped(self) -> Specification:
        """The model whose zeros are the family's own."""
        kept = self.keeping((Role.COUNT, Role.DISPERSION))
        return replace(kept, typed=replace(kept.typed, wrapper=PLAIN))

    def with_constant_zero_inflation(self) -> Specification:
        texts = dict(sorted({**self.typed.texts, Role.ZERO: "1"}.items()))
        formulas = dict(sorted({**self.formulas, Role.ZERO: parse("1")}.items()))
        return replace(self, typed=TypedModel(texts, INFLATED), formulas=formulas)

    @cached_property
    def predictor_columns(self) -> list[str]:
        return self.columns_of(self.predictors)

    def named_labels(self, column: str) -> set[Hashable]:
        """The text in the expressions that read a column, as in C(f, levels=["EU", "NA"])."""
        named: list[Any] = []
        for expression in (e for e in self.predictors if column in e.names):
            nodes = ast.walk(expression.tree)
            named += [node.value for node in nodes if isinstance(node, ast.Constant)]
            for value in (self.context[n] for n in expression.names if n in self.context):
                named += list(value) if is_list_like(value) else [value]
        return {spelling(label) for label in named if isinstance(label, str)}

    def compared_labels(self, column: str) -> set[Hashable]:
        """The text that a column is compared with, as in I(f == "a")."""
        found: list[Any] = []
        for node in (n for e in self.predictors if column in e.names for n in ast.walk(e.tree)):
            if isinstance(node, ast.Compare) and any(
                isinstance(side, ast.Name) and side.id == column
                for side in (node.left, *node.comparators)
            ):
                found += [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
        return {spelling(label) for label in found if isinstance(label, str)}

    def columns_of(self, expressions: Iterable[Expression]) -> list[str]:
        names = {name for expression in expressions for name in expression.names}
        return [name for name in self.columns if name in names]


def _is_constant(name: str, expression: Expression) -> bool:
    """R's T and F count only as options: anywhere else they more likely mean a column."""
    if name not in ("T", "F"):
        return name in CONSTANTS and not expression.is_column
    options: list[ast.expr] = []
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.Call):
            options += [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            options += node.comparators
    words = (node for node in ast.walk(expression.tree) if isinstance(node, ast.Name))
    return all(word in options for word in words if word.id == name)


def _unknown_name(
    name: str, expression: Expression, available: Collection[str], context: Mapping[str, Any]
) -> FormulaError:
    hint = "" if expression.is_column else " Other values come from context={...}."
    if name in context:
        hint = " As a term, an entry of context must be an array with a value for each row."
    return FormulaError(no_column(name, available) + hint)


def _unknown_function(name: str, known: list[str]) -> FormulaError:
    if advice := ALTERNATIVES.get(name):
        return FormulaError(f"The function {name} is not allowed in a formula. {advice}")
    return FormulaError(
        f"The function {name} is not allowed in a formula.{correction(name, known)} Pass a "
        f"function of your own as context={{{name!r}: ...}}, or compute the term as a column."
    )


def _predictors(formulas: Mapping[Role, Formula]) -> list[Expression]:
    return [expression for formula in formulas.values() for expression in formula.predictors]


def _check_response_is_apart(formulas: Mapping[Role, Formula], typed: TypedModel) -> None:
    response = formulas[Role.COUNT].response
    for role in formulas.keys() - {Role.COUNT}:
        if response and any(e.text == response.text for e in formulas[role].predictors):
            raise FormulaError(
                f"The response {response.text} is also among the predictors of "
                f"{typed.argument(role)}."
            )


def _is_bare(formula: Formula, fixed: tuple[Term, ...]) -> bool:
    """Whether it has these fixed terms, and nothing else."""
    extras = formula.response or formula.random or formula.offsets or formula.has_dot
    return formula.fixed == fixed and not extras


def _other_part(formula: Formula, role: Role, argument: str) -> Formula:
    """Checks the formula of the zero part or the dispersion, and marks its random terms."""
    if formula.response or formula.has_dot:
        raise FormulaError(
            f'{argument} lists its terms, as in "1" or "x + f": it takes no response or ".".'
        )
    if not formula.fixed:
        raise FormulaError(f'{argument} needs an intercept or a predictor, as in "1" or "x + f".')
    if formula.random and role is Role.DISPERSION:
        raise FormulaError(
            "dispersion takes no random terms. For a dispersion at each level of a factor g, "
            'write dispersion="C(g)".'
        )
    for term in formula.random:
        if term.effects != ((),):
            group = term_name(term.group)
            raise FormulaError(
                f"{argument} takes random intercepts, but no random slopes. Write (1 | {group})."
            )
    return replace(formula, random=tuple(replace(term, role=role) for term in formula.random))


def _array_formula(columns: tuple[str, ...], groups: tuple[str, ...]) -> Formula:
    random = tuple(RandomTerm(((),), (Expression.column(name),), True) for name in groups)
    fixed = tuple((replace(Expression.column(name), as_given=True),) for name in columns)
    return Formula(None, fixed, (), random)
