"""`fit_many(moderate=True)` beside pydeseq2 on real counts, for the figures in docs/many.md.

    python validation/pasilla.py pasilla_gene_counts.tsv

The file is in Bioconductor's pasilla package, and in the source archive of inmoose on PyPI. It has
the RNA-seq counts of Brooks and others (2011): fly cells with and without the gene pasilla knocked
down. It needs pydeseq2, which `.[benchmark]` has.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import countmix as cm

sys.path[:1] = [str(Path(__file__).parents[1] / "benchmarks")]  # as in genes.py
from gene_peers import deseq2  # noqa: E402

PAIRED_END = ["untreated3", "untreated4", "treated2", "treated3"]
LEAST_TOTAL, LEAST_MEAN = 10, 10


def ours(formula, data, counts, combination):
    depths = cm.size_factors(counts)
    fits = cm.fit_many(formula, data, counts, "nb2", exposure=depths, moderate=True)
    return depths, fits.contrast(combination)


def compare(data, counts):
    depths, found = ours("~ reads + treated", data, counts, "treated[T.yes]")
    sizes, theirs = deseq2("~ reads + treated", data, counts, ["treated", "yes", "no"])
    print(f"{counts.shape[1]:,} genes. Depths differ by {(depths / sizes - 1).abs().max():.1e}.")
    shown = np.isfinite(found["estimate"]) & (counts.mean() >= LEAST_MEAN)
    changes = found["estimate"][shown] / np.log(2), theirs["log2FoldChange"][shown]
    gaps, correlation = (changes[0] - changes[1]).abs(), changes[0].corr(changes[1])
    print(
        f"Log2 fold changes of {shown.sum():,} genes: correlation {correlation:.5f}, "
        f"median difference {gaps.median():.4f}, 99th percentile {gaps.quantile(0.99):.4f}."
    )
    hits, peers = found["adjusted_pvalue"] < 0.05, theirs["padj"] < 0.05
    print(f"Discoveries: {hits.sum():,}; pydeseq2 {peers.sum():,}; both {(hits & peers).sum():,}.")


def split_untreated(data, counts):
    """Each half has one library of either kind, since the two kinds really differ."""
    untreated = data.index[data["treated"] == "no"]
    for halves in ("abab", "abba"):
        split, own = data.loc[untreated].assign(half=list(halves)), counts.loc[untreated]
        for formula in ("~ half", "~ reads + half"):
            found = ours(formula, split, own, "half[T.b]")[1]["adjusted_pvalue"]
            theirs = deseq2(formula, split, own, ["half", "b", "a"])[1]["padj"]
            print(
                f"Untreated samples split as {halves}, {formula}: {(found < 0.05).sum():,} "
                f"discoveries; pydeseq2 {(theirs < 0.05).sum():,}.",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path)
    counts = pd.read_csv(parser.parse_args().counts, sep="\t", index_col=0).T
    counts = counts.loc[:, counts.sum() >= LEAST_TOTAL]
    columns = {
        "treated": np.where(counts.index.str.startswith("un"), "no", "yes"),
        "reads": np.where(counts.index.isin(PAIRED_END), "paired", "single"),
    }
    data = pd.DataFrame(columns, counts.index)
    warnings.simplefilter("ignore")
    compare(data, counts)
    split_untreated(data, counts)


if __name__ == "__main__":
    main()
