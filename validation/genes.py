"""False discoveries and power of `fit_many(moderate=True)`, for the table in docs/many.md.

    python validation/genes.py [--replicates 40] [--only cells]

It needs edgepython, which `.[benchmark]` has.
"""

import argparse
import re
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import countmix as cm
from countmix.inference.multiplicity import benjamini_hochberg

ROOT = Path(__file__).parents[1]
# These replace this folder, whose coverage.py would be taken for a package that numba looks for.
sys.path[:1] = [str(ROOT / "tests"), str(ROOT / "benchmarks")]
from gene_peers import edger  # noqa: E402
from support.genes import bulk, cells, discoveries  # noqa: E402

PLAIN, PAIRED, MIXED = "~ treated", "~ donor + treated", "~ treated + (1 | donor)"
PAIRS = partial(bulk, each=4, paired=True)
# Each design's experiment, formula and family.
DESIGNS = {
    "3 against 3": (bulk, PLAIN, "nb2"),
    '3 against 3, `"olre"`': (partial(bulk, noise="lognormal"), PLAIN, "olre"),
    '3 against 3, `"olre"` for gamma noise': (bulk, PLAIN, "olre"),
    "3 against 3, 3% outliers": (partial(bulk, outliers=0.03), PLAIN, "nb2"),
    "3 against 3, wide scatter": (partial(bulk, scatter=1.2), PLAIN, "nb2"),
    "3 against 3, dispersions near 1": (partial(bulk, floor=1.0), PLAIN, "nb2"),
    "3 against 3, 100 genes": (partial(bulk, genes=100), PLAIN, "nb2"),
    "2 against 2": (partial(bulk, each=2), PLAIN, "nb2"),
    "paired 4 + 4": (PAIRS, PAIRED, "nb2"),
    'paired 4 + 4, `"olre"`': (partial(PAIRS, noise="lognormal"), PAIRED, "olre"),
    "paired 4 + 4, random donors": (PAIRS, MIXED, "nb2"),
    "cells of 6 donors": (cells, MIXED, "nb2"),
    "cells of 12 donors": (partial(cells, donors=12), MIXED, "nb2"),
    "cells of 12 donors, very uneven numbers": (
        partial(cells, donors=12, uneven=1.5),
        MIXED,
        "nb2",
    ),
    'cells of 6 donors, `"olre"` for gamma noise': (cells, MIXED, "olre"),
    "cells of 6 donors, 3% outliers": (partial(cells, outliers=0.03), MIXED, "nb2"),
}


def peer_pvalues(experiment):
    """edgeR is given the true depths, as we are. For cells, it tests the donors' sums."""
    data, counts = experiment.data, experiment.counts
    if not isinstance(counts, np.ndarray):
        counts = pd.get_dummies(data["donor"]).to_numpy(float).T @ counts
        data = data.groupby("donor").agg({"treated": "first", "depth": "sum"})
    formula = PAIRED if "donor" in data else PLAIN
    return edger(formula, data, counts, robust=True, depth=data["depth"])


def replicate(make, formula, family, seed):
    """True and false discoveries by each test."""
    experiment = make(seed)
    data, counts = experiment.data, experiment.counts
    fits = cm.fit_many(formula, data, counts, family, exposure="depth", moderate=True, threads=1)
    tests = fits.pvalues["treated"], fits.test("treated")["pvalue"], peer_pvalues(experiment)
    adjusted = benjamini_hochberg(np.column_stack(tests))
    return [discoveries(own, experiment.effects) for own in adjusted.T]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--only", default="", help="a regular expression for the designs to run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| design | FDR, `pvalues` | `test` | edgeR | true genes, `pvalues` | `test` | edgeR |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, design in DESIGNS.items():
        if not re.search(arguments.only, name):
            continue
        found = np.array([replicate(*design, seed) for seed in range(arguments.replicates)])
        true, false = found[..., 0], found[..., 1]
        rates = (false / np.maximum(true + false, 1)).mean(axis=0)
        columns = [*(f"{rate:.1%}" for rate in rates), *(f"{n:.1f}" for n in true.mean(axis=0))]
        print(f"| {name} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
