"""Items set aside in a temporary file that has no name.

The system frees such a file when the process ends, even if it is killed, so no rows are left.
"""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Generator, Iterable
from typing import Any


class Spill:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="countmix-")  # noqa: SIM115

    def append(self, item: object) -> int:
        """Returns the offset from which the item can be loaded."""
        offset = self._file.seek(0, os.SEEK_END)
        pickle.dump(item, self._file, protocol=5)
        return offset

    def load(self, offsets: Iterable[int]) -> Generator[Any]:
        for offset in offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)

    def close(self) -> None:
        self._file.close()
