"""What text may really be: a number, a missing value, or another label typed differently."""

import datetime
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import cast

import numpy as np

from countmix.tables.identity import SEPARATOR, folded, folded_together, same_value
from countmix.tables.labels import Labels, Levels

# Digits as people type them: "1,5", "1 200", "<5", "12%", "$3", "1e-3", "(4)".
_NUMBER = re.compile(
    r"\(?[<>~≤≥]?=?\s?[-+\u2212\u2013]?[$€£]?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*"
    r"(?:[eE][-+]?\d+)?\s?[%$€£]?\)?"
)
_MEASURE = re.compile(r"-?\d+(?:[.,]\d+ ?| )[^\W\d]\S{0,5}|-?[\d.,]+ ?°\w?")  # "1.5 kg"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d:\d\d|\d\d?:\d\d:\d\d\S*"  # but not a dilution, as in 1:20
_DATE = re.compile(
    rf"(?:\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[-.]\d\d?[-.]\d{{4}}|\d\d?/\d\d?/\d\d(?:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[ T]\d.*)?|{_TIME}",
    re.IGNORECASE,
)
_MOST_CLASSES = 12  # up to so many labels such as "10 mg" or "<5" are the levels of a factor
_BOUND = re.compile(r"[<>≤≥].*")
_LOCUS = r"([A-Za-z])[/|]?((?i:\1))"
_GENOTYPE = re.compile(rf"(?:{_LOCUS}[ /_;]?)+")  # "Aa", "A/a", "AaBB"
_ONLY_DIGITS = re.compile(r"[0-9\0]+")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d*)?")
# How R, SAS, pandas, databases, spreadsheets and people write a missing value. "None" and "Na" are
# far more often a treatment and sodium.
_MARKERS = frozenset(
    {
        *("NA", "na", "<NA>", "N/A", "n/a", "N/a", "N.A.", "n.a.", "NaN", "nan", "NaT"),
        *("NULL", "null", "Null", "\\N", "#N/A", "#NA", "#NULL!", "#REF!", "#VALUE!", "#DIV/0!"),
        *(".", "?", "-", "--", "\u2013", "\u2014"),
    }
)

READ_AS_MISSING = (
    "read it as missing (null_values={0!r} in polars, na_values={0!r} in pandas, "
    "strings_can_be_null=True and null_values in pyarrow)"
)
DECLARE = (
    "make the column categorical (pd.Categorical(values), or .cast(pl.Categorical) in polars) "
    "or, in a formula, list its levels as in C(f, levels=[...])"
)


def markers(levels: Levels) -> list[str]:
    """The levels that usually mean a missing value. A dash may be a sign, as of a DNA strand."""
    found = _MARKERS.intersection(levels)
    if "-" in found and (len(levels) == 1 or any("+" in str(level) for level in levels)):
        found -= {"-"}
    return sorted(found)


def markers_among_numbers(levels: Levels) -> list[str]:
    """The markers, if all else is numbers: then they cannot be labels."""
    found = markers(levels)
    if not found or len(found) == len(levels):
        return []
    return found if all(v in found or _NUMBER.fullmatch(str(v)) for v in levels) else []


def is_word(level: str) -> bool:
    """Neither blank, a marker nor a number. Beside one, no marker is among numbers."""
    return bool(level) and level not in _MARKERS and not _NUMBER.fullmatch(level)


def is_number(level: str) -> bool:
    return bool(_NUMBER.fullmatch(level))


def is_date(level: str) -> bool:
    return bool(_DATE.fullmatch(level))


