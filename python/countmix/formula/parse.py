"""Splits a formula into its response, fixed terms, offsets and random terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from countmix import limits
from countmix.errors import FormulaError
from countmix.formula.algebra import NO_COLUMNS, expand
from countmix.formula.expression import Expression, Quotes
from countmix.formula.parts import Role
from countmix.formula.structures import (
    AR1,
    OWN_TERMS,
    Structure,
    is_smooth,
    misused,
    read_related,
    read_smooth,
    split_at_bar,
)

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
    structure: Structure | None = None
    """What correlates its levels. The last variable in the `group` of a series is its time."""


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


def parse(
    text: str, dot: tuple[str, ...] = (), context: Mapping[str, Any] | None = None
) -> Formula:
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
    given = context if isinstance(context, Mapping) else {}
    return _parse(text, dot, tuple(name for name in OWN_TERMS if callable(given.get(name))))


@lru_cache(maxsize=256)
def _parse(text: str, dot: tuple[str, ...], shadowed: tuple[str, ...]) -> Formula:
    return Parser(text, dot, shadowed).formula()


class Parser:
    """Gives every variable, offset and random term a plain word, for the term algebra."""

    def __init__(self, text: str, dot: tuple[str, ...], shadowed: tuple[str, ...]) -> None:
        """`shadowed` has those of `OWN_TERMS` that name a function of the user's."""
        self._text, self._dot, self._quotes = text, dot, Quotes(text)
        self._shadowed = shadowed
        self._words: dict[str, str] = {}
        self._word_of_name: dict[str, str] = {}
        self._variables: dict[str, Expression] = {}
        self._offsets: dict[str, Expression] = {}
        self._random: dict[str, list[RandomTerm]] = {}
        self._smooths: dict[str, tuple[str, str | None]] = {}
        """For the word of each smooth, its text as written and the word that it is `by`."""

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
        terms = self._with_smooths_completed(terms)
        self._name_structures()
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
        if self._smooths.keys() & set(words):
            raise FormulaError("A smooth cannot be part of a random term. Write s(x, by=g).")
        if not left or not right or not all(w in usable or w.isdecimal() for w in left + right):
            raise FormulaError("A random term has effects, one bar and a grouping: (1 + x | g).")
        effects = tuple(map(self._term, self._expand(left, intercept=True)))
        groups = list(map(self._term, self._expand(right, intercept=False)))
        if not effects or not groups or () in groups:
            raise FormulaError("A random term needs an effect and a grouping column: (1 | g).")
        return self._add_random([RandomTerm(effects, g, words[bar] == "|") for g in groups])

    def _add_random(self, terms: list[RandomTerm]) -> str:
        word = f"random{len(self._random)}"
        self._random[word] = terms
        if sum(map(len, self._random.values())) > limits.MAX_RANDOM_EFFECTS:
            raise FormulaError(f"Too many random terms; the limit is {limits.MAX_RANDOM_EFFECTS}.")
        return word

    def _word(self, token: str) -> list[str]:
        if token == ".":
            words = [self._register(Expression.column(name)) for name in self._dot]
            return ["(", *" + ".join(words or [NO_COLUMNS]).split(), ")"]
        if token in _OPERATORS or re.fullmatch(r"[\d.]+", token):
            return [token]
        if (structured := self._structured_words(token)) is not None:
            return structured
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

    def _structured_words(self, token: str) -> list[str] | None:
        """None unless the token is a smooth, or a random term with correlated levels."""
        call = re.fullmatch(rf"({'|'.join(OWN_TERMS)})\((.*)\)", token, re.DOTALL)
        if call is None or call[1] in self._shadowed:
            return None
        if call[1] == AR1:
            group, structure = self._series(call[2], self._quotes.restore(token))
        elif call[1] != "s":
            labels, structure = read_related(self._variable(token), call[1])
            group = self._term((self._register(labels),))
        else:
            return self._smooth_words(self._variable(token))
        return [self._add_random([RandomTerm(((),), group, True, structure=structure)])]

    def _series(self, code: str, text: str) -> tuple[Term, Structure]:
        sides = []
        for side in split_at_bar(code):
            tokens = [] if side is None else list(self._tokens(side))
            if side is not None and (not tokens or {"|", "||"}.intersection(tokens)):
                raise misused(AR1, text)
            words = [word for token in tokens for word in self._word(token)]
            terms = (
                [term for term in self._expand(words, intercept=False) if term] if words else [()]
            )
            if len(terms) != 1 or not self._variables.keys() - self._smooths.keys() >= {*terms[0]}:
                raise misused(AR1, text)
            sides.append(self._term(terms[0]))
        time, series = sides
        if len(time) != 1 or time[0] in series:
            raise misused(AR1, text)
        return (*series, *time), Structure(AR1, f"ar1({time[0].text})", text)

    def _name_structures(self) -> None:
        """Where two would share a short name, each is named as it was written."""
        named = [(terms, own) for terms in self._random.values() if (own := terms[0].structure)]
        names, texts = ([getattr(own, key) for _, own in named] for key in ("name", "text"))
        for terms, own in named:
            if texts.count(own.text) > 1:
                raise FormulaError(f"{own.text} appears twice.")
            if names.count(own.name) > 1:
                terms[0] = replace(terms[0], structure=replace(own, name=own.text))

    def _smooth_words(self, call: Expression) -> list[str] | None:
        """s(x, by=f) is the interaction s(x):f, which has a curve for each column of f."""
        if not is_smooth(call):
            return None
        smooth, by = read_smooth(call)
        word = self._words.setdefault(smooth.meaning, f"v{len(self._words)}")
        self._variables.setdefault(word, smooth)
        by_word = None if by is None else self._register(by)
        self._smooths[word] = call.text, by_word
        return [word] if by_word is None else ["(", word, ":", by_word, ")"]

    def _with_smooths_completed(self, terms: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        """A curve has the mean 0, so what it is `by` needs a term too, unless it is a grouping."""
        if not self._smooths:
            return terms
        if any(len(self._smooths.keys() & set(term)) > 1 for term in terms):
            raise FormulaError("Smooths cannot interact with each other. Write s(x, by=z).")
        names = [self._variables[word].text for word in self._smooths]
        groups = [term.group for own in self._random.values() for term in own if not term.structure]
        for word, (text, by) in self._smooths.items():
            if names.count(self._variables[word].text) > 1:
                self._variables[word] = replace(self._variables[word], text=text)
            is_used = any(word in term for term in terms)
            if by and is_used and (by,) not in terms and self._term((by,)) not in groups:
                terms = sorted([*terms, (by,)], key=len)
        return terms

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
