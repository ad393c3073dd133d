"""A loaded fit is the fit that was saved, and any other file is refused in plain words."""

import contextlib
import json
import os
import warnings
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import countmix as cm
from countmix import limits
from countmix.output.saving.envelope import FORMAT, _number, checksum
from support.simulate import simulate

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")

SAVED = Path(__file__).parents[1] / "saved"
FORMAT_1 = ["plain", "slopes", "zeros"]
FORMAT_2 = [
    f"format2/{name}" for name in ("smeared", "named", "hurdle", "compois", "adjusted", "clustered")
]
DATA = simulate(300, row_sd=0.5, g_sd=0.5, slope_sd=0.3, zero_share=0.2, mean=4, h_size=50)
DATA = DATA.assign(t=1 + DATA.row % 3, none=DATA.y * (DATA.f != "e"), few=DATA.row % 2 + 1)
DATA["sité"] = "Zürich " + DATA.g.astype(str)
MODELS = [
    ("y ~ bs(x1, df=4) + poly(x2, 2) + C(f, Sum) + scale(x3)", {"exposure": "t"}),
    ("y ~ x1 * f + (1 + x1 | sité) + (1 | h)", {"family": "nb2", "freq_weights": "t"}),
    ("y ~ x1 + (1 | h/g)", {"family": "nb1", "zero_inflation": "x2"}),
    ("none ~ x1 + I(2 * x1) + f", {"family": "genpoisson", "cluster": "g"}),
    ("y ~ x1 + offset(log(t))", {"family": "quasipoisson"}),
    ("y ~ x1 + (1 | row) + (1 | g)", {"family": "poisson"}),
    ("few ~ x1 + (x1 || g)", {"zero_inflation": "1", "method": "laplace"}),
]


def assert_same(loaded, fit, new):
    assert str(loaded.summary()) == str(fit.summary())
    pairs = [(loaded.tidy(), fit.tidy()), (loaded.wald_test_terms(), fit.wald_test_terms())]
    pairs += [(loaded.rate_ratios(), fit.rate_ratios())]
    pairs += zip(loaded.random_effects.values(), fit.random_effects.values(), strict=True)
    for kind in ("conditional", "marginal", "typical", "zero"):
        pairs.append([f.predict(new, kind).to_frame() for f in (loaded, fit)])
    pairs.append([f.predict_interval(new, "marginal") for f in (loaded, fit)])
    for one, other in pairs:
        pd.testing.assert_frame_equal(one, other, check_exact=True)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_round_trip(formula, options, tmp_path):
    fit, path = cm.fit(formula, DATA, **options), tmp_path / "fit.json"
    fit.save(path)
    json.loads(path.read_text("ascii"), parse_constant=pytest.fail)
    assert_same(cm.load(path), fit, DATA)
    cm.load(str(path)).save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


def test_a_model_from_arrays(tmp_path):
    x = DATA[["x1", "x2"]].to_numpy()
    fit = cm.Model.from_arrays(DATA.y, x).fit()
    fit.save(tmp_path / "fit.json")
    assert_same(cm.load(tmp_path / "fit.json"), fit, x)


@pytest.mark.parametrize("file", [*FORMAT_1, *FORMAT_2])
def test_files_of_every_format_still_open(file):
    """Never write these files again. expected.csv is what the fits predicted before saving."""
    path = SAVED / f"{file}.json"
    fit, expected, name = cm.load(path), pd.read_csv(path.with_name("expected.csv")), path.stem
    np.testing.assert_allclose(fit.predict(expected), expected[name], rtol=1e-10)
    upper = fit.predict_interval(expected, "marginal").upper
    np.testing.assert_allclose(upper, expected[f"{name}_upper"], rtol=1e-10)
    assert fit.formula in str(fit.summary())


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_is_saved_again_in_the_current_format(name, tmp_path):
    fit, path = cm.load(SAVED / f"{name}.json"), tmp_path / "fit.json"
    fit.save(path)
    assert json.loads(path.read_bytes())["countmix_format"] == FORMAT == 2
    assert_same(cm.load(path), fit, pd.read_csv(SAVED / "expected.csv"))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = (SAVED / "slopes.json").read_bytes().rstrip()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        (tmp_path / "fit.json").write_bytes(whole[:length])
        with pytest.raises(cm.DataError, match="cut short"):
            cm.load(tmp_path / "fit.json")


def test_no_rows_are_saved(tmp_path):
    sizes = []
    for rows in (200, 20_000):
        cm.fit("y ~ x1 + f", simulate(rows)).save(tmp_path / "fit.json")
        sizes.append((tmp_path / "fit.json").stat().st_size)
    assert sizes[1] < sizes[0] + 200  # for further digits
    fit = cm.load(SAVED / "slopes.json")
    for call in (fit.predict, fit.simulate, fit.sd_conf_int, lambda: fit.bootstrap(5)):
        with pytest.raises(ValueError, match="training rows"):
            call()
    with pytest.raises(ValueError, match="known cluster needs the training rows"):
        fit.predict_interval(pd.read_csv(SAVED / "expected.csv"))


