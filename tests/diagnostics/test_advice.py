"""Each finding names a refit that runs as it is written, and cures it."""

import warnings

import numpy as np
import pandas as pd
import pytest

import countmix as cm
from support.faults import FAULTS, refitted_call
from support.parts import Truth
from support.simulate import simulate
from support.surveys import survey

NOT_ENDED = ("A grouping with no effect", "An identity link under OLRE")
"""The first is no misfit, and no terms on the log scale fit the second exactly."""


@pytest.mark.parametrize("fault", [name for name in FAULTS if name not in NOT_ENDED])
def test_following_the_advice_ends_the_finding(fault):
    """Serial correlation stays in the residuals, but the errors then allow for it."""
    case = FAULTS[fault]
    runs = map(case.follow, range(7000, 7020))
    steps = next(steps for steps in runs if case.found(steps[0][1].table))
    last = steps[-1][1].table
    assert len(steps) > 1
    if case.finds in last.index and case.found(last):
        assert "allow for it already" in last.finding[case.finds]


UNEQUAL = Truth("nb2", "2 + 0.3 * x1", "exp(x1 - 1)")
NARROW, POSITIVE = Truth("compois", parameter="3"), Truth("poisson", "0.3 * x1", truncates=True)
FEW_ZEROS = Truth("poisson", "0.3 * x1", zeta="-3", truncates=True)
ZEROS_BY_X2 = Truth("poisson", "0.6 * x1 - 0.7", zeta="x2", truncates=True)
ZEROS_BY_CLUSTER = Truth("poisson", "1 + 0.1 * u", zeta="2 * v", truncates=True)
BENT, CLUSTERED = Truth("poisson", "1 + 0.3 * x1 * x1"), Truth("poisson", "1 + 0.6 * u")
POISSON, BY_NODES = {"family": "poisson"}, {"method": "quadrature", "nodes": 9}
REMEDIES = [
    (UNEQUAL, "x1", {"family": "nb2"}, "spread: x1", 'dispersion="x1"'),
    (UNEQUAL, "x1", POISSON, "spread: x1", 'family="nb2", dispersion="x1"'),
    (UNEQUAL, "x1", {"dispersion": "~ x2", "cov": "robust"}, "spread: x1", 'dispersion="x2 + x1"'),
    (UNEQUAL, "`x 1`", {}, "spread: x 1", 'dispersion="`x 1`"'),
    (NARROW, "x1", {"dispersion": "f"}, "dispersion", 'family="compois"'),
    (NARROW, "x1 + (1|row)", {}, "dispersion", 'formula="y ~ x1", family="compois"'),
    (NARROW, "x1 + (1 | g) + (1 | h)", {}, "dispersion", 'family="compois"'),
    (NARROW, "x1", BY_NODES, "dispersion", 'family="compois", nodes=None'),
    (
        CLUSTERED,
        "x1 + (1 | h)",
        BY_NODES,
        "dependence: g",
        'formula="y ~ x1 + (1 | h) + (1 | g)", method="auto", nodes=None',
    ),
    (POSITIVE, "x1", {}, "zeros", "truncated=True"),
    (FEW_ZEROS, "x1", {"zero_inflation": "1"}, "zeros", 'hurdle="x1", zero_inflation=None'),
    (Truth("poisson", "2", zeta="-1"), "x1", POISSON, "zeros", 'zero_inflation="1"'),
    (ZEROS_BY_X2, "x1 + x2", {"hurdle": "f"}, "zeros: x2", 'hurdle="f + x2"'),
    (ZEROS_BY_CLUSTER, "x1 + (1 | g)", {"hurdle": "1"}, "dependence: g", 'hurdle="(1 | g)"'),
    (BENT, "x1 + (x1 | h)", POISSON, "curve: x1", 'formula="y ~ s(x1) + (x1 | h)"'),
    (BENT, "`x 1`", POISSON, "curve: x 1", 'formula="y ~ s(`x 1`)"'),
    (BENT, "x1 * x2", POISSON, "curve: x1", 'formula="y ~ x1 * x2 + I(x1 ** 2) + I(x1 ** 3)"'),
    (BENT, "sign", POISSON, "curve: sign", 'formula="y ~ C(sign)"'),
    (
        Truth("poisson", "1 + 0.3 * (x1 + x2 + x1 * x2)"),
        "x1 + x2",
        POISSON,
        "mean_structure",
        'formula="y ~ x1 + x2 + x1:x2"',
    ),
    (
        Truth("poisson"),
        "x1 + offset(x2)",
        POISSON,
        "offset",
        'formula="y ~ x1 + offset(x2) + I(x2)"',
    ),
    (
        CLUSTERED,
        "x1",
        {"family": "quasipoisson", "cov": "robust"},
        "dependence: g",
        'formula="y ~ x1 + (1 | g)", family="nb1", cov="model", cluster=None',
    ),
]


