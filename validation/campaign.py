"""Fits seeded random problems, and prints how they ended.

PYTHONPATH=tests python validation/campaign.py [problems] [first seed]
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

from support.examination import RESTART_FAILED, examine
from support.random_problems import draw_problem

SLOW = 20  # processor seconds, for a fit and those that it is compared with
STATUSES = ["converged", "boundary", "separation", "not_converged"]
FAULTS = ["not finite", "not reproduced", "below a nested model", "below a restart", RESTART_FAILED]


def run(seed):
    problem, start = draw_problem(seed), time.process_time()
    fit = problem.fit()
    status, faults = fit.status, examine(problem, fit)

    family = "generalized Poisson" if problem.family == "genpoisson" else "other families"
    kind = f'{family}, `method="{problem.method}"`'
    seconds = time.process_time() - start
    if faults or status == "not_converged" or seconds > SLOW:
        what = f"{problem.formula}, {problem.family}, {kind}, zero-inflated: {problem.inflated}"
        print(
            f"seed {seed}: {what}: {status} {faults}, {seconds:.1f} s", file=sys.stderr, flush=True
        )
    counts = {name: name == status or name in faults for name in STATUSES + FAULTS}
    return {"kind": kind, "problems": 1, **counts, "CPU seconds": seconds}


def main(count=20_000, first=0):
    with ProcessPoolExecutor() as pool:
        results = pd.DataFrame(pool.map(run, range(first, first + count), chunksize=20))
    table = results.groupby("kind").sum()
    table.loc["all"] = table.sum()
    print("| fits | " + " | ".join(table.columns) + " |\n|---" + "|---:" * table.shape[1] + "|")
    for kind, row in table.iterrows():
        print(f"| {kind} | " + " | ".join(f"{value:,.0f}" for value in row) + " |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
