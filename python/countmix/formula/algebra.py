"""Expands the operators of a formula into terms, as R's `terms` does.

From the tightest to the loosest, the operators are `^`, a sign, `:`, `%in%`, `*` and `/`, and `+`
and `-`. The intercept is not a term that they act on: the last 0 or 1 decides it, in any bracket.
"""

from collections import deque
from collections.abc import Iterable

from countmix import limits
from countmix.errors import FormulaError

Term = tuple[str, ...]
"""The variables that it multiplies; none for the intercept."""
Terms = dict[frozenset[str], Term]
"""In their order, keyed so that a:b and b:a are one term."""

NO_COLUMNS = "no_columns"
"""The word for a "." that stands for nothing."""

_PRODUCTS_PER_TERM = 30  # a power forms each of its terms several times


def expand(words: list[str], shown: str, *, intercept: bool) -> list[Term]:
    """The terms of a right-hand side whose variables are plain words, main effects first."""
    reader = _Reader(words, shown, intercept)
    terms = sorted(reader.whole().values(), key=len)
    return [(), *terms] if reader.intercept else terms


def collect(terms: Iterable[Term]) -> Terms:
    unique: Terms = {}
    for term in terms:
        unique.setdefault(frozenset(term), term)
    return unique


class Algebra:
    """The operations on sets of terms. It counts the work before it is done."""

    def __init__(self) -> None:
        self._products_left = _PRODUCTS_PER_TERM * limits.MAX_TERMS

    def add(self, left: Terms, right: Terms) -> Terms:
        """a + b. It changes `left`, so that a long sum takes linear time."""
        for key, term in right.items():
            left.setdefault(key, term)
        if len(left) > limits.MAX_TERMS:
            raise _too_many()
        return left

    def remove(self, left: Terms, right: Terms) -> Terms:
        """a - b. It changes `left`."""
        for key in right:
            left.pop(key, None)
        return left

    def interact(self, left: Terms, right: Terms) -> Terms:
        """a:b, each term of one side with each of the other."""
        self._products_left -= len(left) * len(right)
        if self._products_left < 0:
            raise _too_many()
        terms = collect(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())
        if max(map(len, terms), default=0) > limits.MAX_INTERACTION_ORDER:
            raise FormulaError(
                "The formula has an interaction of too many variables; the limit is "
                f"{limits.MAX_INTERACTION_ORDER}."
            )
        return self.add({}, terms)

    def cross(self, left: Terms, right: Terms) -> Terms:
        """a * b, which is a + b + a:b."""
        products = self.interact(left, right)
        return self.add(self.add(left, right), products)

    def within(self, left: Terms, right: Terms) -> Terms:
        """a %in% b, each term of a with all the variables of b."""
        return self.interact(left, _as_one_term(right))

    def nest(self, left: Terms, right: Terms) -> Terms:
        """a / b, which is a + b %in% a."""
        return self.add(left, self.interact(_as_one_term(left), right))

    def power(self, base: Terms, exponent: str) -> Terms:
        """(a + b + c)^2, the interactions up to that order."""
        if not (exponent.isdecimal() and float(exponent) > 0):
            raise FormulaError("The power of a sum of terms must be a positive whole number.")
        terms = base
        for _ in range(int(min(float(exponent), len(base))) - 1):
            terms = self.interact(terms, base)
        return terms


class _Reader:
    """Recursive descent, with a method for each level of precedence."""

    def __init__(self, words: list[str], shown: str, intercept: bool) -> None:
        self.intercept = intercept
        self._words, self._shown = deque(words), shown[:200]
        self._algebra = Algebra()
        self._subtracting = False
        self._added_intercepts = 0

    def whole(self) -> Terms:
        terms = self._sum()
        if self._words:
            raise self._misplaced()
        return terms

    def _take(self, *symbols: str) -> str | None:
        """Consumes the next word, if it is one of these."""
        return self._words.popleft() if self._words and self._words[0] in symbols else None

    def _next(self) -> str:
        if not self._words:
            raise self._misplaced()
        return self._words.popleft()

    def _sum(self) -> Terms:
        terms = self._product()
        while symbol := self._take("+", "-"):
            if symbol == "+":
                terms = self._algebra.add(terms, self._product())
            else:
                self._subtracting = not self._subtracting
                terms = self._algebra.remove(terms, self._product())
                self._subtracting = not self._subtracting
        return terms

    def _product(self) -> Terms:
        terms = self._within()
        while symbol := self._take("*", "/"):
            operation = self._algebra.cross if symbol == "*" else self._algebra.nest
            terms = operation(self._with_variables(terms, symbol), self._within())
        return terms

    def _within(self) -> Terms:
        terms = self._interaction()
        while self._take("%in%"):
            terms = self._algebra.within(self._with_variables(terms, "%in%"), self._interaction())
        return terms

    def _interaction(self) -> Terms:
        intercepts_before = self._added_intercepts
        terms = self._signed()
        while self._take(":"):
            right = self._with_variables(self._signed(), ":")
            terms = self._algebra.interact(self._with_variables(terms, ":"), right)
            if self._added_intercepts > intercepts_before:
                raise FormulaError(
                    f"{self._shown!r} has an intercept inside an interaction, as in (1 + a):b, "
                    "which R takes for a:b alone. Write a:b, or b + a:b."
                )
        return terms

    def _signed(self) -> Terms:
        negative = False
        while sign := self._take("+", "-"):
            negative ^= sign == "-"
        self._subtracting ^= negative
        terms = self._power()
        self._subtracting ^= negative
        if negative and terms:
            raise FormulaError(
                f"{self._shown!r} has a minus sign with no terms before it, which removes "
                "nothing. Write a + b - b to remove a term, or I(-b) to change its sign."
            )
        return terms

    def _power(self) -> Terms:
        terms = self._operand()
        return self._algebra.power(terms, self._next()) if self._take("^", "**") else terms

    def _operand(self) -> Terms:
        word = self._next()
        if word == "(":
            terms = self._sum()
            if not self._take(")"):
                raise self._misplaced()
            return terms
        if word in ("0", "1"):
            self.intercept = (word == "1") != self._subtracting
            self._added_intercepts += self.intercept
            return {}
        if word == NO_COLUMNS:
            return {}
        if word.isidentifier():
            return collect([(word,)])
        if word[0].isdecimal() or word[0] == ".":
            raise FormulaError(
                f"The number {word} is not a term. Arithmetic goes inside I(...), and a column "
                "with such a name in `back quotes`."
            )
        raise self._misplaced()

    def _with_variables(self, operand: Terms, symbol: str) -> Terms:
        """R drops the other operand too, so that 1 * x loses x."""
        if not operand:
            raise FormulaError(
                f"In {self._shown!r}, one side of {symbol} has no variable. Add 0 or 1 as a term "
                "of its own."
            )
        return operand

    def _misplaced(self) -> FormulaError:
        return FormulaError(
            f"Cannot read the formula {self._shown!r}: an operator or a term is missing or "
            "misplaced. Arithmetic goes inside I(...), and names with spaces in `back quotes`."
        )


def _as_one_term(terms: Terms) -> Terms:
    return collect([tuple(dict.fromkeys(name for term in terms.values() for name in term))])


def _too_many() -> FormulaError:
    return FormulaError(
        f"The formula expands to too many terms; the limit is {limits.MAX_TERMS:,}."
    )
