"""Counts as genomicists keep them: in an AnnData, on their side, normalised, or out of order."""

import pickle
import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import countmix as cm
from countmix.model.many import responses
from countmix.tables import panels
from support.genes import bulk, cells

pytestmark = pytest.mark.filterwarnings("ignore:Some coefficients have no finite")
MIXED = "~ treated + (1 | donor)"


@pytest.fixture(scope="module")
def tables():
    found = cells(1, genes=23, each=30, mean=2)
    data = found.data.rename(index="cell {}".format)
    return data, pd.DataFrame(found.counts.toarray(), data.index).add_prefix("gene ")


def annotated(data, counts, store=np.asarray, **more):
    genes = pd.DataFrame(index=counts.columns)
    return anndata.AnnData(store(counts.to_numpy(np.float32)), data.copy(), genes, **more)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("backed", [False, True])
def test_an_anndata_is_both_data_and_counts(tables, store, backed, tmp_path, monkeypatch):
    data, counts = tables
    expected = cm.fit_many(MIXED, data, counts, "nb2", exposure="depth")
    monkeypatch.setattr(panels, "LEAST_ENTRIES", 500)
    monkeypatch.setattr(responses, "BATCH_CELLS", 1)
    monkeypatch.setattr(responses, "RESPONSES_PER_THREAD", 1)
    adata = annotated(data, counts, store)
    if backed:
        adata.write_h5ad(tmp_path / "cells.h5ad")
        adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    found = cm.fit_many(MIXED, adata, family="nb2", exposure="depth")
    assert found.tidy().equals(expected.tidy())
    assert found.test("treated").equals(expected.test("treated"))
    assert_allclose(found["gene 7"].params, expected.params.loc["gene 7"], rtol=1e-5)
    pd.testing.assert_series_equal(cm.size_factors(adata), cm.size_factors(counts))
    assert pickle.loads(pickle.dumps(found)).params.equals(found.params)
    chosen = (data["donor"] > 0).to_numpy()
    part = cm.fit_many(MIXED, adata[chosen], family="nb2")
    assert part.tidy().equals(cm.fit_many(MIXED, data[chosen], counts[chosen], "nb2").tidy())
    if backed:
        adata.file.close()


def test_a_backed_anndata_is_read_in_pieces(tmp_path, monkeypatch):
    counts = sparse.csr_matrix(np.random.default_rng(1).poisson(1, (200, 40)))
    anndata.AnnData(counts).write_h5ad(tmp_path / "cells.h5ad")
    adata = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    read, sizes = type(adata.X).__getitem__, []

    def recording(self, key):
        piece = read(self, key)
        sizes.append(piece.nnz)
        return piece

    monkeypatch.setattr(type(adata.X), "__getitem__", recording)
    monkeypatch.setattr(panels, "LEAST_ENTRIES", counts.nnz // 4)
    monkeypatch.setattr(responses, "BATCH_CELLS", 1)
    fits = cm.fit_many("~ 1", adata, family="poisson", threads=1)
    adata.file.close()
    assert_allclose(np.exp(fits.params["Intercept"]), counts.toarray().mean(axis=0), rtol=1e-6)
    assert max(sizes) < 0.3 * counts.nnz


def test_the_raw_counts_may_be_in_a_layer(tables):
    data, counts = tables
    adata = annotated(data, np.log1p(counts), layers={"raw": sparse.csr_matrix(counts)})
    with pytest.raises(cm.DataError, match=r"adata\.X .* look logged.* layer=.*'raw'"):
        cm.fit_many(MIXED, adata)
    with pytest.raises(cm.DataError, match="no layer 'Raw'"):
        cm.fit_many(MIXED, adata, layer="Raw")
    with pytest.raises(ValueError, match="only an AnnData has layers"):
        cm.fit_many(MIXED, data, counts, layer="raw")
    expected = cm.fit_many("~ treated", data, counts).params
    assert cm.fit_many("~ treated", adata, layer="raw").params.equals(expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: np.log2(y + 1), "look logged"),
        (lambda y: sparse.csr_array(np.log1p(y)), "look logged"),
        (lambda y: y.div(y.sum(axis=1), axis=0) * 1e6, "look normalised"),
        (lambda y: (y - y.mean()) / y.std(), "look logged or centred"),
        (lambda y: y.T, "transpose it"),
        (lambda y: y.sample(frac=1, random_state=1), "different order"),
    ],
)
def test_spoilt_counts_are_refused_with_the_cause(tables, spoil, message):
    data, counts = tables
    with pytest.raises(cm.DataError, match=message):
        cm.fit_many(MIXED, data, spoil(counts))


