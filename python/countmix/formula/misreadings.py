"""Refuses expressions that could be evaluated, but not as R evaluates them."""

import ast
from collections.abc import Collection, Iterable, Mapping

from countmix.errors import FormulaError
from countmix.formula.evaluate import Scope
from countmix.formula.expression import Expression, reads_a_column
from countmix.formula.parse import RandomTerm
from countmix.tables.columns import Column
from countmix.tables.labels import Labels

_STRUCTURES = frozenset(  # the covariance structures of glmmTMB 1.1.14
    {"cs", "diag", "equalto", "exp", "gau", "hetar1", "homcs"}
    | {"homdiag", "homtoep", "mat", "ou", "propto", "rr", "toep", "us"}
)
_MAKE_FACTORS = frozenset({"C", "factor", "as.factor", "relevel", "cut"})


def check_as_written(
    expression: Expression, columns: Collection[str], context: Collection[str]
) -> None:
    """The checks that need only the names of the columns, and of the context's entries."""
    for node in expression.operations:
        match node:
            case ast.Call(ast.Name(name), [ast.BoolOp(ast.Or()), *_]) if name in _STRUCTURES:
                raise FormulaError(
                    f"{expression.text} is a covariance structure of glmmTMB, which is not "
                    "supported. Write (x | g) for correlated effects, (x || g) for independent "
                    "ones, ar1(time | g) for a series, or known(g, K) for a given covariance."
                )
            case ast.Call(ast.Name("s" | "ar1" | "bym" | "known" as name)) if name not in context:
                if node is not expression.tree:
                    raise FormulaError(
                        f"In {expression.text}, {name}(...) must be a term of its own."
                    )
            case ast.Call(ast.Name("ifelse"), [test, *_]) if "ifelse" not in context:
                if reads_a_column(node, columns) and not reads_a_column(test, columns):
                    raise FormulaError(
                        f"In {expression.text}, the condition of ifelse is one value, so R would "
                        "give every row the first row's result. Write the choice that you mean."
                    )
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
                calls = (side for side in (left, right) if isinstance(side, ast.Call))
                if any(ast.unparse(call.func) == "as.character" for call in calls):
                    raise FormulaError(
                        f"In {expression.text}, R would compare in alphabetical order. Compare "
                        "numbers, or use %in%."
                    )
            case ast.Compare(_, [*_, ast.In() | ast.NotIn()], [*_, values]):
                is_listed = isinstance(values, ast.List | ast.Tuple)
                if not is_listed and reads_a_column(values, columns):
                    raise FormulaError(
                        f"{expression.text} looks for a row's value among the other rows. List "
                        "the values, as in x %in% c(1, 2), or compare with ==."
                    )


def check_use_of_factors(expressions: Iterable[Expression], scope: Scope) -> None:
    """Where R would use a factor's codes, and not its labels. Plain text has no codes."""
    for expression in expressions:
        for node in expression.operations:
            match node:
                case ast.Call(ast.Name("ifelse")) if "ifelse" not in scope.context:
                    choices = [*node.args[1:], *(option.value for option in node.keywords)]
                    if factors := [each for each in choices if _is_factor(each, scope.columns)]:
                        name = ast.unparse(factors[0])
                        raise FormulaError(
                            f"In {expression.text}, R would choose the codes of the factor {name}. "
                            f"For its labels, write as.character({name})."
                        )
                case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
                    sides = (left, right)
                    of_columns = all(_column(side, scope.columns) for side in sides)
                    if of_columns and any(_is_factor(side, scope.columns) for side in sides):
                        raise FormulaError(
                            f"In {expression.text}, R would compare the order of a factor's "
                            "levels. Compute the comparison as a column."
                        )


def check_independent_effects(random: Iterable[RandomTerm], scope: Scope) -> None:
    """Contrasts only rename correlated effects, but decide which effects are independent."""
    for term in random:
        has_contrasts = len(term.effects) > 1  # (0 + f || g) has a column for every level
        if term.correlated or not has_contrasts:
            continue
        for expression in (each for effect in term.effects for each in effect):
            node = expression.tree
            match node:
                case ast.Call(ast.Name("C" | "factor" | "as.factor"), [inner], []):
                    node = inner
            if (column := _column(node, scope.columns)) and column.ordered:
                name = ast.unparse(node)
                raise FormulaError(
                    f"{name} is ordered, so before || R would give it polynomial contrasts. Say "
                    f"which you mean: C({name}, contr.poly) or C({name}, contr.treatment)."
                )


def _column(node: ast.expr, columns: Mapping[str, Column]) -> Column | None:
    return columns.get(node.id) if isinstance(node, ast.Name) else None


def _is_factor(node: ast.expr, columns: Mapping[str, Column]) -> bool:
    if column := _column(node, columns):
        return isinstance(column.values, Labels) and column.values.declared
    match node:
        case ast.Call(ast.Name("I"), [inner]):
            return _is_factor(inner, columns)
    return isinstance(node, ast.Call) and ast.unparse(node.func) in _MAKE_FACTORS
