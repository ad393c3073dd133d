"""A fitted model. Inference, checks and reports are plain functions of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from countmix import _core
from countmix.data.arrays import Floats
from countmix.design import Encoding, Predictors, Sample
from countmix.estimation.cluster_totals import cluster_totals, has_one_intercept
from countmix.estimation.estimates import Estimates
from countmix.estimation.integration import Integration
from countmix.estimation.layout import ThetaLayout
from countmix.estimation.linear import cluster_part, fixed_part, silence_separated, zero_part
from countmix.estimation.options import Options
from countmix.estimation.statistics import Statistics
from countmix.families import Family, quasi_stand_in


@dataclass(frozen=True, eq=False)
class Fitted:
    """Its arrays are shared, so callers copy what they hand out.

    Only `modes` and `statistics` read the rows; once they are known, reports and predictions for
    new data work without a sample.
    """

    options: Options
    encoding: Encoding
    integration: Integration
    estimates: Estimates
    nobs: int
    clusters: int | None
    """The number of clusters over which robust errors summed scores; None if not by cluster."""
    data_notes: tuple[str, ...]
    sample: Sample | None

    @property
    def family(self) -> Family:
        return self.options.family

    @cached_property
    def layout(self) -> ThetaLayout:
        return ThetaLayout.of(self.family, self.encoding)

    @property
    def phi(self) -> float:
        """The core family's own parameter, or 0 if it has none."""
        place = self.layout.family
        return 0.0 if place is None else float(self.estimates.theta[place])

    @property
    def row_variance(self) -> float:
        return self.phi if self.family.has_row_effect else 0.0

    @property
    def dispersion(self) -> float | None:
        if self.family.symbol is None:
            return None
        return self.phi if self.family.has_parameter else self.estimates.scale

    @property
    def distribution(self) -> tuple[str, float]:
        """The core's family and parameter that give the counts their probabilities."""
        if not self.family.has_likelihood:
            return quasi_stand_in(self.estimates.scale)
        return (self.family.core, self.phi) if self.phi else ("poisson", 0.0)

    @property
    def sd(self) -> Floats:
        """In the order of `layout.sd_names`."""
        own = [math.sqrt(self.phi)] if self.family.has_row_effect else []
        return np.concatenate([own, *(f.sd(self.estimates.theta) for f in self.layout.factors)])

    @property
    def rank(self) -> int:
        """The count part's coefficients, less those that were dropped."""
        return int(np.count_nonzero(~self.estimates.aliased[self.layout.count]))

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def wald_df(self) -> int | None:
        """Student's degrees of freedom, if errors rest on an estimated scale."""
        return self.df_resid if self.options.scales_errors else None

    @property
    def parameter_count(self) -> int:
        """Those on a boundary count, and dropped columns do not."""
        return int(np.count_nonzero(~self.estimates.aliased))

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.estimates.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self.parameter_count - 2 * self.estimates.loglik

    @property
    def pearson_ratio(self) -> float:
        return self.statistics.pearson_chi2 / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def training(self) -> Sample:
        if self.sample is None:
            raise ValueError(
                "This needs the training rows, which a saved fit does not hold. Fit the model "
                "again, or keep fits with pickle. To predict, pass new data."
            )
        return self.sample

    @cached_property
    def modes(self) -> list[tuple[Floats, Floats]]:
        """For each grouping, its clusters' modes and covariances, for the whitened effects."""
        if not self.encoding.groupings:
            return []
        sample, threads = self.training, self.options.workers
        if self.family.core == "poisson" and not sample.zero_design and has_one_intercept(sample):
            rows = cluster_totals(sample, self.eta(sample, clusters=False), threads)
            theta = self.estimates.theta[-1:]
        else:
            rows, theta = self.core_model()
        return _core.random_effects(rows, self.integration.core(), theta, threads)

    def core_model(self) -> tuple[_core.Rows, Floats]:
        """The rows and theta as estimated: separated rows have no mean, and an empty zero part
        is left out."""
        theta = self.estimates.theta
        sample = silence_separated(self.estimates, self.layout, self.training, self.options.workers)
        if self.estimates.no_extra_zeros:
            sample, theta = replace(sample, zero_design=None), np.delete(theta, self.layout.zero)
        return sample.core_rows(self.options.workers), theta

    @property
    def cluster_df(self) -> float:
        """The degrees of freedom that the modes use: the sum of tr(I - prior^-1 posterior)."""
        total = 0.0
        for part, (_, posterior) in zip(self.layout.factors, self.modes, strict=True):
            factor = part.factor(self.estimates.theta)
            prior = factor @ factor.T
            total += np.trace(np.linalg.pinv(prior) @ (prior - posterior).sum(axis=0))
        return total

    @cached_property
    def statistics(self) -> Statistics:
        (rows, theta), modes = self.core_model(), [modes.T for modes, _ in self.modes]
        sums = _core.row_statistics(
            rows, self.integration.core(), theta, modes, self.options.workers
        )
        return Statistics.of(sums, self.training)

    def knowing(self, **cached: object) -> Self:
        """A copy that is given its `modes` or `statistics`, and so reads no rows for them."""
        known = replace(self)
        vars(known).update(cached)
        return known

    def eta(self, rows: Predictors, *, clusters: bool = True) -> Floats:
        """The log rate, with known clusters at their modes and every other effect at zero."""
        eta = fixed_part(self.estimates, self.layout, rows, self.options.workers)
        if clusters:
            for grouping, (modes, _) in zip(rows.groupings, self.modes, strict=True):
                eta += cluster_part(grouping, modes)
        return eta

    def zeta(self, rows: Predictors) -> Floats | None:
        return zero_part(self.estimates, self.layout, rows, self.options.workers)
