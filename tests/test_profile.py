"""Profile limits, against maximising `Model.loglike` by brute force with the parameter held."""

import numpy as np
import pytest
from scipy import optimize, stats

import countmix as cm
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
    model = cm.Model(formula, data, threads=1, **options)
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


def test_coefficients_without_an_estimate_have_no_limits():
    data = simulate(200, row_sd=0.5)
    data.loc[data.f == "e", "y"] = 0
    with pytest.warns(cm.FitWarning):
        fit = cm.fit("y ~ x1 + I(2 * x1) + f", data)
    assert fit.conf_int(method="profile").lower.isna().tolist() == fit.bse.isna().tolist()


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