def twins(levels: Levels) -> list[tuple[Hashable, Hashable]]:
    """Pairs of levels that may be one label typed in two ways."""
    kinds = set(map(type, levels))
    if kinds.isdisjoint({str, tuple}):
        return []
    if kinds == {str}:
        texts = cast(tuple[str, ...], levels)
        joined = SEPARATOR.join(texts)
        if _ONLY_DIGITS.fullmatch(joined) and len(set(map(len, texts))) == 1:  # padded alike
            return []
        whole = folded_together(joined)
        if whole == joined or len(set(whole.split(SEPARATOR))) == len(levels):
            return []
        if _are_genotypes(texts):
            return []
    first: dict[Hashable, Hashable] = {}
    pairs = ((first.setdefault(folded(level), level), level) for level in levels)
    return [pair for pair in pairs if pair[0] is not pair[1] and not same_value(*pair)]


def _are_genotypes(levels: Sequence[str]) -> bool:
    """As AA, Aa and aa: were capitals slips, the column would be constant. "aA" may be one."""
    return len({level.lower() for level in levels}) == 1 and all(
        _GENOTYPE.fullmatch(level) and all(a <= b for a, b in re.findall(_LOCUS, level))
        for level in levels
    )


def looks_numeric(labels: Labels) -> bool:
    if len(labels.levels) > _MOST_CLASSES:
        return _mostly(labels, _NUMBER) or _mostly(labels, _MEASURE)
    return _mostly(labels, _NUMBER) and not _are_classes(list(map(str, labels.levels)))


def _are_classes(levels: list[str]) -> bool:
    """As "<40" and ">=40", or 0, 1, 2 and "3+". Beside 7 and 12, "<5" is a limit of detection."""
    if all(_BOUND.fullmatch(level) for level in levels if is_number(level)):
        return True
    whole = sorted(int(level) for level in levels if re.fullmatch(r"\d{1,3}", level))
    if len(whole) != len(levels) - 1 or not whole or whole[-1] - whole[0] != len(whole) - 1:
        return False
    last, after = whole[-1], whole[-1] + 1
    tops = {f"{after}+", f">={after}", f"≥{after}", f">{last}"}
    return any(level.replace(" ", "") in tops for level in levels)


def looks_like_dates(labels: Labels) -> bool:
    return _mostly(labels, _DATE)


def _mostly(labels: Labels, pattern: re.Pattern[str]) -> bool:
    """Whether most of the levels, or of the rows, match."""
    matches = [bool(pattern.fullmatch(str(level))) for level in labels.levels]
    if not any(matches):
        return False
    return 2 * sum(matches) > len(matches) or bool(np.array(matches)[labels.codes].mean() > 0.5)


def least_numeric(levels: Sequence[Hashable]) -> Sequence[Hashable]:
    """The levels that stop a column from being read as numbers, or else all of them."""
    return [level for level in levels if not _PLAIN_NUMBER.fullmatch(str(level))] or levels


def number_examples(levels: Sequence[Hashable]) -> tuple[str, Sequence[Hashable]]:
    """The levels to show of text that looks like numbers, and the words that introduce them."""
    odd = least_numeric(levels)
    words = all(is_word(str(level)) and not _MEASURE.fullmatch(str(level)) for level in odd)
    return "apart from" if words else "such as", odd


def how_to_convert(levels: Iterable[Hashable]) -> str:
    """Advice, without its full stop, on a text column that should be numbers."""
    odd = least_numeric(tuple(levels))
    if any(isinstance(level, datetime.timedelta | np.timedelta64) for level in odd[:1]):
        return "Divide it by your unit of time, such as datetime.timedelta(days=365.25)"
    if found := markers((*odd, "0")):
        return f"If {found[0]!r} marks a missing value, {READ_AS_MISSING.format(found[0])}"
    if any(re.fullmatch(r"-?[\d.]*\d,\d+(\.\d+)?", str(level)) for level in odd):
        return (
            "Say what the comma means when you read the file (decimal=',' or thousands=',' in "
            "pandas, decimal_comma=True in polars)"
        )
    return "Convert it to numbers"


def in_numeric_order(levels: Levels) -> Levels:
    """Text that is all numbers, in the order that it would have had if read as numbers."""
    if all(_PLAIN_NUMBER.fullmatch(str(level)) for level in levels):
        return tuple(sorted(levels, key=lambda level: float(str(level))))
    return levels
