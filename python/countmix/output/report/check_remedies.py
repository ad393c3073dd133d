"""Changes to a call of `fit`, written as the Python that a user would type."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from countmix.diagnostics.checks.labelling import Labelling
from countmix.families import Family
from countmix.formula.expression import Expression
from countmix.formula.parse import term_name
from countmix.formula.parts import Role
from countmix.formula.structures import is_smooth, written_smooth
from countmix.model.fitted import Fitted

Changes = Mapping[str, str]
"""Arguments of `fit`, and the code for each."""


@dataclass(frozen=True)
class Advice:
    """The sentences "Refit with <changes><purpose>. <words>", either of which may be absent."""

    changes: Changes = field(default_factory=dict)
    purpose: str = ""
    words: str = ""

    @property
    def remedy(self) -> str:
        return ", ".join(f"{argument}={code}" for argument, code in self.changes.items())

    def __str__(self) -> str:
        refit = f"Refit with {self.remedy}{self.purpose}." if self.changes else ""
        return f"{refit} {self.words}".strip()


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def in_formula(column: str) -> str:
    return column if column.replace(".", "_").isidentifier() else f"`{column}`"


def written(labels: Labelling) -> str:
    return in_formula(labels.name) if labels.is_column else labels.name


def written_term(fitted: Fitted, term: str) -> str:
    """A term of any part, from its name among the coefficients."""
    for formula in fitted.encoding.specification.formulas.values():
        for variables in formula.fixed:
            if sorted(term.split(":")) == sorted(term_name(variables).split(":")):
                return ":".join(map(written_variable, variables))
    return term


def written_variable(expression: Expression) -> str:
    if is_smooth(expression):
        return written_smooth(expression)
    return in_formula(expression.text) if expression.is_column else expression.text


def with_term(fitted: Fitted, role: Role, term: str) -> Changes:
    """No changes for the count part of a model from arrays, which has no formula."""
    typed = fitted.encoding.specification.typed.texts.get(role, "1").strip()
    if role is not Role.COUNT:
        typed = typed.removeprefix("~").strip()
    return _with_formula(fitted, role, term if typed == "1" else f"{typed} + {term}")


def with_terms_replaced(fitted: Fitted, role: Role, replacements: Mapping[str, str]) -> Changes:
    """No changes unless each old term was typed by itself, outside any brackets."""
    text = fitted.encoding.specification.typed.texts[role]
    for old, new in replacements.items():
        for match in re.finditer(rf"(?:^|[~+])\s*({_spaced(old)})\s*(?=[-+]|$)", text):
            before, after = text[: match.start(1)], text[match.end(1) :]
            if before.count("(") == before.count(")"):
                text = before + new + after
                break
        else:
            return {}
    return _with_formula(fitted, role, text)


def with_family(fitted: Fitted, family: Family) -> Changes:
    """A random intercept for each row is the row effect, and has to go with it."""
    changes = {"family": quoted(family.name)}
    if fitted.options.nodes is not None and not fitted.encoding.groupings:
        changes["nodes"] = "None"  # they were the row effect's
    if (grouping := fitted.row_grouping) is None:
        return changes
    group = ":".join(map(written_variable, grouping.group))
    term = _spaced(f"(1 | {group})")
    formula = re.sub(rf"\s*\+\s*{term}|{term}\s*\+\s*", "", fitted.encoding.formula)
    if formula == fitted.encoding.formula:
        return changes
    return {**_with_formula(fitted, Role.COUNT, formula), **changes}


def _spaced(term: str) -> str:
    """A pattern for the term, however it was spaced."""
    return r"\s*".join(map(re.escape, "".join(term.split())))


def _with_formula(fitted: Fitted, role: Role, text: str) -> Changes:
    specification = fitted.encoding.specification
    if role is Role.COUNT and specification.arrays is not None:
        return {}
    return {specification.typed.argument(role): quoted(text)}
