"""Whether two labels are the same. Everything that compares labels asks this module.

There are three degrees of likeness:

- One `spelling`: the labels are the same. 1, 1.0, "1" and "1 " are.
- The `same_value`: a reader or a file format has changed how one of them is stored, as when "007"
  becomes 7 or a date becomes text. They are the same, unless a third label has that value too.
- Equal once `folded`: both are text, and they differ as "Oak" and "oak" or "7" and "007" do. That
  may be a slip or may be meant, so they are refused unless the user has declared them.
"""

import ast
import datetime
import re
import unicodedata
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

SEPARATOR = "\0"
"""Joins many labels into one text, which is much faster to fold than each apart."""

_DIGITS = 15  # that a float keeps; rounding error beyond them, as in 3 * 0.1, makes no new label
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)
_LARGEST_SINGLE_FRACTION = 2.0**23  # every larger float32 is a whole number
_INTEGER = re.compile(r"([-+]?\d{1,100})(?:\.0*)?")
_FLOAT = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d[\d:.]* ?(?:Z|UTC|[-+][\d:]+)?)?")
_ITEM = r"(?:-?\d{1,100}(?:\.\d+)?|b?'[^'\\]*')"
_PRINTED = re.compile(rf"b'[^'\\]*'|\({_ITEM}(?:, {_ITEM})+\)")  # bytes or a tuple, saved as text
# No-break spaces; then NUL, a soft hyphen, zero-width characters and marks of direction.
_INVISIBLE = dict.fromkeys("\xa0\u202f", " ") | dict.fromkeys("\0\xad\u200b\ufeff\u200e\u200f", "")
_TRUTH = {"true": 1, "false": 0}
# What `folded` removes. Each label stands between two separators.
_FULL_STOP = re.compile(r"[.,;](?=\0)")
_LEADING_ZEROS = re.compile(r"\x000+(?=\d+(?:\.0*)?\0)")
_ZERO_DECIMALS = re.compile(r"(\0-?\d+)\.0+(?=\0)")
_PADDED_DATE = re.compile(r"(\0)0?(\d\d?)/0?(\d\d?)/")
_TYPEWRITTEN = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----")
_TIME_OF_DAY = re.compile(r"(\0\d{4}-\d\d-\d\d)[ t](?:00:00(?::00(?:\.0+)?)?(?=\0))?")


def spelling(label: Any) -> Hashable:
    """What identifies a label across data sets."""
    if isinstance(label, str):
        return (label if label.isascii() and "\0" not in label else visible(label)).strip()
    if isinstance(label, tuple):
        return tuple(map(spelling, label))
    if isinstance(label, float):
        return str(int(label)) if label.is_integer() else f"{label:.{_DIGITS}g}"
    if isinstance(label, datetime.date):
        moment = pd.Timestamp(label)
        moment = moment.tz_convert(None) if moment.tz else moment
        return str(moment).removesuffix(" 00:00:00")
    return str(label)


def visible(text: str) -> str:
    """Without what nobody can see: how accents are stored, special spaces, and padding."""
    for hidden, plain in _INVISIBLE.items():
        text = text.replace(hidden, plain)
    return unicodedata.normalize("NFC", text)


def value_of(label: Any) -> Any:
    """The number, time, tuple or text that a label stands for, however it is stored."""
    if isinstance(label, tuple):
        return tuple(map(value_of, label))
    if isinstance(label, bytes):
        return _parsed(label.decode(errors="backslashreplace").strip())
    if isinstance(label, str):
        return _parsed(label.strip())
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(label)
    if isinstance(label, Decimal):
        return _parsed(str(label))
    return int(label) if isinstance(label, bool) else label


def _parsed(text: str) -> Any:
    with suppress(ValueError, SyntaxError):  # it only looked like one, as 2020-13-45 does
        if whole := _INTEGER.fullmatch(text):
            return int(whole[1])
        if _FLOAT.fullmatch(text):
            return float(text)
        if _ISO_TIME.fullmatch(text):
            return pd.Timestamp(text)
        if _PRINTED.fullmatch(text):
            return value_of(ast.literal_eval(text))
    return _TRUTH.get(text.lower(), text)


def value_key(label: Any) -> Hashable:
    """Equal for labels that have the `same_value`, and for few others."""
    return spelling(_in_single_precision(value_of(label)))


def _in_single_precision(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_in_single_precision, value))
    if isinstance(value, float) and abs(value) < _LARGEST_SINGLE_FRACTION:
        return float(np.float32(value))
    return value


