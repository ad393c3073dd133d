"""countmix and its peers on the same data, in one run."""

import sys

import pytest

from glmmtmb import THREADS
from measure import peak_memory, time_glmmtmb, time_rounds, time_with_limit
from workloads import AGAINST_PEERS

# Peers warn freely, and a fit that is slow or under a time limit is timed without the fixture.
pytestmark = pytest.mark.filterwarnings("ignore")


def pytest_generate_tests(metafunc):
    count = {"all": None, "fastest": 1, "none": 0}[metafunc.config.getoption("peers")]
    cases = [
        pytest.param(workload, library, id=f"{workload.name}-{library}")
        for workload in AGAINST_PEERS
        for library in ("countmix", *workload.peers[:count])
    ]
    metafunc.parametrize(("workload", "library"), cases)


def test_fit(benchmark, report, workload, library):
    if library in THREADS:
        timing = time_glmmtmb(library, workload)
    elif library != "countmix" and workload.time_limit:
        timing = time_with_limit(library, workload)
    else:
        timing = time_rounds(benchmark, library, workload)
    report.timings[workload.name, library] = timing
    # With fewer rows the design is too small to show beside the interpreter's own pages.
    if library == "countmix" and workload.rows >= 100_000 and sys.platform == "linux":
        report.memory[workload.name] = peak_memory(library, workload)
