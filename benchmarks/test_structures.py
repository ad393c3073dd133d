"""Series, smooths and maps beside their peers, and as they grow. The R peers need Rscript."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import countmix as cm
from measure import best_times
from support import structures
from support.glmmtmb import as_fields, run_r

pytestmark = pytest.mark.filterwarnings("ignore")

SMOOTHS = "y ~ s(x1) + s(x2) + s(x3) + s(x4)"
SERIES, MAP = "y ~ x + ar1(time | g)", "y ~ x + bym(area, W)"
IN_MGCV = SMOOTHS.replace(")", ", bs = 'cr')")


def errors(formula, data, family, **options):
    return cm.fit(formula, data, family, **options).bse


def seconds_in_r(call, data):
    """The best of one thread and two, timed inside R."""
    with tempfile.TemporaryDirectory() as folder:
        rows, request = Path(folder, "rows.csv"), Path(folder, "request")
        data.to_csv(rows, index=False, float_format="%.8g")
        request.write_text(as_fields({"call": call, "data": rows}))
        return float(run_r(Path(__file__).with_name("structures.R"), request))


@pytest.fixture
def show(capsys, request):
    def show(own, peer, seconds, target):
        with capsys.disabled():
            ratio = f"{seconds / own:.1f} times; the target is {target}"
            print(f"\n{request.node.name}: countmix {own:.4f} s, {peer} {seconds:.2f} s: {ratio}")

    return show


def test_series(show):
    data = structures.series_frame(200, 50)
    control = "control = glmmTMBControl(parallel = threads)"
    call = f"glmmTMB(y ~ x + ar1(factor(time) + 0 | g), rows, poisson, {control})"
    (own,) = best_times(partial(errors, SERIES, data, "poisson"))
    show(own, "glmmTMB", seconds_in_r(call, data), 20)


@pytest.mark.parametrize(("family", "in_r"), [("poisson", "poisson()"), ("nb2", "nb()")])
def test_four_smooths(show, family, in_r):
    data = structures.curve_frame(1_000_000, alpha=0.5 * (family == "nb2"))
    call = f"bam({IN_MGCV}, {in_r}, rows, discrete = TRUE, nthreads = threads)"
    (own,) = best_times(partial(errors, SMOOTHS, data, family))
    show(own, "bam", seconds_in_r(call, data), 10)


def test_four_smooths_and_clusters(show):
    gamrs = pytest.importorskip("gamrs")
    data = structures.curve_frame(20_000, levels=1000)
    terms = [*(gamrs.CrTerm(j, k=10) for j in range(4)), gamrs.ReTerm(4)]
    x, y = data[["x1", "x2", "x3", "x4", "g"]].to_numpy(np.float64), data["y"].to_numpy(np.float64)

    def theirs():  # its other method, "fREML", takes four times as long
        return gamrs.Gam(terms=terms, family="poisson", method="efs").fit(x, y)

    own, peer = best_times(partial(errors, f"{SMOOTHS} + (1 | g)", data, "poisson"), theirs)
    show(own, "gamrs", peer, 10)


def series_of(levels):
    return partial(errors, SERIES, structures.series_frame(1, levels), "poisson")


def map_of(levels):
    side = round(levels**0.5)
    context = {"W": structures.lattice(side, side)}
    return partial(errors, MAP, structures.map_frame(side), "poisson", context=context)


@pytest.mark.parametrize("fit_of", [series_of, map_of])
def test_growth(capsys, fit_of):
    sizes = 2500, 10_000, 100_000
    with capsys.disabled():
        for levels, seconds in zip(sizes, best_times(*map(fit_of, sizes)), strict=True):
            print(f"\n{fit_of.__name__} {levels:,} levels: {seconds:.4f} s", end="")
