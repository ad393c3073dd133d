"""Oversized requests are refused before they allocate, so they fail cleanly under a memory cap."""

import subprocess
import sys

import pytest

SCRIPT = """
import re, resource
from pathlib import Path
import numpy as np
import countmix as cm

rng = np.random.default_rng(0)
n = 200_000
data = {name: rng.normal(size=n) for name in "abcdefghijklmnopqrst"}
data |= {"y": rng.poisson(2, n), "site": np.arange(n) % 600, "wide": np.arange(n) % 50_000}
small = cm.fit("y ~ a", data, threads=1)
used = 1024 * int(re.search(r"VmSize:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)

def fit(formula, **options):
    return lambda: cm.fit(formula, data, threads=1, **options)

for request in (
    fit("y ~ (C(site) | wide)"),
    fit("y ~ C(site) * C(wide)"),
    fit("y ~ (" + " + ".join("abcdefghijklmnopqrst") + ")**10"),
    fit("y ~ " + "(" * 5000 + "a" + ")" * 5000),
    fit("y ~ poly(a, 1000000)"),
    fit("y ~ bs(a, df=10**9)"),
    fit("y ~ a", method="quadrature", nodes=10**9),
    lambda: small.simulate(10**6),
):
    try:
        request()
    except ValueError as error:
        print(type(error).__name__)
    else:
        print("accepted")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc and RLIMIT_AS")
def test_refusals_need_little_memory():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    answers = done.stdout.split()
    assert len(answers) == 8
    assert set(answers) <= {"DataError", "FormulaError", "ValueError"}
