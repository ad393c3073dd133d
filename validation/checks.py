"""How often `Fit.check` flags true models and finds planted faults, and what following its advice
does to a test of a true null hypothesis, as Markdown tables.

Run from the repository's root: PYTHONPATH=tests python validation/checks.py
Numbers as arguments choose rows of the tables, counted from 0.
"""

import sys

import numpy as np

from support.faults import FAULTS, TRUE

TRUE_DATA_SETS, FAULTY_DATA_SETS = 400, 150
MISLEADING_DATA_SETS = 300
"""For the faults whose designs were chosen to give false findings."""
SLOW_DATA_SETS = 100
"""For the fault that starts from crossed factors."""

HEADERS = {
    0: "| true model | anything flagged |\n|---|---:|",
    len(TRUE): "\n| planted fault | check | found | false findings | after the advice | sets |\n"
    "|---|---|---:|---:|---:|---:|",
}


def true_row(case):
    flagged = [case.check(seed).flagged.any() for seed in range(TRUE_DATA_SETS)]
    return [f"{np.mean(flagged):.1%}"]


def fault_row(case):
    """Data sets in which nothing is flagged count too, with the test that they had."""
    data_sets = FAULTY_DATA_SETS if case.null == "x4" else MISLEADING_DATA_SETS
    if "(1 | year)" in case.fixed:
        data_sets = SLOW_DATA_SETS
    results = []
    for seed in range(data_sets):
        steps = case.follow(seed)
        (first, checks), (last, _) = steps[0], steps[-1]
        is_false_finding = first.pvalues[case.null] < 0.05
        results.append([case.found(checks.table), is_false_finding, case.rejects(last)])
    shares = (f"{share:.1%}" for share in np.mean(results, axis=0))
    return [f"`{case.finds}`", *shares, str(data_sets)]


def main(chosen):
    cases = [*TRUE.items(), *FAULTS.items()]
    for number in chosen or range(len(cases)):
        if number in HEADERS:
            print(HEADERS[number])
        name, case = cases[number]
        cells = fault_row(case) if case.finds else true_row(case)
        print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main([int(number) for number in sys.argv[1:]])
