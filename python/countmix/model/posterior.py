"""What the training rows say at the estimates. Each answer is found when first wanted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from countmix import _core
from countmix.errors import DataError
from countmix.formula.design import Predictors, Sample
from countmix.formula.parts import Role
from countmix.model import smearing
from countmix.model.distribution import Distribution, Linear
from countmix.model.estimates import Estimates
from countmix.model.findings import ClusterMeans, Modes, NamedRows
from countmix.model.integration import Integration, refusing_large_models
from countmix.model.linear import (
    cluster_part,
    fixed_predictors,
    log_cluster_means,
    with_effects,
)
from countmix.model.options import Options
from countmix.model.statistics import Statistics
from countmix.model.theta_layout import ThetaLayout
from countmix.tables.arrays import Floats


@dataclass(frozen=True, eq=False)
class Posterior:
    """It has every attribute of `Findings`, and answers further questions that need the rows."""

    sample: Sample
    estimates: Estimates
    layout: ThetaLayout
    integration: Integration
    options: Options
    distribution: Distribution

    def __getstate__(self) -> dict[str, Any]:
        """The core's model cannot be pickled, and is built again when it is wanted."""
        return {name: value for name, value in vars(self).items() if name != "model"}

    @cached_property
    def model(self) -> _core.FittedModel:
        separation = self.estimates.separation
        return _core.FittedModel(
            self.sample.core_rows(self._threads),
            self.integration.core(),
            self.estimates.theta,
            None if separation is None else separation.direction,
            self._threads,
        )

    @cached_property
    def modes(self) -> list[Modes]:
        if not self.sample.groupings:
            return []
        return [Modes(*arrays) for arrays in self.model.random_effects(self._threads)]

    @property
    def model_with_modes(self) -> _core.FittedModel:
        """For the questions that start from the modes, and have no answer without them."""
        if any(np.isnan(own.modes).any() for own in self.modes):
            raise DataError(
                f'This fit ended as "{self.estimates.status}", where its cluster effects are too '
                "large to be found, so it cannot be checked. Its notes say what to try instead."
            )
        return self.model

    @cached_property
    def cluster_means(self) -> list[ClusterMeans]:
        if not self.sample.groupings:
            return []
        return [ClusterMeans(*arrays) for arrays in self.model.cluster_means(self._threads)]

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.of(self.model.row_statistics(self._threads), self.sample)

    @cached_property
    def totals(self) -> smearing.Totals:
        counts = self.sample.total
        if self._row_variance > 0 and "Intercept" not in self.sample.encoding.fixed.names:
            counts -= float(self.model.expected_slopes(self._threads).sum())
        sums = self.model.totals(self.sample.clusters, self._threads)
        return smearing.Totals(counts, sums.rates, sums.moments)

    @property
    def rate_total(self) -> float:
        return self.totals.rates

    @property
    def log_smearing(self) -> float:
        return self.totals.log_factor if self._row_variance > 0 else 0.0

    @cached_property
    def smearing_error(self) -> smearing.SmearingError:
        if self._row_variance == 0:
            return smearing.normal_error(self.layout)
        by_cluster = self.sample.clusters is not None or bool(self.sample.groupings)
        gradient = self.model.rates_gradient(self._threads)
        return smearing.error(self.totals, gradient, self.estimates, self.layout, by_cluster)

    @cached_property
    def named_rows(self) -> NamedRows | None:
        if self.sample.row_codes is None or not self.options.family.has_row_effect:
            return None
        return self.find_named_rows(self.log_smearing)

    def find_named_rows(self, log_smearing: float) -> NamedRows:
        assert self.sample.row_codes is not None
        by_level = np.argsort(self.sample.row_codes)
        columns = *self.row_effects(self.sample), self._log_row_factors(log_smearing)
        return NamedRows(*(values[by_level] for values in columns))

    def row_effects(self, rows: Sample) -> tuple[Floats, Floats]:
        """The modes and variances of some training rows' own effects."""
        modes, variances, absorbed = self.row_effects_given_clusters(rows)
        return modes, variances + absorbed**2 * self.effect_variances(rows)

    def row_effects_given_clusters(self, rows: Sample) -> tuple[Floats, Floats, Floats]:
        """Their modes and variances with the clusters held, and the share of any change in the
        rest of a row's log rate that its mode takes back."""
        if self.distribution.phi == 0:
            zeros = np.zeros(rows.placement.count)
            return zeros, zeros, zeros
        linear = self._at_modes(rows)
        found = self.distribution.core().row_effects(rows.counts, linear, self._threads)
        modes, variances = found.T
        prior = self._row_variance if linear.omega is None else np.exp(2 * linear.omega)
        return modes, variances, 1 - variances / prior

    def effect_variances(self, rows: Predictors) -> Floats:
        """The variance of the sum of the known cluster effects in each row's log rate."""
        if len(rows.groupings) > 1:  # their effects are then correlated
            clusters = [grouping.by_row() for grouping in rows.groupings]
            with refusing_large_models():
                return self.model.effect_variances(clusters, self._threads)
        variance = np.zeros(rows.placement.count)
        for grouping, own in zip(rows.groupings, self.modes, strict=True):
            if grouping.role is not Role.COUNT:
                continue
            for place, (z, _) in enumerate(grouping.effects):
                covariance = cluster_part(grouping, own.covariances[:, place])
                variance += covariance if z is None else z * covariance
        return variance

    def mode_slopes(self, direction: Floats) -> list[Floats]:
        """For each grouping, the change of its modes along a direction of theta."""
        if not self.sample.groupings:
            return []
        return [change.T for change in self.model.mode_slopes(direction, self._threads)]

    def _log_row_factors(self, log_smearing: float) -> Floats:
        """The log of each row's posterior mean count, over its rate without the row effect.

        That mean is y - e, for the row's expected score e, as far as the row is no structural zero.
        If it is one, or has no rate, its effect is as unknown as a new row's.
        """
        sample, threads = self.sample, self._threads
        log_rates = fixed_predictors(self.estimates, self.layout, sample, threads).eta
        log_rates += log_cluster_means(sample, self.cluster_means, threads)
        counted = sample.counts - self.model.expected_slopes(threads) / sample.frequencies
        structural: Floats | float = 0.0
        linear = self._at_modes(sample)._replace(eta=log_rates)
        if linear.zeta is not None:
            slopes = self.distribution.core().slopes(sample.counts, linear, threads)
            # The score in the logit is the posterior chance of a structural zero, less the prior.
            structural = (slopes[:, Role.ZERO] + expit(linear.zeta)) * (sample.counts == 0)
        with np.errstate(all="ignore"):
            factors = counted * np.exp(-log_rates) + structural * np.exp(log_smearing)
            is_known = np.isfinite(factors) & (factors > 0) & (self._row_variance > 0)
            return np.where(is_known, np.log(factors), log_smearing)

    def _at_modes(self, rows: Sample) -> Linear:
        linear = fixed_predictors(self.estimates, self.layout, rows, self._threads)
        return with_effects(linear, rows, [own.modes for own in self.modes])

    @property
    def _row_variance(self) -> float:
        place = self.layout.row_variance
        return 0.0 if place is None else float(self.estimates.theta[place])

    @property
    def _threads(self) -> int:
        return self.options.workers
