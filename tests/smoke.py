"""A short test of an installed wheel, which needs no extra: `python tests/smoke.py`."""

from importlib.metadata import files

import numpy as np
from scipy import special, stats

import countmix as cm


def check_licences():
    carried = {file.name for file in files("countmix") if "licenses" in file.parts}
    assert carried >= {"LICENSE", "Eigen.txt", "pybind11.txt"}, carried


def check_fits():
    rng, rows = np.random.default_rng(1), 20_000
    data = {"x": rng.normal(size=rows), "g": rng.integers(200, size=rows)}
    effects = rng.normal(0, 0.3, 200)[data["g"]] + rng.normal(0, 0.5, rows)
    data["y"] = rng.poisson(np.exp(0.4 * data["x"] + effects))

    # The log-likelihood is that of summing each row's effect out on a grid.
    fit = cm.fit("y ~ x", data)
    z, step = np.linspace(-8, 8, 129, retstep=True)
    rates = np.exp(fit.params["Intercept"] + fit.params["x"] * data["x"])
    logs = stats.poisson.logpmf(data["y"], np.outer(np.exp(fit.sd["olre"] * z), rates))
    direct = special.logsumexp(logs, b=step * stats.norm.pdf(z)[:, None], axis=0).sum()
    np.testing.assert_allclose(fit.llf, direct, rtol=1e-8)

    # A mixed model finds the truth, with the same bits on any number of threads.
    one, two = (cm.fit("y ~ x + (1 | g)", data, threads=threads) for threads in (1, 2))
    assert one.status == "converged"
    np.testing.assert_allclose(
        [one.params["x"], *one.sd[["olre", "g"]]], [0.4, 0.5, 0.3], atol=0.05
    )
    assert one.params.equals(two.params)


if __name__ == "__main__":
    check_licences()
    check_fits()
