"""Options are honoured or refused, and never ignored."""

import sys
from functools import partial

import pytest

import countmix as cm
from countmix import progress
from support.simulate import simulate

CROSSED = "y ~ x1 + (1 | g) + (1 | f)"


@pytest.fixture(scope="module")
def data():
    return simulate(120, row_sd=0.5, g_sd=0.6, mean=4)


@pytest.mark.parametrize(
    ("formula", "options", "method"),
    [
        ("y ~ x1", {}, "quadrature"),
        ("y ~ x1", {"method": "laplace"}, "laplace"),
        ("y ~ x1", {"method": "quadrature", "nodes": 5}, "quadrature"),
        ("y ~ x1", {"family": "nb2", "method": "laplace"}, "none"),
        ("y ~ x1", {"family": "poisson", "method": "quadrature"}, "none"),
        ("y ~ x1 + (1 | g)", {}, "quadrature"),
        ("y ~ x1 + (1 | g)", {"family": "nb2", "method": "quadrature", "nodes": 7}, "quadrature"),
        (CROSSED, {}, "quadrature+propagation"),
        (CROSSED, {"family": "poisson"}, "quadrature+propagation"),
        (CROSSED, {"method": "laplace"}, "laplace"),
    ],
)
def test_method(data, formula, options, method):
    assert cm.fit(formula, data, **options).method == method


@pytest.mark.parametrize("formula", ["y ~ x1", "y ~ x1 + (1 | g)"])
def test_more_nodes_come_closer_to_exact(data, formula):
    exact = cm.fit(formula, data).llf
    few, many = (cm.fit(formula, data, method="quadrature", nodes=k).llf for k in (2, 25))
    assert abs(many - exact) < 1e-5 < abs(few - exact)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "Poisson"}, "Did you mean 'poisson'"),
        ({"family": ["nb2"]}, "family must be one of"),
        ({"method": "agq"}, "method must be one of"),
        ({"cov": "HC3"}, "cov must be one of"),
        ({"nodes": 9}, "would ignore nodes"),
        ({"method": "laplace", "nodes": 9}, "would ignore nodes"),
        ({"method": "quadrature", "nodes": 9, "family": "nb2"}, "no random effect"),
        *(({"method": "quadrature", "nodes": k}, "nodes must be") for k in (0, 2.5, True, 10**9)),
        *(({"threads": k}, "threads must be") for k in (0, -1, "2", 10**9)),
        ({"progress": "yes"}, "progress must be"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(ValueError, match=message):
        cm.fit("y ~ x1", data, **options)


def test_unknown_option(data):
    with pytest.raises(TypeError, match="var_weights"):
        cm.fit("y ~ x1", data, var_weights="k")


def test_options_that_the_structure_rules_out(data):
    with pytest.raises(ValueError, match=r"quadrature.*needs one grouping factor"):
        cm.fit(CROSSED, data, method="quadrature")
    with pytest.raises(ValueError, match="quasipoisson"):
        cm.fit("y ~ x1 + (1 | g)", data, "quasipoisson")
    with pytest.raises(ValueError, match="quasipoisson"):
        cm.fit("y ~ x1", data, "quasipoisson", zero_inflation="1")


def test_bad_arguments_after_the_fit(data):
    fit = cm.fit("y ~ x1", data)
    for method in (fit.conf_int, fit.summary, fit.tidy, fit.rate_ratios):
        with pytest.raises(ValueError, match="alpha must be between"):
            method(95)
    with pytest.raises(ValueError, match="kind must be one of"):
        fit.predict(kind="population")
    with pytest.raises(ValueError, match="scale must be one of"):
        fit.predict(scale="log")


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x1", {"params": [0], "sd": 1}, "params needs a value for each"),
        ("y ~ x1", {"params": {"Intercept": 0, "x2": 0}, "sd": 1}, "params must name"),
        ("y ~ 1", {"params": 0}, "sd needs a value"),
        ("y ~ 1", {"params": 0, "sd": -1}, "not negative"),
        ("y ~ 1", {"params": 0, "sd": 1, "dispersion": 1}, "no dispersion"),
        ("y ~ 1 + (x1 | g)", {"params": 0, "sd": [1, 1, 1]}, "corr.* is needed"),
        (
            "y ~ 1 + (x1 | g)",
            {"params": 0, "sd": [1, 1, 1], "corr": {"g": [[1, 2], [2, 1]]}},
            "must be a correlation matrix",
        ),
    ],
)
def test_bad_arguments_of_loglike(data, formula, arguments, message):
    with pytest.raises(ValueError, match=message):
        cm.Model(formula, data).loglike(**arguments)


def test_progress_on_request_only(data, capsys):
    cm.fit("y ~ x1", data)
    assert capsys.readouterr().err == ""
    cm.fit("y ~ x1", data, progress=True)
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize(("seconds", "shown"), [(0, True), (1e6, False)])
def test_a_terminal_sees_long_work_only(capsys, monkeypatch, seconds, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "LONG_SECONDS", seconds)
    with progress.progress_bar(None, "Working", "steps") as bar:
        bar.advance(3)
    assert ("Working" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    "call", [cm.fit, cm.Model, cm.overdispersion, cm.compare, partial(cm.fit_many, counts=[1])]
)
def test_swapped_arguments_and_other_files_are_named(call, data, tmp_path):
    for table in (data, "counts.parquet"):
        with pytest.raises(cm.FormulaError, match="swapped: the formula comes first"):
            call(table, "y~x1")
    for name, reader in (("a.csv", "read_csv"), ("B.CSV.gz", "read_csv"), ("c.xlsx", "read_excel")):
        (tmp_path / name).write_text("y,x1\n1,2\n")
        with pytest.raises(cm.DataError, match=f"only Parquet.*pandas.{reader}"):
            call("~ x1", tmp_path / name)


def test_a_folder_of_csv_files_is_named(data, tmp_path):
    data.to_csv(tmp_path / "part.csv")
    with pytest.raises(cm.DataError, match=r"part\.csv is a \.csv file"):
        cm.fit("y ~ x1", tmp_path)
