"""Models side by side, on one likelihood scale."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from countmix.api.streamed import source_candidates
from countmix.model.options import read_options
from countmix.streaming.sources import as_source
from support.simulate import FIXED, simulate

DOSE = "y ~ log(dose + 10)"
PLATES = DOSE + " + (1 | plate)"


def test_table_5_of_payne_and_others(salmonella):
    """The published rows need 69 for the count 60. Its mixed AICs count one parameter more."""
    data = salmonella.replace({"y": {60: 69}})
    table = cm.compare(
        PLATES, data, families=["poisson", "nb2"], method="laplace", inference="asymptotic"
    )
    assert list(table.index) == ["nb2 + (1 | plate)", "poisson + (1 | plate)", "nb2", "poisson"]
    assert_allclose(table.aic, [141.02 - 2, 152.85 - 2, 140.43, 171.77], atol=5e-3)
    assert_allclose(table["rate_ratio[log(dose + 10)]"], [1.132, 1.119, 1.134, 1.119], atol=5e-4)
    assert_allclose(table["se[log(dose + 10)]"], [0.047, 0.027, 0.057, 0.027], atol=5e-4)
    assert table.pearson_ratio["poisson"] == pytest.approx(5.33, abs=5e-3)


def test_candidates_are_the_fits_one_would_make(ships):
    ships, formula = ships[ships.service > 0], "incidents ~ C(period)"
    table = cm.compare(formula + " + (1 | type)", ships, exposure="service")
    assert len(table) == 10
    for label, row in table.iterrows():
        fit = cm.fit(
            formula + label.removeprefix(row.family), ships, row.family, exposure="service"
        )
        assert_allclose([row.llf, row.aic, row.bic], [fit.llf, fit.aic, fit.bic])
        assert row.parameters == round(fit.aic / 2 + fit.llf)
        assert row.pearson_ratio == pytest.approx(fit.pearson_chi2 / fit.df_resid)
        assert row["pvalue[C(period)[T.75]]"] == pytest.approx(fit.pvalues.iloc[1])


def test_candidates_warn_once(salmonella):
    with pytest.warns(cm.FitWarning, match="collinear") as caught:
        cm.compare("y ~ dose + I(2 * dose)", salmonella)
    assert len(caught) == 1


def test_labels_tell_models_apart(salmonella):
    fit, flat = cm.fit(DOSE, salmonella), cm.fit("y ~ 1", salmonella, zero_inflation="1")
    table = cm.compare(flat, fit, fit)
    assert set(table.index) == {f"olre: {DOSE}", f"olre: {DOSE} [2]", "olre: y ~ 1, zeros ~ 1"}
    assert "note" not in table


def test_a_laplace_fit_is_made_exact(salmonella):
    rough, nb2 = cm.fit(DOSE, salmonella, method="laplace"), cm.fit(DOSE, salmonella, "nb2")
    table = cm.compare(rough, nb2)
    assert table.llf["olre"] == cm.fit(DOSE, salmonella).llf != rough.llf
    assert table.note.to_dict() == {"olre": "refitted (was laplace)", "nb2": ""}


def test_fits_that_all_chose_laplace_keep_it(salmonella):
    fits = [cm.fit(PLATES, salmonella, family, method="laplace") for family in ("olre", "nb2")]
    assert set(cm.compare(*fits).llf) == {fit.llf for fit in fits}


@pytest.mark.parametrize("family", ["nb2", "olre"])
def test_crossed_factors_leave_an_exact_fit_as_it_is(family):
    data = simulate(300, g_sd=1, g_size=3, h_size=30, row_sd=0.5)
    one = cm.fit(FIXED + " + (1 | g)", data, family)
    two = cm.fit(FIXED + " + (1 | g) + (1 | h)", data, family)
    assert set(cm.compare(one, two).llf) == {one.llf, two.llf}
    rough = cm.fit(FIXED + " + (1 | g) + (1 | h)", data, family, method="laplace")
    assert set(cm.compare(one, rough).llf) == {one.llf, two.llf}


def test_different_counts_are_refused(salmonella):
    fit = cm.fit(DOSE, salmonella)
    others = {
        "18 in the first and 17": cm.fit(DOSE, salmonella[1:]),
        "18 in the first and 36": cm.fit(DOSE, salmonella, freq_weights="plate"),
        "different responses": cm.fit(DOSE, salmonella.assign(y=salmonella.y + 1)),
    }
    for message, other in others.items():
        with pytest.raises(cm.DataError, match=message):
            cm.compare(fit, other)


def test_different_dropped_rows_are_refused_though_their_counts_agree():
    data = {"y": [1, 1, 4, 2, 7], "a": [np.nan, 1, 2, 3, 5], "b": [1, np.nan, 2, 3, 5]}
    with pytest.warns(cm.FitWarning):
        fits = [cm.fit(f"y ~ {x}", data, "poisson") for x in "ab"]
    with pytest.raises(cm.DataError, match="left out different rows"):
        cm.compare(*fits)


def test_bad_arguments(salmonella):
    fit = cm.fit(DOSE, salmonella)
    with pytest.raises(ValueError, match="no likelihood"):
        cm.compare(fit, cm.fit(DOSE, salmonella, "quasipoisson"))
    with pytest.raises(TypeError, match="not a list"):
        cm.compare([fit, fit])
    with pytest.raises(ValueError, match="method would be ignored"):
        cm.compare(fit, fit, method="laplace")
    with pytest.raises(ValueError, match="Did you mean 'nb2'"):
        cm.compare(DOSE, salmonella, families=["NB2"])


def test_models_without_the_random_terms_are_ranked_apart():
    """These sites hardly differ, so AIC alone would drop them."""
    data = simulate(120, g_size=20, row_sd=0.4, mean=5)
    table = cm.compare("y ~ x1 + (1 | g)", data)
    assert list(table.keeps_design) == [True] * 5 + [False] * 5
    assert list(table.index.str.contains("(1 | g)", regex=False)) == list(table.keeps_design)
    assert list(table.note.str.contains("ranked apart")) == list(~table.keeps_design)
    assert table.delta_aic.iloc[0] == 0 > table.delta_aic.iloc[5]
    assert table.aic.iloc[:5].is_monotonic_increasing
    assert table.aic.iloc[5:].is_monotonic_increasing
    assert "keeps_design" not in cm.compare("y ~ x1", data)


EXTRA_ZEROS = {"zero_inflation": "1"}


@pytest.mark.parametrize(
    ("truth", "family", "options", "models"),
    [
        ({"family": "nb2"}, "nb2", {}, 5),
        ({"family": "nb2", "zero_share": 0.25}, "nb2", EXTRA_ZEROS, 10),
        ({"family": "compois"}, "compois", {}, 6),
        ({"family": "compois", "zero_share": 0.25}, "compois", EXTRA_ZEROS, 11),
    ],
)
def test_extra_zeros_and_underdispersion_are_tried_when_suggested(truth, family, options, models):
    data = simulate(1500, mean=8, **truth)
    table = cm.compare(FIXED, data)
    assert len(table) == models
    assert table.index[0] == family + ", zeros ~ 1" * bool(options)
    assert table.aic.iloc[0] == pytest.approx(cm.fit(FIXED, data, family, **options).aic)
    assert list(cm.compare(FIXED, data, families=["nb2"]).index) == ["nb2"]


def test_a_suggested_model_is_found_and_refitted_in_batches(tmp_path):
    data = simulate(400, mean=8, row_sd=0.3, g_sd=0.4, zero_share=0.25)
    data.to_parquet(path := tmp_path / "counts.parquet")
    formula, options = "y ~ x1 + (1 | g)", read_options(threads=1)
    found, expected = (cm.compare(formula, rows, dispersion="x2") for rows in (path, data))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-3)
    assert "zeros ~ 1, dispersion ~ x2" in found.index[0]
    for fitted in source_candidates(formula, as_source(path), options, None)[4::3]:
        refitted = fitted.source.refit(fitted, fitted.options, floored=False)
        assert refitted.aic == pytest.approx(fitted.aic)


def test_separated_fits_are_marked():
    data = simulate(200, row_sd=0.5).eval("y = y * (f != 'b')")
    with pytest.warns(cm.FitWarning, match="Separation"):
        table = cm.compare("y ~ f", data)
    assert table.note.str.contains("separation").all()
