"""Fits seeded random problems, uses each fit as a user would, and prints how all that ended.

PYTHONPATH=tests python validation/campaign.py --seeds 0 20000

Whatever went wrong is listed on standard error, by seed. Keep such a problem as a test with
`freeze` in tests/support/hard_cases.py.
"""

import argparse
import signal
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

import pandas as pd

from support.examination import RESTART_FAILED, examine
from support.follow_ups import FOLLOW_UPS, follow_up
from support.random_problems import draw_problem

STATUSES = ["converged", "boundary", "separation", "not_converged"]
FIT_FAULTS = ["not finite", "not reproduced", "below a nested model", "below a restart"]
LATER_FAULTS = ["no profile limit", "limit not confirmed", "check", "prediction", "bootstrap"]
ENDINGS = ["raised", "out of time"]
TABLES = {
    "fits": ["problems", *STATUSES, *FIT_FAULTS, RESTART_FAILED],
    "after the fit": ["followed up", *LATER_FAULTS, *ENDINGS],
}


class OutOfTime(BaseException):
    """Raised from a signal handler, so it stops the core just as Ctrl-C does."""


@contextmanager
def time_limit(seconds):
    """In processor time, so that a busy machine changes nothing."""

    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run(options, seed):
    problem, start = draw_problem(seed), time.process_time()
    outcomes = ["problems"]

    def report(step, what):
        model = f"{problem.formula}, {problem.family}, {problem.method}, {len(problem.data)} rows"
        parts = "".join(f", {option}={value!r}" for option, value in problem.parts.items())
        print(
            f"seed {seed} ({model}{parts}) {outcomes[1:2]}: {step}: {what}",
            file=sys.stderr,
            flush=True,
        )

    def attempt(step, work):
        """The work's result, or None if it raised, gave a stray warning or ran out of time."""
        try:
            with time_limit(options.seconds), warnings.catch_warnings(action="error"):
                return work()
        except (Exception, OutOfTime) as error:
            outcomes.append("out of time" if isinstance(error, OutOfTime) else "raised")
            report(step, repr(error))
            return None

    def look_for_faults(step, work):
        if faults := attempt(step, work):
            outcomes.extend(faults)
            report(step, faults)

    if (fit := attempt("fit", problem.fit)) is not None:
        outcomes.append(fit.status)
        if fit.status == "not_converged":
            report("fit", fit.status)
        look_for_faults("fit", partial(examine, problem, fit))
        if seed % options.follow_every == 0:
            outcomes.append("followed up")
            for step in FOLLOW_UPS:
                look_for_faults(step.__name__, partial(follow_up, step, problem, fit))

    family = "generalized Poisson" if problem.family == "genpoisson" else "other families"
    counts = {name: name in outcomes for columns in TABLES.values() for name in columns}
    kind = f"{'basic' if problem.is_basic else 'extended'}, {family}"
    return {"kind": kind, **counts, "seconds": time.process_time() - start}


def print_table(title, table):
    print(f"| {title} | " + " | ".join(table.columns) + " |\n|---" + "|---:" * table.shape[1] + "|")
    for kind, row in table.iterrows():
        print(f"| {kind} | " + " | ".join(f"{value:,.0f}" for value in row) + " |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--seeds", type=int, nargs=2, default=(0, 20_000), metavar=("FIRST", "STOP"))
    add("--odd", action="store_true", help="only odd seeds, most of which give extended models")
    add("--follow-every", type=int, default=1, metavar="N", help="follow up only every Nth fit")
    add("--seconds", type=float, default=120, help="the processor time allowed for each step")
    add("--processes", type=int, help="by default, one for each processor")
    options = parser.parse_args()
    seeds = [seed for seed in range(*options.seeds) if seed % 2 or not options.odd]
    with ProcessPoolExecutor(options.processes) as pool:
        results = pd.DataFrame(pool.map(partial(run, options), seeds, chunksize=5))
    totals = results.groupby("kind").sum()
    totals.loc["all"] = totals.sum()
    for title, columns in TABLES.items():
        print_table(title, totals[columns])
    minutes, slowest = results.seconds.sum() / 60, results.seconds.max()
    print(f"{minutes:.1f} processor minutes; the slowest problem took {slowest:.0f} s in all.")


if __name__ == "__main__":
    main()
