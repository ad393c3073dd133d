"""The one call to the core's optimiser, and what must be settled before it."""

import math
from dataclasses import replace
from typing import TypeVar

from countmix import _core
from countmix.errors import DataError, FormulaError
from countmix.formula.design import Sample
from countmix.model.covariance_identification import with_unidentified
from countmix.model.estimates import Estimates
from countmix.model.families import FAMILIES
from countmix.model.fitted import Fitted
from countmix.model.integration import choose_integration, refusing_large_models
from countmix.model.options import Options
from countmix.progress import progress_bar
from countmix.tables.arrays import Codes

AnyFitted = TypeVar("AnyFitted", bound=Fitted)


def settle_family(options: Options, sample: Sample) -> Options:
    """A random intercept for each row makes the family "olre"."""
    if not options.family.has_likelihood and (sample.groupings or sample.zero_design):
        raise FormulaError(
            f'family="{options.family.name}" has no likelihood, so it cannot have random terms '
            'or zero inflation. Use family="nb1", whose variance is likewise linear.'
        )
    return replace(options, family=FAMILIES["olre"]) if sample.encoding.row_grouping else options


def fit_sample(sample: Sample, options: Options, *, floored: bool = False) -> Fitted:
    """Raises no warnings, so that refits stay quiet."""
    threads = options.workers
    with refusing_large_models():
        rows = sample.core_rows(threads)
        integration = choose_integration(options, rows, grouped=bool(sample.groupings))
        settings = replace(integration, floored=floored).core()
        clusters, count = score_clusters(sample, rows) if options.robust else (None, None)
        with progress_bar(options.progress, "Fitting", "steps") as bar:
            found = _core.fit(rows, settings, threads, options.robust, clusters, bar.under_way)
    estimates = with_unidentified(Estimates.of(found, sample, threads), sample, options.family)
    integration = replace(integration, floored=found.floored)
    fitted = Fitted(
        options, sample.encoding, integration, estimates, sample.nobs, count, sample.notes, sample
    )
    return fitted if options.family.has_likelihood else as_quasi_poisson(fitted)


def score_clusters(sample: Sample, rows: _core.Rows) -> tuple[Codes | None, int | None]:
    """The independent units whose scores robust errors sum, and their number; None for rows."""
    codes = sample.clusters
    if sample.groupings:
        outermost = rows.outermost()
        if outermost < 0:
            raise DataError(
                "Robust errors need independent clusters, and crossed grouping factors leave "
                'none. Use cov="model" without cluster.'
            )
        grouping = sample.groupings[outermost]
        if codes is None:
            return grouping.codes, grouping.levels
        units = _core.Grouping(codes, int(codes.max()) + 1, [(None, 0)])
        if not _core.is_nested(grouping.core(), units):
            raise split_by_cluster(sample.encoding.groupings[outermost].name)
    return codes, None if codes is None else int(codes.max()) + 1


def split_by_cluster(name: str) -> DataError:
    return DataError(
        f"cluster must contain the grouping factor {name!r}, but it splits some of that "
        f"factor's levels. Cluster by {name!r} or by something coarser."
    )


def as_quasi_poisson(poisson: AnyFitted) -> AnyFitted:
    if poisson.df_resid < 1:
        raise DataError("Quasi-Poisson needs more rows than coefficients to estimate dispersion.")
    scale, found = poisson.pearson_ratio, poisson.estimates
    widen = math.sqrt(scale) if poisson.options.scales_errors else 1.0
    estimates = replace(
        found,
        loglik=math.nan,
        scale=scale,
        root=found.root * widen,
        standard_errors=found.standard_errors * widen,
    )
    return replace(poisson, estimates=estimates)
