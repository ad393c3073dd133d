"""One sample fitted to many responses in a single call to the core. Nothing here warns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from countmix import _core
from countmix.data.arrays import Codes, Flags, Floats
from countmix.data.matrices import dense
from countmix.design import Sample
from countmix.estimation.coefficients import Coefficients, separated_values, zero_values
from countmix.estimation.estimates import CONVERGED, STATUSES
from countmix.estimation.fitting import score_clusters
from countmix.estimation.integration import Integration, choose_integration, refusing_large_models
from countmix.estimation.layout import ThetaLayout
from countmix.estimation.options import Options
from countmix.estimation.probes import separated_rows, unit_direction
from countmix.estimation.runaway import unsigned_coefficients

REFIT_STATUSES = (*STATUSES, "all_zero", "too_few_rows")


@dataclass(frozen=True, eq=False)
class RefitPlan:
    """What is settled once for all responses. It can be pickled."""

    sample: Sample
    """Its own counts are not used."""
    options: Options
    integration: Integration
    clusters: Codes | None
    layout: ThetaLayout


@dataclass(frozen=True, eq=False)
class Refits:
    """Arrays with a row per response, which are NaN for one that was not fitted."""

    status: NDArray[np.str_]
    loglik: Floats
    nobs: Floats
    df_resid: Floats
    theta: Floats
    """As the core gives it: finite, whatever was aliased or separated."""
    values: Floats
    """theta as a single fit reports it: NaN if aliased, and infinite if separated."""
    errors: Floats
    """The standard errors of `values`; NaN where those are not finite."""
    aliased: Flags
    sd: Floats
    """In the order of the layout's `sd_names`."""
    dispersion: Floats
    """NaN for a family without one."""
    pearson_chi2: Floats
    """This and the rest are NaN unless statistics were asked for."""
    deviance: Floats
    score_numerator: Floats
    score_variance: Floats

    @property
    def converged(self) -> Flags:
        return np.isin(self.status, CONVERGED)

    @property
    def pearson_ratio(self) -> Floats:
        return _per_degree(self.pearson_chi2, self.df_resid)

    @classmethod
    def join(cls, parts: Sequence[Refits]) -> Refits:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def plan_refits(sample: Sample, options: Options) -> RefitPlan:
    sample = replace(sample, y=np.ones(sample.placement.count), spare=None)
    with refusing_large_models():
        rows = sample.core_rows(options.workers)
        integration = choose_integration(options, rows, grouped=bool(sample.groupings))
        clusters = score_clusters(sample, rows)[0] if options.robust else None
    layout = ThetaLayout.of(options.family, sample.encoding)
    return RefitPlan(sample, options, integration, clusters, layout)


