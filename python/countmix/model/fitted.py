"""A fitted model. Inference, checks and reports are plain functions of it."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from countmix.formula.design import Encoding, GroupingEncoding, Predictors, Sample
from countmix.model.estimates import Estimates
from countmix.model.families import Family, quasi_stand_in
from countmix.model.findings import Findings, Modes
from countmix.model.integration import Integration
from countmix.model.linear import cluster_sum, fixed_part, log_cluster_means, zero_part
from countmix.model.options import Options
from countmix.model.posterior import Posterior
from countmix.model.statistics import Statistics
from countmix.model.theta_layout import FactorLayout, ThetaLayout, same_term
from countmix.tables.arrays import Floats


@dataclass(frozen=True, eq=False)
class Fitted:
    """Its arrays are shared, so callers copy what they hand out.

    What depends on the training rows comes from its `posterior`. A fit without a sample has
    `gathered` what reports and predictions need of that.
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
    gathered: Findings | None = field(default=None, kw_only=True)
    saved_mean_ratios: tuple[Floats, Floats] | None = field(default=None, kw_only=True)
    """In a loaded fit, the logs of the ratios of means and their errors."""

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
        """In the order of `layout.sd_names`; NaN where the design cannot identify one."""
        own = [math.sqrt(self.phi)] if self.family.has_row_effect else []
        sd = np.concatenate([own, *(f.sd(self.estimates.theta) for f in self.layout.factors)])
        return np.where(self.layout.by_sd(self.estimates.unestimable), np.nan, sd)

    def corr(self, part: FactorLayout) -> Floats:
        """NaN where the design cannot identify the covariance, or either variance."""
        unknown = part.pairs(self.estimates.unestimable)
        unknown |= np.logical_or.outer(unknown.diagonal(), unknown.diagonal())
        unknown &= same_term(part.grouping) & ~np.eye(len(unknown), dtype=bool)
        return np.where(unknown, np.nan, part.corr(self.estimates.theta))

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
    def posterior(self) -> Posterior:
        return Posterior(self.training, self.estimates, self.layout, self.integration, self.options)

    @property
    def findings(self) -> Findings | Posterior:
        return self.gathered or self.posterior

    def gather(self) -> Findings:
        """All that a copy without the rows needs."""
        return Findings(*(getattr(self.findings, entry.name) for entry in fields(Findings)))

    @property
    def modes(self) -> list[Modes]:
        return self.findings.modes

    @property
    def statistics(self) -> Statistics:
        return self.findings.statistics

    @property
    def cluster_df(self) -> float:
        """The degrees of freedom that the modes use: the sum of tr(I - prior^-1 posterior)."""
        total = 0.0
        for part, (_, posterior) in zip(self.layout.factors, self.modes, strict=True):
            factor = part.factor(self.estimates.theta)
            prior = factor @ factor.T
            total += np.trace(np.linalg.pinv(prior) @ (prior - posterior).sum(axis=0))
        return total

    @property
    def model_total(self) -> float:
        """The sum of the training rows' means if the row effect, if there is one, is normal."""
        with np.errstate(over="ignore"):
            return float(self.findings.rate_total * np.exp(self.row_variance / 2))

    @property
    def row_grouping(self) -> GroupingEncoding | None:
        """The grouping whose labels name the row effects."""
        return self.encoding.row_grouping if self.family.has_row_effect else None

    def log_cluster_means(self, rows: Predictors) -> Floats | float:
        return log_cluster_means(rows, self.findings.cluster_means, self.options.workers)

    def eta(self, rows: Predictors, *, clusters: bool = True) -> Floats:
        """The log rate, with known clusters at their modes and every other effect at zero."""
        eta = fixed_part(self.estimates, self.layout, rows, self.options.workers)
        if clusters and rows.groupings:
            eta += cluster_sum(rows, [own.modes for own in self.modes])
        return eta

    def zeta(self, rows: Predictors) -> Floats | None:
        return zero_part(self.estimates, self.layout, rows, self.options.workers)
