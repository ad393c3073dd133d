"""Fits of format 1 keep the meaning that their formulas had, and format 2 holds our own state."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import countmix as cm

SAVED = Path(__file__).parents[1] / "saved" / "formulas"  # make.py there is their origin
EXPECTED = json.loads((SAVED / "expected.json").read_text())
ROWS = pd.read_csv(SAVED / "rows.csv")
FUNCTIONS = {"weigh": lambda x, v: x * len(v * 2), "since": lambda k: k - k.min()}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_formula_that_is_now_read_otherwise_gives_what_it_gave(name, tmp_path):
    loaded, expected = cm.load(SAVED / f"{name}.json", context=FUNCTIONS), EXPECTED[name]
    loaded.save(tmp_path / "again.json")
    for fit in (loaded, cm.load(tmp_path / "again.json", context=FUNCTIONS)):
        assert fit.formula == expected["formula"]
        assert [*fit.params.index, *fit.sd.index] == expected["names"]
        np.testing.assert_allclose(fit.predict(ROWS), expected["means"], rtol=1e-12)


def test_loading_an_old_file_leaves_the_same_formula_its_new_meaning():
    old = cm.load(SAVED / "choices.json")
    assert len(cm.fit(old.formula, ROWS, "poisson").params) == len(old.params) + 1


def test_the_state_of_transforms_has_the_documented_keys(tmp_path):
    keys = {
        "scale(x)": {"center", "scale"},
        "poly(k, 2)": {"centres", "squared_norms"},
        "bs(dose, df=3)": {"knots"},
        "cc(z, df=3)": {"knots"},
        "cr(x * z, df=2, constraints='center')": {"knots", "means"},
    }
    cm.fit("y ~ " + " + ".join(keys), ROWS, "poisson").save(tmp_path / "new.json")
    cm.load(SAVED / "splines.json").save(tmp_path / "old.json")
    new, old = (
        json.loads((tmp_path / name).read_text())["fit"]["encoding"]["state"]
        for name in ("new.json", "old.json")
    )
    assert {call: set(state) for call, state in new.items()} == keys
    assert all(set(state) in keys.values() for state in old.values())
