"""Expands formulaic's syntax tree into terms, counting the work before it is done."""

from collections.abc import Iterable
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from countmix import limits
from countmix.errors import FormulaError

Term = tuple[str, ...]
"""The variables that it multiplies; none for the intercept."""
_Terms = dict[frozenset[str], Term]

_PARSERS = {flag: DefaultFormulaParser(include_intercept=flag) for flag in (False, True)}


def expand(words: list[str], shown: str, *, intercept: bool) -> list[Term]:
    """The terms of a right-hand side whose variables are plain words, main effects first."""
    try:
        tree = _PARSERS[intercept].get_ast(" ".join(words))
        terms = _Expansion().terms(tree)
    except (FormulaicError, RecursionError, AttributeError):  # the last from unbalanced brackets
        raise FormulaError(
            f"Cannot read the formula {shown[:200]!r}: an operator or a term is missing or "
            "misplaced. Arithmetic goes inside I(...), and names with spaces in `back quotes`."
        ) from None
    return sorted(terms.values(), key=len)


def _collect(terms: Iterable[Term]) -> _Terms:
    unique: _Terms = {}
    for term in terms:
        unique.setdefault(frozenset(term), term)
    return unique


class _Expansion:
    def __init__(self) -> None:
        self._products_left = 30 * limits.MAX_TERMS

    def terms(self, node: Any) -> _Terms:
        chain = []  # a + b + c + ... leans left, and may be too long for recursion
        while isinstance(node, ASTNode) and node.operator.arity == 2:
            node, symbol, right = next(iter(node.args)), node.operator.symbol, list(node.args)[1]
            chain.append((symbol, right))
        terms = self._operand(node)
        for symbol, right in reversed(chain):
            terms = self._apply(terms, symbol, right)
            if len(terms) > limits.MAX_TERMS:
                raise _too_many()
        return terms

    def _operand(self, node: Any) -> _Terms:
        if isinstance(node, ASTNode):
            return self.terms(next(iter(node.args))) if node.operator.symbol == "+" else {}
        if node.token == "1":
            return _collect([()])
        if not node.token.isidentifier():
            raise FormulaError(
                f"The number {node.token} is not a term. Arithmetic goes inside I(...), and a "
                "column with such a name in `back quotes`."
            )
        return _collect([(node.token,)])

    def _apply(self, left: _Terms, symbol: str, node: Any) -> _Terms:
        if symbol in ("**", "^"):
            return self._power(left, getattr(node, "token", ""))
        right = self.terms(node)
        if symbol == ":":
            return self._product(left, right)
        if symbol == "-":
            for key in right:
                left.pop(key, None)
            return left
        if symbol == "in":
            left, right = right, left
        if symbol == "*":
            right = _collect([*right.values(), *self._product(left, right).values()])
        elif symbol != "+":  # a / b is a + a:b
            parents = tuple(dict.fromkeys(name for term in left.values() for name in term))
            right = self._product(_collect([parents]), right)
        for key, term in right.items():
            left.setdefault(key, term)
        return left

    def _power(self, base: _Terms, exponent: str) -> _Terms:
        if not (exponent.isdecimal() and float(exponent) > 0):
            raise FormulaError("The power of a sum of terms must be a positive whole number.")
        terms = base
        for _ in range(int(min(float(exponent), len(base))) - 1):
            terms = self._product(terms, base)
        return terms

    def _product(self, left: _Terms, right: _Terms) -> _Terms:
        self._products_left -= len(left) * len(right)
        if self._products_left < 0:
            raise _too_many()
        terms = _collect(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())
        if max(map(len, terms), default=0) > limits.MAX_INTERACTION_ORDER:
            raise FormulaError(
                "The formula has an interaction of too many variables; the limit is "
                f"{limits.MAX_INTERACTION_ORDER}."
            )
        return terms


def _too_many() -> FormulaError:
    return FormulaError(
        f"The formula expands to too many terms; the limit is {limits.MAX_TERMS:,}."
    )
