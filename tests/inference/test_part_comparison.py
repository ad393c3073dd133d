"""`lr_test` and `compare` for hurdles, truncation, dispersion formulas and underdispersion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import countmix as cm
from support.simulate import simulate
from support.sources import use_small_batches, write_files

DATA = simulate(300, row_sd=0.5, g_sd=0.5, h_sd=0.3, h_size=30, zero_share=0.25, mean=4)
DATA = DATA.assign(t=np.exp(DATA.x4 / 4))
POSITIVE = DATA[DATA.y > 0]
HALVES = {0: 0.5, 1: 0.5}


def model(family, terms="x1", data=DATA, **options):
    return cm.fit(f"y ~ {terms}", data, family, **options)


def lr_test(smaller, larger):
    return cm.lr_test(*(model(family, **options) for family, options in (smaller, larger)))


@pytest.mark.parametrize(
    ("smaller", "larger", "mixture"),
    [
        (("poisson", {}), ("compois", {"dispersion": "x1"}), {2: 1}),
        (("poisson", {}), ("compois", {"dispersion": "0 + x1"}), {1: 1}),
        (("poisson", {}), ("compois", {"zero_inflation": "1"}), {1: 0.5, 2: 0.5}),
        (("poisson", {}), ("nb2", {"dispersion": "1"}), HALVES),
        (("poisson", {}), ("nb2", {"dispersion": "offset(log(t))"}), HALVES),
        (("poisson", {"hurdle": "1"}), ("olre", {"hurdle": "x1"}), {1: 0.5, 2: 0.5}),
        (("olre", {}), ("olre", {"dispersion": "0 + f"}), {4: 1}),
        (("nb1", {"dispersion": "x1"}), ("nb1", {"dispersion": "poly(x1, 2)"}), {1: 1}),
        (("nb2", {"hurdle": "offset(log(t))"}), ("nb2", {"hurdle": "log(t)"}), {1: 1}),
        (("nb2", {"hurdle": "1"}), ("nb2", {"hurdle": "(1 | g)"}), HALVES),
        (
            ("poisson", {"terms": "(1 | g)", "zero_inflation": "1"}),
            ("poisson", {"terms": "(1 | g)", "zero_inflation": "(1 | g)"}),
            HALVES,
        ),
    ],
    ids=str,
)
def test_mixture(smaller, larger, mixture):
    assert lr_test(smaller, larger).mixture == mixture


@pytest.mark.parametrize(
    ("smaller", "larger", "reason"),
    [
        (("poisson", {}), ("nb2", {"dispersion": "f"}), "predictors have no meaning"),
        (("poisson", {}), ("olre", {"dispersion": "x1"}), "predictors have no meaning"),
        (("poisson", {}), ("nb2", {"dispersion": "0 + x1"}), "no intercept"),
        (("poisson", {}), ("compois", {"dispersion": "offset(x1)"}), "from being Poisson"),
        (("nb2", {}), ("compois", {"dispersion": "x1"}), "no special case"),
        (("nb2", {}), ("nb2", {"dispersion": "x1 + offset(x2)"}), "dispersions' offsets"),
        (("poisson", {}), ("poisson", {"zero_inflation": "(1 | g)"}), "effects have no meaning"),
        (("poisson", {}), ("poisson", {"zero_inflation": "0 + x1"}), "no intercept"),
        (("poisson", {}), ("nb2", {"hurdle": "1"}), "no special case of a hurdle"),
        (("poisson", {"hurdle": "1"}), ("nb2", {"zero_inflation": "1"}), "a hurdle model is no"),
        (("poisson", {"zero_inflation": "1"}), ("nb2", {"hurdle": "1"}), "zero inflation is no"),
        (("nb2", {"hurdle": "1"}), ("nb2", {"hurdle": "f + offset(t)"}), "zero parts' offsets"),
        (
            ("poisson", {"terms": "(1 | g)", "hurdle": "1"}),
            ("poisson", {"hurdle": "x1 + (1 | g)"}),
            "random effects or correlations for 'g'",
        ),
        (
            ("poisson", {"data": POSITIVE}),
            ("nb2", {"data": POSITIVE, "truncated": True}),
            "no special case of a model truncated",
        ),
        (("poisson", {"hurdle": "1"}), ("nb2", {"data": POSITIVE, "truncated": True}), "rows"),
    ],
    ids=str,
)
def test_refusals(smaller, larger, reason):
    with pytest.raises(ValueError, match=reason):
        lr_test(smaller, larger)


def test_candidates_keep_the_default_method_when_the_parts_cross():
    table = cm.compare(
        "y ~ x1 + (1 | h)", DATA.assign(k=DATA.row % 7), families="nb2", hurdle="(1 | k)"
    )
    assert set(table.method) == {"quadrature", "quadrature+propagation"}
    alone = model("nb2", data=DATA.assign(k=DATA.row % 7), hurdle="(1 | k)")
    assert table.llf["nb2, hurdle ~ (1 | k)"] == pytest.approx(alone.llf, abs=1e-6)


def test_every_kind_has_its_own_label():
    kinds = {
        "nb2": {},
        "nb2, zeros ~ 1": {"zero_inflation": "1"},
        "nb2, hurdle ~ 1": {"hurdle": "1"},
        "nb2, hurdle ~ (1 | g)": {"hurdle": "(1 | g)"},
        "nb2, hurdle ~ offset(t)": {"hurdle": "offset(t)"},
        "nb2, dispersion ~ f": {"dispersion": "f"},
    }
    fits = {label: model("nb2", **options) for label, options in kinds.items()}
    table = cm.compare(*fits.values())
    assert table.aic.to_dict() == {label: fit.aic for label, fit in fits.items()}
    assert table.parameters[list(kinds)].tolist() == [3, 4, 4, 5, 4, 7]


def test_truncation_is_marked_beside_models_that_admit_zeros():
    plain, cut = (model("nb2", data=POSITIVE, truncated=flag) for flag in (False, True))
    assert "lack of zeros" in cm.compare(plain, cut).note["nb2, truncated"]
    assert "note" not in cm.compare(cut, model("compois", data=POSITIVE, truncated=True))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (DATA, {"hurdle": "x1 + (1 | g)", "dispersion": "x1"}),
        (POSITIVE, {"truncated": True, "exposure": "t"}),
    ],
    ids=["hurdle", "truncated"],
)
def test_candidates_in_batches(data, options, tmp_path, monkeypatch):
    use_small_batches(monkeypatch)
    streamed, table = (
        cm.compare("y ~ x1 + (1 | g)", rows, families=["poisson", "nb2"], **options)
        for rows in (write_files(data, tmp_path), data)
    )
    assert list(streamed.index) == list(table.index)
    assert_allclose(streamed.aic, table.aic, atol=1e-4)


@pytest.mark.parametrize("name", ["hurdle", "truncated", "dispersion", "zero_inflation", "family"])
def test_overdispersion_says_what_to_do_with_another_model(name):
    with pytest.raises(TypeError, match=f"takes no {name}=.*lr_test"):
        cm.overdispersion("y ~ x1", DATA, **{name: "1"})