def fit_columns(
    plan: RefitPlan,
    counts: Any,
    offsets: Floats | None = None,
    *,
    statistics: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Refits:
    """Fits each column of valid `counts`, dense or sparse, whose rows are the sample's kept rows.

    `offsets` has the same shape, and adds to the sample's offset. A row leaves a response's fit if
    its count is NaN or its offset is not finite. `progress` gets the number of responses done.
    """
    options, threads = plan.options, plan.options.workers
    if counts.shape[0] != plan.sample.placement.count:
        raise ValueError("The counts need one row for each of the sample's kept rows.")
    if isinstance(counts, np.ndarray):
        given, sparse = counts.T, None
    else:
        counts = counts.tocsc()
        given, sparse = counts.data, (counts.indptr, counts.indices)
    with refusing_large_models():
        found = _core.fit_many(
            plan.sample.core_rows(threads),
            plan.integration.core(),
            counts.shape[1],
            given,
            sparse,
            None if offsets is None else offsets.T,
            threads,
            options.robust,
            plan.clusters,
            statistics or not options.family.has_likelihood,
            progress,
        )
    values = _reported_values(plan, found)
    _blank_unsigned(values, plan, found, counts, offsets)
    return _interpret(plan, found, values)


def refit_coefficients(plan: RefitPlan, refits: Refits, *, zero: bool = False) -> Coefficients:
    """Responses by the coefficients of the count part, or of the zero part."""
    encoding, options = plan.sample.encoding, plan.options
    part, place = (encoding.zero, plan.layout.zero) if zero else (encoding.fixed, plan.layout.count)
    df = refits.df_resid[:, None] if options.scales_errors else None
    names = part.names if part else ()
    return Coefficients(names, refits.values[:, place], refits.errors[:, place], df)


def _interpret(plan: RefitPlan, found: dict[str, NDArray[Any]], values: Floats) -> Refits:
    family, layout, theta = plan.options.family, plan.layout, found["theta"]
    errors = np.where(np.isfinite(values), found["standard_errors"], np.nan)
    df_resid = found["nobs"] - np.count_nonzero(~found["aliased"][:, layout.count], axis=1)
    loglik, unknown = found["loglik"], np.full(len(theta), np.nan)
    phi = unknown if layout.family is None else theta[:, layout.family]
    dispersion = phi if family.symbol else unknown
    if not family.has_likelihood:
        loglik, dispersion = unknown, _per_degree(found["pearson_chi2"], df_resid)
        if plan.options.scales_errors:
            errors *= np.sqrt(dispersion)[:, None]
    own = np.sqrt(phi)[:, None] if family.has_row_effect else np.empty((len(theta), 0))
    return Refits(
        status=np.array(REFIT_STATUSES)[found["status"]],
        loglik=loglik,
        nobs=found["nobs"],
        df_resid=df_resid,
        theta=theta,
        values=values,
        errors=errors,
        aliased=found["aliased"],
        sd=np.hstack([own, *(factor.sd(theta) for factor in layout.factors)]),
        dispersion=dispersion,
        pearson_chi2=found["pearson_chi2"],
        deviance=found["deviance"],
        score_numerator=found["score_numerator"],
        score_variance=found["score_variance"],
    )


def _reported_values(plan: RefitPlan, found: dict[str, NDArray[Any]]) -> Floats:
    values: Floats = found["theta"].copy()
    count, zero, sample = plan.layout.count, plan.layout.zero, plan.sample
    if (apart := found["unbounded"].any(axis=1)).any():
        values[apart, count] = separated_values(
            values[apart, count],
            found["unbounded"][apart],
            unit_direction(found["direction"][apart], sample.design),
        )
    values[:, count][found["runaway"][:, count]] = np.nan
    if sample.encoding.zero:
        values[:, zero] = zero_values(
            sample.encoding.zero.names,
            values[:, zero],
            found["runaway"][:, zero],
            found["no_extra_zeros"][:, None],
        )
    values[found["aliased"]] = np.nan
    return values


def _blank_unsigned(
    values: Floats,
    plan: RefitPlan,
    found: dict[str, NDArray[Any]],
    counts: Any,
    offsets: Floats | None,
) -> None:
    """As in a single fit, a runaway coefficient of the zero part is NaN if it has no sign."""
    sample, zero = plan.sample, plan.layout.zero
    if sample.zero_design is None:
        return
    for j in np.flatnonzero(found["runaway"][:, zero].any(axis=1) & ~found["no_extra_zeros"]):
        used = np.isfinite(
            dense(counts[:, [j]]).ravel() + (0 if offsets is None else offsets[:, j])
        )
        if found["unbounded"][j].any():
            direction = unit_direction(found["direction"][j], sample.design)
            used &= ~separated_rows(sample.design, direction)
        own = (found[key][j, zero] for key in ("theta", "aliased", "runaway"))
        values[j, zero][unsigned_coefficients(sample.zero_design.dense[:, used], *own)] = np.nan


def _per_degree(total: Floats, df: Floats) -> Floats:
    return total / np.where(df > 0, df, np.nan)
