"""countmix on other shapes and sizes of data, each beside its plain neighbour."""

import pytest

from measure import time_once, time_rounds
from workloads import SHAPES

# A slow fit is timed once, without the fixture.
pytestmark = pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")


@pytest.mark.parametrize(("workload", "neighbour"), SHAPES, ids=[w.name for w, _ in SHAPES])
def test_shape(benchmark, report, workload, neighbour):
    timing = time_rounds(benchmark, "countmix", workload)
    data = neighbour.data()
    rounds = [time_once("countmix", neighbour, data) for _ in range(5)]
    report.neighbours[workload.name] = min(rounds, key=lambda plain: plain.seconds)
    report.timings[workload.name, "countmix"] = timing
