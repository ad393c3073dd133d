"""Real data beside glmmTMB and mgcv. validation/r_structures.py writes their figures."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import real_structures as real

CASES = real.CORRELATED + real.CURVED
THEIRS = dict(zip(CASES, json.loads(Path(__file__).with_name("r.json").read_text()), strict=True))


def name(case):
    return f"{case.family}: {case.formula}"


@pytest.mark.parametrize("case", real.CORRELATED, ids=name)
def test_the_laplace_maximum_is_that_of_glmmtmb(case):
    assert real.fit(case, method="laplace").llf == pytest.approx(THEIRS[case]["llf"], abs=1e-4)


@pytest.mark.parametrize("case", real.CURVED, ids=name)
def test_curves_are_within_half_a_standard_error_of_mgcv(case):
    fit = real.fit(case)
    for variable, theirs in THEIRS[case]["curves"].items():
        gaps = real.curve(fit, real.load(case), variable) - theirs["fit"]
        assert np.abs(gaps / theirs["se"]).max() < 0.5
        assert fit.edf[f"s({variable})"] == pytest.approx(theirs["edf"], abs=0.5)