def drawn(truth):
    data = simulate(600)
    data = data.assign(sign=np.sign(data.x1.round()), **{"x 1": data.x1})
    return data.assign(**truth(data.drop(columns="x 1"), np.random.default_rng(4)))


@pytest.mark.parametrize(("truth", "terms", "options", "check", "remedy"), REMEDIES)
def test_the_remedy_suits_the_model(truth, terms, options, check, remedy):
    call = {"formula": f"y ~ {terms}", "data": drawn(truth), **options}
    fit = cm.fit(**call)
    table = fit.check(groups=call["data"][["g"]]).table
    assert table.remedy[check] == remedy
    assert f"Refit with {remedy}" in table.finding[check]
    assert not cm.fit(**refitted_call(call, remedy)).llf <= fit.llf


def test_a_smooth_bend_over_the_years_is_not_taken_for_their_scatter():
    data = survey(12, 12, mean=20, row_sd=0.3)
    data["y"] = np.random.default_rng(1).poisson(data.y * np.exp(-0.03 * (data.year - 1995) ** 2))
    found = cm.fit("y ~ year", data).check()
    assert found.table.flagged["dependence: year"]
    assert found.remedy == 'formula="y ~ s(year)"'


def test_a_dispersion_formula_goes_with_the_row_effect():
    table = cm.fit("y ~ x1", drawn(NARROW), dispersion="f").check().table
    assert '"poisson" without the dispersion formula' in table.finding["variance: olre"]


def test_errors_that_are_clustered_already_need_no_cure():
    data = drawn(CLUSTERED)
    found = cm.fit("y ~ x1", data, cluster="g").check(groups=data[["g"]])
    assert "allow for it already" in found.findings[0]
    assert found.remedy is None


def test_a_weighted_fit_is_told_to_cluster():
    data = drawn(CLUSTERED).assign(w=lambda d: np.exp(0.3 * d.x2))
    call = {"formula": "y ~ x1", "data": data, "weights": "w"}
    assert cm.fit(**call).check(groups=data[["g"]]).remedy == 'cluster="g"'
    assert cm.fit(**call, cluster=["h", "g"]).check(groups=data[["g"]]).remedy is None


def test_a_model_from_arrays_is_given_no_formula():
    data = drawn(CLUSTERED)
    fit = cm.Model.from_arrays(data.y, data[["x1"]].assign(one=1)).fit()
    found = fit.check(groups=data[["g"]]).table.loc["dependence: g"]
    assert found.remedy == ""
    assert "(1 | g)" in found.finding


def test_dates_are_cut_into_blocks_too():
    data = survey(1, 150, mean=30, row_sd=0.6, row_rho=0.8)
    data["day"] = (pd.Timestamp(0) + pd.to_timedelta(data.year, "D")).dt.strftime("%Y-%m-%d")
    call = {"formula": "y ~ 1", "data": data}
    plain = cm.fit(**call)
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):  # on so few clusters
        blocked = cm.fit(**refitted_call(call, plain.check(time=data.day).remedy))
    assert blocked.bse.item() > 1.5 * plain.bse.item()
    assert blocked.check(time=data.day).remedy is None
