"""How far each method's sds are from the exact ones, or from the truth, where no rule is exact.

    PYTHONPATH=tests python validation/crossed_sparse.py

That makes the manual's two tables. All the counts are Poisson, and `g` has clusters of two rows.
"""

import argparse
import warnings

import numpy as np

import countmix as cm
from support.sparse_referees import (
    crossed_pairs,
    importance_sampled,
    maximum_near,
    pairs_with_slopes,
    product_rule,
)

METHODS = ("auto", "laplace")
MEANS = (0.03, 0.3, 3)
CROSSED, SLOPES = "y ~ (1 | g) + (1 | h)", "y ~ (1 + x + w || g)"
# The sds of g and h, and the mean count.
SIMULATED = [((1, 1), 0.03), ((1.5, 0.7), 0.03), ((1.5, 1.5), 0.1), ((1, 1), 0.3)]


def fit_both(formula, data):
    options = {"threads": 1, "inference": "asymptotic"}
    return [cm.fit(formula, data, "poisson", method=method, **options) for method in METHODS]


def theta_of(fit):
    return np.hstack([fit.params, fit.sd])


def misses(fits, exact, errors):
    return [(fit.sd.to_numpy()[: len(exact)] - exact) / errors for fit in fits]


def small_factor_as_fixed(rng, mean):
    data = crossed_pairs(rng, 6000, 8, (1, 0.5), mean)
    fixed = cm.fit("y ~ C(h) + (1 | g)", data, "poisson", inference="asymptotic")
    error = fixed._fitted.estimates.standard_errors[-1]
    fits = fit_both(CROSSED, data)
    return fits, misses(fits, fixed.sd.to_numpy(), error)


def slopes_and_small_factor(rng, mean):
    data = pairs_with_slopes(rng, 6000, (1, 0.7, 0), mean / 0.6)
    data["h"] = rng.permutation(6000) % 8
    # Counts that are thinned at random stay Poisson, so this gives `h` its effects.
    data["y"] = rng.binomial(data["y"], np.linspace(0.2, 1, 8)[data["h"]])
    fixed = cm.fit("y ~ C(h) + (1 + x || g)", data, "poisson", inference="asymptotic")
    fits = fit_both("y ~ (1 + x || g) + (1 | h)", data)
    return fits, misses(fits, fixed.sd.to_numpy(), fixed._fitted.estimates.standard_errors[-2:])


def sampled(rows, levels):
    def compare(rng, mean):
        data = crossed_pairs(rng, rows[mean], levels[mean], (1, 1), mean)
        fits = fit_both(CROSSED, data)
        loglik, effective = importance_sampled(data, theta_of(fits[0]), rng)
        if effective < 100:
            warnings.warn(f"Only {effective:.0f} effective draws at the mean {mean}.", stacklevel=1)
        exact, errors = maximum_near(loglik, theta_of(fits[0]))
        return fits, misses(fits, np.abs(exact[1:]), errors[1:])

    return compare


def three_effects(rng, mean):
    data = pairs_with_slopes(rng, 6000 if mean < 1 else 300, (1, 0.7, 0.5), mean)
    fits = fit_both(SLOPES, data)
    exact, errors = maximum_near(product_rule(data, 60 if mean < 1 else 150), theta_of(fits[0]))
    return fits, misses(fits, np.abs(exact[1:]), errors[1:])


DESIGNS = {
    "3,000 pairs by 8 levels | `h` as fixed": small_factor_as_fixed,
    "the same, with a slope for each pair | `h` as fixed": slopes_and_small_factor,
    "500 pairs by 30 levels | importance sampling": sampled(
        dict.fromkeys(MEANS, 1000), dict.fromkeys(MEANS, 30)
    ),
    "pairs by pairs: 500, 60 and 25 of each | importance sampling": sampled(
        dict(zip(MEANS, (1000, 120, 50), strict=True)), dict(zip(MEANS, (500, 60, 25), strict=True))
    ),
    "three effects on 3,000, 3,000 and 150 pairs | a product rule": three_effects,
}


def against_referees(data_sets):
    print('| design | referee | mean count | default | its own estimate | `"laplace"` |')
    print("|---|---|---|---|---|---|")
    for design, compare in DESIGNS.items():
        for mean in MEANS:
            runs = [compare(np.random.default_rng(seed), mean) for seed in range(data_sets)]
            default, laplace = np.abs([errors for _, errors in runs]).max(axis=(0, 2))
            own = max(fits[0]._fitted.integration.error.standard_errors for fits, _ in runs)
            print(f"| {design} | {mean} | {default:.2f} | {own:.2f} | {laplace:.1f} |", flush=True)


def against_truth(runs):
    print('| true sds | mean count | default | `"laplace"` | standard error | warned |')
    print("|---|---|---|---|---|---|")
    for sds, mean in SIMULATED:
        rng = np.random.default_rng(0)
        fits = [fit_both(CROSSED, crossed_pairs(rng, 12_000, 6000, sds, mean)) for _ in range(runs)]
        found = np.array([[fit.sd for fit in both] for both in fits])
        default, laplace = (", ".join(f"{sd:.2f}" for sd in each) for each in found.mean(axis=0))
        error = found[:, 0].std(axis=0).max() / np.sqrt(runs)
        warned = sum(any("may be wrong" in note for note in both[0].notes) for both in fits)
        cells = ", ".join(map(str, sds)), mean, default, laplace, f"{error:.2f}", warned
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=3)
    parser.add_argument("--runs", type=int, default=40)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.FitWarning)
    if options.data_sets:
        against_referees(options.data_sets)
    if options.runs:
        against_truth(options.runs)
