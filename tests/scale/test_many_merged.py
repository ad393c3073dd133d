"""Rows that differ only in their offsets are merged, and the likelihood stays a single fit's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import countmix as cm
from support.genes import cells

pytestmark = pytest.mark.filterwarnings("ignore::countmix.FitWarning")
MIXED = "~ treated + (1 | donor)"


def hard_experiment(seed, depth_sd=0.5):
    """Shuffled cells, with genes from nearly all zeros to none, and large counts."""
    rng = np.random.default_rng(seed)
    rows = 900
    data = pd.DataFrame({"donor": rng.integers(0, 8, rows), "kind": rng.choice(["b", "t"], rows)})
    data["treated"], data["w"] = data["donor"] % 2, rng.integers(0, 4, rows)
    data["depth"] = rng.lognormal(0, depth_sd, rows)
    rates = np.array([0.02, 0.4, 4, 400]) * rng.lognormal(0, 0.5, (8, 4))[data["donor"]]
    return data, rng.poisson(data[["depth"]].to_numpy() * rates * rng.gamma(2, 0.5, rates.shape))


def assert_like_single_fits(formula, data, counts, family, **options):
    many = cm.fit_many(formula, data, sparse.csc_array(counts), family, **options)
    model = cm.Model(formula, data, family, **options)
    for j, y in enumerate(counts.T):
        single = model.fit(y=y)
        assert (many.status[j], many.nobs[j]) == (single.status, single.nobs)
        assert_allclose(many.llf[j], single.llf, rtol=0, atol=1e-5)
        assert_allclose(many.params.loc[j], single.params, rtol=1e-5, atol=1e-5)
        assert_allclose(many.bse.loc[j], single.bse, rtol=1e-4)
        # With a dispersion formula, recoding its factor moves a single fit's df by this much.
        assert_allclose(many.df.loc[j], single.df, rtol=5e-3 if "dispersion" in options else 1e-3)
        assert_allclose(many.sd.loc[j].to_numpy(float), single.sd, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (MIXED, "nb2", {}),
        (MIXED, "olre", {}),
        (MIXED, "poisson", {"freq_weights": "w"}),
        (MIXED, "nb2", {"method": "laplace"}),
        ("~ treated * kind + (1 | donor)", "nb1", {}),
        ("~ kind + (1 | donor / kind)", "nb2", {}),
        ("~ treated + kind", "genpoisson", {}),
        ("~ treated + kind", "quasipoisson", {}),
        ("~ treated", "nb2", {"dispersion": "kind"}),
    ],
)
def test_merged_rows_give_the_single_fit(formula, family, options):
    assert_like_single_fits(formula, *hard_experiment(1), family, exposure="depth", **options)


@pytest.mark.parametrize("depth_sd", [0, 1e-9, 2.5])
def test_depths_may_be_equal_or_far_apart(depth_sd):
    assert_like_single_fits(MIXED, *hard_experiment(2, depth_sd), "nb2", exposure="depth")


def test_few_zeros_are_what_is_left_of_all_the_rows():
    data, counts = hard_experiment(3)
    counts = np.tile(counts[:, [2]] + 1, 4).astype(float)
    for j, zeros in enumerate([1, 9, 30]):
        counts[:zeros, j] = 0
    counts[data["treated"] == 1, 3] = 0
    assert_like_single_fits(MIXED, data, counts, "nb2", exposure="depth")


def test_the_likelihood_is_that_of_every_row():
    data, counts = hard_experiment(4)
    fits = cm.fit_many("~ treated", data, counts, "nb2", exposure="depth")
    linear = np.column_stack([np.ones(len(data)), data["treated"]]) @ fits.params.to_numpy().T
    means, size = data[["depth"]].to_numpy() * np.exp(linear), 1 / fits.dispersion.to_numpy()
    expected = stats.nbinom.logpmf(counts, size, size / (size + means)).sum(axis=0)
    assert_allclose(fits.llf, expected, rtol=0, atol=1e-6)


def split_entries(counts):
    """Each entry is stored in two parts, of which one may be 0, and the rows are in no order."""
    starts = 2 * counts.indptr
    rows, values = np.empty(2 * counts.nnz, np.int32), np.empty(2 * counts.nnz)
    for j in range(counts.shape[1]):
        own, place = slice(*counts.indptr[j : j + 2]), slice(*starts[j : j + 2])
        rows[place] = np.tile(counts.indices[own][::-1], 2)
        values[place] = np.r_[counts.data[own][::-1] - 1, np.ones(own.stop - own.start)]
    return sparse.csc_array((values, rows, starts), counts.shape)


@pytest.mark.parametrize("convert", [sparse.csc_array.toarray, sparse.csr_array, split_entries])
@pytest.mark.parametrize("moderate", [False, True])
def test_sparse_and_dense_counts_give_the_same_bits(convert, moderate):
    found = cells(1, genes=40, each=60)
    ours, other = (
        cm.fit_many(MIXED, found.data, counts, "nb2", exposure="depth", moderate=moderate)
        for counts in (found.counts, convert(found.counts))
    )
    assert ours.moderated == moderate
    assert ours.tidy().equals(other.tidy())