def test_the_context_keeps_its_meaning(tmp_path):
    path, context = tmp_path / "fit.json", {"log": np.log2, "shift": 10}
    fit = cm.fit("y ~ log(x1 + shift) + sqrt(t)", DATA, context=context)
    fit.save(path)
    with pytest.raises(cm.FormulaError, match="context"):
        cm.load(path)
    assert_same(cm.load(path, context={"log": np.log2, "sqrt": np.exp, "shift": 0}), fit, DATA)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, fit = tmp_path / "fit.json", cm.load(SAVED / "plain.json")
    path.write_text("old")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*fit\.json"):
        fit.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(encoding, tmp_path):
    document = json.loads((SAVED / "slopes.json").read_bytes())
    text = json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False).replace(".0,", ",")
    (tmp_path / "fit.json").write_text(text, encoding, newline="\r\n")
    new = pd.read_csv(SAVED / "expected.csv")
    assert_same(cm.load(tmp_path / "fit.json"), cm.load(SAVED / "slopes.json"), new)


def test_whole_numbers_may_gain_a_point_but_long_labels_are_not_rounded(tmp_path):
    path = tmp_path / "fit.json"
    path.write_text(json.dumps(json.loads((SAVED / "slopes.json").read_bytes(), parse_int=float)))
    assert_same(cm.load(path), cm.load(SAVED / "slopes.json"), pd.read_csv(SAVED / "expected.csv"))
    cm.fit("y ~ (1 | g)", DATA.assign(g=DATA.g + 2**60)).save(path)
    path.write_text(json.dumps(json.loads(path.read_bytes(), parse_int=float)))
    with pytest.raises(cm.DataError, match="changed"):
        cm.load(path)


@pytest.mark.parametrize("respell", [{"parse_int": float}, {"parse_float": _number}])
def test_labels_keep_their_type_however_numbers_are_spelt(respell, tmp_path):
    path, data = tmp_path / "fit.json", DATA.assign(dose=DATA.t / 2)
    fit = cm.fit("y ~ C(dose) + C(few) + poly(x1, 2) + bs(x2, df=4) + (1 | g)", data)
    fit.save(path)
    path.write_text(json.dumps(json.loads(path.read_bytes(), **respell)))
    assert_same(cm.load(path), fit, data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[1]", "not a fit saved by countmix"),
        (lambda text: text.replace('format": 1', 'format": 99'), "newer countmix"),
        (lambda text: text.replace('"theta": [', '"theta": [1, '), "changed since it was saved"),
        (lambda text: text + " " * 200_000, "the limit"),
    ],
)
def test_bad_files(change, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAVED_BYTES", 200_000)
    (tmp_path / "fit.json").write_text(change((SAVED / "plain.json").read_text()))
    with pytest.raises(cm.DataError, match=message):
        cm.load(tmp_path / "fit.json")


def write_signed(path, record, version=1):
    signature = checksum(json.dumps(record))
    path.write_text(json.dumps({"countmix_format": version, "sha256": signature, "fit": record}))


def test_a_formula_in_a_file_runs_no_code(tmp_path):
    record = json.loads((SAVED / "plain.json").read_bytes())["fit"]
    record["encoding"]["formula"] = f"y ~ I(open({str(tmp_path / 'ran')!r}, 'w'))"
    write_signed(tmp_path / "fit.json", record)
    with pytest.raises(cm.DataError, match="not allowed"):
        cm.load(tmp_path / "fit.json")
    assert not (tmp_path / "ran").exists()


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(min(len(value), 2))
    for key in keys:
        yield (*path, key)
        if isinstance(value[key], dict | list):
            yield from places(value[key], (*path, key))


JUNK = st.recursive(
    st.sampled_from([None, True, 0, 1, -1, 0.5, 10**12, 10**400, 1e308, "", "nan", "x1", "f"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("date"), inner),
    max_leaves=3,
)


@settings(max_examples=200)
@given(st.sampled_from([*FORMAT_1, *FORMAT_2]), JUNK, st.data())
def test_any_field_may_hold_anything(tmp_path_factory, name, junk, data):
    """Past the checksum, the fit is refused or works; no other exception may come of it."""
    saved = SAVED / f"{name}.json"
    file, new = json.loads(saved.read_bytes()), pd.read_csv(saved.with_name("expected.csv"))
    record = file["fit"]
    *parents, key = data.draw(st.sampled_from(list(places(record))))
    reduce(getitem, parents, record)[key] = junk
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    write_signed(path, record, file["countmix_format"])
    with contextlib.suppress(cm.DataError, cm.FormulaError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = cm.load(path)
        assert str(fit.summary())
        assert len(fit.predict_interval(new, "marginal")) == len(new)
