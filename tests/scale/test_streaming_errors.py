"""What is refused when data are read in batches, and that the message says where and why."""

import os
import re
import signal
import subprocess
import sys
import tempfile

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow.dataset as ds
import pytest

import countmix as cm
from countmix import limits
from countmix.streaming.sources import local
from support.sources import awkward_table, fit_both, use_small_batches, write_files

OPENERS = pytest.mark.parametrize("opened", [str, ds.dataset], ids=["path", "dataset"])


@pytest.fixture(scope="module")
def table():
    return awkward_table()


@pytest.fixture
def folder(table, tmp_path, monkeypatch):
    use_small_batches(monkeypatch)
    return write_files(table, tmp_path / "data")


@OPENERS
@pytest.mark.parametrize("damaged", [slice(-40, None), slice(4, 60)], ids=["footer", "page"])
def test_a_corrupt_file(folder, opened, damaged):
    content = bytearray((folder / "part2.parquet").read_bytes())
    content[damaged] = b"\xff" * len(content[damaged])
    (folder / "part2.parquet").write_bytes(content)
    with pytest.raises(cm.DataError, match=r"Cannot read .*part2\.parquet"):
        cm.fit("y ~ x", opened(folder))


@OPENERS
def test_columns_that_disagree(table, folder, opened):
    table.astype({"x": str}).drop(columns="days").to_parquet(folder / "part2.parquet")
    with pytest.raises(cm.DataError, match=r"'x' is .*string in .*part2\.parquet, but double"):
        cm.fit("y ~ x", opened(folder))
    with pytest.raises(cm.DataError, match=r"part2\.parquet has no column named 'days'"):
        cm.fit("y ~ 1", opened(folder), exposure="days")
    assert cm.fit("y ~ kind", opened(folder)).converged


def test_numbers_of_different_widths_agree(table, folder):
    narrow = table[1200:1800].astype({"y": "float64", "year": "int16", "plot": "float64"})
    narrow.to_parquet(folder / "part2.parquet")
    found = cm.fit("y ~ center(year) + (1 | plot)", folder, "poisson")
    expected = cm.fit(found.formula, table, "poisson")
    assert found.llf == pytest.approx(expected.llf, abs=1e-5)


@OPENERS
def test_a_file_that_changes_between_passes(table, folder, opened):
    def tamper(x):
        if not (folder / "_done").exists():
            (folder / "_done").touch()
            table[:600].assign(y=1).to_parquet(folder / "_new")
            (folder / "_new").replace(folder / "part0.parquet")
        return x

    with pytest.raises(cm.DataError, match=r"part0\.parquet has changed"):
        cm.fit("y ~ tamper(x)", opened(folder), context={"tamper": tamper}, threads=1)


def test_a_lazy_frame_that_changes(table):
    rng = np.random.default_rng(0)
    noise = pl.col("x").map_batches(lambda x: x + rng.random(), return_dtype=pl.Float64)
    with pytest.raises(cm.DataError, match="different rows on two passes"):
        cm.fit("y ~ x", pl.from_pandas(table).lazy().with_columns(noise))


@pytest.mark.parametrize("terms", ["1", "(1 | site)"])
@pytest.mark.parametrize(
    ("column", "value", "problem"),
    [("y", -1, "y is negative"), ("x", np.inf, "x is infinite"), ("x", np.nan, "'x' are missing")],
)
def test_bad_rows_are_named_by_their_place(table, folder, terms, column, value, problem):
    table = table.copy()
    table.loc[1700, column] = value
    with pytest.raises(cm.DataError, match=rf"{problem}.* row 1700 .*part2\.parquet"):
        cm.fit(f"y ~ x + {terms}", write_files(table, folder), missing="raise")


def test_notes_name_rows_by_their_place(table, folder):
    table = table.copy()
    table.loc[1700, "y"] = 50_000
    found, _ = fit_both("y ~ x", write_files(table, folder), table, family="nb2")
    assert any("Row 1700 dominates" in note for note in found.notes)


@pytest.mark.parametrize("batch_rows", [350, 10_000])
def test_structures_that_cannot_be_split(folder, monkeypatch, batch_rows):
    monkeypatch.setattr(local, "BATCH_ROWS", batch_rows)
    with pytest.raises(cm.DataError, match="Crossed grouping factors cannot be fitted in batches"):
        cm.fit("y ~ x + (1 | site) + (1 | year)", folder)
    with pytest.raises(cm.DataError, match="cluster must contain the grouping factor 'site'"):
        cm.fit("y ~ x + (1 | site)", folder, cluster="plot")


def test_terms_that_cannot_be_learnt(table, folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAMED_SPLINE_VALUES", 1000)
    with pytest.raises(cm.FormulaError, match=re.escape("bs(x, df=5) learns from every")):
        cm.fit("y ~ bs(x, df=5)", folder)
    context = {"demean": lambda x: x - x.mean(), "half": lambda x: x / 2}
    with pytest.raises(cm.FormulaError, match=re.escape("demean(x) gives a row a value")):
        cm.fit("y ~ demean(x)", folder, context=context)
    fit_both("y ~ half(x)", folder, table, context=context)


@pytest.mark.parametrize("opened", [str, dd.read_parquet], ids=["path", "dask"])
def test_no_temporary_file_has_a_name_to_outlive_a_killed_fit(
    folder, tmp_path, monkeypatch, opened
):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    seen, files, make_file = [], [], tempfile.TemporaryFile

    def recorded(**options):
        files.append(make_file(**options))
        return files[-1]

    def look(x):
        seen.extend(scratch.iterdir())
        return x

    def interrupt(x):
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "TemporaryFile", recorded)
    with dask.config.set({"scheduler": "sync"}):
        cm.fit("y ~ look(x) + (1 | site)", opened(folder), "poisson", context={"look": look})
        with pytest.raises(KeyboardInterrupt):
            cm.fit("y ~ halt(x) + (1 | site)", opened(folder), context={"halt": interrupt})
    assert not seen or sys.platform == "win32"  # which deletes them when their process ends
    assert bool(files) == (opened is str)
    assert all(file.closed for file in files)


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_killed_fit_leaves_no_rows_behind(folder, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    code = (
        "import os, signal, sys, countmix\n"
        "countmix._core.fit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
        "countmix.fit('y ~ x + (1 | site)', sys.argv[1])"
    )
    environment = os.environ | {"TMPDIR": str(scratch)}
    ended = subprocess.run([sys.executable, "-c", code, folder], env=environment, check=False)
    assert ended.returncode == -signal.SIGKILL
    assert not any(scratch.iterdir())


def test_other_refusals(table, folder):
    with pytest.raises(cm.DataError, match="no Parquet files"):
        cm.fit("y ~ x", folder / "absent*")
    with pytest.raises(cm.DataError, match="exposure must name a column"):
        cm.fit("y ~ x", folder, exposure=table.days)
    with pytest.raises(cm.FormulaError, match="no column 'yaer'"):
        cm.fit("y ~ yaer", folder)
    with pytest.raises(ValueError, match="needs the training rows in memory"):
        cm.fit("y ~ x", folder).simulate()
    for data, problem in [
        (table[:0], "no rows"),
        (table.assign(y=0), "zero in every row"),
        (table.assign(x=np.nan), "every row has a missing value in 'x'"),
        (table.astype({"x": str}), "text that looks like numbers"),
    ]:
        with pytest.raises(cm.DataError, match=problem):
            cm.fit("y ~ x", write_files(data, folder))
