"""The measurements of a fit from Parquet, each made in a process of its own."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest

import countmix as cm
from countmix.streaming.sources.parquet import ParquetFiles
from measure import _resident_bytes
from support.simulate import FIXED

COLUMNS = ["y", "x1", "x2", "x3", "x4", "f"]
IN_MEMORY_FILES = 5


def _best_time(work, rounds):
    """Seconds by the clock, and of processor time."""
    seconds = []
    for _ in range(rounds):
        start = np.array([time.perf_counter(), time.process_time()])
        work()
        seconds.append([time.perf_counter(), time.process_time()] - start)
    return np.min(seconds, axis=0)


def time_streamed(folder, rounds):
    """Seconds, passes, and the peak of the whole process, the interpreter included."""
    passes, read = [], ParquetFiles.read
    ParquetFiles.read = lambda *arguments: passes.append(1) or read(*arguments)
    fits = []
    seconds = _best_time(lambda: fits.append(cm.fit(FIXED, folder)), rounds)
    assert fits[0].sd["olre"] == pytest.approx(0.8, abs=0.005)
    return seconds, len(passes) // rounds, _resident_bytes("VmHWM")


def time_reading(folder):
    """By pyarrow's own scanner, on all cores."""
    return _best_time(lambda: sum(map(len, ds.dataset(folder).to_batches(columns=COLUMNS))), 3)


def time_in_memory(folder):
    """Seconds per million rows."""
    frame = pd.read_parquet(sorted(Path(folder).iterdir())[:IN_MEMORY_FILES], columns=COLUMNS)
    return _best_time(lambda: cm.fit(FIXED, frame), 3) / IN_MEMORY_FILES


def in_new_process(task, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()
