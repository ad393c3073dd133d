"""OLRE rows from Parquet: time against reading and the fit in memory, and peak memory.

`pytest benchmarks/test_scale.py` writes 2 GB of files, and removes them. Processor time is in
brackets.
"""

import tempfile
from pathlib import Path

import pytest

from streaming import COLUMNS, in_new_process, time_in_memory, time_reading, time_streamed
from support.simulate import simulate
from workloads import MILLION


def _both(values):
    return "{:.2f} ({:.2f})".format(*values)


@pytest.mark.parametrize("millions", [5, 50], ids=["5m", "fifty_million"])
def test_parquet(report, millions):
    with tempfile.TemporaryDirectory() as folder:
        for i in range(millions):
            simulate(MILLION, row_sd=0.8, seed=i)[COLUMNS].to_parquet(f"{folder}/{i:02}.parquet")
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        reading = in_new_process(time_reading, folder)
        in_memory = millions * in_new_process(time_in_memory, folder)
        seconds, passes, peak = in_new_process(time_streamed, folder, 3 if millions < 10 else 1)
    ratio = seconds / (passes * reading + in_memory)
    cells = {
        "rows": f"{millions} million",
        "files": f"{size / 1e6:,.0f} MB",
        "fit (s)": _both(seconds),
        "passes": str(passes),
        "one reading (s)": _both(reading),
        "in memory (s)": _both(in_memory),
        "ratio": _both(ratio) + " (missed)" * int(ratio[0] > 1.5),
        "peak memory": f"{peak / 1e6:.0f} MB" + " (missed)" * (peak > 1e9),
    }
    report.add_row("parquet", cells)
