"""How far each method's sds are from the exact ones, for three nested factors on sparse counts.

    PYTHONPATH=tests python validation/nested_sparse.py

The referee maximises a likelihood that NumPy sums over one fine grid. Errors are in its standard
errors. That makes the manual's table.
"""

import warnings

import numpy as np
from scipy.optimize import minimize

import countmix as cm
from support.nested import grid_loglik, nested_codes, nested_effects
from support.sparse_referees import second_differences

SDS = {"region": 0.8, "district": 0.8, "site": 1.0}
BRANCHES = (20, 10, 15, 2)  # regions, districts in each, sites in each, and rows in each
MEANS = (0.03, 0.3, 3)
FORMULA = "y ~ " + " + ".join(f"(1 | {factor})" for factor in SDS)


def referee(y, codes, start):
    """The estimates of the sds and their standard errors. `start` begins with the intercept."""
    rows = BRANCHES[-1]
    totals = y.reshape(-1, rows).sum(axis=1)  # all that a site's rows tell of its effect
    sites = [level[::rows] for level in codes]
    grid = np.arange(-9, 9, min(0.1, 1 / np.sqrt(totals.max())))

    def deviance(theta):
        eta = theta[0] + grid
        return -2 * grid_loglik(np.outer(totals, eta) - rows * np.exp(eta), sites, theta[1:], grid)

    at_start = deviance(start)
    bounds = [(None, None)] + [(0.15, None)] * len(SDS)  # the grid must be finer than each sd
    found = minimize(lambda theta: deviance(theta) - at_start, start, bounds=bounds, jac="3-point")
    covariance = 2 * np.linalg.inv(second_differences(deviance, found.x))
    return found.x[1:], np.sqrt(np.diag(covariance))[1:]


def main():
    warnings.simplefilter("ignore", cm.FitWarning)
    codes, sds = nested_codes(BRANCHES), np.array(list(SDS.values()))
    print('| mean count | factor | referee\'s sd (standard error) | default | `"laplace"` |')
    print("|---|---|---|---|---|")
    for mean in MEANS:
        rng = np.random.default_rng(1)
        intercept = np.log(mean) - sds @ sds / 2
        y = rng.poisson(np.exp(intercept + nested_effects(rng, codes, sds)))
        exact, errors = referee(y, codes, np.hstack([intercept, sds]))
        data = {"y": y, **dict(zip(SDS, codes, strict=True))}
        fits = [cm.fit(FORMULA, data, "poisson", method=method) for method in ("auto", "laplace")]
        for factor, sd, error in zip(SDS, exact, errors, strict=True):
            misses = " | ".join(f"{(fit.sd[factor] - sd) / error:+z.3f}" for fit in fits)
            print(f"| {mean} | {factor} | {sd:.3f} ({error:.3f}) | {misses} |")


if __name__ == "__main__":
    main()
