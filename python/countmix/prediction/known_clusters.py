"""How well the training data have pinned down the cluster effects of some rows."""

import numpy as np

from countmix import _core
from countmix.data.arrays import Floats
from countmix.design import Design, Grouping, Predictors
from countmix.estimation.fitted import Fitted
from countmix.estimation.fitting import refusing_large_models
from countmix.estimation.linear import VANISHED, cluster_part, silence_separated

NO_WEIGHT = 1e-200


def has_known_clusters(fitted: Fitted, rows: Predictors) -> bool:
    """Groupings without variance do not count: their effects are exactly 0."""
    return any(
        fitted.estimates.theta[part.place].any() and (grouping.codes >= 0).any()
        for grouping, part in zip(rows.groupings, fitted.layout.factors, strict=True)
    )


def effect_variances(fitted: Fitted, rows: Predictors) -> Floats:
    """The variance of the sum of each row's known effects, given the data and the estimates."""
    if fitted.sample is None:
        raise ValueError(
            "An interval for a known cluster needs the training rows, which a fit does not hold "
            'if it was saved or read in batches. Use kind="marginal" or "typical".'
        )
    if len(rows.groupings) > 1:
        return _joint_variances(fitted, rows)
    (grouping,), ((_, covariances),) = rows.groupings, fitted.modes
    variance = np.zeros(rows.placement.count)
    for (z, _), with_each in zip(grouping.effects, covariances.transpose(1, 0, 2), strict=True):
        variance += (1.0 if z is None else z) * cluster_part(grouping, with_each)
    return variance


def _joint_variances(fitted: Fitted, rows: Predictors) -> Floats:
    """Groupings' effects are correlated given the data, in combinations that no training row may
    have. So the rows join the training rows with no weight, and the core reports on them all."""
    added, threads = rows.placement.count, fitted.options.workers
    sample = silence_separated(fitted.estimates, fitted.layout, fitted.training, threads)

    def as_design(predictor: Floats) -> _core.Design:
        return Design(np.pad(predictor, (0, added))[None], (), (0,)).core()

    eta, zeta = (
        np.maximum(fitted.eta(fitted.training, clusters=False), VANISHED),
        fitted.zeta(sample),
    )
    coefficients = np.ones(1 if zeta is None else 2)
    theta = np.append(coefficients, fitted.estimates.theta[fitted.layout.zero.stop :])
    with refusing_large_models():
        joined = _core.Rows(
            np.pad(sample.counts, (0, added)),
            as_design(eta),
            None,
            np.pad(sample.frequencies, (0, added), constant_values=NO_WEIGHT),
            None if zeta is None else as_design(zeta),
            list(map(_joined, sample.groupings, rows.groupings)),
            threads,
        )
        return _core.effect_variances(joined, fitted.integration.core(), theta, threads)[len(eta) :]


def _joined(old: Grouping, new: Grouping) -> _core.Grouping:
    """A row of an unseen cluster is put in the first one, with effects that do not reach it."""
    known, ones = (new.codes >= 0).astype(np.float64), np.ones(len(old.codes))
    effects: list[tuple[Floats | None, int]] = [
        (np.append(ones if before is None else before, known if z is None else known * z), term)
        for (before, term), (z, _) in zip(old.effects, new.effects, strict=True)
    ]
    return _core.Grouping(np.append(old.codes, np.maximum(new.codes, 0)), old.levels, effects)
