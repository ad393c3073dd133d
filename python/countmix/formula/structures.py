"""How smooths, and random terms with correlated levels, are written in a formula."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate

from countmix.errors import FormulaError
from countmix.formula.expression import Expression

AR1, BYM, KNOWN = "ar1", "bym", "known"
OWN_TERMS = ("s", AR1, BYM, KNOWN)
USAGE = {
    AR1: "ar1(time) for one series, or ar1(time | g) for one in each level of g",
    BYM: 'bym(area, W), with context={"W": neighbours}',
    KNOWN: 'known(species, K), with context={"K": covariance}; or precision=P, levels=names',
}


@dataclass(frozen=True, eq=False)
class Structure:
    """What ties a random term's levels together."""

    kind: str
    name: str
    """Such as "ar1(time)"."""
    text: str
    """The term as it was written."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """For those of "matrix", "precision" and "levels" that were given, the name in the context."""


def misused(kind: str, text: str) -> FormulaError:
    return FormulaError(f"Cannot read {text[:200]}. Write {USAGE[kind]}.")


def split_at_bar(code: str) -> tuple[str, str | None]:
    """The two sides of the first bar outside any brackets."""
    depths = accumulate((c in "([{") - (c in ")]}") for c in code)
    for place, (character, depth) in enumerate(zip(code, depths, strict=True)):
        if character == "|" and depth == 0:
            return code[:place], code[place + 1 :]
    return code, None


def read_related(call: Expression, kind: str) -> tuple[Expression, Structure]:
    """For bym(...) and known(...): the variable that has the labels, and the structure."""
    tree = call.tree
    if not (isinstance(tree, ast.Call) and 1 <= len(tree.args) <= 2):
        raise misused(kind, call.text)
    given = dict(zip(["matrix"], tree.args[1:], strict=False))
    given |= {str(option.arg): option.value for option in tree.keywords}
    inputs = {role: node.id for role, node in given.items() if isinstance(node, ast.Name)}
    matrices = [{"matrix"}, {"precision"}] if kind == KNOWN else [{"matrix"}]
    if len(inputs) < len(given) or inputs.keys() - {"levels"} not in matrices:
        raise misused(kind, call.text)
    labels = Expression.of(tree.args[0])
    return labels, Structure(kind, f"{kind}({labels.text})", call.text, inputs)


def is_smooth(expression: Expression) -> bool:
    tree = expression.tree
    return isinstance(tree, ast.Call) and ast.unparse(tree.func) == "s" and len(tree.args) > 0


def read_smooth(call: Expression) -> tuple[Expression, Expression | None]:
    """The smooth under its short name, such as "s(x)", and the variable that it is `by`."""
    tree = call.tree
    assert isinstance(tree, ast.Call)
    by = next((Expression.of(own.value) for own in tree.keywords if own.arg == "by"), None)
    options = [own for own in tree.keywords if own.arg != "by"]
    if by is not None:
        options.append(ast.keyword("by", ast.Constant(by.text)))
    smooth = Expression.of(ast.Call(tree.func, tree.args, options))
    return replace(smooth, text=f"s({ast.unparse(tree.args[0])})"), by


def written_smooth(smooth: Expression) -> str:
    """With the options that its name leaves out. What it is `by` stands beside it in its term."""
    tree = smooth.tree
    assert isinstance(tree, ast.Call)
    options = [option for option in tree.keywords if option.arg != "by"]
    return ast.unparse(ast.Call(tree.func, tree.args, options))
