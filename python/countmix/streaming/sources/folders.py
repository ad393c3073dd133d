"""The files that a path stands for, and the columns that folders named like `year=2020` add."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from countmix.errors import DataError
from countmix.tables.formats import refuse_other_formats

_MISSING = "__HIVE_DEFAULT_PARTITION__"
# What people and tools leave beside data. Any other file may hold rows, so it is read or refused.
_COMPANION = re.compile(
    r"(readme|licen[cs]e|copying|changelog|manifest|makefile|\w+sums)|thumbs\.db|.*\$folder\$"
    r"|.*\.(md|rst|txt|html?|pdf|docx?|png|jpe?g|svg|json|ya?ml|toml|xml|ini|cff|log"
    r"|crc|md5|sha\d+|py|ipynb|r|rmd|qmd|sql|sh)",
    re.IGNORECASE,
)
_UUID_OR_NUMBER = re.compile(r"[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12}|(?P<number>\d+)")
_MOST_DIGITS = 20  # of a 64-bit number


def find_files(pattern: str) -> tuple[list[str], Path]:
    """The files in order, and the folder below which names may be `key=value`."""
    given = Path(pattern).expanduser().absolute()
    if given.is_file():
        return [str(given)], given.parent
    root = next(folder for folder in (given, *given.parents) if folder.is_dir())
    below = given.relative_to(root)
    found = {
        root / match
        for own in {below, below / "**"} - {Path()}
        # Unlike pathlib, the glob module enters linked folders.
        for match in glob.glob(str(own), root_dir=root, recursive=True)  # noqa: PTH207
        if not any(part.startswith(("_", ".")) for part in Path(match).parts)
    }
    files = sorted(path for path in found if os.path.lexists(path) and not path.is_dir())
    paths = [str(path) for path in sorted(files, key=_order) if not _COMPANION.fullmatch(path.name)]
    if not paths:
        for path in files:
            refuse_other_formats(str(path))
        remote = " For remote storage, pass a pyarrow.dataset.Dataset." * ("://" in pattern)
        raise DataError(f"There are no Parquet files at {pattern}.{remote}")
    return paths, root


def _order(path: Path) -> str:
    """Puts part.2 before part.10. Folders like `month=10` and random identifiers number nothing,
    and keep the alphabetical order that pandas and polars give them."""

    def padded(match: re.Match[str]) -> str:
        return match[0].zfill(_MOST_DIGITS) if match["number"] else match[0]

    return "/".join(p if "=" in p else _UUID_OR_NUMBER.sub(padded, p) for p in path.parts)


def folder_columns(paths: Sequence[str], root: Path) -> dict[str, pa.Array]:
    """Each with a value for each file."""
    keys = [_keys(Path(path).parent.relative_to(root)) for path in paths]
    names = dict.fromkeys(name for own in keys for name in own)
    return {name: _typed(pa.array([own.get(name) for own in keys], pa.string())) for name in names}


def _keys(folder: Path) -> dict[str, str | None]:
    pairs = (map(unquote, part.split("=", 1)) for part in folder.parts if "=" in part)
    return {name: None if value == _MISSING else value for name, value in pairs}


def _typed(text: pa.Array) -> pa.Array:
    """As numbers or booleans, unless that would merge labels such as "01" and "1"."""
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            if len((values := text.cast(kind)).unique()) == len(text.unique()):
                return values
    return text
