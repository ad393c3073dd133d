"""The genomics packages that `fit_many` is compared with. Counts are rows by genes."""

import numpy as np
import pandas as pd
from formulaic import model_matrix


def edger(formula, data, counts, *, robust=False, depth=None):
    """P-values for the last coefficient, by edgepython's port of edgeR's quasi-likelihood test.
    Without `depth`, it normalises by TMM."""
    import edgepython as ep

    design = np.asarray(model_matrix(formula, data), dtype=float)
    by_gene = np.asarray(counts, dtype=float).T
    if depth is None:
        samples = ep.calc_norm_factors(ep.make_dgelist(by_gene))
    else:
        sizes = np.asarray(depth) * by_gene.sum() / np.sum(depth)
        samples = ep.make_dgelist(by_gene, lib_size=sizes)
    fit = ep.glm_ql_fit(samples, design, robust=robust)
    return np.asarray(ep.glm_ql_ftest(fit, coef=design.shape[1] - 1)["table"]["PValue"])


def nebula(formula, data, counts):
    """Coefficients and their errors, by edgepython's port of NEBULA, on one thread."""
    import edgepython as ep

    design = np.asarray(model_matrix(formula, data), dtype=float)
    given = {"sample": data["donor"].to_numpy(), "offset": data["depth"].to_numpy()}
    fit = ep.glm_sc_fit(counts.T, design=design, **given, ncore=1, verbose=False)
    return fit["coefficients"], fit["se"]


def deseq2(formula, data, counts, contrast):
    """pydeseq2's size factors, and its table for a [factor, level, reference level]."""
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    fitted = DeseqDataSet(counts=counts, metadata=data, design=formula, n_cpus=1, quiet=True)
    fitted.deseq2()
    tests = DeseqStats(fitted, contrast=contrast, n_cpus=1, quiet=True)
    tests.summary()
    return pd.Series(fitted.obs["size_factors"]), tests.results_df
