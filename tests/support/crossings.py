"""Ways in which two factors can cross, counts on them, and a way to choose the solver."""

from contextlib import contextmanager

import numpy as np
import pandas as pd

from countmix import _core


@contextmanager
def solver(name):
    """Within this, every fit uses the "direct" or the "iterative" solver."""
    _core.force_solver(name == "iterative")
    try:
        yield
    finally:
        _core.force_solver(None)


def at_random(rng, rows, levels):
    return rng.integers(levels, size=(2, rows))


def power_law(rng, rows, levels):
    """A level's share of the rows falls as its rank to the power 0.8."""
    shares = np.arange(1, levels + 1) ** -0.8
    return rng.choice(levels, size=(2, rows), p=shares / shares.sum())


def communities(rng, rows, levels, size=50, outside=0.02):
    """Levels meet within sets of `size` each way, except in a share of the rows."""
    a, anywhere = at_random(rng, rows, levels)
    within = a // size * size + rng.integers(size, size=rows)
    return a, np.where(rng.random(rows) < outside, anywhere, within)


def band(rng, rows, levels, width=10):
    """Each level meets only its neighbours."""
    a = rng.integers(levels, size=rows)
    return a, (a + rng.integers(width, size=rows)) % levels


def loyal(rng, rows, levels):
    """Patients with four visits on average, four in five of them to their usual doctor.

    The doctors, of whom there are `levels`, work in practices of ten.
    """
    patient = rng.integers(rows // 4, size=rows)
    usual = patient % levels
    colleague = usual // 10 * 10 + rng.integers(10, size=rows)
    return patient, np.where(rng.random(rows) < 0.8, usual, colleague)


def with_counts(rng, factors, *, mean=2.0, slopes=(), size=None, zero_share=0.0):
    """Adds `x` and counts `y` to a frame of codes, each column of which has effects with sd 0.5.

    Those in `slopes` also have slopes in `x`. With `size` the counts are negative binomial.
    """
    frame = pd.DataFrame(factors)
    x = rng.normal(size=len(frame))
    eta = np.log(mean) + 0.3 * x
    for name, column in frame.items():
        codes = column.to_numpy()
        eta += rng.normal(0, 0.5, codes.max() + 1)[codes]
        if name in slopes:
            eta += rng.normal(0, 0.25, codes.max() + 1)[codes] * x
    noise = rng.gamma(size, 1 / size, len(frame)) if size else 1
    y = rng.poisson(np.exp(eta) * noise) * (rng.random(len(frame)) >= zero_share)
    return frame.assign(x=x, y=y)


def crossed_counts(layout, rows, levels, seed=0, **counts):
    rng = np.random.default_rng(seed)
    a, b = layout(rng, rows, levels)
    return with_counts(rng, {"a": a, "b": b}, **counts)
