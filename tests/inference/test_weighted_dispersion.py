"""What follows a fit with uneven sampling weights, beyond its coefficients."""

import numpy as np

import countmix as cm


def test_the_dispersions_interval_covers():
    """A profile of the weighted sum covered about 77%."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        data = {"y": rng.negative_binomial(2, 2 / 7, 300), "w": rng.lognormal(0, 1, 300)}
        lower, upper = cm.fit("y ~ 1", data, "nb2", weights="w").dispersion_conf_int()
        covered.append(lower < 0.5 < upper)
    assert np.mean(covered) > 0.89


def test_a_row_of_little_weight_is_not_said_to_dominate():
    y = np.tile([2, 3, 4, 5], 60)
    y[35] = 30
    data = {"y": y, "w": np.where(np.arange(240) == 35, 1e-3, 1)}
    assert not any(
        "dominates" in note for note in cm.fit("y ~ 1", data, "poisson", weights="w").notes
    )
