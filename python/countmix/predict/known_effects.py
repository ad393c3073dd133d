"""How well the training data have pinned down the effects of some rows' clusters and labels."""

from __future__ import annotations

import numpy as np

from countmix.formula.design import Predictors
from countmix.model.fitted import Fitted
from countmix.model.linear import cluster_sum
from countmix.predict.means import has_own_effect
from countmix.tables.arrays import Floats


class KnownEffects:
    """The sum of each row's known effects, given the counts and the estimates.

    A row that is `named` has the row effect of a training row, its source. That effect's mode takes
    back a share of any change in the rest of the source's log rate.
    """

    def __init__(self, fitted: Fitted, rows: Predictors) -> None:
        if fitted.sample is None:
            raise ValueError(
                "An interval for a known cluster needs the training rows, which a fit does not "
                'hold if it was saved or read in batches. Use kind="marginal" or "typical".'
            )
        self._fitted, self._rows = fitted, rows
        self.variances = fitted.posterior.effect_variances(rows)
        self.named = has_own_effect(fitted, rows, "conditional")
        if self.named is not None:
            self._add_row_effects()

    @classmethod
    def of(cls, fitted: Fitted, rows: Predictors, kind: str) -> KnownEffects | None:
        """None if no effect is known. Those of a grouping without variance are exactly 0."""
        in_known_cluster = kind == "conditional" and any(
            fitted.estimates.theta[part.place].any() and (grouping.codes >= 0).any()
            for grouping, part in zip(rows.groupings, fitted.layout.factors, strict=True)
        )
        if in_known_cluster or has_own_effect(fitted, rows, kind) is not None:
            return cls(fitted, rows)
        return None

    def slope(self, direction: Floats) -> Floats:
        """The change of the sum's mode along a direction of theta."""
        fitted = self._fitted
        changes = fitted.posterior.mode_slopes(direction)
        slope = np.zeros(self._rows.placement.count) + cluster_sum(self._rows, changes)
        if self.named is not None:
            coefficients = direction[fitted.layout.count]
            source = self._sources.design.core().times(coefficients, fitted.options.workers)
            source += cluster_sum(self._sources, changes)
            by_variance = self._by_variance * direction[fitted.layout.family]
            slope[self.named] += by_variance - self._absorbed * source
        return slope

    def _add_row_effects(self) -> None:
        fitted, training = self._fitted, self._fitted.training
        assert training.row_codes is not None
        assert self._rows.row_codes is not None
        row_of_level = np.argsort(training.row_codes)
        self._sources = training.take(row_of_level[self._rows.row_codes[self.named]])
        modes, variances, self._absorbed = fitted.posterior.row_effects_given_clusters(
            self._sources
        )
        self._by_variance = modes * variances / fitted.row_variance**2
        # A label stays in its own clusters, so a row and its source share those effects' errors.
        shared = np.sqrt(self.variances[self.named])
        shared -= self._absorbed * np.sqrt(fitted.posterior.effect_variances(self._sources))
        self.variances[self.named] = variances + shared**2
