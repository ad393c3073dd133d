"""Counts and exposures whose names show that they belong to other rows are refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import countmix as cm

NAMES = [f"S{i}" for i in range(6)]
SHEET = {"sample": NAMES, "treated": [0, 0, 0, 1, 1, 1]}
COUNTS = pd.DataFrame(np.arange(1, 37).reshape(6, 6), NAMES, list("abcdef"))
LOG_RATIOS = np.log(COUNTS[3:].mean() / COUNTS[:3].mean())
SHEETS = {
    "index": pd.DataFrame(SHEET).set_index("sample"),
    "pandas": pd.DataFrame(SHEET),
    "polars": pl.DataFrame(SHEET),
    "arrow": pa.table(SHEET),
    "dict": SHEET,
}
each_sheet = pytest.mark.parametrize("sheet", SHEETS.values(), ids=SHEETS)


def effects(sheet, counts, **options):
    return cm.fit_many("~ treated", sheet, counts, "poisson", **options).params["treated"]


@each_sheet
def test_counts_in_another_order(sheet):
    misspelt = COUNTS.rename(index={"S5": "S-5"})
    with pytest.raises(cm.DataError, match="same labels in a different order"):
        effects(sheet, COUNTS[::-1])
    with pytest.raises(cm.DataError, match="such as 'S4', in different places"):
        effects(sheet, misspelt[::-1])
    for counts in (COUNTS, misspelt, COUNTS.add_suffix(".bam", axis=0), COUNTS.to_numpy()):
        assert_allclose(effects(sheet, counts), LOG_RATIOS, atol=1e-7)


@each_sheet
def test_library_sizes_in_another_order(sheet):
    sizes = COUNTS.sum(axis=1)
    with pytest.raises(cm.DataError, match=r"exposure.*different order"):
        effects(sheet, COUNTS.to_numpy(), exposure=sizes[::-1])
    expected = effects(sheet, COUNTS, exposure=sizes.to_numpy())
    assert_allclose(effects(sheet, COUNTS, exposure=sizes), expected)


@each_sheet
def test_a_square_table_on_its_side(sheet):
    with pytest.raises(cm.DataError, match="transpose it"):
        effects(sheet, COUNTS.T)
    flows = COUNTS.set_axis(NAMES, axis=1)  # from each place to each other
    assert_allclose(effects(sheet, flows), LOG_RATIOS, atol=1e-7)


def test_a_column_may_name_each_rows_partner():
    assert_allclose(effects({"twin": NAMES[::-1], **SHEET}, COUNTS), LOG_RATIOS, atol=1e-7)
    series = dict(SHEETS["index"].assign(twin=NAMES[::-1]).items())
    assert_allclose(effects(series, COUNTS), LOG_RATIOS, atol=1e-7)


def test_numbers_as_names():
    sheet = pd.DataFrame(SHEET, index=[0, 2, 3, 5, 8, 9])
    assert_allclose(effects(sheet, COUNTS.reset_index(drop=True)), LOG_RATIOS, atol=1e-7)
    with pytest.raises(cm.DataError, match="such as 8, in different places"):
        effects(sheet, COUNTS.set_axis([7, 8, 5, 3, 2, 0]))


def test_responses_can_be_named():
    found = effects(SHEET, COUNTS.to_numpy(), names=COUNTS.columns)
    assert found.to_dict() == pytest.approx(LOG_RATIOS.to_dict(), abs=1e-7)
    with pytest.raises(cm.DataError, match="Column 'a' of counts is negative"):
        effects(SHEET, -COUNTS.to_numpy(), names=COUNTS.columns)
    with pytest.raises(cm.DataError, match="names has 2 entries but counts has 6"):
        effects(SHEET, COUNTS, names=["a", "b"])
