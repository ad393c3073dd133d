"""Temporary files of pickled items, in a folder that no other user can enter."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def append(path: Path, item: object) -> Path:
    with path.open("ab") as file:
        pickle.dump(item, file, protocol=5)
    return path


def load(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
