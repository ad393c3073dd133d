"""The errors and the warning that users see."""

import difflib
import re
import sys
import warnings
from collections.abc import Iterable
from types import FrameType

_LONGEST_NAME = 100  # of which the rest is not compared, to keep the search quick


class DataError(ValueError):
    """The data cannot be modelled as they are; the message names the column and the rows."""


class FormulaError(ValueError):
    """The formula cannot be read, or asks for something that is not allowed."""


class FitWarning(UserWarning):
    """Rows or columns were dropped, or the estimates need care."""


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the user's own names, if there is one.

    The coefficient of another level is never offered: its name is near, but its meaning is not.
    """
    typed = str(name)[:_LONGEST_NAME]
    names = list(known)
    if same := [other for other in names if _bare(other) == _bare(typed)]:
        return _offer(same)
    folded = {
        other.casefold().strip(): other for other in names if _levels(other) == _levels(typed)
    }
    return _offer([folded[near] for near in difflib.get_close_matches(typed.casefold(), folded, 1)])


def correction(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the one of our words that this is a slip for, if there is one.

    A word that merely resembles one, as "zipoisson" and "logit" do, asks for something else.
    """
    typed, words = str(word)[:_LONGEST_NAME], list(known)
    if same := [other for other in words if _bare(other) == _bare(typed)]:
        return _offer(same)
    fitting = (other for other in words if _levels(other) == _levels(typed))
    return _offer([other for other in fitting if _is_slip(_bare(typed), _bare(other))])


def _offer(names: list[str]) -> str:
    return f" Did you mean {names[0]!r}?" if len(set(names)) == 1 else ""


def _bare(name: str) -> str:
    """Without capitals, separators or the brackets around a level, which R leaves out."""
    return re.sub(r"\[T\.|[][\s_]|(?<=[a-z])[-.](?=[a-z])", "", name).casefold()


def _levels(name: str) -> list[str]:
    return [level.casefold() for level in re.findall(r"\[(?:T\.)?(.*?)\]", name)]


def _is_slip(typed: str, word: str) -> bool:
    """One letter is wrong, missing, added or moved; or the word abbreviates it, as "nb2" does."""
    if typed[:1] != word[:1]:
        return False
    if not _with_one_less(typed).isdisjoint(_with_one_less(word)):
        return True
    letters = iter(typed)
    abbreviates = typed[-1:] == word[-1:] and all(letter in letters for letter in word)
    return abbreviates and not typed.startswith(word)


def _with_one_less(word: str) -> set[str]:
    return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "countmix":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)
