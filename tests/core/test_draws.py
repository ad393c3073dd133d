"""The core's samplers, against distribution functions that no sampler enters."""

import numpy as np
import pytest
from scipy import stats

from countmix import _core

SIZE = 20_000
EDGES = [0, 0.001, 0.01, *np.arange(1, 10) / 10, 0.99, 0.999, 1]


def assert_uniform_within_steps(split, rng):
    below, at, _ = split.T
    seen = np.histogram((below + at * rng.random(SIZE)).clip(0, 1), EDGES)[0]
    assert stats.chisquare(seen, SIZE * np.diff(EDGES)).pvalue > 1e-3


@pytest.mark.parametrize("mean", [0.01, 0.8, 6, 300, 1e6])
@pytest.mark.parametrize("nu", [0, 0.02, 0.5, 3, 60])
def test_compois_counts_follow_the_distribution(nu, mean):
    rng = np.random.default_rng(1)
    means = mean * rng.uniform(0.5, 2, SIZE)
    y = _core.draw_compois(means, nu, 1)
    split = _core.Distribution("compois", nu).split(y, (np.log(means), None, None), 1)
    assert_uniform_within_steps(split, rng)


@pytest.mark.parametrize(
    ("family", "draw", "power"),
    [("compois", _core.draw_compois, -1), ("genpoisson", _core.draw_genpoisson, 1)],
)
def test_each_row_is_drawn_with_its_own_parameter(family, draw, power):
    rng = np.random.default_rng(2)
    eta, omega = rng.uniform(-1, 2, SIZE), rng.choice([-2.5, -1, 0.7], SIZE)
    y = draw(np.exp(eta), np.exp(power * omega), 1)
    split = _core.Distribution(family, None).split(y, (eta, None, omega), 1)
    assert_uniform_within_steps(split, rng)


def test_compois_counts_at_the_ends_of_the_range():
    assert not _core.draw_compois(np.zeros(100), 0.5, 1).any()
    assert set(_core.draw_compois(np.full(100, 3.0), 1e9, 1)) == {3}
    for nu, sd in [(0, 1e14), (4, 5e6)]:
        counts = _core.draw_compois(np.full(SIZE, 1e14), nu, 1)
        assert counts.std() == pytest.approx(sd, rel=0.03)
        assert counts.mean() == pytest.approx(1e14, abs=4 * sd / np.sqrt(SIZE))


@pytest.mark.parametrize("draw", [_core.draw_compois, _core.draw_genpoisson])
def test_unusable_parameters_are_refused(draw):
    with pytest.raises(ValueError, match="out of range"):
        draw(np.ones(2), np.array([1, np.nan]), 1)
    with pytest.raises(ValueError, match="differ in length"):
        draw(np.ones(3), np.ones(2), 1)
