"""Splits a formula into its response, fixed terms, offsets and random terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from countmix import limits
from countmix.errors import FormulaError
from countmix.formula.algebra import NO_COLUMNS, expand
from countmix.formula.expression import Expression, Quotes
from countmix.formula.parts import Role

Term = tuple[Expression, ...]
"""The variables that it multiplies; none for the intercept."""

_OPERATORS = {"+", "-", "*", "/", ":", "**", "^", "%in%", "(", ")"}


@dataclass(frozen=True, eq=False)
class RandomTerm:
    effects: tuple[Term, ...]
    group: Term
    correlated: bool
    role: Role = Role.COUNT
    """The part whose predictor it adds to."""


@dataclass(frozen=True, eq=False)
class Formula:
    response: Expression | None
    fixed: tuple[Term, ...]
    offsets: tuple[Expression, ...] = ()
    random: tuple[RandomTerm, ...] = ()
    has_dot: bool = False
    has_tilde: bool = True
    written: tuple[Expression, ...] = ()
    """Every variable on the right, also those that are only subtracted."""

    @cached_property
    def predictors(self) -> tuple[Expression, ...]:
        """Every expression but the response."""
        terms = [*self.fixed, self.offsets]
        for random in self.random:
            terms += [*random.effects, random.group]
        return tuple(dict.fromkeys(expression for term in terms for expression in term))


def term_name(term: Term) -> str:
    return ":".join(expression.text for expression in term) or "Intercept"


def parse(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """`dot` lists the columns that "." stands for."""
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text, such as "y ~ x", not {type(text).__name__}.')
    if len(text) > limits.MAX_FORMULA_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters; the limit is {limits.MAX_FORMULA_LENGTH:,}."
        )
    if re.search(r"stats::offset\s*\(", text):
        raise FormulaError(
            "R takes stats::offset(...) for a predictor, and estimates its coefficient. For an "
            "offset, write offset(...)."
        )
    return _parse(text, dot)


@lru_cache(maxsize=256)
def _parse(text: str, dot: tuple[str, ...]) -> Formula:
    return Parser(text, dot).formula()


class Parser:
    """Gives every variable, offset and random term a plain word, for the term algebra."""

    def __init__(self, text: str, dot: tuple[str, ...]) -> None:
        self._text, self._dot, self._quotes = text, dot, Quotes(text)
        self._words: dict[str, str] = {}
        self._word_of_name: dict[str, str] = {}
        self._variables: dict[str, Expression] = {}
        self._offsets: dict[str, Expression] = {}
        self._random: dict[str, list[RandomTerm]] = {}

    def formula(self) -> Formula:
        masked = self._quotes.masked
        depths = list(accumulate((c in "([{") - (c in ")]}") for c in masked))
        if min(depths, default=0) < 0 or (depths and depths[-1]):
            raise FormulaError(f"The brackets of {self._text[:200]!r} do not match.")
        if max(depths, default=0) > limits.MAX_NESTING:
            raise FormulaError(
                f"Brackets are nested too deeply; the limit is {limits.MAX_NESTING}."
            )
        tilde = next((i for i, c in enumerate(masked) if c == "~" and not depths[i]), -1)
        left, tokens = masked[: max(tilde, 0)].strip(), list(self._tokens(masked[tilde + 1 :]))
        if not tokens:
            raise FormulaError('The formula has no terms. For an intercept alone, write "y ~ 1".')
        terms = self._expand(self._without_random(tokens), intercept=True)
        apart = self._offsets.keys() | self._random.keys()
        if not apart <= {t[0] for t in terms if len(t) == 1} or any(
            len(term) > 1 and apart.intersection(term) for term in terms
        ):
            raise FormulaError("Offsets and random terms can only be added to a formula, with +.")
        fixed = tuple(self._term(term) for term in terms if not apart.intersection(term))
        response = self._variable(left) if left else None
        if response and any(e.text == response.text for term in fixed for e in term):
            raise FormulaError(f"The response {response.text} is also among the predictors.")
        random = tuple(term for terms in self._random.values() for term in terms)
        offsets = tuple(self._offsets.values())
        written = (*self._variables.values(), *offsets)
        return Formula(response, fixed, offsets, random, "." in tokens, tilde >= 0, written)

    def _expand(self, words: list[str], *, intercept: bool) -> list[tuple[str, ...]]:
        return expand(words, self._text, intercept=intercept)

    def _tokens(self, code: str) -> Iterator[str]:
        try:
            tokens = list(tokenize(re.sub(r"(?<=\w)\s+\(", "(", code)))
        except FormulaicError:
            raise FormulaError(f"The brackets or % signs of {self._text!r} do not match.") from None
        for token in tokens:
            if token.kind is not Token.Kind.OPERATOR:
                braced = token.kind is Token.Kind.PYTHON and token.token.strip() in _OPERATORS
                yield "{}" if braced else token.token
            elif token.token == "in":
                yield "%in%"
            else:
                for symbol in re.findall(r"\|\||\*\*|.", token.token):
                    if symbol not in _OPERATORS and symbol not in ("|", "||"):
                        raise FormulaError(
                            f"{symbol!r} is out of place in {self._text[:200]!r}. Arithmetic and "
                            "comparisons go inside I(...), and unusual names in `back quotes`."
                        )
                    yield symbol

    def _without_random(self, tokens: list[str]) -> list[str]:
        """The words of the right-hand side, with one word for each (effects | group)."""
        words: list[str] = []
        opened: list[int] = []
        for token in tokens:
            if token in ("**", "^") and words and words[-1] in self._variables:
                name = self._variables[words[-1]].text
                raise FormulaError(
                    f"In a formula {name}{token}2 is just {name}. For its square, write "
                    f"I({name}{token}2) or poly({name}, 2)."
                )
            words += [token] if token in ("|", "||") else self._word(token)
            if token == "(":
                opened.append(len(words) - 1)
            elif token == ")" and opened:
                start = opened.pop()
                inner = words[start + 1 : -1]
                if bars := [i for i, word in enumerate(inner) if word in ("|", "||")]:
                    words[start:] = [self._random_word(inner, bars[0])]
        if "|" in words or "||" in words:
            raise FormulaError(
                "A random term needs brackets, as in y ~ x + (1 | g). For a model of the zeros, "
                "use zero_inflation= or hurdle=."
            )
        return words

    def _random_word(self, words: list[str], bar: int) -> str:
        left, right = words[:bar], words[bar + 1 :]
        usable = {*self._variables, *_OPERATORS, NO_COLUMNS}
        if not left or not right or not all(w in usable or w.isdecimal() for w in left + right):
            raise FormulaError("A random term has effects, one bar and a grouping: (1 + x | g).")
        effects = tuple(map(self._term, self._expand(left, intercept=True)))
        groups = list(map(self._term, self._expand(right, intercept=False)))
        if not effects or not groups or () in groups:
            raise FormulaError("A random term needs an effect and a grouping column: (1 | g).")
        word = f"random{len(self._random)}"
        self._random[word] = [RandomTerm(effects, group, words[bar] == "|") for group in groups]
        if sum(map(len, self._random.values())) > limits.MAX_RANDOM_EFFECTS:
            raise FormulaError(f"Too many random terms; the limit is {limits.MAX_RANDOM_EFFECTS}.")
        return word

    def _word(self, token: str) -> list[str]:
        if token == ".":
            words = [self._register(Expression.column(name)) for name in self._dot]
            return ["(", *" + ".join(words or [NO_COLUMNS]).split(), ")"]
        if token in _OPERATORS or re.fullmatch(r"[\d.]+", token):
            return [token]
        expression = self._variable(token)
        match expression.tree:
            case ast.Call(ast.Name("offset")):
                word = f"offset{len(self._offsets)}"
                if any(other.text == expression.text for other in self._offsets.values()):
                    raise FormulaError(f"{expression.text} appears twice.")
                self._offsets[word] = expression
                return [word]
        if "offset" in expression.functions:
            raise FormulaError(f"In {expression.text}, offset(...) must be a term of its own.")
        return [self._register(expression)]

    def _variable(self, code: str) -> Expression:
        is_word = re.fullmatch(r"[\w.]+", code)
        return self._quotes.name(code) if is_word else self._quotes.expression(code)

    def _identity(self, expression: Expression) -> str:
        """What two variables share if they are one."""
        return expression.meaning

    def _register(self, expression: Expression) -> str:
        word = self._words.setdefault(self._identity(expression), f"v{len(self._words)}")
        self._variables.setdefault(word, expression)
        if self._word_of_name.setdefault(expression.text, word) != word:
            raise FormulaError(
                f"Two different terms would both be named {expression.text}. Compute one as a "
                "column."
            )
        return word

    def _term(self, words: tuple[str, ...]) -> Term:
        return tuple(self._variables[word] for word in words)
