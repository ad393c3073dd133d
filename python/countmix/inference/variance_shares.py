"""R-squared and intraclass correlations, on the log scale of the count part.

They follow Nakagawa and Schielzeth's definitions, as R's performance package computes them. A row's
variance has four shares: the fixed effects, the clusters, any row effect, and the count's own
variation. The last is log(1 + variance / mean^2), at the mean count of a model that has the same
random terms and no predictors.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from countmix import _core
from countmix.errors import DataError
from countmix.formula.design import Design, Sample
from countmix.formula.parts import Role
from countmix.model.distribution import Values
from countmix.model.fitted import Fitted
from countmix.model.linear import cluster_variance, fixed_predictors
from countmix.model.theta_layout import ThetaLayout
from countmix.tables.arrays import Floats


@dataclass(frozen=True)
class VarianceShares:
    fixed: float
    clusters: dict[str, float]
    """By grouping, averaged over the rows if there are slopes."""
    row_effect: float
    own: float

    @classmethod
    def of(cls, fitted: Fitted, exposure: float) -> VarianceShares:
        """For a row with this exposure. A share that the fit cannot estimate is NaN."""
        sample, estimates, threads = fitted.training, fitted.estimates, fitted.options.workers
        effects = sample.design.core().times(estimates.theta[fitted.layout.count], threads)
        squares = _average(sample, np.square(effects - _average(sample, effects)))
        fixed = squares * fitted.nobs / max(fitted.nobs - 1, 1)
        if estimates.separation is not None:  # some log rates are infinite
            fixed = np.nan
        clusters = _cluster_variances(sample, fitted.layout, estimates.theta)
        for part in fitted.layout.factors:
            if part.grouping.name in clusters and estimates.unestimable[part.place].any():
                clusters[part.grouping.name] = np.nan

        omega = fixed_predictors(estimates, fitted.layout, sample, threads).omega
        mean, row_effect = exposure * _null_mean(fitted), 0.0
        variances: Values = estimates.scale * mean  # Poisson's, also given a row effect
        if fitted.family.has_row_effect:
            row_effect = fitted.phi if omega is None else _average(sample, np.exp(2 * omega))
        elif fitted.family.has_parameter:
            means = np.full(1 if omega is None else len(omega), mean)
            variances = fitted.distribution.core().unwrapped_variances(means, omega)
        return cls(fixed, clusters, row_effect, _average(sample, np.log1p(variances / mean**2)))

    @property
    def unexplained(self) -> float:
        """All but the fixed effects' share."""
        return sum(self.clusters.values()) + self.row_effect + self.own

    def r2(self) -> dict[str, float]:
        total, explained = self.fixed + self.unexplained, self.fixed + sum(self.clusters.values())
        return {"marginal": self.fixed / total, "conditional": explained / total}

    def icc(self, row_grouping: str | None) -> dict[str, float]:
        shares = self.clusters | ({} if row_grouping is None else {row_grouping: self.row_effect})
        if not shares:
            raise DataError("An ICC needs clusters: the formula has no term like (1 | g).")
        return {name: variance / self.unexplained for name, variance in shares.items()}


def _average(sample: Sample, values: Values) -> float:
    if np.size(values) == 1:
        return float(np.mean(values))
    return float(np.average(values, weights=sample.likelihood_weights))


def _cluster_variances(sample: Sample, layout: ThetaLayout, theta: Floats) -> dict[str, float]:
    return {
        part.grouping.name: _average(sample, cluster_variance(grouping, part.factor(theta)))
        for grouping, part in zip(sample.groupings, layout.factors, strict=True)
        if grouping.role is Role.COUNT
    }


def _null_mean(fitted: Fitted) -> float:
    """Per unit of exposure, over the clusters."""
    if "null mean" not in fitted.memo:
        given, threads = fitted.training, fitted.options.workers
        sample = given.with_part(Role.COUNT, Design.constant(given.placement.count), given.offset)
        found = _core.fit(sample.core_rows(threads), fitted.integration.core(), threads)
        layout = ThetaLayout.of_rows(fitted.family, sample)
        variance = sum(_cluster_variances(sample, layout, found.theta).values())
        log_mean = np.nan if found.status == "not_converged" else found.theta[0] + variance / 2
        fitted.memo["null mean"] = float(np.exp(log_mean))
    return float(fitted.memo["null mean"])
