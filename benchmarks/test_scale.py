"""OLRE rows from Parquet: time against reading and the fit in memory, and peak memory.

`pytest benchmarks/test_scale.py` writes 2 GB of files, and removes them.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow.dataset as ds
import pytest

import countmix as cm
from countmix.sources.files import ParquetFiles
from measure import _resident_bytes
from support.simulate import FIXED, simulate
from workloads import MILLION

COLUMNS = ["y", "x1", "x2", "x3", "x4", "f"]
IN_MEMORY_FILES = 5


def _best_time(work, rounds):
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _streamed(folder, rounds):
    """Seconds, passes, and the peak of the whole process, the interpreter included."""
    passes, read = [], ParquetFiles.read
    ParquetFiles.read = lambda *arguments: passes.append(1) or read(*arguments)
    fits = []
    seconds = _best_time(lambda: fits.append(cm.fit(FIXED, folder)), rounds)
    assert fits[0].sd["olre"] == pytest.approx(0.8, abs=0.005)
    return seconds, len(passes) // rounds, _resident_bytes("VmHWM")


def _reading(folder):
    """By pyarrow's own scanner, on all cores."""
    return _best_time(lambda: sum(map(len, ds.dataset(folder).to_batches(columns=COLUMNS))), 3)


def _in_memory(folder):
    """Seconds per million rows."""
    frame = pd.read_parquet(sorted(Path(folder).iterdir())[:IN_MEMORY_FILES], columns=COLUMNS)
    return _best_time(lambda: cm.fit(FIXED, frame), 3) / IN_MEMORY_FILES


def _in_new_process(task, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


@pytest.mark.parametrize("millions", [5, 50], ids=["5m", "fifty_million"])
def test_parquet(millions, capsys):
    with tempfile.TemporaryDirectory() as folder:
        for i in range(millions):
            simulate(MILLION, row_sd=0.8, seed=i)[COLUMNS].to_parquet(f"{folder}/{i:02}.parquet")
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        reading = _in_new_process(_reading, folder)
        in_memory = millions * _in_new_process(_in_memory, folder)
        seconds, passes, peak = _in_new_process(_streamed, folder, 3 if millions < 10 else 1)
    ratio = seconds / (passes * reading + in_memory)
    cells = {
        "rows": f"{millions} million",
        "files": f"{size / 1e6:,.0f} MB",
        "fit (s)": f"{seconds:.2f}",
        "passes": str(passes),
        "one reading (s)": f"{reading:.2f}",
        "in memory (s)": f"{in_memory:.2f}",
        "ratio": f"{ratio:.2f}" + " (missed)" * (ratio > 1.5),
        "peak memory": f"{peak / 1e6:.0f} MB" + " (missed)" * (peak > 1e9),
    }
    with capsys.disabled():
        for line in ([], cells, ["---"] * len(cells), cells.values()):
            print(" | ".join(["", *line, ""]).strip(" |" if not line else " "))
