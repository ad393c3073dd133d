"""A quick version of validation/coverage.py, whose own limits are 93% to 97%."""

import runpy
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "validation" / "coverage.py"))


def test_intervals_cover_with_sparse_counts():
    wald, profile, row_sd, _ = SCRIPT["coverage"](SCRIPT["CELLS"]["500 rows, mean 0.3"], 150)
    # Three standard errors of a share of 600 intervals, and of 150.
    assert [wald, profile] == pytest.approx([95, 95], abs=2.7)
    assert 89.7 < row_sd < 100
