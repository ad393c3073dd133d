"""Laplace fits of real data against glmmTMB's. validation/real_data.py writes the figures."""

import json
from pathlib import Path

import pytest

import countmix as cm
from support.datasets import from_r_package

LINES = Path(__file__).with_name("glmmtmb.jsonl").read_text().splitlines()
RECORDS = [json.loads(line) for line in LINES]


# Some of these models end on a boundary or separated, in both programs.
@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
@pytest.mark.parametrize("record", RECORDS, ids=[record["name"] for record in RECORDS])
def test_the_maximum_is_that_of_glmmtmb(record):
    data = from_r_package(record["data"])
    if record["subset"]:
        data = data.query(record["subset"])
    fit = cm.fit(data=data, method="laplace", **record["model"])
    assert fit.llf == pytest.approx(record["llf"], abs=1e-4)


@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
def test_the_default_finds_the_higher_of_two_maxima():
    """The lower one, at -817.1, has extra zeros at all sites. The higher has them only at mines."""
    data = from_r_package("glmmTMB/Salamanders")
    fit = cm.fit("count ~ spp + mined + (1|site)", data, "nb2", zero_inflation="spp + mined")
    assert fit.llf > -815
