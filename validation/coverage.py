"""How often 95% intervals cover the truth, for the table in docs/inference.md.

Run from the repository's root: `PYTHONPATH=tests python validation/coverage.py`.
"""

import argparse
import warnings

import numpy as np

import countmix as cm
from support.simulate import FIXED, SLOPES, simulate

ROW_SD, CLUSTER_SD = 0.8, 0.6
CELLS = {
    "200 rows, mean 2": {"rows": 200, "mean": 2},
    "500 rows, mean 0.3": {"rows": 500, "mean": 0.3},
    "2,000 rows, mean 0.1": {"rows": 2000, "mean": 0.1},
    "500 rows in 50 clusters, mean 0.5": {"rows": 500, "mean": 0.5, "g_sd": CLUSTER_SD},
    "40 rows, mean 20": {"rows": 40, "mean": 20},
    "80 rows in 8 clusters, mean 20": {"rows": 80, "mean": 20, "g_sd": CLUSTER_SD},
}
COLUMNS = ("slopes, Wald", "slopes, profile", "row sd", "cluster sd")


def covered(seed, cell, methods):
    """For each of `COLUMNS`, the share of one data set's intervals that hold the truth."""
    clustered = "g_sd" in cell
    data = simulate(row_sd=ROW_SD, seed=seed, **cell)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)  # a missing limit counts as a miss
        fit = cm.fit(FIXED + " + (1 | g)" * clustered, data, threads=1)
        slopes = [fit.conf_int(method=m).loc["x1":"x4"] for m in methods]
        sds = fit.sd_conf_int()

    def share(limits, truth):
        return np.mean((limits.lower <= truth) & (limits.upper >= truth))

    shares = [*(share(limits, np.array(SLOPES)) for limits in slopes), share(sds[:1], ROW_SD)]
    if "profile" not in methods:
        shares.insert(1, np.nan)
    return [*shares, share(sds[1:], CLUSTER_SD) if clustered else np.nan]


def coverage(cell, replicates, methods=("wald", "profile")):
    return 100 * np.mean([covered(seed, cell, methods) for seed in range(replicates)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument(
        "--wald", action="store_true", help="skip the slopes' profiles, which are slow"
    )
    given = parser.parse_args()
    replicates, methods = given.replicates, ("wald",) if given.wald else ("wald", "profile")
    print("| data |", " | ".join(COLUMNS), "|")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for name, cell in CELLS.items():
        figures = ("" if np.isnan(x) else f"{x:.1f}" for x in coverage(cell, replicates, methods))
        print(f"| {name} |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    main()
