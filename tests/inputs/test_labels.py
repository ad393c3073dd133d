"""A label is the same label however it is stored, wherever labels are compared."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import countmix as cm
from countmix.tables import identity
from countmix.tables.columns import read_column

PLOTS = np.arange(72) % 6 + 1
BLOCKS = np.arange(72) // 36
Y = np.random.default_rng(4).poisson(np.array([1, 30, 4, 60, 12, 2])[PLOTS - 1] * (1 + 2 * BLOCKS))
DAYS = pd.Timestamp("2023-03-23") + pd.to_timedelta(PLOTS, "D")  # over a change of the clocks
LOCAL = DAYS.tz_localize("Europe/Oslo")
PADDED = [f"{plot:04d}" for plot in PLOTS]
WORDS = [f"plot {plot}" for plot in PLOTS]
PAIRS = [("north", int(plot)) for plot in PLOTS]

# Pairs of columns that hold the same labels.
STORED = {
    "padded": (PADDED, PLOTS),
    "padded floats": (PADDED, PLOTS * 1.0),
    "categories": (pd.Categorical(PADDED), PLOTS),
    "decimal text": ([f"{plot / 10:.2f}" for plot in PLOTS], PLOTS / 10),
    "decimals": (pd.Categorical([Decimal(f"0.{plot}0") for plot in PLOTS]), PLOTS / 10),
    "float32": (np.float32(PLOTS / 7), PLOTS / 7),
    "large float32": (np.float32(PLOTS + 54321.1), PLOTS + 54321.1),
    "float32 as text": (np.float32(PLOTS / 10), [f"0.{plot}" for plot in PLOTS]),
    "iso dates": (DAYS, DAYS.strftime("%Y-%m-%dT%H:%M:%S.000")),
    "dates": (DAYS, DAYS.date),
    "zones": (LOCAL, LOCAL.tz_convert("Asia/Tokyo")),
    "zones as text": (LOCAL, LOCAL.astype(str)),
    "durations": (pd.to_timedelta(PLOTS, "D"), pa.array(PLOTS * 86400, pa.duration("s"))),
    "booleans": (PLOTS % 2 == 0, np.where(PLOTS % 2, "FALSE", "TRUE")),
    "flags": (PLOTS % 2 == 0, 1 - PLOTS % 2),
    "padding": ([f"{word}\0\0" for word in WORDS], [f"\u200e{word}" for word in WORDS]),
    "bytes": ([word.encode() for word in WORDS], WORDS),
    "tuples": (PAIRS, [("north", text) for text in PADDED]),
    "tuples as text": (PAIRS, list(map(str, PAIRS))),
}


def table(labels):
    return {"y": Y, "b": BLOCKS, "g": labels}


def halves(first, second):
    """One column, with every other run of the plots stored in each way."""
    first, second = (
        v.to_pylist() if isinstance(v, pa.Array) else pd.Series(v).tolist() for v in (first, second)
    )
    return [(first, second)[row // 6 % 2][row] for row in range(len(Y))]


@pytest.mark.parametrize("right", ["C(g)", "(1 | g)", "(1 | b:g)"])
@pytest.mark.parametrize("pair", STORED.values(), ids=STORED)
def test_new_data_may_store_the_labels_in_another_way(pair, right):
    for trained, new in (pair, pair[::-1]):
        fit = cm.fit(f"y ~ {right}", table(trained), "poisson")
        assert np.ptp(fit.fittedvalues) > 10
        assert_allclose(fit.predict(table(new)), fit.predict(table(trained)))


@pytest.mark.parametrize("pair", STORED.values(), ids=STORED)
def test_a_column_may_store_its_labels_in_two_ways(pair):
    clean, mixed = (cm.fit("y ~ (1 | g)", table(g), "poisson") for g in (pair[0], halves(*pair)))
    assert len(mixed.random_effects["g"]) == len(clean.random_effects["g"])
    assert mixed.llf == pytest.approx(clean.llf)
    assert len(clean.influence(by=halves(*pair))) == len(clean.random_effects["g"])


@pytest.mark.parametrize("pair", STORED.values(), ids=STORED)
def test_two_columns_are_compared_as_labels(pair):
    shifted = halves(pair[1], pair[1])
    shifted[:2] = shifted[1::-1]
    fit = cm.fit("y ~ I(g == h)", {**table(pair[0]), "h": shifted}, "poisson")
    assert_allclose(fit.fittedvalues, np.where(np.arange(72) < 2, Y[:2].mean(), Y[2:].mean()))


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (PADDED, "2"),
        (PLOTS, "'002'"),
        (np.float32(PLOTS / 10), "0.2"),
        (DAYS, "'2023-03-25T00:00'"),
        (LOCAL, "'2023-03-25 00:00+01:00'"),
        ([word.encode() for word in WORDS], "'plot 2'"),
    ],
)
def test_a_formula_finds_its_label(labels, written):
    expected = np.where(PLOTS == 2, Y[PLOTS == 2].mean(), Y[PLOTS != 2].mean())
    for test in (f"g == {written}", f"{written} != g", f"g %in% c({written})"):
        assert_allclose(cm.fit(f"y ~ I({test})", table(labels), "poisson").fittedvalues, expected)
    fit = cm.fit(f"y ~ relevel(g, ref={written})", table(labels), "poisson")
    assert fit.params["Intercept"] == pytest.approx(np.log(expected[1]))


@pytest.mark.parametrize("right", ["C(g)", "(1 | g)", "(1 | b:g)"])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (PADDED, PLOTS.astype(str), "differ only in how they are typed|new level"),
        (LOCAL, DAYS, "local or UTC"),
        (LOCAL, DAYS.strftime("%Y-%m-%d"), "local or UTC"),
        (DAYS, DAYS.strftime("%d/%m/%Y"), "Store the dates alike|new level"),
        (DAYS.astype(str), DAYS.strftime("%d.%m.%Y"), "Store the dates alike|new level"),
        (DAYS.strftime("%d %b %Y"), DAYS.strftime("%d/%m/%Y"), "Store the dates alike|new level"),
        (DAYS.strftime("%d/3/%Y"), DAYS.strftime("%d/03/%Y"), "how they are typed|new level"),
        (DAYS, 20230323 + PLOTS, "Store the dates alike|new level"),
    ],
)
def test_labels_that_may_or_may_not_be_known_are_refused(first, second, message, right):
    for trained, new in ((first, second), (second, first)):
        fit = cm.fit(f"y ~ {right}", table(trained), "poisson")
        with pytest.raises(cm.DataError, match=message):
            fit.predict(table(new))


def test_a_number_that_could_be_either_of_two_labels_is_refused():
    fit = cm.fit("y ~ (1 | g)", table(pd.Categorical(["01", "001", "02"] * 24)), "poisson")
    with pytest.raises(cm.DataError, match="either '001' or '01'"):
        fit.predict({"g": [1]})
    with pytest.raises(cm.DataError, match=r"either '1\.1' or '1\.10'"):
        cm.fit("y ~ (1 | g)", table(["1.1", "1.10", 1.1] * 24))


def test_a_time_without_a_zone_is_matched_only_with_utc():
    fit = cm.fit("y ~ (1 | g)", table(DAYS.tz_localize("UTC")), "poisson")
    assert_allclose(fit.predict(table(DAYS)), fit.fittedvalues)
    with pytest.raises(cm.DataError, match="Give them all a zone"):
        cm.fit("y ~ (1 | g)", table(halves(LOCAL, DAYS)))


@pytest.mark.parametrize("hold", [dict, pl.LazyFrame])
@pytest.mark.parametrize(
    "labels",
    [
        ["Hell's gap", "Hell\u2019s gap", "x"],
        ["7", "007", "8"],
        ["7", "7.0", "8"],
        ["2023-05-01", "2023-05-01 00:00:00", "x"],
    ],
)
def test_text_that_is_typed_in_two_ways_is_refused(labels, hold):
    with pytest.raises(cm.DataError, match="differ only in how they are typed"):
        cm.fit("y ~ (1 | g)", hold(table(labels * 24)))


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10", "1.100"],
        ["1E3", "10E2", "1000"],
        ["A01", "A1", "A01.0"],
        [1000000.5, 1000000.51, 1000000.52],
        [2**60, 2**60 + 1, "x"],
        pd.Categorical(["7", "07", "007"]),
    ],
)
def test_labels_that_only_resemble_each_other_stay_apart(labels):
    fit = cm.fit("y ~ (1 | g)", table(pd.Series(labels).take(PLOTS % 3).array), "poisson")
    assert len(fit.random_effects["g"]) == 3
    assert_allclose(fit.predict({"g": labels}), fit.fittedvalues[[2, 0, 1]])


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (PLOTS, "new"),
        (PADDED, 7),
        (DAYS, "new"),
        (DAYS.strftime("%d/%m/%Y"), "1/12/2030"),
        (DAYS, datetime.date(2030, 1, 1)),
        (WORDS, -1),
    ],
)
def test_a_new_cluster_is_still_new(trained, new):
    fit = cm.fit("y ~ (1 | g)", table(trained), "poisson")
    assert_allclose(fit.predict({"g": [new]}), fit.predict({"g": [new]}, kind="marginal"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (pd.Series(["7", "007", "8"] * 24), "how they are typed"),
        (pd.Series(2.0**53 + PLOTS), "too coarse"),
        (pd.Series(WORDS)[::-1], "different order"),
    ],
)
def test_labels_given_after_the_fit_meet_the_same_checks(labels, message):
    fit = cm.fit("y ~ b", pd.DataFrame(table(PLOTS)), "poisson")
    with pytest.raises(cm.DataError, match=message):
        fit.influence(by=labels)
    with pytest.raises(cm.DataError, match=message):
        fit.check(groups=labels.to_frame("g"))


def test_a_fit_in_the_first_format_still_reads_a_time_without_a_zone_as_utc(tmp_path):
    fit = cm.fit("y ~ C(g)", table(LOCAL), "poisson")
    fit.save(path := tmp_path / "fit.json")
    zoneless = table(LOCAL.tz_convert(None))
    with pytest.raises(cm.DataError, match="local or UTC"):
        cm.load(path).predict(zoneless)
    released = Path(__file__).parents[1] / "saved" / "zoned.json"  # this fit, saved by 0.1.0
    assert_allclose(cm.load(released).predict(zoneless), fit.fittedvalues)


@given(st.floats(-1e6, 1e6).filter(lambda number: abs(number) > 1e-30))
def test_a_float32_goes_to_the_partition_of_the_number_that_it_came_from(number):
    assert len(set(identity.hashes((number, float(np.float32(number)))))) == 1


def test_rounding_error_makes_no_new_cluster_in_batches(tmp_path):
    data = pd.DataFrame(table(np.where(BLOCKS, PLOTS * 0.1, PLOTS / 10)))
    for block, part in data.groupby("b"):
        part.to_parquet(tmp_path / f"{block}.parquet", index=False)
    streamed, whole = (cm.fit("y ~ (1 | g)", source, "poisson") for source in (tmp_path, data))
    assert len(streamed.random_effects["g"]) == 6
    assert streamed.llf == pytest.approx(whole.llf)


@pytest.mark.parametrize("values", [[3, None, 5], [0.5, np.nan, 2.5], [b"a", None, b"b"]])
def test_a_gap_inside_a_dictionary_is_missing(values):
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array([0, 1, 2, None], pa.uint8()), pa.array(entries))
        for entries in (values, values[::-1])
    ]
    column = read_column(pa.chunked_array(chunks), "f")
    assert column.values.levels == (values[0], values[2])
    assert column.values.codes.tolist() == [0, -1, 1, -1, 1, -1, 0, -1]
    assert np.array_equal(column.missing, column.values.codes < 0)
