"""A table that is awkward to read in batches, and the comparison with a fit in memory."""

import warnings

import numpy as np
import pandas as pd

import countmix as cm
from countmix.streaming import survey
from countmix.streaming.sources import local


def use_small_batches(monkeypatch):
    """So that a small table takes many batches, and is more than its pilot."""
    monkeypatch.setattr(local, "BATCH_ROWS", 350)
    monkeypatch.setattr(local, "MOST_SPLITS", 3)
    monkeypatch.setattr(survey, "LEAST_PILOT_ROWS", 200)


def awkward_table(rows=2400, seed=5):
    """Sorted by the response, with one level that only the largest counts have."""
    rng = np.random.default_rng(seed)
    plot = rng.integers(0, 120, rows)
    site = plot // 3
    table = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "year": rng.integers(1990, 2021, rows),
            "kind": rng.choice(["oak", "pine", "yew"], rows),
            "site": [f"s{i}" for i in site],
            "plot": plot,
            "bed": plot % 3,
            "region": site // 2,
            "days": rng.uniform(0.5, 2, rows),
            "times": rng.integers(0, 4, rows),
        }
    )
    eta = 0.3 + (0.4 + rng.normal(0, 0.3, 40)[site]) * table.x + rng.normal(0, 0.5, rows)
    eta += rng.normal(0, 0.5, 40)[site] + rng.normal(0, 0.4, 120)[plot]
    table["y"] = rng.poisson(table.days * np.exp(eta)) * (rng.random(rows) > 0.15)
    table = table.sort_values("y", ignore_index=True)
    table.loc[rows - 60 :: 4, "kind"] = "ash"  # and so the reference level
    return table


def write_files(table, folder, files=4):
    folder.mkdir(exist_ok=True)
    for i, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        table.iloc[rows].to_parquet(folder / f"part{i}.parquet", index=False)
    return folder


def fit_both(formula, source, table, **options):
    """Checks that the source gives the table's fit and warnings, and returns both fits."""
    fits, messages = [], []
    for data in (source, table):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", cm.FitWarning)
            fits.append(cm.fit(formula, data, **options))
        messages.append([str(w.message) for w in caught if w.category is cm.FitWarning])
    assert messages[0] == messages[1]
    assert_same_fit(*fits)
    return fits


def assert_same_fit(found, expected):
    for name in ("status", "family", "method", "nobs", "df_resid", "notes"):
        assert getattr(found, name) == getattr(expected, name), name
    np.testing.assert_allclose(found.llf, expected.llf, rtol=0, atol=1e-5)
    for name in ("params", "sd", "zero_params", "dispersion_params"):
        if getattr(expected, name) is not None:
            pd.testing.assert_series_equal(
                getattr(found, name), getattr(expected, name), rtol=1e-9, atol=1e-6
            )
    np.testing.assert_allclose(found.dispersion or 0, expected.dispersion or 0, rtol=0, atol=1e-6)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=1e-4)
    for name in ("pearson_chi2", "deviance"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-5)
    for name, effects in expected.random_effects.items():
        pd.testing.assert_frame_equal(found.random_effects[name], effects, atol=1e-5)
