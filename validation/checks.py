"""How often `Fit.check` flags true models and finds planted faults, as Markdown tables.

Run from the repository's root: PYTHONPATH=tests python validation/checks.py
Numbers as arguments choose rows of the tables, counted from 0.
"""

import sys

import numpy as np

from support.faults import FAULTS, TRUE

HEADERS = {
    0: "| true model | anything flagged |\n|---|---:|",
    len(TRUE): "\n| planted fault | check | flagged | flagged or noted | anything flagged |\n"
    "|---|---|---:|---:|---:|",
}


def row(name, case):
    shares = np.zeros(3)
    for seed in range(case.data_sets):
        table = case.check(seed)
        own = (table.flagged[case.finds], case.found(table)) if case.finds else (0, 0)
        shares += np.array([*own, table.flagged.any()]) / case.data_sets
    cells = [f"{share:.1%}" for share in shares]
    cells = [name, f"`{case.finds}`", *cells] if case.finds else [name, cells[-1]]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    cases = [*TRUE.items(), *FAULTS.items()]
    for number in [int(argument) for argument in sys.argv[1:]] or range(len(cases)):
        if number in HEADERS:
            print(HEADERS[number])
        print(row(*cases[number]), flush=True)
