"""The tests of `model/separated.py` for many responses, which are refitted together."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from countmix.model.degrees import scarcest
from countmix.model.many.refits import RefitPlan, Refits, maxima_of
from countmix.model.many.responses import ResponseBatch
from countmix.model.separated import pvalues_from_gains, quasi_pvalues, testable, without_entries
from countmix.tables.arrays import Flags, Floats, Positions


def with_separated_pvalues(plan: RefitPlan, refits: Refits, batch: ResponseBatch) -> Refits:
    """`refits` are those of the `batch`."""
    tested = testable(plan.sample.encoding, plan.layout, refits.values, refits.vanished)
    tested[refits.status == "not_converged"] = False
    if plan.options.robust or not tested.any():
        return refits
    batch = replace(batch, smoothness=refits.smoothness)

    def logliks(dropped: Flags, responses: Positions) -> Floats:
        sample = without_entries(plan.layout, dropped, plan.sample)
        return maxima_of(plan, sample, batch.take(responses))["loglik"]

    pvalues = refits.separated_pvalues.copy()
    for j in np.flatnonzero(tested.any(axis=0)):
        responses = np.flatnonzero(tested[:, j])
        # Those that dropped the same columns are refitted together.
        patterns, kinds = np.unique(refits.aliased[responses], axis=0, return_inverse=True)
        for kind, aliased in enumerate(patterns):
            own = responses[kinds.ravel() == kind]
            without = logliks(aliased | (np.arange(len(aliased)) == j), own)
            if batch.variances is not None:  # both fits have the same variances, as with a scale
                df, inflation = scarcest(refits.strata[own])
                found = quasi_pvalues(refits.loglik[own] - without, inflation, df)
            elif plan.options.family.has_likelihood:
                found = pvalues_from_gains(refits.loglik[own] - without, refits.strata[own])
            else:
                gains = logliks(aliased, own) - without
                found = quasi_pvalues(gains, refits.dispersion[own], refits.df_resid[own])
            pvalues[own, j] = found
    return replace(refits, separated_pvalues=pvalues)
