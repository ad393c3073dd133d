"""A progress bar that costs nothing until the work has proved long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

LONG_SECONDS = 2.0


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    show: bool | None, description: str, unit: str, total: int | None = None
) -> Iterator[Callable[[int], None] | None]:
    """Yields a function to call with the amount done so far, or None if nobody is watching."""
    if not (_is_watched() if show is None else show):
        yield None
        return
    due = time.monotonic() + LONG_SECONDS
    bar: Any = None

    def report(done: int) -> None:
        nonlocal bar
        if bar is None and (show or time.monotonic() >= due):
            from tqdm.auto import tqdm

            bar = tqdm(desc=description, unit=f" {unit}", total=total, leave=False)
        if bar is not None:
            bar.update(done - bar.n)

    try:
        if show:
            report(0)
        yield report
    finally:
        if bar is not None:
            bar.close()
