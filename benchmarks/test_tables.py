"""A whole fit from each kind of table, with numbers or text as the labels."""

import timeit
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import countmix as cm
from workloads import MILLION, POISSON_G, Workload, text_labels


def arrays(frame):
    return {name: np.array(column.tolist()) for name, column in frame.items()}


TABLES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "Arrow": pa.table,
    "dict": arrays,
}


@pytest.mark.parametrize("rows", [100, 10_000, MILLION])
@pytest.mark.parametrize("labels", ["numbers", "text"])
def test_tables(report, rows, labels):
    reshape = text_labels if labels == "text" else None
    frame = Workload("tables", POISSON_G, rows, reshape=reshape).data()
    cells = {"rows": f"{rows:,}", "labels": labels}
    for name, convert in TABLES.items():
        fit = partial(cm.fit, POISSON_G.formula(POISSON_G.random), convert(frame), "poisson")
        best = min(timeit.repeat(fit, number=1, repeat=3 if rows == MILLION else 20))
        cells[f"{name} (ms)"] = f"{1e3 * best:.3g}"
    report.add_row("tables", cells)
