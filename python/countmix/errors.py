"""The errors and the warning that users see."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from types import FrameType


class DataError(ValueError):
    """The data cannot be modelled as they are; the message names the column and the rows."""


class FormulaError(ValueError):
    """The formula cannot be read, or asks for something that is not allowed."""


class FitWarning(UserWarning):
    """Rows or columns were dropped, or the estimates need care."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if there is one."""
    folded = {other.casefold().strip(): other for other in known}
    nearest = difflib.get_close_matches(name.casefold()[:100], folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "countmix":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)
