"""The errors and the warning that users see."""

import sys
import warnings
from types import FrameType


class DataError(ValueError):
    """The data cannot be modelled as they are; the message names the column and the rows."""


class FormulaError(ValueError):
    """The formula cannot be read, or asks for something that is not allowed."""


class FitWarning(UserWarning):
    """Rows or columns were dropped, or the estimates need care."""


def warn(message: str) -> None:
    """Raise a `FitWarning` that points at the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "countmix":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)
