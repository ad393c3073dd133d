"""`overdispersion` beside one NB2 fit of the same formula."""

import pytest

import countmix as cm
from support.simulate import FIXED, simulate

STRUCTURES = {
    "plain": ("", {}),
    "clusters": (" + (1 | g)", {"g_sd": 0.6}),
    "slopes": (" + (1 + x1 | g)", {"g_sd": 0.6, "slope_sd": 0.3}),
    "crossed": (" + (1 | g) + (1 | h)", {"g_sd": 0.6, "h_sd": 0.4}),
}
CALLS = {"overdispersion": cm.overdispersion, "nb2": lambda *model: cm.fit(*model, "nb2")}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("rows", [600, 100_000])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_overdispersion(benchmark, structure, rows, call):
    random, truth = STRUCTURES[structure]
    benchmark.group = f"overdispersion, {structure}, {rows:,} rows"
    benchmark.pedantic(CALLS[call], (FIXED + random, simulate(rows, **truth)), rounds=3)
