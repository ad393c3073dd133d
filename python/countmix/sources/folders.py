"""The files that a path stands for, and the columns that folders named like `year=2020` add."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from countmix.errors import DataError

_MISSING = "__HIVE_DEFAULT_PARTITION__"


def find_files(pattern: str) -> tuple[list[str], Path]:
    """The files in order of name, and the folder below which names may be `key=value`."""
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
    paths = sorted(str(path) for path in found if os.path.lexists(path) and not path.is_dir())
    if not paths:
        remote = " For remote storage, pass a pyarrow.dataset.Dataset." * ("://" in pattern)
        raise DataError(f"There are no Parquet files at {pattern}.{remote}")
    return paths, root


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
