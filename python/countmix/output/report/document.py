"""Headings, tables and paragraphs of plain text, and their text, HTML and LaTeX forms."""

import html
import math
import re
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH = 88
ROWS_ON_A_PAGE = 35  # LaTeX cannot break a table, and loses what runs off the page


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Table:
    """A label and then numbers in each row; without a header, a label and then text."""

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()


Block = Heading | Paragraph | Table


@dataclass(frozen=True, repr=False)
class Document:
    """Prints as text, and shows as HTML in a notebook. Names from the data stay text in all."""

    blocks: Sequence[Block]

    def as_text(self) -> str:
        """The report as it prints.

        Returns:
            Plain text with aligned columns.

        Example:
            >>> fit.summary().as_text()
        """
        parts = (_text(b) + ("\n" if isinstance(b, Heading) else "\n\n") for b in self.blocks)
        return "".join(parts).rstrip()

    def as_html(self) -> str:
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        """The report for a web page or a notebook.

        Returns:
            One HTML element.

        Example:
            >>> fit.summary().as_html()
        """
        body = "\n".join(map(_html, self.blocks))
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'

    def as_latex(self) -> str:
        """The report for a LaTeX document.

        Returns:
            Paragraphs and tables that need no package.

        Example:
            >>> fit.summary().as_latex()
        """
        return "\n\n".join(map(_latex, self.blocks)) + "\n"

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _repr_latex_(self) -> str:
        return self.as_latex()


class Summarised(ABC):
    """A result that prints, and shows in a notebook, as its summary."""

    @abstractmethod
    def summary(self) -> Document:
        """Prints as text; it also has `as_html()` and `as_latex()`."""

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _repr_latex_(self) -> str:
        return self.summary().as_latex()


def number(value: float, digits: int = 4) -> str:
    """Significant digits, without an exponent for sizes that people read at a glance."""
    if math.isnan(value):
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}" if value else "0"


def degrees(value: float) -> str:
    """Degrees of freedom, whose fraction matters only while they are few."""
    if math.isnan(value):
        return "-"
    return f"{value:.1f}".removesuffix(".0") if value < 100 else f"{value:,.0f}"


def pvalue(value: float) -> str:
    return "<1e-16" if value < 1e-16 else number(value, 3)


def visible(text: str) -> str:
    """Spells out line breaks and terminal escapes, which labels may hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _lines(table: Table) -> list[Sequence[str]]:
    return [table.header, *table.rows] if table.header else list(table.rows)


def _text(block: Block) -> str:
    if isinstance(block, Heading):
        return visible(block.text)
    if isinstance(block, Paragraph):
        text = visible(block.text)
        return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = [[visible(cell) for cell in line] for line in _lines(block)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    align = str.rjust if block.header else str.ljust
    return "\n".join(
        "  ".join(["", label.ljust(first), *map(align, cells, widths)]).rstrip()
        for label, *cells in lines
    )


def _html(block: Block) -> str:
    def element(tag: str, text: str, side: str = "left") -> str:
        return f'<{tag} style="text-align: {side}">{html.escape(visible(text))}</{tag}>'

    def row(tag: str, cells: Sequence[str], side: str) -> str:
        rest = "".join(element(tag, cell, side) for cell in cells[1:])
        return f"<tr>{element('th', cells[0])}{rest}</tr>"

    if not isinstance(block, Table):
        return element("h4" if isinstance(block, Heading) else "p", block.text)
    side = "right" if block.header else "left"
    head = f"<thead>{row('th', block.header, side)}</thead>" if block.header else ""
    body = "\n".join(row("td", cells, side) for cells in block.rows)
    return f"<table>{head}<tbody>\n{body}\n</tbody></table>"


# LaTeX's text fonts lack these signs, which are common in the names of variables and levels.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_SYMBOLS = {
    **{
        letter: name.lower() if letter.islower() else name.title()
        for letter, name in _GREEK.items()
    },
    "≤": "leq",
    "≥": "geq",
    "≠": "neq",
    "≈": "approx",
    "∞": "infty",
    "×": "times",
    "±": "pm",
    "√": "surd",
    "ς": "varsigma",
    "ϕ": "phi",
    "ϑ": "vartheta",
    "ϵ": "epsilon",
    "µ": "mu",
    "∆": "Delta",
    "Υ": "Upsilon",
}
# These Greek letters have no command, since they look like Latin ones.
_LOOKALIKES = dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΧ", "oABEZHIKMNOPTX", strict=True))
_SCRIPTS = {
    **{sign: rf"\textsuperscript{{{digit}}}" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{sign: rf"\textsubscript{{{digit}}}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "⁺": r"\textsuperscript{+}",
    "⁻": r"\textsuperscript{--}",
}
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # At the start of a row, these would be read as arguments of the line break before it.
        **{character: "{" + character + "}" for character in "[]*"},
        **{sign: rf"\ensuremath{{\{command}}}" for sign, command in _SYMBOLS.items()},
        **_LOOKALIKES,
        **_SCRIPTS,
        "−": r"\ensuremath{-}",
        "–": "--",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def latex_text(text: str) -> str:
    """The Greek letters are those of mathematics, which take no accents."""
    composed = unicodedata.normalize("NFC", visible(text))
    bare = re.sub("[ΆΈ-ΐΪ-ΰϊ-ώ]", lambda match: unicodedata.normalize("NFD", match[0])[0], composed)
    return bare.translate(_LATEX_ESCAPES)


def _latex(block: Block) -> str:
    if isinstance(block, Heading):
        return rf"\noindent\textbf{{{latex_text(block.text)}}}"
    if isinstance(block, Paragraph):
        return rf"\noindent {latex_text(block.text)}"
    columns = "l" + "r" * (len(block.header) - 1) if block.header else r"lp{0.7\linewidth}"
    lines = [" & ".join(map(latex_text, line)) + r" \\" for line in _lines(block)]
    head = [rf"\noindent\begin{{tabular}}{{{columns}}}"]
    if block.header:
        head += [lines.pop(0), r"\hline"]
    return "\n\n".join(
        "\n".join([*head, *lines[first : first + ROWS_ON_A_PAGE], r"\end{tabular}"])
        for first in range(0, len(lines), ROWS_ON_A_PAGE)
    )
