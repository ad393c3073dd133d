"""How often each test of overdispersion rejects at the 5% level, as a Markdown table.

Run from the repository's root: PYTHONPATH=tests python validation/overdispersion_levels.py
Numbers as arguments choose rows of the table, counted from 0.
"""

import sys
import warnings

import numpy as np
from scipy.stats import chi2

import countmix as cm
from support.simulate import FIXED, simulate

SMALL = {"g_sd": 1.0, "g_size": 4}
SLOPES = {"g_sd": 0.6, "slope_sd": 0.3}
CROSSED = {**SMALL, "h_sd": 0.4, "h_size": 15}
ONE, TWO = " + (1 | g)", " + (1 | g) + (1 | h)"
# Description, rows, random terms, the simulator's arguments, and the number of data sets.
CELLS = [
    ("Poisson", 40, "", {}, 2000),
    ("Poisson, mean 0.1", 600, "", {"mean": 0.1}, 1000),
    ("Poisson, clusters of 4 with sd 1", 600, ONE, SMALL, 1000),
    ("Row sd 0.35, clusters of 4 with sd 1", 600, ONE, {**SMALL, "row_sd": 0.35}, 1000),
    ("Poisson", 2000, "", {}, 2000),
    ("Poisson, mean 0.1", 40_000, "", {"mean": 0.1}, 1000),
    ("Poisson, clusters of 4 with sd 1", 3000, ONE, SMALL, 1000),
    ("Poisson, random slopes", 120, " + (1 + x1 | g)", SLOPES, 300),
    ("Poisson, crossed factors", 120, TWO, CROSSED, 300),
]


def rejections(rows, random, truth, seed):
    found = cm.overdispersion(FIXED + random, simulate(rows, seed=seed, **truth), threads=1)
    pearson = chi2.sf(found.pearson_chi2, found.df_resid)
    return np.array([found.pvalue, pearson, *found.tests.pvalue]) <= 0.05


def main(chosen):
    warnings.simplefilter("ignore", cm.FitWarning)  # sparse data are sometimes separated
    print("| truth | rows | data sets | `pvalue` | Pearson χ² | score | likelihood ratio | Wald |")
    print("|---" + "|--:" * 7 + "|")
    for cell in chosen:
        name, rows, random, truth, count = CELLS[cell]
        rates = np.mean([rejections(rows, random, truth, [cell, i]) for i in range(count)], axis=0)
        shares = " | ".join(f"{rate:.1%}" for rate in rates)
        print(f"| {name} | {rows:,} | {count:,} | {shares} |", flush=True)


if __name__ == "__main__":
    main([int(cell) for cell in sys.argv[1:]] or range(len(CELLS)))
