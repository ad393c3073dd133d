"""`pytest benchmarks` times everything; `-k` picks workloads and `--peers` picks rivals."""

import pytest

from report import Report

REPORT = pytest.StashKey[Report]()


def pytest_addoption(parser):
    parser.addoption(
        "--peers",
        choices=["all", "fastest", "none"],
        default="all",
        help="time every peer, only the fastest known one, or only countmix",
    )


def pytest_configure(config):
    config.stash[REPORT] = Report()


@pytest.fixture
def report(request):
    return request.config.stash[REPORT]


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    result = yield
    for line in config.stash[REPORT].lines():
        terminalreporter.write_line(line)
    return result
