"""One variable of a formula, such as `log(dose + 10)`, as a syntax tree of allowed nodes."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from countmix import limits
from countmix.errors import FormulaError

_ALLOWED = (
    *(ast.Name, ast.Constant, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Dict, ast.Load),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    ast.MatMult,  # stands for %in%
    *(ast.UnaryOp, ast.unaryop, ast.BoolOp, ast.boolop),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_KEYWORDS = frozenset(keyword.kwlist) - {"True", "False", "None", "and", "or", "not", "in"}
_QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
_NAME = re.compile(r"(?<![\w.)\]])\.?[^\W\d][\w.]*")
_STAND_IN = re.compile(r"_countmix_(\d+)_")
_R_PACKAGE = re.compile(r"(?<![\w.])(?:base|splines|stats)::")
_TYPESET = str.maketrans("\u2212\u2013\u223c\u02dc\u2217", "--~~*")  # as copied from a paper
_R_OPERATORS = (("^", "**"), ("%%", "%"), ("%/%", "//"), ("&&", "&"), ("||", "|"))


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    """As it appears in the names of coefficients."""
    tree: ast.expr
    names: tuple[str, ...]
    """The columns and constants that it reads."""
    functions: tuple[str, ...] = ()
    as_given: bool = False
    """It is a column of a design matrix, and so stays one column even if it is logical."""

    @classmethod
    def column(cls, name: str) -> Expression:
        return cls(name, ast.Name(name, ast.Load()), (name,))

    @classmethod
    def of(cls, tree: ast.expr, text: str | None = None) -> Expression:
        nodes = list(ast.walk(tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        words = [node for node in nodes if isinstance(node, ast.Name)]
        names = tuple(dict.fromkeys(word.id for word in words if word not in called))
        functions = tuple(word.id for word in words if word in called)
        return cls(text or ast.unparse(tree), tree, names, functions)

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name)

    @cached_property
    def operations(self) -> tuple[ast.Call | ast.Compare, ...]:
        """Its calls and comparisons, at any depth."""
        nodes = ast.walk(self.tree)
        return tuple(node for node in nodes if isinstance(node, ast.Call | ast.Compare))

    @property
    def meaning(self) -> str:
        """The same for two spellings of one variable, such as log(`x`) and log(x)."""
        return ast.dump(self.tree)


def reads_a_column(tree: ast.expr, columns: Collection[str]) -> bool:
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return any(name.id in columns and name not in called for name in names)


class Quotes:
    """Swaps quoted text and awkward names for plain words, so that no parser trips over them."""

    def __init__(self, formula: str) -> None:
        if _STAND_IN.search(formula):
            raise FormulaError("Names such as _countmix_0_ are reserved. Rename the column.")
        self._originals: list[str] = []
        self.masked = _QUOTED.sub(lambda match: self._hide(match[0]), formula)
        self.masked = _R_PACKAGE.sub("", self.masked).translate(_TYPESET)
        if curly := re.search("[\u2018\u2019\u201c\u201d]", self.masked):
            raise FormulaError(f"The formula has the curly quote {curly[0]}. Use ' in its place.")
        if stray := re.search("[`'\"]", self.masked):
            raise FormulaError(f"The formula has a quote {stray[0]} that is never closed.")

    def _hide(self, text: str) -> str:
        self._originals.append(text)
        return f"_countmix_{len(self._originals) - 1}_"

    def restore(self, text: str) -> str:
        return _STAND_IN.sub(lambda match: self._originals[int(match[1])], text)

    def name(self, word: str) -> Expression:
        """A term that is a single word."""
        name = self.restore(word)
        if name[0] in "'\"":
            raise FormulaError(f"Write the column {name} in back quotes: `{name[1:-1]}`.")
        return Expression.column(name.strip("`"))

    def expression(self, code: str) -> Expression:
        """Python's `in` binds as loosely as a comparison, and R's %in% more tightly than `*`."""
        shown = self.restore(code).strip()
        if "@" in code:
            raise _not_allowed(shown)
        loose = self._expression(code.replace("%in%", " in "), shown)
        if "%in%" not in code:
            return loose
        tight = self._expression(code.replace("%in%", "@"), shown)
        # Where the two agree, the loose reading has a name without needless brackets.
        return loose if loose.meaning == tight.meaning else tight

    def _expression(self, code: str, shown: str) -> Expression:
        code = _NAME.sub(lambda match: self._pythonic(match[0]), " ".join(code.split()))
        tighter: tuple[type[ast.operator], ...] = (ast.MatMult,)
        if "%%" in code or "%/%" in code:
            tighter += (ast.Mod, ast.FloorDiv)
        for theirs, ours in _R_OPERATORS:
            code = code.replace(theirs, ours)
        code = re.sub("!(?!=)", " not ", code)
        try:
            # & and | bind more loosely than comparisons, as in R.
            worded = code.replace("&", " and ").replace("|", " or ")
            tree = self._parse(worded)
            _check(tree, shown)
            written = self._parse(worded if re.search(r"[&|]\s*not\b", code) else code)
            tree, written = (_with_r_precedence(each, tighter) for each in (tree, written))
            text = ast.unparse(self._unmask(written))
            tree = _Columns().visit(self._unmask(tree))
        except (SyntaxError, RecursionError, MemoryError, ValueError) as error:
            if isinstance(error, FormulaError):
                raise
            raise FormulaError(
                f"{shown[:200]} is not an expression that a formula allows."
            ) from None
        return Expression.of(tree, text)

    def _pythonic(self, name: str) -> str:
        """Hides the names that Python would split (a.b), refuse (yield) or normalise (µ)."""
        if "." in name or name in _KEYWORDS or not name.isascii():
            return self._hide(self.restore(name))
        return name

    @staticmethod
    def _parse(code: str) -> ast.expr:
        if "#" in code:  # Python would ignore the rest
            raise SyntaxError
        return ast.parse(code.strip(), mode="eval").body

    def _unmask(self, tree: ast.expr) -> ast.expr:
        restore = self.restore

        class Unmask(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                word = restore(node.id)
                if word[0] in "'\"":
                    return ast.Constant(re.sub(r"\\([\\'\"])", r"\1", word[1:-1]))
                return ast.Name(word, ast.Load())

            def visit_keyword(self, node: ast.keyword) -> ast.keyword:
                return ast.keyword(restore(node.arg or ""), self.visit(node.value))

        unmasked: ast.expr = Unmask().visit(tree)
        return unmasked


def _with_r_precedence(tree: ast.expr, tighter: tuple[type[ast.operator], ...]) -> ast.expr:
    """R's %op% operators bind more tightly than * and /, so that a * b %% c is a * (b % c).

    `tighter` are the Python operators that stand for them; @ stands for %in%.
    """

    class Regroup(ast.NodeTransformer):
        def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
            self.generic_visit(node)
            match node.left:
                case ast.BinOp(a, ast.Mult() | ast.Div() as op, b) if isinstance(node.op, tighter):
                    if node.left.col_offset == node.col_offset:  # the product is not in brackets
                        inner = _operation(b, node.op, node.right)
                        return ast.copy_location(ast.BinOp(a, op, inner), node)
            return ast.copy_location(_operation(node.left, node.op, node.right), node)

    regrouped: ast.expr = Regroup().visit(tree)
    return regrouped


def _operation(left: ast.expr, op: ast.operator, right: ast.expr) -> ast.expr:
    if isinstance(op, ast.MatMult):
        return ast.Compare(left, [ast.In()], [right])
    return ast.BinOp(left, op, right)


class _Columns(ast.NodeTransformer):
    """Turns `a b` and Q("a b") into plain references to a column."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(node.id.strip("`"), ast.Load())

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return ast.Name(name, ast.Load())
            case ast.Call(ast.Name()):
                return self.generic_visit(node)
        raise SyntaxError


def _check(node: ast.AST, shown: str, depth: int = 0) -> None:
    if depth > limits.MAX_EXPRESSION_DEPTH:
        raise FormulaError(
            f"{shown[:60]}... is more than {limits.MAX_EXPRESSION_DEPTH} operations deep. "
            "Compute it as a column."
        )
    if (
        not isinstance(node, _ALLOWED)
        or (isinstance(node, ast.Constant) and not isinstance(node.value, int | float | None))
        or (isinstance(node, ast.keyword) and node.arg is None)
        or (isinstance(node, ast.Dict) and None in node.keys)
    ):
        raise _not_allowed(shown)
    for child in ast.iter_child_nodes(node):
        _check(child, shown, depth + 1)


def _not_allowed(shown: str) -> FormulaError:
    return FormulaError(
        f"{shown[:200]} is not allowed: a formula may use only columns, arithmetic, "
        "comparisons and the documented functions. Compute it as a column, or pass a "
        "function in context={...}."
    )
