"""Maps over a stream on several threads, which take turns to read it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event, Lock

from countmix.streaming.sources.partitions import T, U


def map_in_order(function: Callable[[T], U], items: Generator[T], threads: int) -> Generator[U]:
    """Each item is read by the thread that works on it, while it is in that core's cache. So no
    more than `threads` items are held, and no further thread competes for the cores.

    Closing this, or Ctrl-C, waits for a read but not for work under way, which may be long.
    """
    reading = Lock()

    def work(turn: Event, next_turn: Event) -> list[U]:
        turn.wait()
        with reading:
            next_turn.set()
            item = next(items, None)
        return [] if item is None else [function(item)]

    pool, turn = ThreadPoolExecutor(threads), Event()
    queued: deque[Future[list[U]]] = deque()
    turn.set()
    try:
        while True:
            while len(queued) < 2 * threads:
                next_turn = Event()
                queued.append(pool.submit(work, turn, next_turn))
                turn = next_turn
            while not queued[0].done():  # an endless wait can sleep through a signal
                wait([queued[0]], timeout=0.1)
            if not (results := queued.popleft().result()):
                break
            yield from results
        pool.shutdown()
    finally:
        with reading:
            items.close()
        pool.shutdown(wait=False)
