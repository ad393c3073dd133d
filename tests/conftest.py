import os
import signal

import pytest
from hypothesis import settings

from support import datasets

os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture
def salmonella():
    return datasets.load("salmonella")


@pytest.fixture
def grouseticks():
    return datasets.load("grouseticks")


@pytest.fixture
def epil():
    return datasets.load("epil")


@pytest.fixture
def ships():
    return datasets.load("ships")


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell's background jobs ignore Ctrl-C, which several tests send."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--every", type=int, default=1, help="run only every Nth test, for slow builds"
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]
