"""Profile limits, against maximising `Model.loglike` by brute force with the parameter held."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, stats

import countmix as cm
from support import hard_cases
from support.simulate import simulate

DROP = stats.chi2.ppf(0.95, 1) / 2


def loss(model, fit, part, place, value):
    """The log-likelihood lost by holding entry `place` of "params", "sd" or "dispersion"."""
    correlated = [g for g, c in fit.corr.items() if len(c) == 2 and c.iloc[0, 1] != 0]
    parts = {
        "params": fit.params.to_numpy(),
        "sd": np.maximum(fit.sd.to_numpy(), 0.1),
        "dispersion": [] if fit.dispersion is None else [max(fit.dispersion, 0.05)],
        "zero_params": [] if fit.zero_params is None else np.maximum(fit.zero_params, -2),
        "angles": np.zeros(len(correlated)),
    }
    ends = np.cumsum([len(values) for values in parts.values()])
    held = ends[list(parts).index(part)] - len(parts[part]) + place

    def negative(free):
        beta, sd, phi, zero, angles = np.split(np.insert(free, held, value), ends[:-1])
        corr = {g: [[1, r], [r, 1]] for g, r in zip(correlated, np.sin(angles), strict=True)}
        dispersion = abs(phi[0]) if len(phi) else None
        return -model.loglike(beta, np.abs(sd), dispersion, corr=corr, zero_params=zero)

    start = np.delete(np.concatenate(list(parts.values())), held)
    return fit.llf + optimize.minimize(negative, start, options={"gtol": 1e-4}).fun


def assert_on_the_profile(model, fit, part, place, limits):
    for value in limits:
        lost = loss(model, fit, part, place, value)
        assert lost < DROP if value == 0 else lost == pytest.approx(DROP, abs=2e-3)


CASES = {
    "row effect": ("y ~ x1", {"row_sd": 0.8}, {}),
    "no row effect": ("y ~ x1 + x2 + x3", {"seed": 3}, {}),
    "weights": ("y ~ x1", {"row_sd": 0.8}, {"freq_weights": "w"}),
    "nb1": ("y ~ x1", {"row_sd": 0.5}, {"family": "nb1"}),
    "genpoisson": ("y ~ x1", {"row_sd": 0.5, "mean": 300}, {"family": "genpoisson"}),
    "zeros": ("y ~ x1", {"row_sd": 0.5, "zero_share": 0.3, "mean": 4}, {"zero_inflation": "1"}),
    "no zeros": ("y ~ x1", {"row_sd": 0.8, "seed": 2}, {"family": "nb2", "zero_inflation": "1"}),
    "clusters": ("y ~ x1 + (1 | g)", {"row_sd": 0.5, "g_sd": 0.6}, {}),
    "no clusters": ("y ~ x1 + (1 | g)", {"row_sd": 0.5, "seed": 4}, {"family": "nb2"}),
    "slopes": ("y ~ x1 + (1 + u | g)", {"g_sd": 0.6, "slope_sd": 0.4}, {"family": "poisson"}),
    "few rows": ("y ~ x1", {"rows": 20, "row_sd": 1.5, "mean": 5000}, {"family": "nb2"}),
    "slope near 0": (
        "y ~ x1 + (1 + x1 | g)",
        {"rows": 20, "g_size": 5, "mean": 0.3, "seed": 0},
        {"family": "poisson", "method": "laplace"},
    ),
    "crossed": ("y ~ x1 + (1 | g) + (1 | h)", {"g_sd": 0.6, "h_sd": 0.3}, {"method": "laplace"}),
}


@pytest.mark.parametrize(("formula", "truth", "options"), CASES.values(), ids=CASES)
def test_limits_lie_on_the_profile(formula, truth, options):
    data = simulate(**{"rows": 120, "h_size": 20, **truth})
    data = data.assign(w=data.row % 3 + 1, u=2 * data.x1 + 1)
    model = cm.Model(formula, data, threads=1, inference="asymptotic", **options)
    fit = model.fit()
    for place, (lower, upper) in enumerate(fit.sd_conf_int().to_numpy()):
        assert lower <= fit.sd.iloc[place] < upper
        assert_on_the_profile(model, fit, "sd", place, (lower, upper))
    if fit.dispersion is not None:
        assert_on_the_profile(model, fit, "dispersion", 0, fit.dispersion_conf_int())
    assert_on_the_profile(model, fit, "params", 1, fit.conf_int(method="profile").loc["x1"])


def test_a_factor_level_beside_an_ill_conditioned_column():
    data = simulate(200, row_sd=0.5)
    plain = cm.fit("y ~ f + x1", data).conf_int(method="profile")
    shifted = cm.fit("y ~ f + x1", data.assign(x1=data.x1 + 1e7)).conf_int(method="profile")
    np.testing.assert_allclose(shifted[1:], plain[1:], atol=1e-5)


def test_quasi_poisson_scales_the_deviance(salmonella):
    fit = cm.fit("y ~ dose", salmonella, "quasipoisson")
    model = cm.Model("y ~ dose", salmonella, "poisson")
    for value in fit.conf_int(method="profile").loc["dose"]:
        lost = loss(model, model.fit(), "params", 1, value)
        assert 2 * lost / fit.dispersion == pytest.approx(stats.f.ppf(0.95, 1, 16), rel=1e-4)


def separated(formula, data, **options):
    model = cm.Model(formula, data, threads=1, inference="asymptotic", **options)
    with pytest.warns(cm.FitWarning):
        fit = model.fit()
    assert fit.status == "separation"
    return model, fit


def finite_stand_in(fit):
    """A start for `loss`, from which the optimiser can run as far as it needs to."""
    names = ("sd", "dispersion", "zero_params", "corr", "llf")
    params = fit.params.where(np.isfinite(fit.params), 0)
    return SimpleNamespace(params=params, **{name: getattr(fit, name) for name in names})


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("", {"family": "poisson", "exposure": "w"}),
        ("", {"family": "olre", "freq_weights": "w"}),
        ("", {"family": "genpoisson"}),
        ("", {"family": "nb1", "zero_inflation": "1"}),
        (" + (1 | g)", {"family": "nb2"}),
    ],
)
@pytest.mark.parametrize("level", ["a", "c"])
def test_separated_coefficients_have_one_limit_on_the_profile(terms, options, level):
    """With the reference level "a" empty, every other level runs off too."""
    data = simulate(90, row_sd=0.4, g_sd=0.4, zero_share=0.15, mean=4)
    data = data.assign(w=data.row % 3 + 1, f=np.repeat(list("abc"), 30))
    data.loc[data.f == level, "y"] = 0
    model, fit = separated("y ~ x1 + f" + terms, data, **options)
    limits = fit.conf_int(method="profile").to_numpy()
    for place in np.flatnonzero(np.isinf(fit.params)):
        assert fit.params.iloc[place] in limits[place]
        (finite,) = limits[place, np.isfinite(limits[place])]
        start = finite_stand_in(fit)
        if level == "a":
            start.params += abs(finite) * np.sign(fit.params).where(np.isinf(fit.params), 0)
        assert_on_the_profile(model, start, "params", place, [finite])


def test_the_limit_of_an_empty_level_in_closed_form():
    """Given their total of 18, the counts fall in two levels of 4 and 3 rows as a binomial does."""
    data = {"y": [3, 5, 4, 6, 0, 0, 0], "b": [0, 0, 0, 0, 1, 1, 1]}
    _, fit = separated("y ~ b + I(2 * b)", data, family="poisson")
    found = fit.conf_int(method="profile")
    assert found.loc["b"].tolist() == pytest.approx(
        [-np.inf, np.log(np.expm1(DROP / 18) * 4 / 3)], abs=1e-4
    )
    assert found.loc["I(2 * b)"].isna().all()
    _, quasi = separated("y ~ b", data, family="quasipoisson")
    drop = quasi.dispersion * stats.f.ppf(0.95, 1, 5) / 2
    upper = quasi.conf_int(method="profile").upper["b"]
    assert upper == pytest.approx(np.log(np.expm1(drop / 18) * 4 / 3), abs=1e-4)


def test_a_slope_that_separates_has_its_limit_in_any_units():
    data = {"y": [3, 5, 4, 6, 0, 0, 0], "x": np.array([0, 0, 0, 0, 1, 2, 4])}
    model, fit = separated("y ~ x", data, family="poisson")
    upper = fit.conf_int(method="profile").upper["x"]
    assert_on_the_profile(model, finite_stand_in(fit), "params", 1, [upper])
    for shift, scale in ((2020, 1), (0, 1e-9), (0, 1e9)):
        _, other = separated("y ~ x", data | {"x": shift + scale * data["x"]}, family="poisson")
        assert other.conf_int(method="profile").upper["x"] * scale == pytest.approx(upper, rel=1e-4)


def test_what_nothing_bounds_has_two_infinite_limits():
    data = simulate(100, mean=4).assign(b=np.arange(100) < 10)
    data = data.assign(y=data.y * ~data.b, x=np.exp(data.x1))
    found = separated("y ~ b * x", data, family="poisson")[1].conf_int(method="profile")
    assert np.isinf(found).sum(axis=1).tolist() == [0, 2, 0, 2]
    # Two zeros may both be structural, however high their mean is.
    data = simulate(100, mean=4, zero_share=0.5).assign(b=np.arange(100) < 2)
    _, fit = separated(
        "y ~ b", data.assign(y=data.y * ~data.b), family="poisson", zero_inflation="1"
    )
    assert fit.conf_int(method="profile").iloc[1].tolist() == [-np.inf, np.inf]


def light_traps(seed):
    """Five traps on sixteen nights. Two traps never catch anything, and two often fail."""
    rng = np.random.default_rng(seed)
    trap, night, moon = np.arange(50) % 5, np.arange(50) % 16, rng.integers(2, size=50)
    rate = np.array([2, 0, 5, 0.6, 0])[trap] * np.exp(0.4 * moon + rng.normal(0, 1, 16)[night])
    y = rng.poisson(rate) * (rng.random(50) > np.array([0.35, 0, 0.35, 0, 0])[trap])
    return {"y": y, "trap": trap, "night": night, "moon": moon}


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("seed", [1, 2])
def test_held_refits_reject_the_limits_when_the_zero_part_is_separated(seed):
    """The likelihood has several maxima, and the one that an ascent follows is not the highest."""
    data, terms = light_traps(seed), "(1 | trap) + (1 | night)"
    options = {"family": "poisson", "zero_inflation": "C(trap)"}
    fit = cm.fit(f"y ~ moon + {terms}", data, **options)

    def lost_at(value):
        return fit.llf - cm.fit(f"y ~ {terms}", data, offset=value * data["moon"], **options).llf

    for limit in fit.conf_int(method="profile").loc["moon"]:
        assert lost_at(limit) > DROP - 0.01
        assert lost_at((limit + fit.params["moon"]) / 2) < DROP
    assert fit.sd_conf_int().notna().all(axis=None)


def test_a_profile_that_levels_off_has_an_infinite_limit():
    """The ascent's own branch is rejected at a slope of -2.9, but a second maximum never is."""
    problem = hard_cases.CASES["30030"].problem()
    fit = problem.fit()
    assert fit.conf_int(method="profile").lower["x"] == -np.inf
    for slope in (-3, -10, -50):
        assert fit.llf - problem.with_slope_held(slope).fit().llf < DROP


def test_what_has_no_profile_says_so(salmonella):
    assert cm.fit("y ~ dose", salmonella, "poisson").sd_conf_int().empty
    with pytest.raises(ValueError, match="sd_conf_int"):
        cm.fit("y ~ dose", salmonella).dispersion_conf_int()
    with pytest.raises(ValueError, match="nb1"):
        cm.fit("y ~ dose", salmonella, "quasipoisson").dispersion_conf_int()
    with pytest.raises(ValueError, match="robust"):
        cm.fit("y ~ dose", salmonella, cov="robust").conf_int(method="profile")
    with pytest.raises(ValueError, match="alpha"):
        cm.fit("y ~ dose", salmonella).sd_conf_int(95)
