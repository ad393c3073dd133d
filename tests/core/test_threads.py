"""The same bits however the work is shared out, and no hang after a fork or an interrupt."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import countmix as cm
from support.simulate import FIXED, simulate

SEVERAL_BLOCKS = 13_000
MODELS = {
    "poisson": ("", {"family": "poisson"}),
    "olre": ("", {}),
    "olre_laplace": ("", {"method": "laplace"}),
    "olre_nodes": ("", {"method": "quadrature", "nodes": 5}),
    "nb1_robust": ("", {"family": "nb1", "cluster": "g"}),
    "genpoisson": ("", {"family": "genpoisson"}),
    "inflated": ("", {"family": "nb2", "zero_inflation": "x1"}),
    "wide_factor": (" + C(k)", {"family": "nb2"}),
    "cluster_totals": (" + (1 | g)", {"family": "poisson"}),
    "intercept": (" + (1 | g)", {}),
    "intercept_laplace": (" + (1 | g)", {"method": "laplace"}),
    "nested": (" + (1 | g) + (1 | h)", {"family": "poisson"}),
    "slopes": (" + (1 + x1 | g)", {"family": "poisson"}),
    "slopes_laplace": (" + (1 + x1 | g)", {"family": "poisson", "method": "laplace"}),
    "crossed": (" + (1 | g) + (1 | k)", {}),
}


@cache
def data(rows):
    sds = {"row_sd": 0.4, "g_sd": 0.4, "slope_sd": 0.2, "h_sd": 0.3, "k_sd": 0.3}
    return simulate(rows, nested=True, zero_share=0.1, **sds)


def fitted_bits(name, threads, rows=SEVERAL_BLOCKS):
    terms, options = MODELS[name]
    fit = cm.fit(FIXED + terms, data(rows), threads=threads, **options)
    assert fit.converged
    numbers = np.hstack([fit.llf, fit.params, fit.bse, fit.sd, fit.pearson_chi2, fit.fittedvalues])
    assert np.isfinite(numbers).all()
    return numbers.view(np.int64)


# Only a large fit starts from a sample of its rows.
@pytest.mark.parametrize(
    ("name", "rows"), [*((name, SEVERAL_BLOCKS) for name in MODELS), ("olre", 200_000)]
)
def test_same_bits_for_any_number_of_threads(name, rows):
    alone = fitted_bits(name, 1, rows)
    for threads in (2, 3, 7):
        np.testing.assert_array_equal(fitted_bits(name, threads, rows), alone)


def test_fits_from_several_python_threads():
    names = ["olre", "inflated", "intercept", "crossed"]
    expected = [fitted_bits(name, 1) for name in names]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: fitted_bits(name, 2), names * 2))
    for bits, expected_bits in zip(found, expected * 2, strict=True):
        np.testing.assert_array_equal(bits, expected_bits)


def test_one_model_shared_by_python_threads():
    model = cm.Model(FIXED + " + (1 | g)", data(SEVERAL_BLOCKS), family="nb2", threads=2)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: model.fit().llf, range(4)))
    assert found == [model.fit().llf] * 4


def output_of(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    child = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=60, check=True)
    return child.stdout.strip()


# In a process of its own: other tests leave their libraries' threads running, and the thread
# sanitizer cannot follow a fork from a process that has any.
FORKED_FIT = """
import multiprocessing
import numpy as np
import countmix as cm

rng = np.random.default_rng(0)
data = {"y": rng.negative_binomial(2, 0.5, 13_000), "x": rng.normal(size=13_000)}

def llf():
    return cm.fit("y ~ x", data, threads=3).llf

before = llf()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(llf).get(timeout=30) == before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is safe to fork")
def test_fit_after_fork():
    assert output_of(FORKED_FIT) == "True"


# Left alone this fit would take far longer than the test allows, even for one of its passes.
INTERRUPTED_FIT = """
import signal, sys, threading
import numpy as np
import countmix as cm

rng = np.random.default_rng(0)
rows, threads = 200_000, int(sys.argv[1])
data = {"y": rng.poisson(2, rows), "x": rng.normal(size=rows), "g": np.arange(rows) // 5}
model = cm.Model("y ~ x + (1 + x | g)", data, method="quadrature", nodes=99, threads=threads)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    model.fit()
except KeyboardInterrupt:
    print("interrupted, then", cm.fit("y ~ x", data, family="poisson", threads=threads).status)
"""


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_ends_a_fit_and_the_next_one_works(threads):
    assert output_of(INTERRUPTED_FIT, threads) == "interrupted, then converged"


# The Hessian of 1,500 coefficients is dense, and decomposing it takes seconds in library calls.
LONGEST_WAIT = """
import signal, time
import numpy as np
import countmix as cm

rng = np.random.default_rng(0)
rows = np.arange(30_000)
y = rng.poisson(3, len(rows)) * (rng.random(len(rows)) < 0.5)
data = {"y": y + (rows < 1500), "f": rows % 1500, "g": rng.integers(500, size=len(rows))}
model = cm.Model("y ~ C(f) + (1 | g)", data, "nb2", zero_inflation="1", threads=1)
times = [time.process_time()]

def note_the_time(*_):
    times.append(time.process_time())
    if times[-1] - times[0] > 4:
        signal.setitimer(signal.ITIMER_PROF, 0)
        raise KeyboardInterrupt

signal.signal(signal.SIGPROF, note_the_time)
signal.setitimer(signal.ITIMER_PROF, 0.05, 0.05)
try:
    model.fit()
except KeyboardInterrupt:
    print(np.diff(times).max())
"""


@pytest.mark.slow
def test_signals_are_seen_within_a_second_during_dense_algebra():
    assert float(output_of(LONGEST_WAIT)) < 1


EXIT_DURING_FITS = """
import threading, time
import numpy as np
import countmix as cm

rng = np.random.default_rng(0)
data = {"y": rng.poisson(2, 9000), "x": rng.normal(size=9000), "g": np.arange(9000) // 6}

def fit_for_ever(model, started):
    while True:
        started.set()
        model.fit()

# One thread is between short calls as Python shuts down, and the other deep in a long one.
for options in ({"method": "laplace"}, {"method": "quadrature", "nodes": 60}):
    model, started = cm.Model("y ~ (x | g)", data, **options), threading.Event()
    threading.Thread(target=fit_for_ever, args=(model, started), daemon=True).start()
    started.wait()
time.sleep(0.3)

class SlowToDie:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

last = SlowToDie()
print("leaving")
"""


def test_python_can_exit_while_daemon_threads_fit():
    assert output_of(EXIT_DURING_FITS) == "leaving"