def same_value(first: Any, second: Any) -> bool:
    """Whether two labels are one, though they may be stored in different ways."""
    if spelling(first) == spelling(second):
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same_value, first, second))
    if type(first) is type(second) and isinstance(first, str | bytes):
        return False
    a, b = value_of(first), value_of(second)
    if isinstance(a, float) and isinstance(b, float) and (_was_single(a) or _was_single(b)):
        a, b = _in_single_precision(a), _in_single_precision(b)
    return spelling(a) == spelling(b)


def _was_single(number: float) -> bool:
    """Whether it has the stray digits of a float32, as 0.10000000149011612 has."""
    if not abs(number) < _LARGEST_SINGLE_FRACTION:
        return False
    single = np.float32(number)
    return float(single) == number and float(str(single)) != number


def same_numbers(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Element by element. A float32 equals the fraction that it was rounded from."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    same: NDArray[np.bool_] = a == b
    if np.float32 in (first.dtype, second.dtype):
        fractions = np.abs(a) < _LARGEST_SINGLE_FRACTION
        with np.errstate(over="ignore"):
            same = same | (fractions & (a.astype(np.float32) == b.astype(np.float32)))
    return same


def may_repeat(numbers: NDArray[np.float64]) -> bool:
    """Whether some of these sorted, distinct numbers may be the same label."""
    gaps, sizes = np.diff(numbers), np.abs(numbers[1:])
    if (gaps < 10.0 ** (1 - _DIGITS) * sizes).any():
        return True
    close = np.flatnonzero((gaps < _SINGLE_EPSILON * sizes) & (sizes < _LARGEST_SINGLE_FRACTION))
    neighbours = np.append(numbers[close], numbers[close + 1])
    return bool((neighbours.astype(np.float32) == neighbours).any())


def storage_of(labels: Sequence[Any]) -> set[tuple[int, type]]:
    """The types of the labels, each with its place among the parts of a tuple, or else -1."""
    kinds = set(map(type, labels))
    if kinds == {tuple} and len(set(map(len, labels))) == 1:
        parts = ([label[place] for label in labels] for place in range(len(labels[0])))
        return {(place, kind) for place, part in enumerate(parts) for kind in _kinds(part)}
    return {(-1, kind) for kind in _kinds(labels)}


def _kinds(labels: Sequence[Any]) -> set[type]:
    """Whole floats behave as integers do."""
    kinds = set(map(type, labels))
    return {int} if kinds == {float} and all(map(float.is_integer, labels)) else kinds


def is_exact_storage(storage: set[tuple[int, type]]) -> bool:
    """Whether labels with this `storage_of` are the same only if they have one spelling."""
    by_place = dict(storage)
    is_uniform = len(by_place) == len(storage) and (len(storage) == 1 or -1 not in by_place)
    return is_uniform and {float, tuple}.isdisjoint(by_place.values())


def folded(label: Hashable) -> Hashable:
    """What is left of a label without capitals, wide letters, runs of spaces, a full stop, curly
    quotes, long dashes, or the zeros that pad a number or a date."""
    if isinstance(label, tuple):
        return tuple(map(folded, label))
    return folded_together(str(spelling(label)))


def folded_together(joined: str) -> str:
    """`folded`, for many labels with a `SEPARATOR` between each two."""
    text = unicodedata.normalize("NFKC", joined).casefold()
    if not text.isascii():
        text = text.translate(_TYPEWRITTEN)
    text = _FULL_STOP.sub("", SEPARATOR + " ".join(text.split()) + SEPARATOR)
    text = _LEADING_ZEROS.sub(SEPARATOR, text)
    if ".0" in text:
        text = _ZERO_DECIMALS.sub(r"\1", text)
    if "/" in text:
        text = _PADDED_DATE.sub(r"\1\2/\3/", text)
    if ":" in text:
        text = _TIME_OF_DAY.sub(r"\1", text)
    return text[1:-1]


def hashes(labels: tuple[Any, ...]) -> NDArray[np.uint64]:
    """Equal for the same label in any batch of one column, in any process."""
    kinds = set(map(type, labels))
    if kinds <= {int, float, bool}:
        keys = np.array(labels, dtype=np.float64)
        small = np.abs(keys) < _LARGEST_SINGLE_FRACTION
        keys[small] = keys[small].astype(np.float32) + 0.0  # -0 is 0
    else:
        texts = labels if kinds == {str} else [str(value_key(label)) for label in labels]
        keys = np.array(texts, dtype=object)
    found: NDArray[np.uint64] = pd.util.hash_array(keys, categorize=False)
    return found