def test_rounded_counts_per_million_get_a_warning():
    found = bulk(1, genes=200)
    shares = found.counts / found.counts.sum(axis=1, keepdims=True)
    with pytest.warns(cm.FitWarning, match="rounded counts per million"):
        cm.fit_many("~ treated", found.data, (1e6 * shares).round(), "nb2")
    subsampled = np.random.default_rng(1).multinomial(10**6, shares)
    assert "million" not in str(cm.fit_many("~ treated", found.data, subsampled, "nb2"))


def test_other_slips_are_named(tables):
    data, counts = tables
    adata = annotated(data, counts)
    with pytest.raises(cm.DataError, match=r"adata\.var.* transpose it"):
        cm.fit_many(MIXED, adata.T)
    with pytest.raises(cm.DataError, match="different order"):
        cm.fit_many(MIXED, data[::-1], adata)
    with pytest.raises(cm.DataError, match="different order"):
        cm.fit_many(MIXED, adata, exposure=cm.size_factors(adata)[::-1])
    with pytest.raises(cm.DataError, match=r"named like the data's rows.* transpose it"):
        cm.fit_many("~ depth", data[:23], counts[:23].T)
    with pytest.raises(cm.DataError, match="transpose it"):
        cm.fit_many(MIXED, data, counts.T, exposure=cm.size_factors(counts.T))
    with pytest.raises(cm.DataError, match="family comes fourth"):
        cm.fit_many(MIXED, adata, "nb2")
    with pytest.raises(cm.DataError, match="There are no counts"):
        cm.fit_many(MIXED, data)


def test_anndata_is_never_imported():
    sources = Path(cm.__file__).parent.rglob("*.py")
    imports = re.compile(r"^\s*(import|from) (anndata|h5py|zarr)", re.MULTILINE)
    assert not [path for path in sources if imports.search(path.read_text("utf-8"))]


def test_size_factors_are_the_median_of_ratios():
    counts = bulk(1, genes=501).counts
    logs = np.log(counts[:, counts.min(axis=0) > 0])
    expected = np.exp(np.median(logs - logs.mean(axis=0), axis=1))
    assert_allclose(cm.size_factors(counts), expected)
    assert_allclose(cm.size_factors(sparse.csr_array(counts)), expected)


@pytest.mark.parametrize(("level", "share"), [(200, 0.1), (0.5, 0.6)])
def test_size_factors_find_the_depths_when_every_response_has_a_zero(level, share):
    """A few responses are 30 times as high in half of the rows, which would spoil the totals."""
    rng = np.random.default_rng(2)
    depths, rates = rng.lognormal(0, 0.5, 40), np.tile(rng.lognormal(-0.5, 1, 3000), (40, 1))
    rates[:20, :30] *= 30
    counts = rng.poisson(level * depths[:, None] * rates)
    counts[rng.integers(0, 40, 3000), np.arange(3000)] = 0
    errors, of_totals = (np.log(own / depths) for own in (cm.size_factors(counts), counts.sum(1)))
    assert errors.std() < share * of_totals.std()


def test_size_factors_of_awkward_counts():
    counts = bulk(3, genes=300).counts.astype(float)
    gaps = counts.copy()
    gaps[0, :10] = np.nan
    for given in gaps, sparse.csc_array(gaps):
        assert_allclose(cm.size_factors(given), cm.size_factors(counts[:, 10:]))
    counts[2] = 0
    assert list(cm.size_factors(counts) > 0) == [True, True, False, True, True, True]
    with pytest.raises(cm.DataError, match="negative"):
        cm.size_factors(-counts)
    with pytest.raises(cm.DataError, match="look logged"):
        cm.size_factors(np.log1p(counts))
    with pytest.raises(cm.DataError, match="zero everywhere"):
        cm.size_factors(0 * counts)
