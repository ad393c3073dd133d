"""Fits of public data against figures from other software and from the literature."""

import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support import datasets

REFERENCE = tomllib.loads(Path(__file__).with_name("reference.toml").read_text())
# For the log-likelihood; for estimates, in standard errors; for standard errors, relative.
TOLERANCES = {"auto": (1e-5, 0.001, 0.002), "laplace": (1e-4, 0.01, 0.01)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        pytest.param(name, fit, id="-".join([name, *fit["model"].values()]).replace(" ", ""))
        for name, table in REFERENCE.items()
        for fit in table["fits"]
    ],
)
def test_reference_fit(name, expected):
    table, model, found = REFERENCE[name], expected["model"], expected["found"]
    # Six kinds of ship saw no service, and are set aside.
    with pytest.warns(cm.FitWarning, match="6") if name == "ships" else nullcontext():
        fit = cm.fit(
            " + ".join(filter(None, [table["fixed"], model.get("random")])),
            datasets.load(name),
            family=model["family"],
            method=model["method"],
            exposure=table.get("exposure"),
            zero_inflation=model.get("zero_inflation"),
            inference="asymptotic",
        )
    llf_tolerance, estimate_tolerance, error_tolerance = TOLERANCES[model["method"]]
    terms = table["terms"]

    assert fit.status == found.get("status", "converged")
    assert sorted(fit.params.index) == sorted(terms)
    assert fit.llf == pytest.approx(found["llf"], abs=llf_tolerance)
    shift = (fit.params[terms] - expected["params"]) / expected["bse"]
    assert_allclose(shift, 0, atol=estimate_tolerance)
    assert_allclose(fit.bse[terms], expected["bse"], rtol=error_tolerance)
    # The reference gives no errors for the other parameters, so their tolerance is relative.
    assert_allclose(np.sort(fit.sd), found.get("sd", []), rtol=estimate_tolerance)
    if "dispersion" in found:
        assert fit.dispersion == pytest.approx(found["dispersion"], rel=estimate_tolerance)
    else:
        assert fit.dispersion is None
    if "zero_params" in found:
        assert_allclose(fit.zero_params, found["zero_params"], rtol=estimate_tolerance)


@pytest.fixture
def table_5_data(salmonella):
    """The data behind Table 5 of "An empirical approach to determine a threshold for assessing
    overdispersion in Poisson and negative binomial models for count data" (2018, PMC6290908).

    Its figures come out only with the count 60 entered as 69.
    """
    return salmonella.assign(y=salmonella["y"].replace(60, 69))


# The paper prints the two mixed models' AICs higher by 2, as if they had one more parameter.
@pytest.mark.parametrize(
    ("family", "random", "aic", "rate_ratio", "error", "tolerance"),
    [
        ("poisson", "", 171.7704, 1.11884, 0.026863, 1e-4),
        ("nb2", "", 140.4320, 1.13420, 0.057141, 1e-4),
        ("poisson", " + (1 | plate)", 150.847, 1.11884, 0.02686, 1e-3),
        ("nb2", " + (1 | plate)", 139.020, 1.13166, 0.04683, 1e-3),
    ],
)
def test_table_5(table_5_data, family, random, aic, rate_ratio, error, tolerance):
    term = "log(dose + 10)"
    fit = cm.fit(
        f"y ~ {term}{random}", table_5_data, family=family, method="laplace", inference="asymptotic"
    )
    assert fit.aic == pytest.approx(aic, abs=tolerance)
    assert fit.rate_ratios().loc[term, "rate_ratio"] == pytest.approx(
        rate_ratio, abs=tolerance / 10
    )
    assert fit.bse[term] == pytest.approx(error, abs=tolerance / 10)


def test_table_5_pearson_ratio(table_5_data, salmonella):
    formula = "y ~ log(dose + 10)"
    assert cm.overdispersion(formula, table_5_data).pearson_ratio == pytest.approx(
        5.32736, abs=1e-5
    )
    assert cm.overdispersion(formula, salmonella).pearson_ratio == pytest.approx(4.0989, abs=1e-4)
