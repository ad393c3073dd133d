"""A progress bar that costs nothing until the work has proved long."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

LONG_SECONDS = 2.0


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts the work done, and draws it from the time `due` on."""

    def __init__(self, due: float, **appearance: Any) -> None:
        self._due, self._appearance, self._done = due, appearance, 0
        self._bar: Any = None

    def advance(self, amount: int) -> None:
        self._done += amount
        self.under_way(0)

    def under_way(self, amount: int) -> None:
        """Shows how far the current piece of work has come, without counting it as done."""
        if self._bar is None and time.monotonic() >= self._due:
            from tqdm.auto import tqdm

            self._bar = tqdm(leave=False, **self._appearance)
        if self._bar is not None:
            self._bar.update(self._done + amount - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def progress_bar(
    show: bool | None, description: str, unit: str, total: int | None = None
) -> Iterator[Progress]:
    """By default the bar appears once the work has proved long, if anybody is watching."""
    delay = 0 if show else LONG_SECONDS if show is None and _is_watched() else math.inf
    progress = Progress(time.monotonic() + delay, desc=description, unit=f" {unit}", total=total)
    with closing(progress):
        if show:
            progress.advance(0)
        yield progress
