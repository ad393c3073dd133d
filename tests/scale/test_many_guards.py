"""Each of many responses, and each bootstrap replicate, gets a single fit's answer or refusal."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import countmix as cm
from countmix.model.many.refits import fit_columns, plan_refits
from countmix.output.report.many_tables import quiet_notes
from support.hard_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")

ROWS = 64
ROW = np.arange(ROWS)
DATA = pd.DataFrame(
    {
        "x": np.random.default_rng(0).normal(size=ROWS),
        "f": np.array(list("abc"))[ROW % 3],
        "h": np.array(["u", "v"])[ROW // 3 % 2],
        "g": ROW // 2,
        "w": 1 + (ROW % 5 == 0) - (ROW % 7 == 0),
        "t": 1 + ROW % 4 / 2,
    },
    index=[f"sample {row}" for row in ROW],
)
MODELS = [
    ("x + f", "poisson", {}),
    ("f * h", "olre", {"exposure": "t"}),
    ("0 + f + h", "nb1", {"freq_weights": "w"}),
    ("C(f, Sum) + h * x", "nb2", {}),
    ("I(f == 'c') + f + x + I(2 * x)", "poisson", {"cov": "robust"}),
    ("f + x", "quasipoisson", {}),
    ("f + x", "quasipoisson", {"cluster": "g"}),
    ("h + x", "genpoisson", {}),
    ("h + (1 | g)", "nb2", {"cov": "robust"}),
    ("x + h", "poisson", {"zero_inflation": "f"}),
    ("f + (1 | g)", "poisson", {"zero_inflation": "h", "method": "laplace"}),
]
PARTS = [
    ROW < 0,
    DATA.f == "a",
    DATA.f == "c",
    DATA.h == "u",
    (DATA.f == "b") & (DATA.h == "u"),
    ROW >= 2,
    ROW >= 4,
    ROW >= 40,
    ROW >= 0,
]
REFUSALS = {
    "all_zero": "zero in every row",
    "too_few_rows": "No rows are left|more parameters|single level|needs more rows",
}
WARNINGS = ("eparation", "did not converge", "collinear", "NaN too", "robust errors")


def damaged(seed, zeros, gaps):
    rng = np.random.default_rng(seed)
    y = rng.poisson(np.exp(rng.normal(1, 0.8, ROWS))) * (rng.random(ROWS) > 0.2)
    return np.where(PARTS[gaps], np.nan, np.where(PARTS[zeros], 0, y))


def with_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    text = " ".join(str(warning.message) for warning in caught)
    return result, {kind for kind in WARNINGS if kind in text}


def assert_same_estimates(many, j, single):
    assert many.status.iloc[j] == single.status
    assert many.floored.iloc[j] == any("negative curvature" in note for note in single.notes)
    for name in ("params", "sd", "zero_params"):
        if (expected := getattr(single, name)) is not None:
            assert_allclose(getattr(many, name).iloc[j].to_numpy(float), expected, 1e-5, 1e-7)
    if single.dispersion is not None:
        assert_allclose(many.dispersion.iloc[j], single.dispersion, 1e-5, 1e-7)


PART = st.integers(0, len(PARTS) - 1)


@settings(max_examples=250, derandomize=True, deadline=None)
@given(st.sampled_from(MODELS), st.integers(0, 20), PART, PART)
def test_a_response_gets_a_single_fits_answer_and_warnings_or_its_refusal(model, seed, zeros, gaps):
    right, family, options = model
    y = damaged(seed, zeros, gaps)
    many, kinds = with_warnings(lambda: cm.fit_many(f"~ {right}", DATA, y, family, **options))
    prepared = cm.Model(f"~ {right}", DATA, family, **options)
    if (status := many.status.iloc[0]) in REFUSALS:
        assert many.params.isna().all(axis=None)
        with pytest.raises(cm.DataError, match=REFUSALS[status]):
            prepared.fit(y=y)
        return
    single, expected_kinds = with_warnings(lambda: prepared.fit(y=y))
    assert_same_estimates(many, 0, single)
    assert kinds == expected_kinds
    assert_allclose(many.bse.iloc[0], single.bse, 1e-4, 1e-7)
    assert_allclose([many.nobs.iloc[0], many.aic.iloc[0]], [single.nobs, single.aic])


@pytest.mark.parametrize(("right", "family", "options"), MODELS)
def test_a_replicate_is_the_single_fit_of_its_simulated_counts(right, family, options):
    options = {key: value for key, value in options.items() if key != "freq_weights"}
    model = cm.Model(f"~ {right}", DATA, family, **options)
    fit = model.fit(y=damaged(1, 0, 0) // 6)
    replicates = fit.bootstrap(12, seed=5)
    for j, y in enumerate(fit.simulate(12, seed=5).T):
        if replicates.status[j] in ("all_zero", "not_converged"):
            assert not y.any() or model.fit(y=y).status == "not_converged"
            assert replicates.params.iloc[j].isna().all()
        else:
            assert_same_estimates(replicates, j, model.fit(y=y))


@pytest.mark.parametrize(("right", "gaps"), [("f", 1), ("h", 3), ("0 + f + h", 3)])
def test_no_level_stands_in_for_a_reference_that_has_no_rows(right, gaps):
    counts = {"whole": damaged(0, 0, 0), "gaps": damaged(0, 0, gaps)}
    with pytest.warns(cm.FitWarning, match="1 of 2 responses: 'gaps'.*NaN too"):
        params = cm.fit_many(f"~ {right}", DATA, counts, "poisson").params
    assert params.loc["whole"].notna().all()
    assert params.loc["gaps"].isna().all()


def test_series_in_a_dict_must_be_in_the_order_of_the_data():
    y = pd.Series(damaged(0, 0, 0), DATA.index)
    for arguments in (
        {"counts": {"a": y[::-1]}},
        {"counts": {"a": y.reset_index(drop=True), "b": y[::-1]}},
        {"counts": {"a": y, "b": y[::-1]}},
        {"counts": {"a": y}, "exposure": {"a": DATA.t[::-1]}},
    ):
        for data in (DATA, DATA.reset_index()):
            with pytest.raises(cm.DataError, match="different order"):
                cm.fit_many("~ x", data, **arguments)
    assert cm.fit_many("~ x", DATA, {"a": y, "b": y.to_numpy()}).converged.all()


def test_offsets_by_response_meet_the_checks_of_a_single_fit():
    counts = np.column_stack([damaged(seed, 0, 0) for seed in range(12)])
    exposure = np.tile(DATA[["t"]], 12)
    offset = np.log(exposure)
    for arguments in (
        {"exposure": exposure, "offset": offset},
        {"exposure": "t", "offset": offset},
    ):
        with pytest.raises(cm.DataError, match="would count twice"):
            cm.fit_many("~ x", DATA, counts, "poisson", **arguments)
    offset[:, -1] = 2 * exposure[:, -1]
    offset[0, -1], counts[0, -1] = -np.inf, 0
    notes = " ".join(cm.fit_many("~ x", DATA, counts, "poisson", offset=offset).notes)
    assert "has not been logged" in notes
    assert "zero exposure were set aside for 1 of 12 responses" in notes


def test_a_floored_approximation_is_reported():
    model = CASES["2572"].problem().model()
    single, sample = model.fit(), model._sample
    refits = fit_columns(plan_refits(sample, model._options), sample.counts[:, None])
    assert refits.floored.tolist() == [single._fitted.integration.floored] == [True]
    assert refits.loglik[0] == pytest.approx(single.llf)
    assert "negative curvature" in quiet_notes(refits, pd.Index(["gene"]))[0]
