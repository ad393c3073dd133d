"""`fit_many` on genes: against NEBULA and edgeR, and on a whole single-cell experiment."""

import sys

import anndata
import numpy as np
import pytest
from scipy import sparse

import countmix as cm
from gene_peers import edger, nebula
from measure import peak_growth, timed
from support.genes import bulk, cells

pytestmark = pytest.mark.filterwarnings("ignore")
MIXED = "~ treated + (1 | donor)"


def best_seconds(call, rounds):
    return min(timed(call)[0] for _ in range(rounds))


@pytest.fixture
def has_peers(request):
    return request.config.getoption("peers") != "none"


@pytest.mark.parametrize("fixed", ["~ treated", "~ treated + x"])
def test_single_cells(report, has_peers, fixed):
    """With x, which differs from cell to cell, no two rows can be merged."""
    genes, found = 200, cells(1, genes=200, donors=20, each=500)
    data = found.data.assign(x=np.random.default_rng(2).normal(size=len(found.data)))

    def ours(moderate):
        options = {"exposure": "depth", "moderate": moderate, "threads": 1}
        return cm.fit_many(f"{fixed} + (1 | donor)", data, found.counts, "nb2", **options)

    plain, moderated = (best_seconds(lambda m=m: ours(m), 3) / genes for m in (False, True))
    sentence = (
        f"10,000 cells of 20 donors, {fixed}: {1e3 * plain:.3g} ms a gene, "
        f"and {1e3 * moderated:.3g} ms moderated."
    )
    if has_peers:
        nebula(fixed, data, found.counts[:, :5])
        theirs = best_seconds(lambda: nebula(fixed, data, found.counts), 2) / genes
        sentence += f" NEBULA: {1e3 * theirs:.3g} ms. Speed-up {theirs / plain:.1f}×."
    report.sentences.append(sentence)


@pytest.mark.parametrize("genes", [2000, 20_000])
def test_bulk(report, has_peers, genes):
    """Both sides normalise, learn the dispersions, fit and test."""
    found = bulk(1, genes)

    def ours():
        options = {"exposure": cm.size_factors(found.counts), "moderate": True}
        return cm.fit_many("~ treated", found.data, found.counts, "nb2", **options).pvalues

    seconds = best_seconds(ours, 10)
    sentence = f"{genes:,} genes of 6 samples, moderated: {seconds:.3g} s."
    if has_peers:
        theirs = best_seconds(lambda: edger("~ treated", found.data, found.counts), 6)
        sentence += f" edgeR: {theirs:.3g} s. Speed-up {theirs / seconds:.1f}×."
    report.sentences.append(sentence)


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """A file of 20,000 genes by 100,000 cells, stored by rows as AnnData usually is. Each gene
    stands ten times, since drawing the counts takes longer than fitting them."""
    found = cells(1, genes=2000, donors=20, each=5000, mean=0.1)
    counts = sparse.hstack([found.counts.astype(np.float32)] * 10).tocsr()
    path = tmp_path_factory.mktemp("atlas") / "cells.h5ad"
    anndata.AnnData(counts, found.data.rename(index=str)).write_h5ad(path)
    return path, counts.data.nbytes + counts.indices.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("backed", [None, "r"])
def test_atlas(report, atlas, backed):
    path, stored = atlas
    adata, found = anndata.read_h5ad(path, backed), []
    options = {"family": "nb2", "exposure": "depth", "moderate": True}
    peak = peak_growth(lambda: found.extend(timed(lambda: cm.fit_many(MIXED, adata, **options))))
    seconds, fits = found
    report.sentences.append(
        f"20,000 genes by 100,000 cells, {'backed' if backed else 'in memory'}, moderated: "
        f"{seconds:.3g} s, {fits.converged.sum():,} converged, peak memory {peak / 1e6:.0f} MB "
        f"beyond the input. The stored counts take {stored / 1e6:.0f} MB."
    )
