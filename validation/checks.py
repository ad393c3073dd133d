"""How often `Fit.check` flags true models and finds planted faults, and what following its advice
does to a test of a true null hypothesis, as Markdown tables.

Run from the repository's root: PYTHONPATH=tests python validation/checks.py
Numbers as arguments choose rows of the tables, counted from 0.
"""

import argparse

import numpy as np

from support.faults import FAULTS, TRUE

HEADERS = {
    0: "| true model | anything flagged |\n|---|---:|",
    len(TRUE): "\n| planted fault | check | found | false findings | after the advice | refits |\n"
    "|---|---|---:|---:|---:|---:|",
}


def true_row(case, data_sets):
    return [f"{np.mean([case.check(seed).flagged.any() for seed in range(data_sets)]):.1%}"]


def fault_row(case, data_sets):
    """Data sets in which nothing is flagged count too, with the test that they had."""
    results = []
    for seed in range(data_sets):
        steps = case.follow(seed)
        (first, checks), (last, _) = steps[0], steps[-1]
        found = case.found(checks.table)
        results.append([found, first.pvalues[case.null] < 0.05, case.rejects(last), len(steps) - 1])
    *shares, refits = np.mean(results, axis=0)
    return [f"`{case.finds}`", *(f"{share:.1%}" for share in shares), f"{refits:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*")
    parser.add_argument("--data-sets", type=int, default=400)
    arguments = parser.parse_args()
    cases = [*TRUE.items(), *FAULTS.items()]
    for number in arguments.rows or range(len(cases)):
        if number in HEADERS:
            print(HEADERS[number])
        name, case = cases[number]
        cells = (fault_row if case.finds else true_row)(case, arguments.data_sets)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
